"""Row-major copies, for a device that cannot use an array on the host as it lies."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

import numpy as np

from reducegen.ir.ops import Array
from reducegen.sim.scalars import DTYPES, Data


@contextmanager
def packed(
    arrays: Mapping[Array, Data], unless: Callable[[Data], bool] = lambda _: False
) -> Iterator[dict[Array, Data]]:
    """Gives the arrays packed, and at the end copies back into those that are written."""
    copies = {
        array: data if unless(data) else np.require(data, DTYPES[array.element], ["C", "A"])
        for array, data in arrays.items()
    }
    yield copies
    for array, data in arrays.items():
        if array.access != "in" and copies[array] is not data:
            data[...] = copies[array]
