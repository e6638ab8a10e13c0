"""Looks for faster schedules than those of `fusion/choose/`, by climbing from its choice.

    python benchmarks/tune.py FIRST_SEED COUNT SECONDS LOG

It appends a JSON line for each problem to the log, with every schedule that it timed. Workers compile side by side,
and take turns on the GPU.
"""

import json
import multiprocessing
import os
import sys
import time
from dataclasses import replace
from functools import partial
from itertools import count, product
from unittest import mock

import torch

from fused_functions import FUNCTIONS
from problems import MODELS, SMALL, drawn
from reducegen import Error
from reducegen.fusion import choose, places
from reducegen.fusion.choose.columns import patch_of
from reducegen.fusion.choose.traits import fitted
from reducegen.fusion.graph.sizes import product as product_of
from reducegen.fusion.graph.sizes import value_of
from reducegen.fusion.schedules.schedule import Schedule
from timing import microseconds

NAMED = SMALL + MODELS + FUNCTIONS
FACTORS = ("depth", "vector", "threads", "height", "rounds", "shares", "lanes", "blocks")
GOOD_SHARE = 0.98


def rounded_up(number):
    return 1 << (number - 1).bit_length()


def completed(s, nest):
    """With what follows from its factors."""
    if s.rounds:
        s = replace(s, levels=max(s.levels * (not s.is_cached), s.rounds.bit_length() - 1, 1))
    if s.kind == "rows":
        s = replace(s, is_ragged=s.vector > nest.longest_vector(nest.reduced))
        s = replace(s, threads=32 * s.shares) if s.shares * s.blocks > 1 else s
    elif s.kind != "staggered":
        s = replace(s, lanes=max(s.threads // s.shares, 1))
    if s.kind == "transposing":
        cells, down = s.lanes * s.height, nest.fastest_written
        is_flat = down is nest.kept[-1]
        s = replace(s, patch=(cells, 1) if is_flat else patch_of(cells, nest.rows // down.size, down.size))
    return s


def is_legal(s, nest, machine):
    is_team, is_split = s.shares * s.blocks > 1, s.chunks(nest.length) != 1
    if s.kind == "rows":
        fits = s.lanes <= 32 and (s.lanes == 1 or s.depth <= s.lanes) and (not is_team or s.lanes == 32)
        fits &= s.vector <= 16 and not (s.is_cached and s.is_ragged)
    else:
        fits = s.blocks == 1 and (s.height == 1 or not (is_team or is_split)) and (s.depth == 1 or bool(nest.reduced))
        fits &= s.vector <= (nest.longest_vector(nest.kept) if s.kind == "columns" else 1)
    if s.kind == "staggered":
        line = product_of(d.size for d in nest.reduced[nest.stacked :])
        fits &= s.shares == s.rounds == 1 and 1 < s.depth <= line and s.lanes <= s.threads
    return (
        fits
        and 32 <= s.threads <= 1024
        and s.blocks <= machine.cluster_blocks
        and s.depth * s.vector * s.height <= 128
        and not (s.is_cached and (s.height > 1 or not s.rounds))
        and not (is_split and (s.blocks > 1 or s.kind == "transposing"))
        and not (is_team and not nest.group.reductions)
        and min(s.patch) > 0
        and s.occupancy * s.threads <= 2048
    )


def stepped(s, factor, is_up):
    """Twice or half of one factor."""
    value = getattr(s, factor) or 0
    return replace(s, **{factor: (value * 2 if is_up else -(-value // 2)) or None})


def neighbours(s, nest):
    """One step, and where that would split a row or leave half of it idle, one more to make up for it."""
    covers = lambda s: s.span * s.shares * s.blocks * (s.rounds or 1)  # noqa: E731
    for factor, is_up in product(FACTORS, (True, False)):
        near = stepped(s, factor, is_up)
        if covers(near) == covers(s) or s.chunks(nest.length) != 1 or (near.rounds and not near.is_cached):
            yield near
        if covers(near) > covers(s):
            others = ("depth", "rounds", "shares", "lanes", "blocks")
            yield from (stepped(near, other, False) for other in others if other != factor)
    yield from (replace(s, occupancy=min(threads // s.threads, 16)) for threads in (0, 512, 1024))
    if s.rounds:
        yield replace(s, is_peeled=not s.is_peeled)
        yield replace(s, depth=s.depth * s.rounds, rounds=None, is_cached=False)
    elif s.kind == "rows" and s.lanes == 32 and s.depth > 2:
        is_cached = len(nest.group.passes()) > 1
        yield replace(s, depth=s.depth // 2, rounds=2, is_peeled=True, is_cached=is_cached)


def other_kinds(s, nest):
    length = value_of(nest.length)
    if s.kind == "rows" and nest.kept and length <= 64:
        yield from (Schedule(kind, 128, 128, rounded_up(length)) for kind in ("columns", "transposing"))
    if 0 < nest.step(nest.kept) < nest.step(nest.reduced) and nest.kept[-1].size < 16 and length > 4096:
        yield Schedule("columns", 256, 32, 16, shares=8, rounds=4, is_peeled=True)
        yield Schedule("rows", 256, 32, 8, 1, value_of(nest.kept[-1].size), 8, rounds=4, is_peeled=True)


def spelled(s):
    order = ("threads", "lanes", "depth", "vector", "height", "shares", "blocks", "rounds", "occupancy")
    flags = [name for name in ("cached", "ragged", "peeled") if getattr(s, f"is_{name}")]
    return " ".join([s.kind, *(f"{name[0]}{getattr(s, name)}" for name in order if getattr(s, name) != 1), *flags])


class Trials:
    def __init__(self, problem):
        self.function, self.call = getattr(problem.ours, "func", problem.ours), lambda arrays: problem.ours(*arrays)
        self.forced, self.chosen = {}, {}
        with TURN:
            self.inputs = problem.inputs()
            torch.cuda.synchronize()

    def microseconds(self, forced):
        """`forced` has schedules by the order in which they are chosen."""
        numbers, is_live, self.chosen = count(), False, {}

        def choice(nest, machine, usual=choose.choose):
            schedule = usual(nest, machine)
            schedule = replace(schedule, rounds=schedule.rounds and value_of(schedule.rounds))
            number = next(numbers)
            self.chosen[number] = forced.get(number, schedule), nest, machine
            return self.chosen[number][0]

        def launcher(place, launch, usual=places.Place.launcher):
            real = usual(place, launch)
            return lambda *arguments: is_live and real(*arguments)

        self.function._entries.clear()
        with mock.patch.object(choose, "choose", choice), mock.patch.object(places.Place, "launcher", launcher):
            self.call(self.inputs[0])
        is_live = True
        with TURN:
            result = self.call(self.inputs[0])
            self.results = result if isinstance(result, tuple) else [result]
            return microseconds({0: self.call}, self.inputs, samples=3, delay=120_000, summary=min)[0]


def tuned(deadline, seconds, which):
    if time.time() > deadline:
        return None
    problem = drawn(which) if which >= 0 else NAMED[which]
    trials = Trials(problem)
    first = best = trials.microseconds({})
    results = trials.results
    moved = sum(array.bytes for array in problem.arrays) + sum(result.nbytes for result in results)
    with TURN:
        pairs = [torch.empty((2, moved // 32 * 16 + 16), dtype=torch.uint8, device="cuda") for _ in trials.inputs]
        copy = microseconds({0: lambda pair: pair[0].copy_(pair[1])}, pairs, samples=3, summary=min)[0]
        theirs = microseconds({0: lambda arrays: problem.theirs(*arrays)}, trials.inputs, samples=2, summary=min)[0]
    nests = [
        (
            spelled(s),
            s.reason,
            [[(value_of(d.size), value_of(nest.step([d]))) for d in part] for part in (nest.kept, nest.reduced)],
        )
        for s, nest, _ in trials.chosen.values()
    ]
    number = max(trials.chosen, key=lambda at: value_of(trials.chosen[at][1].rows * trials.chosen[at][1].length))
    (schedule, nest, machine), end = trials.chosen[number], min(time.time() + seconds, deadline)
    whole = replace(schedule, depth=rounded_up(schedule.depth), shares=rounded_up(schedule.shares), least_length=0)
    times, waiting = {spelled(schedule): first}, [*other_kinds(whole, nest), *neighbours(whole, nest)]
    while waiting and time.time() < end and (copy / best < GOOD_SHARE or moved < 1e7):
        near = completed(waiting.pop(0), nest)
        if is_legal(near, nest, machine) and spelled(cut := fitted(near, nest)) not in times:
            try:
                times[spelled(cut)] = taken = trials.microseconds({number: cut})
            except Error:  # too much shared memory, or too many registers
                continue
            with TURN:
                assert all(map(torch.equal, results, trials.results)), f"{spelled(cut)} changes the bits"
            if taken < best * 0.99:
                best, waiting = taken, list(neighbours(near, nest))
    shares = {name: round(copy / taken, 3) for name, taken in times.items()}
    return {"which": which, "name": problem.name, "nests": nests, "us": first, "torch": theirs, "shares": shares}


def attempted(*arguments):
    try:
        return tuned(*arguments)
    except Exception as error:
        return {"which": arguments[-1], "error": repr(error)}
    finally:
        with TURN:
            torch.cuda.empty_cache()


def start(turn):
    global TURN
    TURN = turn


def main():
    first, number, seconds = map(int, sys.argv[1:4])
    work, workers = [*range(-len(NAMED), 0), *range(first, first + number)], os.cpu_count() - 1
    context = multiprocessing.get_context("spawn")
    job = partial(attempted, time.time() + seconds, seconds * workers / len(work))
    with context.Pool(workers, start, (context.Lock(),)) as pool, open(sys.argv[4], "a", encoding="utf-8") as log:
        for record in filter(None, pool.imap_unordered(job, work)):
            print(json.dumps(record), file=log, flush=True)


if __name__ == "__main__":
    main()
