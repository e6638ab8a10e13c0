"""Steers LLVM's PTX around faults of ptxas 13.0, which is also the driver's compiler.

This works on the text, since LLVM makes these patterns by itself out of any other spelling.
"""

from __future__ import annotations

import re
from collections import defaultdict

_NARROW = re.compile(r"^\t(min|max|neg|abs)\.([su])16\s+(%\w+), ([^;]+);", re.MULTILINE)
_ABS = re.compile(r"^\tabs\.s(32|64)\s+(%\w+), (%\w+);", re.MULTILINE)
_STORE = re.compile(r"^\t(st\.\S*\.b(\d+)\s+\[[^\]]+\], )([^;]+);", re.MULTILINE)
_REGISTER = re.compile(r"%(rs|r|rd)\d+")
_REGISTER_BITS = {"rs": 16, "r": 32, "rd": 64}
_BODY = re.compile(r"^\{$.*?^\}$", re.MULTILINE | re.DOTALL)
_ADD = re.compile(r"\tadd\.s\d\d\s+(%\w+), (%\w+), (-?\d+);")
_MOVE = re.compile(r"\tmov\.[bu]\d\d\s+(%\w+), (%[\w.]+|-?\d+);")
_TEST = re.compile(r"\tsetp\.\w\w\.([bsu])\d\d\s+%\w+, (\S+), (\S+);")


def avoid_ptxas_faults(ptx: str) -> str:
    ptx = _STORE.sub(_narrowed_first, _ABS.sub(_larger_of_both_signs, _NARROW.sub(_widened, ptx)))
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
    return _scoped(lines)


def _larger_of_both_signs(found: re.Match[str]) -> str:
    """ptxas takes `abs` to be positive, though that of the lowest integer is not."""
    bits, result, source = found.groups()
    negate = f"neg.s{bits} %negated, {source};"
    return _scoped([f".reg .b{bits} %negated;", negate, f"max.s{bits} {result}, {source}, %negated;"])


def _narrowed_first(found: re.Match[str]) -> str:
    """A store of the low bits of a wider register: if that holds a float, ptxas converts its value."""
    store, bits, sources = found.groups()
    cuts: list[str] = []

    def narrowed(register: re.Match[str]) -> str:
        if (width := _REGISTER_BITS[register[1]]) == int(bits):
            return register[0]
        cuts.append(f"cvt.u{bits}.u{width} %low{len(cuts)}, {register[0]};")
        return f"%low{len(cuts) - 1}"

    sources = _REGISTER.sub(narrowed, sources)
    return _scoped([f".reg .b{bits} %low<{len(cuts)}>;", *cuts, f"{store}{sources};"]) if cuts else found[0]


def _scoped(lines: list[str]) -> str:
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
