"""Sorts a fused function's arguments into arrays, run-time floats and compile-time values."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Mapping
from enum import Enum
from operator import itemgetter
from typing import Any

import numpy as np

from reducegen.errors import LaunchError
from reducegen.fusion.trace.array import Complex, Traced
from reducegen.fusion.trace.numbers import RuntimeFloat
from reducegen.runtime.interop import is_array

STAND_INS = (Traced, Complex, RuntimeFloat)
CONTAINERS = (tuple, list, dict)
PLAIN = (int, bool, str, type(None))


def holds_arrays(value: object) -> bool:
    if isinstance(value, CONTAINERS):
        return any(map(holds_arrays, value.values() if isinstance(value, dict) else value))
    return type(value) not in PLAIN and (isinstance(value, STAND_INS) or is_array(value))


def leaves(name: str, value: Any) -> Iterator[tuple[str, object]]:
    """What a container holds, at any depth, if that includes an array. Anything else is its own one leaf."""
    if not (isinstance(value, CONTAINERS) and holds_arrays(value)):
        yield name, value
        return
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        yield from leaves(f"{name}[{key!r}]", item)


def shell_of(name: str, value: Any) -> Callable[[Mapping[str, object]], object]:
    """Builds the same containers around other leaves, which it takes by name. It does not hold on to the old ones."""
    if not (isinstance(value, CONTAINERS) and holds_arrays(value)):
        return itemgetter(name)
    items = value.items() if isinstance(value, dict) else enumerate(value)
    shells = {key: shell_of(f"{name}[{key!r}]", item) for key, item in items}
    if isinstance(value, dict):
        return lambda given: {key: shell(given) for key, shell in shells.items()}
    make = getattr(type(value), "_make", type(value))
    return lambda given: make([shell(given) for shell in shells.values()])


def constant_key(name: str, value: object) -> Hashable:
    """Equal only for compile-time values that a function cannot tell apart: 1 is not True, nor 0.0 -0.0."""
    if isinstance(value, tuple | list):
        return type(value), *(constant_key(name, item) for item in value)
    if isinstance(value, dict):
        return dict, *((key, constant_key(name, item)) for key, item in value.items())
    if isinstance(value, float | np.generic | slice):
        return repr(value)
    is_dtype = isinstance(value, np.dtype) or type(value).__name__ == "dtype"
    if is_dtype or isinstance(value, (*PLAIN, Enum, type(...))) or (callable(value) and isinstance(value, Hashable)):
        return type(value), value
    hint = (
        "a fused function takes arrays, numbers, strings, None, dtypes, functions, and tuples, lists or dicts of those"
    )
    raise LaunchError(f"argument `{name}` cannot be a {type(value).__name__}", hint=hint)
