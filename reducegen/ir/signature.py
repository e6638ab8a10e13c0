"""A kernel's signature as written, before its type and constant parameters are fixed."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from reducegen.ir.types import Number, Scalar

Binding = Scalar | Number  # the value of a type or a constant parameter


@dataclass(frozen=True, slots=True)
class Parameter:
    """A kernel's parameter as written: enough to infer types and constants from a call."""

    name: str
    access: Literal["in", "out", "inout"]
    type_name: str
    dimension_names: tuple[str | None, ...] | None  # None for a scalar


@dataclass(frozen=True, slots=True)
class Signature:
    name: str
    parameters: tuple[Parameter, ...]
    generics: tuple[str, ...]  # the type and constant parameters
    required: tuple[str, ...]  # those of them that have no default
    dimensions: tuple[str, ...] = ()  # every named one, also those that appear only inside an expression

    @property
    def names(self) -> set[str]:
        """Everything that a call can give by name."""
        return {
            *self.generics,
            *self.dimensions,
            *(name for p in self.parameters for name in (p.name, *(p.dimension_names or ())) if name),
        }
