"""Tests that a user's combiner is associative, and that its identity is one.

Most combiners obey these laws only on the values that they are meant for: a count is not negative, a residue is below
its modulus. So they are tested on the operands that the kernel itself hands over, and on totals of those.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

import ml_dtypes
import numpy as np

from reducegen.check.inputs import MOST_ROUNDS, cases_for, make_inputs
from reducegen.errors import LaunchError, Span
from reducegen.ir.builder import Builder
from reducegen.ir.ops import TRUE, Array, Collective, Const, Kernel, Op, Operand, Region, walk
from reducegen.ir.rewrite import Rewriter, combine
from reducegen.ir.types import BOOL, I64, Scalar
from reducegen.pipeline import Compiled
from reducegen.runtime.binding.launch import Launch
from reducegen.sim import DTYPES, Fault, execute
from reducegen.sim.scalars import Data, bits_of, constant

Items = list[Data]  # an array for each part of the combiner's tuple

_THREADS_RECORDED = 4096
_OWN_INPUTS = "; if these values cannot occur, give `check` real inputs, as in x=in.npy"
_LEVELS = 4  # the operands, then totals of 2, 4 and 8 of them
_LEAST_TOLERANCE = 1e-4
_ILL_CONDITIONED = 0.01  # the share of float trials that may exceed the tolerance, as a rare cancellation does


def check_combiners(compiled: Compiled, launch: Launch, given: Mapping[str, Data]) -> Iterator[tuple[Collective, int]]:
    """Each call that has a user's combiner, with the number of values tried. A `LaunchError` if one breaks a law."""
    recorder = _Recorder(compiled.written)
    tried = dict.fromkeys(recorder.records, 0)
    for case in cases_for(launch, given) if tried else ():
        records = {array: np.zeros(_THREADS_RECORDED, DTYPES[array.element]) for array in recorder.arrays}
        arrays, size = make_inputs(launch, case, given) | records, compiled.options.target.subgroup_size
        with suppress(Fault):  # `check_kernel` reports these; what was recorded until then is still good
            execute(recorder.kernel, size, launch.grid, launch.values, arrays, most_rounds=MOST_ROUNDS)
        for call, (reached, *parts) in recorder.records.items():
            if case.is_tame or not any(type.is_float for type in call.monoid.types):
                tried[call] += _Laws(call, size).test([records[part][records[reached]] for part in parts])
    yield from tried.items()


def _array(type: Scalar, length: int, span: Span) -> Array:
    return Array("values", type, (Const(I64, length),), "inout", span)


class _Recorder(Rewriter):
    """The kernel, changed so that its first threads also write down what they hand to each user's combiner."""

    def __init__(self, kernel: Kernel) -> None:
        super().__init__(Builder(kernel.span))
        self.block = kernel.block
        self.records = {
            op: [_array(type, _THREADS_RECORDED, op.span) for type in (BOOL, *op.monoid.types)]
            for op in walk(kernel.body)
            if isinstance(op, Collective) and op.monoid.is_users
        }
        self.arrays = [array for arrays in self.records.values() for array in arrays]
        self.inline(kernel.body)
        self.kernel = replace(kernel, parameters=(*kernel.parameters, *self.arrays), body=self.builder.region())

    def rewrite(self, op: Op, operands: list[Operand]) -> Sequence[Operand]:
        if isinstance(op, Collective) and op in self.records:
            b, number, arrays = self.builder, self._thread_number(), self.records[op]

            def record() -> None:
                for array, value in zip(arrays, (TRUE, *operands), strict=False):
                    b.store(array, [number], [value])

            b.branch(b.lt(number, _THREADS_RECORDED), record)
        return super().rewrite(op, operands)

    def _thread_number(self) -> Operand:
        b = self.builder
        number: Operand = Const(I64, 0)
        for axis in (2, 1, 0):
            blocks, block = (b.convert(b.coordinate(name, axis), I64) for name in ("grid_dim", "block_id"))
            number = b.add(b.mul(number, blocks), block)
        for axis in (2, 1, 0):
            number = b.add(b.mul(number, self.block[axis]), b.convert(b.coordinate("thread_id", axis), I64))
        return number


class _Laws:
    def __init__(self, call: Collective, subgroup_size: int) -> None:
        self.call, self.monoid, self.subgroup_size = call, call.monoid, subgroup_size
        roundings = [float(ml_dtypes.finfo(DTYPES[type]).eps) for type in self.monoid.types if type.is_float]
        self.tolerance = max(_LEAST_TOLERANCE, 4 * max(roundings)) if roundings else 0

    def test(self, items: Items) -> int:
        """On neighbours in thread order, as a collective meets them. Returns the number of values tried."""
        levels = [items]
        while len(levels) < _LEVELS:
            levels.append(self._combine(_sliced(levels[-1], slice(0, -1, 2)), _sliced(levels[-1], slice(1, None, 2))))
        values = [np.concatenate(parts) for parts in zip(*levels, strict=True)]
        self._test_identity(values)
        windows = (slice(0, -2), slice(1, -1), slice(2, None))
        self._test_associativity(
            *([np.concatenate([part[at] for part in parts]) for parts in zip(*levels, strict=True)] for at in windows)
        )
        return len(values[0])

    def _test_identity(self, x: Items) -> None:
        identity = [np.full(len(x[0]), constant(part).flat[0]) for part in self.monoid.identity]
        for pair in ((identity, x), (x, identity)):
            combined = self._combine(*pair)
            if (at := self._first_difference(combined, x, [])) is not None:
                call = f"{self.monoid.name}({', '.join(_shown(side, at) for side in pair)})"
                raise LaunchError(
                    f"{_shown(identity, at)} is not an identity of `{self.monoid.name}`: "
                    f"{call} is {_shown(combined, at)}, not {_shown(x, at)}",
                    self.call.span,
                    hint=f"combining a value with the identity, on either side, must give that value{_OWN_INPUTS}",
                )

    def _test_associativity(self, a: Items, b: Items, c: Items) -> None:
        ab, bc, name = self._combine(a, b), self._combine(b, c), self.monoid.name
        left, right = self._combine(ab, c), self._combine(a, bc)
        if (at := self._first_difference(left, right, [*a, *b, *c, *ab, *bc])) is not None:
            raise LaunchError(
                f"`{name}` is not associative: for a = {_shown(a, at)}, b = {_shown(b, at)} and c = {_shown(c, at)}, "
                f"{name}({name}(a, b), c) is {_shown(left, at)}, but {name}(a, {name}(b, c)) is {_shown(right, at)}",
                self.call.span,
                hint=f"a collective combines in a tree, so the brackets must not matter{_OWN_INPUTS}",
            )

    def _first_difference(self, left: Items, right: Items, others: Items) -> int | None:
        """A float may be off by a share of the largest finite float in its trial, since it may come from any."""
        wrong = np.zeros(len(left[0]), bool)
        with np.errstate(all="ignore"):
            sizes = [np.abs(part.astype(np.float64)) for part in (*left, *right, *others) if _is_float(part)]
            slack = self.tolerance * np.max(np.nan_to_num(sizes, posinf=0), axis=0, initial=0)
            for one, other in zip(left, right, strict=True):
                same = bits_of(one) == bits_of(other)
                if _is_float(one):
                    one, other = one.astype(np.float64), other.astype(np.float64)
                    same |= (np.abs(one - other) <= slack) | (np.isnan(one) & np.isnan(other))
                wrong |= ~same
        allowed = math.floor(_ILL_CONDITIONED * len(wrong)) if self.tolerance else 0
        return int(np.argmax(wrong)) if wrong.sum() > allowed else None

    def _combine(self, left: Items, right: Items) -> Items:
        """By a kernel with a block of one thread for each pair."""
        count, span = len(left[0]), self.call.span
        if not count:
            return left
        b = Builder(span)
        lefts, rights, results = ([_array(type, count, span) for type in self.monoid.types] for _ in range(3))
        at = [b.coordinate("block_id")]
        combined = combine(b, self.monoid, *([b.load(array, at)[0] for array in side] for side in (lefts, rights)))
        for array, value in zip(results, combined, strict=True):
            b.store(array, at, [value])
        parameters = (*lefts, *rights, *results)
        kernel = Kernel(self.monoid.name, parameters, (), (1, 1, 1), 1, Region(()), b.region(), (), span)
        arrays = {array: data.copy() for array, data in zip(parameters, (*left, *right, *left), strict=True)}
        try:
            execute(kernel, self.subgroup_size, (count, 1, 1), {}, arrays, most_rounds=MOST_ROUNDS)
        except Fault as fault:
            raise LaunchError(
                f"`{self.monoid.name}` fails on its identity, or when its operands are grouped in another way",
                span,
                notes=[(fault.message, fault.span or span)],
            ) from None
        return [arrays[array] for array in results]


def _is_float(data: Data) -> bool:
    return data.dtype.kind in "fV"  # bf16 is not one of NumPy's own kinds


def _sliced(items: Items, run: slice) -> Items:
    return [part[run] for part in items]


def _shown(items: Items, at: int) -> str:
    texts = [str(part[at]).lower() for part in items]
    return texts[0] if len(texts) == 1 else f"({', '.join(texts)})"
