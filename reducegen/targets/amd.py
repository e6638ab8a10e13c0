"""AMD's targets. Each is one chip: its code runs on no other."""

from __future__ import annotations

from reducegen.targets.record import Feature, Target

_LDS_BYTES = 64 * 1024
_LIVE_BYTES = 64 * 1024  # half of the smallest stack, which leaves room for LLVM's own values


def _target(name: str, lanes: int, *features: Feature) -> Target:
    everything = frozenset({Feature.DPP, Feature.ATOMIC_F64, *features})
    return Target(name, "amdgpu", lanes, everything, _LDS_BYTES, None, live_bytes=_LIVE_BYTES)


AMD_TARGETS = [
    _target("gfx90a", 64, Feature.ROW_BCAST),
    _target("gfx942", 64, Feature.ROW_BCAST),
    _target("gfx1100", 32),
    _target("gfx1201", 32),
]
