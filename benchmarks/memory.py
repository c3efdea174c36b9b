"""Measures a model's peak resident memory on Linux, which includes the kernels' workspaces."""

import os
import re
import subprocess
import sys
from pathlib import Path

import torch

import sr_kernels as srk


def measure_peak_bytes(name, width, height, backend, batch_size=1, backward=False):
    """Measure one pass in a new process, in which glibc returns each freed block to the operating system."""
    command = [sys.executable, __file__, name, backend, *(str(int(n)) for n in (width, height, batch_size, backward))]
    return int(subprocess.check_output(command, env=os.environ | {"MALLOC_MMAP_THRESHOLD_": "32768"}))


def read_status_bytes(field):
    """Return a field of /proc/self/status, such as VmRSS, in bytes."""
    return 1024 * int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def _measure_in_this_process(name, backend, width, height, batch_size, backward):
    model, x = srk.create_model(name).eval(), torch.rand(batch_size, 3, height, width)

    def run_model(images):
        with torch.set_grad_enabled(bool(backward)), srk.use_backend(backend):
            output = model(images)
        if backward:
            output.sum().backward()

    run_model(torch.rand(2, 3, 8, 8))  # loads the code and starts the threads
    Path("/proc/self/clear_refs").write_text("5")  # resets the high-water mark
    initial_bytes = read_status_bytes("VmRSS")
    run_model(x)
    return read_status_bytes("VmHWM") - initial_bytes


if __name__ == "__main__":
    print(_measure_in_this_process(*sys.argv[1:3], *map(int, sys.argv[3:])))
