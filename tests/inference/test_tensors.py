from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import sr_kernels as srk
from sr_kernels.imaging.decoded import DecodedImage, Frame
from sr_kernels.inference import memory, tensors
from sr_kernels.inference.images import upscale_decoded_image
from sr_kernels.inference.tensors import upscale_batch
from sr_kernels.models import strips

aten = torch.ops.aten


class FixedOutputModel(torch.nn.Module):
    def __init__(self, output):
        super().__init__()
        self.output = torch.nn.Parameter(output)

    def forward(self, x):
        return self.output.clone()


class TransferRecorder(TorchDispatchMode):
    """Treats the meta device as a GPU, and records the transfers and scalar reads between it and the host."""

    def __init__(self):
        super().__init__()
        self.events = []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if function is aten._local_scalar_dense.default and args[0].is_meta:
            self.events.append("scalar read")
            return True
        if function is aten._to_copy.default and kwargs.get("device", args[0].device) != args[0].device:
            assert kwargs.get("dtype", args[0].dtype) == args[0].dtype
            is_hwc = args[0].permute(0, 2, 3, 1).is_contiguous()
            self.events.append(("download" if args[0].is_meta else "upload", args[0].dtype, is_hwc))
            return torch.empty_like(args[0], device=kwargs["device"])
        if function is aten.copy_.default:
            assert args[0].device == args[1].device
        return function(*args, **kwargs)


@pytest.fixture
def _small_strips(monkeypatch):
    monkeypatch.setattr(strips, "STRIP_PIXELS", 1)


@pytest.mark.usefixtures("_small_strips")
@pytest.mark.parametrize("channel_count", [1, 3, 4])
def test_8_bit_image_is_transferred_once_each_way_as_hwc(channel_count):
    model = srk.models.FECAN(scale=2, channels=6, blocks=1, groups=1).to("meta", torch.float16)
    image = DecodedImage([Frame(np.zeros((70, 5, channel_count), np.uint8), {})])
    with TransferRecorder() as recorder:
        output = upscale_decoded_image(image, model).frames[0].pixels
    scalar_reads = ["scalar read"] * (2 if channel_count == 4 else 1)  # for finiteness, and for color under zero alpha
    assert recorder.events == [("upload", torch.uint8, True), *scalar_reads, ("download", torch.uint8, True)]
    assert (output.shape, output.flags.c_contiguous) == ((140, 10, channel_count), True)


def test_strips_have_the_size_for_their_device(monkeypatch):
    alpha, output = torch.zeros(1, 1, 1024, 1024, device="meta"), torch.zeros(1, 3, 2048, 2048, device="meta")

    def count_strips():
        _, output_strips = tensors._run_model(FixedOutputModel(output), alpha)
        return len(output_strips), len(list(tensors.iter_bicubic_strips(alpha, 2048, 2048)))

    assert count_strips() == (16, 4)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: SimpleNamespace(total_memory=8 * 2**30))
    gpu = torch.device("cuda")
    monkeypatch.setattr(tensors, "get_strip_pixel_count", lambda _, size: strips.get_strip_pixel_count(gpu, size))
    assert count_strips() == (1, 1)


def test_device_memory_estimate_includes_one_output_frame():
    model, device = srk.models.FECAN(scale=4, blocks=0).to("meta"), torch.device("meta")
    gray_bytes, rgb_bytes = (
        memory.estimate_peak_bytes(model, (10, 10), count, frame_count=5)[device] for count in (1, 3)
    )
    assert rgb_bytes - gray_bytes == 2 * 40 * 40


@pytest.mark.parametrize("model_dtype", [torch.float16, torch.bfloat16])
def test_every_finite_16_bit_value_is_quantized_exactly(model_dtype):
    values = torch.arange(-(2**15), 2**15, dtype=torch.int16).view(model_dtype).nan_to_num().expand(1, 3, 1, -1)
    tensors._store_quantized(values.clone(), actual := torch.empty(values.shape, dtype=torch.uint8))
    assert torch.equal(actual, (values.double().clamp(0, 1) * 255).round().byte())


@pytest.mark.usefixtures("_small_strips")
@pytest.mark.parametrize("value", [torch.inf, -torch.inf, torch.nan])
@pytest.mark.parametrize("row", [0, 17, 39])
@pytest.mark.parametrize("channel_count", [1, 3])
def test_single_non_finite_value_is_detected_in_any_strip(value, row, channel_count):
    image = torch.zeros(1, channel_count, 20, 4, dtype=torch.uint8)
    model = FixedOutputModel(torch.full((1, 3, 40, 8), 65504, dtype=torch.float16))
    assert (upscale_batch(image, model, torch.channels_last) == 255).all()
    model.output.data[0, 1, row, 3] = value
    with pytest.raises(FloatingPointError, match="float16 output is not finite"):
        upscale_batch(image, model, torch.channels_last)
