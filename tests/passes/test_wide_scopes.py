"""Reductions over a cluster and over the grid."""

from dataclasses import replace

import numpy as np
import pytest

import reducegen
from oracle import assert_same, tree
from reducegen import CompileError, LaunchError
from reducegen.ir.builder import Builder
from reducegen.ir.ops import Atomic, Barrier, ClusterBarrier, ClusterGather, Order, Scope
from reducegen.passes import wide_scopes

COMPOSE = "fn compose(f: (u32, u32), g: (u32, u32)) -> (u32, u32) { return (g.0 * f.0, g.0 * f.1 + g.1); }"


def tree_sum(x):
    """Over the last axis, in the balanced tree over neighbours."""
    return tree(list(np.moveaxis(x, -1, 0)), np.add)


def recurrence(a, b):
    value = 0
    for scale, offset in zip(a.tolist(), b.tolist(), strict=True):
        value = (scale * value + offset) % 2**32
    return value


@pytest.mark.parametrize("blocks, threads", [(1, 64), (2, 1), (3, 45), (8, 256)])
def test_cluster_reductions(on, blocks, threads):
    module = on.at("sm_90").compile(f"""{COMPOSE}
        kernel k(x: f32[n], a: u32[n], sum: out f32[n], best: out i64[n], last: out u32[n], wide: out u64[n])
        grid(n / {threads}) block({threads}) cluster({blocks}) {{
            let i = global_id.x;
            sum[i] = cluster.reduce_all_add(x[i]);
            best[i] = cluster.reduce_all_argmax(f64(x[i]), i).1;
            last[i] = cluster.reduce_all((a[i] | 1, a[i]), compose, (1, 0)).1;
            wide[i] = cluster.reduce_all_add(u64(a[i]) << 20);
        }}""")
    random, size = np.random.default_rng(1), blocks * threads
    x, a = random.standard_normal((5, size), "f4"), random.integers(0, 2**32, (5, size), "u4")
    expected = [
        tree_sum(tree_sum(x.reshape(5, blocks, threads))),
        x.argmax(axis=1) + np.arange(5) * size,
        np.array([recurrence(row | 1, row) for row in a], "u4"),
        a.sum(axis=1, dtype="u8") << np.uint64(20),
    ]
    for actual, wanted in zip(module.k(x.ravel(), a.ravel()), expected, strict=True):
        assert_same(actual, wanted.repeat(size))


@pytest.mark.parametrize("threads", [32, 128])
def test_cluster_reductions_in_a_loop_while_one_block_lags(on, threads):
    module = on.at("sm_90").compile(f"""
        kernel k(rounds: i32, y: out u32[{8 * threads}]) grid(8) block({threads}) cluster(4) {{
            var v = u32(global_id.x);
            for round in range(rounds) {{
                for _ in range(if block_id.x % 4 == round % 4 {{ 20 }} else {{ 0 }}) {{ v = v * 3 + 1; }}
                v = cluster.reduce_all_add(v) ^ u32(global_id.x);
            }}
            y[global_id.x] = v;
        }}""")
    own = np.arange(8 * threads, dtype="u4").reshape(2, 4, threads)
    v, rounds = own.copy(), 3000 if on.device == "cuda" else 6
    for round in range(rounds):
        for _ in range(20):
            v[:, round % 4] = v[:, round % 4] * 3 + 1
        v = v.sum(axis=(1, 2), dtype="u4", keepdims=True) ^ own
    assert_same(module.k(rounds), v.ravel())


def test_clusters_need_a_target_that_has_them_and_a_grid_that_divides():
    source = "kernel k(y: out i32[n]) grid(n) block(32) cluster(2) { y[block_id.x] = cluster.reduce_all_add(1); }"
    with pytest.raises(CompileError, match="sm_80"):
        reducegen.compile(source, "sm_80")
    with pytest.raises(LaunchError, match="does not divide into clusters of 2"):
        reducegen.compile(source, "sm_90", device="cpu").k(n=3)


@pytest.mark.parametrize("arch", ["sm_52", "sm_80"])
def test_a_grid_sum_has_the_documented_order(on, arch):
    module = on.at(arch).compile("""kernel k(x: f32[blocks, 40], y: out f32[1]) grid(blocks) block(40) {
        y[0] = grid.reduce_add(x[block_id.x, thread_id.x]);
    }""")
    for blocks in (1, 7, 40, 2001, 3):
        x = np.random.default_rng(blocks).standard_normal((blocks, 40), "f4")
        totals, share = tree_sum(x), -(-blocks // 40)
        runs = [np.add.accumulate(totals[start : start + share])[-1] for start in range(0, blocks, share)]
        assert_same(module.k(x), tree_sum(np.array(runs))[None])


def test_grid_reductions_keep_the_order_of_a_three_dimensional_grid(on):
    module = on.compile(f"""{COMPOSE}
        kernel k(a: u32[3, 5, 7, 32], y: out u32[1], survivors: inout i32[1]) grid(7, 5, 3) block(32) {{
            let v = a[block_id.z, block_id.y, block_id.x, thread_id.x];
            y[0] = grid.reduce((v | 1, v), compose, (1, 0)).1;
            atomic_add(survivors[0], 1);
        }}""")
    a, survivors = np.random.default_rng(2).integers(0, 2**32, (3, 5, 7, 32), "u4"), np.zeros(1, "i4")
    assert module.k(a, survivors).tolist() == [recurrence(a.ravel() | 1, a.ravel())]
    assert survivors.tolist() == [1]


GRID_SUM = "kernel k(y: out i32[1]) grid(6) block(THREADS) { y[0] = grid.reduce_add(1); }"
CLUSTER_SUM = """kernel k(y: out i32[6]) grid(6) block(THREADS) cluster(3) {
    let sum = cluster.reduce_all_add(1);
    if thread_id.x == 0 { y[block_id.x] = 2 * sum; }
}"""
FAULTS = {
    "a relaxed ticket": (GRID_SUM, Atomic, {"order": Order.RELAXED}),
    "a ticket that only releases": (GRID_SUM, Atomic, {"order": Order.RELEASE}),
    "a ticket that only acquires": (GRID_SUM, Atomic, {"order": Order.ACQUIRE}),
    "a ticket for one block": (GRID_SUM, Atomic, {"scope": Scope.BLOCK}),
    "no barrier after the ticket": (GRID_SUM, Barrier, None),
    "a relaxed announcement": (CLUSTER_SUM, "announce", {"order": Order.RELAXED}),
    "a relaxed wait for it": (CLUSTER_SUM, "wait", {"order": Order.RELAXED}),
    "no wait for it": (CLUSTER_SUM, "wait", None),
    "a relaxed wait for the totals": (CLUSTER_SUM, ClusterGather, {"order": Order.RELAXED}),
}


@pytest.mark.parametrize("threads", [32, 96])
@pytest.mark.parametrize(("source", "victim", "changes"), FAULTS.values(), ids=FAULTS)
def test_a_weakened_ordering_is_a_race(source, victim, changes, threads, monkeypatch):
    class Faulty(Builder):
        def emit(self, op):
            if victim != (op.step if isinstance(op, ClusterBarrier) else type(op)):
                return super().emit(op)
            return super().emit(replace(op, **changes)) if changes else ()

    def run():
        return reducegen.compile(source.replace("THREADS", str(threads)), "sm_90", device="cpu").k()

    assert (run() == 6 * threads).all()
    monkeypatch.setattr(wide_scopes, "Builder", Faulty)
    with pytest.raises(LaunchError, match="race: ") as caught:
        run()
    assert caught.value.hint == "this is a fault in reducegen"
