"""Looks for faster schedules than those of `fusion/choose.py`, by climbing from its choice.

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
from problems import MODELS, drawn
from reducegen import Error
from reducegen.fusion import choose, places
from reducegen.fusion.graph.sizes import value_of
from timing import microseconds

FACTORS = ("threads", "lanes", "depth", "vector", "height", "shares", "blocks", "rounds")
GOOD_SHARE = 0.95


def is_legal(s, nest, machine):
    is_team, is_split = s.shares * s.blocks > 1, s.chunks(nest.length) != 1
    longest = nest.longest_vector(nest.reduced if s.kind == "rows" else nest.kept)
    if s.kind == "rows":
        fits = s.lanes <= 32 and (s.lanes == 1 or s.depth <= s.lanes) and (s.blocks == 1 or s.lanes == 32)
    else:
        fits = s.blocks == 1 and (s.height == 1 or not (is_team or is_split)) and (s.depth == 1 or bool(nest.reduced))
    return (
        fits
        and 32 <= s.threads <= 1024
        and s.vector <= longest
        and s.blocks <= machine.cluster_blocks
        and s.depth * s.vector * s.height <= 128
        and not (s.is_cached and s.height > 1)
        and not (is_split and (s.blocks > 1 or s.shares & (s.shares - 1)))
        and not (is_team and not nest.group.reductions)
    )


def stepped(s, factor, is_up):
    """Twice or half of one factor."""
    value = getattr(s, factor) or 0
    value = value * 2 if is_up else -(-value // 2)
    s = replace(s, **{factor: value or None})
    if s.rounds:
        s = replace(s, levels=max(s.levels * (not s.is_cached), s.rounds.bit_length() - 1, 1))
    if s.kind == "columns":
        s = replace(s, lanes=max(s.threads // s.shares, 1)) if factor in ("threads", "shares") else s
        return replace(s, threads=s.lanes * s.shares)
    return replace(s, threads=32 * s.shares) if s.shares * s.blocks > 1 else s


def neighbours(s, nest, machine):
    """One step, and where that would split a row or leave half of it idle, one more to make up for it."""
    covers = lambda s: s.span * s.shares * s.blocks * (s.rounds or 1)  # noqa: E731
    for factor, is_up in product(FACTORS, (True, False)):
        near = stepped(s, factor, is_up)
        if covers(near) == covers(s) or s.chunks(nest.length) != 1 or (near.rounds and factor in ("rounds", "depth")):
            yield near
        if covers(near) > covers(s):
            yield from (stepped(near, other, False) for other in ("lanes", "depth", "shares", "blocks", "rounds"))


def spelled(s):
    return " ".join([s.kind, *(f"{name[0]}{getattr(s, name)}" for name in FACTORS), "cached" * s.is_cached]).strip()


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
            self.result = self.call(self.inputs[0])
        is_live = True
        with TURN:
            return microseconds({0: self.call}, self.inputs, samples=2, delay=150_000)[0]


def tuned(deadline, seconds, which):
    if time.time() > deadline:
        return None
    problem = drawn(which) if which >= 0 else (MODELS + FUNCTIONS)[which]
    trials = Trials(problem)
    first = best = trials.microseconds({})
    results = trials.result if isinstance(trials.result, tuple) else [trials.result]
    moved = sum(array.bytes for array in problem.arrays) + sum(result.nbytes for result in results)
    with TURN:
        pairs = [torch.empty((2, moved // 32 * 16), dtype=torch.uint8, device="cuda") for _ in trials.inputs]
        copy = microseconds({0: lambda pair: pair[0].copy_(pair[1])}, pairs, samples=2)[0]
        theirs = microseconds({0: lambda arrays: problem.theirs(*arrays)}, trials.inputs, samples=1)[0]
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
    times, waiting = {spelled(schedule): first}, list(neighbours(schedule, nest, machine))
    while waiting and time.time() < end and copy / best < GOOD_SHARE:
        near = waiting.pop(0)
        if spelled(near) not in times and is_legal(near, nest, machine):
            try:
                times[spelled(near)] = taken = trials.microseconds({number: near})
            except Error:  # too much shared memory, or too many registers
                continue
            if taken < best * 0.98:
                best, waiting = taken, list(neighbours(near, nest, machine))
    shares = {name: round(copy / taken, 3) for name, taken in times.items()}
    return {"which": which, "name": problem.name, "nests": nests, "us": first, "torch": theirs, "shares": shares}


def attempted(*arguments):
    try:
        return tuned(*arguments)
    except Exception as error:
        return {"which": arguments[-1], "error": repr(error)}
    finally:
        torch.cuda.empty_cache()


def start(turn):
    global TURN
    TURN = turn


def main():
    first, number, seconds = map(int, sys.argv[1:4])
    work, workers = [*range(-len(MODELS + FUNCTIONS), 0), *range(first, first + number)], os.cpu_count() - 1
    context = multiprocessing.get_context("spawn")
    job = partial(attempted, time.time() + seconds, seconds * workers / len(work))
    with context.Pool(workers, start, (context.Lock(),)) as pool, open(sys.argv[4], "a", encoding="utf-8") as log:
        for record in filter(None, pool.imap_unordered(job, work)):
            print(json.dumps(record), file=log, flush=True)


if __name__ == "__main__":
    main()
