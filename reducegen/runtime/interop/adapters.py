"""Finds the adapter for an array's type. No library is imported before one of its arrays is seen."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache

import numpy as np

from reducegen.runtime.interop.cuda_array import CudaArray
from reducegen.runtime.interop.cupy import CuPy
from reducegen.runtime.interop.dlpack import DLPack
from reducegen.runtime.interop.framework import Framework
from reducegen.runtime.interop.jax import Jax, JaxTracer
from reducegen.runtime.interop.numba import Numba
from reducegen.runtime.interop.numpy import NumPy
from reducegen.runtime.interop.torch import Torch
from reducegen.runtime.interop.xla import Xla

# By a class's package and name. The first that any base matches decides.
_BY_BASE: dict[tuple[str, str], type[Framework]] = {
    ("torch", "Tensor"): Torch,
    ("torch", "Proxy"): Torch,
    ("cupy", "ndarray"): CuPy,
    ("jax", "Tracer"): JaxTracer,
    ("jaxlib", "ArrayImpl"): Jax,
    ("numba", "DeviceNDArrayBase"): Numba,
    ("reducegen", "LentArray"): Xla,
}


def _kind_of(kind: type) -> type[Framework]:
    if issubclass(kind, np.ndarray | np.generic):
        return NumPy
    bases = {(base.__module__.partition(".")[0], base.__name__) for base in kind.__mro__}
    for base, framework in _BY_BASE.items():
        if base in bases:
            return framework
    return DLPack if hasattr(kind, "__dlpack__") else CudaArray


_adapter: Callable[[type[Framework]], Framework] = cache(lambda kind: kind())
_by_type: dict[type, Framework] = {}


def framework_of(kind: type) -> Framework:
    """The CUDA array interface may be set on an object and not on its class, so its adapter takes all the rest."""
    try:
        return _by_type[kind]
    except KeyError:
        return _by_type.setdefault(kind, _adapter(_kind_of(kind)))


def is_array(value: object) -> bool:
    """NumPy's scalars do not count."""
    if type(framework_of(type(value))) is CudaArray:
        return hasattr(value, "__cuda_array_interface__")
    return not isinstance(value, np.generic)
