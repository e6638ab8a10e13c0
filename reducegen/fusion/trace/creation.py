"""NumPy's functions that make an array like another."""

from __future__ import annotations

from typing import Any

import numpy as np

from reducegen.fusion.trace.array import Traced, converted, implements, weak_or_traced
from reducegen.fusion.trace.dtypes import scalar_of
from reducegen.fusion.trace.shaping import shape_from


@implements(np.full_like)
def full_like(a: Traced, fill_value: Any, dtype: Any = None, *, shape: Any = None) -> Traced:
    type, sizes = a.type if dtype is None else scalar_of(dtype), a.sizes if shape is None else shape_from(shape)
    return converted(weak_or_traced(fill_value), type, sizes)


implements(np.zeros_like, np.empty_like)(lambda a, dtype=None, *, shape=None: full_like(a, 0, dtype, shape=shape))
implements(np.ones_like)(lambda a, dtype=None, *, shape=None: full_like(a, 1, dtype, shape=shape))
implements(np.result_type)(lambda *items: np.result_type(*(getattr(item, "dtype", item) for item in items)))
