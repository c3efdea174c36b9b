"""Test the kernels on this GPU, then time them against eager PyTorch and torch.compile.

A rerun resumes where the last one stopped, unless the sources have changed.
"""

import argparse
import os
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
import torch

from ..revision import ROOT
from .session import RESULTS_VARIABLE, get_default_results_path, get_test_progress, open_results


def build_parser():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("--budget", type=float, default=600, metavar="SECONDS", help="time limit (default: 600)")
    parser.add_argument("--results", type=Path, metavar="FILE.json", help="default: benchmarks/results/GPU_NAME.json")
    parser.add_argument("-k", default="", metavar="EXPRESSION", help="time only the cases that pytest -k selects")
    parser.add_argument("--skip-tests", action="store_true", help="time without running the GPU tests first")
    parser.add_argument(
        "--jobs",
        type=int,
        default=min(16, os.cpu_count() or 1),
        metavar="N",
        help="processes for the tests and for torch.compile (default: one per core, up to 16)",
    )
    parser.add_argument("--dry-run", "--rehearse", type=Path, metavar="FILE.json", help="run the same steps on the CPU")
    return parser


def run_pytest(deadline, *options):
    """Return pytest's exit code, or 0 if it selected nothing. At `deadline`, kill its process tree and raise."""
    with subprocess.Popen([sys.executable, "-m", "pytest", "-q", "-rfE", "--tb=short", *options], cwd=ROOT) as process:
        try:
            exit_code = process.wait(deadline - time.monotonic())
        except subprocess.TimeoutExpired:
            parent = psutil.Process(process.pid)
            for member in (parent, *parent.children(recursive=True)):
                with suppress(psutil.NoSuchProcess):
                    member.kill()
            raise
    return 0 if exit_code == pytest.ExitCode.NO_TESTS_COLLECTED else exit_code


def run_tests(deadline, job_count):
    """Run the GPU tests that have not passed on the current sources, and return the exit code."""
    if get_test_progress(open_results())["all_passed"]:
        return 0
    selection = ["tests/cuda", "tests/gpu", "-m", "not simulated_gpu and not exhaustive"]
    exit_code = run_pytest(deadline, *selection, "-p", "benchmarks.gpu.progress", f"-n{job_count * (job_count > 1)}")
    if exit_code == 0:
        results = open_results()
        get_test_progress(results).update(all_passed=True, passed=[])
        results.save()
    return exit_code


def main():
    parser = build_parser()
    arguments = parser.parse_args()
    deadline = time.monotonic() + arguments.budget
    if arguments.jobs < 1:
        parser.error(f"--jobs must be at least 1, got {arguments.jobs}")
    if arguments.dry_run:
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
    elif not torch.cuda.is_available():
        parser.exit(1, "no CUDA device is available\n")
    os.environ[RESULTS_VARIABLE] = str((arguments.dry_run or arguments.results or get_default_results_path()).resolve())
    try:
        results = open_results()
    except ValueError as error:
        parser.exit(1, f"{error}\n")
    get_test_progress(results)
    results.save()  # the Markdown file stops showing an earlier revision, even if no case completes

    exit_code, message = 0, None
    try:
        if not arguments.skip_tests and (exit_code := run_tests(deadline, arguments.jobs)):
            parser.exit(exit_code, "The GPU tests failed, so nothing was timed. --skip-tests times without them.\n")
        exit_code = run_pytest(deadline, "benchmarks/gpu/test_speed.py", "-k", arguments.k, f"--jobs={arguments.jobs}")
    except subprocess.TimeoutExpired:
        message = f"Stopped at the time limit (--budget {arguments.budget:g}). Run again to resume {results.path}.\n"
    print(open_results().render_current_run(), flush=True)
    parser.exit(exit_code, message)


if __name__ == "__main__":
    main()
