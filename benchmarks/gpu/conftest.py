import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import pytest

from sr_kernels.benchmarking import enable_cudnn_autotuning

from ..revision import ROOT
from .cases import release_memory
from .session import open_results


def pytest_addoption(parser):
    parser.addoption("--jobs", type=int, default=1, help="processes that run torch.compile before the timing")


@pytest.fixture(scope="session")
def results():
    return open_results()


@pytest.fixture(scope="session", autouse=True)
def inductor_cache_directory():
    """A cache of the suite's own, since it deletes entries. Worker processes inherit the variable."""
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(directory := ROOT / "build/inductor-cache"))
        yield directory


@pytest.fixture(scope="session")
def profiler_process():
    """CUPTI stays attached after profiling and slows every launch, so the timing process never profiles."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
        yield executor


@pytest.fixture(autouse=True)
def _isolate_case():
    with enable_cudnn_autotuning():
        yield
    release_memory()
