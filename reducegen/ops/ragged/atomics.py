"""Bins with no sort: the sums of integers, and every type's min and max."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np

from reducegen.fusion import routines
from reducegen.fusion.graph.nodes import Buffer
from reducegen.fusion.graph.sizes import ceil_div
from reducegen.fusion.trace.array import Traced
from reducegen.fusion.trace.ufuncs import with_bits
from reducegen.ir.types import BOOL, I32, I64, Scalar
from reducegen.ops.ragged.operators import OPERATORS, result_type
from reducegen.ops.ragged.rows import THREADS, Rows, counting_type

_KERNELS = Path(__file__).with_name("atomics.rk")

_SLOTS = 1024
_ITEMS = 4  # that a thread has in flight
_ROUNDS = 8


def can_scatter(op: str, type: Scalar) -> bool:
    return op in ("min", "max") or (op == "sum" and not type.is_float)


def scattered(x: Rows, index: Buffer, size: int, op: str, type: Scalar) -> Traced:
    """`type` is that of the caller's array. The result is flat."""
    result = result_type(op, type)
    word = (
        I64 if result.bits == 64 and result.is_float else I32 if result.is_float or result is BOOL else result.carrier
    )
    empty = 0 if op == "sum" else result.lowest if op == "max" else result.highest
    if result.is_float:
        infinity = result.carrier.encode(np.inf)
        empty = ~infinity if op == "max" else infinity
    bins = routines.filled("bins", word, size * x.width, empty)
    params: dict[str, Scalar | int] = {"T": x.buffer.element, "A": word, "J": index.element, "OP": OPERATORS.index(op)}
    params |= {"S": counting_type(bins.size), "IS_FLOAT": type.is_float, "IS_COLUMN": x.width == 1}
    is_cramped = routines.machine().shared_bytes < 32 * _SLOTS
    routines.launch(
        _KERNELS,
        "update_bins",
        "integer atomics, since the order does not matter",
        x.bytes + x.rows * index.element.bytes + 2 * bins.size * word.bytes,
        params
        | {"SLOTS": _SLOTS // 2 if is_cramped else _SLOTS, "THREADS": THREADS, "ITEMS": _ITEMS, "ROUNDS": _ROUNDS},
        **{"x": x.buffer, "index": index, "bins": bins, "x_first": x.offset, "row_stride": x.row_stride},
        **{"column_stride": x.column_stride, "rows": x.rows, "width": x.width, "size": size},
        blocks=ceil_div(x.rows * x.width, THREADS * _ITEMS * _ROUNDS),
    )
    found: Any = routines.read(bins, (bins.size,))
    if result.is_float:
        return with_bits(np.where(found < 0, found ^ word.highest, found), found.widened(result))
    return found.widened(result)  # type: ignore[no-any-return]
