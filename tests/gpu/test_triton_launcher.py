"""Without a GPU: TritonKernel's argument binding, its call of Triton's launcher, and its cache key."""

from unittest import mock

import pytest
import torch

pytest.importorskip("triton")
import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget

from sr_kernels.runtime import triton_tiles
from sr_kernels.runtime.triton_launcher import LaunchContext, TritonKernel

pytestmark = pytest.mark.simulated_gpu

CONTEXT = LaunchContext(device_index=0, stream=1234, precision="tf32")


def scale_kernel(x: tl.tensor, out: tl.tensor, pixel_count: tl.int32, FACTOR: tl.constexpr):
    p = tl.arange(0, 16)
    tl.store(out + p, tl.load(x + p, p < pixel_count) * FACTOR, p < pixel_count)


@pytest.fixture
def kernel():
    """A kernel compiled for sm_86. Its binaries are listed in `binaries`, and their native launcher is a Mock."""
    kernel = TritonKernel(scale_kernel)
    kernel.binaries, kernel.native_launcher = [], mock.Mock()

    def compile_without_loading(specialization):
        compiled = TritonKernel.compile(kernel, specialization, GPUTarget("cuda", 86, 32), lambda _: 0)
        compiled._init_handles, compiled._run, compiled.function = lambda: None, kernel.native_launcher, 5678
        kernel.binaries.append(compiled)
        return compiled

    kernel.compile = compile_without_loading
    return kernel


def test_launch_passes_the_same_arguments_as_triton(kernel):
    x, out = torch.empty(16), torch.empty(16)
    kernel(CONTEXT, 7, 4, FACTOR=2, pixel_count=9, out=out, x=x)
    kernel.binaries[0][7, 1, 1](x.data_ptr(), out.data_ptr(), 9, 2, stream=CONTEXT.stream)
    actual, expected = (list(call.args) for call in kernel.native_launcher.call_args_list)
    expected[6:9] = [None] * 3  # the launch metadata and the two hooks
    assert actual == expected


def test_each_specialization_compiles_once(kernel):
    x = torch.empty(16)
    for pixel_count in (9, 11, 16, 32, 9):
        kernel(CONTEXT, 1, 4, x=x, out=x, pixel_count=pixel_count, FACTOR=2)
    assert len(kernel.binaries) == 2
    kernel(CONTEXT, 1, 4, x=x.half(), out=x, pixel_count=9, FACTOR=2)
    kernel(CONTEXT, 1, 4, x=x, out=x, pixel_count=9, FACTOR=3)
    kernel(CONTEXT._replace(device_index=1), 1, 4, x=x, out=x, pixel_count=9, FACTOR=2)
    assert len(kernel.binaries) == 5


def test_unaligned_tensor_is_copied(kernel):
    x, out = torch.empty(17)[1:], torch.empty(16)
    kernel(CONTEXT, 1, 4, x=x, out=out, pixel_count=9, FACTOR=2)
    *_, x_address, out_address, _, _ = kernel.native_launcher.call_args.args
    assert (x_address % 16, out_address) == (0, out.data_ptr())


def test_arguments_must_match_parameter_names(kernel):
    x = torch.empty(16)
    with pytest.raises(TypeError, match="positional"):
        kernel(CONTEXT, 1, 4, x, x, 9, 2)
    with pytest.raises(TypeError, match=r"\['bias'\]"):
        kernel(CONTEXT, 1, 4, x=x, out=x, bias=x, pixel_count=9, FACTOR=2)
    with pytest.raises(KeyError, match="out"):
        kernel(CONTEXT, 1, 4, x=x, output=x, pixel_count=9, FACTOR=2)


def test_size_before_tensor_is_rejected():
    def misordered_kernel(pixel_count: tl.int32, x: tl.tensor):
        pass

    with pytest.raises(TypeError, match="misordered_kernel: expected parameters"):
        TritonKernel(misordered_kernel)


@pytest.mark.parametrize(
    ("function", "constant_name"),
    [(triton_tiles.apply_layer_norm, "LAYER_NORM_EPS"), (triton_tiles.apply_leaky_relu, "LEAKY_RELU_NEGATIVE_SLOPE")],
)
def test_cache_key_depends_on_the_value_of_a_constant(function, constant_name, monkeypatch):
    original_key = triton.jit(function.fn).cache_key
    assert triton.jit(function.fn).cache_key == original_key
    monkeypatch.setattr(triton_tiles, constant_name, tl.constexpr(0.25))
    assert triton.jit(function.fn).cache_key != original_key
