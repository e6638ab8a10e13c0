"""Threads that wait for each other: those that can go on do, and the others are reported."""

import numpy as np
import pytest

import reducegen
from executor_runs import EVERY_ORDER, failure, lines, under
from reducegen import CompileWarning
from reducegen.sim import Schedule


def run(body, blocks=2, threads=1, device="cpu"):
    source = f"""kernel k(c: inout i32[4], y: inout i32[n]) grid({blocks}) block({threads}) {{
        shared s: i32[2]; let (b, t, i) = (block_id.x, thread_id.x, global_id.x);
        {body}
    }}"""
    c, y = np.zeros(4, "i4"), np.zeros(blocks * threads, "i4")
    reducegen.compile(source, device=device).k(c, y)
    return c, y


WAIT = "while atomic_load(c[0]) == 0"
ENDLESS = {
    "nobody writes": f"{WAIT} {{}}",
    "by an update": "while atomic_add(c[0], 0) == 0 {}",
    "by a plain read": "while c[0] == 0 {}",
    "the writer has ended": "if b == 1 { atomic_store(c[0], 1); } else { while atomic_load(c[0]) != 2 {} }",
    "a lock that is never freed": "while atomic_cas(c[0], 0, 1) != 0 {}",
    "counting its rounds": f"var rounds = 0; {WAIT} {{ rounds += 1; }} y[i] = rounds;",
    "counting beside the flag": f"{WAIT} {{ c[1 + b] += 1; atomic_add(c[3], 1); }}",
    "backing off": f"var d = 1; {WAIT} {{ for k in range(d) {{ y[i] += k; }} d = min(2 * d, 8); }}",
    "a flag that flips": "while atomic_xor(c[0], 1) != 2 {}",
    "looking at each flag in turn": "var k = 0; while atomic_load(c[k]) == 0 { k = (k + 1) % 4; }",
    "leaving by break": "while true { if atomic_load(c[0], order=acquire) != 0 { break; } }",
}


@pytest.mark.parametrize("body", ENDLESS.values(), ids=ENDLESS)
def test_a_wait_that_cannot_end_is_reported(body):
    error = failure(run, body)
    assert error.message.startswith("deadlock: block ")
    assert lines(error) == [body]


NEVER_THE_SAME = {
    "a count picks the flag": "var k = 0; while atomic_load(c[k % 4]) == 0 { k += 1; }",
    "a random flag": "var r = u32(i); while atomic_load(c[i32(r >> 30)]) == 0 { r = r * 1664525 + 1013904223; }",
    "a poll now and then": "var k = 0; while true { k += 1; if k % 4 == 0 { if atomic_load(c[0]) != 0 { break; } } }",
    "a barrier now and then": "var k = 0; while block.reduce_all_max(atomic_load(c[0])) == 0"
    " { if (k & 3) == 0 { block.barrier(); } k += 1; }",
    "beside a plain wait": f"var k = 0; if b == 0 {{ {WAIT} {{}} }} while atomic_load(c[k % 4]) == 0 {{ k += 1; }}",
}


@pytest.fixture
def little_patience(monkeypatch):
    monkeypatch.setattr("reducegen.sim.deadlocks._MOST_POLLS", 64)
    monkeypatch.setattr("reducegen.sim.deadlocks._MOST_POLLS_PER_ELEMENT", 2)


@pytest.mark.parametrize("body", NEVER_THE_SAME.values(), ids=NEVER_THE_SAME)
def test_a_wait_whose_state_never_repeats_is_reported(body, little_patience):
    assert failure(run, body).message.startswith("deadlock: block ")


def test_a_search_over_elements_that_were_polled_before_is_no_deadlock(little_patience):
    search = "k = 0; while atomic_load(y[k]) == 0 { k += 1; } c[0] += k;"
    assert run(f"if t == 0 {{ atomic_store(y[299], 1); var k = 0; {search} {search} }}", 1, 300)[0][0] == 598


def test_a_count_may_end_a_wait_by_its_remainder():
    assert run(f"var k = 0; {WAIT} && k % 1024 != 1023 {{ k += 1; }} y[i] = k;", 1)[1][0] == 1023


def test_a_cycle_names_both_waits():
    first, second = "while atomic_load(c[1]) == 0 {}", "while atomic_load(c[0]) == 0 {}"
    error = failure(run, f"if b == 0 {{\n{first}\n}} else {{\n{second}\n}} atomic_store(c[b], 1);")
    assert lines(error) == [first, second]


@pytest.mark.parametrize("device", ["cpu", "reference"])
def test_a_whole_block_may_wait(device):
    wait = "while block.reduce_all_min(atomic_load(c[0])) == 0 {} y[i] = 1;"
    assert run(f"if b == 1 {{ atomic_store(c[0], 1); }} else {{ {wait} }}", 2, 64, device)[1].sum() == 64
    assert failure(run, wait, 2, 64, device).message.startswith("deadlock")


def test_a_subgroup_may_wait_for_another_but_a_lane_may_not():
    body = f"if t == 0 {{ {WAIT} {{}} y[i] = 1; }} if t == WRITER {{ atomic_store(c[0], 1); }} block.barrier();"
    assert run(body.replace("WRITER", "32"), 1, 64)[1][0] == 1
    assert "lanes of a subgroup" in failure(run, body.replace("WRITER", "1"), 1, 64).hint


def test_a_wait_for_a_thread_behind_a_barrier_is_reported():
    body = f"if t == 0 {{ {WAIT} {{}} }} block.barrier(); if t == 32 {{ atomic_store(c[0], 1); }}"
    assert failure(run, body, 1, 64).message.startswith("deadlock: block 0, thread 0 ")


LONG = {
    "a slow writer": f"if b == 0 {{ {WAIT} {{}} }} else {{ while c[1] < 300 {{ c[1] += 1; }} atomic_add(c[0], 1); }}",
    "giving up": f"var rounds = 0; {WAIT} && rounds < 300 {{ rounds += 1; }} c[1] = rounds;",
    "giving up by a count in memory": f"if b == 0 {{ {WAIT} {{ c[1] += 1; atomic_store(c[0], c[1] / 300); }} }}",
    "giving up by a quotient": f"var k = 0; {WAIT} && k / 100 % 4 != 3 {{ k += 1; }} c[1] = k;",
    "giving up by chance": f"var r = u32(2); var k = 0; {WAIT} && r % 1000 != 110"
    " { r = r * 69069 + 1; k += 1; } c[1] = k;",
    "a late signal of its own": "var k = 0; while atomic_load(c[2 + k % 2]) == 0 && b == 0"
    " { k += 1; if k == 300 { atomic_store(c[2], 1); } } if b == 0 { c[1] = k; }",
    "taking turns": "for k in range(b, 300, 2) { while atomic_load(c[1]) != k {} atomic_add(c[1], 1); }",
}


@pytest.mark.parametrize("body", LONG.values(), ids=LONG)
def test_a_long_wait_is_no_deadlock(body, little_patience):
    assert under([Schedule()], run, body)[0][1] == 300


def test_a_loop_that_reads_nothing_and_goes_nowhere_is_reported(monkeypatch):
    monkeypatch.setattr("reducegen.sim.scheduler._TIME_SLICE", 64)
    assert "can never leave this loop" in failure(run, "var k = t; while k >= 0 { k = (k + 1) % 3; }").message


TICKETS = "y[atomic_add(c[0], 1)] = b;"


def test_schedules_start_blocks_in_different_orders_and_repeat():
    orders = [under([Schedule(seed)], run, TICKETS, 12)[1].tolist() for seed in (0, 1, 4, 5, 5)]
    assert orders[:2] == [list(range(12)), list(range(11, -1, -1))]
    assert all(sorted(order) == orders[0] for order in orders)
    assert len(set(map(tuple, orders))) == 4


def test_schedules_hold_only_within_their_statement():
    assert under([Schedule(1), Schedule(0)], run, TICKETS, 3)[1].tolist() == [2, 1, 0]
    assert run(TICKETS, 3)[1].tolist() == [0, 1, 2]


@pytest.mark.parametrize("arguments", [(-1,), (0, 0), (1.5,), (0, "2")])
def test_a_bad_schedule_is_refused(arguments):
    assert "whole numbers" in failure(Schedule, *arguments).message


@pytest.mark.parametrize("schedules", [[], [3], Schedule()])
def test_only_a_list_of_schedules_is_taken(schedules):
    assert "needs a list" in failure(under, schedules, run, TICKETS).message


def test_other_orders_leave_no_trace(capsys):
    c, y = run(f"{TICKETS} print(b);", 12)
    assert (c[0], y.tolist(), capsys.readouterr().out.count("\n")) == (12, list(range(12)), 12)


def test_a_race_that_only_another_order_reaches_is_found():
    error = failure(run, "if atomic_add(c[0], 1) != b { y[0] = b; }", 3)
    assert error.message.startswith("race")
    assert error.message.endswith("(block order: descending)")


GRID_BARRIER = "atomic_add(c[0], 1, order=acq_rel); while atomic_add(c[0], 0) < grid_dim.x {} y[i] = 1;"


def test_only_so_many_blocks_are_resident():
    assert under([Schedule(seed, 5) for seed in range(6)], run, GRID_BARRIER, 5)[1].all()
    for schedule in EVERY_ORDER[1:]:
        assert "cannot start" in failure(under, [schedule], run, GRID_BARRIER, 5).hint
    assert run(GRID_BARRIER, 8)[1].all()
    assert "No more than 8 blocks are resident" in failure(run, GRID_BARRIER, 9).hint


@pytest.mark.parametrize("blocks", [9, 100])
def test_a_relaxed_barrier_over_a_small_grid_still_runs(blocks):
    with pytest.warns(CompileWarning, match="only if enough blocks are resident"):
        c, y = run(GRID_BARRIER.replace(", order=acq_rel", ""), blocks)
    assert (c[0], y.sum()) == (blocks, blocks)


@pytest.mark.parametrize(
    ("body", "blocks"),
    [
        (GRID_BARRIER.replace(", order=acq_rel", ""), 5000),
        ("while atomic_add(c[0], 0) != b {} atomic_add(c[0], 1);", 20),
    ],
)
def test_other_relaxed_waits_for_a_block_that_has_not_started_are_reported(body, blocks):
    assert "cannot start" in failure(run, body, blocks).hint
