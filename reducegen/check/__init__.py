"""Runs a kernel as calls would, on edge and random inputs, against the collectives' definitions.

The definitions run once for each input. The device then runs on several layouts, each with the version of the code
that it selects, and on the CPU in several orders of blocks.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from itertools import cycle

import numpy as np

from reducegen.check.compare import compare, is_approximate
from reducegen.check.inputs import CASES, MOST_ROUNDS, Case, cases_for, made_up, make_inputs, other_trials
from reducegen.check.variations import Layout, aligned, any_layout, any_schedule, describe_layouts, misaligned, strided
from reducegen.errors import LaunchError
from reducegen.ir.ops import Array, Atomic, walk
from reducegen.pipeline import Compiled
from reducegen.runtime.binding.launch import Launch
from reducegen.runtime.devices import Device, DeviceName
from reducegen.sim import DivergenceError, Fault, Schedule, execute, scheduled
from reducegen.sim.scalars import Data, bits_of

_OTHER_LAYOUTS = (misaligned, strided, any_layout)


@dataclass(frozen=True, slots=True)
class Outcome:
    launch: Launch
    case: str
    elements: int  # that were compared
    skipped: str | None = None  # why the case says nothing about this kernel


def check_kernel(compiled: Compiled, device: Device, launch: Launch, given: Mapping[str, Data]) -> Iterator[Outcome]:
    """An outcome for each kind of input; a `LaunchError` at the first mismatch. Arrays in `given` are not made up."""
    if not all(launch.grid):
        raise LaunchError(f"with these sizes the grid of `{compiled.written.name}` is empty, so nothing can be checked")
    cases, checker = cases_for(launch, given), _Checker(compiled, device, given)
    for case, layout in zip(cases, cycle(_OTHER_LAYOUTS)):
        if is_approximate(compiled) and not case.is_tame:
            yield Outcome(launch, case.name, 0, "its results are approximate, and these inputs would magnify that")
            continue
        is_doubtful = _may_be_indices(launch, given) and case is not CASES[0]
        try:
            reference = checker.reference(launch, case, is_doubtful)
        except Fault as fault:
            if not is_doubtful or isinstance(fault, DivergenceError):
                raise
            yield Outcome(launch, case.name, 0, f"they are not valid for it: {fault.message}")
            continue
        yield checker.check(reference, [layout] if len(cases) > 1 else _OTHER_LAYOUTS)


def check_other_sizes(
    compiled: Compiled, device: Device, launch: Launch, given: Mapping[str, Data], numbers: Mapping[str, object]
) -> Iterator[Outcome]:
    """The same at sizes of each class, for the dimensions that are open. A kernel need not take every size."""
    checker = _Checker(compiled, device, given)
    case = CASES[0] if _may_be_indices(launch, given) or is_approximate(compiled) else CASES[1]
    for other in other_trials(compiled.lowered, launch, given, numbers):
        try:
            reference = checker.reference(other, case, is_doubtful=True)
        except DivergenceError:
            raise
        except Fault as fault:
            yield Outcome(other, case.name, 0, f"it does not take these sizes: {fault.message}")
            continue
        if partial := [a.name for a, writers in reference.writers.items() if a.access == "out" and (writers < 0).any()]:
            yield Outcome(other, case.name, 0, f"at these sizes it does not write all of `{partial[0]}`")
        else:
            yield checker.check(reference, [any_layout])


def inverse(data: Data) -> Data:
    """Every bit flipped, so that an element that nothing writes cannot pass."""
    flipped: Data = ~data if data.dtype == bool else (~bits_of(data)).view(data.dtype)
    return flipped


def _may_be_indices(launch: Launch, given: Mapping[str, Data]) -> bool:
    return any(array.element.is_integer for array in made_up(launch, given))


@dataclass(frozen=True, slots=True)
class _Reference:
    launch: Launch
    case: str
    inputs: Mapping[Array, Data]
    results: Mapping[Array, Data]
    writers: Mapping[Array, Data]  # for each element that may be written, the last thread that did, or -1


class _Checker:
    def __init__(self, compiled: Compiled, device: Device, given: Mapping[str, Data]) -> None:
        self.compiled, self.device, self.given = compiled, device, given
        self.random = np.random.default_rng(0)

    def reference(self, launch: Launch, case: Case, is_doubtful: bool) -> _Reference:
        inputs, size = make_inputs(launch, case, self.given), self.compiled.options.target.subgroup_size
        results = {array: data.copy() for array, data in inputs.items()}
        writers = {array: np.full(data.size, -1) for array, data in inputs.items() if array.access in ("out", "inout")}
        most_rounds = MOST_ROUNDS if is_doubtful else None
        execute(self.compiled.written, size, launch.grid, launch.values, results, writers, most_rounds)
        return _Reference(launch, case.name, inputs, results, writers)

    def check(self, reference: _Reference, layouts: Sequence[Layout]) -> Outcome:
        self._run(reference, aligned, [])
        for layout in layouts:
            self._run(reference, layout, self._schedules(reference.launch))
        return Outcome(reference.launch, reference.case, sum(writers.size for writers in reference.writers.values()))

    def _schedules(self, launch: Launch) -> list[Schedule]:
        """The first gives the results. Those of atomics may depend on the order, so there another only seeks faults."""
        if self.device.name not in (DeviceName.CPU, DeviceName.REFERENCE):
            return []
        has_atomics = any(isinstance(op, Atomic) for op in walk(self.compiled.written.body))
        return [*[Schedule()] * has_atomics, any_schedule(self.random, math.prod(launch.grid))]

    def _run(self, reference: _Reference, layout: Layout, schedules: Sequence[Schedule]) -> None:
        launch, expected = reference.launch, reference.results
        starts = {
            **reference.inputs,
            **{array: inverse(expected[array]) for array in expected if array.access == "out"},
        }
        actual = {array: layout(self.random, data) for array, data in starts.items()}
        setting = [f"`{d.name}` is {launch.arguments[d.name].number}" for d in self.compiled.written.dimensions]
        setting += describe_layouts(actual)
        try:
            with scheduled(schedules) if schedules else nullcontext():
                self.device.run(self.compiled, launch, actual)
            setting += [f"the block order is {schedule.order}" for schedule in schedules[:1] if schedule.seed]
            for array, writers in reference.writers.items():
                compare(self.compiled, launch, reference.case, array, expected[array], actual[array].copy(), writers)
        except LaunchError as error:
            error.message += f" (where {'; '.join(setting)})" * bool(setting)
            raise
