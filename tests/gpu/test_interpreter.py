"""Runs the tests of the Triton kernels under Triton's interpreter, which must be selected before Triton is imported."""

import os
import shutil
import subprocess
import sys

import pytest

from ..conftest import ROOT

pytest.importorskip("triton")
pytestmark = pytest.mark.simulated_gpu


def run_interpreted_tests(directory, *arguments):
    command = [sys.executable, "-m", "pytest", "-q", "--tb=short", "-m", "not simulated_gpu", *arguments]
    return subprocess.run(
        command, cwd=directory, env=os.environ | {"TRITON_INTERPRET": "1"}, capture_output=True, text=True
    )


def test_gpu_tests_pass_under_the_interpreter():
    process = run_interpreted_tests(ROOT, "tests/gpu")
    assert process.returncode == 0, process.stdout[-5000:]
    assert " passed" in process.stdout


def test_missing_left_border_mask_is_detected(tmp_path):
    for name in ("sr_kernels", "tests"):
        shutil.copytree(ROOT / name, tmp_path / name)
    path = tmp_path / "sr_kernels/runtime/triton_tiles.py"
    path.write_text(path.read_text().replace(" & (column + dx >= 0)", ""))
    process = run_interpreted_tests(tmp_path, "tests/gpu/test_kernels.py", "-x", "-k", "matches and gated_ffn")
    assert "in assert_as_accurate" in process.stdout
