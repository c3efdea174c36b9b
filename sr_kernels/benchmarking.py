"""Times the kernels against PyTorch baselines. docs/benchmarks.md describes the method.

Nothing here changes a process-wide setting permanently. For fair baselines, callers enter `enable_cudnn_autotuning`
and run in a process whose allocator retains freed memory (see `ALLOCATOR_ENVIRONMENT`).
"""

import copy
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from statistics import median
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.utils.flop_counter import FlopCounterMode

from .runtime import cpu_extension, torch_private
from .runtime.dispatch import use_backend

LIBRARY_NAME = "sr_kernels"
SAMPLE_SECONDS = 0.15
QUICK_SAMPLE_SECONDS = 0.05
GPU_SAMPLE_SECONDS = 0.04
SLOW_CALL_SECONDS = 5  # a longer call needs no warm-up
PAUSE_SECONDS = 0.05  # lets the previous implementation's threads stop spinning

# Each memory format, with the suffix that it adds to an implementation's name.
MEMORY_FORMATS = {"": torch.contiguous_format, " channels-last": torch.channels_last}

# glibc reads these at process start. By default it returns large freed blocks to the operating system, so a baseline
# that allocates many intermediate tensors would be timed on page faults. Other allocators ignore them.
ALLOCATOR_ENVIRONMENT = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(sys.maxsize)}

Implementation = Callable[[], Tensor]
T = TypeVar("T")


def get_processor_name() -> str:
    return str(torch.cpu.get_capabilities()["cpu_name"])


@contextmanager
def enable_cudnn_autotuning() -> Iterator[None]:
    """Set `cudnn.benchmark` temporarily. Enter it before a baseline's first call, which selects its algorithms."""
    previous, torch.backends.cudnn.benchmark = torch.backends.cudnn.benchmark, True
    try:
        yield
    finally:
        torch.backends.cudnn.benchmark = previous


def create_runner(module: Any, inputs: Sequence[Tensor], backend: str, backward: bool = False) -> Implementation:
    """Return a function that calls `module(*inputs)` on `backend`.

    With `backward`, the function also computes the gradients of all parameters and inputs that require one, and
    returns the parameter gradients, concatenated.
    """

    def run_forward() -> Tensor:
        with torch.set_grad_enabled(backward), use_backend(backend):
            return module(*inputs)

    if not backward:
        return run_forward
    output = run_forward()
    grad_output = torch.randn(output.shape, generator=torch.Generator().manual_seed(0)).to(output)
    grad_output = torch.empty_like(output).copy_(grad_output)  # a loss returns it in the output's memory format
    leaves = [tensor for tensor in (*inputs, *module.parameters()) if tensor.requires_grad]
    first_parameter_index = sum(tensor.requires_grad for tensor in inputs)

    def run_forward_and_backward() -> Tensor:
        gradients = torch.autograd.grad(run_forward(), leaves, grad_output, materialize_grads=True)
        return torch.cat([gradient.flatten() for gradient in gradients[first_parameter_index:]])

    return run_forward_and_backward


def create_torch_baseline(
    module: nn.Module, inputs: Sequence[Tensor], memory_format: torch.memory_format, compiled: bool, backward: bool
) -> Implementation:
    """Return a runner for a copy of `module` on the reference backend. With `compiled`, compile it before returning."""
    module = copy.deepcopy(module).to(memory_format=memory_format)
    inputs = [x.detach().contiguous(memory_format=memory_format).requires_grad_(x.requires_grad) for x in inputs]
    if not compiled:
        return create_runner(module, inputs, "reference", backward)
    with torch_private.set_inductor_freezing(not backward):
        run = create_runner(torch.compile(module, dynamic=False, fullgraph=True), inputs, "reference", backward)
        run()
    return run


def iter_torch_baselines(
    module: nn.Module, inputs: Sequence[Tensor], compiled: bool = False, backward: bool = False
) -> Iterator[tuple[str, Implementation]]:
    """Yield the name and runner of eager PyTorch, and with `compiled` of torch.compile, in each memory format."""
    for suffix, memory_format in MEMORY_FORMATS.items():
        yield f"eager{suffix}", create_torch_baseline(module, inputs, memory_format, False, backward)
        if compiled:
            yield f"torch.compile{suffix}", create_torch_baseline(module, inputs, memory_format, True, backward)


def _capture_cuda_graph(implementation: Implementation) -> Implementation:
    implementation()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        output = implementation()

    def replay_graph(owner: Implementation = implementation) -> Tensor:  # `owner` keeps the graph's inputs alive
        graph.replay()
        return output

    return replay_graph


class InterleavedBenchmark:
    """Samples the kernels and their baselines in alternation, so that drift in machine speed affects all equally.

    With `cuda_graphs`, each implementation is captured once and replayed. With `quick`, samples are shorter, and only
    baselines close to the fastest are sampled repeatedly.
    """

    def __init__(
        self,
        module: nn.Module,
        inputs: Sequence[Tensor],
        cuda_graphs: bool = False,
        backward: bool = False,
        quick: bool = False,
    ) -> None:
        self._module, self._inputs, self._is_cuda = module, inputs, inputs[0].is_cuda
        self._backward, self._quick = backward, quick
        self._prepare = _capture_cuda_graph if cuda_graphs else lambda implementation: implementation
        self.backend = "gpu" if self._is_cuda else "cpu"
        start = time.perf_counter()
        run_kernels = create_runner(module, inputs, self.backend, backward)
        self._expected = wait_for_tensor(run_kernels())
        self.first_call_seconds = time.perf_counter() - start
        self.run_kernels = self._prepare(run_kernels)
        self._implementations = {LIBRARY_NAME: self.run_kernels}
        self._samples: dict[str, list[float]] = {LIBRARY_NAME: []}
        self._fma_peak_samples: list[float] = []
        self._baseline_names: list[str] = []

    def add_baseline(self, name: str, implementation: Implementation, is_reduced_precision: bool = False) -> None:
        """Add an implementation that speedups are relative to, unless it `is_reduced_precision` (bfloat16)."""
        self.add_implementation(name, implementation, is_reduced_precision)
        if not is_reduced_precision:
            self._baseline_names.append(name)

    def add_implementation(self, name: str, implementation: Implementation, is_reduced_precision: bool = False) -> None:
        """Add an implementation to time. Its warm-up call must match the kernels' output, or this raises."""
        implementation = self._prepare(implementation)
        seconds, output = time_call(lambda: wait_for_tensor(implementation()))
        self._validate_output(name, output, is_reduced_precision or output.dtype == torch.bfloat16)
        self._implementations[name] = implementation
        self._samples[name] = [seconds] if seconds > SLOW_CALL_SECONDS and not self._is_cuda else []

    def _validate_output(self, name: str, output: Tensor, is_bfloat16: bool) -> None:
        difference, expected = (output - self._expected).float(), self._expected.float()
        # The maximum over millions of elements is uninformative with a 10-bit mantissa (TF32, float16), or where
        # rounding flips a LeakyReLU's derivative, so those cases compare the root mean square.
        if self._is_cuda or self._backward or is_bfloat16:
            relative_error = difference.norm() / expected.norm()
            tolerance = 3e-2 if is_bfloat16 or (self._is_cuda and self._backward) else 1e-2
        else:
            relative_error, tolerance = difference.abs().max() / expected.abs().max().clamp(min=1), 1e-4
        if not relative_error <= tolerance:
            raise RuntimeError(
                f"the output of {name} does not match {LIBRARY_NAME}: "
                f"relative error {relative_error:.1e} exceeds tolerance {tolerance:.1e}"
            )

    def run_repetition(self) -> None:
        """Take one sample of each implementation, except those that are too slow to be the fastest baseline."""
        sample_seconds = QUICK_SAMPLE_SECONDS if self._quick else SAMPLE_SECONDS
        if not self._is_cuda:
            self._fma_peak_samples.append(measure_fma_peak(sample_seconds))
        min_seconds = min((sample for name in self._baseline_names for sample in self._samples[name]), default=0)
        skip_threshold_seconds = 1.5 * min_seconds if self._quick else max(SLOW_CALL_SECONDS, 1.25 * min_seconds)
        for name, run in reversed(self._implementations.items()):
            samples = self._samples[name]
            if name == LIBRARY_NAME or min(samples, default=0) <= skip_threshold_seconds:
                samples.append(time_on_gpu(run) if self._is_cuda else measure_median_time(run, sample_seconds))

    def get_median_seconds(self) -> dict[str, float]:
        return {name: median(samples) for name, samples in self._samples.items()}

    def get_fastest_baseline(self) -> str:
        return min(self._baseline_names, key=self.get_median_seconds().__getitem__)

    def compute_speedup(self, name: str = LIBRARY_NAME) -> float:
        seconds = self.get_median_seconds()
        return seconds[self.get_fastest_baseline()] / seconds[name]

    def compute_fraction_of_peak(self) -> float:
        """Return the kernels' multiply-add rate over the CPU's peak. A backward pass counts as two forward passes."""
        multiply_add_count = (3 if self._backward else 1) * count_work(self._module, self._inputs)[0]
        return multiply_add_count / self.get_median_seconds()[LIBRARY_NAME] / median(self._fma_peak_samples)


def count_work(module: nn.Module, inputs: Sequence[Tensor]) -> tuple[int, int]:
    """Return the multiply-add count of the convolutions, as papers report it, and the output size in bytes."""
    with FlopCounterMode(display=False) as counter:
        output = create_runner(copy.deepcopy(module).to("meta"), [x.to("meta") for x in inputs], "reference")()
    return counter.get_total_flops() // 2, output.nbytes


def measure_fma_peak(sample_seconds: float = SAMPLE_SECONDS) -> float:
    """Return the multiply-adds per second on torch's threads, with the widest instruction set of this CPU."""
    run_loop = partial(cpu_extension.run_fma_peak, 4_000_000, cpu_extension.SUPPORTED_INSTRUCTION_SETS[0])
    return run_loop().sum().item() / measure_median_time(run_loop, sample_seconds)


def time_call(function: Callable[..., T], *arguments: object) -> tuple[float, T]:
    """Return the duration of `function(*arguments)` in seconds, and its result."""
    start = time.perf_counter()
    result = function(*arguments)
    return time.perf_counter() - start, result


def measure_median_time(function: Callable[[], object], sample_seconds: float = SAMPLE_SECONDS) -> float:
    """Call `function` repeatedly for at least `sample_seconds`, and return the median seconds per call."""
    time.sleep(PAUSE_SECONDS)
    durations: list[float] = []
    total_seconds = 0.0
    while total_seconds < sample_seconds:
        start = time.perf_counter()
        function()  # its result is freed inside the timed interval, unlike in time_call
        durations.append(time.perf_counter() - start)
        total_seconds += durations[-1]
    return median(durations)


def time_on_gpu(implementation: Implementation) -> float:
    """Return the mean seconds per call, synchronizing only after the last: the larger of host time and GPU time."""

    def measure_mean_time(call_count: int) -> float:
        start = time.perf_counter()
        for _ in range(call_count - 1):
            implementation()
        wait_for_tensor(implementation())
        return (time.perf_counter() - start) / call_count

    return measure_mean_time(1 + int(GPU_SAMPLE_SECONDS / measure_mean_time(1)))


def wait_for_tensor(tensor: Tensor) -> Tensor:
    if tensor.is_cuda:
        torch.cuda.synchronize(tensor.device)
    return tensor
