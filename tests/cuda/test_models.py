"""FECAN on the CUDA kernels, on a GPU or under the emulator."""

import copy

import numpy as np
import pytest
import torch
from skimage import data as photos

import sr_kernels as srk
from sr_kernels.imaging import psnr
from sr_kernels.imaging.resize import make_pair
from sr_kernels.models.hfem import HFEM
from sr_kernels.runtime import kernel_validation

from ..cuda_emulator import emulate_cuda
from ..equivalence import assert_as_accurate, assert_module_matches, randomize_parameters, run_in_strips
from .cases import DTYPES

TINY = {"channels": 42, "groups": 3, "scale": 4}


def create_model(blocks=2, gain=0.7, **sizes):
    return randomize_parameters(srk.models.FECAN(blocks=blocks, **(sizes or TINY)), gain)


@pytest.mark.parametrize(
    ("sizes", "blocks", "dtype"),
    [
        (TINY, 8, torch.float16),  # more blocks than one launch packs
        (TINY, 1, torch.bfloat16),
        ({"channels": 54, "groups": 3, "scale": 3}, 2, torch.bfloat16),
        ({"channels": 96, "groups": 6, "scale": 2}, 2, torch.float16),
        ({"channels": 126, "groups": 3, "scale": 3}, 2, torch.float16),
        ({"channels": 6, "groups": 1, "scale": 2}, 2, torch.float16),
    ],
    ids=str,
)
def test_matches_the_reference(sizes, blocks, dtype, device, only_cuda):
    model = create_model(blocks, 0.7 if blocks <= 2 else 0.5, **sizes).to(device, dtype)
    for size in [(1, 3, 1, 1), (2, 3, 19, 37), (1, 3, 66, 5)]:
        assert_module_matches(model, torch.rand(size).to(device, dtype), "gpu")


def test_a_photo_is_within_one_level_of_float32(device, monkeypatch):
    """With the shipped weights and first-use validation, as a user runs it."""
    monkeypatch.setattr(kernel_validation, "validation_cache", {})
    model, (low, high) = srk.create_model("fecan-tiny", pretrained=True), make_pair(photos.astronaut(), 4)
    with srk.use_backend("reference"):
        expected = srk.upscale(low, model)
    with srk.use_backend("gpu"):
        actual = srk.upscale(low, model.to(device, torch.float16))
    assert [key[:2] for key in kernel_validation.validation_cache] == [("fecan", "CUDA")]
    assert np.abs(actual.astype(int) - expected).max() <= 1
    assert psnr(actual, high, 4) == pytest.approx(psnr(expected, high, 4), abs=0.01)


@pytest.mark.parametrize("needs_gradient", [False, True])
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_autocast(dtype, needs_gradient, device, only_cuda):
    model, x = create_model().to(device), torch.rand(2, 3, 11, 19, device=device)
    results = []
    for backend in ("gpu", "reference"):
        with torch.autocast(device.type, dtype), srk.use_backend(backend), torch.set_grad_enabled(needs_gradient):
            results.append(model(x))
    assert results[0].requires_grad == needs_gradient
    assert_as_accurate(*results, copy.deepcopy(model).double()(x.double()))


@torch.no_grad()
def test_a_block_in_strips_matches_the_reference(device, only_cuda):
    block = randomize_parameters(HFEM(42, 3)).to(device).half()
    x = torch.randn(2, 42, 75, 18, device=device).half()
    with srk.use_backend("gpu"):
        actual = run_in_strips(block, x, [1, 30, 51], block.halo)
    with srk.use_backend("reference"):
        assert_as_accurate(actual, block(x), block.double()(x.double()))


def test_upscale_in_strips_is_within_one_level_of_float32(device, only_cuda, monkeypatch):
    model, photo = srk.create_model("fecan-tiny", pretrained=True), photos.chelsea()[60:160, 150:170]
    with srk.use_backend("reference"):
        expected = srk.upscale(photo, model)
    monkeypatch.setattr("sr_kernels.models.fecan.get_strip_pixel_count", lambda *_: 1)
    for module in ("fecan", "strips"):
        monkeypatch.setattr(f"sr_kernels.models.{module}.get_strip_height", lambda *_: 36)
    with srk.use_backend("gpu"), torch.no_grad():
        model.to(device, torch.float16)
        assert len(list(model.iter_output_strips(torch.zeros(1, 3, 37, 1).to(device, torch.float16)))) == 2
        assert np.abs(srk.upscale(photo, model).astype(int) - expected).max() <= 1


def test_weight_changes_and_hooks_are_noticed_on_every_call(device, only_cuda):
    model, x = create_model().to(device).half(), torch.rand(1, 3, 9, 11, device=device).half()
    changes = [
        lambda: model.blocks[1].rcc.weight.data.mul_(-2),
        lambda: setattr(model.blocks[0].fcb.bias, "data", torch.randn(42).to(x)),
        lambda: setattr(model.tail.proj_in, "weight", torch.nn.Parameter(torch.randn(42, 42, 1, 1).to(x) / 4)),
        lambda: model.blocks[0].register_forward_hook(lambda _, inputs, output: output.flip(2)),
    ]
    for change in changes:
        with srk.use_backend("gpu"), torch.no_grad():
            before = model(x)
            change()
            assert not torch.allclose(model(x), before, atol=1e-2)
        assert_module_matches(model, x, "gpu")


def test_a_channels_last_model_gives_the_same_bits(device, only_cuda):
    model, x = create_model().to(device).half(), torch.rand(2, 3, 9, 19, device=device).half()
    with srk.use_backend("gpu"), torch.no_grad():
        expected = model(x)
        assert torch.equal(
            model.to(memory_format=torch.channels_last)(x.to(memory_format=torch.channels_last)), expected
        )


@pytest.mark.simulated_gpu
@pytest.mark.parametrize("sizes", [TINY, {"channels": 126, "groups": 3, "scale": 3}], ids=str)
@torch.no_grad()
def test_no_execution_order_or_sanitizer_finds_a_fault(sizes, only_cuda):
    model, x = create_model(**sizes).half(), torch.rand(2, 3, 11, 19).half()
    with srk.use_backend("gpu"):
        with emulate_cuda():
            expected = model(x)
        with emulate_cuda(reverse_warps=True, reverse_lanes=True, sanitize=True):
            assert torch.equal(model(x), expected)


@torch.no_grad()
def test_a_half_model_takes_the_kernels_by_itself_and_can_be_captured(cuda_device):
    model, x = create_model().to(cuda_device).half(), torch.rand(2, 3, 45, 144, device=cuda_device).half()
    model(x)
    with torch.profiler.profile() as trace:
        model(x)
        torch.cuda.synchronize()
    kernels = [event.name for event in trace.events() if event.name.endswith("_kernel")]
    assert (len(kernels), kernels.count("hfem_merge_fwd_kernel")) == (18, 2)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = model(x)
    x.uniform_()
    model.head.bias.neg_()
    graph.replay()
    assert torch.equal(y, model(x))


@torch.no_grad()
def test_over_2_to_the_31_elements(cuda_device):
    if torch.cuda.mem_get_info()[0] < 40e9:
        pytest.skip("needs 40 GB")
    model, x = create_model().to(cuda_device).half(), torch.rand(1, 3, 1024, 1024, device=cuda_device).half()
    with srk.use_backend("gpu"):
        assert torch.equal(model(x.expand(50, -1, -1, -1))[-1:], model(x))


@torch.no_grad()
def test_autocast_with_parameters_of_two_dtypes(device, only_cuda):
    model, x = create_model().to(device).half(), torch.rand(1, 3, 11, 19, device=device)
    expected = copy.deepcopy(model).double()(x.double())
    for block in model.blocks:
        block.norm1.float(), block.norm2.float()
    results = []
    for backend in ("gpu", "reference"):
        with torch.autocast(device.type, torch.float16), srk.use_backend(backend):
            results.append(model(x))
    assert_as_accurate(*results, expected)
