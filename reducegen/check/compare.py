"""Compares an output with the expected one, and says which thread wrote the first difference."""

from __future__ import annotations

import ml_dtypes
import numpy as np

from reducegen.errors import LaunchError
from reducegen.ir.ops import APPROXIMATIONS, Array, Atomic, Compute, walk
from reducegen.pipeline import Compiled
from reducegen.runtime.binding.launch import Launch
from reducegen.sim import describe_thread
from reducegen.sim.scalars import Data, bits_of


def is_approximate(compiled: Compiled) -> bool:
    """Whether the kernel may give other bits than the definitions do."""
    return compiled.options.fast_math or any(
        (isinstance(op, Compute) and op.opcode in APPROXIMATIONS)
        or (isinstance(op, Atomic) and op.array.element.is_float and not op.is_float_extreme)
        for op in walk(compiled.written.body)
    )


def compare(
    compiled: Compiled, launch: Launch, case: str, array: Array, expected: Data, actual: Data, writers: Data
) -> None:
    wrong = ~_agree(expected, actual, array.element.is_float, is_approximate(compiled)).reshape(-1)
    if array.access == "out":
        wrong |= writers < 0
    if not wrong.any():
        return
    kernel, offset = compiled.written, int(np.argmax(wrong))
    place = tuple(int(index) for index in np.unravel_index(offset, expected.shape))
    element = f"{array.name}[{', '.join(map(str, place))}]"
    if array.access == "out" and writers[offset] < 0:
        hint = f"if only part of `{array.name}` is meant to be written, declare it `inout`"
        raise LaunchError(f"`{kernel.name}` never writes {element}, on {case} inputs", array.span, hint=hint)
    block, rank = divmod(int(writers[offset]), kernel.threads)
    writer = (
        describe_thread(kernel, compiled.options.target.subgroup_size, launch.grid, block, rank)
        if block >= 0
        else "no thread"
    )
    raise LaunchError(
        f"mismatch in `{kernel.name}` on {case} inputs: {element}, written by {writer}: "
        f"expected {_shown(expected, place)}, actual {_shown(actual, place)}; "
        f"{wrong.sum()} of {wrong.size} elements differ",
        array.span,
        hint="a race, a read of an `out` array, or the order of atomics can cause this; else reducegen is at fault",
    )


def _agree(expected: Data, actual: Data, is_float: bool, approximate: bool) -> Data:
    same: Data = bits_of(expected) == bits_of(actual)
    if not is_float:
        return same
    with np.errstate(invalid="ignore"):
        want, got = expected.astype(np.float64), actual.astype(np.float64)
        same |= np.isnan(want) & np.isnan(got)  # a NaN's payload is unspecified
        if approximate:
            tolerance = max(2 * float(ml_dtypes.finfo(expected.dtype).eps), 1e-4)
            same |= np.abs(want - got) <= tolerance * np.abs(want).max(initial=0, where=np.isfinite(want))
    return same


def _shown(data: Data, place: tuple[int, ...]) -> str:
    return f"{data[place]!s} ({int(bits_of(data)[place]):#0{2 * data.itemsize + 2}x})"
