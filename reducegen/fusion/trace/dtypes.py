"""NumPy's types as the language's, and NumPy 2's promotion with bf16 and FP8 treated like f16."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from reducegen.errors import Error
from reducegen.ir.types import F16, F32, Scalar
from reducegen.runtime.binding.params import scalar_named
from reducegen.sim import DTYPES

Weak: TypeAlias = type[int] | type[float]  # a Python number, which takes the type of the array beside it

_SCALARS = {dtype: type for type, dtype in DTYPES.items()}


class TraceError(Error):
    """Has no place yet: whoever started the trace knows which line is the user's."""


def scalar_of(dtype: Any) -> Scalar:
    """From anything that NumPy takes as a dtype, or one of torch's."""
    try:
        found = _SCALARS.get(np.dtype(dtype).newbyteorder("=")) or _SCALARS.get(np.dtype(dtype))
    except (TypeError, ValueError):
        found = scalar_named(str(dtype))
    if found is None:
        raise TraceError(f"no kernel computes in dtype {getattr(dtype, '__name__', dtype)}")
    return found


def computed_in(type: Scalar) -> Scalar:
    return F32 if type.is_narrow_float else type


def common_type(types: Sequence[Scalar | Weak]) -> Scalar:
    return _like_f16(types, lambda kinds: [np.result_type(*(k() if isinstance(k, type) else k for k in kinds))])[0]


def loop_types(ufunc: np.ufunc, types: Sequence[Scalar | Weak]) -> list[Scalar]:
    """The types to which a ufunc brings its operands, and then its results' types."""
    try:
        return _like_f16(types, lambda kinds: ufunc.resolve_dtypes((*kinds, *[None] * ufunc.nout)))
    except TypeError:
        names = " and ".join(str(DTYPES[type]) if isinstance(type, Scalar) else type.__name__ for type in types)
        raise TraceError(f"`np.{ufunc.__name__}` does not take {names}") from None


def _like_f16(types: Sequence[Scalar | Weak], resolve: Callable[[list[Any]], Sequence[np.dtype[Any]]]) -> list[Scalar]:
    """Two different narrow floats meet in f32."""
    narrow = {type for type in types if isinstance(type, Scalar) and type.is_narrow_float}
    kinds = [DTYPES[F16 if type in narrow else type] if isinstance(type, Scalar) else type for type in types]
    for_f16 = F32 if len(narrow) > 1 else next(iter(narrow), F16)
    return [for_f16 if (type := scalar_of(dtype)) is F16 else type for dtype in resolve(kinds)]
