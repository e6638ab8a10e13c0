"""Users' combiners, segmented scans, and blocks of any shape."""

import numpy as np
import pytest

import oracle
import reducegen
from oracle import DTYPES, assert_same, hard_values
from reducegen import LaunchError
from support import per_thread

# A float step that neither commutes nor quite associates, so that any other order shows in the bits.
COMPOSE = "fn compose(f: (f32, f64), g: (f32, f64)) -> (f32, f64) { return (g.0 * f.0, g.0 * f.1 + g.1); }"


def compose(f, g):
    return g[0] * f[0], g[0] * f[1] + g[1]


@pytest.mark.parametrize("tune", ["throughput", "latency"])
@pytest.mark.parametrize(
    "scope, threads, width",
    [("subgroup", 64, 32), ("subgroup", 45, 8), *(("block", n, 1024) for n in (1, 20, 96, 180, 256, (7, 6, 5)))],
)
def test_a_users_combiner_keeps_the_defined_order(on, scope, threads, width, tune):
    count, size = int(np.prod(threads)), f", {width.bit_length() - 1}" * (scope == "subgroup")
    calls = ("reduce_all", "inclusive_scan", "exclusive_scan")
    body = "".join(f"let {call} = {scope}.{call}((a, b), compose, (1, 0){size}).1;" for call in calls)
    source = per_thread(body, {"a": "f32", "b": "f64"}, dict.fromkeys(calls, "f64"), threads, COMPOSE)
    random = np.random.default_rng(4)
    a, b = random.uniform(0.9, 1.1, 3 * count).astype("f4"), random.standard_normal(3 * count)
    definitions = [
        lambda items: [oracle.tree(items, compose)] * len(items),
        lambda items: oracle.prefixes(items, compose),
        lambda items: [(1, np.zeros(3)), *oracle.prefixes(items, compose)[:-1]],
    ]
    for result, define in zip(on.compile(source, tune=tune).k(a, b), definitions, strict=True):

        def offsets(scales, values, define=define):
            return np.array([offset for _, offset in define(list(zip(scales, values, strict=True)))])

        assert_same(result, oracle.by_group(offsets, count, width, a, b))


@pytest.mark.parametrize(
    "type, operator", [("u8", "add"), ("i64", "mul"), ("f32", "max"), ("bf16", "nanmin"), ("bool", "xor")]
)
@pytest.mark.parametrize("threads, log2", [(64, 5), (45, 3)])
@np.errstate(all="ignore")
def test_segmented_scans(on, type, operator, threads, log2):
    x, head = hard_values(type, threads * 12), np.random.default_rng(5).random(threads * 12) < 0.15
    source = per_thread(
        f"let y = subgroup.segmented_{operator}(x, head, {log2});", {"x": type, "head": "bool"}, {"y": type}, threads
    )
    expected = x.astype("f4") if type == "bf16" else x.copy()
    for at in range(x.size):
        if not head[at] and at % threads % (1 << log2):
            expected[at] = oracle.COMBINE[operator](expected[at - 1], expected[at])
    assert_same(on.compile(source).k(x, head), expected.astype(x.dtype))


@pytest.mark.parametrize("type", DTYPES)
@pytest.mark.parametrize("threads", [128, (9, 5, 4)])
def test_block_collectives_of_every_type(on, type, threads):
    count, names = int(np.prod(threads)), oracle.operators(type)
    cases = [*(("reduce_all", name) for name in names), ("inclusive", names[0]), ("exclusive", names[-1])]
    body = "".join(f"let {kind}_{name} = block.{kind}_{name}(x);" for kind, name in cases)
    body += (
        "let (best, where) = block.reduce_all_argmax(x, rank); let (least, there) = block.reduce_all_argmin(x, rank);"
    )
    outputs = {f"{kind}_{name}": type for kind, name in cases} | {
        "best": type,
        "where": "i32",
        "least": type,
        "there": "i32",
    }
    x = hard_values(type, count * 6)
    results, ranks = iter(on.compile(per_thread(body, {"x": type}, outputs, threads)).k(x)), np.arange(x.size) % count
    for kind, name in cases:
        assert_same(next(results), oracle.collective(kind, name, type, x, count, 1024), f"{kind}_{name}")
    for name in ("argmax", "argmin"):
        for expected in oracle.arg(name, x, ranks.astype("i4"), count, 1024):
            assert_same(next(results), expected, name)


@pytest.mark.parametrize("strategy", ["auto", "shuffle"])
class TestInputsThatOtherLibrariesGotWrong:
    def reduce(self, runner, strategy, call, values, type, result=None):
        source = per_thread(f"let y = {call};", {"x": type}, {"y": result or type}, len(values))
        return set(runner.compile(source, strategy=strategy).k(np.array(values, DTYPES[type])).tolist())

    def test_nan_and_ties_in_argmax(self, on_each_floor, strategy):
        for values, index in (([np.nan, np.inf], 0), ([np.inf, np.nan], 1), ([0, 1, 1, 1], 1), ([-0.0, 0.0], 0)):
            assert self.reduce(on_each_floor, strategy, "block.reduce_all_argmax(x, rank).1", values, "f32", "i32") == {
                index
            }

    def test_unsigned_and_infinite_extremes(self, on_each_floor, strategy):
        assert self.reduce(on_each_floor, strategy, "block.reduce_all_max(x)", [1, 2**31], "u32") == {2**31}
        assert self.reduce(on_each_floor, strategy, "block.reduce_all_max(abs(x))", [1, 2, 3], "u32") == {3}
        assert self.reduce(on_each_floor, strategy, "block.reduce_all_min(x)", [np.inf] * 10, "f32") == {np.inf}

    def test_tail_subgroups(self, on_each_floor, strategy):
        for threads in (17, 33, 45, 48, 129, 180):
            assert self.reduce(on_each_floor, strategy, "block.reduce_all_add(x)", [1] * threads, "i32") == {threads}

    def test_scratch_reuse(self, on_each_floor, strategy):
        source = """kernel k(y: out i32[rounds, 1024]) grid(1) block(1024) {
            for k in range(i32(rounds)) { y[k, thread_id.x] = block.reduce_all_add(thread_id.x + k); }
        }"""
        y = on_each_floor.compile(source, strategy=strategy).k(rounds=40)
        assert (y == 523776 + 1024 * np.arange(40)[:, None]).all()


def kernel(body, block=128):
    return f"kernel k(x: i32[n], y: out i32[n], flag: bool) grid(4) block({block}) {{\n{body}\n}}"


@pytest.mark.parametrize("device", ["cpu", "reference"])
@pytest.mark.parametrize(
    "body, message",
    [
        ("y[global_id.x] = x[global_id.x + 1];", r"block 3, thread 127 \(warp 3, lane 31\) reads x\[512\]"),
        ("y[global_id.x - 1] = 0;", r"block 0, thread 0 .* writes y\[-1\]"),
        ("y[global_id.x] = subgroup.reduce_add(1) + 1;", r"thread 1 \(warp 0, lane 1\) uses a result that only"),
        ("let v = block.reduce_add(1); if subgroup.lane == 0 { y[global_id.x] = v; }", "thread 32 .* uses a result"),
    ],
)
def test_the_executor_names_the_line_and_the_thread_of_a_fault(device, body, message):
    with pytest.raises(LaunchError, match=message) as raised:
        reducegen.compile(kernel(body), "sm_80", device=device).k(np.zeros(512, "i4"), True)
    assert str(raised.value).startswith("<source>:2:")
