"""What `torch.compile` traces in the place of a call. It is imported while Dynamo traces, and Dynamo reads all of it.

The call goes into Dynamo's graph whole. Later tracers run it on their own tensors, and so meet its custom operator.
"""

from __future__ import annotations

from enum import Enum
from importlib import import_module
from typing import Any

import numpy as np

from reducegen.tracing import CALLEES, REASON

torch: Any = import_module("torch")

_TOKEN = "\0reducegen constant "
_CONSTANTS: dict[str, object] = {}  # a graph cannot hold a function or a NumPy type, so it holds a token


def is_traceable(values: tuple[Any, ...], keywords: dict[str, Any]) -> bool:
    return keywords.get("stream") is None and not _holds_other_arrays((values, keywords))


def _holds_other_arrays(value: Any) -> bool:
    if isinstance(value, (tuple, list, dict)):
        return any([_holds_other_arrays(item) for item in (value.values() if isinstance(value, dict) else value)])  # noqa: C419
    if value is None or isinstance(value, (torch.Tensor, int, float, str, torch.dtype)):
        return False
    return isinstance(value, np.ndarray) or (not callable(value) and hasattr(value, "__dlpack__"))


def _outside_graph(function: Any, *values: Any) -> Any:
    return function(*values)


outside_graph = torch.compiler.disable(_outside_graph, **({"reason": REASON} if torch.__version__ >= "2.8" else {}))


def traced_call(callee: str, values: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    return _call_in_graph(callee, _for_graph(values), _for_graph(keywords))


def _for_graph(value: Any) -> Any:
    if value is None or (
        isinstance(value, (torch.Tensor, int, float, str, torch.dtype)) and not isinstance(value, Enum)
    ):
        return value
    if isinstance(value, dict):
        return {key: _for_graph(item) for key, item in value.items()}
    if isinstance(value, (tuple, list)):
        items = [_for_graph(item) for item in value]
        return type(value)(*items) if hasattr(value, "_fields") else items if isinstance(value, list) else tuple(items)
    return _token_of(value)


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _token_of(value: object) -> str:
    _CONSTANTS[token := f"{_TOKEN}{id(value)}"] = value
    return token


def _from_graph(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _from_graph(item) for key, item in value.items()}
    if isinstance(value, (tuple, list)):
        return getattr(value, "_make", list if isinstance(value, list) else tuple)(map(_from_graph, value))
    return _CONSTANTS.get(value, value) if isinstance(value, str) else value


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def _call_in_graph(callee: str, values: Any, keywords: Any) -> Any:
    return CALLEES[callee](*_from_graph(values), **_from_graph(keywords))
