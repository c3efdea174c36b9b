"""Runs an op's plan on a GPU. Plans are cached by call signature, and loaded kernels by device."""

import threading
from collections.abc import Hashable, Sequence
from ctypes import c_void_p
from functools import cache, lru_cache

import torch
from torch import Tensor

from .. import torch_private
from . import compiler, driver
from .arguments import ArgumentBuffer
from .plan import Plan, PlanBuilder, PlanFunction
from .signature import CallSignature, describe_call
from .sources import SOURCE_DIRECTORY, Kernel

DTYPES = (torch.float16, torch.bfloat16)
MAX_CACHED_PLANS = 256

_loading_lock = threading.Lock()  # held while a plan is built and its kernels are loaded


def get_unavailable_reason(x: Tensor) -> str | None:
    """Return why no CUDA kernel can run on the dtype and device of `x`, or None."""
    if x.dtype not in DTYPES:
        return f"the CUDA kernels take float16 and bfloat16, got {x.dtype}"
    return get_device_unavailable_reason(x.device)


def launch(
    build_plan: PlanFunction,
    names: Sequence[str],
    tensors: Sequence[Tensor],
    image_count: int,
    options: Hashable,
    out: Tensor,
) -> None:
    """Enqueue the launches of `build_plan` on the current stream of `out.device`, without waiting for them.

    `names` and `tensors` are parallel. The first `image_count` tensors may have any strides. The others are contiguous
    parameters of one dtype, whose shapes follow from `options` and the images' shapes, as an op's signature ensures.
    All are on `out.device`.
    """
    signature = describe_call(build_plan, names, tensors, image_count, options, out)
    load_plan(signature, tensors).run(tensors, out)


def get_compute_capability(device: torch.device) -> int:
    major, minor = torch.cuda.get_device_capability(device)
    return 10 * major + minor


def get_current_stream(device: torch.device) -> int:
    return torch_private.get_current_raw_stream(device.index)


@cache
def get_device_unavailable_reason(device: torch.device) -> str | None:
    if device.type != "cuda":
        return f"the CUDA kernels take CUDA tensors, got device={device}"
    if torch.version.hip:
        return "the CUDA kernels do not run on ROCm"
    if (capability := get_compute_capability(device)) < compiler.MIN_COMPUTE_CAPABILITY:
        return f"the CUDA kernels need sm_{compiler.MIN_COMPUTE_CAPABILITY} or later, and {device} is sm_{capability}"
    try:
        compiler.get_nvrtc_version()
    except ImportError as error:
        return f"the CUDA kernels need the cuda-bindings package ({error})"
    except RuntimeError as error:
        return f"the CUDA kernels need the NVRTC library ({str(error).splitlines()[0]})"
    return None


class Gpu:
    """A device's context and the kernels that are loaded into it."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.context = driver.PrimaryContext(device.index)
        self._architecture = compiler.select_architecture(get_compute_capability(device))
        self._functions: dict[Kernel, c_void_p] = {}

    def load_functions(self, plan: Plan) -> list[c_void_p]:
        """Return each launch's function, and compile those that are not loaded yet."""
        with self.context:
            shared_bytes = {launch.kernel: launch.shared_bytes for launch in plan.launches}
            missing = [kernel for kernel in shared_bytes if kernel not in self._functions]
            for kernel, image in compiler.compile_kernels(missing, self._architecture, SOURCE_DIRECTORY).items():
                self._functions[kernel] = driver.load_function(image, kernel.function_name, shared_bytes[kernel])
            return [self._functions[launch.kernel] for launch in plan.launches]


class LoadedPlan:
    def __init__(self, plan: Plan, tensor_count: int, gpu: Gpu) -> None:
        self._gpu = gpu
        self._workspace_bytes = plan.workspace_bytes
        self._arguments = ArgumentBuffer(plan, tensor_count)
        launches = zip(plan.launches, gpu.load_functions(plan), self._arguments.struct_addresses, strict=True)
        self._launches = driver.LaunchSequence(launches)
        self._lock = threading.Lock()  # guards the buffers of `_arguments` and `_launches`

    def run(self, tensors: Sequence[Tensor], out: Tensor) -> None:
        # PyTorch's allocator reuses a freed block only in the order of its stream, so this need not outlive the call.
        workspace = torch.empty(self._workspace_bytes, dtype=torch.uint8, device=self._gpu.device)
        with self._lock, self._gpu.context:
            self._arguments.fill(tensors, out, workspace)
            self._launches.enqueue(get_current_stream(self._gpu.device))


@cache
def get_gpu(device: torch.device) -> Gpu:
    return Gpu(device)


@lru_cache(MAX_CACHED_PLANS)
def get_cached_plans(signature: CallSignature) -> list[LoadedPlan]:
    """Return the cache entry of `signature`, which is empty until `load_plan` fills it."""
    return []


def load_plan(signature: CallSignature, tensors: Sequence[Tensor]) -> LoadedPlan:
    plans = get_cached_plans(signature)
    if not plans:
        builder = PlanBuilder(lambda kernel, field_names: compiler.read_exports(kernel, field_names, SOURCE_DIRECTORY))
        with _loading_lock:
            plans.append(LoadedPlan(signature.create_plan(builder, tensors), len(tensors), get_gpu(signature.device)))
    return plans[0]
