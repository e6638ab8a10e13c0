"""Scans over a cluster and over the grid, segmented scans of a block, and grid calls on several values."""

import itertools
from dataclasses import replace

import numpy as np
import pytest

import reducegen
from oracle import COMBINE, assert_same, hard_values, prefixes, tree
from reducegen import CompileError, LaunchError
from reducegen.ir.builder import Builder
from reducegen.ir.ops import Atomic, Barrier, Order, Store
from reducegen.passes import grid_scans
from reducegen.sim import Schedule, scheduled
from support import Runner, per_thread

COMPOSE = "fn compose(f: (u32, u32), g: (u32, u32)) -> (u32, u32) { return (g.0 * f.0, g.0 * f.1 + g.1); }"
ORDERS = [Schedule(seed, resident=3) for seed in range(1, 6)]


def running_sums(x, threads):
    """Along the last axis: each block's own scan, and then the same rule over the blocks."""
    blocks = x.reshape(*x.shape[:-1], -1, threads)
    inside = np.stack(prefixes(list(np.moveaxis(blocks, -1, 0)), np.add), -1)
    whole = prefixes(list(np.moveaxis(inside, -2, 0)), lambda lower, upper: lower[..., -1:] + upper)
    return np.stack(whole, -2).reshape(x.shape)


def shifted(sums):
    return np.concatenate([np.zeros_like(sums[..., :1]), sums[..., :-1]], -1)


def recurrence(a):
    return np.array(list(itertools.accumulate(a.tolist(), lambda value, x: ((x | 1) * value + x) % 2**32)), "u4")


def scans(scope, threads, clause=""):
    return f"""{COMPOSE}
        kernel k(x: f32[n], a: u32[n], sums: out f32[n], before: out f32[n], state: out u32[n])
        grid(n / {threads}) block({threads}) {clause} {{
            let i = global_id.x;
            sums[i] = {scope}.inclusive_add(x[i]);
            before[i] = {scope}.exclusive_add(x[i]);
            state[i] = {scope}.exclusive_scan((a[i] | 1, a[i]), compose, (1, 0)).1;
        }}"""


def check_scans(kernel, shape, threads):
    """Each row is scanned by itself."""
    random = np.random.default_rng(shape)
    x, a = random.standard_normal(shape, "f4"), random.integers(0, 2**32, shape, "u4")
    sums = running_sums(x, threads)
    expected = sums, shifted(sums), shifted(np.stack(list(map(recurrence, a))))
    for actual, wanted in zip(kernel(x.ravel(), a.ravel()), expected, strict=True):
        assert_same(actual, wanted.ravel())


@pytest.mark.parametrize("blocks, threads", [(1, 64), (2, 1), (7, 45), (8, 64)])
def test_cluster_scans(on, blocks, threads):
    module = on.at("sm_90").compile(scans("cluster", threads, f"cluster({blocks})"))
    check_scans(module.k, (3, blocks * threads), threads)


@pytest.mark.parametrize("threads, sizes", [(1, (1, 2, 11)), (6, (70,)), (64, (1, 32, 33)), (45, (70,))])
def test_grid_scans(on, threads, sizes):
    module = on.compile(scans("grid", threads))
    for blocks in sizes:
        check_scans(module.k, (1, blocks * threads), threads)


@pytest.mark.parametrize("arch", ["sm_52", "gfx942", "gfx1100"])
def test_grid_scans_on_other_targets(arch):
    module = Runner("cpu", arch).compile(scans("grid", 100))
    check_scans(module.k, (1, 35 * 100), 100)
    assert module.prove(results=False).all_problems == []


@pytest.mark.parametrize("device", ["reference", "cpu"])
@pytest.mark.parametrize("cluster", [1, 3])
def test_a_grid_scan_in_every_block_order(device, cluster):
    module = Runner(device, "sm_90").compile(f"""
        kernel k(x: f32[2, 3, 3, 4], y: out f32[2, 3, 3, 4], turns: inout i32[1], ranks: out i32[2, 3, 3, 4])
        grid(3, 3, 2) block(4) cluster({cluster}) {{
            let (z, row, column, t) = (block_id.z, block_id.y, block_id.x, thread_id.x);
            atomic_add(turns[0], 1);
            y[z, row, column, t] = grid.inclusive_add(x[z, row, column, t]);
            ranks[z, row, column, t] = cluster.exclusive_add(1);
        }}""")
    x = np.random.default_rng(3).standard_normal((2, 3, 3, 4), "f4")
    for schedule in ORDERS:
        with scheduled([schedule]):
            y, ranks = module.k(x, np.zeros(1, "i4"))
        assert_same(y.ravel(), running_sums(x.ravel(), 4), schedule)
        assert ranks.ravel().tolist() == [at % (4 * cluster) for at in range(72)]


@pytest.mark.parametrize("device", ["reference", "cpu"])
def test_beside_a_grid_scan_a_block_may_wait_for_a_lower_id(device):
    module = Runner(device, "sm_80").compile("""kernel k(done: inout i32[6], y: out i32[6]) grid(6) block(1) {
        if block_id.x % 2 == 1 { while atomic_load(done[block_id.x - 1]) == 0 {} }
        y[block_id.x] = grid.inclusive_add(block_id.x);
        atomic_store(done[block_id.x], 1);
    }""")
    with scheduled(ORDERS):
        assert module.k(np.zeros(6, "i4")).tolist() == [0, 1, 3, 6, 10, 15]


@pytest.mark.parametrize("device", ["reference", "cpu"])
def test_waiting_before_a_grid_scan_for_a_later_block_to_pass_it_is_a_deadlock(device):
    module = Runner(device, "sm_80").compile("""kernel k(done: inout i32[1], y: out i32[2]) grid(2) block(1) {
        if block_id.x == 0 { while atomic_load(done[0]) == 0 {} }
        y[block_id.x] = grid.inclusive_add(1);
        atomic_store(done[0], 1);
    }""")
    with pytest.raises(LaunchError, match="deadlock"):
        module.k(np.zeros(1, "i4"))


FAULTS = {
    "a relaxed count": (lambda op: isinstance(op, Atomic), {"order": Order.RELAXED}, "race: "),
    "no barriers": (lambda op: isinstance(op, Barrier), None, "race: "),
    "no clearing": (lambda op: isinstance(op, Store) and op.array.is_kept_zero and op.order == "plain", None, "zero"),
}


@pytest.mark.parametrize(("is_victim", "changes", "message"), FAULTS.values(), ids=FAULTS)
def test_a_weakened_grid_scan_is_caught(is_victim, changes, message, monkeypatch):
    class Faulty(Builder):
        def emit(self, op):
            if not is_victim(op):
                return super().emit(op)
            return super().emit(replace(op, **changes)) if changes else ()

    monkeypatch.setattr(grid_scans, "Builder", Faulty)
    source = "kernel k(y: out i32[256]) grid(4) block(64) { y[global_id.x] = grid.inclusive_add(1); }"
    with pytest.raises(LaunchError, match=message):
        reducegen.compile(source, "sm_80", device="cpu").k()


def test_grid_calls_on_tuples_and_register_arrays(on):
    module = on.compile("""
        kernel k(x: f16[n], a: i8[n], sums: out f16[n], counts: out i8[n, 2], best: out i64[2]) grid(n / 32) block(32) {
            let i = global_id.x;
            let (sum, pair) = grid.exclusive_add((x[i], [a[i], 1]));
            sums[i] = sum;
            counts.store(i, 0, pair);
            best.store(0, grid.reduce_argmax([a[i], -a[i]], i).1);
        }
        kernel totals(x: f32[n], y: out f32[3], z: out u64[1]) grid(n / 32) block(32) {
            let v = x[global_id.x];
            let (three, count) = grid.reduce_add(([v, v * v, -0.0], u64(1) << 33));
            y.store(0, three);
            z[0] = count;
        }""")
    random = np.random.default_rng(4)
    x, a = random.standard_normal(160, "f4"), random.integers(-99, 99, 160, "i1")
    sums, counts, best = module.k(x.astype("f2"), a)
    assert_same(sums, shifted(running_sums(x.astype("f2").astype("f4"), 32)).astype("f2"))
    assert_same(counts, shifted(np.cumsum([a, np.ones_like(a)], 1, "i1")).T)
    assert best.tolist() == [a.argmax(), a.argmin()]
    y, z = module.totals(x)
    assert_same(y, np.array([tree(list(x), np.add), tree(list(x * x), np.add), -0.0], "f4"))
    assert z.tolist() == [160 << 33]


def test_a_grid_scan_of_another_one_is_not_joined_with_it(on):
    module = on.compile("""fn sums(v: i32) -> i32 { return grid.inclusive_add(v); }
        kernel k(y: out i32[96]) grid(3) block(32) { y[global_id.x] = sums(sums(1)); }""")
    assert module.k().tolist() == np.arange(1, 97).cumsum().tolist()


@pytest.mark.parametrize(
    "body, arch, message",
    [
        ("for _ in range(n) { y[0] = grid.inclusive_add(1); }", "sm_80", "cannot be in a loop"),
        ("if block_id.x > 0 { y[0] = grid.inclusive_add(1); }", "sm_80", "whole grid"),
        ("if block_id.x > 0 { y[0] = cluster.inclusive_add(1); }", "sm_90", "whole cluster"),
        ("if thread_id.x < 32 { y[0] = block.segmented_add(1, true); }", "sm_80", "whole block"),
        ("if grid.inclusive_add(1) > 40 { block.barrier(); }", "sm_80", "whole block"),
        ("y[0] = grid.inclusive_add(grid.reduce_add(1));", "sm_80", "no collective can follow"),
        ("y[0] = grid.exclusive_add(1);", "vulkan-32", "(?s)vulkan-32 does not allow.*three launches"),
    ],
)
def test_a_scan_that_cannot_work_is_refused(body, arch, message):
    with pytest.raises(CompileError, match=message):
        reducegen.compile(
            f"kernel k(y: out i32[n]) grid(n) block(64) {'cluster(2)' * (arch == 'sm_90')} {{ {body} }}", arch
        )


@pytest.mark.parametrize("arch, threads", [("sm_80", 20), ("sm_80", 200), ("gfx942", 300), ("vulkan-4", 45)])
def test_segmented_scans_of_a_block(on, arch, threads):
    if on.device == "cuda" and not arch.startswith("sm"):
        pytest.skip("needs another vendor's GPU")
    body = """let sum = block.segmented_add(x, head);
        let most = block.segmented_max(x, head);
        let state = block.segmented_scan((a | 1, a), head, compose, (1, 0)).1;"""
    inputs, outputs = {"x": "f32", "a": "u32", "head": "bool"}, {"sum": "f32", "most": "f32", "state": "u32"}
    module = on.at(arch).compile(per_thread(body, inputs, outputs, threads, COMPOSE))
    random, shape = np.random.default_rng(threads), (4, threads)
    x, a = random.standard_normal(shape, "f4"), random.integers(0, 2**32, shape, "u4")
    x[1], head = hard_values("f32", threads), random.random(shape) < [[0], [0.3], [0.05], [0.01]]

    def segmented(combine):
        def joined(lower, upper):
            return np.where(upper[1], upper[0], combine(lower[0], upper[0])), lower[1] | upper[1]

        with np.errstate(all="ignore"):
            return np.stack([total for total, _ in prefixes(list(zip(x.T, head.T, strict=True)), joined)], 1).ravel()

    starts = np.flatnonzero(head | (np.arange(threads) == 0))
    states = np.concatenate(list(map(recurrence, np.split(a.ravel(), starts[1:]))))
    actual = module.k(x.ravel(), a.ravel(), head.ravel())
    for got, wanted in zip(actual, (segmented(np.add), segmented(COMBINE["max"]), states), strict=True):
        assert_same(got, wanted)


@pytest.mark.gpu
@pytest.mark.parametrize("cluster", [1, 4])
def test_large_grid_scans_share_a_stream_with_reductions_and_replay_in_a_graph(torch, cluster):
    module = Runner("cuda", "sm_90" if cluster > 1 else "sm_75").compile(f"""
        kernel scan(x: f32[n], y: out f32[n]) grid(n / 256) block(256) cluster({cluster}) {{
            y[global_id.x] = grid.inclusive_add(x[global_id.x]);
        }}
        kernel total(x: f32[n], y: out f32[1]) grid(n / 256) block(256) {{
            y[0] = grid.reduce_max(x[global_id.x]);
        }}""")
    x = np.random.default_rng(5).standard_normal(256 * 33_000, "f4")
    expected, on_gpu = running_sums(x, 256), torch.from_numpy(x).cuda()
    for size in (x.size, 1024, 256 * 1028, x.size):
        assert module.total(on_gpu[:size]).item() == x[:size].max()
        assert_same(module.scan(on_gpu[:size]).cpu().numpy(), expected[:size])
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = module.scan(on_gpu)
    for scale in (2, 4):
        on_gpu *= 2
        graph.replay()
        assert_same(y.cpu().numpy(), expected * scale)
