"""How much memory the process can still allocate, under the limits of its cgroups and of `ulimit`."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import psutil
import torch

from ..distributed import get_local_world_size

_PROC_DIRECTORY = Path("/proc/self")


class _CgroupInterface(NamedTuple):
    controller: str  # as /proc/self/cgroup lists it
    limit_file: str
    usage_file: str
    page_cache_keys: tuple[str, str]  # in memory.stat


_INTERFACE_BY_FILE_SYSTEM = {
    "cgroup": _CgroupInterface(
        "memory", "memory.limit_in_bytes", "memory.usage_in_bytes", ("total_active_file", "total_inactive_file")
    ),
    "cgroup2": _CgroupInterface("", "memory.max", "memory.current", ("active_file", "inactive_file")),
}


def get_free_bytes(device: torch.device) -> int:
    """Return how many more bytes this process can allocate on `device`."""
    if device.type == "cuda":
        cached_bytes = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return torch.cuda.mem_get_info(device)[0] + cached_bytes
    # The ranks of a node share its memory and their cgroups, but each has resource limits of its own.
    shared_bytes = min([psutil.virtual_memory().available, *_iter_cgroup_free_bytes()])
    return max(0, min([shared_bytes // get_local_world_size(), *_iter_rlimit_free_bytes()]))


def _iter_rlimit_free_bytes() -> Iterator[int]:
    """Yield the bytes left under `ulimit -v` and `ulimit -d`. macOS does not enforce them, and Windows has neither."""
    if psutil.LINUX:
        process = psutil.Process()
        usage = process.memory_info()
        for resource, used_bytes in ((psutil.RLIMIT_AS, usage.vms), (psutil.RLIMIT_DATA, usage.data)):
            if (limit := process.rlimit(resource)[0]) != psutil.RLIM_INFINITY:
                yield limit - used_bytes


def _iter_cgroup_free_bytes() -> Iterator[int]:
    """Yield the bytes left in each cgroup that has a limit. The page cache counts as free, since it is reclaimable."""
    for directory, interface in _iter_cgroup_directories():
        with suppress(OSError, ValueError):  # without a limit, the file is missing or contains "max"
            free_bytes = int((directory / interface.limit_file).read_text())
            free_bytes -= int((directory / interface.usage_file).read_text())
            with suppress(FileNotFoundError):  # gVisor has no memory.stat
                statistics = map(str.split, (directory / "memory.stat").read_text().splitlines())
                free_bytes += sum(int(value) for key, value in statistics if key in interface.page_cache_keys)
            yield free_bytes


def _iter_cgroup_directories() -> Iterator[tuple[Path, _CgroupInterface]]:
    """Yield the process's memory cgroup and its ancestors. Slurm, for example, sets the limit on an ancestor."""
    try:
        memberships, mounts = (
            os.fsdecode((_PROC_DIRECTORY / name).read_bytes()).splitlines() for name in ("cgroup", "mountinfo")
        )
    except OSError:  # not Linux
        return
    cgroup_by_controller = {
        controller: PurePosixPath(cgroup)
        for _, controllers, cgroup in (line.split(":", 2) for line in memberships)
        for controller in controllers.split(",")
    }
    for mount in mounts:
        mount_fields, _, file_system_fields = (text.split(" ") for text in mount.partition(" - "))
        interface = _INTERFACE_BY_FILE_SYSTEM.get(file_system_fields[0])
        if interface and (cgroup := cgroup_by_controller.get(interface.controller)):
            # A container may mount only its own subtree of the hierarchy.
            root, mount_point = mount_fields[3:5]
            relative_path = cgroup.relative_to(root) if cgroup.is_relative_to(root) else PurePosixPath()
            for ancestor in (relative_path, *relative_path.parents):
                yield Path(mount_point, ancestor), interface
