"""The executor addresses the caller's own memory, by the layout that the kernel believes it to have."""

from dataclasses import replace

import numpy as np
import pytest

from reducegen.errors import Source, Span
from reducegen.ir.builder import Builder
from reducegen.ir.ops import Aligned, Array, Const, Kernel, Opcode, Region, Value
from reducegen.ir.types import BOOL, I32, I64
from reducegen.sim import Fault, execute

SPAN = Span(Source("<test>", ""), 1, 1)


def constants(*numbers):
    return tuple(Const.of(I64, number) for number in numbers)


def array_like(view, access):
    strides = constants(*(stride // view.itemsize for stride in view.strides))
    return Array(access, I32, constants(*view.shape), access, SPAN, strides=strides)


def run(body, arrays, blocks=1, threads=1):
    b = Builder(SPAN)
    body(b)
    kernel = Kernel("k", tuple(arrays), (), (threads, 1, 1), 1, Region(()), b.region(), (), SPAN, is_guarded=True)
    execute(kernel, 32, (blocks, 1, 1), {}, arrays)


def random_view(random, base):
    turned = base.T if random.random() < 0.5 else base
    view = turned[random.integers(3) :, random.integers(3) :][
        tuple(slice(None, None, s) for s in random.choice([1, 2, -1, -3], 2))
    ]
    return view[:4, :5]


@pytest.mark.parametrize("seed", range(12))
def test_views_are_read_and_written_in_place(seed):
    random, base = np.random.default_rng(seed), np.zeros((20, 20), "i4")
    x, y = random_view(random, np.arange(400, dtype="i4").reshape(20, 20)), random_view(random, base)
    source, target = array_like(x, "in"), array_like(y, "inout")

    def body(b):
        at = [b.coordinate("block_id"), b.coordinate("thread_id")]
        b.store(target, at, b.load(source, at))
        b.atomic(target, "add", [b.convert(index, I64) for index in at], [Const(I32, 1)])

    run(body, {source: x, target: y}, 4, 5)
    assert (y == x + 1).all()
    assert np.count_nonzero(base) == 20


@pytest.mark.parametrize(
    ("belief", "message"),
    [
        ({"strides": None}, r"strides of `in` to be \(3, 1\), not \(8, 1\)"),
        ({"strides": constants(8, 2)}, "strides"),
        ({"shape": constants(2, 4)}, "shape"),
        ({"alignment": 16}, "a multiple of 16, not 4 past one"),
    ],
)
def test_a_wrong_belief_about_an_array_is_reported(belief, message):
    x = np.zeros((2, 8), "i4")[:, 1:4]
    with pytest.raises(Fault, match=message):
        run(lambda b: None, {replace(array_like(x, "in"), **belief): x})


@pytest.mark.parametrize(("start", "step"), [(0, 1), (1, 1), (2, 1), (0, 2), (39, -1)])
def test_vectors_need_a_really_aligned_address(start, step):
    x, y = np.arange(40, dtype="i4")[start::step][:12], np.zeros(8, "i4")
    source, target = array_like(x, "in"), array_like(y, "out")

    def ask(b):
        at = (b.convert(b.coordinate("thread_id"), I64),)
        (answer,) = b.emit(Aligned(results=(Value(BOOL),), operands=at, array=source, count=4, span=SPAN))
        b.store(target, at, [b.convert(answer, I32)])

    run(ask, {source: x, target: y}, threads=8)
    assert y.tolist() == [step == 1 and x[at:].ctypes.data % 16 == 0 for at in range(8)]
    with pytest.raises(Fault, match="as a vector of 4, which is not aligned"):
        run(lambda b: b.load(source, constants(y.tolist().index(0)), 4), {source: x})


@pytest.mark.parametrize(("opcode", "right"), [(Opcode.DIV, 0), (Opcode.REM, -1), (Opcode.SHL, 32), (Opcode.SHR, -1)])
def test_a_lost_guard_is_reported(opcode, right):
    with pytest.raises(Fault, match="lost its guard"):
        run(lambda b: b.compute(opcode, b.opaque(Const.of(I32, -(2**31))), right), {})
