"""First-use validation of real kernels. tests/runtime/test_kernel_selection.py covers the logic around it."""

import pytest
import torch

import sr_kernels as srk
from sr_kernels.runtime import kernel_validation

from ..equivalence import randomize_parameters


@pytest.fixture(autouse=True)
def _clear_validation_cache(monkeypatch):
    monkeypatch.setattr(kernel_validation, "validation_cache", {})


def test_the_forward_and_backward_kernels_pass_validation(device):
    layer = randomize_parameters(srk.nn.ShuffleAttention(2, 1)).to(device)
    with srk.use_backend("gpu"):
        layer(torch.randn(1, 2, 3, 5, device=device)).sum().backward()
    failures = {key.language: failure for key, failure in kernel_validation.validation_cache.items()}
    assert failures == {"Triton": None, "Triton backward": None}
