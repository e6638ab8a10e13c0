"""What `x[...]` stands for."""

from __future__ import annotations

from reducegen.errors import CompileError, Span
from reducegen.frontend.builtins import memory
from reducegen.frontend.coercion import constant_integer
from reducegen.frontend.context import Context
from reducegen.frontend.items import Item, Mutable, Registers, RegistersType, Shape, describe
from reducegen.frontend.names import lookup
from reducegen.frontend.registers import select, stack
from reducegen.grammar import tree
from reducegen.ir.ops import Array


def index(cx: Context, node: tree.Index) -> Item:
    base = indexed(cx, node)
    if isinstance(base, Mutable):
        return cx.read(mutable_part(cx, base, node))
    if isinstance(base, Registers):
        return stack(*select(base.elements, base.shape, _subscripts(cx, node, base.shape)), node.span)
    if not isinstance(base, Array):
        hint = "the parts of a tuple are `.0`, `.1` and so on" if isinstance(base, tuple) else None
        raise CompileError(f"cannot index {describe(base)}", node.span, hint=hint)
    return memory.gather(cx, address_of(cx, base, node), node.span)


def indexed(cx: Context, node: tree.Index) -> Item | Mutable:
    """What stands before the brackets. A register array is not read whole for the sake of one element."""
    named = lookup(cx, node.base) if isinstance(node.base, tree.Name) else None
    if isinstance(named, Registers | Array) or (isinstance(named, Mutable) and isinstance(named.type, RegistersType)):
        return named
    return cx.value(node.base).item


def address_of(cx: Context, array: Array, node: tree.Index) -> memory.Address:
    return memory.address(cx, array, [cx.value(index) for index in node.indices], node.span)


def mutable_part(cx: Context, whole: Mutable, node: tree.Index) -> Mutable:
    assert isinstance(whole.type, RegistersType)
    variables, shape = select(whole.variables, whole.type.shape, _subscripts(cx, node, whole.type.shape))
    return Mutable(RegistersType(whole.type.element, shape) if shape else whole.type.element, tuple(variables))


def _subscripts(cx: Context, node: tree.Index, shape: Shape) -> list[int | range]:
    if len(node.indices) > len(shape):
        wanted = "one index" if len(shape) == 1 else f"at most {len(shape)} indices"
        raise CompileError(f"this register array takes {wanted}", node.span)
    return [_subscript(cx, index, size, node.span) for index, size in zip(node.indices, shape, strict=False)]


def _subscript(cx: Context, node: tree.Expression, size: int, span: Span) -> int | range:
    def number(bound: tree.Expression) -> int:
        return constant_integer(cx, cx.value(bound), "the index of a register array")

    if not isinstance(node, tree.Slice):
        if not 0 <= (position := number(node)) < size:
            raise CompileError(f"index {position} is out of bounds for {size} registers", span)
        return position
    start, stop, step = (number(bound) if bound else None for bound in node.bounds)
    if step == 0:
        raise CompileError("the step of a slice must not be zero", node.span)
    if not (chosen := range(size)[start:stop:step]):
        raise CompileError(f"this slice takes none of {size} registers", node.span)
    return chosen
