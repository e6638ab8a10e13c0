"""Runs a kernel under one schedule or several."""

from __future__ import annotations

import math
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np

from reducegen.errors import CompileWarning, LaunchError
from reducegen.ir.fold import evaluate
from reducegen.ir.ops import Array, Const, Kernel, Value
from reducegen.sim.analysis import analyse
from reducegen.sim.buffers import check_layout
from reducegen.sim.deadlocks import StarvationError
from reducegen.sim.interpreter import Settings
from reducegen.sim.scalars import Data
from reducegen.sim.scheduler import Scheduler
from reducegen.sim.schedules import Schedule
from reducegen.sim.threads import Fault, Geometry, Grid, internal_fault

_MOST_THREADS = 1 << 32
_TRIALS = tuple(Schedule(seed) for seed in range(1, 5))
_TRIAL_STEPS = 3000  # about a twentieth of a second

_chosen: ContextVar[Sequence[Schedule]] = ContextVar("schedules", default=())


@contextmanager
def scheduled(schedules: Iterable[Schedule]) -> Iterator[None]:
    """Within this, a launch on the CPU runs to its end under each of these, and the first gives the results."""
    chosen = tuple(schedules) if isinstance(schedules, Iterable) else ()
    if not chosen or not all(isinstance(schedule, Schedule) for schedule in chosen):
        raise LaunchError(f"`scheduled` needs a list of one `Schedule` or more, not {schedules!r}")
    token = _chosen.set(chosen)
    try:
        yield
    finally:
        _chosen.reset(token)


def execute(
    kernel: Kernel,
    subgroup_size: int,
    grid: Grid,
    arguments: Mapping[Value, Const],
    arrays: Mapping[Array, Data],
    writers: Mapping[Array, Data] | None = None,
    most_rounds: int | None = None,
    schedules: Sequence[Schedule] | None = None,
) -> None:
    """Runs the kernel in place, on arrays with any strides. They may be keyed by another form of the same kernel.

    Each schedule runs from the same inputs, and the first one gives the results and prints. By default that is seed 0,
    and if the blocks communicate, other seeds then get a limited number of steps each to find a fault.

    Each flat array in `writers` gets, for each element, the number of the last thread that wrote it.
    """
    geometry, analysis, known = Geometry(kernel, subgroup_size, grid), analyse(kernel, subgroup_size), dict(arguments)
    if (threads := geometry.blocks * kernel.threads) > _MOST_THREADS:
        message = f"the grid has {threads} threads, but the CPU executor runs at most {_MOST_THREADS}"
        raise LaunchError(message, kernel.span, hint="try the kernel on smaller arrays")
    evaluate(kernel.prologue, known)
    arrays = _for_kernel(kernel, arrays)
    for array, view in arrays.items() if kernel.is_guarded else ():
        check_layout(array, view, known)

    def run(schedule: Schedule, settings: Settings, most_steps: float = math.inf) -> Scheduler:
        noted = _for_kernel(kernel, writers or {}) if settings.gives_results else {}
        scheduler = Scheduler(analysis, geometry, schedule, known, arrays, noted, settings)
        try:
            with np.errstate(all="ignore"):
                scheduler.run(most_steps)
            for array, view in arrays.items() if scheduler.has_ended else ():
                if array.is_kept_zero and view.any():
                    raise internal_fault("the kernel does not leave its workspace zero for the next launch", array.span)
        except Fault as fault:
            fault.message += f" (block order: {schedule.order})" * bool(schedule.seed)
            raise
        return scheduler

    schedules = schedules or _chosen.get()
    has_trials = not schedules and geometry.blocks > kernel.cluster and analysis.blocks_communicate
    first, *others = schedules or (Schedule(), *_TRIALS * has_trials)
    written = [view for array, view in arrays.items() if array.access != "in" and others]
    inputs = [view.copy() for view in written]
    trial, whole = Settings(most_rounds, prints=False, gives_results=False), None
    try:
        whole = run(first, Settings(most_rounds))
        with _restoring(written):
            for schedule in others:
                _assign(written, inputs)
                # In step, a trial needs as long as a batch did to get as far.
                batch = whole.steps // math.ceil(geometry.blocks / whole.capacity) if schedule.is_in_step else 0
                run(schedule, trial, _TRIAL_STEPS + batch if has_trials else math.inf)
    except StarvationError as deadlock:
        if not (has_trials and analysis.has_only_relaxed_updates):
            raise
        # Such kernels have been written to count on a small grid being resident all at once.
        _assign(written, inputs)
        try:
            run(first, Settings(most_rounds, prints=whole is None, is_in_lock_step=True))
        except Fault:
            raise deadlock from None
        message = "this wait ends only if enough blocks are resident at once"
        warnings.warn(CompileWarning(message, deadlock.span or kernel.span, hint=deadlock.hint), stacklevel=1)


@contextmanager
def _restoring(views: Sequence[Data]) -> Iterator[None]:
    saved = [view.copy() for view in views]
    try:
        yield
    finally:
        _assign(views, saved)


def _assign(views: Sequence[Data], values: Sequence[Data]) -> None:
    for view, value in zip(views, values, strict=True):
        view[...] = value


def _for_kernel(kernel: Kernel, given: Mapping[Array, Data]) -> dict[Array, Data]:
    by_name = {array.name: data for array, data in given.items()}
    return {array: given.get(array, by_name[array.name]) for array in kernel.arrays if array.name in by_name}
