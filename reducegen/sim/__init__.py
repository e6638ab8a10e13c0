"""Runs a kernel on the CPU with NumPy, lane by lane: an array for each value, and a mask for each region.

On a lowered kernel this is the `cpu` device. On one that still has its collectives it is the `reference`.

    executor -> scheduler -> batches of blocks -> cohorts of subgroups -> interpreter -> memory -> races -> ordering
"""

from reducegen.sim.executor import execute, scheduled
from reducegen.sim.scalars import DTYPES
from reducegen.sim.schedules import Schedule
from reducegen.sim.threads import DivergenceError, Fault, describe_thread

__all__ = ["DTYPES", "DivergenceError", "Fault", "Schedule", "describe_thread", "execute", "scheduled"]
