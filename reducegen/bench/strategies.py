"""Times one kernel under each strategy."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

from reducegen.bench.sampling import median_milliseconds
from reducegen.check import check_kernel
from reducegen.check.inputs import CASES, make_inputs, plan_trial
from reducegen.errors import CompileError
from reducegen.ir.ops import Strategy
from reducegen.module import Unit
from reducegen.runtime.cuda import Gpu
from reducegen.sim.scalars import Data

_TIMED_ELEMENTS = 1 << 24
_CHECKED_ELEMENTS = 1 << 12


def compare_strategies(
    unit: Unit, name: str, given: Mapping[str, Data], numbers: Mapping[str, object], samples: int
) -> list[dict[str, Any]]:
    """A row for each strategy: its path as proved, and on a GPU its time; or why it cannot serve."""
    device, rows, launches = unit.device, {}, {}
    with ExitStack() as stack:
        for strategy in Strategy:
            row = rows[strategy] = dict[str, Any](kernel=name, strategy=str(strategy))
            variant = Unit(unit.source, replace(unit.options, strategy=strategy), unit.params, unit.device_name)
            try:
                (compiled,) = variant.kernels(name)
            except CompileError as error:
                row["refused"] = error.message
                continue
            row["path"] = variant.prove(name, results=False).kernels[0].path
            next(check_kernel(compiled, device, plan_trial(compiled.lowered, given, numbers, _CHECKED_ELEMENTS), given))
            if isinstance(device, Gpu):
                launch = plan_trial(compiled.lowered, given, numbers, _TIMED_ELEMENTS)
                row["dimensions"] = {d.name: launch.values[d.value].number for d in compiled.lowered.dimensions}
                launches[strategy] = stack.enter_context(
                    device.staged(compiled, launch, make_inputs(launch, CASES[0], given))
                )
        if isinstance(device, Gpu):
            for strategy, milliseconds in median_milliseconds(device, launches, samples).items():
                rows[strategy]["median_ms"] = milliseconds
    return list(rows.values())
