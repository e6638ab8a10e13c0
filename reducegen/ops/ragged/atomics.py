"""Bins with no sort: the sums of integers, exact sums, and every type's min and max."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np

from reducegen.fusion import routines
from reducegen.fusion.graph.nodes import Buffer
from reducegen.fusion.graph.sizes import ceil_div, product
from reducegen.fusion.ragged.operators import OPERATORS, result_type
from reducegen.fusion.ragged.rows import THREADS, Rows, counting_type
from reducegen.fusion.trace.array import Traced
from reducegen.fusion.trace.ufuncs import where, with_bits
from reducegen.ir.types import BOOL, I32, I64, Number, Scalar
from reducegen.ops.exact import exact_total
from reducegen.ops.exact_schedule import limbs_of, words_of
from reducegen.sim import DTYPES

_KERNELS = Path(__file__).with_name("atomics.rk")

_SLOTS = 1024
_ITEMS = 4  # that a thread has in flight
_ROUNDS = 8
_MOST_EXACT_ROWS = 2**31  # each adds up to a digit to a word
_SORT_BYTES = 16  # of workspace, for each row
_SMALL_BYTES = 16 << 20  # of accumulators: they stay in the cache


def can_scatter(x: Traced, size: int, op: str, is_exact: bool) -> bool:
    """An exact sum needs an accumulator for each element of the result, which may take more room than a sort."""
    if not is_exact:
        return op in ("min", "max") or (op == "sum" and not x.type.is_float)
    rows, needed = x.sizes[0], size * product(x.sizes[1:]) * words_of(x.type) * I64.bytes
    return rows < _MOST_EXACT_ROWS and (needed <= _SMALL_BYTES or needed <= rows * _SORT_BYTES)


def scattered(x: Rows, index: Buffer, size: int, op: str, type: Scalar) -> Any:
    """`type` is that of the caller's array. The result is flat."""
    result = result_type(op, type)
    if not result.is_float:
        empty = 0 if op == "sum" else result.lowest if op == "max" else result.highest
        return _updated(x, index, size, op, I32 if result is BOOL else result.carrier, empty).widened(result)
    if op == "sum":
        return exact_total(_updated(x, index, size, op, I64, 0).reshape(-1, words_of(type)), DTYPES[type])
    word, infinity = I64 if result.bits == 64 else I32, result.carrier.encode(np.inf)
    keys = _updated(x, index, size, op, word, ~infinity if op == "max" else infinity)
    return with_bits(where(keys < 0, keys ^ word.highest, keys), keys.widened(result))


def _updated(x: Rows, index: Buffer, size: int, op: str, word: Scalar, empty: Number) -> Traced:
    type = x.buffer.element
    limbs, words = (limbs_of(type), words_of(type)) if type.is_float and op == "sum" else (0, 1)
    bins = routines.filled("bins", word, size * x.width * words, empty)
    params: dict[str, Scalar | int] = {"T": type, "A": word, "J": index.element, "S": counting_type(bins.size)}
    params |= {"OP": OPERATORS.index(op), "IS_FLOAT": type.is_float, "IS_COLUMN": x.width == 1, "LIMBS": limbs}
    params |= {"SLOTS": min(_SLOTS, routines.machine().shared_bytes // 32), "THREADS": THREADS}
    routines.launch(
        _KERNELS,
        "update_bins",
        "integer atomics, since the order does not matter",
        x.bytes + x.rows * index.element.bytes + 2 * bins.size * word.bytes,
        params | {"ITEMS": _ITEMS, "ROUNDS": _ROUNDS},
        **{"x": x.buffer, "index": index, "bins": bins, "x_first": x.offset, "row_stride": x.row_stride},
        **{"column_stride": x.column_stride, "rows": x.rows, "width": x.width, "size": size},
        blocks=ceil_div(x.rows * x.width, THREADS * _ITEMS * _ROUNDS),
    )
    return routines.read(bins, (bins.size,))
