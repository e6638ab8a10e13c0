"""The names that the language defines."""

from __future__ import annotations

import math

from reducegen.frontend.atomics import ATOMICS
from reducegen.frontend.collectives import COLLECTIVES
from reducegen.frontend.intrinsics import INTRINSICS
from reducegen.frontend.items import Builtin, Item, Literal
from reducegen.frontend.shaping import SHAPING
from reducegen.frontend.thread_reductions import THREAD_REDUCTIONS
from reducegen.ir.types import SCALARS

AXES = ("x", "y", "z")
COORDINATES = ("thread_id", "block_id", "block_dim", "grid_dim", "global_id")
MEMBERS = frozenset(
    {*COLLECTIVES, *THREAD_REDUCTIONS, "subgroup.lane", "subgroup.id", "subgroup.size"}
    | {f"{name}.{axis}" for name in COORDINATES for axis in AXES}
)
GLOBALS: dict[str, Item] = {
    **SCALARS,
    "inf": Literal(math.inf),
    "nan": Literal(math.nan),
    **{name: Builtin(name) for name in (*INTRINSICS, *SHAPING, *ATOMICS, "fence", "range", "print")},
    **{name: Builtin(name) for name in (member.split(".")[0] for member in MEMBERS)},
}
