"""Compiles kernels with the NVRTC library that PyTorch's CUDA wheels bring. It needs no GPU and no CUDA header."""

import re
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

from .cache import compute_key, load_or_create
from .sources import SOURCE_DIRECTORY, Kernel, generate_field_exports, read_sources

MIN_COMPUTE_CAPABILITY = 80
MAX_COMPILER_THREADS = 8

_EXTRA_REGISTER_COUNTS = (16, 48, 128)
_COMMON_FLAGS = ("-std=c++17", "-default-device")

# Makes a kernel's body an uninstantiated template, so that its constants cost a parse and no code generation.
_DISCARD_KERNEL_BODY = """
#include "primitives/intrinsics.cuh"
#undef KERNEL
#define KERNEL(threads, bytes) \\
  EXPORT(thread_count, threads); \\
  EXPORT(shared_bytes, bytes); \\
  template <int> __device__ void discard_body(const Arguments arguments)
"""
_PTX_EXPORT = re.compile(r"^(?:\.visible )?\.global .*\.u64 (\w+)(?: = (-?\d+))?;", re.MULTILINE)


class CompilationError(RuntimeError):
    """The message has the first error of the compiler's `log`."""

    def __init__(self, kernel: Kernel, log: str) -> None:
        lines = log.strip().splitlines() or ["the compiler's log is empty"]
        error_line = next((line for line in lines if re.search(r"\b(error|fatal)\b[^:]*:", line)), lines[0])
        super().__init__(f"{kernel.path} failed to compile with {dict(kernel.definitions)}: {error_line.strip()}")
        self.log = log


class Resources(NamedTuple):
    register_count: int
    spill_bytes: int  # stores and loads
    stack_bytes: int
    shared_bytes: int


class _Compilation(NamedTuple):
    image: bytes
    log: str

    def sum_logged(self, unit: str) -> int:
        return sum(map(int, re.findall(rf"(\d+) {unit}", self.log)))


def _call_nvrtc(function_name: str, *arguments: object) -> Any:
    status, *values = getattr(_import_nvrtc(), function_name)(*arguments)
    if int(status):
        raise RuntimeError(f"{function_name} failed with {status.name}")
    return values[0] if len(values) == 1 else tuple(values)


def _import_nvrtc() -> Any:
    return import_module("cuda.bindings.nvrtc")


@cache
def get_nvrtc_version() -> tuple[int, int]:
    """Raises ImportError without cuda-bindings, and RuntimeError without the NVRTC library."""
    return _call_nvrtc("nvrtcVersion")


@cache
def select_architecture(compute_capability: int) -> str:
    """Return "sm_N" if NVRTC knows the GPU, else the newest earlier "compute_N", whose PTX the driver compiles."""
    newest = max(known for known in _call_nvrtc("nvrtcGetSupportedArchs") if known <= compute_capability)
    return f"sm_{newest}" if newest == compute_capability else f"compute_{newest}"


@cache
def read_exports(
    kernel: Kernel, field_names: tuple[str, ...] = (), directory: Path = SOURCE_DIRECTORY
) -> Mapping[str, int]:
    """Return the EXPORT values of `kernel` and of `generate_field_exports(field_names)`, which hold for every GPU."""
    source = f'{_DISCARD_KERNEL_BODY}#include "{kernel.path}"\n{generate_field_exports(field_names)}'
    ptx = _compile_cached(kernel, source, f"compute_{MIN_COMPUTE_CAPABILITY}", (), directory).image.decode()
    return {name: (int(value or 0) + 2**63) % 2**64 - 2**63 for name, value in _PTX_EXPORT.findall(ptx)}


@cache
def compile_kernel(
    kernel: Kernel, architecture: str, flags: tuple[str, ...] = (), directory: Path = SOURCE_DIRECTORY
) -> bytes:
    """Return a cubin if `architecture` is "sm_N", or null-terminated PTX if it is "compute_N"."""
    return _compile_without_spills(kernel, architecture, flags, directory).image


def compile_kernels(
    kernels: Iterable[Kernel], architecture: str, directory: Path = SOURCE_DIRECTORY
) -> dict[Kernel, bytes]:
    """Run `compile_kernel` on each distinct kernel, in parallel threads."""
    distinct_kernels = list(dict.fromkeys(kernels))
    with ThreadPoolExecutor(MAX_COMPILER_THREADS) as executor:
        images = executor.map(lambda kernel: compile_kernel(kernel, architecture, (), directory), distinct_kernels)
        return dict(zip(distinct_kernels, images, strict=True))


def measure_resources(kernel: Kernel, architecture: str, directory: Path = SOURCE_DIRECTORY) -> Resources:
    """Return what the result of `compile_kernel` uses on `architecture`, such as "sm_86"."""
    result = _compile_without_spills(kernel, architecture, (), directory)
    if not result.sum_logged("registers"):
        raise RuntimeError(f"ptxas reported no register count for {kernel.path} on {architecture}: {result.log}")
    shared_bytes = read_exports(kernel, (), directory)["shared_bytes"] + result.sum_logged("bytes smem")
    register_count, spill_bytes, stack_bytes = map(result.sum_logged, ("registers", "bytes spill", "bytes stack frame"))
    return Resources(register_count, spill_bytes, stack_bytes, shared_bytes)


def _compile_without_spills(kernel: Kernel, architecture: str, flags: Sequence[str], directory: Path) -> _Compilation:
    """ptxas may spill a few registers to fit in one more block. Such a kernel is compiled again with more of them."""
    source = f'#include "{kernel.path}"\n'
    # From 12.9, NVRTC has a cache of its own, and a hit in it prints no log.
    flags = [*flags, "--ptxas-options=-v", *(["--no-cache"] if get_nvrtc_version() >= (12, 9) else [])]
    results = [_compile_cached(kernel, source, architecture, flags, directory)]
    for extra_count in _EXTRA_REGISTER_COUNTS:
        if not results[-1].sum_logged("bytes spill"):
            break
        budget = f"-DREGISTER_COUNT={results[0].sum_logged('registers') + extra_count}"
        results.append(_compile_cached(kernel, source, architecture, [*flags, budget], directory))
    return min(results, key=lambda result: result.sum_logged("bytes spill"))


@cache
def _hash_sources(directory: Path) -> str:
    return compute_key(read_sources(directory))


def _compile_cached(
    kernel: Kernel, source: str, architecture: str, flags: Sequence[str], directory: Path
) -> _Compilation:
    output = "CUBIN" if architecture.startswith("sm_") else "PTX"
    flags = [f"-arch={architecture}", *_COMMON_FLAGS, *kernel.get_macro_flags(), *flags]
    key = compute_key(get_nvrtc_version(), _hash_sources(directory), source, flags)
    entry = load_or_create(key, lambda: _run_nvrtc(kernel, source, flags, read_sources(directory), output))
    log, _, image = entry.partition(b"\0")
    return _Compilation(image, log.decode(errors="replace"))


def _run_nvrtc(kernel: Kernel, source: str, flags: Sequence[str], headers: Mapping[str, bytes], output: str) -> bytes:
    """Compile `source` and return the log, a null byte, and the result of nvrtcGet`output`: "CUBIN" or "PTX"."""
    header_names = [name.encode() for name in headers]
    program = _call_nvrtc(
        "nvrtcCreateProgram", source.encode(), b"generated.cu", len(headers), list(headers.values()), header_names
    )

    def read_output(name: str) -> bytes:
        contents = bytearray(_call_nvrtc(f"nvrtcGet{name}Size", program))
        _call_nvrtc(f"nvrtcGet{name}", program, contents)
        return bytes(contents)

    try:
        (status,) = _import_nvrtc().nvrtcCompileProgram(program, len(flags), [flag.encode() for flag in flags])
        log = read_output("ProgramLog").replace(b"\0", b"")
        if int(status):
            raise CompilationError(kernel, log.decode(errors="replace") or status.name)
        return log + b"\0" + read_output(output)
    finally:
        _call_nvrtc("nvrtcDestroyProgram", program)
