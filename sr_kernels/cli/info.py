"""`sr-kernels info`."""

import platform
import warnings
from argparse import Namespace

import torch

from .. import __version__, nn
from ..benchmarking import get_processor_name
from ..models import EIMDN, FECAN, IMDN
from ..models.hfem import HFEM
from ..models.registry import list_models, list_pretrained
from ..runtime import cpu_extension, gpu, kernel_validation
from .messages import print_message
from .options import choose_device


def run(arguments: Namespace) -> int:
    device = choose_device(arguments.device)
    gpus = [torch.cuda.get_device_name(index) for index in range(torch.cuda.device_count())]
    facts = {
        "sr_kernels": __version__,
        "torch": torch.__version__,
        "python": f"{platform.python_version()} on {platform.system()} {platform.machine()}",
        "processor": f"{get_processor_name()}, {torch.get_num_threads()} threads",
        "gpus": ", ".join(gpus) or "none",
        "device": device,
        **_describe_backend(device),
        "models": ", ".join(list_models()),
        "weights": ", ".join(list_pretrained()),
    }
    for name, value in facts.items():
        print_message(f"{name:<11} {value}")
    return 0


def _describe_backend(device: torch.device) -> dict[str, str]:
    if device.type == "cpu":
        return {"backend": _describe_cpu_backend()}
    if reason := gpu.get_unsupported_reason(torch.empty(0, device=device)):
        return {"backend": _describe_reference(reason)}
    return {
        "float32": _describe_gpu_backend(device, torch.float32),
        "float16": _describe_gpu_backend(device, torch.float16),
    }


def _describe_reference(reason: str) -> str:
    return f"reference (eager PyTorch), because {reason}"


def _describe_cpu_backend() -> str:
    if cpu_extension.UNAVAILABLE_REASON:
        return _describe_reference(cpu_extension.UNAVAILABLE_REASON)
    threads = "torch's OpenMP threads" if cpu_extension.OPENMP_ENTRY else "threads of their own"
    supported = ", ".join(cpu_extension.SUPPORTED_INSTRUCTION_SETS)
    return f"cpu: fused {cpu_extension.INSTRUCTION_SET} kernels for float32, on {threads} (this CPU runs {supported})"


def _describe_gpu_backend(device: torch.device, dtype: torch.dtype) -> str:
    """Run the networks and layers in `dtype`, and report the results of first-use validation."""
    if reason := gpu.get_unavailable_reason(torch.empty(0, device=device, dtype=dtype)):
        return _describe_reference(reason)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        _run_networks_and_layers(device, dtype)
    results = {
        key: failure for key, failure in kernel_validation.validation_cache.items() if key.compute_dtype == dtype
    }
    notes = []
    for language in sorted({key.language for key in results}):
        if names := {key.op_name for key, failure in results.items() if key.language == language and not failure}:
            notes.append(f"{language} kernels passed validation for {', '.join(sorted(names))}")
    notes += dict.fromkeys(filter(None, results.values()))
    if reason := gpu.get_triton_unavailable_reason(device):
        notes.append(f"other ops and gradients run the reference, because {reason}")
    if dtype != torch.float32 and (reason := gpu.get_cuda_unavailable_reason(device, dtype)):
        notes.append(f"Triton replaces the faster CUDA kernels, because {reason}")
    return f"gpu: {'; '.join(notes)}"


@torch.no_grad()
def _run_networks_and_layers(device: torch.device, dtype: torch.dtype) -> None:
    channels, groups = 42, 3
    image, features = (torch.zeros(1, count, 16, 64, device=device, dtype=dtype) for count in (3, channels))
    fecan, block = FECAN(channels=channels, blocks=1, groups=groups), HFEM(channels, groups)
    for network in (fecan, EIMDN(middle_blocks=1, deep_blocks=1), IMDN(blocks=1)):
        network.to(device, dtype)(image)
    with fecan.blocks[0].register_forward_hook(lambda *_: None):  # so that it runs op by op
        fecan(image)
    for layer in (
        nn.LSKA(channels, 7, 9, 4),
        nn.ShuffleAttention(channels, groups),
        nn.GatedFFN(channels),
        nn.GhostConv(channels, channels),
        nn.CoordinateAttention(channels),
    ):
        layer.to(device, dtype)(features)
    block.to(device, dtype)
    block.forward_strip(features, block.compute_row_statistics(features))
