"""Builds the CPU extension with CMake and Ninja. The metadata is in pyproject.toml."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pybind11
from setuptools import Extension, find_packages, setup
from setuptools.command.build_ext import build_ext

EXTENSION_NAME = "_sr_kernels_cpu"


class CMakeBuild(build_ext):
    def run(self) -> None:
        library_path = Path(self.get_ext_fullpath(EXTENSION_NAME))
        stub_path = library_path.with_name(f"{EXTENSION_NAME}.py")
        library_path.parent.mkdir(parents=True, exist_ok=True)
        library_path.unlink(missing_ok=True)
        stub_path.unlink(missing_ok=True)
        # Without a library the package still installs, and importing the extension says why it is missing.
        if cause := compile_extension(library_path):
            reason = f"the C++ extension failed to build at install ({cause})"
            stub_path.write_text(f"raise ImportError({reason!a})\n")


def compile_extension(library_path: Path) -> str | None:
    """Build the library, or return why that failed."""
    with tempfile.TemporaryDirectory() as build_directory:
        configure = ["-S", "csrc/cpu", "-B", build_directory, "-G", "Ninja", "-DCMAKE_BUILD_TYPE=Release"]
        configure += [f"-DPython_EXECUTABLE={sys.executable}", f"-Dpybind11_DIR={pybind11.get_cmake_dir()}"]
        try:
            for arguments in (configure, ["--build", build_directory]):
                subprocess.check_output(["cmake", *arguments], stderr=subprocess.STDOUT, errors="replace")
        except (OSError, subprocess.CalledProcessError) as error:
            log = getattr(error, "output", None) or str(error)
            print(log, file=sys.stderr)
            if os.environ.get("SR_KERNELS_REQUIRE_EXT") == "1":
                raise
            return find_first_error(log)
        shutil.copy(next(Path(build_directory).glob(f"{EXTENSION_NAME}.*")), library_path)
    return None


def find_first_error(log: str) -> str:
    match = re.search(r"CMake Error[^\n]*:\n(.*?)(?:\n\n\n|\nCall Stack|\Z)|error: ([^\n]*)", log, re.DOTALL)
    return " ".join((match[1] or match[2] if match else log).split())[:200]


setup(
    packages=[*find_packages(include=["sr_kernels", "sr_kernels.*"]), "sr_kernels.runtime.cuda.csrc", "sr_kernels_zoo"],
    ext_modules=[Extension(EXTENSION_NAME, [])],
    cmdclass={"build_ext": CMakeBuild},
)
