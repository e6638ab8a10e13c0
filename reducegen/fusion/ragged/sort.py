"""A stable radix sort, which turns bins into segments. It takes as many passes as the greatest key has digits."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from reducegen.fusion import routines
from reducegen.fusion.graph.nodes import Buffer
from reducegen.fusion.graph.sizes import Int, ceil_div, power_of_two_from, product
from reducegen.fusion.ragged.rows import THREADS, Rows, counting_type
from reducegen.fusion.trace.array import Traced
from reducegen.fusion.trace.ufuncs import where
from reducegen.ir.types import Scalar
from reducegen.sim import DTYPES

_KERNELS = Path(__file__).with_name("sort.rk")

_MOST_RADIX = 256
_MOST_SUBGROUPS = 8  # each has a counter for every digit
_MOST_ITEMS = 16  # for each thread
_MOST_SHARED_BYTES = 44 << 10


def as_segments(x: Traced, index: Traced, size: Int) -> tuple[Rows, Buffer, Buffer | None]:
    """The rows, the bins' offsets, and the order in which to read the rows unless they lie in it."""
    # One element is cheaper to move with its index than to gather afterwards.
    values = routines.flat(routines.unrounded(x)) if product(x.sizes[1:]) == 1 else None
    offsets, moved = _grouped(index.astype(np.int64), size, values)
    return (Rows.row_major(moved, x.sizes[0], 1), offsets, None) if values else (Rows.of(x), offsets, moved)


def _grouped(index: Traced, size: Int, values: Buffer | None) -> tuple[Buffer, Buffer]:
    """The bins' offsets, and the values in the order of their bins: by default, the rows' numbers.

    `index` holds i64. Rows whose index is out of range come after the last offset.
    """
    (rows,), machine = index.sizes, routines.machine()
    place, key = counting_type(rows, size), counting_type(size)
    value, lanes = values.element if values else place, machine.target.subgroup_size
    radix, items = min(_MOST_RADIX, _MOST_SUBGROUPS * lanes), _MOST_ITEMS
    radix //= 1 if machine.shared_bytes >= _MOST_SHARED_BYTES or radix < _MOST_RADIX else 2
    counters = 4 * (radix // lanes) + 2 * place.bytes
    while radix * (items * (key.bytes + max(value.bytes, 4)) + counters) > min(
        machine.shared_bytes, _MOST_SHARED_BYTES
    ):
        items //= 2
    tiles, bits = ceil_div(rows, radix * items), radix.bit_length() - 1
    keyed = where((index >= 0) & (index < size), index, size).astype(DTYPES[key])
    keys, spare_keys = routines.copied(keyed, "keys"), Buffer("keys", key, rows)
    spare_values = [Buffer("values", value, rows) for _ in range(2)]
    counts = Buffer("counts", place, radix * tiles)
    for turn, shift in enumerate(range(0, power_of_two_from(size + 1).bit_length() - 1, bits)):
        params: dict[str, Scalar | int] = {"K": key, "I": place, "RADIX": radix, "ITEMS": items}
        reason, common = f"bits {shift} to {shift + bits - 1} of a stable sort", {"rows": rows, "blocks": tiles}
        routines.launch(
            _KERNELS, "count_digits", reason, rows * key.bytes, params, keys=keys, counts=counts, shift=shift, **common
        )
        ends = routines.flat(routines.read(counts, (counts.size,)).cumsum(dtype=DTYPES[place]))
        routines.launch(
            _KERNELS,
            "move_by_digit",
            reason,
            rows * (2 * key.bytes + (2 if values else 1) * value.bytes),
            params | {"V": (values or keys).element, "W": value, "IS_NUMBERED": values is None},
            **{"keys": keys, "values": values or keys, "ends": ends, "shift": shift, **common},
            **{"moved_keys": spare_keys, "moved_values": spare_values[turn % 2]},
        )
        keys, spare_keys, values = spare_keys, keys, spare_values[turn % 2]
    offsets = Buffer("offsets", place, size + 1)
    routines.launch(
        _KERNELS,
        "find_offsets",
        "a search of the sorted indices for each bin",
        offsets.size * place.bytes,
        {"K": key, "I": place, "THREADS": THREADS},
        **{"keys": keys, "offsets": offsets, "rows": rows, "blocks": ceil_div(size + 1, THREADS)},
    )
    assert values
    return offsets, values
