"""For the tests of `fuse`: the contract's tree in NumPy, random layouts, and random schedules."""

import math
import os
from contextlib import contextmanager
from dataclasses import replace
from itertools import groupby
from unittest import mock

import numpy as np

from oracle import DTYPES, assert_same
from reducegen import fuse, ops
from reducegen.fusion import choose
from reducegen.fusion.schedules.schedule import Schedule

# REDUCEGEN_FUSE_CASES=20 runs twenty times as many seeds.
SCALE = int(os.environ.get("REDUCEGEN_FUSE_CASES", 1))


def tree(x, combine=np.add):
    """Along the last axis."""
    while x.shape[-1] > 1:
        even = x.shape[-1] // 2 * 2
        x = np.concatenate([combine(x[..., 0:even:2], x[..., 1:even:2]), x[..., even:]], -1)
    return x[..., 0]


def tree_over(x, axis=None, keepdims=False, combine=np.add):
    """Neighbouring axes count as one, and the last group goes first."""
    x = np.asarray(x)
    axes = range(x.ndim) if axis is None else np.lib.array_utils.normalize_axis_tuple(axis, x.ndim)
    groups = [list(group) for is_reduced, group in groupby(range(x.ndim), axes.__contains__) if is_reduced]
    for group in reversed(groups):
        before, after = x.shape[: group[0]], x.shape[group[-1] + 1 :]
        flat = x.reshape(*before, int(np.prod(x.shape[group[0] : group[-1] + 1])), *after)
        x = tree(np.moveaxis(flat, len(before), -1), combine).reshape(*before, *[1] * len(group), *after)
    return x if keepdims else x.squeeze(tuple(axes))


def random_shape(rng, elements):
    """Of about that many elements, with lengths that are often 1, a multiple of 8, or tiny."""
    shape = []
    for _ in range(rng.integers(1, 5)):
        size = int(np.exp(rng.uniform(0, np.log(max(elements, 2)))))
        shape.append(size if rng.random() < 0.6 else -(-size // 8) * 8)
        elements //= shape[-1]
    return tuple(int(size) for size in rng.permutation(shape))


def random_axes(rng, rank):
    return tuple(int(axis) for axis in rng.permutation(rank)[: rng.integers(1, rank + 1)])


def laid_out(rng, x):
    """The same values: as they are, or transposed, sliced, reversed or misaligned in memory."""
    if rng.random() < 0.4:
        return x
    order = rng.permutation(x.ndim) if rng.random() < 0.6 else np.arange(x.ndim)
    steps = [int(rng.choice([1, 1, 1, 1, 2, -1])) for _ in order]
    sizes = [x.shape[axis] * abs(step) + int(rng.choice([0, 0, 1, 8])) for axis, step in zip(order, steps, strict=True)]
    skip = int(rng.choice([0, 0, 1, 3]))
    room = np.zeros(int(np.prod(sizes)) + skip, x.dtype)[skip:].reshape(sizes)
    view = room[(*(slice(None, None, step) for step in steps), ...)][(*(slice(x.shape[axis]) for axis in order), ...)]
    view = view.transpose(np.argsort(order))
    view[...] = x
    return view


def random_schedule(rng, nest, machine):
    """Any tiling that the writers take, whether or not it suits the nest."""

    def power(most, least=1):
        return 1 << int(rng.integers(least.bit_length() - 1, most.bit_length()))

    size, kind = machine.target.subgroup_size, "rows" if nest.reduced and rng.random() < 0.55 else "columns"
    vector = power(nest.longest_vector(nest.reduced if kind == "rows" else nest.kept))
    if nest.group.is_scan:
        shares, height = int(rng.choice([1, 1, 2, 4])), int(rng.choice([1, 1, 2, 3])) if kind == "rows" else 1
        lanes = power(16) if kind == "columns" else size if shares > 1 else power(size)
        schedule = Schedule(kind, lanes * shares, lanes, power(8), vector, height, shares, reason="forced")
        if kind == "rows" and len(nest.reduced) == height == 1 and schedule.depth > 1 and rng.random() < 0.5:
            schedule = replace(schedule, vector=2, is_ragged=True)
        is_split = schedule.chunks(nest.length) != 1
        if (is_split and kind == "rows" and lanes < size) or schedule.chunks(nest.length) > 40:
            return random_schedule(rng, nest, machine)
        return replace(schedule, threads=2 * size) if kind == "rows" and shares == 1 and not is_split else schedule
    is_ragged, is_peeled = kind == "rows" and rng.random() < 0.3, bool(rng.integers(2))
    vector = power(4) if is_ragged else vector
    if (staggered := _staggered(rng, nest, is_peeled)) and rng.random() < 0.7:
        return staggered
    if (transposing := _transposing(rng, nest)) and rng.random() < 0.25:
        return transposing
    if not nest.reduced:
        return Schedule(kind, 64, 64, 1, vector, power(4), reason="forced")
    shares, blocks, height, depth = int(rng.choice([1, 1, 2, 3, 4])), 1, int(rng.choice([1, 1, 2, 3])), power(8, 2)
    levels = int(rng.integers(1, 4))
    rounds = power(1 << levels) if rng.random() < 0.5 else None
    if kind == "rows":
        blocks = int(rng.choice([1, 1, 1, 2, 3])) if machine.cluster_blocks >= 3 else 1
        lanes = size if shares * blocks > 1 else power(size)
        depth = depth if lanes == 1 else power(min(lanes, 8))
        threads = size * (shares if shares * blocks > 1 else 2)
    else:
        lanes = power(32, 4)
        threads = lanes * shares
    is_cached = rounds is not None and rng.random() < 0.5 and machine.target.backend != "spirv" and not is_ragged
    height = 1 if is_cached or (kind == "columns" and shares > 1) else height
    tiling = kind, threads, lanes, depth, vector, height, shares, blocks, rounds, levels
    schedule = Schedule(*tiling, is_cached, is_ragged, is_peeled, occupancy=levels % 3, reason="forced")
    steps = -(-int(nest.length) // (schedule.span // depth))
    if rng.random() < 0.5 and shares * blocks == 1 and steps <= (lanes if kind == "rows" and lanes > 1 else 20):
        least = int(rng.integers(int(nest.length) // 2, int(nest.length) + 1))
        return replace(schedule, depth=steps, rounds=None, is_cached=False, least_length=least)
    is_split = schedule.chunks(nest.length) != 1
    is_subtree = shares != 3 or not (is_split or blocks > 1)
    if not is_subtree or (is_split and (blocks == 3 or (kind == "columns" and height > 1))):
        return random_schedule(rng, nest, machine)
    return schedule


def _staggered(rng, nest, is_peeled):
    if len(nest.reduced) < 2 or nest.stacked == len(nest.reduced):
        return None
    line = math.prod(int(dimension.size) for dimension in nest.reduced[nest.stacked :])
    depth, lanes = 1 << int(rng.integers(1, min(line, 16).bit_length())), int(rng.choice([8, 32, 64]))
    return Schedule("staggered", 64, lanes, depth, rounds=1, is_peeled=is_peeled, reason="forced")


def _transposing(rng, nest):
    length = int(nest.length)
    if not nest.kept or length > 64:
        return None
    shares = 1 if length < 3 or (length < 12 and rng.random() < 0.7) else int(rng.integers(2, 9))
    depth = -(-length // shares)
    depth = depth if shares == 1 else 1 << (depth - 1).bit_length()
    lanes, height = int(rng.choice([8, 16])), 1 if shares > 1 else int(rng.integers(1, 4))
    tall = int(rng.choice([1, 2, 3, 4, 8]))
    patch = lanes * height // tall, tall
    return Schedule("transposing", lanes * shares, lanes, depth, 1, height, shares, patch=patch, reason="forced")


@contextmanager
def random_schedules(rng):
    def chosen(nest, machine):
        schedule = random_schedule(rng, nest, machine)
        return replace(schedule, ahead=256 * (schedule.depth % 4 == 0))

    with mock.patch.object(choose, "choose", chosen):
        yield


def compose(f, g):
    """Of maps x -> a * x + b. It does not commute, and with floats its identity is not exact."""
    return g[0] * f[0], g[0] * f[1] + g[1]


def compose_stacked(f, g):
    return np.stack(compose(f, g))


def sums(x, axes):
    return x.sum(axes), x.argmax(axes[0]), x.min(axes)


def centred(x, axes):
    """Three passes."""
    rest = x - x.max(axes, keepdims=True)
    return rest * (rest * rest).sum(axes, keepdims=True), rest.sum(axes)


def composed(x, axes):
    return ops.reduce(compose, (x * 0.01 + 1, x), (1, 0), axes)


def expected_of(function, x, axes):
    wide = x.astype("f4") if x.itemsize == 2 else x
    if function is sums:
        return tree_over(wide, axes).astype(x.dtype), wide.argmax(axes[0]), wide.min(axes).astype(x.dtype)
    if function is centred:
        rest = wide - wide.max(axes, keepdims=True)
        return (rest * tree_over(rest * rest, axes, True)).astype(x.dtype), tree_over(rest, axes).astype(x.dtype)
    shifted = tuple(axis + 1 for axis in axes)
    return tuple(tree_over(np.stack([wide * 0.01 + 1, wide]), shifted, combine=compose_stacked).astype(x.dtype))


def check_a_case(rng, elements, options):
    """One of those three, on a random shape and layout, bit for bit."""
    function, shape = (sums, centred, composed)[rng.integers(3)], random_shape(rng, elements)
    dtype = DTYPES[rng.choice(["f32", "f32", "bf16", "f64"])]
    x = (rng.standard_normal(shape) * np.exp(rng.standard_normal(shape))).astype(dtype)
    axes = random_axes(rng, len(shape))
    results = fuse(function, **options)(laid_out(rng, x), axes)
    for result, expected in zip(results, expected_of(function, x, axes), strict=True):
        assert_same(result, np.asarray(expected), f"{function.__name__} of {x.dtype}{shape} over {axes}")
