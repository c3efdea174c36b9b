"""`sr-kernels bench`."""

import os
import subprocess
import sys
from argparse import Namespace

import torch
from tqdm import trange

from ..benchmarking import (
    ALLOCATOR_ENVIRONMENT,
    LIBRARY_NAME,
    InterleavedBenchmark,
    enable_cudnn_autotuning,
    get_processor_name,
    iter_torch_baselines,
)
from ..runtime import cpu_extension
from .messages import print_message
from .options import choose_device, open_model


def run(arguments: Namespace) -> int:
    if not ALLOCATOR_ENVIRONMENT.items() <= os.environ.items():
        return _run_in_subprocess(arguments)
    with enable_cudnn_autotuning():
        _run_benchmark(arguments)
    return 0


def _run_in_subprocess(arguments: Namespace) -> int:
    """Repeat the command under ALLOCATOR_ENVIRONMENT, because glibc cannot restore its settings after `mallopt`."""
    width, height = arguments.size
    options = {name: getattr(arguments, name) for name in ("model", "scale", "device", "rounds")}
    # With -P and PYTHONPATH, the subprocess imports the same packages as this process, in any working directory.
    command = [sys.executable, "-P", "-u", "-m", "sr_kernels", "bench", f"--size={width}x{height}"]
    command += [f"--{name}={value}" for name, value in options.items() if value is not None]
    command += ["--compile"] if arguments.compile else []
    environment = os.environ | ALLOCATOR_ENVIRONMENT | {"PYTHONPATH": os.pathsep.join(sys.path)}
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as process:
        sys.stdout.writelines(process.stdout or ())
    if process.returncode < 0:
        raise RuntimeError(f"the benchmark process was terminated by signal {-process.returncode}")
    return process.returncode


def _run_benchmark(arguments: Namespace) -> None:
    device = choose_device(arguments.device)
    model = open_model(arguments.model, arguments.scale, pretrained=False).to(device)
    width, height = arguments.size
    x = torch.rand(1, 3, height, width, device=device)
    benchmark = InterleavedBenchmark(model, [x])
    print_message(f"{arguments.model} x{model.scale}, {width}x{height} input, float32, torch {torch.__version__}")
    if x.is_cuda:
        print_message(torch.cuda.get_device_name(device))
    else:
        print_message(f"{get_processor_name()}, {torch.get_num_threads()} threads, {cpu_extension.INSTRUCTION_SET}")
    for name, baseline in iter_torch_baselines(model, [x], compiled=arguments.compile):
        benchmark.add_baseline(name, baseline)
    for _ in trange(arguments.rounds, unit="repetition", disable=None, leave=False):
        benchmark.run_repetition()

    median_seconds = benchmark.get_median_seconds()
    for name, seconds in median_seconds.items():
        ratio = "" if name == LIBRARY_NAME else f"  {seconds / median_seconds[LIBRARY_NAME]:5.2f}x {LIBRARY_NAME}' time"
        print_message(f"{name:<28}{seconds * 1000:10.1f} ms{ratio}")
    utilization = "" if x.is_cuda else f", at {benchmark.compute_fraction_of_peak():.0%} of the FMA peak"
    print_message(f"{benchmark.compute_speedup():.2f}x speedup over the fastest baseline{utilization}")
