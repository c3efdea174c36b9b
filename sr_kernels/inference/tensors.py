"""Upscaling a batch of pixel values: normalization, gray and alpha channels, and quantization strip by strip."""

from collections.abc import Iterable, Iterator

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..models import Network
from ..models.strips import DeferredStage, enumerate_strips, get_strip_height, get_strip_pixel_count

DTYPE_MAX = {torch.uint8: 255, torch.uint16: 65535}
MAX_TRANSPARENT_ALPHA = 1e-6  # interpolation leaves a floating-point alpha of 0 with a rounding error
_STRIP_BYTES_PER_OUTPUT_PIXEL = 48  # four temporaries of three float32 channels


@torch.no_grad()
def upscale_batch(image: Tensor, model: nn.Module, memory_format: torch.memory_format) -> Tensor:
    """Upscale `image`, (N, C, H, W) with 1 to 4 channels. The output has the dtype and device of `image`.

    Normalization and quantization run on the model's device, so an integer image is transferred once in each direction,
    in its own dtype. Raises FloatingPointError if the model's output contains NaN or infinity.
    """
    parameter = next(model.parameters())
    compute_dtype = torch.promote_types(parameter.dtype, torch.float32)
    transfer_dtype = image.dtype if image.dtype.itemsize <= compute_dtype.itemsize else compute_dtype
    # A single `to(device, dtype)` would convert on the host, and transfer the wider dtype.
    x = image.to(transfer_dtype).to(parameter.device).to(compute_dtype) / DTYPE_MAX.get(image.dtype, 1)
    color_count = 1 if x.shape[1] < 3 else 3
    color, alpha = x[:, :color_count], x[:, color_count:]
    visible_color = inpaint_transparent_pixels(color, alpha > 0) if alpha.shape[1] else color
    # A sum is finite only if all its terms are. It takes one read of a strip, before clamping hides an infinity.
    strip_sums = []

    def iter_color_strips(strips: Iterable[Tensor]) -> Iterator[tuple[slice, Tensor]]:
        for rows, strip in enumerate_strips(strips):
            strip_sums.append(strip.sum(dtype=compute_dtype))
            yield rows, strip if color_count == 3 else strip.mean(1, keepdim=True, dtype=compute_dtype)

    size, strips = _run_model(model, visible_color.expand(-1, 3, -1, -1).to(parameter.dtype))
    del visible_color
    output = torch.empty((*x.shape[:2], *size), dtype=transfer_dtype, device=x.device, memory_format=memory_format)
    for rows, values in iter_color_strips(strips):
        _store_quantized(values, output[:, :color_count, rows])
    del strips, values  # they may keep the model's buffers allocated
    if alpha.shape[1]:
        # Alpha is interpolated, because the model would leave opaque areas slightly transparent.
        for rows, strip in enumerate_strips(iter_bicubic_strips(1 - alpha, *size)):
            _store_quantized(1 - strip, output[:, color_count:, rows])
        # Textures store data under zero alpha. Unless it is one color, it takes a second pass without inpainting.
        min_hidden = torch.where(alpha > 0, torch.inf, color).amin((2, 3), keepdim=True)
        max_hidden = torch.where(alpha > 0, -torch.inf, color).amax((2, 3), keepdim=True)
        has_hidden = min_hidden.isfinite()
        if (min_hidden < max_hidden).any():
            _, strips = _run_model(model, color.expand(-1, 3, -1, -1).to(parameter.dtype))
            for rows, values in iter_color_strips(strips):
                _store_hidden_color(values, has_hidden, output[:, :, rows])
        else:
            for destination in _split_into_strips(output):
                _store_hidden_color(min_hidden, has_hidden, destination)
    if not torch.stack(strip_sums).isfinite().all():
        raise FloatingPointError(f"the model's {str(parameter.dtype).removeprefix('torch.')} output is not finite")
    return output.to(image.device).to(image.dtype)


def _run_model(model: nn.Module, x: Tensor) -> tuple[list[int], Iterable[Tensor]]:
    """Return the height and width of `model(x)`, and its strips from top to bottom."""
    if isinstance(model, Network) and (strips := model.iter_output_strips(x)) is not None:
        return [length * model.scale for length in x.shape[2:]], strips
    y = model(x)
    return list(y.shape[2:]), _split_into_strips(y)


def _split_into_strips(y: Tensor) -> Iterable[Tensor]:
    pixel_count = get_strip_pixel_count(y.device, max(1, len(y)) * _STRIP_BYTES_PER_OUTPUT_PIXEL)
    return y.split(get_strip_height(y.shape[3], 0, pixel_count), dim=2)


def _store_hidden_color(values: Tensor, has_hidden: Tensor, destination: Tensor) -> None:
    """Store `values` as the color of the transparent pixels of `destination`, in the images where `has_hidden`."""
    stored = destination.to(torch.promote_types(values.dtype, torch.float32)) / DTYPE_MAX.get(destination.dtype, 1)
    is_hidden = has_hidden & (stored[:, -1:] <= MAX_TRANSPARENT_ALPHA)
    _store_quantized(torch.where(is_hidden, values, stored[:, :-1]), destination[:, :-1])


def _store_quantized(values: Tensor, destination: Tensor) -> None:
    """Clamp `values` to [0, 1] in place, and store them in the range, dtype and memory format of `destination`."""
    values.clamp_(0, 1)
    if max_value := DTYPE_MAX.get(destination.dtype):
        if values.dtype.itemsize < 4:
            # A 16-bit product would be rounded twice. Type promotion widens and multiplies in one pass.
            values = values * values.new_full((1,), max_value, dtype=torch.float32)
        else:
            values.mul_(max_value)
        values.round_()
    destination.copy_(values)


def iter_bicubic_strips(x: Tensor, height: int, width: int) -> Iterable[Tensor]:
    scale, remainder = divmod(height, x.shape[2])
    if remainder:
        return [F.interpolate(x, (height, width), mode="bicubic")]
    pixel_count = get_strip_pixel_count(x.device, max(1, len(x)) * scale**2 * _STRIP_BYTES_PER_OUTPUT_PIXEL)
    return DeferredStage(
        lambda t: F.interpolate(t, (scale * t.shape[2], width), mode="bicubic"), 2, (x,), scale
    ).iter_strips(pixel_count)


def inpaint_transparent_pixels(color: Tensor, visible: Tensor) -> Tensor:
    """Replace `color` where `visible` is False with nearby visible colors, so that it cannot bleed into the output."""
    masked = torch.where(visible, color, 0)
    # The early exit does not change the result. On a GPU it would cost a host synchronization per level.
    if (visible.is_cpu and visible.all()) or color.shape[2:] == (1, 1):
        return masked
    half_size = (color.shape[2] + 1) // 2, (color.shape[3] + 1) // 2
    color_mean, visible_fraction = (F.adaptive_avg_pool2d(t, half_size) for t in (masked, visible.to(color.dtype)))
    coarse = inpaint_transparent_pixels(color_mean / visible_fraction, visible_fraction > 0)
    return torch.where(visible, color, F.interpolate(coarse, color.shape[2:], mode="bilinear"))
