"""Tuples, lists and dicts of arrays, at any depth."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any


def map_leaves(change: Callable[[Any], Any], value: Any) -> Any:
    """The same containers, around what `change` makes of each other thing."""
    if isinstance(value, tuple | list):
        make = getattr(type(value), "_make", list if isinstance(value, list) else tuple)
        return make([map_leaves(change, item) for item in value])
    if isinstance(value, dict):
        return {key: map_leaves(change, item) for key, item in value.items()}
    return change(value)


def leaves_of(value: Any) -> list[Any]:
    found: list[Any] = []
    map_leaves(found.append, value)
    return found
