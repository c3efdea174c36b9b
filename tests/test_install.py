"""Building from a source distribution, a wheel and a git URL, with build isolation, with and without a compiler."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from PIL import Image

from sr_kernels.runtime.cuda.sources import read_sources

from .conftest import ROOT


def run_python(*arguments, cwd, **environment):
    inherited = {key: value for key, value in os.environ.items() if key != "SR_KERNELS_REQUIRE_EXT"}
    command = [sys.executable, *arguments]
    return subprocess.run(command, cwd=cwd, env=inherited | environment, capture_output=True, text=True)


@pytest.fixture(scope="module")
def sdist(tmp_path_factory):
    directory = tmp_path_factory.mktemp("sdist")
    result = run_python("-m", "build", "--sdist", "--outdir", directory, ROOT, cwd=directory)
    assert result.returncode == 0, result.stdout + result.stderr
    return next(directory.glob("*.tar.gz"))


def install_package(sdist, directory, **environment):
    options = ["--no-deps", "--no-cache-dir", "--target", directory]
    return run_python("-m", "pip", "install", *options, sdist, cwd=directory, **environment)


def run_commands(directory):
    """What `info` and `upscale` print. `python -m` prefers the copy in the working directory to any other."""
    (directory / "triton.py").write_text("raise ImportError")  # as if it were not installed
    Image.new("RGB", (5, 4), (200, 100, 50)).save(directory / "a.png")
    upscaled = run_python("-m", "sr_kernels", "upscale", "a.png", "--device", "cpu", cwd=directory)
    with Image.open(directory / "a_x4.png") as image:
        assert image.size == (20, 16)
        assert image.getpixel((10, 8)) == pytest.approx((200, 100, 50), abs=4)
    return run_python("-m", "sr_kernels", "info", "--device", "cpu", cwd=directory).stdout, upscaled.stderr


def test_a_wheel(sdist, tmp_path, kernels):
    built = run_python("-m", "pip", "wheel", "--no-deps", "--no-cache-dir", sdist, cwd=tmp_path)
    assert built.returncode == 0, built.stderr
    assert install_package(next(tmp_path.glob("*.whl")), tmp_path).returncode == 0
    assert list(tmp_path.glob("_sr_kernels_cpu.*.so"))
    script = "from sr_kernels.runtime.cuda.sources import *; print(SOURCE_DIRECTORY, *read_sources(SOURCE_DIRECTORY))"
    source_directory, *source_names = run_python("-c", script, cwd=tmp_path).stdout.split()
    assert Path(source_directory).is_relative_to(tmp_path)
    assert source_names == list(read_sources(ROOT / "csrc/cuda"))
    assert (tmp_path / "sr_kernels_zoo/weights/fecan-tiny-x4.safetensors").exists()
    sources = {path.relative_to(ROOT) for path in ROOT.glob("sr_kernels/**/*.py")}
    assert {path.relative_to(tmp_path) for path in tmp_path.glob("sr_kernels/**/*.py")} == sources
    info, warnings = run_commands(tmp_path)
    assert "cpu: fused" in info
    assert warnings == ""


@pytest.mark.parametrize(
    ("environment", "cause"),
    [({"CXX": "no-such-compiler"}, "no-such-compiler"), ({"CXXFLAGS": "-DVec=1"}, "expected unqualified-id")],
    ids=["missing", "failing"],
)
def test_without_a_usable_compiler(sdist, tmp_path, environment, cause):
    assert install_package(sdist, tmp_path, **environment).returncode == 0
    info, warnings = run_commands(tmp_path)
    assert "reference (eager PyTorch), because the C++ extension failed to build" in info
    assert cause in info
    assert len(warnings.splitlines()) == 1
    assert cause in warnings


def test_a_git_url(tmp_path):
    """Without a compiler, which only saves time: the other tests build the same sources."""
    if not (ROOT / ".git").exists():
        pytest.skip("this is not a clone")
    result = install_package(f"git+{ROOT.as_uri()}", tmp_path, CXX="no-such-compiler")
    assert result.returncode == 0, result.stderr
    assert "no-such-compiler" in run_commands(tmp_path)[0]


def test_importing_loads_nothing_that_a_model_does_not_need():
    loaded = run_python(
        "-c", "import sys, sr_kernels; sr_kernels.create_model('fecan-tiny', 4, True); print(*sys.modules)", cwd=ROOT
    )
    assert "torch" in loaded.stdout.split()
    assert not {"imagecodecs", "onnx", "PIL", "spandrel", "sympy", "triton"} & set(loaded.stdout.split())


def test_a_required_extension_fails_the_install(sdist, tmp_path):
    result = install_package(sdist, tmp_path, CXX="no-such-compiler", SR_KERNELS_REQUIRE_EXT="1")
    assert result.returncode != 0
    assert "no-such-compiler" in result.stderr
