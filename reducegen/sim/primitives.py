"""The instructions that move data between lanes."""

from __future__ import annotations

import numpy as np

from reducegen.errors import Span
from reducegen.ir.ops import Const, NativeReduce, Opcode, Shuffle, ShuffleMode, Vote
from reducegen.sim.scalars import DTYPES, Data, compute, constant
from reducegen.sim.threads import Poison, Register, Threads, choose, merge_poison


def source_ranks(threads: Threads, mode: ShuffleMode, selector: Data, width: int) -> Data:
    """Whom each thread reads: itself, where the source would be outside its group of `width` lanes."""
    own, selector = threads.rank % width, selector.astype(np.int64)
    match mode:
        case ShuffleMode.INDEX:
            source = selector % width
        case ShuffleMode.XOR:
            source = own ^ (selector % width)
        case _:
            source = own + (selector % 2**32) * (1 if mode is ShuffleMode.DOWN else -1)
    return np.where((source >= 0) & (source < width), threads.rank - own + source, threads.rank)


def shuffle(threads: Threads, op: Shuffle, word: Register, selector: Data) -> Register:
    return fetch(threads, word, source_ranks(threads, op.mode, selector, 1 << op.log2_width), op.span)


def fetch(threads: Threads, word: Register, ranks: Data, span: Span, unfed: Data | bool = False) -> Register:
    """What the threads of these ranks hold. It is unspecified where they do not exist."""
    moved, missing = threads.take(word, ranks), ((ranks >= threads.kernel.threads) | unfed) & threads.exists
    return Register(moved.data, merge_poison([moved.poison, Poison(missing, span)])) if missing.any() else moved


def native_reduce(threads: Threads, op: NativeReduce, value: Data) -> Data:
    type = op.results[0].type
    neutral = constant(Const(type, 0)) if op.opcode in (Opcode.ADD, Opcode.XOR) else None
    if not threads.exists.all():  # the other operators are not changed by counting lane 0 again
        filler = threads.take(Register(value), threads.rank - threads.lane) if neutral is None else Register(neutral)
        value = choose(threads.exists, Register(value), filler).data
    totals = _by_subgroup(threads, value)
    while totals.shape[2] > 1:
        totals = compute(op.opcode, type, [totals[:, :, 0::2], totals[:, :, 1::2]])
    return _to_every_lane(threads, totals[:, :, 0])


def vote(threads: Threads, op: Vote, flag: Data) -> Data:
    if op.kind == "match_any":
        return _matching_lanes(threads, flag).astype(DTYPES[op.results[0].type])
    if op.kind == "all":
        return _to_every_lane(threads, _by_subgroup(threads, flag | ~threads.exists).min(axis=2))
    dtype = DTYPES[op.results[0].type] if op.kind == "ballot" else np.dtype(np.uint64)
    bits = _by_subgroup(threads, (flag & threads.exists).astype(dtype) << threads.lane.astype(dtype))
    return _to_every_lane(threads, bits.sum(axis=2, dtype=dtype).astype(DTYPES[op.results[0].type]))


def _matching_lanes(threads: Threads, value: Data) -> Data:
    values, exists = _by_subgroup(threads, value), _by_subgroup(threads, threads.exists)
    masks = np.zeros(values.shape, np.uint64)
    for lane in range(threads.subgroup_size):
        masks |= ((values == values[:, :, lane, None]) & exists[:, :, lane, None]).astype(np.uint64) << np.uint64(lane)
    return masks.reshape(len(masks), -1)


def matrix_product(threads: Threads, left: Data, right: Data) -> list[Data]:
    a, b = (_by_subgroup(threads, data).reshape(data.shape[0], -1, 8, 4) for data in (left, right))
    products = a[:, :, :, None, :] * b[:, :, None, :, :]
    result = (((-0.0 + products[..., 0]) + products[..., 1]) + products[..., 2]) + products[..., 3]
    pairs = result.reshape(result.shape[0], -1, 2)
    return [pairs[:, :, 0], pairs[:, :, 1]]


def cluster_gather(threads: Threads, words: list[Data]) -> list[Data]:
    blocks, rows = threads.kernel.cluster, np.arange(threads.block.size)
    firsts = [np.broadcast_to(word, threads.shape)[:, :1] for word in words]
    return [first[rows - rows % blocks + block] for block in range(blocks) for first in firsts]


def _by_subgroup(threads: Threads, data: Data) -> Data:
    return threads.spread(data).reshape(data.shape[0], -1, threads.subgroup_size)


def _to_every_lane(threads: Threads, totals: Data) -> Data:
    return np.repeat(totals, threads.subgroup_size, axis=1)
