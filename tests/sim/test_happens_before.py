"""The executor's verdicts on random programs, against happens-before worked out from its definition."""

import os
import random
from typing import NamedTuple

import numpy as np
import pytest

from reducegen.errors import Source, Span
from reducegen.ir.builder import Builder
from reducegen.ir.ops import Array, Barrier, Const, Kernel, Order, Region, Scope
from reducegen.ir.types import I32, I64
from reducegen.sim import Fault, Schedule, execute
from reducegen.sim.atomics import apply_atomic
from reducegen.sim.clocks import EMPTY, Clocks, join

PROGRAMS = int(os.environ.get("REDUCEGEN_TEST_PROGRAMS", "150"))
SOURCE = Source("<test>", "\n" * 99)
GROUP = {Scope.BLOCK: 2, Scope.CLUSTER: 4, Scope.GRID: 8}  # in threads
ORDERS = {
    "load": [Order.RELAXED, Order.ACQUIRE],
    "store": [Order.RELAXED, Order.RELEASE],
    "update": [Order.RELAXED, Order.ACQUIRE, Order.RELEASE, Order.ACQ_REL],
    "fence": [Order.ACQUIRE, Order.RELEASE, Order.ACQ_REL],
}


class Event(NamedTuple):
    thread: int
    kind: str  # `read` and `write` are plain, and use the data; the atomics use the flags
    element: int = 0
    order: Order = Order.PLAIN
    scope: Scope = Scope.GRID


def reach_each_other(a, b):
    size = min(GROUP[a.scope], GROUP[b.scope])
    return a.thread // size == b.thread // size


def synchronisations(events):
    """Pairs of a release and an acquire, where a read takes its value from a release sequence."""

    def with_fences(at, others, has_order):
        fences = [i for i in others if events[i].kind == "fence" and events[i].thread == events[at].thread]
        return [i for i in (at, *fences) if has_order(events[i].order)]

    for read, reader in enumerate(events):
        for write in reversed(range(read)) if reader.kind in ("load", "update") else ():
            writer = events[write]
            if writer.kind in ("store", "update") and writer.element == reader.element:
                for release in with_fences(write, range(write), lambda order: order.releases):
                    for acquire in with_fences(read, range(read, len(events)), lambda order: order.acquires):
                        if reach_each_other(events[release], events[acquire]):
                            yield release, acquire
                if writer.kind == "store":
                    break


def races(events):
    """Pairs of positions. A barrier is one event, in both threads of its block."""

    def threads(event):
        return {event.thread, event.thread ^ (event.kind == "barrier")}

    edges, before = set(synchronisations(events)), []
    for later, b in enumerate(events):
        direct = [at for at, a in enumerate(events[:later]) if threads(a) & threads(b) or (at, later) in edges]
        before.append(set(direct).union(*(before[at] for at in direct)))
        for earlier, a in enumerate(events[:later]):
            if a.element != b.element or earlier in before[later]:
                continue
            kinds = {a.kind, b.kind}
            if kinds in ({"write"}, {"read", "write"}) or (
                kinds <= {"load", "store", "update"} and kinds != {"load"} and not reach_each_other(a, b)
            ):
                yield earlier, later


def random_program(choose):
    """Grows without a race, so that it gets far; its last event may have one. An access follows an attempt to sync."""
    events, threads = [], choose.sample(range(8), choose.randint(2, 4))

    def synchronising(thread, kinds):
        kind, scope = choose.choice(kinds), choose.choice([*GROUP, Scope.GRID, Scope.GRID])
        return Event(thread, kind, choose.randrange(2), choose.choice(ORDERS.get(kind, [Order.PLAIN])), scope)

    for _ in range(30):
        thread = choose.choice(threads)
        access = Event(thread, choose.choice(["read", "write"]), choose.randrange(2))
        event = access if choose.random() < 0.3 else synchronising(thread, [*ORDERS, "update", "update", "barrier"])
        if not any(races([*events, event])):
            events.append(event)
    return [*events, Event(choose.choice(threads), choose.choice(["read", "write"]), choose.randrange(2))]


def run(events):
    """All blocks move in step, so the events happen in the order of the list. Each has its position as its line."""
    span = Span(SOURCE, 1, 1)
    data, flags, seen = (Array(name, I32, (Const(I64, 8),), "inout", span) for name in ("data", "flags", "seen"))
    b = Builder(span)
    block = b.coordinate("block_id")
    thread = b.add(b.mul(block, 2), b.coordinate("thread_id"))

    def emit(event):
        place, value = [Const(I64, event.element)], [Const(I32, b.span.line)]
        array, options = flags if event.kind in ORDERS else data, {"order": event.order, "scope": event.scope}
        if event.kind == "barrier":
            b.emit(Barrier(span=b.span))
        elif event.kind == "fence":
            b.fence(**options)
        elif event.kind in ("write", "store"):
            b.store(array, place, value, **options)
        elif event.kind == "update":
            b.store(seen, [thread], [b.atomic(array, "add", place, value, **options)])
        else:
            b.store(seen, [thread], b.load(array, place, **options))

    for line, event in enumerate(events, 1):
        b.span = Span(SOURCE, line, 1)
        runs = b.eq(block, event.thread // 2) if event.kind == "barrier" else b.eq(thread, event.thread)
        b.branch(runs, lambda event=event: emit(event))
    kernel = Kernel("k", (data, flags, seen), (), (2, 1, 1), 2, Region(()), b.region(), (), span)
    execute(kernel, 1, (4, 1, 1), {}, {array: np.zeros(8, "i4") for array in kernel.arrays}, schedules=[Schedule()])


def test_verdicts_and_lines_match_the_definition():
    racy = passed_on = 0
    for seed in range(PROGRAMS):
        events = random_program(random.Random(seed))
        if expected := set(races(events)):
            with pytest.raises(Fault, match="race") as caught:
                run(events)
            assert (caught.value.notes[0][1].line - 1, caught.value.span.line - 1) in expected, seed
        else:
            run(events)
        racy += bool(expected)
        passed_on += any(races([event for event in events[:-1] if event.kind not in ORDERS]))
    assert PROGRAMS / 5 < racy < PROGRAMS * 4 / 5
    assert passed_on > PROGRAMS / 20  # they are right only because of their releases and acquires


@pytest.mark.parametrize("key_bits", [1, 6, 20])
def test_clocks_join_as_plain_vectors_do(key_bits):
    choose, clocks = random.Random(key_bits), Clocks(key_bits)
    keys, made = [choose.randrange(-3, 1 << key_bits) for _ in range(12)], [(EMPTY, {})]
    for _ in range(200):
        key, time = choose.choice(keys), choose.randint(1, 999)
        (left, ours), (right, theirs) = choose.choice(made), choose.choice(made)
        if choose.random() < 0.5:
            right, theirs = clocks.entry(key, time), {key: time}
        made.append((join(left, right), {key: max(ours.get(key, 0), theirs.get(key, 0)) for key in keys}))
    for clock, vector in made:
        assert [clocks.time(clock, key) for key in keys] == [vector.get(key, 0) for key in keys]


UPDATES = {
    "add": lambda old, value: old + value,
    "max": max,
    "xor": lambda old, value: old ^ value,
    "exchange": lambda _, value: value,
    "cas": lambda old, expected, value: value if old == expected else old,
}


@pytest.mark.parametrize("elements", [1, 3, 60])
@pytest.mark.parametrize("operator", UPDATES)
def test_updates_take_turns(operator, elements):
    choose = np.random.default_rng(elements)
    flat, offsets = choose.integers(0, 4, elements), choose.integers(0, elements, 200)
    operands = choose.integers(0, 4, (1 + (operator == "cas"), 200))
    memory, found = flat.tolist(), []
    for offset, *given in zip(offsets, *operands, strict=True):
        found.append(memory[offset])
        memory[offset] = UPDATES[operator](memory[offset], *given)
    assert (apply_atomic(operator, flat, offsets, list(operands)).tolist(), flat.tolist()) == (found, memory)
