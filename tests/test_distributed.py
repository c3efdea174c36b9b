import pytest
import torch

from sr_kernels import distributed

RENDEZVOUS = {"WORLD_SIZE": "2", "RANK": "1", "MASTER_ADDR": "localhost", "MASTER_PORT": "29500"}


@pytest.fixture
def select_device(monkeypatch):
    """Return a function that gives a rank's device, with the process group and the GPUs mocked."""
    for name, value in (("init_process_group", None), ("destroy_process_group", None), ("get_rank", 1)):
        monkeypatch.setattr(distributed.dist, name, lambda *_, value=value, **__: value)
    monkeypatch.setattr(distributed.dist, "get_world_size", lambda: 2)
    monkeypatch.setattr(torch.cuda, "set_device", lambda _: None)

    def run_init(environment, device, gpu_count):
        for name in (*RENDEZVOUS, "LOCAL_RANK"):
            monkeypatch.setenv(name, environment.get(name, ""))
        monkeypatch.setattr(torch.cuda, "device_count", lambda: gpu_count)
        with distributed.init_distributed(torch.device(device)) as context:
            return str(context.device)

    return run_init


@pytest.mark.parametrize(
    ("environment", "device", "gpu_count", "expected"),
    [
        ({}, "cuda", 4, "cuda"),
        (RENDEZVOUS, "cpu", 0, "cpu"),
        (RENDEZVOUS, "cuda", 1, "cuda:0"),
        (RENDEZVOUS, "cuda:2", 4, "cuda:2"),
        (RENDEZVOUS | {"LOCAL_RANK": "3"}, "cuda", 4, "cuda:3"),
    ],
)
def test_rank_selects_device(select_device, environment, device, gpu_count, expected):
    assert select_device(environment, device, gpu_count) == expected


@pytest.mark.parametrize(
    ("environment", "message"),
    [
        ({"WORLD_SIZE": "2"}, "has no RANK, MASTER_ADDR, MASTER_PORT; launch with torchrun, or unset WORLD_SIZE"),
        ({"WORLD_SIZE": "two"}, "WORLD_SIZE must be a non-negative integer"),
        (RENDEZVOUS, "without LOCAL_RANK, and 4 GPUs are visible"),
        (RENDEZVOUS | {"LOCAL_RANK": "4"}, "LOCAL_RANK is 4, but the number of visible GPUs is 4"),
    ],
)
def test_invalid_environment_is_rejected(select_device, environment, message):
    with pytest.raises(ValueError, match=message):
        select_device(environment, "cuda", 4)
