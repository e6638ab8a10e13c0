"""The record that describes a target."""

from __future__ import annotations

from dataclasses import dataclass
from enum import StrEnum, auto
from typing import Literal


class Feature(StrEnum):
    REDUX = auto()
    REDUX_F32 = auto()
    FAST_F64_MMA = auto()
    NAN_MINMAX = auto()
    ATOMIC_F64 = auto()
    SCOPED_FENCE = auto()
    MATCH = auto()
    CLUSTERS = auto()
    EARLY_START = auto()
    FP8 = auto()
    DPP = auto()
    ROW_BCAST = auto()

    @property
    def meaning(self) -> str:
        return _MEANINGS[self]


_MEANINGS = {
    Feature.REDUX: "a whole-subgroup reduction of 32-bit integers in one instruction",
    Feature.REDUX_F32: "the same for f32 min and max",
    Feature.FAST_F64_MMA: "f64 matrix products, on chips built for f64",
    Feature.NAN_MINMAX: "f32 min and max that pass NaN on, in one instruction",
    Feature.ATOMIC_F64: "`atomic_add` on f64",
    Feature.SCOPED_FENCE: "PTX atomics and fences that name their order and scope",
    Feature.MATCH: "`subgroup.match_any` in one instruction; other targets take a ballot for each bit",
    Feature.CLUSTERS: "`cluster(n)` with more than one block",
    Feature.EARLY_START: "a fused kernel starts while the stream's previous one ends, and then waits for it",
    Feature.FP8: "conversions to and from FP8, two to an instruction; other targets work the same bits out",
    Feature.DPP: "moves between fixed lanes that ride on the instruction that uses them",
    Feature.ROW_BCAST: "DPP moves across rows of 16 lanes; AMD targets without them use `permlanex16`",
}


@dataclass(frozen=True, slots=True)
class Target:
    name: str
    backend: Literal["nvptx", "amdgpu", "spirv"]
    subgroup_size: int
    features: frozenset[Feature]
    shared_bytes: int  # for one block
    costs: str | None  # its architecture, which names its table of measured recipe costs
    ptx_version: tuple[int, int] | None = None
    live_bytes: int | None = None  # what one thread may hold at once, where more would stop the back end
    static_shared_bytes: int | None = None  # past these, a launch has to ask for the rest
    exact_member_masks: bool = False  # whether an instruction across lanes may name only those that exist

    @property
    def has_forward_progress(self) -> bool:
        """Whether a block that has started goes on while another waits for it."""
        return self.backend != "spirv"

    @property
    def has_half_atomics(self) -> bool:
        """Whether it can add to an f16 or a bf16 in memory, if only by swapping the word around it."""
        return self.backend != "spirv"

    @property
    def log2_subgroup_size(self) -> int:
        return self.subgroup_size.bit_length() - 1
