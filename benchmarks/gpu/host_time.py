"""The host's time for a call on the GPU backend, with the real launch path and kernels that do nothing."""

import subprocess
import sys
from contextlib import contextmanager
from unittest import mock

import torch

import sr_kernels as srk
from sr_kernels.benchmarking import create_runner, measure_median_time, time_call
from sr_kernels.runtime import kernel_validation
from tests.cuda_host.stub_driver import use_stub_driver

from ..revision import ROOT
from .recording import launch_no_op_kernels


def measure_host_seconds(module, inputs):
    """Measure float16 calls without gradients. The CUDA driver is a stub, so its time is not included."""
    run = create_runner(module.half(), [x.half() for x in inputs], "gpu")
    with launch_no_op_kernels(allow_cuda=True), use_stub_driver():
        run()
        return min(measure_median_time(run) for _ in range(9))  # other processes can only add time


def measure_first_call_seconds(name):
    """Measure a model's first call in a new process whose kernels are in the disk cache, with first-use validation."""
    command = [sys.executable, "-m", __name__, name]
    subprocess.check_output(command, cwd=ROOT)
    return float(subprocess.check_output(command, cwd=ROOT))


@contextmanager
def _ignore_validation_error():
    """The stub writes no output, so validation does all its work and then finds NaN."""
    measure_error = kernel_validation._measure_forward_error
    with mock.patch.object(kernel_validation, "_measure_forward_error", lambda *args: min(0, measure_error(*args))):
        yield


if __name__ == "__main__":
    run = create_runner(srk.create_model(sys.argv[1]).half(), [torch.rand(1, 3, 180, 320).half()], "gpu")
    with use_stub_driver(), _ignore_validation_error():
        print(time_call(run)[0])
