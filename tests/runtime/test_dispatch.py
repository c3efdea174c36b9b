import os
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import sr_kernels as srk
from sr_kernels.runtime import cpu_extension, dispatch

from ..conftest import ROOT, require_programs

X = torch.ones(1, 2, 3, 3)


def test_auto_takes_the_kernels_and_reference_does_not(launches):
    layer = srk.nn.GatedFFN(2)
    with srk.use_backend("reference"):
        layer(X)
        assert launches == []
    layer(X)
    assert launches == ["gated_ffn"]


@pytest.mark.parametrize("target", [torch.float64, torch.float16, torch.bfloat16, "meta"])
def test_other_tensors_take_the_reference_unless_kernels_are_forced(target, launches):
    layer, x = srk.nn.GatedFFN(2).to(target), X.to(target)
    assert (layer(x).dtype, layer(x).device, launches) == (x.dtype, x.device, [])
    if not x.is_meta:
        actual = layer(x)
        with srk.use_backend("reference"):
            assert torch.equal(actual, layer(x))
    with srk.use_backend("cpu"), pytest.raises(RuntimeError, match="take float32 CPU tensors"):
        layer(x)


def test_the_gpu_backend_rejects_cpu_tensors():
    with srk.use_backend("gpu"), pytest.raises(RuntimeError, match="CUDA tensors"):
        srk.nn.GatedFFN(2)(X)


def test_an_unknown_backend_is_rejected():
    with pytest.raises(ValueError, match="auto, reference, cpu, gpu"), srk.use_backend("fast"):
        pass


def test_use_backend_is_thread_local_and_restored_on_exit(kernels):
    with pytest.raises(KeyError), srk.use_backend("reference"):
        raise KeyError
    assert dispatch.select_backend(X) == "cpu"
    with srk.use_backend("reference"), ThreadPoolExecutor(1) as pool:
        assert pool.submit(dispatch.select_backend, X).result() == "cpu"


def test_missing_kernels_give_one_warning_with_the_cause(monkeypatch):
    monkeypatch.setattr(cpu_extension, "UNAVAILABLE_REASON", "this x86 CPU lacks AVX2 and FMA")
    monkeypatch.setattr(dispatch, "_issued_warnings", set())
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        srk.models.FECAN(blocks=1)(torch.rand(1, 3, 4, 4))
    assert ["lacks AVX2" in str(warning.message) for warning in caught] == [True]


def test_the_environment_chooses_among_the_instruction_sets_of_this_cpu(kernels):
    def run_with_instruction_set(name):
        command = [sys.executable, "-c", "from sr_kernels.runtime import cpu_extension as c; print(c.INSTRUCTION_SET)"]
        return subprocess.run(command, env=os.environ | {"SR_KERNELS_ISA": name}, capture_output=True, text=True)

    narrowest = cpu_extension.SUPPORTED_INSTRUCTION_SETS[-1]
    assert run_with_instruction_set(narrowest).stdout.strip() == narrowest
    assert "this CPU runs only" in run_with_instruction_set("sse2").stderr


@pytest.mark.skipif(sys.platform != "linux", reason="counts threads in /proc")
def test_the_kernels_borrow_torchs_threads(kernels, set_threads):
    set_threads(2)
    assert cpu_extension.OPENMP_ENTRY
    layer, x = srk.nn.GatedFFN(6), torch.rand(2, 6, 200, 200)
    x.exp()
    before = set(os.listdir("/proc/self/task"))  # noqa: PTH208
    layer(x)
    assert set(os.listdir("/proc/self/task")) <= before  # noqa: PTH208


@pytest.mark.skipif(sys.platform != "linux", reason="uses LD_PRELOAD")
def test_the_kernels_and_torch_share_a_preloaded_openmp_runtime(kernels, tmp_path):
    require_programs("cc")
    source = (
        "int region_count;"
        "void GOMP_parallel(void (*body)(void*), void* data, unsigned n, unsigned flags)"
        "{ ++region_count; body(data); }"
    )
    library = tmp_path / "libstub_openmp.so"
    subprocess.run(["cc", "-shared", "-fPIC", "-xc", "-", "-o", library], input=source, text=True, check=True)
    code = """
import ctypes, torch, sr_kernels as srk
torch.set_num_threads(2)
layer, x = srk.nn.GatedFFN(6), torch.rand(2, 6, 200, 200)
region_count = ctypes.c_int.in_dll(ctypes.CDLL(None), "region_count")
for function in (torch.neg, layer):
    region_count.value = 0
    function(x)
    print(region_count.value > 0)
"""
    environment = os.environ | {"LD_PRELOAD": str(library)}
    output = subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, env=environment, text=True)
    assert output.split() == ["True", "True"]


def test_without_openmp_the_result_is_the_same(kernels, monkeypatch, set_threads):
    set_threads(3)
    layer, x = srk.nn.GatedFFN(6), torch.rand(2, 6, 40, 40)
    expected = layer(x)
    monkeypatch.setattr(cpu_extension, "OPENMP_ENTRY", 0)
    assert torch.equal(layer(x), expected)
