"""The launches that sum segments of floats exactly."""

from __future__ import annotations

from pathlib import Path

from reducegen.fusion import routines
from reducegen.fusion.graph.nodes import Buffer
from reducegen.fusion.graph.sizes import Int, ceil_div
from reducegen.fusion.ragged.rows import THREADS, Rows
from reducegen.fusion.ragged.segments import long_segments
from reducegen.ir.types import I64, Scalar
from reducegen.ops.exact_schedule import limbs_of, words_of

_KERNELS = Path(__file__).with_suffix(".rk")

_CHUNK_LOG2 = 10  # no more, or a limb of f64 could overflow
_TILE = 8  # rows that a thread has in flight
_SHARED_BYTES = 20 << 10  # for a block's accumulators


def summed(x: Rows, offsets: Buffer, segments: Int, type: Scalar, order: Buffer | None = None) -> Buffer:
    """As `segments.reduced`."""
    owners, words = long_segments(offsets, segments, x.rows, 1 << _CHUNK_LOG2), words_of(type)
    windows, y = owners.size // 4, Buffer("result", type, segments * x.width)
    parts = routines.filled("parts", I64, windows * words * x.width)
    room = min(routines.machine().shared_bytes, _SHARED_BYTES) // (words * I64.bytes)
    threads = min(1 << room.bit_length() - 1, THREADS)
    params: dict[str, Scalar | int] = {"T": x.buffer.element, "R": type, "O": offsets.element, "I": owners.element}
    params |= {"P": (order or offsets).element, "IS_GATHERED": order is not None, "LIMBS": limbs_of(type)}
    params |= {"CHUNK_LOG2": _CHUNK_LOG2, "TILE": _TILE, "THREADS": threads}
    common = {"owners": owners, "parts": parts, "y": y, "width": x.width}
    routines.launch(
        _KERNELS,
        "sum_segments_exactly",
        f"a thread for each segment and column; long ones go in chunks of {1 << _CHUNK_LOG2} rows",
        x.bytes + offsets.size * offsets.element.bytes + y.size * type.bytes,
        params,
        **{"x": x.buffer, "offsets": offsets, "order": order or offsets, "x_first": x.offset, "rows": x.rows},
        **{"row_stride": x.row_stride, "column_stride": x.column_stride, "segments": segments, **common},
        blocks=ceil_div((windows + segments) * x.width, threads),
    )
    reason, blocks = "a thread rounds each sum", ceil_div(windows * x.width, threads)
    routines.launch(_KERNELS, "round_long_segments", reason, owners.size * 4, params, **common, blocks=blocks)
    return y
