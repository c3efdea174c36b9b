from contextlib import nullcontext

import pytest
import torch

from sr_kernels.runtime import gpu, kernel_sets, kernel_validation

from ..cuda_emulator import emulate_cuda


@pytest.fixture
def only_cuda(monkeypatch):
    """Run the CUDA kernels unvalidated and on NaN-filled outputs, so that the test's own comparison judges them."""
    launch = kernel_sets.CudaKernelSet.launch

    def launch_on_nan(kernel_set, signature, tensors, options, out):
        launch(kernel_set, signature, tensors, options, out.fill_(torch.nan))

    monkeypatch.setattr(kernel_sets.CudaKernelSet, "launch", launch_on_nan)
    monkeypatch.setattr(gpu, "get_triton_unavailable_reason", lambda _: "the test is of CUDA")
    monkeypatch.setattr(kernel_validation, "validate_once", lambda *_: True)


@pytest.fixture
def device():
    """The GPU if there is one, or else the CPU with the emulator."""
    with nullcontext() if torch.cuda.is_available() else emulate_cuda():
        yield torch.device("cuda" if torch.cuda.is_available() else "cpu")


@pytest.fixture
def cuda_device():
    if not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    return torch.device("cuda")
