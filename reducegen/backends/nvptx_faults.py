"""Steers LLVM's PTX around two faults of ptxas 13.0, which is also the driver's compiler.

This works on the text, since LLVM makes these patterns by itself out of any other spelling.
"""

from __future__ import annotations

import re
from collections import defaultdict

_NARROW = re.compile(r"^\t(min|max|neg|abs)\.([su])16\s+(%\w+), ([^;]+);", re.MULTILINE)
_BODY = re.compile(r"^\{$.*?^\}$", re.MULTILINE | re.DOTALL)
_ADD = re.compile(r"\tadd\.s\d\d\s+(%\w+), (%\w+), (-?\d+);")
_MOVE = re.compile(r"\tmov\.[bu]\d\d\s+(%\w+), (%[\w.]+|-?\d+);")
_TEST = re.compile(r"\tsetp\.\w\w\.([bsu])\d\d\s+%\w+, (\S+), (\S+);")


def avoid_ptxas_faults(ptx: str) -> str:
    ptx = _NARROW.sub(_widened, ptx)
    return _BODY.sub(lambda body: '.pragma "nounroll";\n' * _may_overflow_if_unrolled(body[0]) + body[0], ptx)


def _widened(found: re.Match[str]) -> str:
    """ptxas does not wrap a 16-bit `neg` before a comparison, and misreads `min` and `max` in a test for zero."""
    opcode, sign, result, sources = found.groups()
    lines, operands = [".reg .b32 %wide<2>;"], []
    for position, source in enumerate(sources.split(", ")):
        if source.startswith("%"):
            lines.append(f"cvt.{sign}32.{sign}16 %wide{position}, {source};")
            operands.append(f"%wide{position}")
        else:
            operands.append(source if sign == "s" else str(int(source) & 0xFFFF))
    lines += [f"{opcode}.{sign}32 %wide0, {', '.join(operands)};", f"cvt.u16.u32 {result}, %wide0;"]
    return "\t{ " + " ".join(lines) + " }"


def _may_overflow_if_unrolled(body: str) -> bool:
    """ptxas takes it that a few steps of a loop, and the distance to its end, fit in the counter's signed type.

    LLVM's own unrolling is right, and stays.
    """
    moves = defaultdict[str, list[str]](list)
    additions, tests = (defaultdict[str, list[tuple[str, str]]](list) for _ in range(2))
    for result, source in _MOVE.findall(body):
        moves[result].append(source)
    for kind, left, right in _TEST.findall(body):
        tests[left].append((kind, right))
        tests[right].append((kind, left))
    for result, source, step in _ADD.findall(body):
        additions[source].append((result, step))
    for counter, sums in additions.items():
        for following, step in sums:
            starts = [source for source in moves[counter] if source != following]
            if following == counter or len(starts) < len(moves[counter]):
                compared = tests[counter] + [test for other, _ in sums if other != counter for test in tests[other]]
                if not _is_safe(counter, int(step), starts, compared):
                    return True
    return False


def _is_safe(counter: str, step: int, starts: list[str], tests: list[tuple[str, str]]) -> bool:
    """Each test is its kind (`s` or `u` for an order, `b` for equality) and the other operand."""

    def is_constant(operand: str, least: int) -> bool:
        return not operand.startswith("%") and int(operand) >= least

    if abs(step) >= (1 << 8 if counter.startswith("%rs") else 1 << 24):
        return False
    kinds = {kind for kind, _ in tests}
    if counter.startswith("%rd") or kinds <= {"u"}:  # 64 bits would need days of small steps
        return True
    ends_at_a_constant = all(is_constant(other, -abs(step)) for _, other in tests)
    if starts and all(is_constant(start, -abs(step)) for start in starts):
        return ends_at_a_constant or (step > 0 and "b" not in kinds)
    return step < 0 and ends_at_a_constant and "s" in kinds  # a count that was checked to be positive
