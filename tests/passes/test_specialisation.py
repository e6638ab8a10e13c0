"""A version made for a class of calls gives NumPy's values on each, and a fault planted in the passes is caught."""

import itertools
import random
import re
from dataclasses import replace

import numpy as np
import pytest

import reducegen
from reducegen import LaunchError
from reducegen.ir.ops import Const
from reducegen.ir.types import I64
from reducegen.passes import assumptions
from reducegen.passes.specialisation import _Specialiser
from support import Runner

# Vectors at a multiple of their length, at half of that, and from the row's end; and the low bits of the size.
SOURCE = """kernel k(x: i32[m, n], y: out i32[m, n], sums: out i32[m, 32]) grid(m) block(32) {
    let row = block_id.x;
    var sum = i32(n & 1) + 10 * i32(n & 3) + 100 * i32(n & 15) + 10000 * i32(n & 31);
    for start in range(0, n, 128) { sum += thread.reduce_add(x.load<4>(row, start + 4 * thread_id.x, fill=0)); }
    let at = 4 * i64(thread_id.x);
    y.store(row, at, 3 * x.load<4>(row, at, fill=0));
    let others = x.load<4>(row, at + 2, fill=1) + x.load<4>(row, 2 * thread_id.x, fill=2);
    sums[row, thread_id.x] = sum + thread.reduce_add(others + x.load<4>(row, n - 4 - at, fill=3));
}"""
_fresh = itertools.count()


def expected_sums(x):
    n = x.shape[1]

    def vectors(starts, fill):
        at = starts[:, None] + np.arange(4)
        return np.where((at >= 0) & (at < n), x[:, np.clip(at, 0, n - 1)], fill).sum(-1)

    t, bits = np.arange(32), (n & 1) + 10 * (n & 3) + 100 * (n & 15) + 10000 * (n & 31)
    return bits + vectors(4 * t, 0) + vectors(4 * t + 2, 1) + vectors(2 * t, 2) + vectors(n - 4 - 4 * t, 3)


def placed(rows, n, offset=0, gap=0, step=1):
    """Random numbers, `offset` elements past an aligned address, with `gap` more between rows."""
    pitch = n * abs(step) + gap
    room = np.random.default_rng(n).integers(-999, 999, rows * pitch + 8, dtype="i4")
    start = -room.ctypes.data % 16 // 4 + offset
    return room[start:][: rows * pitch].reshape(rows, pitch)[:, : n * abs(step)][:, ::step]


def calls():
    choose = random.Random(0)
    yield from ((placed(3, n), placed(3, n)) for n in (64, 48, 36, 34, 35))
    yield from ((placed(3, 64, **layout), placed(3, 64)) for layout in ({"offset": 2}, {"gap": 2}, {"step": 2}))
    for _ in range(6):
        shape = choose.randint(1, 4), choose.randint(1, 128 // (unit := choose.choice([1, 2, 4, 16]))) * unit
        layouts = [[choose.choice(each) for each in ([0, 0, 1, 2], [0, 0, 1, 4], [1, 1, 2, -1])] for _ in "xy"]
        yield tuple(placed(*shape, *layout) for layout in layouts)


def check(runner):
    kernel = runner.compile(f"{SOURCE} // {next(_fresh)}").k
    for x, y in calls():
        kernel(x, y, sums := np.zeros((len(x), 32), "i4"))
        np.testing.assert_array_equal(y, 3 * x)
        np.testing.assert_array_equal(sums, expected_sums(x))


def test_every_class_of_call_has_the_right_values(on):
    check(on)


def test_an_aligned_call_loses_its_slow_paths():
    source = """kernel k(x: i32[m, n], y: out i32[m, n]) grid(m) block(32) {
        y.store(block_id.x, 4 * thread_id.x, x.load<4>(block_id.x, 4 * thread_id.x)); }"""
    kernel = reducegen.compile(source, "sm_80", device="cpu").k

    def loads(x):
        return set(re.findall(r"ld\.global\.nc\.(\S+)", kernel.specialise(x).ptx))

    assert loads(placed(3, 64)) == loads(placed(3, 36)) <= {"v4.b32", "v2.b64"}
    assert all("b32" in loads(x) for x in (placed(3, 35), placed(3, 64, offset=1), placed(3, 64, step=2)))


def test_sizes_fall_into_few_classes_that_hold_them():
    sizes = [*range(5000), *(2**bits + step for bits in range(13, 63) for step in (-16, -1, 0, 1, 16))]
    for has_vectors, most in ((False, 2), (True, 73)):
        classes = [assumptions.size_class(size, has_vectors) for size in sizes]
        assert all(size & bits == size for size, bits in zip(sizes, classes, strict=True))
        assert len(set(classes)) <= most


def after(name, change):
    """The pass's method, with `change` applied to its result and its arguments."""
    right = getattr(_Specialiser, name)
    return _Specialiser, name, lambda self, *arguments: change(right(self, *arguments), *arguments)


def with_array(**changes):
    right = _Specialiser._is_aligned
    return (
        _Specialiser,
        "_is_aligned",
        lambda self, op, at: right(self, replace(op, array=replace(op.array, **changes)), at),
    )


_size_class = assumptions.size_class
FAULTS = {
    "every vector is aligned": after("_is_aligned", lambda *_: True),
    "the address is not asked": with_array(alignment=16),
    "the strides are not asked": with_array(strides=None),
    "the row's length is not asked": with_array(shape=(Const(I64, 4), Const(I64, 4))),
    "one zero bit too many": after("_zeros", lambda zeros, _: zeros + (zeros > 0)),
    "a fixed size is halved": after("_size", lambda n, _: Const(I64, n.bits // 2) if isinstance(n, Const) else n),
    "the strides are dropped": after("_placed", lambda array, _: replace(array, strides=None)),
    "the strides are swapped": after("_placed", lambda a, _: replace(a, strides=a.strides and a.strides[::-1])),
    "every array is aligned": after("_placed", lambda array, _: replace(array, alignment=16)),
    "a mask loses a bit": (assumptions, "size_class", lambda size, vectors: _size_class(size, vectors) & ~2),
    "gaps go unseen": (assumptions, "is_row_major", lambda placement: placement.strides[-1] == 1),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_planted_fault_is_caught_on_the_cpu(fault, monkeypatch):
    monkeypatch.setattr(*FAULTS[fault])
    with pytest.raises((AssertionError, LaunchError), match=r"Arrays are not equal|a fault in reducegen"):
        check(Runner("cpu", "sm_80"))
