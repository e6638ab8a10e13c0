"""How a row is spread over threads. It depends on the row alone, so a row's bits do not depend on its batch."""

from __future__ import annotations

import math

from reducegen.ir.types import Scalar

Constants = dict[str, int]

_RUN_BYTES = 16
_LEAST_THREADS = 128  # of a block whose teams are parts of subgroups
_MOST_BLOCKS = 8  # of a cluster
_MOST_GRID_BLOCKS = 1024  # not the GPU's own count, so that every GPU adds in the same order


def _power_of_two_from(number: int) -> int:
    return 1 << max(number - 1, 0).bit_length()


def _run_length(element: Scalar, cols: int) -> int:
    """The longest run that every row of a contiguous array can start with."""
    return math.gcd(_RUN_BYTES // element.bytes, cols)


def team(run: int, loads: int, size: int, blocks: int, subgroup_size: int) -> Constants:
    threads = _LEAST_THREADS if size <= subgroup_size else size // blocks
    return {"VEC": run, "LOADS": loads, "TEAM": size, "THREADS": threads, "BLOCKS": blocks}


def row_in_registers(element: Scalar, cols: int, subgroup_size: int, has_clusters: bool) -> Constants | None:
    """A team that holds a whole row; None if the row is too long."""
    run = _run_length(element, cols)
    each = 16 if cols <= 1024 else 32 if cols <= 8192 else 64
    size = _power_of_two_from(-(-cols // each))
    blocks = min(max(size // 256, 1), _MOST_BLOCKS) if has_clusters and size > 512 else 1
    return team(run, -(-cols // (run * size)), size, blocks, subgroup_size) if size // blocks <= 512 else None


def row_in_passes(element: Scalar, cols: int) -> Constants:
    run = _run_length(element, cols)
    return {"VEC": run, "LOADS": 16 // run, "TEAM": 1024}


def row_reduction(element: Scalar, cols: int, subgroup_size: int, has_clusters: bool) -> Constants:
    run = _run_length(element, cols)
    each = min(32, 64 // element.bytes)
    size = min(_power_of_two_from(-(-cols // each)), 256)
    blocks = _MOST_BLOCKS if has_clusters and cols >= 1 << 19 else 1
    loads = max(1, min(each // run, -(-cols // (run * size))))
    return team(run, loads, size * blocks, blocks, subgroup_size)


def whole_reduction(element: Scalar, count: int) -> Constants:
    run, loads, threads = _RUN_BYTES // element.bytes, 4, 256
    blocks = min(max(-(-count // (run * loads * threads)), 1), _MOST_GRID_BLOCKS)
    return {"VEC": run, "LOADS": loads, "THREADS": threads, "blocks": blocks}


def column_reduction(length: int, inner: int) -> Constants:
    width = min(_power_of_two_from(inner), 32)
    return {"WIDTH": width, "DEPTH": min(_power_of_two_from(length // 16), 1024 // width)}
