"""The names that the language defines, and what to say of a name that nothing defines."""

from __future__ import annotations

import math
from collections.abc import Iterable

from reducegen.errors import CompileError, Span, suggestion
from reducegen.frontend.collectives import COLLECTIVES
from reducegen.frontend.intrinsics import INTRINSICS
from reducegen.frontend.items import Builtin, Item, Literal
from reducegen.frontend.memory import ATOMICS
from reducegen.ir.types import SCALARS

AXES = ("x", "y", "z")
COORDINATES = ("thread_id", "block_id", "block_dim", "grid_dim", "global_id")
MEMBERS = frozenset(
    {*COLLECTIVES, "subgroup.lane", "subgroup.id", "subgroup.size"}
    | {f"{name}.{axis}" for name in COORDINATES for axis in AXES}
)
GLOBALS: dict[str, Item] = {
    **SCALARS,
    "inf": Literal(math.inf),
    "nan": Literal(math.nan),
    **{name: Builtin(name) for name in (*INTRINSICS, *ATOMICS, "range", "print")},
    **{name: Builtin(name) for name in (member.split(".")[0] for member in MEMBERS)},
}

_CUDA_HABITS = {
    "threadIdx": "thread_id",
    "blockIdx": "block_id",
    "blockDim": "block_dim",
    "gridDim": "grid_dim",
    "warpSize": "subgroup.size",
    "warp": "subgroup",
    "__syncthreads": "block.barrier()",
    "block.sync": "block.barrier()",
    "__shfl_sync": "subgroup.shuffle(v, lane)",
    "__shfl_xor_sync": "subgroup.shuffle_xor(v, mask)",
    "__shfl_down_sync": "subgroup.shuffle_down(v, delta)",
    "__shfl_up_sync": "subgroup.shuffle_up(v, delta)",
    "__ballot_sync": "subgroup.ballot(flag)",
    "__any_sync": "subgroup.any(flag)",
    "__all_sync": "subgroup.all(flag)",
    "__reduce_add_sync": "subgroup.reduce_all_add(v)",
    "__popc": "popcount",
    "__clz": "leading_zeros",
    "__expf": "fast_exp",
    "atomicAdd": "atomic_add(x[i], v)",
    "int": "i32",
    "unsigned": "u32",
    "half": "f16",
    "float": "f32",
    "double": "f64",
}


def unknown_name(name: str, span: Span, known: Iterable[str]) -> CompileError:
    hint = f"here that is spelled `{_CUDA_HABITS[name]}`" if name in _CUDA_HABITS else suggestion(name, known)
    return CompileError(f"unknown name `{name}`", span, hint=hint)
