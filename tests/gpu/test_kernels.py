"""Each op's Triton kernels against its reference, on a GPU or under Triton's interpreter."""

import pytest
import torch

from sr_kernels.runtime import gpu

from ..ops.cases import CASES, FIRST_PER_OP, Case, every_op, get_op
from ..ops.views import to_channels_last, to_unaligned
from .conftest import GPU_SIZES, mark_exhaustive
from .interpreter_cases import has_separable_conv, pair_with_all_dtypes

pytestmark = pytest.mark.usefixtures("skip_validation")


def is_too_slow(case):
    """The interpreter takes 0.25 s per channel of a separable convolution. test_models.py covers the full width."""
    return gpu.INTERPRETED and has_separable_conv(case) and case.channels > 10


@pytest.mark.parametrize(
    ("case", "dtype"),
    [
        pytest.param(case, dtype, marks=mark_exhaustive(case).marks)
        for case, dtype in pair_with_all_dtypes([case for case in CASES if not is_too_slow(case)])
    ],
    ids=str,
)
def test_output_matches_reference(case, dtype, device):
    interpreter_sizes = [(1, 1, 1), (2, 13, 7)] if dtype == torch.float32 else [(1, 4, 32)]
    for size in interpreter_sizes if gpu.INTERPRETED else GPU_SIZES:
        case.check(*case.create_inputs(*size), "gpu", device, dtype)


@pytest.mark.parametrize("options", [(1, 1, 2), (1, 0, 2)])
def test_pooling_over_several_tiles(options, device):
    case = Case(get_op("imdb"), 8, options)
    case.check(*case.create_inputs(1, 35, 67), "gpu", device)


def test_separable_conv_over_several_tiles(device):
    case = Case(get_op("separable_dilated_conv"), 1, (7, 9, 4))
    case.check(*case.create_inputs(1, 45, 47), "gpu", device)


@pytest.mark.exhaustive
@every_op
def test_unaligned_and_channels_last_views_give_identical_output(case, device):
    x, named, options = case.create_inputs(1, 4, 16)
    tensors = [tensor.to(device) for tensor in (x, *named.values())]

    def run_on_views(create_view):
        x, *others = map(create_view, tensors)
        return case.run(x, dict(zip(named, others, strict=True)), options, "gpu")

    expected = run_on_views(lambda tensor: tensor)
    assert torch.equal(run_on_views(to_unaligned), expected)
    assert torch.equal(run_on_views(to_channels_last), expected)


@pytest.mark.parametrize("allow_tf32", [False, True])
@pytest.mark.parametrize("case", FIRST_PER_OP, ids=str)
def test_nan_propagates_as_in_reference(case, allow_tf32, cuda_device, set_tf32):
    set_tf32(allow_tf32)
    x, named, options = case.create_inputs(2, 50, 53)
    x[0, 0, 24, 52] = torch.nan
    actual = case.run(x.to(cuda_device), {name: t.to(cuda_device) for name, t in named.items()}, options, "gpu")
    case.check_nonfinite_propagation(actual, case.compute_expected(x, named, options))


@pytest.mark.parametrize("noise", [0, 1e-3])
def test_statistics_are_accurate_on_large_constant_image(noise, cuda_device):
    case = Case(get_op("shuffle_attention"), 4, (1,))
    x, named, options = case.create_inputs(1, 400, 4001)
    case.check(5 + torch.randn(1, 4, 1, 1) + noise * x, named, options, "gpu", cuda_device)
