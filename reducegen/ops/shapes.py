"""How a row is spread over threads. It depends on the row alone, so a row's bits do not depend on its batch.

The sizes are the fastest that were found on an H200.
"""

from __future__ import annotations

import math

from reducegen.ir.types import Scalar
from reducegen.targets import Feature, Target

Constants = dict[str, int]

LONGEST_SHORT_ROW = 6144
_RUN_BYTES = 16
_KEPT_BYTES = 32 * 1024  # of a row, in one block's shared memory
_MOST_BLOCKS = 8  # of a cluster
_MOST_GRID_BLOCKS = 1024  # not the GPU's own count, so that every GPU adds in the same order


def short_row(element: Scalar, cols: int, target: Target) -> Constants:
    """A team that holds the row in its registers."""
    run, each = _run_length(element, cols), 32 if cols > 512 else 32 // element.bytes
    size = _power_of_two_from(-(-cols // each))
    threads = 64 if size <= target.subgroup_size else size
    return {"VEC": run, "LOADS": max(1, -(-cols // (run * size))), "TEAM": size, "THREADS": threads}


def long_row(element: Scalar, cols: int, target: Target, is_centred: bool) -> Constants:
    """A cluster that keeps the row in its shared memory, if there is one that can."""
    run, blocks = _run_length(element, cols), -(-cols * element.bytes // _KEPT_BYTES)
    if blocks > _most_blocks(target):
        threads = 1024 if _most_blocks(target) == 1 else 512
        return {"VEC": run, "LOADS": 16 // run, "KEPT": 0, "THREADS": threads, "BLOCKS": _most_blocks(target)}
    threads = 512 if cols <= 8192 else 256
    runs = -(-cols // (run * threads * blocks))
    rounds = -(-runs * run // (8 if is_centred and run > 2 else 64 // element.bytes))
    kept = rounds if target.shared_bytes > _KEPT_BYTES else 0
    return {"VEC": run, "LOADS": -(-runs // rounds), "KEPT": kept, "THREADS": threads, "BLOCKS": blocks}


def row_reduction(element: Scalar, cols: int, target: Target, finds_position: bool) -> Constants:
    run, each = _run_length(element, cols), min(32, (64 if finds_position or cols > 512 else 32) // element.bytes)
    size = min(_power_of_two_from(-(-cols // each)), 256 if finds_position else 512)
    blocks = _most_blocks(target) if cols >= 1 << 19 else 1
    runs = max(1, -(-cols // (run * size)))
    loads = runs if runs <= each // run else min(each // run, 8)
    threads = 128 if size <= target.subgroup_size else size
    return {"VEC": run, "LOADS": loads, "TEAM": size * blocks, "THREADS": threads, "BLOCKS": blocks}


def whole_reduction(element: Scalar, count: int) -> Constants:
    run, size = _RUN_BYTES // element.bytes, count * element.bytes
    loads, threads = (4, 128) if size <= 1 << 20 else (4, 256) if size <= 1 << 24 else (2, 512)
    blocks = min(max(-(-count // (run * loads * threads)), 1), _MOST_GRID_BLOCKS)
    return {"VEC": run, "LOADS": loads, "THREADS": threads, "blocks": blocks}


def column_reduction(length: int, inner: int) -> Constants:
    width = min(_power_of_two_from(inner), 32)
    return {"WIDTH": width, "DEPTH": min(_power_of_two_from(length // 16), 1024 // width)}


def _most_blocks(target: Target) -> int:
    return _MOST_BLOCKS if Feature.CLUSTERS in target.features else 1


def _power_of_two_from(number: int) -> int:
    return 1 << max(number - 1, 0).bit_length()


def _run_length(element: Scalar, cols: int) -> int:
    """The longest run that every row of a contiguous array can start with."""
    return math.gcd(_RUN_BYTES // element.bytes, cols)
