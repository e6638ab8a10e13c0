"""Keeps a float that is made of literals from passing through f32 on its way to f64.

A name, an array, a generic function or a collective has to fix its type before any use of it is seen. So it is worked
out twice, in f32 and as a twin in f64. Each use takes the one that it needs, and `finishing` drops the other.
"""

from __future__ import annotations

from collections.abc import Callable

from reducegen.errors import CompileError, LimitError, Span
from reducegen.frontend.context import Context
from reducegen.frontend.items import Defaulted, Item, assemble_like, elements_of
from reducegen.ir.ops import Const, Effect, Operand, Value, all_effects
from reducegen.ir.types import F32, F64, Scalar

_ROUNDED = "this was rounded to f32, for want of a type, before it is used as f64"
_NOT_REPEATABLE = Effect.WRITES | Effect.SYNCHRONISES | Effect.ATOMIC


def with_twin(cx: Context, run: Callable[[Scalar], Item]) -> Item:
    """`run(F32)`, in which each part that `run(F64)` gives as f64 has that as its twin."""
    narrow, wide = _run_both(cx, run)
    parts = elements_of(narrow)
    twins = [None] * len(parts) if wide is None else elements_of(wide)
    if len(twins) != len(parts):
        return narrow
    return assemble_like(narrow, map(_paired, parts, twins))


def checked_against_twin(cx: Context, run: Callable[[Scalar], Item], span: Span) -> Item:
    """`run(F32)`, for a result that is no float. It warns if f64 would have given another constant."""
    narrow = run(F32)
    if isinstance(narrow, Const) and isinstance(wide := _try_in_f64(cx, run), Const) and wide != narrow:
        message = f"with no type given, this is worked out in f32 and is {narrow.number}; in f64 it is {wide.number}"
        cx.warn(message, span, "write `f32(...)` or `f64(...)` around the float")
    return narrow


def widened(cx: Context, item: Defaulted | Operand, span: Span) -> Operand:
    """An f32 as f64."""
    if isinstance(item, Defaulted) and item.wide:
        return item.wide
    if isinstance(item, Defaulted) or item in cx.rounded:
        cx.warn(_ROUNDED, span, "give it a type where it is made, as in `var x: f64 = 0.1;` or `f64(0.1)`")
    return cx.builder.convert(item.narrow if isinstance(item, Defaulted) else item, F64)


def _run_both(cx: Context, run: Callable[[Scalar], Item]) -> tuple[Item, Item | None]:
    ops = cx.builder.ops
    start = len(ops)
    narrow = run(F32)
    in_f32 = ops[start:]
    if any(all_effects(op) & _NOT_REPEATABLE for op in in_f32):
        return narrow, None
    wide = _try_in_f64(cx, run)
    if in_f64 := ops[start + len(in_f32) :]:
        cx.twin_ops.update(in_f64)
        for op in in_f32:
            if op.regions or not op.is_removable:
                cx.twins_of.setdefault(op, []).extend(in_f64)
    return narrow, wide


def _try_in_f64(cx: Context, run: Callable[[Scalar], Item]) -> Item | None:
    ops, start, known_warnings = cx.builder.ops, len(cx.builder.ops), len(cx.warnings)
    try:
        wide = run(F64)
    except LimitError:
        raise
    except CompileError:
        wide = None
    is_rounded = any(warning.message == _ROUNDED for warning in cx.warnings[known_warnings:])
    del cx.warnings[known_warnings:]
    if wide is None or is_rounded or any(all_effects(op) & _NOT_REPEATABLE for op in ops[start:]):
        del ops[start:]
        return None
    return wide


def _paired(narrow: Item, wide: Item | None) -> Item:
    if not isinstance(narrow, Operand) or narrow.type is not F32:
        return narrow
    if wide is None or (isinstance(narrow, Const) and isinstance(wide, Value)):
        return Defaulted(narrow, None)
    return Defaulted(narrow, wide) if isinstance(wide, Operand) and wide.type is F64 else narrow
