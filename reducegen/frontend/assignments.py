"""Assigns to variables, to their parts, and to arrays in memory."""

from __future__ import annotations

from reducegen.errors import CompileError, Span
from reducegen.frontend import operators
from reducegen.frontend.builtins import memory
from reducegen.frontend.coercion import coerce
from reducegen.frontend.context import Context
from reducegen.frontend.declarations import tuple_parts
from reducegen.frontend.indexing import address_of, indexed, mutable_part
from reducegen.frontend.items import Located, Mutable, Registers, RegistersType, flatten, scalars_in
from reducegen.frontend.names import lookup, tuple_position
from reducegen.frontend.registers import spread, stack
from reducegen.grammar import tree
from reducegen.ir.ops import Array


def assign(cx: Context, node: tree.Assign) -> None:
    if isinstance(node.target, tree.Tuple) and not node.operator:
        parts = tuple_parts(cx.value(node.value), len(node.target.items))
        for target, part in zip(node.target.items, parts, strict=True):
            _write(cx, _place(cx, target), part, target.span)
        return
    place, value = _place(cx, node.target), cx.value(node.value)
    if node.operator:
        old = cx.read(place) if isinstance(place, Mutable) else memory.gather(cx, place, node.target.span)
        operands = [Located(old, node.target.span), value]
        value = Located(operators.operate(cx, node.operator, operands, node.span), node.span)
    _write(cx, place, value, node.target.span)


def _write(cx: Context, place: Mutable | memory.Address, value: Located, span: Span) -> None:
    b = cx.builder
    b.span = span
    if isinstance(place, Mutable):
        if isinstance(place.type, RegistersType) and isinstance(value.item, Registers):
            value = Located(stack(spread(value, place.type.shape), place.type.shape, span), value.span)
        operands = [b.opaque(operand) for operand in flatten(coerce(cx, value, place.type))]
        cx.budget.steps += len(operands) // 16
        b.variables.update(zip(place.variables, operands, strict=True))
    else:
        memory.assign(cx, place, value, span)


def _place(cx: Context, node: tree.Expression) -> Mutable | memory.Address:
    if isinstance(node, tree.Name):
        if isinstance(binding := lookup(cx, node), Mutable):
            return binding
        hint = f"write to an element, as in `{node.text}[i]`" if isinstance(binding, Array) else "declare it with `var`"
        raise CompileError(f"cannot assign to `{node.text}`", node.span, hint=hint)
    if isinstance(node, tree.Index) and isinstance(array := indexed(cx, node), Array):
        memory.require_writable(array, node.span)
        return address_of(cx, array, node)
    if isinstance(node, tree.Index | tree.Member) and isinstance(whole := _place(cx, node.base), Mutable):
        if isinstance(node, tree.Index) and isinstance(whole.type, RegistersType):
            return mutable_part(cx, whole, node)
        if isinstance(node, tree.Member) and isinstance(whole.type, tuple):
            position = tuple_position(cx, node, len(whole.type))
            start, end = (len(scalars_in(whole.type[:stop])) for stop in (position, position + 1))
            return Mutable(whole.type[position], whole.variables[start:end])
    raise CompileError("cannot assign to this", node.span)
