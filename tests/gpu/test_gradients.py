"""Each op's backward pass on the Triton kernels, on a GPU or under Triton's interpreter."""

import pytest
import torch

from sr_kernels.ops import hfem
from sr_kernels.runtime import gpu

from ..ops.cases import CASES, FIRST_PER_OP, TABLE, Case, get_op
from .conftest import GPU_SIZES, mark_exhaustive
from .interpreter_cases import GRADIENT_CASES, pair_with_16_bit_dtypes

pytestmark = pytest.mark.usefixtures("skip_validation")


def test_every_op_has_an_interpreter_case():
    assert {case.op for case in GRADIENT_CASES} == set(TABLE)


@pytest.mark.parametrize(
    "case", [mark_exhaustive(case) for case in (GRADIENT_CASES if gpu.INTERPRETED else CASES)], ids=str
)
def test_gradients_match_reference(case, device):
    for size in [(2, 5, 7)] if gpu.INTERPRETED else GPU_SIZES:
        case.check_gradients(*case.create_gradient_inputs(*size), "gpu", device)


@pytest.mark.parametrize(
    ("case", "dtype"),
    pair_with_16_bit_dtypes({case.op: case for case in GRADIENT_CASES}.values() if gpu.INTERPRETED else FIRST_PER_OP),
    ids=str,
)
def test_16_bit_gradients_match_reference(case, dtype, device):
    size = (1, 3, 4) if gpu.INTERPRETED else (2, 17, 23)
    case.check_gradients(*case.create_gradient_inputs(*size, dtype), "gpu", device, dtype)


@pytest.mark.parametrize(
    ("case", "size"),
    [
        (Case(get_op("gated_ffn"), 70, (3, 3)), (2, 15, 19)),
        (Case(get_op("gated_ffn"), 2, (1, 3)), (1, 33, 35)),
        (Case(get_op("shuffle_attention"), 2, (1,)), (1, 130, 67)),
        (Case(hfem.STATISTICS, 4, (1,)), (2, 3, 101)),
        (Case(get_op("coordinate_attention"), 2, (1,)), (1, 35, 37)),
        (Case(get_op("imdb"), 4, (0, 0, 1)), (1, 33, 35)),
        (Case(get_op("imdb"), 4, (0, 1, 1)), (1, 1, 1)),
    ],
    ids=str,
)
def test_several_tiles_and_splits(case, size, device):
    case.check_gradients(*case.create_gradient_inputs(*size), "gpu", device)


@pytest.mark.parametrize("names_requiring_grad", [["x"], ["gate.weight", "proj_in.bias"]])
def test_frozen_tensors(names_requiring_grad, device):
    case = Case(get_op("gated_ffn"), 3, (2, 3))
    case.check_gradients(
        *case.create_gradient_inputs(1, 4, 5), "gpu", device, names_requiring_grad=names_requiring_grad
    )


def test_autocast_during_backward_has_no_effect(device):
    case = Case(get_op("refine_and_upsample"), 2, (1, 2, 0))
    x, named, options, gradient = case.create_gradient_inputs(1, 3, 4)
    named = {name: tensor.to(device).requires_grad_() for name, tensor in named.items()}
    y, gradient = case.run(x.to(device), named, options, "gpu"), gradient.to(device)
    expected = torch.autograd.grad(y, named["upsample.weight"], gradient, retain_graph=True)
    with torch.autocast(device.type, torch.bfloat16):
        torch.testing.assert_close(torch.autograd.grad(y, named["upsample.weight"], gradient), expected)


def test_gradients_are_deterministic(cuda_device):
    case = next(case for case in CASES if case.op is hfem.BLOCK)
    x, named, options, gradient = case.create_gradient_inputs(16, 48, 48)
    arguments = (
        x.to(cuda_device),
        {name: tensor.to(cuda_device) for name, tensor in named.items()},
        options,
        gradient,
        "gpu",
    )
    torch.testing.assert_close(case.compute_gradients(*arguments), case.compute_gradients(*arguments), rtol=0, atol=0)
