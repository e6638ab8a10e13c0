"""Finds the loops in a kernel's PTX that ptxas 13.0 would unroll wrongly."""

from __future__ import annotations

import re
from collections import defaultdict

_ADD = re.compile(r"\tadd\.s\d\d\s+(%\w+), (%\w+), (-?\d+);")
_MOVE = re.compile(r"\tmov\.[bu]\d\d\s+(%\w+), (%[\w.]+|-?\d+);")
_TEST = re.compile(r"\tsetp\.\w\w\.([bsu])\d\d\s+%\w+, (\S+), (\S+);")


def may_overflow_if_unrolled(body: str) -> bool:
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
