from types import SimpleNamespace

import psutil
import pytest
import torch

from sr_kernels.inference import free_memory

AVAILABLE_BYTES = 10**6
# The file system type, the line of /proc/self/cgroup, the two files, the prefix in memory.stat, and "no limit".
CGROUP_V1 = ("cgroup", "4:cpu,memory:", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_", 2**63 - 4096)
CGROUP_V2 = ("cgroup2", "0::", "memory.max", "memory.current", "", "max")


@pytest.fixture(autouse=True)
def _proc_directory(tmp_path, monkeypatch):
    monkeypatch.setattr(free_memory, "_PROC_DIRECTORY", tmp_path)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=AVAILABLE_BYTES))


@pytest.mark.parametrize("version", [CGROUP_V1, CGROUP_V2], ids=["v1", "v2"])
@pytest.mark.parametrize("mounted_root", ["", "/docker/1234"])
@pytest.mark.parametrize("limited_cgroup", ["", "slurm/job", "slurm/job/step", None])
def test_limit_of_any_enclosing_cgroup_applies(tmp_path, monkeypatch, version, mounted_root, limited_cgroup):
    file_system, membership, limit_file, usage_file, key_prefix, no_limit = version
    mount_point = tmp_path / "mount"
    (tmp_path / "cgroup").write_text(f"5:pids:/other\n{membership}{mounted_root}/slurm/job/step\n")
    (tmp_path / "mountinfo").write_text(
        "20 1 8:1 / / rw - ext4 /dev/sda1 rw\n"
        f"30 20 0:26 {mounted_root or '/'} {mount_point} rw shared:4 - {file_system} cgroup rw\n"
    )
    for cgroup in ("", "other", "slurm", "slurm/job", "slurm/job/step"):
        (directory := mount_point / cgroup).mkdir()
        limit = {limited_cgroup: 9000, "other": 1}.get(cgroup, no_limit)
        (directory / limit_file).write_text(f"{limit}\n")
        (directory / usage_file).write_text("5000\n")
        (directory / "memory.stat").write_text(
            f"anon 4700\n{key_prefix}active_file 100\n{key_prefix}inactive_file 200\n"
        )
    expected = AVAILABLE_BYTES if limited_cgroup is None else 9000 - 4700
    assert free_memory.get_free_bytes(torch.device("cpu")) == expected
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "4")
    assert free_memory.get_free_bytes(torch.device("cpu")) == expected // 4


def test_system_without_cgroups():
    assert free_memory.get_free_bytes(torch.device("cpu")) == AVAILABLE_BYTES
