"""Runs a lowered kernel on edge and random inputs, against the collectives' definitions."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from reducegen.check.compare import compare, is_approximate
from reducegen.check.inputs import CASES, MOST_ROUNDS, cases_for, made_up, make_inputs
from reducegen.errors import LaunchError
from reducegen.ir.ops import Array
from reducegen.pipeline import Compiled
from reducegen.runtime.binding.launch import Launch
from reducegen.runtime.devices import Device
from reducegen.sim import Fault, execute
from reducegen.sim.scalars import Data, bits_of


@dataclass(frozen=True, slots=True)
class Outcome:
    case: str
    elements: int  # that were compared
    skipped: str | None = None  # why the case says nothing about this kernel


def check_kernel(compiled: Compiled, device: Device, launch: Launch, given: Mapping[str, Data]) -> Iterator[Outcome]:
    """An outcome for each kind of input; a `LaunchError` at the first mismatch. Arrays in `given` are not made up."""
    if not all(launch.grid):
        raise LaunchError(f"with these sizes the grid of `{compiled.written.name}` is empty, so nothing can be checked")
    may_be_indices = any(array.element.is_integer for array in made_up(launch, given))
    for case in cases_for(launch, given):
        if is_approximate(compiled) and not case.is_tame:
            yield Outcome(case.name, 0, "its results are approximate, and these inputs would magnify that")
            continue
        inputs, is_doubtful = make_inputs(launch, case, given), may_be_indices and case is not CASES[0]
        try:
            expected, writers = _expected(compiled, launch, inputs, MOST_ROUNDS if is_doubtful else None)
        except Fault as fault:
            if not is_doubtful:
                raise
            yield Outcome(case.name, 0, f"they are not valid for it: {fault.message}")
            continue
        actual = inputs | {array: inverse(expected[array]) for array in inputs if array.access == "out"}
        device.run(compiled, launch, actual)
        for array, written_by in writers.items():
            compare(compiled, launch, case.name, array, expected[array], actual[array], written_by)
        yield Outcome(case.name, sum(expected[array].size for array in writers))


def inverse(data: Data) -> Data:
    """Every bit flipped, so that an element that nothing writes cannot pass."""
    flipped: Data = ~data if data.dtype == bool else (~bits_of(data)).view(data.dtype)
    return flipped


def _expected(
    compiled: Compiled, launch: Launch, inputs: Mapping[Array, Data], most_rounds: int | None
) -> tuple[dict[Array, Data], dict[Array, Data]]:
    arrays = {array: data.copy() for array, data in inputs.items()}
    writers = {array: np.full(data.size, -1) for array, data in inputs.items() if array.access in ("out", "inout")}
    size = compiled.options.target.subgroup_size
    execute(compiled.written, size, launch.grid, launch.values, arrays, writers, most_rounds)
    return arrays, writers
