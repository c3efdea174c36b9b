"""Compiles the emulator and the CUDA kernels with g++ into shared libraries, through the package's disk cache."""

import atexit
import ctypes
import re
import shutil
import subprocess
import tempfile
from functools import cache
from pathlib import Path

from sr_kernels.runtime.cuda.cache import compute_key, load_or_create
from sr_kernels.runtime.cuda.compiler import CompilationError
from sr_kernels.runtime.cuda.sources import generate_field_exports, read_sources

HOST_DIRECTORY = Path(__file__).parent
EMULATOR_NAME = "libcuda_emulator.so"

COMMON_FLAGS = ["-std=c++17", "-shared", "-fPIC", "-pipe", "-I.", "-fvisibility=hidden", "-fno-strict-aliasing"]
COMMON_FLAGS += ["-fno-exceptions", "-fno-rtti", "-fno-plt", "-fcf-protection=none", "-fno-stack-protector"]
EMULATOR_FLAGS = ["-O2", "-march=native", "-fno-semantic-interposition", "-fno-math-errno", "-U_FORTIFY_SOURCE"]
EMULATOR_FLAGS += ["-Wl,-Bsymbolic", f"-Wl,-soname,{EMULATOR_NAME}"]
KERNEL_FLAGS = ["-Og", "-g1", "-w", "-nostdlib", "-fno-threadsafe-statics", "-fsanitize=alignment"]
# Each access calls a function of sanitizer.h.
SANITIZER_FLAGS = ["-fsanitize=kernel-address,undefined,bounds-strict", "-fno-sanitize=vptr"]
SANITIZER_FLAGS += ["--param=asan-instrumentation-with-call-threshold=0"]


class _Export(ctypes.Structure):
    pass


_Export._fields_ = [("name", ctypes.c_char_p), ("value", ctypes.c_longlong), ("previous", ctypes.POINTER(_Export))]


class _Module(ctypes.Structure):
    _fields_ = [
        ("last_export", ctypes.POINTER(ctypes.POINTER(_Export))),
        ("run_thread", ctypes.c_void_p),
        ("image_begin", ctypes.c_void_p),
        ("image_end", ctypes.c_void_p),
    ]


class HostKernel:
    """A loaded kernel: its `module` struct and its `exports`."""

    def __init__(self, path):
        self._path = path
        self.module = _Module.in_dll(ctypes.CDLL(path), "kernel_module")
        self.exports = {}
        node = self.module.last_export[0]
        while node:
            self.exports[node[0].name.decode()] = node[0].value
            node = node[0].previous

    def get_source_lines(self, return_addresses):
        """Return "file:line" for each frame that is in the kernel's own source, innermost first."""
        begin, end = self.module.image_begin, self.module.image_end
        offsets = [hex(address - 1 - begin) for address in return_addresses if address and begin <= address < end]
        output = subprocess.check_output(["addr2line", "-ie", self._path], input="\n".join(offsets), text=True)
        lines = re.findall(r"\w+/\w+\.cuh?:\d+", output)
        return [line for line in lines if not line.startswith("primitives/intrinsics.cuh")]


@cache
def _get_library_directory():
    directory = tempfile.mkdtemp(prefix="cuda_host_")
    atexit.register(shutil.rmtree, directory, ignore_errors=True)
    return Path(directory)


@cache
def _get_compiler_macros():
    """They identify the compiler's version and the instruction sets of this CPU."""
    return sorted(subprocess.check_output(["g++", "-march=native", "-dM", "-E", "-"], input=b"").splitlines())


@cache
def _read_host_sources():
    paths = [path for pattern in ("*.h", "*.cpp", "*.cuh") for path in HOST_DIRECTORY.rglob(pattern)]
    return {path.relative_to(HOST_DIRECTORY).as_posix(): path.read_bytes() for path in paths}


def _find_dependencies(name, sources):
    """Return the file `name` and all of `sources` that it includes, directly or not."""
    dependencies, pending = {}, [name]
    while pending:
        if (name := pending.pop()) in sources and name not in dependencies:
            dependencies[name] = sources[name]
            pending += re.findall(r'#\s*include\s+"([^"]+)"', sources[name].decode())
    return dependencies


def build_library(main_name, flags, sources=None):
    """Return the path of a shared library of `main_name`. Files of this directory shadow those of `sources`."""
    files = _find_dependencies(main_name, {**(sources or {}), **_read_host_sources()})
    command = ["g++", *COMMON_FLAGS, main_name, *flags, "-o", "library.so"]

    def run_compiler():
        with tempfile.TemporaryDirectory() as directory:
            for name, contents in files.items():
                Path(directory, name).parent.mkdir(parents=True, exist_ok=True)
                Path(directory, name).write_bytes(contents)
            environment_flags = [f"-L{_get_library_directory()}"]
            subprocess.run([*command, *environment_flags], cwd=directory, check=True, capture_output=True, text=True)
            return Path(directory, "library.so").read_bytes()

    key = compute_key(_get_compiler_macros(), command, files)
    path = _get_library_directory() / f"{key}.so"
    if not path.exists():
        path.write_bytes(load_or_create(key, run_compiler))
    return path


@cache
def load_emulator():
    """Calls hold the GIL, which serializes the emulator's global state."""
    path = build_library("emulator.cpp", EMULATOR_FLAGS)
    path.with_name(EMULATOR_NAME).symlink_to(path)
    return ctypes.PyDLL(path)


@cache
def load_kernel(kernel, field_names, source_directory, sanitize):
    load_emulator()
    main_source = f'#include "{kernel.path}"\n{generate_field_exports(field_names)}'.encode()
    flags = [*KERNEL_FLAGS, *(SANITIZER_FLAGS if sanitize else []), *kernel.get_macro_flags(), f"-l:{EMULATOR_NAME}"]
    try:
        return HostKernel(build_library("main.cpp", flags, {**read_sources(source_directory), "main.cpp": main_source}))
    except subprocess.CalledProcessError as error:
        failure = CompilationError(kernel, error.stderr)
        failure.add_note(error.stderr[:4000])
        raise failure from None
