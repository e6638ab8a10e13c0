"""The known ways to pass data between blocks. Each works on every device, and is reported once it is weakened."""

import subprocess
import sys
from functools import partial

import numpy as np
import pytest

import reducegen
import vendors
from executor_runs import EVERY_ORDER, failure, lines, under
from reducegen import LaunchError
from reducegen.sim import Schedule
from support import ROOT, Runner


def zeros(*sizes):
    return [np.zeros(size, "i4") for size in sizes]


def weakened(source, strong, weak, device="cpu"):
    assert source.count(strong) == 1
    return reducegen.compile(source.replace(strong, weak), "sm_90", device=device).k


def message_passing(send, receive, receiver=1, clauses="grid(4) block(1)"):
    source = f"""kernel k(data: inout i32[1], flag: inout i32[2], y: inout i32[1]) {clauses} {{
        if global_id.x == 0 {{
            data[0] = 42;
            {send}
        }}
        if global_id.x == {receiver} {{
            {receive}
            y[0] = data[0];
        }}
        if global_id.x == 3 {{ while atomic_load(flag[0]) == 0 {{}} atomic_store(flag[1], 1); }}
    }}"""
    data, flag, y = zeros(1, 2, 1)
    reducegen.compile(source, "sm_90", device="cpu").k(data, flag, y)
    return y[0]


def assert_data_races(error):
    assert error.message.startswith("race: ")
    assert lines(error) == ["y[0] = data[0];", "data[0] = 42;"]


RELEASE, RELAXED_STORE = "atomic_store(flag[0], 1, order=release);", "atomic_store(flag[0], 1);"
ACQUIRE, RELAXED_WAIT = "while atomic_load(flag[0], order=acquire) == 0 {}", "while atomic_load(flag[0]) == 0 {}"
MESSAGES = {
    "release and acquire": (RELEASE, ACQUIRE, True),
    "fences": (f"fence(); {RELAXED_STORE}", f"{RELAXED_WAIT} fence();", True),
    "a fence and an acquire": (f"fence(order=release); {RELAXED_STORE}", ACQUIRE, True),
    "a release and a fence": (RELEASE, f"{RELAXED_WAIT} fence(order=acquire);", True),
    "updates": ("atomic_add(flag[0], 1, order=release);", "while atomic_or(flag[0], 0, order=acq_rel) == 0 {}", True),
    "an update passes a release on": (f"{RELEASE} atomic_add(flag[0], 1);", ACQUIRE, True),
    "a later store does not": (f"{RELEASE} atomic_store(flag[0], 2);", ACQUIRE.replace("== 0", "< 2"), False),
    "all relaxed": ("atomic_add(flag[0], 1);", "while atomic_add(flag[0], 0) == 0 {}", False),
    "no acquire": (RELEASE, RELAXED_WAIT, False),
    "no release": (RELAXED_STORE, ACQUIRE, False),
    "an update that only acquires": ("atomic_add(flag[0], 1, order=acquire);", ACQUIRE, False),
    "a fence after the flag": (f"{RELAXED_STORE} fence();", ACQUIRE, False),
    "a fence before the wait": (RELEASE, f"fence(); {RELAXED_WAIT}", False),
    "an acquire fence to send": (f"fence(order=acquire); {RELAXED_STORE}", ACQUIRE, False),
    "a release fence to receive": (RELEASE, f"{RELAXED_WAIT} fence(order=release);", False),
    "a sender's fence for the block": (f"fence(scope=block); {RELAXED_STORE}", ACQUIRE, False),
    "a receiver's fence for the block": (RELEASE, f"{RELAXED_WAIT} fence(scope=block);", False),
    "a relaxed relay": (RELEASE, "while atomic_load(flag[1], order=acquire) == 0 {}", False),
    "a swap that fails": ("atomic_cas(flag[0], 7, 1, order=release); atomic_add(flag[0], 1);", ACQUIRE, False),
    "an update that is not read": (RELEASE, "atomic_add(flag[0], 0); fence();", False),
    "no wait": (RELEASE, "atomic_load(flag[1], order=acquire);", False),
}


@pytest.mark.parametrize(("send", "receive", "is_right"), MESSAGES.values(), ids=MESSAGES)
def test_message_passing(send, receive, is_right):
    if is_right:
        assert message_passing(send, receive) == 42
    else:
        assert_data_races(failure(message_passing, send, receive))


@pytest.mark.parametrize("scope", ["block", "cluster", "grid"])
@pytest.mark.parametrize(("receiver", "needed"), [(32, "block"), (64, "cluster"), (128, "grid")])
def test_a_scope_must_hold_both_threads(scope, receiver, needed):
    scopes, clauses = ["block", "cluster", "grid"], "grid(4) block(64) cluster(2)"
    on_atomics = [text.replace("order=", f"scope={scope}, order=") for text in (RELEASE, ACQUIRE)]
    on_fences = [f"fence(scope={scope}); {RELAXED_STORE}", f"{RELAXED_WAIT} fence(scope={scope});"]
    for texts in (on_atomics, on_fences):
        if scopes.index(scope) >= scopes.index(needed):
            assert message_passing(*texts, receiver, clauses) == 42
        else:
            assert f"give both `scope={needed}`" in failure(message_passing, *texts, receiver, clauses).hint


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize(("scope", "distance"), [("block", 32), ("cluster", 64), ("grid", 64)])
@pytest.mark.parametrize("by_fences", [False, True])
def test_many_pairs_pass_messages(device, scope, distance, by_fences):
    """The receiver has read the data's neighbour before, so a cache may hold the old value."""
    fence, release, acquire = (
        (f"fence(scope={scope});", "relaxed", "relaxed") if by_fences else ("", "release", "acquire")
    )
    source = f"""kernel k(data: inout i32[n, 2], flag: inout i32[n], y: out i32[n]) grid(n / 64) block(64) cluster(2) {{
        let (i, peer) = (global_id.x, global_id.x ^ {distance});
        let neighbour = data[peer, 1];
        data[i, 0] = i32(i) + 1;
        {fence} atomic_store(flag[i], 1, order={release}, scope={scope});
        while atomic_load(flag[peer], order={acquire}, scope={scope}) == 0 {{}} {fence}
        y[i] = data[peer, 0] + neighbour;
    }}"""
    count = 1 << 20 if device == "cuda" else 128
    y = Runner(device, "sm_90").compile(source).k(*zeros((count, 2), count))
    assert np.array_equal(y, (np.arange(count) ^ distance) + 1)


def test_atomics_for_one_block_race_with_another_blocks():
    source = "kernel k(c: inout i32[2]) grid(2) block(32) { atomic_add(c[block_id.x], 1, scope=block); }"
    counts = np.zeros(2, "i4")
    reducegen.compile(source, device="cpu").k(counts)
    assert counts.tolist() == [32, 32]
    assert "is atomic only there" in failure(weakened(source, "block_id.x", "0"), counts).hint


LOCK = """kernel k<const N: i32>(lock: inout i32[1], total: inout i32[N], blocks: i32)
grid(blocks) block(N) {
    if thread_id.x == 0 { while atomic_cas(lock[0], 0, 1, order=acquire) != 0 {} }
    block.barrier(); // taken
    total[thread_id.x] += block_id.x + thread_id.x;
    block.barrier(); // used
    if thread_id.x == 0 { atomic_store(lock[0], 0, order=release); }
}"""

TICKET_LOCK = """kernel k<const N: i32>(lock: inout i32[2], total: inout i32[N], blocks: i32)
grid(blocks) block(1) {
    let ticket = atomic_add(lock[0], 1);
    while atomic_load(lock[1]) != ticket {}
    fence(order=acquire);
    total[arange<N>()] += block_id.x + arange<N>();
    fence(order=release);
    atomic_add(lock[1], 1);
}"""

CHAINED_SCAN = """kernel k<const N: i32>(x: i32[tiles, N], next: inout i32[1], ready: inout i32[tiles],
    y: out i32[tiles, N]) grid(tiles) block(N) {
    shared common: i32[2];
    if thread_id.x == 0 { common[0] = atomic_add(next[0], 1); }
    block.barrier();
    let tile = common[0];
    let own = block.inclusive_add(x[tile, thread_id.x]);
    if thread_id.x == 0 {
        while tile > 0 && atomic_load(ready[tile - 1]) == 0 {}
        fence(order=acquire);
        common[1] = if tile > 0 { y[tile - 1, N - 1] } else { 0 };
    }
    block.barrier();
    y[tile, thread_id.x] = common[1] + own;
    block.barrier(); // written
    if thread_id.x == 0 { atomic_store(ready[tile], 1, order=release); }
}"""

# A tile shows its own total at once (state 1), and its prefix when it knows that (state 2).
LOOK_BACK = """kernel k<const N: i32>(x: i32[tiles, N], next: inout i32[1], state: inout i32[tiles],
    y: out i32[tiles, N], sums: out i32[tiles, 2]) grid(tiles) block(N) {
    shared common: i32[2];
    if thread_id.x == 0 { common[0] = atomic_add(next[0], 1); }
    block.barrier();
    let tile = common[0];
    let own = block.inclusive_add(x[tile, thread_id.x]);
    if thread_id.x == N - 1 {
        sums[tile, 0] = own;
        atomic_store(state[tile], 1, order=release);
        var before = 0;
        var at = tile - 1;
        while at >= 0 {
            let seen = atomic_load(state[at], order=acquire);
            if seen > 0 { before += sums[at, seen - 1]; }
            at = if seen == 2 { -1 } else { at - seen };
        }
        sums[tile, 1] = before + own;
        atomic_store(state[tile], 2, order=release);
        common[1] = before;
    }
    block.barrier();
    y[tile, thread_id.x] = common[1] + own;
}"""

LAST_BLOCK = """kernel k<const N: i32>(x: i32[tiles, N], done: inout i32[1], parts: out i32[tiles], y: out i32[1])
grid(tiles) block(N) {
    let own = block.reduce_add(x[block_id.x, thread_id.x]);
    if thread_id.x == 0 {
        parts[block_id.x] = own;
        if atomic_add(done[0], 1, order=acq_rel) == tiles - 1 {
            var total = 0;
            for tile in range(tiles) { total += parts[tile]; }
            y[0] = total;
            done[0] = 0;
        }
    }
}"""


def check_lock(kernel, blocks, width=32, words=1):
    lock, total = zeros(words, width)
    kernel(lock, total, blocks)
    assert total.tolist() == [sum(range(blocks)) + blocks * thread for thread in range(width)]


def tiles(count, width):
    return np.random.default_rng(count).integers(-99, 99, (count, width), "i4")


def check_scan(kernel, blocks, width=32):
    x, y = tiles(blocks, width), np.zeros((blocks, width), "i4")
    kernel(x, *zeros(1, blocks), y=y)
    assert np.array_equal(y.ravel(), x.cumsum())


def check_total(kernel, blocks, width=32):
    x, done = tiles(blocks, width), np.zeros(1, "i4")
    assert (kernel(x, done)[1][0], done[0]) == (x.sum(), 0)


ALGORITHMS = {
    "lock": (LOCK, check_lock),
    "ticket lock": (TICKET_LOCK, partial(check_lock, words=2)),
    "chained scan": (CHAINED_SCAN, check_scan),
    "look-back": (LOOK_BACK, check_scan),
    "last block": (LAST_BLOCK, check_total),
}


@pytest.mark.parametrize("name", ALGORITHMS)
def test_an_algorithm_works_in_every_order_of_blocks(name):
    source, check = ALGORITHMS[name]
    on_cpu, on_reference = (reducegen.compile(source, device=device).k for device in ("cpu", "reference"))
    for schedule in EVERY_ORDER:
        under([schedule], check, on_cpu, 5, 4)
    under([Schedule(0, 6)], check, on_reference, 13, 40)


@pytest.mark.gpu
@pytest.mark.parametrize("name", ALGORITHMS)
@pytest.mark.parametrize("where", ["sm_52", "sm_80", "sm_90", "nvidia-vulkan"])
def test_an_algorithm_works_on_a_gpu(name, where):
    source, check = ALGORITHMS[name]
    kernel = (vendors.runner(where) if where.endswith("vulkan") else Runner("cuda", where)).compile(source).k
    for blocks in (1, 7, 300, 6000):  # the last are more than an H200 holds at once
        check(kernel, blocks, 64)


def check_all_on_vulkan():
    on = vendors.runner("vulkan")
    for source, check in ALGORITHMS.values():
        check(on.compile(source).k, 40, vendors.lanes(on) if source in (LOCK, LOOK_BACK) else 32)


@pytest.mark.vulkan
def test_the_algorithms_work_on_vulkan(monkeypatch):
    """lavapipe may end a loop after 65,535 rounds, so a block must not wait for a worker that the system paused."""
    check_total(vendors.runner("vulkan").compile(LAST_BLOCK).k, 3000)
    monkeypatch.setenv("LP_NUM_THREADS", "1")
    script = f"import runpy, sys; sys.path[:0] = ['.', 'tests']; runpy.run_path({__file__!r})['check_all_on_vulkan']()"
    subprocess.run([sys.executable, "-c", script], cwd=ROOT, check=True, timeout=120)


@pytest.mark.vulkan
@pytest.mark.parametrize("statement", ["for k in range(n) { fence(); }", "atomic_add(c[0], 1, order=release);"])
def test_a_driver_that_takes_fences_for_barriers_gives_no_wrong_answer(statement):
    kernel = (
        vendors.runner("vulkan")
        .compile(f"""kernel k(c: inout f32[1], n: i32, y: inout i32[128])
    grid(1) block(128) {{
        shared s: i32[1];
        if thread_id.x > 123 {{ {statement} s[0] = n; }}
        block.barrier();
        y[thread_id.x] = s[0];
    }}""")
        .k
    )
    y = np.zeros(128, "i4")
    try:
        kernel(np.zeros(1, "f4"), 9, y)
    except LaunchError as error:
        assert "in a loop for a barrier" in error.message
    else:
        assert (y == 9).all()


WEAKENINGS = [
    ("lock", ", order=acquire", "", "total"),
    ("lock", ", order=release", "", "total"),
    ("lock", "block.barrier(); // taken", "", "total"),
    ("lock", "block.barrier(); // used", "", "total"),
    ("lock", "order=release", "order=release, scope=block", "lock"),
    ("lock", "atomic_store(lock[0], 0, order=release)", "fence(); lock[0] = 0", "lock"),
    ("ticket lock", "fence(order=acquire);", "", "total"),
    ("ticket lock", "fence(order=release);", "fence(scope=cluster);", "total"),
    ("chained scan", "fence(order=acquire);", "", "y"),
    ("chained scan", ", order=release", "", "y"),
    ("chained scan", "block.barrier(); // written", "", "y"),
    ("chained scan", "atomic_load(ready[tile - 1])", "ready[tile - 1]", "ready"),
    ("look-back", ", order=acquire", "", "sums"),
    ("look-back", "1, order=release", "1", "sums"),
    ("look-back", "2, order=release", "2", "sums"),
    ("last block", "acq_rel", "release", "parts"),
    ("last block", "acq_rel", "acquire", "parts"),
]


@pytest.mark.parametrize(("name", "strong", "weak", "array"), WEAKENINGS)
def test_a_weakened_algorithm_is_reported(name, strong, weak, array):
    source, check = ALGORITHMS[name]
    error = failure(check, weakened(source, strong, weak), 4)
    assert error.message.startswith("race: ")
    assert f" {array}[" in error.message


def test_a_scan_without_tickets_is_reported():
    """It waits for the block with the next lower number, which a GPU need not have started."""
    error = failure(check_scan, weakened(CHAINED_SCAN, "atomic_add(next[0], 1)", "block_id.x"), 20)
    assert error.message.startswith("deadlock: ")
    assert error.message.endswith("(block order: descending)")
    assert "ticket" in error.hint
