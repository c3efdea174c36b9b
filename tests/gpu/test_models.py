"""Whole networks on the GPU backend, on a GPU or under Triton's interpreter."""

import copy
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from skimage import data as photos

import sr_kernels as srk
from sr_kernels.imaging import psnr
from sr_kernels.imaging.resize import make_pair
from sr_kernels.models.hfem import HFEM
from sr_kernels.runtime import gpu

from ..equivalence import (
    assert_as_accurate,
    assert_module_matches,
    assert_within_1e_4,
    randomize_parameters,
    run_in_strips,
)
from .interpreter_cases import pair_with_16_bit_dtypes, pair_with_all_dtypes

INPUT_SHAPE = (1, 3, 5, 7) if gpu.INTERPRETED else (2, 3, 45, 144)
PHOTO = photos.chelsea()[100 : 100 + INPUT_SHAPE[2], 150 : 150 + INPUT_SHAPE[3]]


MODELS = {
    "FECAN": lambda: srk.models.FECAN(scale=3, channels=6, blocks=1, groups=1),
    "EIMDN": lambda: srk.models.EIMDN(scale=2, channels=8, middle_blocks=1, deep_blocks=1),
    "IMDN": lambda: srk.models.IMDN(scale=3, channels=8, blocks=4),
}


@pytest.fixture(params=MODELS)
def model(request, device):
    return randomize_parameters(MODELS[request.param]()).to(device)


@pytest.mark.parametrize("dtype", gpu.DTYPES, ids=str)
@pytest.mark.parametrize(
    ("name", "scale"), [("fecan-tiny", 4), ("fecan-light", 3), ("fecan", 2), ("eimdn-s", 4), ("imdn", 3)]
)
def test_named_model_matches_reference(name, scale, dtype, cuda_device, skip_validation):
    model = randomize_parameters(srk.create_model(name, scale), gain=0.4)
    assert_module_matches(model.to(cuda_device, dtype), torch.rand(INPUT_SHAPE).to(cuda_device, dtype), "gpu")


@pytest.mark.parametrize(("model", "dtype"), pair_with_all_dtypes(MODELS), indirect=["model"], ids=str)
def test_small_model_matches_reference(model, dtype, device, skip_validation):
    assert_module_matches(model.to(dtype), torch.rand(INPUT_SHAPE).to(device, dtype), "gpu")


def test_trained_weights_stay_within_1e_4(device, skip_validation):
    assert_within_1e_4(srk.create_model("fecan-tiny", pretrained=True), PHOTO, "gpu", device)


def test_published_imdn_weights_stay_within_1e_4(device, data, skip_validation):
    assert_within_1e_4(srk.load_model(data / "checkpoints" / "IMDN_x4.pth"), PHOTO, "gpu", device)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16], ids=str)
def test_tf32_and_float16_change_psnr_by_under_0_01_db(dtype, cuda_device, set_tf32):
    set_tf32(True)
    model, (low, high) = srk.create_model("fecan-tiny", pretrained=True), make_pair(photos.astronaut(), 4)
    expected = psnr(srk.upscale(low, copy.deepcopy(model).double()), high, 4)
    with srk.use_backend("gpu"):
        assert psnr(srk.upscale(low, model.to(cuda_device, dtype)), high, 4) == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize(("model", "dtype"), pair_with_16_bit_dtypes(MODELS), indirect=["model"], ids=str)
def test_autocast(model, dtype, device, skip_validation):
    x = torch.rand(INPUT_SHAPE, device=device)
    expected = copy.deepcopy(model).double()(x.double())
    results, gradients = [], []
    for backend in ("gpu", "reference"):
        with torch.autocast(device.type, dtype), srk.use_backend(backend):
            results.append(model(x))
        gradients.append(torch.autograd.grad(results[-1].square().sum(), model.head.weight)[0])
    assert_as_accurate(*results, expected)
    assert torch.cosine_similarity(*(gradient.flatten() for gradient in gradients), dim=0) > 0.99


def test_block_in_strips_matches_full_image(device, skip_validation):
    block, x = randomize_parameters(HFEM(6, 1)).to(device), torch.randn(1, 6, 50, 3, device=device)
    with srk.use_backend("gpu"):
        torch.testing.assert_close(run_in_strips(block, x, [25], block.halo), block(x))


def test_model_in_strips_matches_full_image(device, skip_validation, monkeypatch):
    monkeypatch.setattr("sr_kernels.models.strips.get_strip_height", lambda *_: 24)
    monkeypatch.setattr("sr_kernels.models.fecan.get_strip_height", lambda *_: 24)
    model, x = randomize_parameters(MODELS["FECAN"]()).to(device), torch.rand(1, 3, 48, 2, device=device)
    with srk.use_backend("gpu"), torch.no_grad():
        strips = list(model.iter_output_strips(x))
    with srk.use_backend("reference"):
        torch.testing.assert_close(torch.cat(strips, dim=2), model(x))
    assert len(strips) == 2


@pytest.mark.parametrize("model", ["FECAN"], indirect=True)
def test_float32_model_on_gpu_selects_triton_kernels(model, cuda_device):
    x = torch.rand(INPUT_SHAPE, device=cuda_device)
    model(x)
    with torch.no_grad(), torch.profiler.profile() as trace:
        model(x)
        torch.cuda.synchronize()
    kernels = [event.name for event in trace.events() if event.device_type == torch.autograd.DeviceType.CUDA]
    stages = "hfem_statistics", "hfem_esa", "separable_conv", "hfem_merge", "gated_ffn_output", "hfem_fcb", "conv2d"
    assert {f"triton_{stage}_fwd_kernel" for stage in stages} < set(kernels)
    assert not [name for name in kernels if "at::" in name or "cudnn" in name or "Memcpy" in name]


@torch.no_grad()
def test_cuda_graph(model, cuda_device):
    x, graph = torch.rand(INPUT_SHAPE, device=cuda_device), torch.cuda.CUDAGraph()
    with srk.use_backend("gpu"):
        model(x)
        with torch.cuda.graph(graph):
            y = model(x)
        x.uniform_()
        graph.replay()
        assert torch.equal(y, model(x))


def test_compile_keeps_the_kernels(model, cuda_device):
    x = torch.rand(INPUT_SHAPE, device=cuda_device)
    with torch.no_grad(), srk.use_backend("gpu"):
        assert torch.equal(torch.compile(model, fullgraph=True, backend="aot_eager")(x), model(x))


def test_threads_on_separate_streams(model, cuda_device):
    images = [torch.rand(1, 3, 300 + i, 500 - i, device=cuda_device) for i in range(8)]
    expected = [model(image) for image in images]
    torch.cuda.synchronize()

    def run_on_new_stream(image):
        with torch.cuda.stream(torch.cuda.Stream()):
            return model(image).cpu()

    with ThreadPoolExecutor(4) as pool:
        assert all(torch.equal(a, b.cpu()) for a, b in zip(pool.map(run_on_new_stream, images), expected, strict=True))


@torch.no_grad()
def test_over_2_to_the_31_elements(cuda_device, skip_validation):
    if torch.cuda.mem_get_info()[0] < 60e9:
        pytest.skip("needs 60 GB")
    block, x = (
        randomize_parameters(HFEM(42, 3)).to(cuda_device).half(),
        torch.randn(1, 42, 1024, 1024, device=cuda_device).half(),
    )
    with srk.use_backend("gpu"):
        assert torch.equal(block(x.expand(50, -1, -1, -1))[-1:], block(x))
