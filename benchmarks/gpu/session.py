"""State that `python -m benchmarks.gpu` shares with the pytest processes that it starts."""

import os
import re
from importlib.metadata import version

import torch

from ..results_file import ResultsFile
from ..revision import ROOT, TEST_PATTERNS, hash_files

RESULTS_VARIABLE = "SR_KERNELS_RESULTS"  # the environment variable with the path of the results file


def get_default_results_path():
    return ROOT / "benchmarks/results" / f"{re.sub('[^a-z0-9]+', '-', torch.cuda.get_device_name().lower())}.json"


def open_results():
    machine = torch.cuda.get_device_name() if torch.cuda.is_available() else "Dry run on the CPU"
    environment = f"torch {torch.__version__}, Triton {version('triton')}; float32 uses TF32, PyTorch's default"
    return ResultsFile(os.environ.get(RESULTS_VARIABLE) or get_default_results_path(), "gpu", machine, environment)


def get_test_progress(results):
    """Return the current run's mutable record of passed tests. Editing a test resets it, and keeps the timings."""
    test_hash = hash_files(TEST_PATTERNS)
    if results.run.get("tests", {}).get("hash") != test_hash:
        results.run["tests"] = {"hash": test_hash, "all_passed": False, "passed": []}
    return results.run["tests"]
