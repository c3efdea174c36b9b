"""The process group of a torchrun launch, or a single process."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import TypeVar

import torch
import torch.distributed as dist
from torch import Tensor, nn

T = TypeVar("T")


@dataclass(frozen=True)
class DistributedContext:
    device: torch.device
    rank: int = 0
    world_size: int = 1

    @property
    def is_main_process(self) -> bool:
        """Whether this is rank 0, which validates, logs and writes the run's files."""
        return self.rank == 0

    @property
    def shard(self) -> slice:
        """The indices of a sequence that this rank processes."""
        return slice(self.rank, None, self.world_size)

    def broadcast_object(self, value: T) -> T:
        values = [value]
        if self.world_size > 1:
            dist.broadcast_object_list(values)
        return values[0]

    def all_reduce_mean(self, value: Tensor) -> float:
        total = value.detach().clone()
        if self.world_size > 1:
            dist.all_reduce(total)
        return total.item() / self.world_size

    def barrier(self) -> None:
        if self.world_size > 1:
            dist.barrier()

    def wrap_module(self, module: nn.Module) -> nn.Module:
        if self.world_size == 1:
            return module
        if self.device.type == "cuda":
            module = nn.SyncBatchNorm.convert_sync_batchnorm(module)
        return nn.parallel.DistributedDataParallel(module)


def get_local_world_size() -> int:
    """Return the number of ranks that torchrun started on this node, or 1."""
    return max(1, _read_integer_variable("LOCAL_WORLD_SIZE") or 1)


@contextmanager
def init_distributed(device: torch.device) -> Iterator[DistributedContext]:
    world_size = _read_integer_variable("WORLD_SIZE") or 1
    if world_size == 1:
        yield DistributedContext(device)
        return
    if missing := [name for name in ("RANK", "MASTER_ADDR", "MASTER_PORT") if not os.environ.get(name)]:
        raise ValueError(
            f"WORLD_SIZE is {world_size}, but the environment has no {', '.join(missing)}; "
            "launch with torchrun, or unset WORLD_SIZE to run one process"
        )
    if device.type == "cuda":
        device = _select_local_gpu(device)
        torch.cuda.set_device(device)
    # The timeout covers a rank decoding its shard of the dataset, and rank 0 validating.
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo", timeout=timedelta(hours=2))
    yield DistributedContext(device, dist.get_rank(), dist.get_world_size())
    # Skipped after an exception, when it could deadlock. The process then exits, and torchrun stops the other ranks.
    dist.destroy_process_group()


def _select_local_gpu(device: torch.device) -> torch.device:
    """Return the GPU of LOCAL_RANK. A launcher that does not set it must expose one GPU, or give `device` an index."""
    local_rank, gpu_count = _read_integer_variable("LOCAL_RANK"), torch.cuda.device_count()
    if local_rank is None:
        if device.index is None and gpu_count > 1:
            raise ValueError(
                f"WORLD_SIZE is set without LOCAL_RANK, and {gpu_count} GPUs are visible; "
                "launch with torchrun, set LOCAL_RANK, or pass --device cuda:N"
            )
        return torch.device("cuda", device.index or 0)
    if local_rank >= gpu_count:
        raise ValueError(f"LOCAL_RANK is {local_rank}, but the number of visible GPUs is {gpu_count}")
    return torch.device("cuda", local_rank)


def _read_integer_variable(name: str) -> int | None:
    text = os.environ.get(name, "").strip()
    if text and not text.isdecimal():
        raise ValueError(f"the environment variable {name} must be a non-negative integer, but is {text!r}")
    return int(text) if text else None
