"""`print`: a line for each thread, on standard output."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from reducegen.ir.ops import Print
from reducegen.sim.scalars import Data
from reducegen.sim.threads import Register, Threads, name_thread


def print_lines(threads: Threads, op: Print, operands: Sequence[Register], mask: Data) -> None:
    columns = [_texts(threads, operand, mask) for operand in operands]
    places = zip(threads.among(threads.block, mask).tolist(), threads.among(threads.rank, mask).tolist(), strict=True)
    for (block, rank), *texts in zip(places, *columns, strict=True):
        line = "".join(before + text for before, text in zip(op.texts, [*texts, ""], strict=True))
        print(f"{name_thread(threads.kernel, threads.grid, block, rank)}: {line}".rstrip())


def _texts(threads: Threads, register: Register, mask: Data) -> list[str]:
    values = threads.among(register.data, mask)
    unspecified = threads.among(register.poison.threads, mask) if register.poison else np.zeros(values.shape, bool)
    return ["?" if is_poison else str(value).lower() for value, is_poison in zip(values, unspecified, strict=True)]
