"""The launches that reduce segments. `segments.rk` has the algorithm."""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple

from reducegen.fusion import routines
from reducegen.fusion.graph.nodes import Buffer
from reducegen.fusion.graph.sizes import Int, ceil_div, power_of_two_from, value_of
from reducegen.fusion.ragged.operators import OPERATORS, carried_in, result_type
from reducegen.fusion.ragged.rows import Rows, counting_type
from reducegen.fusion.trace.array import Traced
from reducegen.ir.ops import VECTOR_BYTES
from reducegen.ir.types import Scalar

_KERNELS, _OFFSETS = (Path(__file__).with_name(name) for name in ("segments.rk", "offsets.rk"))

_THREADS = 128  # a small block soon makes room, if its tasks are short
_MOST_VECTOR = 4  # elements: each needs a register for every level of the tree
_WIDE_BYTES = 32  # a row that fills a sector is read by a thread for each vector
_WIDE_TILE, _SPARSE_TILE = 8, 2  # rows that such a thread has in flight: the second if most segments have fewer
_WIDE_CHUNKS = (32, 64)  # the least and the most rows
_WIDE_UPPER_CHUNK = 64  # rows of totals
_WIDE_TASKS = 512  # for each multiprocessor, before a chunk grows
_NARROW_CHUNK = 1024
_LANE_ROWS, _TEAM_ROWS = 16, 16  # that a lane has in flight, for its subgroup and for its team
_MOST_WHOLE_ROW = 8  # elements of a narrow row that one lane takes together
_DENSE_DEPTH = 4  # neighbouring rows for each lane, if they are neighbours in memory
_LABELLED_ROWS = 8  # by each thread


class Shape(NamedTuple):
    """Of one level's work."""

    chunk: int
    vector: int = 1
    is_wide: bool = False
    team: int = 1  # lanes for each segment
    tile: int = _WIDE_TILE


def reduced(x: Rows, offsets: Buffer, segments: Int, op: str, type: Scalar, order: Buffer | None = None) -> Buffer:
    """`type` is that of the caller's array. With `order`, place `i` of the segments holds row `order[i]` of `x`."""
    shape, y = _first_shape(x, segments), Buffer("result", result_type(op, type), segments * x.width)
    owners, first_log2 = long_segments(offsets, segments, x.rows, shape.chunk), _log2(shape.chunk)
    index, windows = owners.element, owners.size // 4
    level, longest, lanes = 0, x.rows, routines.machine().target.subgroup_size
    upper_chunk = _WIDE_UPPER_CHUNK if shape.is_wide else _NARROW_CHUNK
    while True:
        totals, columns = Buffer("totals", carried_in(op, type), 2 * windows * x.width), x.width // shape.vector
        window_blocks = ceil_div(windows * columns * (1 if shape.is_wide else lanes), _THREADS)
        is_dense = x.width == shape.vector and x.row_stride == shape.vector
        lane_rows, team_rows = (_in_flight(rows, shape.vector) for rows in (_LANE_ROWS, _TEAM_ROWS))
        depth = _DENSE_DEPTH if is_dense and not order and not shape.is_wide else 1
        steps = shape.tile if shape.is_wide else lane_rows // depth
        tiles = shape.chunk // (lane_rows * lanes)
        if shape.is_wide:
            tiles = (upper_chunk if level else _WIDE_CHUNKS[1]) // steps
        params: dict[str, Scalar | int] = {"T": x.buffer.element, "A": totals.element, "R": y.element, "I": index}
        params |= {"O": offsets.element, "P": (order or offsets).element, "OP": OPERATORS.index(op)}
        params |= {"VECTOR": shape.vector, "IS_FIRST": level == 0, "IS_GATHERED": order is not None}
        params |= {"IS_WIDE": shape.is_wide, "IS_DENSE": is_dense, "TEAM_LOG2": _log2(shape.team), "DEPTH": depth}
        params |= {"TEAM_STEPS": team_rows // depth, "STEPS": steps, "LEVELS": _log2(tiles)}
        params |= {"S": counting_type(abs(x.row_stride)), "UPPER_LOG2": _log2(upper_chunk), "THREADS": _THREADS}
        worker = "a thread" if shape.is_wide else f"{shape.team} lane(s)"
        rest = (offsets.size * offsets.element.bytes + y.size * y.element.bytes) * (level == 0)
        routines.launch(
            _KERNELS,
            "reduce_segments",
            f"{worker} for each segment and {shape.vector} column(s); long ones go in chunks of {shape.chunk} rows",
            value_of(x.bytes + rest),
            params,
            **{"x": x.buffer, "offsets": offsets, "order": order or offsets, "owners": owners, "totals": totals},
            **{"y": y, "x_first": x.offset // shape.vector, "row_stride": x.row_stride // shape.vector},
            **{"column_stride": x.column_stride, "rows": x.rows, "width": columns, "segments": segments},
            **{"windows": windows, "level": level, "first_log2": first_log2, "window_blocks": window_blocks},
            blocks=window_blocks + ceil_div(segments * columns * shape.team, _THREADS),
        )
        if windows == 0:
            return y
        level, longest, segments, order = level + 1, ceil_div(longest, shape.chunk), windows, None
        x = Rows.row_major(totals, 2 * windows, x.width)
        shape = Shape(upper_chunk, _vector(x, shape.is_wide), shape.is_wide)
        windows = ceil_div(x.rows, shape.chunk) if longest > shape.chunk else 0


def long_segments(offsets: Buffer, segments: Int, rows: Int, chunk: int) -> Buffer:
    """Four numbers for each window. There are no windows if no segment can be long."""
    index, windows = counting_type(rows, segments), ceil_div(rows, chunk) if rows > chunk else 0
    owners = Buffer("owners", index, windows * 4)
    routines.launch(
        _KERNELS,
        "find_long_segments",
        f"a search of the offsets for every {chunk} rows",
        owners.size * index.bytes,
        {"O": offsets.element, "I": index, "THREADS": _THREADS},
        **{"offsets": offsets, "owners": owners, "rows": rows, "segments": segments},
        **{"chunk_log2": _log2(chunk), "blocks": ceil_div(windows, _THREADS)},
    )
    return owners


def labels(offsets: Buffer, segments: Int, rows: Int) -> Traced:
    """For each row its segment, or -1."""
    found = Buffer("labels", counting_type(rows, segments), rows)
    routines.launch(
        _OFFSETS,
        "label_rows",
        "a search of the offsets for each row",
        rows * found.element.bytes,
        {"O": offsets.element, "I": found.element, "THREADS": _THREADS, "ITEMS": _LABELLED_ROWS},
        **{"offsets": offsets, "labels": found, "rows": rows, "segments": segments},
        blocks=ceil_div(rows, _THREADS * _LABELLED_ROWS),
    )
    return routines.read(found, (rows,))


def _first_shape(x: Rows, segments: Int) -> Shape:
    is_wide = x.width * x.buffer.element.bytes >= _WIDE_BYTES and (x.column_stride == 1 or x.row_stride != 1)
    machine, vector = routines.machine(), _vector(x, is_wide)
    if is_wide:
        wanted = x.rows * (x.width // vector) // (_WIDE_TASKS * machine.multiprocessors)
        tile = _SPARSE_TILE if x.rows < _SPARSE_TILE * segments else _WIDE_TILE
        return Shape(_power_of_two_within(wanted, *_WIDE_CHUNKS), vector, is_wide=True, tile=tile)
    # A team's tile holds a segment that is half as long again as the mean.
    wanted = ceil_div(3 * x.rows, 2 * _in_flight(_TEAM_ROWS, vector) * segments)
    team = _power_of_two_within(wanted, 1, machine.target.subgroup_size)
    return Shape(_NARROW_CHUNK, vector, team=team)


def _in_flight(rows: int, vector: int) -> int:
    return min(rows, max(rows * 2 // power_of_two_from(vector), _DENSE_DEPTH))


def _vector(x: Rows, is_wide: bool) -> int:
    vector = min(_MOST_VECTOR, VECTOR_BYTES // x.buffer.element.bytes)
    if x.column_stride != 1 or x.buffer.misalignment != 0:
        return 1
    if not is_wide and x.width <= _MOST_WHOLE_ROW:
        width = int(x.width)
        if all(size % width == 0 for size in (x.offset, x.row_stride, x.buffer.size)):
            return width
    while any(size % vector != 0 for size in (x.width, x.offset, x.row_stride)):
        vector //= 2
    return vector


def _power_of_two_within(size: Int, least: int, most: int) -> int:
    return least if size <= least else most if size > most // 2 else power_of_two_from(size)


def _log2(power: int) -> int:
    return power.bit_length() - 1
