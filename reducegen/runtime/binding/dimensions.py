"""Which axis of which array gives each dimension its size.

An axis that is a bare name gives it directly. One such as `m + 1` or `k * m` is solved for the one name in it that is
still open, if it is linear in that name. Anything else, such as `m / 2`, could have several answers.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass

from reducegen.errors import LaunchError
from reducegen.ir.fold import evaluate
from reducegen.ir.ops import Argument, Array, Compute, Const, Kernel, Op, Opcode, Operand, Region, Value, uses
from reducegen.ir.types import I64

_ADDITIVE = (Opcode.ADD, Opcode.SUB, Opcode.NEG, Opcode.COPY)


@dataclass(frozen=True, slots=True)
class SizeSource:
    dimension: Argument
    array: Array
    axis: int
    formula: Region | None = None  # yields the axis's size, where that is not the dimension itself

    def solve(self, size: int, known: Mapping[Value, Const]) -> Const:
        if self.formula is None:
            return Const(I64, size)
        name, array = self.dimension.name, self.array
        sizes = [evaluate(self.formula, {**known, self.dimension.value: Const(I64, trial)}) for trial in (0, 1)]
        start, following = (int(each[0].number) if each else 0 for each in sizes)
        if following == start:
            message = f"with these arguments, the shape of `{array.name}` does not say what `{name}` is"
            raise LaunchError(message, array.span, hint=f"pass `{name}=`")
        value, rest = divmod(size - start, following - start)
        if rest or value < 0:
            message = f"axis {self.axis} of `{array.name}` has {size} elements, which no size of `{name}` gives"
            raise LaunchError(message, array.span, hint=f"0 gives {start}, and 1 gives {following}")
        return Const(I64, value)


def size_sources(kernel: Kernel, arrays: Collection[str], numbers: Collection[str]) -> Iterator[SizeSource]:
    """In the order of solving, for a call that gives these arrays, and perhaps some dimensions as numbers."""
    unknown = {dimension.value: dimension for dimension in kernel.dimensions if dimension.name not in numbers}
    axes = [(a, axis, size) for a in kernel.arrays if a.name in arrays for axis, size in enumerate(a.shape)]
    for array, axis, size in axes:
        if isinstance(size, Value) and size in unknown:
            yield SizeSource(unknown.pop(size), array, axis)
    while unknown:
        for array, axis, size in axes:
            formula = _slice(kernel.prologue, [size])
            open_names = [value for value in inputs_of(formula, [size]) if value in unknown]
            if len(open_names) == 1 and _is_linear(formula, open_names[0]):
                yield SizeSource(unknown.pop(open_names[0]), array, axis, formula)
                break
        else:
            dimension = next(iter(unknown.values()))
            hint = f"pass an array whose shape is linear in it, or `{dimension.name}=`"
            raise LaunchError(f"no argument gives the dimension `{dimension.name}` its size", dimension.span, hint=hint)


def inputs_of(region: Region, results: Iterable[Operand]) -> set[Value]:
    """Every value that the results depend on, themselves too."""
    part = _slice(region, results)
    return {
        value for value in (*part.yields, *(each for op in part.ops for each in uses(op))) if isinstance(value, Value)
    }


def _slice(region: Region, results: Iterable[Operand]) -> Region:
    yields, kept = tuple(results), list[Op]()
    needed = set(yields)
    for op in reversed(region.ops):
        if needed.intersection(op.results):
            kept.append(op)
            needed.update(uses(op))
    return Region(tuple(reversed(kept)), yields)


def _is_linear(formula: Region, unknown: Value) -> bool:
    varying: set[Operand] = {unknown}
    for op in formula.ops:
        if varying.isdisjoint(uses(op)):
            continue
        if not (isinstance(op, Compute) and op.results[0].type.is_integer):
            return False
        first, last = op.operands[0] in varying, op.operands[-1] in varying
        is_scaling = (op.opcode is Opcode.MUL and first != last) or (op.opcode is Opcode.SHL and not last)
        is_guard = op.opcode is Opcode.SELECT and not first  # picks one of two linear forms, as around a shift
        is_wide = op.opcode is Opcode.CONVERT and op.results[0].type.bits >= 32
        if not (op.opcode in _ADDITIVE or is_scaling or is_guard or is_wide):
            return False
        varying.update(op.results)
    return True
