import sys

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.profiler import profile

import sr_kernels as srk
from benchmarks.memory import measure_peak_bytes
from sr_kernels.models.hfem import HFEM

from ..equivalence import assert_module_matches, randomize_parameters, run_in_strips


def test_state_dict_keys():
    lska = ["local_h", "local_v", "dilated_h", "dilated_v", "mix"]
    block = ["norm1", "esa.proj_in", "esa.attention.norm", "esa.proj_out", "mlska.mix", "mlska.proj_out", "rcc"]
    block += ["norm2", "sgff.proj_in", "sgff.gate", "sgff.proj_out", "fcb"]
    block += [f"mlska.branches.{j}.{name}" for j in range(3) for name in ("gate", *(f"lska.{n}" for n in lska))]
    layers = ["head", "tail.proj_in", "tail.proj_out", "upsample", *(f"tail.lska.{name}" for name in lska)]
    layers += [f"blocks.0.{name}" for name in block]
    keys = {f"{layer}.{kind}" for layer in layers for kind in ("weight", "bias")}
    keys |= {f"blocks.0.esa.attention.{half}_{kind}" for half in ("channel", "spatial") for kind in ("weight", "bias")}
    assert set(srk.models.FECAN(blocks=1).state_dict()) == keys


@pytest.mark.parametrize("shape", [(1, 3, 1, 1), (3, 2, 7), (2, 3, 47, 70), (1, 3, 3, 1000)])
def test_any_size(shape, launches):
    assert_module_matches(randomize_parameters(srk.create_model("fecan-tiny", 3)), torch.rand(shape))


def test_the_whole_forward_pass_runs_on_kernels(launches):
    model, x = srk.create_model("fecan-tiny"), torch.rand(1, 3, 8, 8)
    with profile() as trace:
        model(x)
    assert launches == ["conv2d", *["hfem_block"] * 5, "lskat", "reconstruct"]
    aten = {event.name for event in trace.events() if event.name.startswith("aten::")}
    # The fill is the fixture's NaNs.
    assert aten <= {"aten::new_empty", "aten::empty", "aten::fill_", "aten::promote_types"}


def test_gradients_match_the_layers(launches):
    model, x = (
        randomize_parameters(srk.models.FECAN(channels=12, blocks=2)),
        torch.rand(2, 3, 9, 11, requires_grad=True),
    )
    inputs = [x, *model.parameters()]
    actual_gradients = torch.autograd.grad(model(x).square().mean(), inputs)
    with srk.use_backend("reference"):
        expected_gradients = torch.autograd.grad(model(x).square().mean(), inputs)
    for actual, expected in zip(actual_gradients, expected_gradients, strict=True):
        torch.testing.assert_close(actual, expected, rtol=0, atol=1e-4 * expected.abs().max().item())


@given(st.sets(st.integers(1, 69), max_size=4))
def test_strips_give_the_whole_image_bit_for_bit(kernels, split_rows):
    block, x = randomize_parameters(HFEM(12, 2)), torch.randn(2, 12, 70, 13)
    with srk.use_backend("cpu"):
        assert torch.equal(run_in_strips(block, x, split_rows, block.halo), block(x))


def test_the_halo_is_enough_for_the_reference_and_no_more_than_it_needs():
    block, x = randomize_parameters(HFEM(12, 2), gain=1).double(), torch.randn(1, 12, 70, 13).double()
    assert block.halo == 21
    torch.testing.assert_close(run_in_strips(block, x, [30], 21), block(x), rtol=0, atol=1e-11)
    assert (run_in_strips(block, x, [30], 20) - block(x)).abs().max() > 1e-6


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")
def test_peak_memory_is_at_most_half_of_eagers(kernels, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    fused, eager = (measure_peak_bytes("fecan-tiny", 320, 180, backend) for backend in ("cpu", "reference"))
    assert 4 * 3 * 1280 * 720 < fused <= eager / 2


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: srk.create_model("fecan-huge"), "choose from fecan-tiny, fecan-light, fecan"),
        (lambda: srk.create_model("fecan", scale=5), "scale must be"),
        (
            lambda: srk.create_model("fecan", scale=2, pretrained=True),
            "there are weights for fecan-tiny x2, fecan-tiny x3",
        ),
        (lambda: srk.models.FECAN(channels=8, groups=2), "among 3 branches"),
        (lambda: srk.models.FECAN(blocks=1)(torch.ones(1, 4, 5, 5)), r"\(N, 3, H, W\)"),
        (lambda: srk.models.FECAN(blocks=1)(torch.ones(5, 5)), r"\(N, 3, H, W\)"),
    ],
)
def test_invalid_arguments_are_rejected(call, message):
    with pytest.raises(ValueError, match=message):
        call()
