"""Reads the values that users give for type and constant parameters."""

from __future__ import annotations

import math
from collections.abc import Mapping
from numbers import Integral, Real

from reducegen.errors import CompileError
from reducegen.ir.signature import Binding
from reducegen.ir.types import BY_DTYPE_NAME, SCALARS, Number, Scalar


def read_params(params: Mapping[str, object]) -> dict[str, Binding]:
    if not isinstance(params, Mapping):
        raise CompileError(f"`params` must be a dict, not a {type(params).__name__}", hint='as in `{"T": "f32"}`')
    return {name: _read(name, value) for name, value in params.items()}


def _read(name: str, value: object) -> Binding:
    if isinstance(value, bool | Scalar):
        return value
    if isinstance(value, Real):
        return int(value) if isinstance(value, Integral) else float(value)
    text = str(getattr(value, "__name__", value)).strip()
    binding = scalar_named(text) or read_number(text)
    if binding is None:
        hint = "give a number, or one of the types " + " ".join(SCALARS)
        raise CompileError(f"cannot read `{value}` as the value of `{name}`", hint=hint)
    return binding


def scalar_named(text: str) -> Scalar | None:
    """`f32`, and the names that NumPy and torch have for it."""
    return SCALARS.get(text) or BY_DTYPE_NAME.get(text.removeprefix("torch."))


def read_number(text: str) -> Number | None:
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    for read in (int, lambda digits: int(digits, 0), float):
        try:
            number = read(text)
        except ValueError:
            continue
        if number in (math.inf, -math.inf) and "inf" not in text.lower():
            raise CompileError(f"`{text}` is too large even for an f64", hint="for infinity, write `inf`")
        return number
    return None
