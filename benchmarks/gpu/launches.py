"""`python -m benchmarks.gpu.launches` writes benchmarks/results/gpu-launches.json and its page. It needs no GPU."""

import copy
import re
from importlib.metadata import version
from unittest import mock

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import sr_kernels as srk
from sr_kernels.benchmarking import create_runner, get_processor_name
from sr_kernels.models.hfem import HFEM
from sr_kernels.runtime import torch_private
from sr_kernels.runtime.cuda.compiler import get_nvrtc_version
from tests.cuda_emulator import emulate_cuda

from ..layers import FECAN_CHANNELS, OPS, build_case
from ..results_file import ResultsFile
from ..revision import ROOT
from .cuda_counts import HEIGHT, WIDTH, count_block, describe_resources, record_model, summarize_block
from .host_time import measure_first_call_seconds, measure_host_seconds
from .recording import record_launches

PATH = ROOT / "benchmarks/results/gpu-launches.json"


class OperatorTraffic(TorchDispatchMode):
    """Collects the bytes that each ATen operator reads and writes."""

    def __init__(self):
        super().__init__()
        self.byte_counts = []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        result = operator(*args, **(kwargs or {}))
        if not operator.is_view and not re.search("view|empty|promote_types", operator.name()):
            self.byte_counts.append(sum(t.nbytes for t in tree_leaves((args, result)) if torch.is_tensor(t)))
        return result


def count_case(name):
    module, inputs = build_case(name, 1, 2, 2)
    large = copy.deepcopy(module).to("meta", torch.float16)
    large_inputs = [torch.empty(*x.shape[:2], 333, 500, device="meta", dtype=torch.float16) for x in inputs]
    with OperatorTraffic() as eager:
        create_runner(large, large_inputs, "reference")()
    with (
        mock.patch.object(torch_private, "has_dispatch_mode", return_value=False),  # or the references would run
        mock.patch("torch.is_autocast_enabled", return_value=False),  # it rejects the meta device
        record_launches(allow_cuda=True) as triton_launches,
        emulate_cuda() as cuda_launches,
        OperatorTraffic() as aten,
    ):
        large(*large_inputs)
    byte_counts = [launch.count_bytes_moved() for launch in triton_launches] + aten.byte_counts
    byte_counts += [launch.bytes for launch in cuda_launches]
    return {
        "case": name,
        "launch_count": len(byte_counts),
        "cuda_launch_count": len(cuda_launches),
        "eager_operator_count": len(eager.byte_counts),
        "moved_megabytes": sum(byte_counts) / 1e6,
        "eager_moved_megabytes": sum(eager.byte_counts) / 1e6,
        "host_ms": 1e3 * measure_host_seconds(module, inputs),
    }


def count_network(name):
    """Return the model's row, and one for each of its kernels."""
    launches, block = record_model(name, (HEIGHT, WIDTH)), count_block(name)
    row = {"case": name, "launch_count": len(launches), **summarize_block(block)}
    row["host_ms"] = 1e3 * measure_host_seconds(*build_case(name, 1, 180, 320))
    row["first_call_seconds"] = measure_first_call_seconds(name)
    kernel_rows = [
        {
            "case": name,
            "kernel": record.name,
            "moved_megabytes": record.bytes / 1e6,
            "instruction_count": instructions.total(),
            "shared_bytes": record.shared_bytes,
            "resources": describe_resources(record.kernel),
        }
        for record, instructions in block
    ]
    return row, kernel_rows


def count_triton_block():
    with torch.device("meta"):
        block, x = HFEM(FECAN_CHANNELS, 3), torch.empty(1, FECAN_CHANNELS, HEIGHT, WIDTH)
    with record_launches() as launches:
        block(x)
    for index, launch in enumerate(launches):
        usages = {f"sm_{capability}": launch.get_resource_usage(capability) for capability in (86, 90, 120)}
        yield {
            "case": f"launch {index + 1}",
            "kernel": launch.name,
            "moved_megabytes": launch.count_bytes_moved() / 1e6,
            "shared_bytes": max(usage.shared_bytes for usage in usages.values()),
            "resources": {name: f"{usage.registers} / {usage.spilled_bytes}" for name, usage in usages.items()},
        }


def main():
    nvrtc_version = ".".join(map(str, get_nvrtc_version()))
    environment = (
        f"{get_processor_name()}; torch {torch.__version__}, NVRTC {nvrtc_version}, Triton {version('triton')}"
    )
    results = ResultsFile(None, "counts", "GPU launches", environment)
    results.path = PATH
    results.results["notes"] = "No GPU ran these. Only the host's times are timings."
    for name in ("fecan-tiny", "fecan-light", "fecan"):
        row, kernel_rows = count_network(name)
        results.add_rows("cuda_networks", row)
        results.add_rows("cuda_block", *kernel_rows)
    results.add_rows("launches_by_case", *map(count_case, (*OPS, *srk.list_models())))
    results.add_rows("triton_block", *count_triton_block())


if __name__ == "__main__":
    main()
