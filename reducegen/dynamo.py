"""What `torch.compile` traces in the place of a call. It is imported while Dynamo traces, and Dynamo reads all of it.

The call goes into Dynamo's graph whole. Later tracers run it on their own tensors, and so meet its custom operator.
"""

from __future__ import annotations

import threading
from enum import Enum
from importlib import import_module
from types import ModuleType
from typing import Any

import numpy as np

from reducegen.tracing import CALLEES, REASON

torch: Any = import_module("torch")

# A graph cannot hold a function or a NumPy type, so it holds a token. Dynamo reads a module's attributes afresh.
_CONSTANTS, _TOKEN = ModuleType("constants"), "reducegen_constant_"
_LATEST = threading.local()


def is_traceable(values: tuple[Any, ...], keywords: dict[str, Any]) -> bool:
    return (
        keywords.get("stream") is None and keywords.get("out") is None and not _holds_other_arrays((values, keywords))
    )


def _holds_other_arrays(value: Any) -> bool:
    if isinstance(value, (tuple, list, dict)):
        return any([_holds_other_arrays(item) for item in (value.values() if isinstance(value, dict) else value)])  # noqa: C419
    if value is None or isinstance(value, (torch.Tensor, int, float, str, torch.dtype)):
        return False
    return isinstance(value, np.ndarray) or (not callable(value) and hasattr(type(value), "__dlpack__"))


def _outside_graph(function: Any, *values: Any) -> Any:
    return function(*values)


outside_graph = torch.compiler.disable(_outside_graph, **({"reason": REASON} if torch.__version__ >= "2.8" else {}))


def traced_call(callee: str, values: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    tensors = _call_in_graph(callee, _for_graph(values), _for_graph(keywords))
    return _rebuilt(_latest_structure(), tensors)


def kernel_of(module: str, name: str) -> Any:
    return getattr(_CONSTANTS, _token_of_kernel(module, name))


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _token_of_kernel(module: str, name: str) -> Any:
    return _token_of(CALLEES[module][name])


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
    setattr(_CONSTANTS, token := f"{_TOKEN}{id(value)}", value)
    return token


def _from_graph(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _from_graph(item) for key, item in value.items()}
    if isinstance(value, (tuple, list)):
        return getattr(value, "_make", list if isinstance(value, list) else tuple)(map(_from_graph, value))
    return getattr(_CONSTANTS, value) if isinstance(value, str) and value.startswith(_TOKEN) else value


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def _call_in_graph(callee: str, values: Any, keywords: Any) -> Any:
    """A node can give only tensors. Dynamo runs it as it traces, and then asks what held them."""
    tensors: list[Any] = []
    _LATEST.structure = _structure_of(CALLEES[callee](*_from_graph(values), **_from_graph(keywords)), tensors)
    return tensors


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _latest_structure() -> Any:
    return _LATEST.structure


def _structure_of(value: Any, tensors: list[Any]) -> tuple[Any, ...]:
    if isinstance(value, torch.Tensor):
        tensors.append(value)
        return "tensor", len(tensors) - 1
    if isinstance(value, dict):
        return "dict", tuple(value), *(_structure_of(item, tensors) for item in value.values())
    if isinstance(value, (tuple, list)):
        kind = "named" if hasattr(value, "_fields") else type(value).__name__
        return kind, _token_of(type(value)), *(_structure_of(item, tensors) for item in value)
    return "constant", value


def _rebuilt(structure: tuple[Any, ...], tensors: list[Any]) -> Any:
    kind, detail, *rest = structure
    if kind in ("tensor", "constant"):
        return tensors[detail] if kind == "tensor" else detail
    items = [_rebuilt(item, tensors) for item in rest]
    if kind == "dict":
        return dict(zip(detail, items, strict=True))
    return getattr(_CONSTANTS, detail)(*items) if kind == "named" else items if kind == "list" else tuple(items)
