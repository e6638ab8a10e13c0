"""`subgroup.match_any` and `block.broadcast`, against plain Python."""

import re

import numpy as np
import pytest

import reducegen
from reducegen import CompileError
from reducegen.errors import Source
from support import Runner, per_thread
from vendors import ON_VULKAN, lanes, runner

PLACES = [
    "reference:sm_80",
    *(f"cpu:{arch}" for arch in ("sm_60", "sm_80", "gfx942")),
    *(pytest.param(f"cuda:{arch}", marks=pytest.mark.gpu) for arch in ("sm_60", "sm_80")),
    *ON_VULKAN,
]


@pytest.fixture(params=PLACES)
def anywhere(request):
    return Runner(*request.param.split(":")) if ":" in request.param else runner(request.param)


def test_match_any_compares_bits(anywhere):
    threads, size = 70, lanes(anywhere)
    pools = {
        "bool": np.array([False, True]),
        "i8": np.array([0, -128, -1, 1], np.int8),
        "f32": np.array([0, 1 << 31, 0x7FC00000, 0x7FC00001], np.uint32).view(np.float32),
        "i64": np.array([0, 1 << 32, -(1 << 63), 1], np.int64),
    }
    inputs = [np.random.default_rng(at).choice(pool, 2 * threads) for at, pool in enumerate(pools.values())]
    body = " ".join(f"let m_{type} = u64(subgroup.match_any(x_{type}));" for type in pools)
    source = per_thread(body, {f"x_{type}": type for type in pools}, {f"m_{type}": "u64" for type in pools}, threads)
    for given, masks in zip(inputs, anywhere.compile(source).k(*inputs), strict=True):
        groups = [block[at : at + size] for block in given.reshape(2, -1) for at in range(0, threads, size)]
        bits = [[value.tobytes() for value in group] for group in groups]
        expected = [sum(1 << at for at, other in enumerate(group) if other == own) for group in bits for own in group]
        assert masks.tolist() == expected


@pytest.mark.parametrize("block", [(35, 2), (3, 1)])
def test_broadcast_in_a_loop_with_any_rank(anywhere, block):
    body = """var (a, b, c) = (x, [f64(x), f64(-x)], x % 2 == 0);
        for turn in range(i64(block_id.x) - 3, n, 17) {
            let (p, q, r) = block.broadcast((a, b, c), turn);
            a = p + x; b = q - f64(x); c = r != (x % 3 == 0);
        }
        let (d, total) = (b[1], block.broadcast(block.reduce_add(x), 0));"""
    threads = block[0] * block[1]
    x = np.random.default_rng(0).integers(0, 100, (2, threads), np.int16)
    source = per_thread(body, {"x": "i16"}, {"a": "i16", "d": "f64", "c": "bool", "total": "i16"}, block)
    results = [result.reshape(2, -1) for result in anywhere.compile(source).k(x.reshape(-1))]
    for number, own in enumerate(x):
        a, d, c = own, -own, own % 2 == 0
        for rank in (turn % threads for turn in range(number - 3, x.size, 17)):
            a, d, c = a[rank] + own, d[rank] - own, c[rank] != (own % 3 == 0)
        for result, expected in zip(results, (a, d, c, own.sum()), strict=True):
            np.testing.assert_array_equal(result[number], expected)


def kernel(body, threads=64):
    return per_thread(body, {"x": "i32"}, {"y": "i32"}, threads)


def test_a_broadcast_may_steer_a_collective(on):
    body = "var y = 0; if block.broadcast(x, block.broadcast(x, 1)) > 0 { y = block.reduce_all_max(x); }"
    x = np.arange(128, dtype=np.int32) * np.repeat(np.int32([1, -1]), 64)
    assert on.compile(kernel(body)).k(x).tolist() == [63] * 64 + [0] * 64


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("let y = block.broadcast(x, x);", "the rank of `block.broadcast` must be the same in its whole block"),
        ("let y = block.broadcast(x, subgroup.id);", "must be the same in its whole block"),
        ("let y = block.broadcast(x, 0.5);", "the rank must be an integer"),
        ("var y = x; if subgroup.id == 0 { y = block.broadcast(x, 0); }", "must be reached by its whole block"),
        ("var y = x; if block.broadcast(x, 0) > 0 { y = grid.reduce_add(x); }", "must be reached by its whole grid"),
        ("var y = x; if x > 0 { y = i32(subgroup.match_any(x)); }", "`subgroup.match_any` must be reached"),
        ("var y = x; if subgroup.match_any(x) == 1 { y = subgroup.reduce_all_add(x); }", "divergent control"),
        ("let y = subgroup.match_any((x, x));", "expected a scalar"),
    ],
)
def test_what_is_refused(body, message):
    with pytest.raises(CompileError, match=re.escape(message)):
        reducegen.compile(kernel(body))


@pytest.mark.parametrize(
    ("arch", "count"),
    [("sm_80", {"vote.match_any": 1}), ("sm_60", {"vote.ballot": 8}), ("vulkan-8", {"vote.ballot": 8})],
)
def test_the_instructions_of_match_any(arch, count):
    module = reducegen.compile(kernel("let y = i32(subgroup.match_any(u8(x)));", 32), arch)
    report = module.prove(strict=arch == "sm_80", results=arch == "sm_80")  # z3 takes seconds over the ballots
    assert report.ok and report.kernels[0].found == count


def test_a_broadcast_is_proved_and_one_from_another_thread_is_refuted():
    body = "var y = x; for turn in range(n) { y = block.broadcast(y, RANK) + x; }"
    module, other = (reducegen.compile(kernel(body.replace("RANK", rank)), "sm_80") for rank in ("37", "5"))
    assert module.prove(strict=True).ok
    assert [result.verdict for result in module._unit.prove(ptx=Source("k.ptx", other.ptx)).results] == ["refuted"]
