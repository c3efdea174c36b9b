"""The parameter shapes of the layers from which signatures are composed."""

from ...runtime.signature import Shapes


def validate_kernel_size(*kernel_sizes: int, dilation: int = 1) -> None:
    if dilation < 1:
        raise ValueError(f"dilation must be at least 1, but is {dilation}")
    if any(size < 1 or size % 2 == 0 for size in kernel_sizes):
        raise ValueError(f"kernel sizes must be odd and positive, so that padding keeps the size; got {kernel_sizes}")


def get_conv_shapes(name: str, out_channels: int, in_channels: int, kernel_size: int = 1) -> Shapes:
    validate_kernel_size(kernel_size)
    if min(out_channels, in_channels) < 1:
        raise ValueError(f"{name} needs at least one channel on each side, but maps {in_channels} to {out_channels}")
    return {f"{name}.weight": (out_channels, in_channels, kernel_size, kernel_size), f"{name}.bias": (out_channels,)}


def get_depthwise_shapes(name: str, channels: int, kernel_height: int, kernel_width: int) -> Shapes:
    validate_kernel_size(kernel_height, kernel_width)
    return {f"{name}.weight": (channels, 1, kernel_height, kernel_width), f"{name}.bias": (channels,)}


def get_norm_shapes(name: str, channels: int) -> Shapes:
    return {f"{name}.weight": (channels,), f"{name}.bias": (channels,)}


def get_upsample_shapes(channels: int, image_channels: int, scale: int) -> Shapes:
    """Return the shapes of the 3x3 convolution before a pixel shuffle."""
    if scale < 1:
        raise ValueError(f"scale must be at least 1, but is {scale}")
    return get_conv_shapes("upsample", image_channels * scale**2, channels, 3)
