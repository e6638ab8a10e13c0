"""The arithmetic of atomic updates."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from reducegen.ir.ops import AtomicOperator
from reducegen.sim.scalars import Data

_UFUNCS = {
    "add": np.add,
    "min": np.minimum,
    "max": np.maximum,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
}
_FEW_THREADS = 8


def apply_atomic(operator: AtomicOperator, flat: Data, offsets: Data, operands: Sequence[Data]) -> Data:
    """Updates the elements at these offsets, one thread after the other, and gives what each found."""
    *expected, values = operands
    order = np.argsort(offsets, kind="stable")
    _, starts, counts = np.unique(offsets[order], return_index=True, return_counts=True)
    found, ufunc = np.empty_like(values), _UFUNCS.get(operator)
    if len(starts) * _FEW_THREADS < counts.max():  # few elements, and many threads at each
        for turn in np.split(order, starts[1:]):
            offset = offsets[turn[:1]]
            if expected:
                states = _swapped(flat[offset], expected[0][turn], values[turn])
            else:
                states = np.concatenate([flat[offset], values[turn]])
                states = ufunc.accumulate(states, dtype=flat.dtype) if ufunc else states
            found[turn], flat[offset] = states[:-1], states[-1]
        return found
    for position in range(counts.max()):
        turn = order[starts[counts > position] + position]
        found[turn] = old = flat[offsets[turn]]
        new = np.where(old == expected[0][turn], values[turn], old) if expected else values[turn]
        flat[offsets[turn]] = ufunc(old, new) if ufunc else new
    return found


def _swapped(first: Data, expected: Data, values: Data) -> Data:
    """What an integer holds before and after each of these compare-and-swaps."""
    states = first.tolist()
    for wanted, value in zip(expected.tolist(), values.tolist(), strict=True):
        states.append(value if states[-1] == wanted else states[-1])
    return np.array(states, first.dtype)
