"""Records the Triton launches of the GPU backend without running them, and compiles them for any target."""

import re
import subprocess
import tempfile
from contextlib import contextmanager, nullcontext
from typing import NamedTuple
from unittest import mock

import torch
import triton
from triton.backends.compiler import GPUTarget

import sr_kernels as srk
from sr_kernels.runtime import gpu, kernel_validation
from sr_kernels.runtime.triton_launcher import Specialization, TritonKernel

# For each kernel that can update a tensor in place, the name of that parameter.
INPLACE_PARAMETERS = {
    "triton_hfem_merge_fwd_kernel": "y",
    "triton_gated_ffn_output_fwd_kernel": "out",
    "triton_apply_gates_fwd_kernel": "out",
}


class ResourceUsage(NamedTuple):
    registers: int
    spilled_bytes: int
    shared_bytes: int


class RecordedLaunch(NamedTuple):
    kernel: TritonKernel
    specialization: Specialization
    tensors: dict[str, torch.Tensor]

    @property
    def name(self):
        return self.kernel.name

    def count_bytes_moved(self):
        """Count each distinct tensor once and in full, and a second time if it is updated in place."""
        updated = [self.tensors[INPLACE_PARAMETERS[self.name]]] if self.name in INPLACE_PARAMETERS else []
        return sum(t.nbytes for t in [*{id(t): t for t in self.tensors.values()}.values(), *updated])

    def compile(self, architecture):
        """Compile for an NVIDIA compute capability such as 86, or for an AMD RDNA architecture such as "gfx1100"."""
        target = GPUTarget("hip" if isinstance(architecture, str) else "cuda", architecture, 32)
        return self.kernel.compile(self.specialization, target, lambda binary: _read_usage(binary).spilled_bytes)

    def get_resource_usage(self, compute_capability):
        return _read_usage(self.compile(compute_capability))


def _read_usage(compiled):
    with tempfile.NamedTemporaryFile(suffix=".cubin", buffering=0) as file:
        file.write(compiled.asm["cubin"])
        usage = subprocess.check_output([triton.knobs.nvidia.cuobjdump.path, "-res-usage", file.name], text=True)
    return ResourceUsage(*map(int, re.search(r"REG:(\d+) STACK:(\d+)", usage).groups()), compiled.metadata.shared)


def _patch_return_value(owner, name, value):
    """Patch with a plain function: the overhead of a Mock would count as host time."""

    def return_value(*_):
        return value

    return mock.patch.object(owner, name, return_value)


@contextmanager
def _force_triton(grad_enabled, allow_cuda):
    """Route ops on tensors of any device to their Triton kernels, or first to CUDA if allowed, without validation."""
    with (
        _patch_return_value(gpu, "get_unsupported_reason", None),
        _patch_return_value(gpu, "get_triton_unavailable_reason", None),
        nullcontext() if allow_cuda else _patch_return_value(gpu, "get_cuda_unavailable_reason", "only Triton may run"),
        _patch_return_value(kernel_validation, "validate_once", True),
        srk.use_backend("gpu"),
        torch.set_grad_enabled(grad_enabled),
    ):
        yield


@contextmanager
def record_launches(grad_enabled=False, allow_cuda=False):
    """Yield a list that receives each launch. Ops accept tensors on any device and return uninitialized outputs."""
    launches = []

    def record_launch(kernel, context, grid_size, num_warps, tensors, scalars):
        specialization = Specialization(*kernel.specialize(num_warps, tensors, scalars))
        launches.append(RecordedLaunch(kernel, specialization, dict(zip(kernel.tensor_names, tensors, strict=True))))

    with mock.patch.object(TritonKernel, "launch", record_launch), _force_triton(grad_enabled, allow_cuda):
        yield launches


class _NoOpKernel:
    function = packed_metadata = None

    def run(self, *arguments):
        pass


@contextmanager
def launch_no_op_kernels(allow_cuda=False):
    """Run the whole host path with kernels that do nothing. They stay cached for the rest of the process."""
    with _patch_return_value(TritonKernel, "compile", _NoOpKernel()), _force_triton(False, allow_cuda):
        yield
