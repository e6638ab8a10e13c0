"""How the threads of `exact_rows` go over an array. Any order gives the same sum, so they follow memory."""

from __future__ import annotations

from typing import NamedTuple

from reducegen.fusion.graph.layouts import Axis, Factor, Layout, merged
from reducegen.fusion.graph.nodes import Access, Buffer
from reducegen.fusion.graph.sizes import Int, ceil_div, power_of_two_from, product, value_of
from reducegen.fusion.schedules.schedule import Machine
from reducegen.ir.ops import VECTOR_BYTES
from reducegen.ir.types import F64, I64, Scalar

# Fixed by the kernels.
_KINDS, _BINS, _MOST_FACTORS = 5, 16, 4
_MOST_IN_BINS, _MOST_IN_LIMBS = 1 << 13, 1 << 10  # for a thread to add: half of what could round, or overflow

_BLOCK_BYTES = 36 << 10  # of shared memory, which decides a block's threads
_TILE = 16  # elements that a thread loads at once
_SHARE = 256  # elements for a thread where the GPU is full anyway, to pay for clearing and merging its column
_LEAST_SHARE = 64  # the same, when a row is split
_BLOCKS_PER_MULTIPROCESSOR = 12  # two waves
_FEW_ROW_BLOCKS = 32
_ROWS_ABREAST, _LEAST_ROWS_ABREAST = 32, 8  # in a block that goes across the rows
_INPUT_OVER_WORKSPACE = 100


def limbs_of(type: Scalar) -> int:
    return 67 if type is F64 else 10


def words_of(type: Scalar) -> int:
    return limbs_of(type) + _KINDS


class Kept(NamedTuple):
    size: Int
    stride: Int
    result_stride: Int


class Rows(NamedTuple):
    """Factors are listed fastest first, and no reduced one goes backwards."""

    buffer: Buffer
    first: Int
    kept: list[Kept]
    reduced: Axis

    @property
    def count(self) -> Int:  # type: ignore[override]
        return product(factor.size for factor in self.kept)

    @property
    def length(self) -> Int:
        return product(factor.size for factor in self.reduced)


class Schedule(NamedTuple):
    chunks: Int  # blocks for each row
    constants: dict[str, int]
    arguments: dict[str, Int]
    reason: str


def rows_of(leaf: Access, axes: tuple[int, ...]) -> Rows | None:
    """None if the layout has more factors than the kernel takes."""
    assert isinstance(leaf.source, Buffer)
    backwards = [factor for at in axes for factor in leaf.layout.axes[at]]
    first = leaf.layout.offset + sum((size - 1) * stride for size, stride in backwards if stride < 0)
    forwards = [Factor(size, abs(stride)) for size, stride in backwards]
    reduced = merged(sorted(forwards, key=_slowness, reverse=True))[::-1] or (Factor(1, 1),)
    factors = merged(Layout(tuple(axis for at, axis in enumerate(leaf.layout.axes) if at not in axes)).factors)[::-1]
    kept = [Kept(*factor, product(size for size, _ in factors[:at])) for at, factor in enumerate(factors)]
    if max(len(kept), len(reduced)) > _MOST_FACTORS:
        return None
    return Rows(leaf.source, first, sorted(kept, key=_slowness) or [Kept(1, 0, 0)], reduced)


def schedule_for(rows: Rows, machine: Machine) -> Schedule:
    type, count, length = rows.buffer.element, rows.count, rows.length
    room = min(_BLOCK_BYTES, machine.shared_bytes) // (max(words_of(type), _BINS) * I64.bytes)
    threads, most = 1 << room.bit_length() - 1, _MOST_IN_LIMBS if type is F64 else _MOST_IN_BINS
    wanted = machine.multiprocessors * _BLOCKS_PER_MULTIPROCESSOR
    is_across = count > 1 and _slowness(rows.kept[0]) < _slowness(rows.reduced[0])
    may_split = length * type.bytes > _INPUT_OVER_WORKSPACE * words_of(type) * I64.bytes

    abreast = _power_up_to(count, _ROWS_ABREAST if may_split else _LEAST_ROWS_ABREAST) if is_across else 1
    widest = _power_up_to(ceil_div(length, _TILE), max(threads // abreast, 1))
    lanes = max(_power_up_to(n, widest) for n in (ceil_div(length, _SHARE), ceil_div(wanted * threads // 4, count)))
    if not may_split:
        lanes = max(lanes, _power_up_to(ceil_div(length, most), threads))
    row_blocks = ceil_div(count, threads // lanes)
    chunks: Int = 1
    if may_split and length > lanes * 2 * _LEAST_SHARE:
        # Few rows fill one wave evenly, and a second would clear and merge its columns again.
        blocks = wanted // 2 if row_blocks <= _FEW_ROW_BLOCKS else wanted
        chunks = max(ceil_div(length, lanes * most), min(blocks // row_blocks, length // (lanes * _LEAST_SHARE)))

    vector = 1 if is_across else _vector_of(rows)
    constants = {"THREADS": threads, "DEPTH": _TILE // vector, "VECTOR": vector}
    constants |= {"KEPT": len(rows.kept), "REDUCED": len(rows.reduced)}
    arguments = {"first": rows.first, "rows": count, "length": length, "chunks": chunks, "blocks": row_blocks * chunks}
    arguments["log2_lanes"] = lanes.bit_length() - 1
    arguments["log2_gap"] = (threads // lanes).bit_length() - 1 if is_across else 0
    for names, factors in (("rows", "x_step", "y_step"), rows.kept), (("length", "step"), rows.reduced):
        for at in range(_MOST_FACTORS):
            factor = factors[at] if at < len(factors) else (0,) * len(names)
            arguments |= {f"{name}{at}": number for name, number in zip(names, factor, strict=True)}
    who = f"{lanes} thread(s) in each of {value_of(chunks)} block(s)"
    reason = f"{who} add a row exactly, going {'across' if is_across else 'along'} the rows"
    return Schedule(chunks, constants, arguments, reason)


def _slowness(factor: Factor | Kept) -> tuple[bool, Int]:
    """A broadcast counts as the slowest."""
    return factor.stride == 0, abs(factor.stride)


def _power_up_to(size: Int, most: int) -> int:
    return most if size >= most else power_of_two_from(size)


def _vector_of(rows: Rows) -> int:
    """A row of one factor may start and end anywhere, since the kernel takes its ends element by element."""
    vector, (fastest, *others) = VECTOR_BYTES // rows.buffer.element.bytes, rows.reduced
    if fastest.stride != 1 or fastest.size < _TILE or rows.buffer.misalignment != 0:
        return 1
    steps = [rows.first, fastest.size, *(f.stride for f in others), *(f.stride for f in rows.kept)]
    return vector if not others or all(step % vector == 0 for step in steps) else 1
