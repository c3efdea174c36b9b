"""Each check of the emulator and of first-use validation fails on a shipped kernel with one fault."""

import shutil

import pytest
import torch

import sr_kernels as srk
from sr_kernels.runtime import gpu, kernel_validation
from sr_kernels.runtime.cuda.sources import SOURCE_DIRECTORY

from ..cuda_emulator import EmulationError, emulate_cuda
from ..ops.cases import Case, get_op
from .cases import check_case

pytestmark = pytest.mark.simulated_gpu

CASE = Case(get_op("gated_ffn"), 11, (4, 3))
KERNEL, TILE = "ops/gated_ffn_fwd.cu", "primitives/pixel_tile.cuh"
WRONG_VALUE = AssertionError, "exceeds|off by"

# A file, its text and the replacement; the emulator's options; the error and its message.
FAULTS = {
    "no zero padding": ((KERNEL, "zero_outside(v, get_window(arguments.size), first)", "v"), {}, WRONG_VALUE),
    "wrong fragment layout": (("primitives/linear.cuh", "a.x, a.z, a.y, a.w", "a.x, a.y, a.z, a.w"), {}, WRONG_VALUE),
    "missing barrier": ((KERNEL, "sync_block();", ""), {}, WRONG_VALUE),
    "missing barrier, reversed": ((KERNEL, "sync_block();", ""), {"reverse_warps": True}, WRONG_VALUE),
    "missing wait for cp.async": ((TILE, "wait_for_copies();", ""), {}, WRONG_VALUE),
    "misaligned vector": ((TILE, "2 * kPadded + 16,", "2 * kPadded + 8,"), {}, (EmulationError, "align")),
    "divergent barrier": (
        (KERNEL, "sync_block();", "if (get_lane()) sync_block();"),
        {},
        (EmulationError, "diverge"),
    ),
    "too little shared memory": (
        (KERNEL, "InputTile::kBytes + HiddenTile::kBytes", "InputTile::kBytes + HiddenTile::kBytes - 32"),
        {"sanitize": True},
        (EmulationError, "bounds"),
    ),
    "store beyond the image": (
        (TILE, "if (!window.contains(position.row, position.column)) continue;", ""),
        {"sanitize": True},
        (EmulationError, "bounds"),
    ),
}


def copy_with_fault(directory, path, text, replacement):
    copy = shutil.copytree(SOURCE_DIRECTORY, directory / "cuda")
    source = (copy / path).read_text()
    assert source.count(text) == 1
    (copy / path).write_text(source.replace(text, replacement))
    return copy


def check_gated_ffn(**options):
    with emulate_cuda(**options):
        check_case(CASE, CASE.create_inputs(1, 11, 19), "cpu", layout="padded_to_8")


def test_the_shipped_kernel_passes(only_cuda):
    check_gated_ffn(reverse_warps=True, sanitize=True)


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_is_caught(fault, tmp_path, only_cuda):
    edit, options, (error, message) = FAULTS[fault]
    directory = copy_with_fault(tmp_path, *edit)
    with pytest.raises(error, match=message):
        check_gated_ffn(source_directory=directory, **options)


@pytest.mark.parametrize(
    ("edit", "cause"),
    [(FAULTS["no zero padding"][0], "max relative error"), ((KERNEL, "sync_block();", "undeclared();"), "undeclared")],
    ids=["wrong result", "compile error"],
)
def test_first_use_validation_names_the_cause(edit, cause, tmp_path, monkeypatch):
    monkeypatch.setattr(kernel_validation, "validation_cache", {})
    monkeypatch.setattr(gpu, "get_triton_unavailable_reason", lambda _: "the test is of CUDA")
    layer, x = srk.nn.GatedFFN(4).half(), torch.ones(1, 4, 3, 3).half()
    with (
        emulate_cuda(source_directory=copy_with_fault(tmp_path, *edit)),
        srk.use_backend("gpu"),
        pytest.raises(RuntimeError, match=f"CUDA kernel failed validation.*{cause}"),
    ):
        layer(x)
