"""Without a GPU: the Triton kernels compile for NVIDIA and AMD targets, and fit their registers and shared memory."""

import os
from importlib import import_module
from itertools import product

import pytest
import torch

import sr_kernels as srk

from ..conftest import ROOT

pytest.importorskip("triton")
import triton

from benchmarks.gpu.recording import record_launches
from sr_kernels.runtime.triton_launcher import TritonKernel

from ..ops.cases import FIRST_PER_OP
from .recorded_models import FECAN_GROUPS, create_models, record_backward

pytestmark = pytest.mark.simulated_gpu

IS_FULL_RUN = bool(os.environ.get("SR_KERNELS_TEST_FULL"))
GEFORCE_SHARED_BYTES, RDNA_SHARED_BYTES = 99 * 1024, 64 * 1024
DTYPES = {"float16": torch.float16, "bfloat16": torch.bfloat16, "tf32": torch.float32, "tf32x3": torch.float32}
CHANNEL_COUNTS = (*FECAN_GROUPS, 64)  # 64 selects EIMDN and IMDN
# Compute capability, precision, channel count and image size. An odd size needs more registers.
FORWARD_SAMPLE = [
    (86, "tf32", 54, 17),
    (86, "tf32x3", 96, 17),
    (86, "bfloat16", 64, 17),
    (90, "float16", 42, 16),
    (120, "tf32", 64, 16),
]


def record_forward(channels, size, dtype):
    x = torch.empty(1, channels, size, size, dtype=dtype)
    if channels in FECAN_GROUPS:
        layers = [srk.nn.ShuffleAttention(channels, FECAN_GROUPS[channels]), srk.nn.GatedFFN(channels)]
    else:
        layers = [srk.nn.GhostConv(channels, channels), srk.nn.CoordinateAttention(channels)]
    with record_launches() as launches:
        for model in create_models(channels):
            model.to(dtype)(x[:, :3])
        for layer in layers:
            layer.to(dtype)(x)
    return launches


def record_case(case, dtype):
    x, named, options = case.create_inputs(1, 17, 17)
    with record_launches() as launches:
        case.run_all_steps({name: tensor.to(dtype) for name, tensor in (named | {"x": x}).items()}, options, "gpu")
    return launches


def record_model_backward(channels):
    x = torch.empty(1, 3, 16, 16)
    return [launch for model in create_models(channels) for launch in record_backward(model, x)[0]]


def deduplicate_launches(launches):
    return list({(launch.kernel, launch.specialization): launch for launch in launches}.values())


def find_resource_violations(launches, compute_capability):
    """Return the kernels that spill, or need more shared memory than a block has on a GeForce GPU."""
    usages = [(launch.name, launch.get_resource_usage(compute_capability)) for launch in deduplicate_launches(launches)]
    return [(name, usage) for name, usage in usages if usage.spilled_bytes or usage.shared_bytes > GEFORCE_SHARED_BYTES]


def find_all_kernel_names():
    package = ROOT / "sr_kernels"
    paths = [*package.glob("ops/*/triton_*.py"), *package.glob("runtime/triton_backward/[a-z]*.py")]
    modules = [import_module(".".join(path.relative_to(ROOT).with_suffix("").parts)) for path in paths]
    return {value.name for module in modules for value in vars(module).values() if isinstance(value, TritonKernel)}


@pytest.mark.parametrize(
    ("compute_capability", "precision", "channels", "size"),
    list(product((80, 86, 90, 120), DTYPES, CHANNEL_COUNTS, (16, 17))) if IS_FULL_RUN else FORWARD_SAMPLE,
)
def test_forward_kernels_fit_a_geforce_gpu(compute_capability, precision, channels, size, set_tf32):
    set_tf32(precision == "tf32")
    violations = find_resource_violations(record_forward(channels, size, DTYPES[precision]), compute_capability)
    is_known_case = (compute_capability, precision, channels) == (90, "tf32x3", 96)
    if is_known_case and [name for name, _ in violations] == ["triton_hfem_esa_fwd_kernel"]:
        pytest.xfail(f"docs/gpu.md lists this spill: {violations}")
    assert not violations


@pytest.mark.parametrize(
    ("compute_capability", "precision", "channels"),
    list(product((80, 86, 90, 120), ("tf32", "tf32x3"), CHANNEL_COUNTS))
    if IS_FULL_RUN
    else [(86, "tf32x3", 96), (90, "tf32", 64)],
)
def test_backward_kernels_fit_a_geforce_gpu(compute_capability, precision, channels, set_tf32):
    set_tf32(precision == "tf32")
    assert not find_resource_violations(record_model_backward(channels), compute_capability)


@pytest.mark.parametrize("precision", DTYPES if IS_FULL_RUN else ["float16"])
def test_every_kernel_compiles_for_gfx1100(precision, set_tf32):
    """With float16 tensors, the coordinate gates still request "tf32x3", and the backward kernels "tf32"."""
    set_tf32(precision == "tf32")
    launches = []
    for channels in CHANNEL_COUNTS if IS_FULL_RUN else (42, 64):
        launches += record_forward(channels, 17, DTYPES[precision]) + record_model_backward(channels)
    launches = [launch for case in FIRST_PER_OP for launch in record_case(case, DTYPES[precision])] + launches
    assert {launch.name for launch in launches} == find_all_kernel_names()
    if not IS_FULL_RUN:
        launches = {launch.kernel: launch for launch in launches}.values()  # the last variant of each
    for launch in deduplicate_launches(launches):
        compiled = launch.compile("gfx1100")
        assert compiled.asm["hsaco"]
        assert compiled.metadata.shared <= RDNA_SHARED_BYTES, launch.name


def test_register_spill_is_detected(monkeypatch):
    compile_kernel = triton.compile
    monkeypatch.setattr(triton, "compile", lambda *args: compile_kernel(*args[:2], args[2] | {"maxnreg": 40}))
    with record_launches() as launches:
        srk.nn.GatedFFN(42).half()(torch.empty(1, 42, 16, 16).half())
    assert find_resource_violations(launches[:1], 86)
