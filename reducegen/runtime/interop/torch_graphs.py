"""What the operators in torch's graphs share. Importing this imports torch."""

from __future__ import annotations

from importlib import import_module
from typing import Any, cast

from reducegen.runtime.interop.adapters import framework_of
from reducegen.runtime.interop.torch import Torch

torch: Any = import_module("torch")

ADAPTER = cast(Torch, framework_of(torch.Tensor))
LIBRARY = torch.library.Library("reducegen", "DEF")

_UNKNOWN_LENGTH = 1009  # stands for one that depends on data


def example_of(length: Any) -> int:
    """Of a symbolic length. Asking adds no guard."""
    hint = length.node.hint
    return _UNKNOWN_LENGTH if hint is None else int(hint)


def require(condition: Any, holds: bool) -> None:
    torch._check(condition if holds else torch.sym_not(condition))
