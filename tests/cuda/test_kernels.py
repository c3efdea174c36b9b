"""Each op's CUDA kernels against its reference, on a GPU or under the emulator."""

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

import sr_kernels as srk
from sr_kernels.ops import hfem

from ..cuda_emulator import emulate_cuda
from ..equivalence import assert_as_accurate
from ..ops.cases import Case, get_op
from .cases import CUDA_CASES, DTYPES, FIRST_CUDA_CASES, LAYOUTS, check_case, run_case

pytestmark = pytest.mark.usefixtures("only_cuda")

# One pixel, less than the halo, odd, aligned planes, and several squares of the separable convolution each way.
SIZES = [(1, 1, 1), (2, 3, 5), (1, 17, 23), (2, 8, 32), (1, 70, 2), (1, 5, 131)]
# The widest layers with two rows and with one row for each warp, and the widest separable convolution.
LIMIT_CASES = [
    Case(hfem.BLOCK, 128, (4, 3, 5, 2, 9, 9, 4)),
    Case(get_op("gated_ffn"), 128, (128, 3)),
    Case(get_op("gated_ffn"), 17, (97, 3)),
    Case(get_op("shuffle_attention"), 128, (2,)),
    Case(get_op("separable_dilated_conv"), 130, (9, 3, 16)),
    Case(get_op("reconstruct"), 96, (4, 4)),
    Case(get_op("conv2d"), 4, (128, 3)),
]
SMALL_CASES = list(
    {case.op: case for case in CUDA_CASES if 1 < case.channels < 15 or case in FIRST_CUDA_CASES}.values()
)

every_op = pytest.mark.parametrize("case", FIRST_CUDA_CASES, ids=str)


def test_all_of_fecans_ops_have_cuda_kernels():
    blocks = {"hfem_block", "hfem_statistics", "hfem_transform"}
    others = {"conv2d", "lskat", "reconstruct", "separable_dilated_conv", "shuffle_attention", "gated_ffn"}
    assert {case.op.name for case in FIRST_CUDA_CASES} >= blocks | others


@pytest.mark.parametrize("case", CUDA_CASES + LIMIT_CASES, ids=str)
def test_matches_the_reference(case, device):
    for size in SIZES:
        check_case(case, case.create_inputs(*size), device)


@every_op
def test_matches_the_reference_in_bfloat16(case, device):
    for size in SIZES[2:4]:
        check_case(case, case.create_inputs(*size), device, torch.bfloat16)


@pytest.mark.parametrize("layout", LAYOUTS)
@every_op
def test_takes_any_layout(case, layout, device):
    for size in SIZES[:4]:
        check_case(case, case.create_inputs(*size), device, layout=layout)


@given(
    st.sampled_from(SMALL_CASES),
    st.tuples(st.integers(1, 3), st.integers(1, 80), st.integers(1, 80)),
    st.sampled_from(["contiguous", "channels_last"]),
)
def test_matches_the_reference_for_any_size(device, case, size, layout):
    torch.manual_seed(0)
    check_case(case, case.create_inputs(*size), device, layout=layout)


@pytest.mark.parametrize("layout", ["contiguous", "channels_last"])
@pytest.mark.parametrize("sizes", [(7, 9, 4), (9, 3, 16)], ids=str)
def test_the_separable_convolution_is_exact_at_every_distance_between_borders(sizes, layout, device):
    """Small integers make every product and sum exact, so that a wrong tap at one pixel cannot hide in the rounding."""
    case = Case(get_op("separable_dilated_conv"), 2, sizes)
    for length in [*range(1, 83), 147]:
        x, named, options = case.create_inputs(1, length, 83 - length % 83)
        x, named = x.round().clamp(-1, 1), {name: t.sign() for name, t in named.items()}
        actual = run_case(case, (x, named, options), device, layout=layout)
        assert torch.equal(actual.double(), case.compute_expected(x, named, options)), length


@pytest.mark.parametrize("noise", [0, 1e-2])
@pytest.mark.parametrize(
    ("case", "size"),
    [
        (Case(get_op("shuffle_attention"), 4, (1,)), (1, 400, 4000)),
        (Case(get_op("shuffle_attention"), 4, (1,)), (1, 401, 801)),
        (Case(hfem.STATISTICS, 8, (2,)), (1, 3, 4001)),
    ],
    ids=str,
)
def test_statistics_stay_accurate_on_a_large_flat_image(case, size, noise, device):
    x, named, options = case.create_inputs(*size)
    check_case(case, (5 + torch.randn(1, case.channels, 1, 1) + noise * x, named, options), device)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_gelu_on_every_finite_value(dtype, device):
    x = torch.arange(-(2**15), 2**15, dtype=torch.int16).view(dtype)
    x = x[x.isfinite()].to(device)
    one, zero = x.new_ones(1, 1, 1, 1), x.new_zeros(1)
    with srk.use_backend("gpu"):  # v is 0, and the gate is the constant 1
        parameters = torch.cat([one, 0 * one]), zero.repeat(2), zero.repeat(1, 1, 3, 3), zero + 1, one, zero
        actual = srk.ops.gated_ffn(x.view(1, 1, 64, -1), *parameters).flatten()
    scale = x.clamp(min=1)  # so that large values do not set the bound for small ones
    assert_as_accurate(actual / scale, F.gelu(x) / scale, F.gelu(x.double()) / scale)


@every_op
@pytest.mark.parametrize("value", [torch.nan, torch.inf])
def test_a_non_finite_value_is_not_lost_and_stays_in_its_image(case, value, device):
    x, named, options = case.create_inputs(2, 20, 23)
    x[0, 0, 14, 22] = value
    actual, expected = run_case(case, (x, named, options), device), case.compute_expected(x, named, options)
    assert not actual[~expected.isfinite()].isfinite().any()
    assert actual[1].isfinite().all()


@pytest.mark.simulated_gpu
@pytest.mark.parametrize("layout", ["contiguous", "channels_last"])
@pytest.mark.parametrize(
    ("name", "pass_count"), [("separable_dilated_conv", 2), ("shuffle_attention", 3), ("gated_ffn", 2)]
)
def test_public_ops_copy_no_tensor(name, pass_count, layout):
    case = next(case for case in FIRST_CUDA_CASES if case.op.name == name)
    x, named, options = case.create_inputs(2, 33, 40)
    x, named = LAYOUTS[layout](x.half()), {name: tensor.half() for name, tensor in named.items()}
    with emulate_cuda() as launches, torch.profiler.profile(record_shapes=True) as trace:
        case.run(x, named, options, "gpu")
    assert not {"aten::copy_", "aten::clone"} & {event.name for event in trace.events()}
    passes = sum(launch.bytes for launch in launches if launch.name.endswith("fwd")) / x.nbytes
    weight_passes = sum(launch.bytes for launch in launches if launch.name.endswith("pack")) / x.nbytes
    assert passes - weight_passes < pass_count + 0.2


@pytest.mark.simulated_gpu
@pytest.mark.parametrize(
    ("case", "layout"),
    [*[(case, "contiguous") for case in FIRST_CUDA_CASES], *[(case, "channels_last") for case in SMALL_CASES]],
    ids=str,
)
def test_no_execution_order_or_sanitizer_finds_a_fault(case, layout):
    for size in [(1, 1, 1), (2, 19, 37), (1, 9, 72)]:
        inputs = case.create_inputs(*size)
        with emulate_cuda():
            expected = run_case(case, inputs, "cpu", layout=layout)
        with emulate_cuda(reverse_warps=True, reverse_lanes=True, sanitize=True):
            assert torch.equal(run_case(case, inputs, "cpu", layout=layout), expected)


@pytest.mark.parametrize(
    ("case", "shape", "reason"),
    [
        (Case(get_op("gated_ffn"), 4, (129, 3)), (1, 1, 1), "at most 128 channels, got 129"),
        (Case(get_op("gated_ffn"), 4, (4, 5)), (1, 1, 1), "kernel_size 3, got 5"),
        (Case(get_op("gated_ffn"), 1, (1, 3)), (65536, 1, 1), "at most 65535 images"),
        (Case(get_op("gated_ffn"), 1, (1, 3)), (1, 262141, 1), "262140 rows"),
        (Case(get_op("separable_dilated_conv"), 1, (3, 3, 17)), (1, 1, 1), "dilated radius <= 16"),
        (Case(hfem.BLOCK, 8, (1, *[3, 3, 1] * 4)), (1, 1, 1), "at most 3 branches"),
    ],
    ids=str,
)
def test_a_limit_is_declared(case, shape, reason, device):
    with pytest.raises(RuntimeError, match=reason):
        run_case(case, case.create_inputs(*shape), device)
