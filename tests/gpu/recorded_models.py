"""The models whose launches the tests record, and the recording of a backward pass. It requires Triton."""

import torch

import sr_kernels as srk
from benchmarks.gpu.recording import record_launches

FECAN_GROUPS = {42: 3, 54: 3, 96: 6}  # by channel count


def create_models(channels):
    """Return a one-block FECAN, or for any other channel count EIMDN and IMDN."""
    if channels in FECAN_GROUPS:
        return [srk.models.FECAN(channels=channels, blocks=1, groups=FECAN_GROUPS[channels])]
    return [srk.models.EIMDN(middle_blocks=1, deep_blocks=1), srk.models.IMDN()]


def record_backward(module, x):
    """Return the launches of the backward pass, and the names of its profiler events."""
    with record_launches(grad_enabled=True) as launches:
        y = module(x)
        launches.clear()
        with torch.profiler.profile() as trace:
            y.backward(torch.empty_like(y))
    return launches, {event.name for event in trace.events()}
