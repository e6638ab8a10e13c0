"""A flat call as text, so that a graph can hold it and another process can find it again.

The text is a call in Python's syntax, such as `reducegen.ops.softmax(ARRAY, axis=-1)`. It is parsed, and never run.
Exported programs store it, so each spelling must stay readable: docs/frameworks.md lists them.
"""

from __future__ import annotations

import ast
import math
import sys
from enum import Enum
from functools import cache, reduce
from importlib import import_module
from itertools import count
from typing import Any

import numpy as np

from reducegen.errors import LaunchError
from reducegen.fusion.flat import FlatCall
from reducegen.fusion.frameworks.route import Origin, Variable

_CALLS: dict[str, FlatCall] = {}
_CONSTRUCTORS = (float, slice, np.dtype, np.generic, tuple)  # all that reading a name may call, with their subclasses


def name_of(call: FlatCall) -> str:
    """Of the call before its steps. A comment tells apart functions that have one name."""
    function, positional, keywords = call.origin
    text = f"{_spelled(function)}({_arguments(positional, keywords)})"
    for name in (text if number == 1 else f"{text} #{number}" for number in count(1)):
        if _CALLS.setdefault(name, call.first).origin == call.origin:
            return name
    raise AssertionError


@cache
def call_named(name: str, steps: str) -> FlatCall:
    call = _CALLS.get(name) or _CALLS.setdefault(name, _read(name))
    return reduce(lambda call, step: call.then(*step), ast.literal_eval(steps), call)


def _arguments(positional: Any, keywords: dict[str, object]) -> str:
    return ", ".join([*map(_spelled, positional), *(f"{key}={_spelled(item)}" for key, item in keywords.items())])


def _spelled(value: Any) -> str:
    if isinstance(value, Variable):
        return "ARRAY" if value.kind is None else f"NUMBER({_spelled(value.kind)})"
    if isinstance(value, Enum):
        return f"{_spelled(type(value))}.{value.name}"
    if isinstance(value, np.generic):
        return f"{_spelled(type(value))}({_spelled(value.item())})"
    if isinstance(value, np.dtype):
        return f"numpy.dtype({_spelled(value.type)})"
    if isinstance(value, slice) or hasattr(type(value), "_fields"):
        items = (value.start, value.stop, value.step) if isinstance(value, slice) else value
        return f"{_spelled(type(value))}({_arguments(items, {})})"
    if isinstance(value, tuple | list):
        items = "".join(f"{_spelled(item)}, " for item in value)
        return f"({items})" if isinstance(value, tuple) else f"[{items}]"
    if isinstance(value, dict):
        return f"{{{', '.join(f'{_spelled(key)}: {_spelled(item)}' for key, item in value.items())}}}"
    if isinstance(value, float) and not math.isfinite(value):
        return f"builtins.float('{value}')"
    if not callable(value):
        return "..." if value is Ellipsis else repr(value)
    module = getattr(value, "__module__", None) or "numpy"
    module = "reducegen.ops" if module.startswith("reducegen.ops.") else module
    return f"{module}.{getattr(value, '__qualname__', getattr(value, '__name__', '<unnamed>'))}"


def _read(name: str) -> FlatCall:
    import_module("reducegen.ops")
    try:
        node = ast.parse(name, mode="eval").body
        assert isinstance(node, ast.Call)
        origin = Origin(
            _value(node.func), [*map(_value, node.args)], {str(k.arg): _value(k.value) for k in node.keywords}
        )
        flat_call = origin.function._flat_call
    except (SyntaxError, ValueError, LookupError, AttributeError, AssertionError, TypeError):
        hint = "define it, and any function that it is given, at the top level of a module, and import that first"
        raise LaunchError(f"this graph calls `{name}`, which is no fused function here", hint=hint) from None
    return flat_call(origin.positional, origin.keywords)  # type: ignore[no-any-return]


def _value(node: ast.expr) -> Any:
    """With an example in the place of each variable."""
    match node:
        case ast.Name("ARRAY"):
            return np.empty(0)
        case ast.Call(ast.Name("NUMBER"), [kind]):
            return _value(ast.Call(kind, [ast.Constant(0)], []))
        case ast.Call(kind, arguments) if issubclass(constructor := _value(kind), _CONSTRUCTORS):
            return constructor(*map(_value, arguments))
        case ast.Tuple(items) | ast.List(items):
            return (tuple if isinstance(node, ast.Tuple) else list)(map(_value, items))
        case ast.Dict(keys, items):
            return {_value(key): _value(item) for key, item in zip(keys, items, strict=True) if key}
        case ast.Name(name):
            return sys.modules[name]
        case ast.Attribute(owner, name):
            return sys.modules.get(ast.unparse(node)) or getattr(_value(owner), name)
    return ast.literal_eval(node)
