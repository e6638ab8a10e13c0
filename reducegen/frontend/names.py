"""The names that the language defines, and what a name or a member stands for."""

from __future__ import annotations

import math

from reducegen.errors import CompileError, Span
from reducegen.frontend.builtins import memory, vectors
from reducegen.frontend.builtins.atomics import ATOMICS, fence
from reducegen.frontend.builtins.collectives import COLLECTIVES
from reducegen.frontend.builtins.intrinsics import INTRINSICS
from reducegen.frontend.builtins.shaping import SHAPING
from reducegen.frontend.builtins.thread_reductions import THREAD_REDUCTIONS
from reducegen.frontend.context import Context
from reducegen.frontend.items import Builtin, Item, Literal, Mutable, Registers, describe
from reducegen.grammar import tree
from reducegen.ir.ops import Array, Const, Operand
from reducegen.ir.types import I32, I64, SCALARS

_STEPS_OF_A_SUGGESTION = 200
_ARRAY_MEMBERS = (
    "it has `.load`, `.store`, `.scatter` and `.prefetch`; its sizes are the names in its type, as in `f32[n]`"
)
_NO_METHODS = "write `thread.reduce_add(v)`, `f32(v)`, `reshape<...>(v)`, `transpose(v)` or `len(v)`"
_AXES = ("x", "y", "z")
_COORDINATES = ("thread_id", "block_id", "block_dim", "grid_dim", "global_id")

METHODS = {"load": vectors.load, "store": vectors.store, "scatter": memory.scatter, "prefetch": memory.prefetch}
HANDLERS = COLLECTIVES | THREAD_REDUCTIONS | SHAPING | {"fence": fence}
MEMBERS = frozenset(
    {*COLLECTIVES, *THREAD_REDUCTIONS, "subgroup.lane", "subgroup.id", "subgroup.size"}
    | {f"{name}.{axis}" for name in _COORDINATES for axis in _AXES}
)
GLOBALS: dict[str, Item] = {
    **SCALARS,
    "inf": Literal(math.inf),
    "nan": Literal(math.nan),
    **{name: Builtin(name) for name in (*INTRINSICS, *SHAPING, *ATOMICS, "fence", "range", "print", "assert")},
    **{name: Builtin(name) for name in (member.split(".")[0] for member in MEMBERS)},
}


def lookup(cx: Context, name: tree.Name, member: str | None = None) -> Item | Mutable:
    found = cx.scope.find(name.text)
    found = GLOBALS.get(name.text) if found is None else found
    if found is None:
        raise _unknown(cx, name.text, name.span, member)
    return found


def _unknown(cx: Context, name: str, span: Span, member: str | None = None) -> CompileError:
    from reducegen.frontend.hints import unknown_name

    cx.budget.steps += _STEPS_OF_A_SUGGESTION
    return unknown_name(name, span, {*GLOBALS, *MEMBERS, *(n for s in cx.scope.chain() for n in s.names)}, member)


def member(cx: Context, node: tree.Member) -> Item:
    if isinstance(node.base, tree.Name):
        lookup(cx, node.base, node.name)  # an unknown `warp` is best explained together with what follows it
    base = cx.value(node.base).item
    if isinstance(base, tuple):
        return base[tuple_position(cx, node, len(base))]
    if isinstance(base, Array) and node.name in METHODS:
        return Builtin(node.name, base)
    if not isinstance(base, Builtin):
        hint = _ARRAY_MEMBERS if isinstance(base, Array) else _NO_METHODS if isinstance(base, Registers) else None
        raise CompileError(f"{describe(base)} has no member `{node.name}`", node.span, hint=hint)
    name = f"{base.name}.{node.name}"
    if name not in MEMBERS:
        raise _unknown(cx, name, node.span)
    if name == "subgroup.size":
        return Const.of(I32, cx.target.subgroup_size)
    if name in HANDLERS:
        return Builtin(name)
    if cx.block is None:
        raise CompileError(f"`{name}` has no value outside the body of a kernel", node.span)
    if not cx.is_block_known and base.name in ("thread_id", "block_dim", "global_id"):
        raise needs_block(node.span)
    if base.name == "subgroup":
        return cx.builder.coordinate("lane" if node.name == "lane" else "subgroup_id")
    return _coordinate(cx, base.name, _AXES.index(node.name), cx.block)


def needs_block(span: Span) -> CompileError:
    hint = "give the exported function a clause, as in `export fn name(v: f32) -> f32 block(256) { ... }`"
    return CompileError("this needs the block's size, which the caller decides", span, hint=hint)


def tuple_position(cx: Context, node: tree.Member, length: int) -> int:
    if not node.name.isdigit() or int(node.name) >= length:
        raise CompileError(f"a tuple of {length} has no part `.{node.name}`", node.span, hint="parts count from `.0`")
    return int(node.name)


def _coordinate(cx: Context, name: str, axis: int, block: tuple[int, int, int]) -> Operand:
    b = cx.builder
    match name:
        case "block_dim":
            return Const.of(I32, block[axis])
        case "thread_id":
            return b.coordinate("thread_id", axis)
        case "block_id":
            return b.coordinate("block_id", axis)
        case "grid_dim":
            return b.coordinate("grid_dim", axis)
    first = b.mul(b.convert(b.coordinate("block_id", axis), I64), block[axis])
    return b.add(first, b.convert(b.coordinate("thread_id", axis), I64))
