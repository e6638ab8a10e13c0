"""`topk`. Radix selects cut a long row down to its k best, in their own order, and a stable sort then ranks those."""

from __future__ import annotations

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from reducegen.fusion import routines
from reducegen.fusion.gradient.backpropagation import rule_of
from reducegen.fusion.gradient.views import MOST_COMPARED
from reducegen.fusion.graph.nodes import Buffer
from reducegen.fusion.graph.sizes import Int, ceil_div, derive, power_of_two_from, product
from reducegen.fusion.trace.array import Traced, one_axis
from reducegen.fusion.trace.dtypes import TraceError
from reducegen.fusion.trace.indexing import indices_along
from reducegen.fusion.trace.numbers import RuntimeFloat
from reducegen.fusion.trace.shaping import moveaxis, reshape
from reducegen.fusion.trace.tracking import reducing_primitive
from reducegen.fusion.trace.ufuncs import where
from reducegen.ir.types import I64, U32, U64, Scalar
from reducegen.ops.operation import array, operation

_KERNELS = Path(__file__).with_suffix(".rk")

_THREADS = 256
_SORTED_WHOLE = 64  # a row of up to this length needs no select
_ITEMS, _MOST_ITEM_BYTES = 16, 128  # of keys in a thread of a select: the first, until the block has `_THREADS`
_LEAST_CHUNK = 4096
_CHUNK_OVER_K = 16  # what a select is meant to divide a row by
_BUSY_CHUNK_OVER_K = 8  # what will do on a full GPU
_LEAST_CHUNK_OVER_K = 4  # below this, the row is sorted instead
_LEAST_SORT_SLOTS = 512
_LONGEST_RUN = 2048

_Params = dict[str, Scalar | int]


class _Rows(NamedTuple):
    """What is still in the running, and where."""

    values: Buffer
    indices: Buffer | None  # None while an element's index is its place in the row
    first: Int
    pitch: Int
    step: Int
    height: Int
    length: Int


@operation
def topk(x: Any, k: int, axis: int = -1, largest: bool = True) -> Any:
    """`(values, indices)` of an axis's `k` best, best first. NaN is above `inf`; ties go to the lowest index."""
    x = array("x", x)
    if isinstance(k, bool) or not isinstance(k, int | np.integer):
        found = "a float" if isinstance(k, RuntimeFloat) else "an array" if isinstance(k, Traced) else repr(k)
        raise TraceError(f"`k` must be an integer, not {found}")
    if not isinstance(largest, bool | np.bool_):
        raise TraceError(f"`largest` must be True or False, not {largest!r}")
    k, axis = int(k), one_axis(axis, x.sizes)
    if not 0 <= k <= x.sizes[axis]:
        raise TraceError(f"`k` is {k}, but axis {axis} of `x` has {x.sizes[axis]!r} elements")
    return tuple(moveaxis(part, -1, axis) for part in _best(moveaxis(x, axis, -1), k, bool(largest), False))


def best_numbers(x: Traced, k: int) -> tuple[Any, Any]:
    """As `topk` of the rows with -inf for each NaN, but with no such copy. The type must have a -inf."""
    values, indices = _best(x, k, True, True)
    return where(np.isnan(values), -np.inf, values), indices


@reducing_primitive
def _best(x: Traced, k: int, largest: bool, nan_is_lowest: bool) -> list[Traced]:
    *outer, length = x.sizes
    rows = _Rows(Buffer("values", x.type, 0), Buffer("indices", I64, 0), 0, 0, 1, 0, 0)
    if k and not x.is_empty:
        rows = _Ranking(x.type, k, largest, nan_is_lowest).best(reshape(x, (product(outer), length)))
    assert rows.indices
    return [routines.read(buffer, (*outer, k)) for buffer in (rows.values, rows.indices)]


@rule_of(_best)
def _through_best(grads: Any, results: Any, x: Traced, k: int, *_: bool) -> Any:
    grad, indices = grads[0], results[1]
    if grad.is_empty:
        return (0,)
    if k <= MOST_COMPARED:
        columns = indices_along(x.ndim - 1, x.sizes)
        spread: Any = 0
        for at in range(k):
            spread = where(indices[..., at, None] == columns, grad[..., at, None], spread)
        return (spread,)
    rows = reshape(indices_along(0, (product(x.sizes[:-1]),)), (*x.sizes[:-1], 1))
    return (reshape(routines.placed(grad, rows * x.sizes[-1] + indices, product(x.sizes)), x.sizes),)


class _Ranking:
    def __init__(self, type: Scalar, k: int, largest: bool, nan_is_lowest: bool) -> None:
        self.nan_is_lowest = nan_is_lowest
        self.type, self.k, self.largest, self.key = type, k, largest, U64 if type.bytes == 8 else U32
        self.machine = routines.machine()
        has_room = self.machine.shared_bytes > 2 * _LONGEST_RUN * U64.bytes
        self.run = _LONGEST_RUN if has_room else _LONGEST_RUN // 2
        # A double block saves launches, but has a multiprocessor to itself, which then idles while it loads.
        self.chunk = _THREADS * _MOST_ITEM_BYTES // self.key.bytes
        self.longest_chunk = 2 * self.chunk if has_room else self.chunk

    def best(self, x: Traced) -> _Rows:
        buffer, first, (pitch, step) = routines.strided(x)
        rows = _Rows(buffer, None, first, pitch, step, *x.sizes)
        if self._selects(rows.length):
            if step != 1:  # a block would use one element of each line that it fetched
                rows = _Rows(routines.copied(x), None, 0, rows.length, 1, *x.sizes)
            while self._selects(rows.length):
                rows = self._select(rows)
        rows, run = self._sort(rows)
        spare = None
        while rows.length > run:
            rows, spare, run = self._merge(rows, run, spare), rows, 2 * run
        return rows

    def _selects(self, length: Int) -> bool:
        is_worth_it = length > _SORTED_WHOLE and length > 1 << (self.k - 1).bit_length()
        return is_worth_it and self.k * _LEAST_CHUNK_OVER_K <= self.longest_chunk

    def _select(self, rows: _Rows) -> _Rows:
        k, most, lanes = self.k, power_of_two_from(self.k), self.machine.target.subgroup_size
        chunks: Int = 1
        kept: Int = k
        is_busy = rows.height * rows.length > self.machine.multiprocessors * self.longest_chunk
        longest = self.chunk if is_busy and k * _BUSY_CHUNK_OVER_K <= self.chunk else self.longest_chunk
        if rows.length <= longest:
            held = power_of_two_from(rows.length)
        else:
            held = min(max(_CHUNK_OVER_K * most, _LEAST_CHUNK), longest)
            chunks = ceil_div(rows.length, held)
            kept = rows.length // held * k + derive("min({}, {})", min, rows.length % held, k)
        threads = max(min(held // _ITEMS, _THREADS), held * self.key.bytes // _MOST_ITEM_BYTES, lanes)
        items = held // threads
        if items >= 4 and rows.length <= held // 4 * 3:
            items = items // 4 * 3
        reason = f"a block selects the best {k} of up to {threads * items} elements"
        params: _Params = {"Ballot": U64 if lanes > 32 else U32, "THREADS": threads, "ITEMS": items, "MOST": most}
        return self._launch("select_best", reason, rows, kept, params, chunks=chunks, blocks=rows.height * chunks)

    def _sort(self, rows: _Rows) -> tuple[_Rows, int]:
        """Also gives the length of the sorted runs."""
        is_split = rows.length > self.run
        run = self.run if is_split else power_of_two_from(rows.length)
        slots, runs = max(run, _LEAST_SORT_SLOTS), ceil_div(rows.length, run) if is_split else 1
        params: _Params = {"THREADS": _THREADS, "ITEMS": slots // _THREADS, "LEVELS": run.bit_length() - 1}
        params["SPLIT"], blocks = is_split, ceil_div(rows.height * runs, slots // run)
        reason, kept = f"a block sorts runs of {run} elements", rows.length if is_split else self.k
        return self._launch("sort_runs", reason, rows, kept, params, runs=runs, blocks=blocks), run

    def _merge(self, rows: _Rows, half: int, spare: _Rows | None) -> _Rows:
        """All but the last write over the input of the one before, so that the workspace does not grow."""
        kept, into = (rows.length, spare) if rows.length > 2 * half else (self.k, None)
        reason = f"runs of {half} elements are too long to merge in a block"
        sizes = {"half": half, "blocks": ceil_div(rows.values.size, _THREADS)}
        return self._launch("merge_runs", reason, rows, kept, {"THREADS": _THREADS}, into, **sizes)

    def _launch(
        self,
        kernel: str,
        reason: str,
        rows: _Rows,
        kept: Int,
        params: _Params,
        into: _Rows | None = None,
        /,
        **sizes: Int,
    ) -> _Rows:
        """Its result has rows of `kept` elements."""
        size = rows.height * kept
        values, indices = into[:2] if into else (Buffer("values", self.type, size), Buffer("indices", I64, size))
        common: _Params = {
            "T": self.type,
            "Key": self.key,
            "LARGEST": self.largest,
            "NAN_IS_LOWEST": self.nan_is_lowest,
            "INDEXED": rows.indices is not None,
        }
        arrays = {"x": rows.values, "known": rows.indices or Buffer("unused", I64, 1), "values": values}
        sizes |= {"first": rows.first, "pitch": rows.pitch, "step": rows.step, "rows": rows.height}
        sizes |= {"length": rows.length, "k": self.k, "kept": kept}
        moved = rows.height * rows.length * self.type.bytes + values.size * (self.type.bytes + I64.bytes)
        routines.launch(_KERNELS, kernel, reason, moved, common | params, indices=indices, **arrays, **sizes)
        return _Rows(values, indices, 0, kept, 1, rows.height, kept)
