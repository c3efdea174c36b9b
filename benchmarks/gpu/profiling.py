"""Measures the time of each kernel in a forward pass, with torch.profiler."""

import re
from collections import Counter

import torch
from torch.profiler import ProfilerActivity

from sr_kernels.benchmarking import (
    LIBRARY_NAME,
    create_runner,
    enable_cudnn_autotuning,
    iter_torch_baselines,
    wait_for_tensor,
)

from .cases import DEVICE

CALL_COUNT = 3


def shorten_kernel_name(name):
    """Remove the return type, template arguments and parameters from a demangled name."""
    return re.split(r"[<(]", name.removeprefix("void ").replace("(anonymous namespace)::", ""))[0][:80]


def profile_kernels(implementation):
    """Return a row for each kernel, slowest first, with its launch count and total time in one call."""
    wait_for_tensor(implementation())  # compilation and first-use validation
    activity = ProfilerActivity.CUDA if DEVICE == "cuda" else ProfilerActivity.CPU
    with torch.profiler.profile(activities=[activity]) as profiler:
        for _ in range(CALL_COUNT):
            wait_for_tensor(implementation())
    launch_counts, microseconds = Counter(), Counter()
    for event in profiler.key_averages():
        if event.device_type.name.lower() == DEVICE:
            name = shorten_kernel_name(event.key)
            launch_counts[name] += event.count
            microseconds[name] += event.self_device_time_total if DEVICE == "cuda" else event.self_cpu_time_total
    if not microseconds.total():
        raise RuntimeError(f"torch.profiler recorded no {DEVICE} kernels; on a GPU it requires CUPTI")
    return [
        {
            "kernel": f"`{name}`",
            "launch_count": launch_counts[name] / CALL_COUNT,
            "microseconds": total / CALL_COUNT,
            "fraction_of_total": total / microseconds.total(),
        }
        for name, total in microseconds.most_common()
    ]


def profile_case(case):
    module, inputs = case.build()
    implementations = {LIBRARY_NAME: create_runner(module, inputs, "gpu" if DEVICE == "cuda" else "cpu")}
    if case.name == "separable_dilated_conv":  # shows whether PyTorch uses cuDNN for these depthwise convolutions
        implementations.update(iter_torch_baselines(module, inputs))
    with enable_cudnn_autotuning():
        rows = [
            case.row_key | {"implementation": name} | row
            for name, implementation in implementations.items()
            for row in profile_kernels(implementation)
        ]
    torch.cuda.empty_cache()
    return rows
