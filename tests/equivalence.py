"""How close a kernel must be to the expected value, which is the reference in float64."""

import copy
import math
from itertools import pairwise

import torch

import sr_kernels as srk
from sr_kernels.models.eimdn import EIMDN
from sr_kernels.models.imdn import IMDB, IMDN

ULPS = 4
WINOGRAD_ULPS = 32  # its transforms make sums of much larger terms, which cancel


def assert_as_accurate(actual, pytorch_result, expected, ulps=ULPS):
    """Allow twice PyTorch's own error in the same dtype, plus a few units in the last place of the largest value."""
    assert (actual.shape, actual.dtype) == (expected.shape, pytorch_result.dtype)
    bound = 2 * (pytorch_result - expected).abs().max() + ulps * torch.finfo(actual.dtype).eps * expected.abs().max()
    error = (actual - expected).abs().max()
    assert error <= bound, f"max error {error:.2e} exceeds the bound {bound:.2e}"


def assert_module_matches(module, x, backend="cpu"):
    has_winograd = x.dtype == torch.float32 and any(isinstance(m, IMDN | EIMDN | IMDB) for m in module.modules())
    ulps = WINOGRAD_ULPS if has_winograd else ULPS
    with torch.no_grad():
        with srk.use_backend(backend):
            actual = module(x)
        with srk.use_backend("reference"):
            assert_as_accurate(actual, module(x), copy.deepcopy(module).double()(x.double()), ulps)


@torch.no_grad()
def assert_within_1e_4(model, photo, backend="cpu", device="cpu"):
    """The bound for trained weights, on an (H, W, 3) array of bytes."""
    x = torch.from_numpy(photo).permute(2, 0, 1) / 255
    expected = copy.deepcopy(model).double()(x.double())
    with srk.use_backend(backend):
        error = (model.to(device)(x.to(device)).cpu() - expected).abs().max()
    assert error < 1e-4, f"max error {error:.2e}"


def run_in_strips(block, x, split_rows, halo):
    """Run an HFEM's two steps on the strips that the row indices `split_rows` separate."""
    strips = list(pairwise([0, *sorted(split_rows), x.shape[2]]))
    statistics = torch.cat([block.compute_row_statistics(x[:, :, top:bottom]) for top, bottom in strips], dim=1)
    results = []
    for top, bottom in strips:
        halo_top, halo_bottom = min(halo, top), min(halo, x.shape[2] - bottom)
        results.append(
            block.forward_strip(x[:, :, top - halo_top : bottom + halo_bottom], statistics, (halo_top, halo_bottom))
        )
    return torch.cat(results, dim=2)


def sample_parameter(shape, gain=1.0):
    """Scaled so that activations keep their size, and never zero, which would hide a wrong gate."""
    return torch.randn(shape) * gain * (0.7 if len(shape) == 1 else 1 / math.sqrt(math.prod(shape[1:])))


def randomize_parameters(module, gain=0.7):
    """The gain keeps a stack of blocks from blowing up."""
    for parameter in module.parameters():
        parameter.data = sample_parameter(parameter.shape, gain)
    return module
