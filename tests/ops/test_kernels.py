"""Each op's kernel against its reference."""

import contextlib
import math
import mmap
import sys

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st

import sr_kernels as srk
from sr_kernels.ops import hfem
from sr_kernels.ops.bicubic import bicubic
from sr_kernels.ops.bicubic.reference import upsample_bicubic
from sr_kernels.runtime import cpu_extension

from ..equivalence import assert_as_accurate
from .cases import CASES, POOLING, SIZES, Case, any_case, every_case, every_op
from .views import to_channels_last, to_lazily_negated, to_strided, to_unaligned

pytestmark = pytest.mark.usefixtures("launches")

MAP_NORESERVE = 0x4000  # of Linux; the mmap module has it from Python 3.13


def test_the_table_has_every_op():
    assert {case.op.name for case in CASES} == set(srk.ops.__all__)


@every_case
def test_matches_the_reference(case, instruction_set, launches):
    for size in SIZES:
        case.check(*case.create_inputs(*size))
    assert launches.count(case.op.cpu_kernel.name) == len(SIZES)


@every_op
def test_matches_the_reference_beyond_the_longest_rows(case, instruction_set):
    """Memory-bound ops take regions of up to 2048 pixels, which SIZES does not pass."""
    case.check(*case.create_inputs(1, 3, 2203))


@settings(max_examples=80)
@given(any_case, st.integers(1, 3), st.integers(1, 50), st.integers(1, 150), st.integers(1, 9))
def test_matches_the_reference_for_any_configuration(set_threads, case, batch, height, width, threads):
    torch.manual_seed(0)
    set_threads(threads)
    case.check(*case.create_inputs(batch, height, width))


@every_case
def test_result_does_not_depend_on_the_thread_count(case, instruction_set, set_threads):
    arguments = case.create_inputs(1, 45, 301)
    results = []
    for threads in (1, 2, 3, 16):
        set_threads(threads)
        results.append(case.run(*arguments))
    assert all(torch.equal(result, results[0]) for result in results)


@every_op
@pytest.mark.parametrize("view", [to_unaligned, to_strided, to_channels_last, to_lazily_negated])
@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
def test_views_give_the_same_result(case, view, mode):
    x, named, options = case.create_inputs(2, 19, 61)
    with mode():
        result = case.run(view(x), {name: view(tensor) for name, tensor in named.items()}, options)
    assert torch.equal(result, case.run(x, named, options))


@pytest.mark.parametrize("shape", [(1, 3, 40, 41), (2, 42, 9, 61), (3, 17, 1, 300), (1, 64, 16, 16)])
def test_a_channels_last_tensor_is_copied_exactly(shape, instruction_set):
    x = to_channels_last(torch.randn(shape))
    result = cpu_extension.copy_to_nchw(x)
    assert result.is_contiguous()
    assert torch.equal(result, x)


@pytest.mark.parametrize("scale", [2, 3, 4])
def test_bicubic(scale, instruction_set, launches):
    for batch, *size in SIZES:
        x = torch.rand(batch, 3, *size)
        assert_as_accurate(
            *(f(t, scale) for f, t in ((bicubic, x), (upsample_bicubic, x), (upsample_bicubic, x.double())))
        )
    assert launches == ["bicubic"] * len(SIZES)
    assert bicubic(x.requires_grad_(), scale).grad_fn


@every_op
def test_expanded_input(case):
    x, named, options = case.create_inputs(2, 9, 21)
    x = x[:1].expand_as(x)
    assert torch.equal(case.run(x, named, options), case.run(x.contiguous(), named, options))


@every_op
def test_empty_batch(case):
    x, named, options = case.create_inputs(0, 4, 5)
    assert case.run(x, named, options).shape == case.op.reference(x, named, options).shape


@every_case
@pytest.mark.parametrize("value", [torch.nan, torch.inf, -torch.inf])
def test_nan_and_infinity_spread_as_in_the_reference(case, value):
    x, named, options = case.create_inputs(2, 50, 53)
    x[0, 0, 24, 52] = value
    case.check_nonfinite_propagation(case.run(x, named, options), case.compute_expected(x, named, options))


@pytest.mark.parametrize("case", POOLING, ids=str)
@pytest.mark.parametrize("noise", [0, 1e-3])
def test_statistics_stay_accurate_on_a_large_flat_image(case, noise):
    x, named, options = case.create_inputs(1, 400, 4001)
    x = 5 + torch.randn(1, case.channels, 1, 1) + noise * x
    x[..., 0] += 1
    case.check(x, named, options)


def test_a_tiny_variance_is_right_to_three_digits():
    case = Case(hfem.STATISTICS, 6, (1,))
    x, named, options = case.create_inputs(1, 4, 4001)
    x = torch.randn(1, 6, 1, 1) + 1e-3 * x
    expected = case.compute_expected(x, named, options)
    torch.testing.assert_close(case.run(x, named, options)[:, :, 2].double(), expected[:, :, 2], rtol=1e-3, atol=0)


def test_gelu_over_its_whole_range(instruction_set):
    x = torch.cat([torch.linspace(-12, 12, 100_001), torch.logspace(-30, 18, 999), -torch.logspace(-30, 18, 999)])
    one, zero = torch.ones(1, 1, 1, 1), torch.zeros(1)
    with srk.use_backend("cpu"):  # the gate is the constant 1
        result = srk.ops.gated_ffn(
            x.view(1, 1, 1, -1), one.expand(2, 1, 1, 1), zero.expand(2), 0 * one, zero + 1, one, zero
        )
    size = torch.where(x > 0, x, x.abs().clamp(1e-30, 1))  # so that large values do not set the bound for small ones
    assert_as_accurate(result.flatten() / size, F.gelu(x) / size, F.gelu(x.double()) / size)


def test_sigmoid_saturates_without_overflow(instruction_set):
    x = torch.linspace(-1, 1, 20_001).expand(1, 2, 1, -1)
    for gain in (10.0, 1e4):
        parameters = [torch.tensor([value]) for value in (0.0, -gain, gain, 0.0, 1.0, 0.0)]
        with srk.use_backend("cpu"):
            result = srk.ops.shuffle_attention(x, 1, *parameters)
        with srk.use_backend("reference"):
            pytorch = srk.ops.shuffle_attention(x, 1, *parameters)
            expected = srk.ops.shuffle_attention(x.double(), 1, *(p.double() for p in parameters))
        assert_as_accurate(result, pytorch, expected)


@pytest.mark.skipif(sys.platform != "linux", reason="needs untouched pages that take no memory")
def test_an_input_of_more_than_2_to_the_31_elements():
    shape = (1, 513, 2048, 2048)  # the last channel starts at index 2**31
    pages = mmap.mmap(-1, 4 * math.prod(shape), mmap.MAP_PRIVATE | MAP_NORESERVE)
    with contextlib.suppress(OSError):  # huge pages only save page faults
        pages.madvise(mmap.MADV_HUGEPAGE)
    x, weight = torch.frombuffer(pages, dtype=torch.float32).view(shape), torch.randn(1, shape[1], 1, 1)
    x[0, -1] = torch.randn(shape[2:])
    with srk.use_backend("cpu"):
        torch.testing.assert_close(srk.ops.concat_conv1x1([x], weight), weight[0, -1] * x[:, -1:])
