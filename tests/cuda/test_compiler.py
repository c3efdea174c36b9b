"""NVRTC and the disk cache. None of it needs a GPU."""

import shutil
import subprocess
import sys
import threading
from pathlib import Path
from unittest import mock

import pytest

from sr_kernels.runtime.cuda import cache, compiler
from sr_kernels.runtime.cuda.sources import create_kernel

from .small_kernels import BODY_LINE, write_kernel

KERNEL = create_kernel("small", {"ELEMENT": "Float16"})
BODY = "out[thread] = x[thread];"

compile_from_disk = compiler.compile_kernel.__wrapped__  # bypasses the cache in memory


@pytest.fixture(autouse=True)
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("SR_KERNELS_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def run_nvrtc():
    with mock.patch.object(compiler, "_run_nvrtc", wraps=compiler._run_nvrtc) as spy:
        yield spy


@pytest.fixture
def directory(tmp_path):
    return write_kernel(tmp_path, BODY)


def test_a_second_compilation_reads_the_cache(directory, run_nvrtc, tmp_path):
    cubin = compile_from_disk(KERNEL, "sm_86", (), directory)
    assert cubin.startswith(b"\x7fELF")
    assert compile_from_disk(KERNEL, "sm_86", (), shutil.copytree(directory, tmp_path / "moved")) == cubin
    assert run_nvrtc.call_count == 1


def test_each_input_is_in_the_key(directory, run_nvrtc, tmp_path, monkeypatch):
    edited_directory = shutil.copytree(directory, tmp_path / "edited")
    with (edited_directory / "primitives/types.cuh").open("a") as header:
        header.write("// edited\n")
    compile_from_disk(KERNEL, "sm_86", (), directory)
    compile_from_disk(KERNEL, "sm_89", (), directory)
    compile_from_disk(KERNEL, "sm_86", (), edited_directory)
    compile_from_disk(create_kernel("small", {"ELEMENT": "BFloat16"}), "sm_86", (), directory)
    offsets = [compiler.read_exports(KERNEL, (name,), directory)["field_offset_0"] for name in ("x", "out")]
    monkeypatch.setattr("sr_kernels.constants.LAYER_NORM_EPS", 0.5)
    compile_from_disk(KERNEL, "sm_86", (), directory)
    monkeypatch.setattr(compiler, "get_nvrtc_version", lambda: (99, 0))
    compile_from_disk(KERNEL, "sm_86", (), directory)
    assert offsets == [0, 8]
    assert run_nvrtc.call_count == 8


@pytest.mark.parametrize(
    "corrupt",
    [lambda entry: b"", lambda entry: entry[:-1], lambda entry: entry[:40] + b"?" + entry[41:]],
    ids=["empty", "truncated", "changed"],
)
def test_a_corrupt_entry_is_replaced(cache_directory, corrupt):
    create = mock.Mock(return_value=b"the contents of an entry")
    cache.load_or_create("key", create)
    path = cache_directory / "key"
    path.write_bytes(corrupt(path.read_bytes()))
    assert [cache.load_or_create("key", create) for _ in range(2)] == [create.return_value] * 2
    assert create.call_count == 2


def test_an_entry_under_another_key_is_ignored(cache_directory):
    cache.load_or_create("first", lambda: b"1")
    (cache_directory / "first").rename(cache_directory / "second")
    assert cache.load_or_create("second", lambda: b"2") == b"2"


def test_a_read_only_cache_is_read_and_not_written(cache_directory):
    cache.load_or_create("old", lambda: b"stored")
    with mock.patch.object(Path, "write_bytes", side_effect=PermissionError):  # root would ignore a file mode
        assert [cache.load_or_create(key, lambda: b"created") for key in ("old", "new")] == [b"stored", b"created"]
    assert [path.name for path in cache_directory.iterdir()] == ["old"]


def test_an_unusable_cache_is_harmless(cache_directory, monkeypatch):
    (cache_directory / "key").mkdir(parents=True)
    assert cache.load_or_create("key", lambda: b"1") == b"1"
    assert [path.name for path in cache_directory.iterdir()] == ["key"]
    monkeypatch.setenv("SR_KERNELS_CACHE_DIR", f"{__file__}/cache")
    assert cache.load_or_create("key", lambda: b"2") == b"2"
    for variable in ("SR_KERNELS_CACHE_DIR", "XDG_CACHE_HOME"):
        monkeypatch.delenv(variable, raising=False)
    with mock.patch.object(Path, "home", side_effect=RuntimeError):
        assert cache.load_or_create("key", lambda: b"3") == b"3"


def test_the_default_directory_is_the_users_cache(tmp_path, monkeypatch):
    monkeypatch.delenv("SR_KERNELS_CACHE_DIR")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert cache.get_cache_directory() == tmp_path / "sr_kernels"


FILL_CACHE = """
import runpy, sys
load_or_create = runpy.run_path(sys.argv[1])["load_or_create"]
print(flush=True), input()
for index in range(100):
    contents = bytes([index]) * 100_000
    assert load_or_create(f"key{index}", lambda: contents) == contents
"""


def test_two_processes_fill_the_cache_at_once(cache_directory):
    command = [sys.executable, "-c", FILL_CACHE, cache.__file__]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, **pipes) as first, subprocess.Popen(command, **pipes) as second:
        for process in (first, second):
            process.stdout.readline()
        for process in (first, second):
            process.stdin.write(b"\n")
            process.stdin.flush()
        assert [first.wait(60), second.wait(60)] == [0, 0]
    assert len(list(cache_directory.iterdir())) == 100
    assert all(cache.load_or_create(f"key{index}", pytest.fail)[0] == index for index in range(100))


def test_distinct_kernels_compile_in_parallel(directory, run_nvrtc):
    kernels = [create_kernel("small", {"ELEMENT": "Float16", "INDEX": index}) for index in (0, 1, 2, 0)]
    barrier = threading.Barrier(3, timeout=30)

    def wait_for_other_threads(*arguments):
        barrier.wait()
        return mock.DEFAULT

    run_nvrtc.side_effect = wait_for_other_threads
    assert list(compiler.compile_kernels(kernels, "sm_80", directory)) == kernels[:3]
    assert run_nvrtc.call_count == 3


def test_a_compile_error_gives_the_first_error_and_is_not_cached(tmp_path, cache_directory):
    directory = write_kernel(tmp_path, "1 / 0; first_undeclared = 1; second_undeclared = 2;")
    with pytest.raises(compiler.CompilationError) as error:
        compiler.compile_kernel(KERNEL, "sm_80", (), directory)
    assert str(error.value).endswith(f'ops/small.cu({BODY_LINE}): error: identifier "first_undeclared" is undefined')
    assert "warning" in error.value.log
    assert not cache_directory.exists()


def test_a_gpu_newer_than_nvrtc_gets_ptx(directory):
    assert compiler.select_architecture(86) == "sm_86"
    architecture = compiler.select_architecture(990)
    ptx = compiler.compile_kernel(KERNEL, architecture, (), directory)
    assert f".target {architecture.replace('compute', 'sm')}".encode() in ptx
    assert ptx.endswith(b"\0")


def test_resources_show_a_stack_frame_and_spills(tmp_path, directory):
    resources = compiler.measure_resources(KERNEL, "sm_90", directory)
    assert 0 < resources.register_count < 32
    assert resources[1:] == (0, 0, 512)
    body = """float values[100];
        UNROLL(index, 100) values[index] = x[index * 1024 + thread];
        sync_block();
        UNROLL(index, 100) out[index * 1024 + thread] = values[index];"""
    resources = compiler.measure_resources(KERNEL, "sm_90", write_kernel(tmp_path, body, thread_count=1024))
    assert resources.register_count <= 64
    assert resources.spill_bytes > resources.stack_bytes >= 4 * (100 - 64)
