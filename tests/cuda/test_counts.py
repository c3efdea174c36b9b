"""What the CUDA kernels' real launches show without a GPU: their number, traffic, instructions and resources."""

import os
from itertools import product

import pytest
import torch

from benchmarks.gpu import cuda_counts
from benchmarks.results_file import load_results
from benchmarks.tables import select_rows
from sr_kernels.runtime.cuda.compiler import measure_resources
from sr_kernels.runtime.cuda.plan import MAX_SHARED_BYTES
from sr_kernels.runtime.cuda.sources import SOURCE_DIRECTORY

from ..conftest import ROOT
from .cases import DTYPES, FIRST_CUDA_CASES, LAYOUTS
from .test_broken_kernels import copy_with_fault

pytestmark = pytest.mark.simulated_gpu

IS_FULL = bool(os.environ.get("SR_KERNELS_TEST_FULL"))
MODELS = {
    "fecan-tiny": {},
    "fecan-light": {"scale": 3},
    "fecan": {"scale": 2},
    "126 channels": {"channels": 126},
}
SAMPLE = [
    ("sm_80", "126 channels", torch.float16),
    ("sm_86", "fecan-light", torch.bfloat16),
    ("sm_89", "fecan", torch.float16),
    ("sm_90", "fecan-tiny", torch.float16),
    ("sm_120", "fecan-tiny", torch.bfloat16),
]


def find_resource_violations(launches, architecture, directory=SOURCE_DIRECTORY):
    """Return the kernels that use local memory, or more shared memory than a GeForce gives a block."""
    usages = {kernel: measure_resources(kernel, architecture, directory) for kernel in {x.kernel for x in launches}}
    return [
        (kernel.name, usage)
        for kernel, usage in usages.items()
        if usage.spill_bytes or usage.stack_bytes or usage.shared_bytes > MAX_SHARED_BYTES
    ]


def record_case(case, layout):
    x, named, options = case.create_inputs(1, 8, 16)
    tensors = {name: t.to("meta", torch.float32 if name == "statistics" else torch.half) for name, t in named.items()}
    with cuda_counts.record_cuda_launches() as launches:
        case.op(LAYOUTS[layout](x.to("meta", torch.half)), tensors, options)
    return launches


def test_fecan_tiny_meets_its_budget_and_matches_the_committed_table():
    counts = cuda_counts.summarize_block(cuda_counts.count_block("fecan-tiny"))
    counts["launch_count"] = len(cuda_counts.record_model("fecan-tiny", (1080, 1920)))
    assert counts["block_launch_count"] <= 6
    assert counts["launch_count"] <= 40
    assert round(counts["block_gigabytes"], 1) <= 2.6
    assert counts["instruction_count"] <= 9000
    committed = select_rows(load_results(ROOT / "benchmarks/results/gpu-launches.json"), "cuda_networks")[0]
    assert counts == pytest.approx({name: committed[name] for name in counts}, rel=0.05)


def test_every_size_runs_the_same_compiled_kernels():
    sizes = [(1, 1), (7, 300), (64, 64), (333, 500), (3000, 4000)]
    assert len({frozenset(x.kernel for x in cuda_counts.record_model("fecan-tiny", size)) for size in sizes}) == 1


@pytest.mark.parametrize(
    ("architecture", "model", "dtype"),
    product(cuda_counts.ARCHITECTURES, MODELS, DTYPES) if IS_FULL else SAMPLE,
    ids=str,
)
def test_a_networks_kernels_fit_a_geforce(architecture, model, dtype):
    name = model if model.startswith("fecan") else "fecan-tiny"
    launches = cuda_counts.record_model(name, (180, 320), dtype=dtype, blocks=2, **MODELS[model])
    assert not find_resource_violations(launches, architecture)


@pytest.mark.parametrize("architecture", cuda_counts.ARCHITECTURES if IS_FULL else ["sm_86"])
def test_each_ops_kernels_fit_a_geforce(architecture):
    layouts = ("contiguous", "channels_last")
    launches = [x for case, layout in product(FIRST_CUDA_CASES, layouts) for x in record_case(case, layout)]
    assert not find_resource_violations(launches, architecture)


@pytest.mark.parametrize(
    "edit",
    [
        ("primitives/intrinsics.cuh", "LAUNCH_BOUNDS(threads) void", "__launch_bounds__(threads, 12) void"),
        ("ops/gated_ffn_fwd.cu", "InputTile::kBytes + HiddenTile::kBytes", "6 * InputTile::kBytes"),
    ],
    ids=["spill", "shared memory"],
)
def test_a_kernel_that_does_not_fit_is_caught(edit, tmp_path):
    launches = [x for x in cuda_counts.record_model("fecan-tiny", (8, 8)) if x.name == "gated_ffn_fwd"]
    assert find_resource_violations(launches, "sm_86", copy_with_fault(tmp_path, *edit))
