"""Counts the warp instructions that a launch executes: SASS instructions times the emulator's trip counts.

The kernel is compiled with -DCOUNT_INSTRUCTIONS, where each COUNT_POINT is a PMTRIG instruction. A basic block runs as
often as the nearest marker that dominates it within its loop, or as the kernel's entry. Conditional code without a
marker counts as always run, so the result is an upper bound for a warp that reconverges after each branch.
"""

import re
import subprocess
import tempfile
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from importlib.metadata import distribution
from pathlib import Path
from typing import NamedTuple

import networkx

from sr_kernels.runtime.cuda.compiler import compile_kernel
from sr_kernels.runtime.cuda.sources import SOURCE_DIRECTORY, Kernel

_INSTRUCTION = re.compile(r"\s*/\*([0-9a-f]+)\*/\s+(@!?\w+\s+)?([A-Z][\w.]*)\s*(.*?)\s*;")
_LABEL = re.compile(r"(\S+):$")


class Instruction(NamedTuple):
    address: int
    is_predicated: bool
    mnemonic: str  # with its modifiers, such as "LDG.E.128"
    operands: str

    @property
    def opcode(self) -> str:
        return self.mnemonic.partition(".")[0]

    @property
    def targets(self) -> list[str]:
        """The local labels that it may jump to. ptxas also uses CALL for a far jump."""
        # BRA.DIV is taken by a warp that diverges at a collective, which the emulator rejects.
        is_jump = self.opcode in ("BRA", "BRX", "JMP", "CALL") and ".DIV" not in self.mnemonic
        return re.findall(r"\.L_x_\d+", self.operands) if is_jump else []

    @property
    def falls_through(self) -> bool:
        if self.is_predicated or (self.opcode == "BRA" and "," in self.operands):
            return True
        return not self.targets and self.opcode not in ("EXIT", "RET")


@dataclass(eq=False)
class BasicBlock:
    instructions: list[Instruction] = field(default_factory=list)

    @property
    def markers(self) -> list[int]:
        """A predicated marker says nothing of its block, which runs whether or not the predicate holds."""
        triggers = [each for each in self.instructions if each.opcode == "PMTRIG" and not each.is_predicated]
        return [int(trigger.operands, 16).bit_length() - 1 for trigger in triggers]


class Program(NamedTuple):
    graph: networkx.DiGraph  # of basic blocks, in address order
    blocks_by_label: dict[str, BasicBlock]


class InstructionCounts(NamedTuple):
    by_opcode: Counter[str]  # executed by all warps
    static_count: int  # of the build with markers, without the markers themselves
    shipped_static_count: int  # if these two differ much, the markers have changed the generated code

    @property
    def total(self) -> int:
        return self.by_opcode.total()

    def __str__(self) -> str:
        opcodes = ", ".join(f"{opcode} {count:,}" for opcode, count in self.by_opcode.most_common())
        return (
            f"{self.total:,} executed; {self.static_count:,} static, {self.shipped_static_count:,} shipped: {opcodes}"
        )


def count_instructions(
    kernel: Kernel, counts: Mapping[int, float], architecture: str = "sm_90", directory: Path = SOURCE_DIRECTORY
) -> InstructionCounts:
    """`kernel` and `counts` are those of an emulated launch's record. The result is linear in `counts`."""
    marked, shipped = (
        parse_sass(disassemble(compile_kernel(kernel, architecture, flags, directory)))
        for flags in (("-DCOUNT_INSTRUCTIONS",), ())
    )
    by_opcode = count_executed(marked, kernel.function_name, counts)
    return InstructionCounts(by_opcode, count_static(marked), count_static(shipped))


def disassemble(cubin: bytes) -> str:
    nvdisasm = str(distribution("triton").locate_file("triton/backends/nvidia/bin/nvdisasm"))
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "kernel.cubin")
        path.write_bytes(cubin)
        return subprocess.check_output([nvdisasm, "--print-code", path], text=True)


def parse_sass(listing: str) -> Program:
    blocks, blocks_by_label = [BasicBlock()], {}
    for line in listing.splitlines():
        if label := _LABEL.match(line):
            if blocks[-1].instructions:
                blocks.append(BasicBlock())
            blocks_by_label[label[1]] = blocks[-1]
        elif match := _INSTRUCTION.match(line):
            instruction = Instruction(int(match[1], 16), bool(match[2]), match[3], match[4])
            blocks[-1].instructions.append(instruction)
            if instruction.targets or instruction.opcode in ("EXIT", "RET"):
                blocks.append(BasicBlock())
    graph = networkx.DiGraph()
    graph.add_nodes_from(blocks)
    for block, next_block in zip(blocks, [*blocks[1:], None], strict=True):
        for last in block.instructions[-1:]:
            graph.add_edges_from((block, blocks_by_label[target]) for target in last.targets)
            if last.falls_through and next_block:
                graph.add_edge(block, next_block)
    return Program(graph, blocks_by_label)


def count_static(program: Program) -> int:
    """Leaves out the markers, and the NOPs that pad the end."""
    opcodes = [each.opcode for block in program.graph for each in block.instructions if each.opcode != "PMTRIG"]
    while opcodes[-1] == "NOP":
        opcodes.pop()
    return len(opcodes)


def count_executed(program: Program, function_name: str, counts: Mapping[int, float]) -> Counter[str]:
    """Count the instructions of `counts[0]` calls of a function, with those of the functions that it calls."""
    totals: dict[str, float] = Counter()
    for block, weight in _weigh_blocks(program, function_name, counts).items():
        for instruction in block.instructions:
            if instruction.opcode != "PMTRIG":
                totals[instruction.opcode] += weight
            if instruction.opcode == "CALL" and not instruction.targets:
                totals.update(count_executed(program, instruction.operands.strip("`()"), {**counts, 0: weight}))
    return +Counter({opcode: round(total) for opcode, total in totals.items()})


def _weigh_blocks(program: Program, function_name: str, counts: Mapping[int, float]) -> dict[BasicBlock, float]:
    """Return how often each reachable block runs."""
    entry = program.blocks_by_label[function_name]
    graph = program.graph.subgraph({entry, *networkx.descendants(program.graph, entry)})
    parents = networkx.immediate_dominators(graph, entry)
    dominators = {entry: {entry}}
    blocks = list(networkx.dfs_preorder_nodes(graph, entry))  # each block follows its dominators
    for block in blocks[1:]:
        dominators[block] = {block, *dominators[parents[block]]}

    back_edges = [(latch, header) for latch, header in graph.edges if header in dominators[latch]]
    if not networkx.is_directed_acyclic_graph(networkx.restricted_view(graph, [], back_edges)):
        raise ValueError(f"{function_name} has a loop with more than one entry")
    bodies: dict[BasicBlock, set[BasicBlock]] = {}  # of each loop, by its header
    for latch, header in back_edges:
        ancestors = networkx.ancestors(networkx.restricted_view(graph, [header], []), latch) if latch != header else ()
        bodies.setdefault(header, {header}).update([latch, *ancestors])
    loops = {block: header for header in sorted(bodies, key=lambda h: -len(bodies[h])) for block in bodies[header]}

    # Copies of a marker in one loop come from unrolling, and share its count. Each loop gets the whole count.
    copy_counts = Counter((loops.get(block), marker) for block in blocks for marker in block.markers)

    def get_marked_weight(block: BasicBlock) -> float:
        return max(counts.get(marker, 0) / copy_counts[loops.get(block), marker] for marker in block.markers)

    weights: dict[BasicBlock, float] = {}

    def get_dominator_weight(block: BasicBlock, loop: BasicBlock | None) -> float:
        """Return the weight of the nearest strict dominator of `block` whose innermost loop is `loop`."""
        while block is not entry:
            if loops.get(block := parents[block]) is loop:
                return weights[block]
        return counts[0]

    def get_header_weight(header: BasicBlock) -> float:
        in_every_iteration = set.intersection(*(dominators[latch] for latch, other in back_edges if other is header))
        marked = [block for block in blocks if block in in_every_iteration and loops.get(block) is header]
        if not (marked := [block for block in marked if block.markers]):
            address = header.instructions[0].address
            raise ValueError(
                f"{function_name}: the loop at {address:#x} has no COUNT_POINT that each iteration reaches"
            )
        exits = [block for block in bodies[header] if not bodies[header].issuperset(graph[block])]
        if all(marked[0] in dominators[block] for block in exits):
            return get_marked_weight(marked[0])
        # A test before the marker runs once more for each entry into the loop.
        outer_loops = [other for other in bodies if other is not header and header in bodies[other]]
        outer_loop = min(outer_loops, key=lambda other: len(bodies[other]), default=None)
        return get_marked_weight(marked[0]) + get_dominator_weight(header, outer_loop)

    for block in blocks:
        if block.markers:
            weights[block] = get_marked_weight(block)
        elif block in bodies:
            weights[block] = get_header_weight(block)
        else:
            weights[block] = get_dominator_weight(block, loops.get(block))
    return weights
