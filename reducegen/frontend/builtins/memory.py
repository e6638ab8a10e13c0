"""Access to the elements of arrays in memory: loads and gathers, stores and scatters."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from itertools import groupby

from reducegen.errors import CompileError, Span
from reducegen.frontend.calls import Call
from reducegen.frontend.coercion import coerce_scalar, integer
from reducegen.frontend.context import Context
from reducegen.frontend.items import Item, Located, Shape, flatten
from reducegen.frontend.registers import common_shape, each, spread, stack
from reducegen.ir.ops import TRUE, Array, Operand, Prefetch
from reducegen.ir.types import BOOL, I64, U64, Scalar


@dataclass(frozen=True, slots=True)
class Address:
    """An index for each axis of an array: an i64, or a register array of them."""

    array: Array
    indices: tuple[Located, ...]
    shape: Shape  # to which they broadcast

    def elements(self, shape: Shape) -> list[list[Operand]]:
        return [flatten(items) for items in zip(*(spread(index, shape) for index in self.indices), strict=True)]


def address(cx: Context, array: Array, indices: Sequence[Located], span: Span) -> Address:
    if len(indices) != len(array.shape):
        hint = f"write `{array.name}[i, j]`, with an index for each axis" if len(indices) < len(array.shape) else None
        raise CompileError(f"`{array.name}` takes {len(array.shape)} index(es), not {len(indices)}", span, hint=hint)

    def widened(index: Located) -> Item:
        return cx.builder.convert(integer(cx, index, "an index"), I64)

    wide = tuple(Located(each([index], span, widened), index.span) for index in indices)
    return Address(array, wide, common_shape(wide, span))


def typed_elements(cx: Context, value: Located, type: Scalar, shape: Shape) -> list[Operand]:
    typed = each([value], value.span, lambda element: coerce_scalar(cx, element, type))
    return flatten(tuple(spread(Located(typed, value.span), shape)))


def gather(cx: Context, source: Address, span: Span) -> Item:
    cx.builder.span = span
    return stack([cx.builder.load(source.array, at)[0] for at in source.elements(source.shape)], source.shape, span)


def assign(cx: Context, target: Address, value: Located, span: Span) -> None:
    """`y[i] = value`."""
    if target.shape:
        values = typed_elements(cx, value, target.array.element, target.shape)
    else:
        values = [coerce_scalar(cx, value, target.array.element)]
    cx.builder.span = span
    for at, operand in zip(target.elements(target.shape), values, strict=True):
        cx.builder.store(target.array, at, [operand])


def scatter(call: Call, array: Array) -> Item:
    """`y.scatter(i, j, value, where=mask)`."""
    require_writable(array, call.span)
    if not call.positional or set(call.keywords) - {"where"}:
        hint = f"call it as `{array.name}.scatter(index, value, where=mask)`"
        raise CompileError("`scatter` takes an index for each axis, a value, and `where=`", call.span, hint=hint)
    b, (*indices, value) = call.builder, call.positional
    target = address(call.cx, array, indices, call.span)
    shape = common_shape([*call.positional, *call.keywords.values()], call.span)
    pairs = zip(target.elements(shape), typed_elements(call.cx, value, array.element, shape), strict=True)
    where_masked(call, shape, [partial(b.store, array, at, [operand]) for at, operand in pairs])
    return ()


def prefetch(call: Call, array: Array) -> Item:
    """`x.prefetch(i, j)`: a hint, which does nothing for an index outside the array."""
    if array.access == "shared":
        raise CompileError(f"`{array.name}` is in shared memory, so there is nothing to prefetch", call.span)
    if call.keywords or call.generics:
        raise CompileError("`prefetch` takes only an index for each axis", call.span)
    b, source = call.builder, address(call.cx, array, call.positional, call.span)
    b.span = call.span
    for at in source.elements(source.shape):
        tests = (b.lt(b.bitcast(index, U64), b.bitcast(size, U64)) for index, size in zip(at, array.shape, strict=True))
        b.branch(reduce(b.and_, tests), partial(b.emit, Prefetch(operands=tuple(at), array=array, span=call.span)))
    return ()


def where_masked(call: Call, shape: Shape, stores: Sequence[Callable[[], object]]) -> None:
    """Runs the store of each element at which `where=` holds. Neighbours with the same flag share a branch."""
    b = call.builder
    flags = typed_elements(call.cx, call.keywords.get("where") or Located(TRUE, call.span), BOOL, shape)
    b.span = call.span

    def run(group: Iterable[tuple[Operand, Callable[[], object]]]) -> None:
        for _, store in group:
            store()

    for flag, group in groupby(zip(flags, stores, strict=True), key=lambda pair: pair[0]):
        b.branch(flag, partial(run, group))


def require_writable(array: Array, span: Span) -> None:
    if array.access == "in":
        raise CompileError(f"`{array.name}` is read-only", span, hint=f"declare it `{array.name}: out` or `inout`")
