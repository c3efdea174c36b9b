"""Executed instructions, counted from SASS and the emulator's trip counts."""

import pytest
import torch

from benchmarks.gpu import sass

from ..cuda_emulator import emulate_cuda
from .small_kernels import launch_small_kernel, write_kernel

pytestmark = pytest.mark.simulated_gpu

NESTED_LOOPS = """
    float value = tanh_approx(x[thread]);
    _Pragma("unroll 1") for (int row = 0; row < arguments.count; ++row) {
      COUNT_POINT(1);
      _Pragma("unroll 1") for (int column = 0; column <= row; ++column) {
        COUNT_POINT(2);
        value = shuffle_xor(value + 1, 1);
      }
      UNROLL(step, 3) value = tanh_approx(value);
    }
    out[thread] = value;"""


def count_launch(tmp_path, body, architecture="sm_90"):
    directory = write_kernel(tmp_path, body)
    with emulate_cuda(source_directory=directory) as records:
        launch_small_kernel(torch.ones(64), torch.empty(64), (5, 1, 1), count=4)
    return sass.count_instructions(records[0].kernel, records[0].counts, architecture, directory)


def count_listing(listing, counts):
    """`listing` has labels and instructions, separated by semicolons."""
    statements = [statement.strip() for statement in listing.split(";")]
    lines = [
        each if each.endswith(":") else f"  /*{16 * index:04x}*/ {each} ;" for index, each in enumerate(statements)
    ]
    return sass.count_executed(sass.parse_sass("\n".join(["kernel:", *lines])), "kernel", counts)


@pytest.mark.parametrize("architecture", ["sm_80", "sm_90", "sm_120"])
def test_nested_loops_are_weighted_by_their_trip_counts(tmp_path, architecture):
    result = count_launch(tmp_path, NESTED_LOOPS, architecture)
    expected_per_warp = {"LDG": 1, "STG": 1, "MUFU": 1 + 4 * 3, "SHFL": 1 + 2 + 3 + 4, "PMTRIG": 0}
    assert {opcode: result.by_opcode[opcode] / 10 for opcode in expected_per_warp} == expected_per_warp
    assert result.static_count == pytest.approx(result.shipped_static_count, abs=4)
    assert f"{result.total:,} executed" in str(result)


def test_a_loop_without_a_marker_is_an_error(tmp_path):
    with pytest.raises(ValueError, match=r"small_kernel: the loop at 0x\w+ has no COUNT_POINT"):
        count_launch(tmp_path, NESTED_LOOPS.replace("COUNT_POINT(1);", ""))


LISTINGS = {
    "unmarked branch": ("@P0 BRA `(.L_x_0); FADD; .L_x_0:; EXIT; .L_x_1:; BRA `(.L_x_1); NOP", 2),
    "marked branch": ("@P0 BRA `(.L_x_0); PMTRIG 0x2; FADD; .L_x_0:; FADD; EXIT", 12 + 2),
    "predicated marker": ("@P0 PMTRIG 0x2; @P0 FADD; EXIT", 2),
    "marker never reached": ("@P0 EXIT; PMTRIG 0x4; FADD; EXIT", 0),
    "code after a loop": (".L_x_0:; PMTRIG 0x2; BRA.U !UP0, `(.L_x_0); FADD; EXIT", 2),
    "unrolled twice": (".L_x_0:; PMTRIG 0x2; FADD; PMTRIG 0x2; FADD; @P0 BRA `(.L_x_0); EXIT", 12),
    "test before the marker": ("MOV; .L_x_0:; FADD; @P0 BRA `(.L_x_1); PMTRIG 0x2; BRA `(.L_x_0); .L_x_1:; EXIT", 14),
    "far jump": (".L_x_0:; PMTRIG 0x2; @P0 CALL.REL.NOINC `(.L_x_1); BRA `(.L_x_0); .L_x_1:; FADD; EXIT", 2),
    "subroutine": ("CALL.REL.NOINC `($divide); CALL.REL.NOINC `($divide); EXIT; $divide:; FADD; RET R2 `(kernel)", 4),
}


@pytest.mark.parametrize(("listing", "expected"), LISTINGS.values(), ids=LISTINGS)
def test_control_flow(listing, expected):
    assert count_listing(listing, {0: 2, 1: 12})["FADD"] == expected


def test_a_marker_that_an_iteration_can_skip_does_not_count_the_loop():
    with pytest.raises(ValueError, match="no COUNT_POINT that each iteration reaches"):
        count_listing(".L_x_0:; @P0 BRA `(.L_x_1); PMTRIG 0x2; .L_x_1:; @P1 BRA `(.L_x_0); EXIT", {0: 2, 1: 12})
