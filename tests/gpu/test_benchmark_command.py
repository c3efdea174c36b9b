"""Dry runs of `python -m benchmarks.gpu`, on a copy of the sources without a Git repository."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from ..conftest import ROOT

pytestmark = pytest.mark.simulated_gpu

EAGER_CASE = "eager and shuffle_attention and 320x180"
# Logs each execution, and fails if a file with the test's name and the suffix .fail exists.
STUB_TEST = """
from pathlib import Path

def test_{name}():
    with open("executed.log", "a") as log:
        print("{name}", file=log)
    assert not Path("{name}.fail").exists()
"""


@pytest.fixture(autouse=True)
def _project_copy(kernels, tmp_path, monkeypatch):
    for name in ("sr_kernels", "benchmarks", "csrc"):
        shutil.copytree(ROOT / name, tmp_path / name)
    for name in ("cuda", "gpu"):
        (tmp_path / "tests" / name).mkdir(parents=True)
        (tmp_path / "tests" / name / f"test_{name}.py").write_text(STUB_TEST.format(name=name))
    shutil.copy(ROOT / "pyproject.toml", tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("PYTEST_XDIST_WORKER", raising=False)
    monkeypatch.setenv("PYTHONPATH", str(ROOT), prepend=os.pathsep)  # for an extension built in place


def run_command(*options, flag="--dry-run", expected_exit_code=0):
    command = [sys.executable, "-m", "benchmarks.gpu", flag, "results.json", "--jobs=1", *options]
    process = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    assert process.returncode == expected_exit_code, process.stdout[-5000:]
    return process.stdout


def read_tables():
    return json.loads(Path("results.json").read_text())["runs"][-1]["tables"]


def pop_executed_tests():
    names = Path("executed.log").read_text().split()
    Path("executed.log").write_text("")
    return sorted(names)


def test_command_stops_at_budget():
    assert "Stopped at the time limit" in run_command("--budget=0.1", flag="--rehearse")
    assert not read_tables()


def test_rerun_resumes_until_sources_change():
    Path("gpu.fail").touch()
    assert "nothing was timed" in run_command("-k", EAGER_CASE, "--jobs=2", expected_exit_code=1)
    assert (pop_executed_tests(), read_tables()) == (["cuda", "gpu"], {})

    Path("gpu.fail").unlink()
    assert "| shuffle_attention | float32 | 320x180 |" in run_command("-k", EAGER_CASE)
    assert pop_executed_tests() == ["gpu"]
    first_tables = read_tables()

    assert "1 skipped" in run_command("-k", EAGER_CASE)
    assert (pop_executed_tests(), read_tables()) == ([], first_tables)

    Path("csrc/cuda/new_kernel.cu").write_text("// edited")
    assert "shuffle_attention" not in run_command("-k", "no_such_case")
    assert (pop_executed_tests(), read_tables()) == (["cuda", "gpu"], {})


def test_all_phases_run_without_tests_and_reuse_precompiled_baselines(monkeypatch):
    monkeypatch.setenv("TORCH_LOGS", "torch._inductor.codecache")
    monkeypatch.setenv("PYTEST_ADDOPTS", "-s")
    output = run_command("--skip-tests", "--jobs=2", "-k", "shuffle_attention and 320x180")
    assert not Path("executed.log").exists()
    assert "not completed" in output
    assert output.count("fx graph cache miss") == output.count("fx graph cache hit") == 2

    tables = read_tables()
    assert list(tables) == ["gpu_graphed", "gpu_eager", "gpu_profile", "gpu_compiled"]
    assert set(tables["gpu_compiled"][0]["gpu_ms"]) == {
        name + suffix for name in ("sr_kernels", "eager", "torch.compile") for suffix in ("", " channels-last")
    }
    assert "shuffle_attention" in tables["gpu_profile"][0]["kernel"]
