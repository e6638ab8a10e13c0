"""A function that a header exports."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TypeAlias

from reducegen.ir.ops import Kernel
from reducegen.ir.types import Scalar

Shape: TypeAlias = "Scalar | tuple[Shape, ...] | list[Scalar]"  # a list has the elements of a register array


@dataclass(frozen=True, slots=True, eq=False)
class Export:
    """Its kernel loads each scalar of the arguments from an array of its own, and likewise stores the result's.

    So the passes check and lower it as they do any kernel, and take no argument to be uniform.
    """

    kernel: Kernel
    parameters: tuple[tuple[str, Shape], ...]
    result: Shape
    has_block: bool  # if not, it assumes only that warps are whole
