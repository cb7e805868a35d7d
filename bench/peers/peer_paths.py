"""Counts the machine instructions that a kernel usually runs, from its disassembly."""

import re
from dataclasses import dataclass
from typing import Any

from peer_compile import multiply_adds, run_tool

WIDTHS = {"U8": 1, "S8": 1, "U16": 2, "S16": 2, "64": 8, "128": 16}


@dataclass
class Instruction:
    text: str
    target: int | None = None

    def falls_through(self) -> bool:
        return not re.match(r"(BRA `|EXIT|RET|BPT)", self.text)

    def moved_bytes(self) -> int:
        """For one thread, to or from global memory."""
        opcode = re.search(r"\b(LDG|STG|LDGSTS)((\.\w+)*) ", self.text)
        return max(WIDTHS.get(part, 0) for part in opcode[2].split(".")) or 4 if opcode else 0


def disassemble(cubin: bytes) -> list[Instruction]:
    code: list[Instruction] = []
    labels: dict[str, int] = {}
    for line in run_tool("nvdisasm", "--print-code", cubin).splitlines():
        if label := re.match(r"\s*(\.L\w+):", line):
            labels[label[1]] = len(code)
        elif instruction := re.match(r"\s*/\*[0-9a-f]+\*/\s+(.*);", line):
            code.append(Instruction(instruction[1]))
    for each in code:
        if branch := re.search(r"\bBRA\b.*`\((\.L\w+)\)", each.text):
            each.target = labels[branch[1]]
    return code


def leanest_path(code: list[Instruction], work: list[int], span: range) -> tuple[int, int]:
    """The work and the length of the shortest path among those through `span` that do the most.

    Each loop within it runs once. Of a branch between whole tiles and edges, this takes the former.
    """
    best = {span[0]: (0, 0)}
    ends = []
    for at in span:
        if at not in best:
            continue
        each, path = code[at], (best[at][0] + work[at], best[at][1] - 1)
        loops_back = each.target is not None and each.target <= at
        if at == span[-1] or "EXIT" in each.text:
            ends.append(path)
        for after in (at + 1 if each.falls_through() or loops_back else None, each.target):
            if after is not None and after > at:
                best[after] = max(best.get(after, path), path)
    done, length = max(ends, default=(0, 0))
    return done, -length


def usual_path(cubin: bytes) -> dict[str, Any]:
    """A warp's instructions for some work.

    With tensor cores, that is the leanest loop that has them, and its multiply-adds. Otherwise it
    is the whole kernel, and the bytes that a thread moves.
    """
    code = disassemble(cubin)
    work = [multiply_adds(each.text) for each in code]
    loops = [
        range(each.target, at + 1)
        for at, each in enumerate(code)
        if each.target is not None and any(work[each.target : at])
    ]
    if not loops:
        work, loops = [each.moved_bytes() for each in code], [range(len(code))]
    paths = [leanest_path(code, work, loop) for loop in loops]
    done, length = min((path for path in paths if path[0]), key=lambda path: path[1] / path[0])
    return {"instructions": length, "work": done}
