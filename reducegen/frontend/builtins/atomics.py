"""Atomic accesses and fences, with their orders and scopes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import get_args

from reducegen.errors import CompileError
from reducegen.frontend.builtins.memory import Address, require_writable, typed_elements
from reducegen.frontend.calls import Call
from reducegen.frontend.items import Item, Located
from reducegen.frontend.registers import common_shape, stack
from reducegen.ir.ops import Array, AtomicOperator, Operand, Order, Scope
from reducegen.ir.types import BF16, F16, F32, F64, I32, I64, U32, U64, Scalar

_ORDERS = (Order.RELAXED, Order.ACQUIRE, Order.RELEASE, Order.ACQ_REL)
_SCOPES = (Scope.BLOCK, Scope.CLUSTER, Scope.GRID)
_FLOATS = {"add": (F16, BF16, F32, F64), "min": (F32, F64), "max": (F32, F64), "exchange": (F32, F64)}

Access = Callable[[list[Operand], list[Operand], Scope], Item]  # of one element: its indices, and the call's values


def _order(call: Call, default: Order, senseless: Sequence[Order] = (), reason: str = "") -> Order:
    order = call.choice("order", _ORDERS) or default
    if order in senseless:
        hint = "its orders are " + ", ".join(other for other in _ORDERS if other not in senseless)
        raise CompileError(f"`{call.name}` cannot be `{order}`: {reason}", call.words["order"].span, hint=hint)
    return order


def _scope(call: Call, array: Array | None = None) -> Scope:
    scope = call.choice("scope", _SCOPES)
    if array is None or array.access != "shared":
        return scope or Scope.GRID
    if scope not in (None, Scope.BLOCK):
        message = f"`{array.name}` is shared, so only its own block can see it, and its scope cannot be `{scope}`"
        raise CompileError(message, call.words["scope"].span)
    return Scope.BLOCK


def _require_type(call: Call, array: Array, floats: Sequence[Scalar] = (F32, F64)) -> None:
    if array.element not in (I32, U32, I64, U64, *floats):
        hint = (
            "atomics take 32- and 64-bit integers; add, min, max, exchange, load and store take f32 and f64 too, "
            "and add takes f16 and bf16"
        )
        raise CompileError(f"`{call.name}` does not take {array.element}", call.span, hint=hint)


def _each_element(call: Call, target: Address, values: Sequence[Located], access: Access) -> Item:
    b, scope = call.builder, _scope(call, target.array)
    shape = common_shape([*target.indices, *values], call.span)
    columns = [typed_elements(call.cx, value, target.array.element, shape) for value in values]
    b.span = call.span
    rows = zip(target.elements(shape), *columns, strict=True)
    return stack([access(at, given, scope) for at, *given in rows], shape, call.span)


def _update(operator: AtomicOperator, call: Call, target: Address) -> Item:
    array, order = target.array, _order(call, Order.RELAXED)
    require_writable(array, call.span)
    if array.access == "out":
        hint = f"declare it `{array.name}: inout`, and pass the starting values"
        raise CompileError(f"an atomic reads `{array.name}`, but an `out` array starts undefined", call.span, hint=hint)
    _require_type(call, array, _FLOATS.get(operator, ()))
    values = call.arguments("element", *(["expected"] if operator == "cas" else []), "value")[1:]

    def update(at: list[Operand], given: list[Operand], scope: Scope) -> Item:
        return call.builder.atomic(array, operator, at, given, order=order, scope=scope)

    return _each_element(call, target, values, update)


def _load(call: Call, target: Address) -> Item:
    array = target.array
    order = _order(call, Order.RELAXED, (Order.RELEASE, Order.ACQ_REL), "only a write can release")
    if array.access == "in":
        hint = f"write `{array.name}[i]`; if other threads write it, declare it `{array.name}: inout`"
        raise CompileError(f"`{array.name}` is read-only, so there is no write to order with", call.span, hint=hint)
    _require_type(call, array)
    call.arguments("element")
    return _each_element(
        call, target, [], lambda at, _, scope: call.builder.load(array, at, order=order, scope=scope)[0]
    )


def _store(call: Call, target: Address) -> Item:
    order = _order(call, Order.RELAXED, (Order.ACQUIRE, Order.ACQ_REL), "only a read can acquire")
    require_writable(target.array, call.span)
    _require_type(call, target.array)

    def store(at: list[Operand], given: list[Operand], scope: Scope) -> Item:
        call.builder.store(target.array, at, given, order=order, scope=scope)
        return ()

    return _each_element(call, target, call.arguments("element", "value")[1:], store)


def fence(call: Call) -> Item:
    call.arguments()
    call.builder.fence(_order(call, Order.ACQ_REL, [Order.RELAXED], "it would order nothing"), _scope(call))
    return ()


ATOMICS: dict[str, Callable[[Call, Address], Item]] = {
    **{f"atomic_{operator}": partial(_update, operator) for operator in get_args(AtomicOperator)},
    "atomic_load": _load,
    "atomic_store": _store,
}
