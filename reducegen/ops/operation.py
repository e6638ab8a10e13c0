"""What makes a function one of `ops`, and the checks on its arguments."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from reducegen.fusion.form import Definition
from reducegen.fusion.function import FusedFunction
from reducegen.fusion.trace.array import Complex, Traced, traced
from reducegen.fusion.trace.dtypes import TraceError
from reducegen.fusion.trace.numbers import RuntimeFloat
from reducegen.fusion.trace.reducing import Monoid, monoid_of

Axis = int | tuple[int, ...] | None


# For each function, the operator of torch's whose rule under autocast it follows.
_AS_UNDER_AUTOCAST = {
    name: name for name in ("sum", "prod", "cumsum", "cumprod", "logsumexp", "rms_norm", "layer_norm")
}
_AS_UNDER_AUTOCAST |= {"softmax": "softmax.int", "log_softmax": "log_softmax.int", "cross_entropy": "nll_loss"}
_AS_UNDER_AUTOCAST |= {"norm": "linalg_vector_norm", "vecdot": "linalg_vecdot"}


def operation(function: Callable[..., Any]) -> FusedFunction:
    name, constants = function.__name__, ("ord", "identity", "label_smoothing")
    return FusedFunction(function, Definition(name, None, "auto", False, constants, _AS_UNDER_AUTOCAST.get(name)))


def array(name: str, value: object, may_be_complex: bool = False) -> Any:
    if isinstance(value, Complex):
        if not may_be_complex:
            hint = "`sum`, `mean`, `norm` and `vecdot` take complex arrays"
            raise TraceError(f"argument `{name}` has dtype {value.dtype}, which this function does not take", hint=hint)
        return value
    if not isinstance(value, Traced | np.ndarray | np.generic):
        kind = "float" if isinstance(value, RuntimeFloat) else type(value).__name__
        raise TraceError(f"argument `{name}` must be an array, not a {kind}")
    return traced(value)


def floats(name: str, value: object) -> Any:
    x = array(name, value)
    if not x.type.is_float:
        raise TraceError(f"argument `{name}` holds {x.type}, but this function takes f32, f16 and bf16, or f64")
    return x


def number(name: str, value: object) -> Any:
    is_scalar = isinstance(value, Traced) and value.ndim == 0
    if not (is_scalar or isinstance(value, RuntimeFloat | int | float | np.number | np.bool_)):
        raise TraceError(f"argument `{name}` must be a number, not {value!r}")
    return value


def users_monoid(combine: Callable[[Any, Any], Any], xs: Any, identity: Any) -> Monoid:
    if not callable(combine):
        raise TraceError(f"`combine` must be a function, not {combine!r}")
    is_tuple = isinstance(xs, tuple | list)
    numbers = identity if isinstance(identity, tuple | list) else [identity]
    arrays = np.broadcast_arrays(*(array("xs", x) for x in (xs if is_tuple else [xs])))
    if len(numbers) != len(arrays) or not all(isinstance(n, int | float | np.generic) for n in numbers):
        raise TraceError(f"`identity` must be {len(arrays)} number(s), known at compile time, not {identity!r}")
    return monoid_of(combine, arrays, numbers, is_tuple=is_tuple)  # type: ignore[arg-type]
