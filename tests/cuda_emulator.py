"""Runs the shipped CUDA source on the host. cuda_host/ has the C++ side.

Every launch checks, and raises EmulationError for: a divergent barrier or collective; a misaligned access; an intrinsic
that leaves shared memory or the launch's tensors; a store into the red zones around shared memory and each workspace
allocation; a hardware fault. Shared memory and the workspace start as NaN, and so does the target of a `copy_async`
until its wait. A missing barrier gives wrong values in one of the execution orders.
"""

import ctypes
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from unittest import mock

import torch

from sr_kernels.runtime.cuda import compiler, launcher
from sr_kernels.runtime.cuda.arguments import ArgumentBuffer
from sr_kernels.runtime.cuda.plan import OUTPUT_SLOT, WORKSPACE_ALIGNMENT, WORKSPACE_SLOT, PlanBuilder, Pointer
from sr_kernels.runtime.cuda.signature import CallSignature
from sr_kernels.runtime.cuda.sources import SOURCE_DIRECTORY, WORD_BYTES, Kernel

from .cuda_host.compiler import load_emulator, load_kernel

RED_ZONE_BYTES = 4096
POISON = 0xFF  # a NaN in every floating-point type


class EmulationError(RuntimeError):
    pass


@dataclass
class LaunchRecord:
    """One launch. The counts stay empty or zero unless it was executed."""

    kernel: Kernel
    grid: tuple[int, int, int]
    thread_count: int
    shared_bytes: int
    bytes: int  # the sum of its pointers' byte_count
    counts: dict[int, int] = field(default_factory=dict)  # executions by a warp: 0 is the entry, N is COUNT_POINT(N)
    matrix_load_count: int = 0  # 8 x 8 matrices of load_matrices
    matrix_wavefront_count: int = 0  # equal to matrix_load_count if there is no bank conflict

    @property
    def name(self):
        return self.kernel.name

    @property
    def definitions(self):
        return dict(self.kernel.definitions)


class _Launch(ctypes.Structure):
    """`Launch` of cuda_host/launch.h."""

    _fields_ = [
        ("module", ctypes.c_void_p),
        ("arguments", ctypes.c_void_p),
        ("global_ranges", ctypes.POINTER(ctypes.c_void_p * 2)),
        ("global_range_count", ctypes.c_longlong),
        ("grid", ctypes.c_longlong * 3),
        ("thread_count", ctypes.c_longlong),
        ("shared_bytes", ctypes.c_longlong),
        ("reverse_warps", ctypes.c_longlong),
        ("reverse_lanes", ctypes.c_longlong),
        ("counts", ctypes.c_longlong * 16),
        ("matrix_load_count", ctypes.c_longlong),
        ("matrix_wavefront_count", ctypes.c_longlong),
        ("error", ctypes.c_char * 512),
        ("frames", ctypes.c_void_p * 32),
    ]


class _Workspace:
    """A plan's allocations, filled with NaN, between red zones."""

    def __init__(self, plan):
        storage = torch.full([plan.workspace_bytes + WORKSPACE_ALIGNMENT], POISON, dtype=torch.uint8, device="cpu")
        self.tensor = storage[-storage.data_ptr() % WORKSPACE_ALIGNMENT :][: plan.workspace_bytes]
        self._allocations = plan.allocations

    def find_allocation(self, pointer):
        return next(each for each in reversed(self._allocations) if each.offset <= pointer.offset)

    def get_range(self, pointer):
        allocation = self.find_allocation(pointer)
        begin = self.tensor.data_ptr() + allocation.offset
        return begin, begin + allocation.byte_count

    def check_red_zones(self, launch):
        contents = self.tensor.numpy()
        for pointer in _get_pointers(launch):
            if pointer.slot == WORKSPACE_SLOT:
                _, begin, byte_count = self.find_allocation(pointer)
                for zone in (begin - RED_ZONE_BYTES, begin + byte_count):
                    if contents[zone : zone + RED_ZONE_BYTES].min() != POISON:
                        message = f"out-of-bounds store next to a workspace allocation of {byte_count} bytes"
                        raise EmulationError(f"{launch.kernel.name}: {message}")


def _get_pointers(launch):
    return [word for word in launch.words if isinstance(word, Pointer)]


def _get_storage_range(tensor):
    storage = tensor.untyped_storage()
    return storage.data_ptr(), storage.data_ptr() + storage.nbytes()


_parameter_shapes = {}  # by call signature


def _check_parameters(signature, tensors):
    """Check the preconditions that `cuda.launch` has no time to check."""
    parameters = tensors[len(signature.image_layouts) :]
    if not all(each.is_contiguous() and each.dtype == signature.parameter_dtype for each in parameters):
        raise EmulationError(f"expected contiguous parameters of dtype={signature.parameter_dtype}")
    shapes = [parameter.shape for parameter in parameters]
    if _parameter_shapes.setdefault(signature, shapes) != shapes:
        raise EmulationError(
            f"options={signature.options} and the images' shapes do not determine the parameters' shapes"
        )


def _create_record(launch):
    byte_count = sum(pointer.byte_count for pointer in _get_pointers(launch))
    return LaunchRecord(launch.kernel, launch.grid, launch.thread_count, launch.shared_bytes, byte_count)


@dataclass
class _EmulatedPlan:
    """Replaces `launcher.LoadedPlan`."""

    signature: CallSignature
    records: list
    reverse_warps: bool
    reverse_lanes: bool
    sanitize: bool
    source_directory: Path

    def run(self, tensors, out):
        def read_exports(kernel, field_names):
            if out.is_meta or not field_names:  # nothing will run, and NVRTC only has to parse
                return compiler.read_exports(kernel, field_names, self.source_directory)
            return self._load_kernel(kernel, field_names).exports

        plan = self.signature.create_plan(PlanBuilder(read_exports, RED_ZONE_BYTES), tensors)
        if out.is_meta:
            self.records += map(_create_record, plan.launches)
            return
        workspace, arguments = _Workspace(plan), ArgumentBuffer(plan, len(tensors))
        arguments.fill(tensors, out, workspace.tensor)

        def get_range(pointer):
            if pointer.slot == WORKSPACE_SLOT:
                return workspace.get_range(pointer)
            return _get_storage_range(out if pointer.slot == OUTPUT_SLOT else tensors[pointer.slot])

        for launch, address in zip(plan.launches, arguments.struct_addresses, strict=True):
            ranges = {(address, address + len(launch.words) * WORD_BYTES), *map(get_range, _get_pointers(launch))}
            self._run_launch(launch, address, sorted(ranges))
            workspace.check_red_zones(launch)

    def _load_kernel(self, kernel, field_names):
        return load_kernel(kernel, field_names, self.source_directory, self.sanitize)

    def _run_launch(self, launch, struct_address, ranges):
        host_kernel = self._load_kernel(launch.kernel, launch.field_names)
        state = _Launch(
            module=ctypes.addressof(host_kernel.module),
            arguments=struct_address,
            global_ranges=(ctypes.c_void_p * 2 * len(ranges))(*ranges),
            global_range_count=len(ranges),
            grid=launch.grid,
            thread_count=launch.thread_count,
            shared_bytes=launch.shared_bytes,
            reverse_warps=self.reverse_warps,
            reverse_lanes=self.reverse_lanes,
        )
        load_emulator().run_launch(ctypes.byref(state))
        if state.error:
            locations = "".join(f", at {line}" for line in host_kernel.get_source_lines(state.frames))
            raise EmulationError(f"{launch.kernel.name}: {state.error.decode()}{locations}")
        record = _create_record(launch)
        record.counts = {index: count for index, count in enumerate(state.counts) if count}
        record.matrix_load_count, record.matrix_wavefront_count = state.matrix_load_count, state.matrix_wavefront_count
        self.records.append(record)


@contextmanager
def emulate_cuda(*, reverse_warps=False, reverse_lanes=False, sanitize=False, source_directory=SOURCE_DIRECTORY):
    """Make the CUDA kernels take 16-bit CPU tensors, and yield a list that gets one LaunchRecord per launch.

    A call on meta tensors, of any size, is recorded without being executed.

    `reverse_warps` runs blocks and their warps from last to first, and `reverse_lanes` a warp's lanes. `sanitize` adds
    ASan and UBSan instrumentation, which checks every load and store against the exact bounds of shared memory, each
    workspace allocation and each tensor's storage. `source_directory` replaces csrc/cuda; a process reads it once.
    """
    records = []

    def load_plan(signature, tensors):
        _check_parameters(signature, tensors)
        return _EmulatedPlan(signature, records, reverse_warps, reverse_lanes, sanitize, Path(source_directory))

    def get_device_unavailable_reason(device):
        return None if device.type in ("cpu", "meta") else f"the emulator takes CPU tensors, got device={device}"

    with mock.patch.multiple(
        launcher, load_plan=load_plan, get_device_unavailable_reason=get_device_unavailable_reason
    ):
        yield records
