"""The arithmetic of atomic updates."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from reducegen.ir.ops import AtomicOperator, Opcode
from reducegen.ir.types import BY_DTYPE_NAME
from reducegen.sim.scalars import Data, bits_of, compute

_UFUNCS = {
    "add": np.add,
    "min": np.minimum,
    "max": np.maximum,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
}
_SIGNS = {"min": np.logical_or, "max": np.logical_and}
_FEW_THREADS = 8


def apply_atomic(operator: AtomicOperator, flat: Data, offsets: Data, operands: Sequence[Data]) -> Data:
    """Updates the elements at these offsets, one thread after the other, and gives what each found."""
    if operator == "cas" and flat.dtype.kind == "f":
        return apply_atomic(operator, bits_of(flat), offsets, [*map(bits_of, operands)]).view(flat.dtype)
    type, (*expected, values) = BY_DTYPE_NAME[flat.dtype.name], operands
    order = np.argsort(offsets, kind="stable")
    _, starts, counts = np.unique(offsets[order], return_index=True, return_counts=True)
    found = np.empty_like(values)
    if len(starts) * _FEW_THREADS < counts.max():  # few elements, and many threads at each
        for turn in np.split(order, starts[1:]):
            offset = offsets[turn[:1]]
            if expected:
                states = _swapped(flat[offset], expected[0][turn], values[turn])
            else:
                states = np.concatenate([flat[offset], values[turn]])
                states = _accumulated(operator, states) if operator in _UFUNCS else states
            found[turn], flat[offset] = states[:-1], states[-1]
        return found
    for position in range(counts.max()):
        turn = order[starts[counts > position] + position]
        found[turn] = old = flat[offsets[turn]]
        new = np.where(old == expected[0][turn], values[turn], old) if expected else values[turn]
        flat[offsets[turn]] = compute(Opcode(operator), type, [old, new]) if operator in _UFUNCS else new
    return found


def _accumulated(operator: AtomicOperator, states: Data) -> Data:
    totals: Data = _UFUNCS[operator].accumulate(states, dtype=states.dtype)
    if operator in _SIGNS and states.dtype.kind == "f":  # NumPy does not put -0 below +0
        totals = np.where(_SIGNS[operator].accumulate(np.signbit(states)), -abs(totals), abs(totals))
    return totals


def _swapped(first: Data, expected: Data, values: Data) -> Data:
    """What an integer holds before and after each of these compare-and-swaps."""
    states = first.tolist()
    for wanted, value in zip(expected.tolist(), values.tolist(), strict=True):
        states.append(value if states[-1] == wanted else states[-1])
    return np.array(states, first.dtype)
