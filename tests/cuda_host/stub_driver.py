"""Runs the real launch path, NVRTC included, against a stub of the CUDA driver. Benchmarks use it for host time."""

import ctypes
from contextlib import contextmanager
from ctypes import c_char_p, c_int64, c_uint64
from pathlib import Path
from unittest import mock

from cuda.pathfinder import find_nvidia_header_directory

from sr_kernels.runtime.cuda import driver, launcher
from sr_kernels.runtime.cuda.sources import SOURCE_DIRECTORY

from .compiler import build_library


class _Record(ctypes.Structure):
    _fields_ = [
        ("name", c_char_p),
        ("device", c_int64),
        ("is_ptx", c_int64),
        ("grid", c_int64 * 3),
        ("block", c_int64 * 3),
        ("shared_bytes", c_int64),
        ("stream", c_uint64),
        ("words", c_int64 * 4),
    ]


class _State(ctypes.Structure):
    _fields_ = [
        ("is_recording", c_int64),
        ("launch_status", c_int64),  # the CUresult of every launch
        ("module_count", c_int64),
        ("launch_count", c_int64),
        ("records", _Record * 4096),
    ]


def _clear_caches():
    for function in (driver.load_library, launcher.get_gpu, launcher.get_cached_plans):
        function.cache_clear()


@contextmanager
def use_stub_driver(*, compute_capability=90, get_stream=lambda device: 0, source_directory=SOURCE_DIRECTORY):
    """Make the CUDA kernels take 16-bit CPU tensors and launch them on a driver that runs nothing.

    Yields the stub's state. While `is_recording` is set, each launch fills `records[launch_count]`, and its `Arguments`
    must have at least 32 bytes. Outputs stay unwritten, so an op must have passed its first-use validation before,
    under `emulate_cuda()`.
    """
    library_path = build_library("stub_driver.cpp", ["-O2", f"-I{find_nvidia_header_directory('cudart')}"])
    state = _State.in_dll(ctypes.CDLL(library_path), "stub_state")
    state.is_recording = state.launch_status = state.module_count = state.launch_count = 0
    with (
        mock.patch.object(driver, "LIBRARY_NAME", str(library_path)),
        mock.patch.multiple(
            launcher,
            SOURCE_DIRECTORY=Path(source_directory),
            get_compute_capability=lambda device: compute_capability,
            get_current_stream=get_stream,
            get_device_unavailable_reason=lambda device: None,
        ),
    ):
        _clear_caches()
        try:
            yield state
        finally:
            _clear_caches()
