"""The emulator's instructions agree with the PTX manual, and each of its checks fails on a broken kernel."""

import math

import pytest
import torch

from sr_kernels.runtime import cuda
from sr_kernels.runtime.cuda.compiler import CompilationError

from ..cuda_emulator import EmulationError, emulate_cuda
from .small_kernels import BODY_LINE, SCRATCH_BYTES, launch_small_kernel, write_kernel

pytestmark = pytest.mark.simulated_gpu

X = torch.arange(1.0, 65.0)
each_dtype = pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)


@pytest.fixture
def run_kernel(tmp_path):
    """Runs `body` in one block and returns `out`. `run_kernel.records` has the launch."""

    def run(body, x=X, out_count=64, *, thread_count=64, dtype=torch.float16, grid=(1, 1, 1), **options):
        with emulate_cuda(source_directory=write_kernel(tmp_path, body, thread_count), **options) as run.records:
            return launch_small_kernel(x, torch.zeros(out_count), grid, dtype)

    return run


def gather_fragments(matrix, element_count, locate):
    """Return [lane, i] = matrix[locate(groupID, threadID_in_group, i)], in the terms of the PTX manual."""
    rows = [[matrix[locate(lane >> 2, lane % 4, i)] for i in range(element_count)] for lane in range(32)]
    return torch.stack([torch.stack(row) for row in rows])


# From the manual's "Matrix Fragments for mma.m16n8k16 with floating point type" and "... for mma.m16n8k8".
def locate_a_k16(group, thread, i):
    return group if i < 2 or 4 <= i < 6 else group + 8, thread * 2 + (i & 1) + (8 if i >= 4 else 0)


def locate_b_k16(group, thread, i):
    return thread * 2 + (i & 1) + (8 if i >= 2 else 0), group


def locate_b_k8(group, thread, i):
    return thread * 2 + i, group


def locate_accumulator(group, thread, i):  # also A of m16n8k8
    return group if i < 2 else group + 8, thread * 2 + (i & 1)


@each_dtype
@pytest.mark.parametrize("reverse_lanes", [False, True])
@pytest.mark.parametrize(
    ("k", "locate_a", "locate_b", "a_type", "b_type"),
    [(16, locate_a_k16, locate_b_k16, "uint4", "uint2"), (8, locate_accumulator, locate_b_k8, "uint2", "u32")],
    ids=["k16", "k8"],
)
def test_mma_has_the_fragment_layouts_of_the_manual(
    run_kernel, dtype, reverse_lanes, k, locate_a, locate_b, a_type, b_type
):
    generator = torch.Generator().manual_seed(0)
    a, b, c = (torch.randint(-99, 99, shape, generator=generator).float() for shape in ((16, k), (k, 8), (16, 8)))
    fragments = [
        gather_fragments(c, 4, locate_accumulator),
        gather_fragments(a, k // 2, locate_a).to(dtype).view(torch.float32),
        gather_fragments(b, k // 4, locate_b).to(dtype).view(torch.float32),
    ]
    operands = f"get<{a_type}>(x + 128, thread), get<{b_type}>(x + {128 + 8 * k}, thread), get<float4>(x, thread)"
    body = f"get<float4>(out, thread) = multiply_k{k}({operands});"
    x = torch.cat([fragment.flatten() for fragment in fragments])
    actual = run_kernel(body, x, 128, thread_count=32, dtype=dtype, reverse_lanes=reverse_lanes)
    assert torch.equal(actual.view(32, 4), gather_fragments(a @ b + c, 4, locate_accumulator))


@pytest.mark.parametrize("is_transposed", [False, True])
def test_ldmatrix_gives_each_lane_two_elements_of_a_row(run_kernel, is_transposed):
    rows = torch.arange(256).half().view(32, 8)
    body = f"""get<uint4>(shared, thread) = get<uint4>(x, thread); sync_warp();
        get<uint4>(out, thread) = load_matrices<{int(is_transposed)}>(shared_memory + thread * 5 % 32 * 16);"""
    actual = run_kernel(body, rows.view(torch.float32), 128, thread_count=32).view(torch.float16).view(32, 4, 2)
    matrices = rows[torch.arange(32) * 5 % 32].view(4, 8, 8)
    expected = (matrices.mT if is_transposed else matrices).reshape(4, 32, 2)
    assert torch.equal(actual.transpose(0, 1), expected)


@pytest.mark.parametrize(("row_offset", "wavefronts"), [("thread * 16", 1), ("thread % 4 * 128", 4), ("0", 1)])
def test_ldmatrix_bank_conflicts_are_counted(run_kernel, row_offset, wavefronts):
    run_kernel(f"load_matrices(shared_memory + {row_offset});", thread_count=32)
    (record,) = run_kernel.records
    assert (record.matrix_load_count, record.matrix_wavefront_count) == (4, 4 * wavefronts)


def test_shuffle_and_byte_permutation(run_kernel):
    actual = run_kernel("""out[thread] = shuffle_xor(shuffle_xor(x[thread], 1), 16);
        if (thread == 0) get<u32>(out, 0) = __byte_perm(0x33221100, 0x77665544, 0x1724);""")
    assert actual[:1].view(torch.int32) == 0x11772244
    assert torch.equal(actual[1:], X[torch.arange(1, 64) ^ 17])


@each_dtype
def test_conversions_round_as_pytorch_does(run_kernel, dtype):
    x = torch.randn(128, generator=torch.Generator().manual_seed(0)) * 30
    x[:8] = torch.tensor([math.nan, math.inf, 7e4, 1e-7, 1 + 2**-8, 1 + 3 * 2**-8, 1 + 2**-11, 1 + 3 * 2**-11])
    body = """const u32 pair = pack(x[2 * thread], x[2 * thread + 1]), square = multiply_pairs(pair, pair);
        get<float2>(out, thread) = {to_float(Element{u16(pair)}), to_float(Element{u16(pair >> 16)})};
        get<u32>(out + 128, thread) = square;"""
    actual = run_kernel(body, x, 192, dtype=dtype)
    torch.testing.assert_close(actual[:128], x.to(dtype).float(), rtol=0, atol=0, equal_nan=True)
    torch.testing.assert_close(actual[128:].view(dtype), x.to(dtype) * x.to(dtype), rtol=0, atol=0, equal_nan=True)


def test_minimum_and_maximum_ignore_nan(run_kernel):
    x = torch.tensor([1, 2, 2, 1, math.nan, 3, 3, math.nan])
    body = "if (thread < 8) out[thread] = (thread % 2 ? maximum : minimum)(x[thread & ~1], x[thread | 1]);"
    assert run_kernel(body, x, 8).tolist() == [1, 2, 1, 2, 3, 3, 3, 3]


@pytest.mark.parametrize(("name", "bound"), [("tanh", 2**-11), ("rsqrt", 2**-22), ("reciprocal", 2**-22)])
def test_approximations_have_a_realistic_error(run_kernel, name, bound):
    x = X / 23
    actual = run_kernel(f"out[thread] = {name}_approx(x[thread]);", x)
    assert bound / 3 < (actual / getattr(torch, name)(x.double()) - 1).abs().max() <= bound


@pytest.mark.parametrize(
    ("barrier", "partner", "option"),
    [("sync_block();", "thread % 32", "reverse_warps"), ("sync_warp();", "thread / 32 * 32", "reverse_lanes")],
)
def test_a_missing_barrier_shows_in_one_order(run_kernel, barrier, partner, option):
    def has_nan(statement, is_reversed):
        body = f"shared[thread] = x[thread]; {statement} out[thread] = shared[{partner}];"
        return run_kernel(body, **{option: is_reversed}).isnan().any().item()

    assert [has_nan(barrier, False), has_nan(barrier, True)] == [False, False]
    assert [has_nan("", False), has_nan("", True)] == [False, True]


def test_a_warp_runs_ahead_through_its_collectives(run_kernel):
    actual = run_kernel("shared[thread] = x[thread]; sync_warp(); sync_warp(); out[thread] = shared[thread ^ 32];")
    assert actual[:32].isnan().all()
    assert torch.equal(actual[32:], X[:32])


def test_copy_async_lands_at_its_own_threads_wait(run_kernel):
    body = """get<float2>(shared, thread) = {7, 7};
        copy_async<8>(shared_memory + 8 * thread, x + thread / 2 * 2, thread % 3 * 4);
        if (thread < 48) wait_for_copies();
        sync_block();
        get<float2>(out, thread) = get<float2>(shared, thread);"""
    actual = run_kernel(body, out_count=128).view(64, 2)
    threads = torch.arange(48)
    assert torch.equal(actual[:48], X.view(32, 2)[threads // 2] * (torch.arange(2) < threads[:, None] % 3))
    assert actual[48:].isnan().all()


def test_shared_memory_of_each_block_and_the_workspace_start_as_nan(run_kernel):
    body = "out[thread] = shared[thread]; shared[thread] = 1; out[64 + thread] = scratch[thread];"
    assert run_kernel(body, out_count=128, grid=(2, 1, 1)).isnan().all()


BROKEN_KERNELS = {
    "vector load": ("get<float4>(out, 0) = get<float4>(x + 2, 0);", "misaligned access"),
    "vector store": ("get<uint2>(shared + 1, 0) = {1, 2};", "misaligned access"),
    "read-only load": ("load_read_only((const uint4*)(x + 2));", "misaligned load_read_only"),
    "ldmatrix row": ("load_matrices(shared_memory + 8);", "misaligned load_matrices"),
    "copy target": ("copy_async<16>(shared_memory + 8, x, 16);", "misaligned copy_async target"),
    "copy source": ("copy_async<8>(shared_memory, x + 1, 8);", "misaligned copy_async source"),
    "copy size": ("copy_async<8>(shared_memory, x, 12);", "source_bytes from 0 to 8, got 12"),
    "ldmatrix bounds": ("load_matrices(shared_memory + 512);", "offset 512 of shared_bytes=512"),
    "copy target bounds": ("copy_async<4>(shared_memory - 4, x, 4);", "offset -4 of shared_bytes=512"),
    "copy source bounds": ("copy_async<4>(shared_memory, x + 64, 4);", "out-of-bounds copy_async source"),
    "read-only bounds": ("load_read_only(scratch + 64);", "out-of-bounds load_read_only"),
    "shared store": ("shared[128] = 0;", "out-of-bounds store at offset 512"),
    "workspace store": ("scratch[64] = 0;", "out-of-bounds store next to a workspace allocation of 256 bytes"),
    "null pointer": ("get<float>((void*)arguments.count, 0) = 0;", "invalid memory access"),
    "finished lane": ("if (thread != 5) sync_warp();", "divergent warp.*end of the kernel.*sync_warp"),
    "two collectives": ("if (thread % 2) sync_warp(); else shuffle_xor(1u, 1);", "divergent warp"),
    "two call sites": ("if (thread % 2) shuffle_xor(0u, 1);\nelse shuffle_xor(1u, 1);", "divergent warp"),
    "finished warp": ("if (thread < 32) sync_block();", "divergent block.*end of the kernel.*sync_block"),
}


@pytest.mark.parametrize(("body", "message"), BROKEN_KERNELS.values(), ids=BROKEN_KERNELS)
def test_a_broken_kernel_raises_and_the_next_launch_runs(run_kernel, body, message):
    with pytest.raises(EmulationError, match=message):
        run_kernel(body)
    assert torch.equal(run_kernel("sync_block(); out[thread] = x[thread];"), X)


SANITIZER_FAILURES = {
    "tensor load": ("out[thread] = x[thread + 1];", "out-of-bounds load.*thread 63"),
    "tensor store": ("out[thread - 1] = 0;", "out-of-bounds store.*thread 0"),
    "workspace load": ("out[thread] = scratch[thread + 1];", "out-of-bounds load.*thread 63"),
    "shared load": ("out[thread] = shared[thread + 65];", "out-of-bounds load.*offset 512 of shared_bytes=512"),
    "register index": ("float values[63] = {}; out[thread] = values[thread];", "out-of-bounds array index"),
    "32-bit offset": ("out[thread] = thread * (1 << 26);", "signed overflow.*thread 32"),
    "shift": ("out[thread] = 1u << thread;", "shift out of range.*thread 32"),
}


@pytest.mark.parametrize(("body", "message"), SANITIZER_FAILURES.values(), ids=SANITIZER_FAILURES)
def test_the_sanitizers_name_the_source_line(run_kernel, body, message):
    with pytest.raises(EmulationError, match=f"{message}.*at ops/small.cu:{BODY_LINE}"):
        run_kernel(body, sanitize=True)


def test_the_sanitizers_accept_accesses_up_to_each_bound(run_kernel):
    body = """static constexpr float kFactors[] = {1, 2};
        scratch[thread] = x[thread] * kFactors[thread % 2]; shared[64 + thread] = scratch[thread]; sync_block();
        out[thread] = shared[127 - thread] * gridDim.x;"""
    assert torch.equal(run_kernel(body, sanitize=True), (X * torch.tensor([1, 2]).repeat(32)).flip(0))


def test_a_compile_error_names_its_line(run_kernel):
    with pytest.raises(CompilationError, match=f"ops/small.cu:{BODY_LINE}.*undeclared_name"):
        run_kernel("undeclared_name = 1;")


@pytest.mark.parametrize("reverse_warps", [False, True])
def test_each_block_runs_once_and_is_recorded(run_kernel, reverse_warps):
    body = """if (thread == 0) out[(blockIdx.x * gridDim.y + blockIdx.y) * gridDim.z + blockIdx.z] += 1;
        for (int step = 0; step < 3; ++step) {
          COUNT_POINT(1);
          if (thread == step) { COUNT_POINT(2); }
          sync_warp();
        }
        for (int index = thread; index < 70; index += 64) { COUNT_POINT(15); }"""
    assert run_kernel(body, out_count=24, grid=(2, 3, 4), reverse_warps=reverse_warps).tolist() == [1] * 24
    (record,) = run_kernel.records
    assert (record.name, record.definitions, record.grid) == ("small", {"ELEMENT": "Float16"}, (2, 3, 4))
    assert record.bytes == X.nbytes + 24 * 4 + SCRATCH_BYTES
    assert record.counts == {0: 24 * 2, 1: 24 * 2 * 3, 2: 24 * 3, 15: 24 * (2 + 1)}


def test_meta_tensors_are_recorded_without_running(tmp_path):
    x = torch.empty(2**34, device="meta")
    with emulate_cuda(source_directory=write_kernel(tmp_path, "out[-1] = 0;")) as records:
        launch_small_kernel(x, x, (2**28, 1, 1))
    assert [(record.grid, record.bytes) for record in records] == [((2**28, 1, 1), 2**37 + SCRATCH_BYTES)]


def test_only_16_bit_cpu_tensors_are_available_and_only_inside():
    with emulate_cuda():
        assert cuda.get_unavailable_reason(X.half()) is None
        assert "got torch.float32" in cuda.get_unavailable_reason(X)
    assert "got device=cpu" in cuda.get_unavailable_reason(X.half())


def test_parameters_that_a_cached_plan_would_misread_raise():
    def launch_with(weight):
        cuda.launch(build_empty_plan, ["x", "weight"], [X, weight], 1, (), X)

    def build_empty_plan(builder, tensors, options, out):
        pass

    with emulate_cuda():
        launch_with(torch.zeros(2, 3))
        with pytest.raises(EmulationError, match="expected contiguous parameters"):
            launch_with(torch.zeros(3, 2).T)
        with pytest.raises(EmulationError, match="do not determine the parameters' shapes"):
            launch_with(torch.zeros(3, 2))
