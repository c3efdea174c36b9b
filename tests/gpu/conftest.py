import pytest
import torch

from sr_kernels.runtime import gpu, kernel_sets, kernel_validation

from ..ops.cases import FIRST_PER_OP, SIZES

GPU_SIZES = [*SIZES, (2, 100, 400)]


def mark_exhaustive(case):
    """Return `case` as a parameter, marked exhaustive unless it is its op's first or has IMDN's channel count."""
    return pytest.param(case, marks=[] if case in FIRST_PER_OP or case.channels == 64 else [pytest.mark.exhaustive])


@pytest.fixture(autouse=True)
def _speed_up_interpreter(monkeypatch):
    """Patch triton.language once per launch. The interpreter does so for each helper call, which dominates its time."""
    if not gpu.INTERPRETED:
        return
    from triton.runtime import interpreter

    patch, launch, patched = interpreter._patch_lang, interpreter.GridExecutor.__call__, {}

    def patch_once(function):
        if function.__module__ not in patched:
            patched[function.__module__] = patch(function)
        return patched[function.__module__]

    monkeypatch.setattr(interpreter, "_patch_lang", patch_once)
    monkeypatch.setattr(interpreter.GridExecutor, "__call__", lambda *args: patched.clear() or launch(*args))


@pytest.fixture
def device():
    """Where the GPU kernels run. Without a GPU, test_interpreter.py runs these tests again on the CPU."""
    if not gpu.INTERPRETED and not torch.cuda.is_available():
        pytest.skip("needs a GPU or TRITON_INTERPRET=1")
    return torch.device("cpu" if gpu.INTERPRETED else "cuda")


@pytest.fixture
def cuda_device(device):
    if gpu.INTERPRETED:
        pytest.skip("needs a GPU")
    return device


@pytest.fixture(autouse=True)
def set_tf32(monkeypatch):
    """TF32 is off, on both sides, unless a test turns it on."""

    def set_allow_tf32(allowed):
        monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", allowed)

    set_allow_tf32(False)
    return set_allow_tf32


@pytest.fixture
def skip_validation(device, monkeypatch):
    """Run the Triton kernels unvalidated and on NaN-filled memory, so that the test's own comparison judges them."""
    launch = kernel_sets.TritonKernelSet.launch

    def launch_on_nan(kernel_set, signature, tensors, options, out):
        launch(kernel_set, signature, tensors, options, out.fill_(torch.nan))

    monkeypatch.setattr(kernel_sets.TritonKernelSet, "launch", launch_on_nan)
    monkeypatch.setattr(kernel_sets.CudaKernelSet, "get_unavailable_reason", lambda *_: "the test is of Triton")
    monkeypatch.setattr(kernel_validation, "validate_once", lambda *_: True)
    monkeypatch.setattr(
        "sr_kernels.runtime.triton_backward.allocate_workspace",
        lambda x, program: torch.full((len(x), program.workspace_size), torch.nan, device=x.device),
    )
