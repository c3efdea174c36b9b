"""Without a GPU: the count, the memory traffic and the specializations of the Triton launches."""

from collections import defaultdict
from random import Random

import pytest
import torch

import sr_kernels as srk
from sr_kernels.models.hfem import HFEM
from sr_kernels.models.imdn import IMDB

from ..ops.cases import FECAN_BRANCHES, Case, get_op

pytest.importorskip("triton")
from benchmarks.gpu.recording import record_launches
from sr_kernels.ops import hfem
from sr_kernels.ops.hfem import triton_transform
from sr_kernels.runtime.triton_launcher import TritonKernel

from .recorded_models import FECAN_GROUPS, create_models, record_backward

pytestmark = pytest.mark.simulated_gpu

METADATA_ONLY_OPERATORS = {"empty", "empty_like", "empty_strided", "new_empty", "permute", "as_strided"}
MAX_HFEM_LAUNCHES, MAX_HFEM_TENSORS_MOVED = 10, 28


def record_forward(module, x):
    """Return the launches, and the names of the top-level ATen operators that read or write memory."""
    with record_launches() as launches, torch.profiler.profile() as trace:
        module(x)
    calls = [event for event in trace.events() if event.name.startswith("aten::")]
    names = [event.name.removeprefix("aten::") for event in calls if event.cpu_parent not in calls]
    return launches, [name for name in names if name not in METADATA_ONLY_OPERATORS]


def check_hfem_launches(channels):
    x = torch.empty(1, channels, 180, 320)
    launches, aten_names = record_forward(HFEM(channels, FECAN_GROUPS[channels]), x)
    assert not aten_names, "ATen operators"
    assert 0 < len(launches) <= MAX_HFEM_LAUNCHES, "too many launches"
    tensors_moved = sum(launch.count_bytes_moved() for launch in launches) / x.nbytes
    assert 2 <= tensors_moved <= MAX_HFEM_TENSORS_MOVED, "too much traffic"


@pytest.mark.parametrize("channels", FECAN_GROUPS)
def test_hfem_launch_count_and_traffic(channels):
    check_hfem_launches(channels)


@pytest.mark.parametrize(
    ("extra_launch_count", "calls_aten", "message"),
    [(0, True, "ATen operators"), (3, False, "too many launches"), (1, False, "too much traffic")],
)
def test_fusion_regression_is_detected(extra_launch_count, calls_aten, message, monkeypatch):
    launch = triton_transform.launch_output_projection

    def launch_redundantly(*args, **kwargs):
        for _ in range(1 + extra_launch_count):
            launch(*args, **kwargs)
        if calls_aten:
            kwargs["u"].mul_(1)

    monkeypatch.setattr(triton_transform, "launch_output_projection", launch_redundantly)
    with pytest.raises(AssertionError, match=message):
        check_hfem_launches(42)


@pytest.mark.parametrize(
    ("layer_factories", "launch_count", "convolution_count"),
    [
        ({"create_stage": srk.nn.GhostConv, "create_attention": srk.nn.CoordinateAttention}, 9, 0),
        ({"create_attention": srk.nn.CoordinateAttention}, 13, 4),
        ({}, 12, 4),
    ],
)
def test_imdb_calls_aten_only_for_dense_3x3(layer_factories, launch_count, convolution_count):
    launches, aten_names = record_forward(IMDB(64, **layer_factories), torch.empty(1, 64, 18, 32))
    assert (len(launches), aten_names) == (launch_count, ["conv2d"] * convolution_count)


@pytest.mark.parametrize(
    ("create_block", "max_launch_count", "has_3x3"),
    [
        (lambda: HFEM(48, 3), 80, False),
        (lambda: IMDB(48, srk.nn.GhostConv, srk.nn.CoordinateAttention), 64, False),
        (lambda: IMDB(48), 48, True),
    ],
)
def test_block_backward_calls_aten_only_for_dense_3x3(create_block, max_launch_count, has_3x3):
    launches, event_names = record_backward(create_block(), torch.empty(2, 48, 8, 8, requires_grad=True))
    assert 0 < len(launches) <= max_launch_count
    assert not [name for name in event_names if "norm" in name]
    assert any("conv" in name for name in event_names) == has_3x3


@pytest.mark.parametrize(
    ("supported", "unsupported", "reason"),
    [
        (Case(hfem.BLOCK, 128, (1, 3, 5, 2)), Case(hfem.BLOCK, 130, (1, 3, 5, 2)), "128 channels, got 130"),
        (Case(hfem.BLOCK, 24, (1, *FECAN_BRANCHES)), Case(hfem.BLOCK, 24, (1, *FECAN_BRANCHES, 1, 1, 1)), "3 branches"),
        (Case(hfem.STATISTICS, 128, (1,)), Case(hfem.STATISTICS, 130, (1,)), "128 channels, got 130"),
        (Case(get_op("gated_ffn"), 2, (128, 3)), Case(get_op("gated_ffn"), 2, (129, 3)), "128 channels, got 129"),
        (Case(get_op("ghost_conv"), 2, (256,)), Case(get_op("ghost_conv"), 2, (258,)), "128 channels, got 129"),
        (
            Case(get_op("coordinate_attention"), 128, (1,)),
            Case(get_op("coordinate_attention"), 129, (1,)),
            "128 channels",
        ),
        (Case(get_op("imdb"), 128, (0, 0, 1)), Case(get_op("imdb"), 132, (0, 0, 1)), "128 channels, got 132"),
        (
            Case(get_op("concat_conv1x1"), 2, (3, 2, 0, 0)),
            Case(get_op("concat_conv1x1"), 2, (4, 2, 0, 0)),
            "3 input tensors",
        ),
        (
            Case(get_op("concat_conv1x1"), 2, (1, 128, 0, 0)),
            Case(get_op("concat_conv1x1"), 2, (1, 129, 0, 0)),
            "128 channels",
        ),
        (
            Case(get_op("refine_and_upsample"), 128, (1, 1, 0)),
            Case(get_op("refine_and_upsample"), 129, (1, 1, 0)),
            "128",
        ),
    ],
    ids=str,
)
def test_declared_limit_is_reported_before_any_launch(supported, unsupported, reason):
    with record_launches() as launches:
        with pytest.raises(RuntimeError, match=f"at most {reason}"):
            unsupported.run(*unsupported.create_inputs(1, 2, 2), "gpu")
        assert not launches
        supported.run(*supported.create_inputs(1, 2, 2), "gpu")
    assert launches


def count_max_specializations(models):
    """Return the largest number of specializations that one launch has over 50 random input shapes."""
    random, specializations = Random(0), defaultdict(set)
    models = [model.to("meta") for model in models]
    for _ in range(50):
        x = torch.empty(random.randint(1, 3), 3, random.randint(1, 70), random.randint(1, 70), device="meta")
        with record_launches() as launches:
            for model in models:
                model(x)
        for index, launch in enumerate(launches):
            specializations[index].add(launch.specialization)
    return max(map(len, specializations.values()))


@pytest.mark.parametrize("channels", [42, 64])
def test_random_sizes_need_few_specializations(channels):
    assert 1 < count_max_specializations(create_models(channels)) <= 4


def test_backward_specializations_are_independent_of_size():
    models = create_models(42) + create_models(64)
    first, *others = (
        {(launch.kernel, launch.specialization) for model in models for launch in record_backward(model, x)[0]}
        for x in map(torch.empty, [(1, 3, 16, 16), (3, 3, 17, 9), (2, 3, 40, 65)])
    )
    assert others == [first, first]


def test_specialization_on_a_size_is_detected(monkeypatch):
    specialize = TritonKernel.specialize

    def specialize_on_all_scalars(kernel, num_warps, tensors, scalars):
        dtypes, aligned_sizes, _, _ = specialize(kernel, num_warps, tensors, scalars)
        return dtypes, aligned_sizes, scalars, num_warps

    monkeypatch.setattr(TritonKernel, "specialize", specialize_on_all_scalars)
    assert count_max_specializations(create_models(42)) > 4
