"""Translates an `export fn`, inside a kernel that calls it."""

from __future__ import annotations

from collections.abc import Mapping

from reducegen.errors import CompileError
from reducegen.frontend.annotations import declared_type
from reducegen.frontend.calls import Call
from reducegen.frontend.context import Context
from reducegen.frontend.finishing import finished
from reducegen.frontend.functions import call_function
from reducegen.frontend.items import Function, Located, RegistersType, Type, assemble, flatten, scalars_in
from reducegen.frontend.kernels import bind_generics, block_size
from reducegen.frontend.names import needs_block
from reducegen.grammar import tree
from reducegen.ir.exports import Export, Shape
from reducegen.ir.ops import Array, Barrier, Collective, Const, Coordinate, Kernel, Op, Region, Scope, ShuffleCall, walk
from reducegen.ir.signature import Binding
from reducegen.ir.types import I64
from reducegen.ir.verify import verify

_ANY_BLOCK = 128, 1, 1  # whole warps, as many as the recipes were measured with


def translate_export(cx: Context, function: Function, bindings: Mapping[str, Binding]) -> Export:
    b, definition = cx.builder, function.definition
    name, span = definition.name, definition.span
    bind_generics(cx, definition, bindings)
    types = [_parameter_type(cx, parameter) for parameter in definition.parameters]
    result = declared_type(cx, definition.result) if definition.result else ()
    cx.block = _block(cx, definition) or _ANY_BLOCK
    cx.is_block_known, cx.own_calls = bool(definition.clauses), 1
    size, lane = (Const(I64, cx.target.subgroup_size),), [b.coordinate("lane")]
    inputs = [Array(f"in{at}", scalar, size, "in", span) for at, scalar in enumerate(scalars_in(tuple(types)))]
    outputs = [Array(f"out{at}", scalar, size, "out", span) for at, scalar in enumerate(scalars_in(result))]
    loaded = iter([b.load(array, lane)[0] for array in inputs])
    arguments = [Located(assemble(type, loaded), p.span) for type, p in zip(types, definition.parameters, strict=True)]
    generics = [cx.value(tree.Name(generic.span, generic.name)) for generic in definition.generics]
    with cx.errors:
        returned = call_function(function, Call(cx, name, span, arguments, {}, generics))
        for array, value in zip(outputs, flatten(returned), strict=True):
            b.store(array, lane, [value])
    body = finished(cx, b.region())
    for op in walk(body):
        _require_exportable(op, name, cx.is_block_known)
    used = {getattr(op, "array", None) for op in walk(body)}
    shared, grid = tuple(array for array in cx.shared if array in used), Region((), (Const(I64, 1),) * 3)
    kernel = verify(Kernel(name, (*inputs, *outputs), (), cx.block, 1, grid, body, shared, span))
    parameters = tuple((p.name, _shape(type)) for p, type in zip(definition.parameters, types, strict=True))
    return Export(kernel, parameters, _shape(result), cx.is_block_known)


def _parameter_type(cx: Context, parameter: tree.Parameter) -> Type:
    sizes = parameter.type.indices if isinstance(parameter.type, tree.Index) else ()
    if parameter.access != "in" or any(isinstance(n, tree.Name) and cx.scope.find(n.text) is None for n in sizes):
        hint = "it takes scalars, tuples, and register arrays of a constant shape: load the values in the caller"
        raise CompileError("an exported function cannot take an array in memory", parameter.span, hint=hint)
    return declared_type(cx, parameter.type)


def _block(cx: Context, definition: tree.Function) -> tuple[int, int, int] | None:
    for at, clause in enumerate(definition.clauses):
        if at or clause.name != "block" or len(clause.arguments) > 3:
            raise CompileError("an exported function takes one clause, `block(x[, y, z])`", clause.span)
    return block_size(cx, definition.clauses[0]) if definition.clauses else None


def _require_exportable(op: Op, name: str, has_block: bool) -> None:
    if isinstance(op, Collective) and op.scope in (Scope.CLUSTER, Scope.GRID):
        message = f"`{name}` cannot be exported: `{op.call}` needs what only a kernel's launch sets up"
        raise CompileError(
            message, op.span, hint="export a kernel, or reduce each block and combine the totals yourself"
        )
    is_shared = getattr(getattr(op, "array", None), "access", None) == "shared"
    is_block_wide = isinstance(op, Barrier) or (isinstance(op, Collective | ShuffleCall) and op.scope is Scope.BLOCK)
    if not has_block and (is_shared or is_block_wide or (isinstance(op, Coordinate) and op.name == "subgroup_id")):
        raise needs_block(op.span)


def _shape(type: Type) -> Shape:
    if isinstance(type, RegistersType):
        return [type.element] * type.length
    return tuple(map(_shape, type)) if isinstance(type, tuple) else type
