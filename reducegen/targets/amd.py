"""AMD's targets. Each is one chip: its code runs on no other."""

from __future__ import annotations

from reducegen.targets.record import Feature, Target

_LDS_BYTES = 64 * 1024
_EVERYWHERE = frozenset({Feature.DPP, Feature.ATOMIC_F64})

AMD_TARGETS = [
    *(Target(name, "amdgpu", 64, _EVERYWHERE | {Feature.ROW_BCAST}, _LDS_BYTES, None) for name in ("gfx90a", "gfx942")),
    *(Target(name, "amdgpu", 32, _EVERYWHERE, _LDS_BYTES, None) for name in ("gfx1100", "gfx1201")),
]
