"""Kernel sets that compute with the reference on the CPU, to test everything around real GPU kernels."""

from types import SimpleNamespace
from typing import NamedTuple

import torch

from sr_kernels.runtime import cuda, dispatch, gpu, kernel_validation
from sr_kernels.runtime.kernel_sets import CudaKernelSet, TritonKernelSet


class Launch(NamedTuple):
    language: str
    op_name: str
    tensors: dict
    options: tuple


class FakeGpu:
    """Its CUDA kernels take 16-bit CPU tensors, and its Triton kernels all CPU tensors."""

    def __init__(self, monkeypatch):
        def launch(build_plan, names, tensors, image_count, options, out):
            assert all(tensor.is_contiguous() for tensor in tensors[image_count:])
            build_plan(None, dict(zip(names, tensors, strict=True)), options, out)

        monkeypatch.setattr(cuda, "launch", launch)
        monkeypatch.setattr(cuda, "get_unavailable_reason", lambda x: None if x.itemsize == 2 else "x is not 16-bit")
        monkeypatch.setattr(gpu, "INTERPRETED", True)
        monkeypatch.setattr(kernel_validation, "validation_cache", {})
        monkeypatch.setattr(dispatch, "_issued_warnings", set())
        self.launches = []
        self._monkeypatch = monkeypatch

    def create_module(self, op, language, limit=None, postprocess=lambda out: None):
        """Return a stub of the op's cuda.py or Triton module. `postprocess(out)` may corrupt the output or raise."""

        def launch(context, tensors, options, out):
            self.launches.append(Launch(language, op.name, dict(tensors), options))
            with torch.autocast("cpu", enabled=False):
                out.copy_(op.run_reference([tensor.float() for tensor in tensors.values()], options))
            postprocess(out)

        return SimpleNamespace(launch=launch, build_plan=launch, get_unsupported_reason=lambda shape, options: limit)

    def install(self, op, cuda=None, triton=None):
        """Replace the op's kernel sets. `cuda` and `triton` are keyword arguments of `create_module`, or None."""
        kernel_sets = [] if cuda is None else [CudaKernelSet(self.create_module(op, "CUDA", **cuda))]
        if triton is not None:
            kernel_sets.append(TritonKernelSet(lambda: self.create_module(op, "Triton", **triton)))
        self._monkeypatch.setattr(op, "kernel_sets", kernel_sets)

    def use_auto_backend(self):
        """Make "auto" select the GPU backend for CPU tensors, as it does for CUDA tensors."""
        self._monkeypatch.setitem(dispatch.KERNEL_BACKENDS, "cpu", gpu)
        select_backend = dispatch.select_backend
        self._monkeypatch.setattr(dispatch, "select_backend", lambda x: select_backend(x).replace("cpu", "gpu"))
