import os
import shutil
from pathlib import Path

import pytest
import torch
from hypothesis import HealthCheck, settings

from sr_kernels.runtime import cpu, cpu_extension

from .runtime.fake_kernels import FakeGpu

settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=30, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

ROOT = Path(__file__).parent.parent


def skip_or_fail(reason):
    """Skip on a developer's machine. CI installs everything, so there a missing piece is a failure."""
    (pytest.fail if os.environ.get("SR_KERNELS_REQUIRE_EXT") == "1" else pytest.skip)(reason)


def require_programs(*names):
    if missing := [name for name in names if not shutil.which(name)]:
        skip_or_fail(f"{', '.join(missing)} not installed")


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def data():
    if not os.environ.get("SR_KERNELS_TEST_DATA"):
        pytest.skip("SR_KERNELS_TEST_DATA is unset")
    return Path(os.environ["SR_KERNELS_TEST_DATA"])


@pytest.fixture
def kernels():
    if cpu_extension.UNAVAILABLE_REASON:
        skip_or_fail(cpu_extension.UNAVAILABLE_REASON)


@pytest.fixture
def launches(kernels, monkeypatch):
    """The names of the kernels that have run. Each one's result is filled with NaN first."""
    kernel_names, launch, run_backward = [], cpu.launch, cpu.run_backward

    def record_launch(kernel, names, tensors, options, out):
        kernel_names.append(kernel.name)
        launch(kernel, names, tensors, options, out.fill_(torch.nan))

    def record_backward(program, inputs, parameters, gradients):
        kernel_names.append("backward")
        run_backward(program, inputs, parameters, [gradient.fill_(torch.nan) for gradient in gradients])

    monkeypatch.setattr(cpu, "launch", record_launch)
    monkeypatch.setattr(cpu, "run_backward", record_backward)
    return kernel_names


@pytest.fixture
def fake_gpu(monkeypatch):
    return FakeGpu(monkeypatch)


@pytest.fixture(params=["avx512", "avx2", "neon"])
def instruction_set(request, launches, monkeypatch):
    if request.param not in cpu_extension.SUPPORTED_INSTRUCTION_SETS:
        pytest.skip(f"this CPU cannot run {request.param}; tests/runtime/test_builds.py covers its code")
    monkeypatch.setattr(cpu_extension, "INSTRUCTION_SET", request.param)


@pytest.fixture
def set_threads():
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)
