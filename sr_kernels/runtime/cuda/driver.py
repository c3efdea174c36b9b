"""The CUDA driver API through ctypes, where a launch costs about a microsecond of Python."""

import ctypes
import sys
from collections.abc import Iterable
from ctypes import byref, c_char_p, c_int, c_void_p
from functools import cache

from .plan import Launch

LIBRARY_NAME = "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"
CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES = 8


@cache
def load_library() -> ctypes.CDLL:
    """No function has `argtypes`, which would triple a call's cost: pass every pointer as a ctypes object."""
    return ctypes.CDLL(LIBRARY_NAME)


def _create_error(operation: str, status: int) -> RuntimeError:
    name = c_char_p()
    load_library().cuGetErrorName(status, byref(name))
    return RuntimeError(f"{operation} failed with {(name.value or b'an unknown status').decode()} ({status})")


def _call_driver(function_name: str, *arguments: object) -> None:
    if status := getattr(load_library(), function_name)(*arguments):
        raise _create_error(function_name, status)


class PrimaryContext:
    """The context in which PyTorch runs a device. `with` makes it current, and then restores the thread's own."""

    def __init__(self, device_index: int) -> None:
        device, self._handle = c_int(), c_void_p()
        _call_driver("cuInit", 0)
        _call_driver("cuDeviceGet", byref(device), device_index)
        _call_driver("cuDevicePrimaryCtxRetain", byref(self._handle), device)

    def __enter__(self) -> None:
        _call_driver("cuCtxPushCurrent_v2", self._handle)

    def __exit__(self, *exception: object) -> None:
        _call_driver("cuCtxPopCurrent_v2", byref(c_void_p()))


def load_function(image: bytes, function_name: str, shared_bytes: int) -> c_void_p:
    """Load a cubin or PTX into the current context. It is never unloaded, since a CUDA graph may refer to it."""
    module, function = c_void_p(), c_void_p()
    _call_driver("cuModuleLoadData", byref(module), image)
    _call_driver("cuModuleGetFunction", byref(function), module, function_name.encode())
    _call_driver("cuFuncSetAttribute", function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, shared_bytes)
    return function


class LaunchSequence:
    """Prepared cuLaunchKernel calls, from each launch's description, function and host address of its `Arguments`."""

    def __init__(self, launches: Iterable[tuple[Launch, c_void_p, int]]) -> None:
        self._stream = c_void_p()
        self._calls = []
        for launch, function, struct_address in launches:
            block, kernel_parameters = (launch.thread_count, 1, 1), (c_void_p * 1)(struct_address)
            arguments = (function, *launch.grid, *block, launch.shared_bytes, self._stream, kernel_parameters, None)
            self._calls.append((launch.kernel.function_name, arguments))

    def enqueue(self, stream: int) -> None:
        """Launch on `stream` of the current context. The driver copies each struct before it returns."""
        self._stream.value = stream
        launch_kernel = load_library().cuLaunchKernel
        for function_name, arguments in self._calls:
            if status := launch_kernel(*arguments):
                raise _create_error(f"cuLaunchKernel of {function_name}", status)
