import numpy as np
import pytest

import oracle
import reducegen
from oracle import DTYPES, WIDE, assert_same, hard_values, operators
from support import per_thread

LOG2_SIZES = range(6)


@pytest.mark.parametrize("type", DTYPES)
def test_every_operator_and_width_matches_numpy(on_each_floor, type):
    x = hard_values(type, 1024)
    cases = [(operator, log2) for operator in operators(type) for log2 in LOG2_SIZES]
    body = "".join(
        f"let all_{op}{log2} = subgroup.reduce_all_{op}(x, {log2});"
        f"let total_{op}{log2} = subgroup.reduce_{op}(x, {log2});"
        f"let first_{op}{log2} = if rank % {1 << log2} == 0 {{ total_{op}{log2} }} else {{ x }};"
        for op, log2 in cases
    )
    outputs = {f"{form}_{op}{log2}": type for op, log2 in cases for form in ("all", "first")}
    results = iter(on_each_floor.compile(per_thread(body, {"x": type}, outputs)).k(x))
    for operator, log2 in cases:
        expected = oracle.collective("reduce_all", operator, type, x, 128, 1 << log2)
        assert_same(next(results), expected, f"reduce_all_{operator}, {log2}")
        assert_same(next(results), np.where(np.arange(1024) % (1 << log2), x, expected), f"reduce_{operator}, {log2}")


@pytest.mark.parametrize("type", WIDE)
@pytest.mark.parametrize("form, mode", [("reduce", "down"), ("reduce_all", "bfly")])
def test_a_tree_is_exactly_log2_steps_with_no_call_and_no_loop(type, form, mode):
    for log2 in LOG2_SIZES:
        source = per_thread(f"let y = subgroup.{form}_add(x, {log2});", {"x": type}, {"y": type})
        ptx = reducegen.compile(source, arch="sm_90", strategy="shuffle").ptx
        assert ptx.count("shfl.sync") == ptx.count(f"shfl.sync.{mode}") == log2 * DTYPES[type].itemsize // 4
        assert not any(word in ptx for word in ("redux", "call", "bra"))


def test_lanes_summed_in_groups_of_eight(on_each_floor):
    source = per_thread("let y = subgroup.reduce_all_add(x, 3);", {"x": "i32"}, {"y": "i32"}, threads=32)
    assert (
        on_each_floor.compile(source).k(np.arange(32, dtype="i4")).tolist() == np.repeat([28, 92, 156, 220], 8).tolist()
    )


@pytest.mark.parametrize("threads", [1, 5, 17, 45, 48, (5, 3, 3)])
@pytest.mark.parametrize(
    "type, operator", [("u32", "add"), ("f32", "add"), ("i64", "min"), ("f64", "nanmax"), ("bool", "and")]
)
def test_lanes_that_do_not_exist_count_as_the_identity(on, threads, type, operator):
    count = int(np.prod(threads))
    x = hard_values(type, count * 40)
    body = f"""let whole = subgroup.reduce_all_{operator}(x);
               let eights = subgroup.reduce_all_{operator}(x, 3, strategy=shuffle);
               let first = subgroup.shuffle(subgroup.reduce_{operator}(x, strategy=shuffle), 0);"""
    results = on.compile(per_thread(body, {"x": type}, dict.fromkeys(["whole", "eights", "first"], type), threads)).k(x)
    for result, width in zip(results, (32, 8, 32), strict=True):
        assert_same(result, oracle.collective("reduce_all", operator, type, x, count, width))


@pytest.mark.parametrize("type", DTYPES)
@pytest.mark.parametrize("threads", [64, 45])
def test_raw_shuffles(on, type, threads):
    x = hard_values(type, threads * 16)
    k = np.random.default_rng(1).integers(-3, 40, x.size).astype("i4")
    sources = {
        "shuffle": lambda lane, k: k % 32,
        "shuffle_xor": lambda lane, k: lane ^ k % 32,
        "shuffle_down": lambda lane, k: lane + k if k >= 0 else lane,
        "shuffle_up": lambda lane, k: lane - k if k >= 0 else lane,
    }
    body = "".join(f"let {name}_k = subgroup.{name}(x, k); let {name}_3 = subgroup.{name}(x, 3);" for name in sources)
    outputs = {f"{name}_{suffix}": type for name in sources for suffix in "k3"}
    results = iter(on.compile(per_thread(body, {"x": type, "k": "i32"}, outputs, threads)).k(x, k))
    for name, source in sources.items():
        for selectors in (k.tolist(), [3] * x.size):
            expected = []
            for at, selector in enumerate(selectors):
                lane, rank = at % threads % 32, at % threads
                other = source(lane, selector)
                expected.append(at - lane + other if 0 <= other < 32 and rank - lane + other < threads else at)
            assert_same(next(results), x[expected], name)


@pytest.mark.parametrize("threads", [64, 45])
def test_votes(on, threads):
    x = hard_values("bool", threads * 32)
    body = "let mask = subgroup.ballot(x); let some = subgroup.any(x); let every = subgroup.all(x);"
    mask, some, every = on.compile(
        per_thread(body, {"x": "bool"}, {"mask": "u32", "some": "bool", "every": "bool"}, threads)
    ).k(x)
    bits = x.astype("u4") << (np.arange(x.size) % threads % 32).astype("u4")
    assert_same(mask, oracle.collective("reduce_all", "or", "u32", bits, threads, 32))
    assert_same(some, oracle.collective("reduce_all", "or", "bool", x, threads, 32))
    assert_same(every, oracle.collective("reduce_all", "and", "bool", x, threads, 32))
