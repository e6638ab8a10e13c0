"""The record that describes a target."""

from __future__ import annotations

from dataclasses import dataclass
from enum import StrEnum, auto
from typing import Literal


class Feature(StrEnum):
    REDUX = auto()  # a whole-subgroup reduction of 32-bit integers in one instruction
    REDUX_F32 = auto()  # the same for f32 min and max
    FAST_F64_MMA = auto()  # f64 matrix products, on chips built for f64
    NAN_MINMAX = auto()  # f32 min and max that pass NaN on, in one instruction
    ATOMIC_F64 = auto()
    SCOPED_FENCE = auto()  # a fence that is cheaper than a sequentially consistent one
    CLUSTERS = auto()
    DPP = auto()  # moves between fixed lanes that cost no more than an operand
    ROW_BCAST = auto()  # the DPP controls that cross rows of 16 lanes; a target without them has `permlanex16`


@dataclass(frozen=True, slots=True)
class Target:
    name: str
    backend: Literal["nvptx", "amdgpu", "spirv"]
    subgroup_size: int
    features: frozenset[Feature]
    shared_bytes: int  # for one block
    costs: str | None  # the table of measured recipe costs that stands for this target
    ptx_version: tuple[int, int] | None = None

    @property
    def log2_subgroup_size(self) -> int:
        return self.subgroup_size.bit_length() - 1
