"""The launch path from tensors to cuLaunchKernel, against a stub driver."""

import ctypes
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest
import torch

from sr_kernels.runtime import cuda
from sr_kernels.runtime.cuda import compiler, driver, launcher
from sr_kernels.runtime.cuda.signature import describe_call

from ..cuda_host.stub_driver import use_stub_driver
from .small_kernels import write_kernel

pytestmark = pytest.mark.simulated_gpu

STREAM = 0x7F12_3456_789A  # wider than a C int
SHARED_BYTES = 64 * 1024  # above the 48 KB that need no attribute
CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES = 701


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    return write_kernel(tmp_path_factory.mktemp("sources"), "out[thread] = x[thread];", 96, SHARED_BYTES)


@pytest.fixture
def stub(directory):
    with use_stub_driver(get_stream=lambda device: STREAM + (device.index or 0), source_directory=directory) as state:
        state.is_recording = True
        yield state


def build_plan(builder, tensors, options, out):
    """Three launches of two kernels. `options` is the value of `count`."""
    x, weight = tensors["x"], tensors["weight"].pointer
    first, second = builder.allocate(10), builder.allocate(10)
    for element, source, scratch in (
        ("Float16", x.pointer, first),
        ("BFloat16", weight.slice(4, 4), second),
        ("Float16", weight, 0),
    ):
        arguments = {"x": source, "out": out.pointer, "scratch": scratch, "count": options}
        builder.launch("small", {"ELEMENT": element}, (x.shape[-1], 65535, 2), arguments)


def launch_plan(x, weight=None, count=0, plan_function=build_plan):
    weight, out = torch.zeros(2) if weight is None else weight, torch.empty(1)
    cuda.launch(plan_function, ("x", "weight"), [x, weight], 1, count, out)
    return out


def get_current_context():
    context = ctypes.c_void_p()
    driver.load_library().cuCtxGetCurrent(ctypes.byref(context))
    return context.value


def test_the_driver_receives_each_calls_own_arguments(stub):
    calls = [(torch.zeros(7), torch.zeros(2)) for _ in range(2)]
    outputs = [launch_plan(x, weight, -(2**40)) for x, weight in calls]
    assert stub.launch_count == 6
    for index, ((x, weight), out) in enumerate(zip(calls, outputs, strict=True)):
        records = stub.records[3 * index : 3 * index + 3]
        workspace = records[0].words[2]
        assert workspace != 0
        assert [list(record.words) for record in records] == [
            [x.data_ptr(), out.data_ptr(), workspace, -(2**40)],
            [weight.data_ptr() + 4, out.data_ptr(), workspace + 256, -(2**40)],
            [weight.data_ptr(), out.data_ptr(), 0, -(2**40)],
        ]
        for record in records:
            assert (record.name, list(record.grid), list(record.block)) == (b"small_kernel", [7, 65535, 2], [96, 1, 1])
            assert (record.shared_bytes, record.stream, record.is_ptx) == (SHARED_BYTES, STREAM, False)
    assert get_current_context() is None


def test_a_plan_is_built_once_for_each_signature(stub):
    spy, storage, weight = mock.Mock(wraps=build_plan), torch.zeros(64), torch.zeros(3)
    distinct_calls = [
        (storage[:8], weight[:2], 0),
        (storage[:9], weight[:2], 0),  # shape
        (storage[:16:2], weight[:2], 0),  # strides
        (storage[1:9], weight[:2], 0),  # alignment
        (storage[:8].int(), weight[:2], 0),  # dtype
        (storage[:8], weight[:2].double(), 0),  # the parameters' dtype
        (storage[:8], weight[:2], 1),  # options
    ]
    for call in [*distinct_calls, *distinct_calls, (storage[4:12], weight[1:], 0)]:
        launch_plan(*call, plan_function=spy)
    assert spy.call_count == len(distinct_calls)


def test_new_sizes_load_nothing_and_the_plan_cache_is_bounded(stub):
    launch_plan(torch.zeros(1))
    with mock.patch.object(compiler, "_compile_cached", side_effect=AssertionError):
        for width in range(2, launcher.MAX_CACHED_PLANS + 10):
            launch_plan(torch.zeros(width))
    assert stub.module_count == 2
    assert launcher.get_cached_plans.cache_info().currsize == launcher.MAX_CACHED_PLANS


def test_each_device_has_its_own_context_modules_and_stream(stub):
    tensors = [torch.zeros(1), torch.zeros(2)]
    signature = describe_call(build_plan, ("x", "weight"), tensors, 1, 0, tensors[0])
    with driver.PrimaryContext(0):
        context = get_current_context()
        for index in (1, 0):
            launcher.load_plan(signature._replace(device=torch.device("cpu", index)), tensors).run(tensors, tensors[0])
            assert get_current_context() == context
    assert [(record.device, record.stream) for record in stub.records[:6:3]] == [(1, STREAM + 1), (0, STREAM)]
    assert stub.module_count == 4


def test_threads_without_a_context_share_a_plan(stub):
    inputs, barrier = [torch.zeros(1) for _ in range(4)], threading.Barrier(4, timeout=30)

    def launch_repeatedly(x):
        barrier.wait()
        for _ in range(200):
            cuda.launch(build_plan, ("x", "weight"), [x, torch.zeros(2)], 1, 0, x)

    with ThreadPoolExecutor(4) as executor:
        list(executor.map(launch_repeatedly, inputs))
    outputs = [record.words[1] for record in stub.records[: stub.launch_count]]
    assert [outputs.count(x.data_ptr()) for x in inputs] == [600] * 4
    assert outputs[::3] == outputs[1::3] == outputs[2::3] == [record.words[0] for record in stub.records[:2400:3]]
    assert stub.module_count == 2


def test_a_failed_launch_names_the_kernel_and_restores_the_context(stub):
    stub.launch_status = CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES
    with pytest.raises(RuntimeError, match=r"small_kernel failed with CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES \(701\)"):
        launch_plan(torch.zeros(1))
    assert get_current_context() is None
    stub.launch_status = 0
    launch_plan(torch.zeros(1))
    assert stub.launch_count == 3


def test_a_gpu_newer_than_nvrtc_loads_ptx(directory):
    with use_stub_driver(compute_capability=990, source_directory=directory) as stub:
        stub.is_recording = True
        launch_plan(torch.zeros(1))
    assert stub.records[0].is_ptx


@pytest.mark.parametrize(
    ("capability", "hip_version", "nvrtc_error", "expected"),
    [
        ((8, 0), None, None, None),
        ((7, 5), None, None, "the CUDA kernels need sm_80 or later, and cuda:1 is sm_75"),
        ((11, 0), "7.0", None, "the CUDA kernels do not run on ROCm"),
        ((9, 0), None, ImportError("no module"), "the CUDA kernels need the cuda-bindings package (no module)"),
        ((9, 0), None, RuntimeError("not found\ndetails"), "the CUDA kernels need the NVRTC library (not found)"),
    ],
)
def test_the_reason_why_a_device_is_unavailable(monkeypatch, capability, hip_version, nvrtc_error, expected):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: capability)
    monkeypatch.setattr(torch.version, "hip", hip_version)
    monkeypatch.setattr(compiler, "get_nvrtc_version", mock.Mock(side_effect=nvrtc_error))
    assert launcher.get_device_unavailable_reason.__wrapped__(torch.device("cuda", 1)) == expected


def test_importing_loads_neither_nvrtc_nor_the_driver():
    script = """
from sr_kernels.runtime.cuda import compiler, driver, sources
print(*(each.cache_info().misses for each in (compiler.get_nvrtc_version, driver.load_library, sources.read_sources)))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == ["0"] * 3
