"""Plans: named arguments against the compiler's struct layout, the workspace, and tensor layouts."""

import itertools

import pytest
import torch

from sr_kernels.runtime import cuda
from sr_kernels.runtime.cuda import PlanBuilder, Pointer, compiler
from sr_kernels.runtime.cuda.signature import describe_call

from ..cuda_host.compiler import load_kernel
from .small_kernels import write_sources

NESTED_SOURCE = """
#include "primitives/intrinsics.cuh"
struct Layer { const Element* weight; i64 sizes[2]; };
struct Arguments { float* out; Layer layers[2]; EXTRA_FIELD; };
EXPORT(negative, -3);
EXPORT(zero, 0);
EXPORT(slope_percent, int(LEAKY_RELU_NEGATIVE_SLOPE * 100 + 0.5f));
KERNEL(96, SHARED_BYTES) {}
"""
DEFINITIONS = {"ELEMENT": "Float16", "EXTRA_FIELD": "", "SHARED_BYTES": 99 * 1024}
POINTER = Pointer(0, 0, 64)
ARGUMENTS = {
    "layers[1].sizes[1]": 6,
    "layers[1].sizes[0]": -5,
    "layers[1].weight": 0,
    "out": POINTER,
    "layers[0].weight": POINTER.slice(8, 16),
    "layers[0].sizes[0]": 2,
    "layers[0].sizes[1]": 2**40,
}


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    return write_sources(tmp_path_factory.mktemp("sources"), nested=NESTED_SOURCE)


@pytest.fixture(params=["nvrtc", "host"])
def builder(request, directory):
    if request.param == "nvrtc":
        return PlanBuilder(lambda kernel, names: compiler.read_exports(kernel, names, directory))
    return PlanBuilder(lambda kernel, names: load_kernel(kernel, names, directory, False).exports)


def test_arguments_are_ordered_as_the_compiler_lays_them_out(builder):
    builder.launch("nested", DEFINITIONS, (3, 2), ARGUMENTS)
    builder.launch("nested", DEFINITIONS, (3, 0, 1), ARGUMENTS)
    (launch,) = builder.get_plan().launches
    assert launch.words == (POINTER, Pointer(0, 8, 16), 2, 2**40, 0, -5, 6)
    assert (launch.grid, launch.thread_count, launch.shared_bytes) == ((3, 2, 1), 96, 99 * 1024)


def test_constants_are_read_from_the_source(builder):
    constants = builder.get_constants("nested", DEFINITIONS, ARGUMENTS)
    assert [constants[name] for name in ("negative", "zero", "slope_percent", "thread_count")] == [-3, 0, 5, 96]


INVALID_LAUNCHES = {
    "missing": ({"EXTRA_FIELD": "i64 extra"}, {}, ValueError, r"byte offsets \[56\]"),
    "unknown": ({}, {"layers[0].bias": 0}, compiler.CompilationError, "bias"),
    "twice": ({}, {"layers[ 0].weight": 0}, ValueError, "overlaps another field"),
    "index too large": ({}, {"layers[2].weight": 0}, ValueError, "outside Arguments"),
    "4 bytes": ({"EXTRA_FIELD": "int extra"}, {"extra": 0}, compiler.CompilationError, "extra must have 8 bytes"),
    "int for a pointer": ({}, {"out": 1}, TypeError, "expected a Pointer for out"),
    "pointer for an int": ({}, {"layers[0].sizes[0]": POINTER}, TypeError, "expected an int for"),
    "float": ({}, {"layers[0].sizes[0]": 0.5}, TypeError, "expected an int for"),
    "shared memory": ({"SHARED_BYTES": 99 * 1024 + 1}, {}, ValueError, "shared_bytes <= 101376"),
    "struct size": ({"EXTRA_FIELD": "i64 extra[506]"}, {}, ValueError, "arguments_bytes <= 4096"),
}


@pytest.mark.parametrize(
    ("definitions", "arguments", "error", "message"), INVALID_LAUNCHES.values(), ids=INVALID_LAUNCHES
)
def test_an_invalid_launch_raises(builder, definitions, arguments, error, message):
    with pytest.raises(error, match=message):
        builder.launch("nested", DEFINITIONS | definitions, (1, 1, 1), ARGUMENTS | arguments)


@pytest.mark.parametrize("grid", [(2**31, 1, 1), (1, 65536, 1), (1, 1, 65536), (-1, 1, 1), (1, 1, 1, 1)], ids=str)
def test_a_grid_beyond_the_hardware_limit_raises(grid):
    with pytest.raises(ValueError, match="expected a grid of at most"):
        PlanBuilder(None).launch("nested", DEFINITIONS, grid, ARGUMENTS)


def test_allocations_are_aligned_and_disjoint():
    builder = PlanBuilder(None)
    assert [builder.allocate(byte_count).offset for byte_count in (1, 256, 257, 2**33, 5)][:4] == [0, 256, 512, 1024]
    assert builder.get_plan().workspace_bytes == 1024 + 2**33 + 5


@pytest.mark.parametrize(("offset", "byte_count"), [(-1, 1), (0, -1), (60, 5)])
def test_a_slice_stays_within_its_pointer(offset, byte_count):
    with pytest.raises(ValueError, match="exceed a pointer to 64 bytes"):
        POINTER.slice(offset, byte_count)


def get_specs(x, weight):
    specs = {}

    def build_plan(builder, tensors, options, out):
        specs.update(tensors)

    describe_call(build_plan, ["x", "weight"], [x, weight], 1, (), x).create_plan(PlanBuilder(None), [x, weight])
    return specs


def test_specs_describe_the_tensors():
    specs = get_specs(torch.zeros(2, 3, 4, 8).half()[..., 2:7], torch.zeros(5, 3, 2))
    assert specs["x"] == (Pointer(0, 0, 2 * (192 - 3)), (2, 3, 4, 5), (96, 32, 8, 1), torch.float16, 4)
    assert specs["weight"] == (Pointer(1, 0, 120), (5, 3, 2), (6, 2, 1), torch.float32, 4)


def create_view(shape, strides, offset=0):
    return torch.zeros(8192, dtype=torch.float16).as_strided(shape, strides, offset)


@pytest.mark.parametrize(
    ("shape", "strides", "offset", "expected"),
    [
        ((2, 42, 3, 8), (1152, 1, 384, 48), 0, (8, True, False)),
        ((2, 42, 3, 5), (630, 1, 210, 42), 0, (2, True, False)),
        ((2, 42, 3, 5), (720, 1, 240, 48), 4, (4, True, False)),
        ((2, 42, 3, 5), (721, 1, 240, 48), 0, (1, True, False)),
        ((1, 42, 1, 5), (721, 1, 3, 48), 0, (8, True, False)),
        ((2, 16, 8, 8), (1024, 64, 8, 1), 0, (1, False, True)),
        ((2, 16, 8, 8), (1024, 64, 8, 1), 4, (1, False, False)),
        ((2, 16, 8, 8), (2048, 128, 16, 1), 0, (1, False, False)),
    ],
)
def test_the_variant_of_a_tensor_and_of_its_spec(shape, strides, offset, expected):
    x = create_view(shape, strides, offset)
    assert cuda.get_variant(x) == cuda.get_variant(get_specs(x, x)["x"]) == expected


@pytest.mark.parametrize("small_shape", [(2, 42, 3, 5), (2, 16, 3, 5), (1, 16, 1, 1), (2, 1, 3, 5)], ids=str)
def test_arrange_like_keeps_the_values_and_takes_the_variant(small_shape):
    small = torch.randn(small_shape).half()
    for channel_stride, offset in itertools.product((1, 100), (0, 1, 2, 4)):
        x = create_view((2, 42, 3, 5), (720, channel_stride, 240, 48), offset)
        arranged = cuda.arrange_like(small, x)
        assert torch.equal(arranged, small)
        assert cuda.get_variant(arranged) == cuda.get_variant(x)
