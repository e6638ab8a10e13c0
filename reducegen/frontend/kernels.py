"""Translates a kernel: its parameters, its launch clauses and its body."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

from reducegen import limits
from reducegen.errors import CompileError, LimitError, Span
from reducegen.frontend.arguments import bind_generic
from reducegen.frontend.blocks import run_body
from reducegen.frontend.calls import type_argument
from reducegen.frontend.coercion import constant_integer, integer
from reducegen.frontend.context import Context
from reducegen.frontend.finishing import finished
from reducegen.frontend.grid_calls import join_grid_calls
from reducegen.frontend.items import Literal, Located
from reducegen.frontend.names import GLOBALS
from reducegen.grammar import tree
from reducegen.ir.ops import Argument, Array, Const, Kernel, Operand, Value, walk
from reducegen.ir.rewrite import is_arithmetic
from reducegen.ir.signature import Binding
from reducegen.ir.types import BOOL, I64, Scalar
from reducegen.ir.verify import verify
from reducegen.targets import Feature

_MOST_THREADS = 1024
_DEEPEST_BLOCK = 64
_LARGEST_CLUSTER = 8
_MOST_RESIDENT_THREADS, _MOST_RESIDENT_BLOCKS = 2048, 32  # on a multiprocessor of any GPU


def translate_kernel(cx: Context, definition: tree.Kernel, bindings: Mapping[str, Binding]) -> Kernel:
    b = cx.builder
    bind_generics(cx, definition, bindings)
    parameters, dimensions = _parameters(cx, definition)
    clauses = _clauses(definition)
    block = block_size(cx, clauses["block"])
    cluster = _cluster(cx, clauses["cluster"]) if "cluster" in clauses else 1
    occupancy = _occupancy(cx, clauses["occupancy"], math.prod(block)) if "occupancy" in clauses else 0
    grid = [_size(cx, size, "a grid size") for size in clauses["grid"].arguments]
    prologue = b.region([*grid, Const(I64, 1), Const(I64, 1)][:3])
    b.ops, cx.block = [], block
    with cx.errors:
        run_body(cx, definition.body)
        b.check_size()
    body = join_grid_calls(finished(cx, b.region()))
    used = {getattr(op, "array", None) for op in walk(body)}
    shared = tuple(array for array in cx.shared if array in used)
    kernel = Kernel(definition.name, parameters, dimensions, block, cluster, prologue, body, shared, definition.span)
    return verify(replace(kernel, occupancy=occupancy))


def bind_generics(cx: Context, definition: tree.Definition, bindings: Mapping[str, Binding]) -> None:
    for generic in definition.generics:
        if generic.name in bindings:
            given = bindings[generic.name]
            item = (
                given
                if isinstance(given, Scalar)
                else Const.of(BOOL, given)
                if isinstance(given, bool)
                else Literal(given)
            )
            bind_generic(cx, generic, Located(item, generic.span))
        elif generic.default:
            bind_generic(cx, generic, cx.value(generic.default))
        else:
            example = "4" if generic.type else "f32"
            hint = f'give it with `-D {generic.name}={example}`, or `params={{"{generic.name}": "{example}"}}`'
            raise CompileError(f"`{definition.name}` needs a value for `{generic.name}`", generic.span, hint=hint)


def _parameters(cx: Context, definition: tree.Kernel) -> tuple[tuple[Array | Argument, ...], tuple[Argument, ...]]:
    """Scalars and named dimensions come first, since any array's shape may be worked out from them."""
    scalars, dimensions = {}, []
    for parameter in definition.parameters:
        if isinstance(parameter.type, tree.Tuple) or (
            isinstance(parameter.type, tree.Name) and parameter.access != "in"
        ):
            hint = f"to get one value back, declare `{parameter.name}: out f32[1]`"
            raise CompileError("a kernel takes arrays and read-only scalars", parameter.span, hint=hint)
        if isinstance(parameter.type, tree.Name):
            scalars[parameter] = _argument(cx, parameter.name, type_argument(cx.value(parameter.type)), parameter.span)
    arrays = {p: p.type for p in definition.parameters if isinstance(p.type, tree.Index)}
    for size in names_in_sizes(definition):
        if cx.scope.find(size.text) is None:
            if isinstance(GLOBALS.get(size.text), Scalar):
                raise CompileError(f"`{size.text}` is a type, and cannot name a dimension", size.span)
            dimensions.append(_argument(cx, size.text, I64, size.span))
    if len(definition.parameters) + len(dimensions) > limits.PARAMETERS:
        raise LimitError(f"a kernel takes at most {limits.PARAMETERS} parameters and dimensions", definition.span)
    declared = {parameter: _array(cx, parameter, type) for parameter, type in arrays.items()}
    for array in declared.values():
        cx.scope.declare(array.name, array, array.span)
    return tuple(scalars.get(p) or declared[p] for p in definition.parameters), tuple(dimensions)


def _argument(cx: Context, name: str, type: Scalar, span: Span) -> Argument:
    argument = Argument(name, Value(type), span)
    cx.scope.declare(name, argument.value, span)
    return argument


def _array(cx: Context, parameter: tree.Parameter, type: tree.Index) -> Array:
    if len(type.indices) > limits.AXES:
        raise LimitError(f"an array has at most {limits.AXES} axes", type.span)
    shape = tuple(_size(cx, size, "a dimension") for size in type.indices)
    return Array(parameter.name, type_argument(cx.value(type.base)), shape, parameter.access, parameter.span)


def _size(cx: Context, node: tree.Expression, what: str) -> Operand:
    b, start = cx.builder, len(cx.builder.ops)
    size = b.convert(integer(cx, cx.value(node), what), I64)
    if not is_arithmetic(replace(b.region(), ops=tuple(b.ops[start:]))):
        raise CompileError(f"{what} must be plain arithmetic on dimensions and scalar arguments", node.span)
    if isinstance(size, Const) and size.number < 0:
        raise CompileError(f"{what} must not be negative", node.span)
    return size


def _constants(cx: Context, clause: tree.Clause) -> list[int]:
    return [constant_integer(cx, cx.value(size), f"a {clause.name} size") for size in clause.arguments]


def block_size(cx: Context, clause: tree.Clause) -> tuple[int, int, int]:
    x, y, z = [*_constants(cx, clause), 1, 1][:3]
    if min(x, y, z) < 1 or math.prod((x, y, z)) > _MOST_THREADS:
        raise CompileError(f"a block holds 1 to {_MOST_THREADS} threads, not {x} x {y} x {z}", clause.span)
    if z > _DEEPEST_BLOCK:
        raise CompileError(f"a block's z size is at most {_DEEPEST_BLOCK}, not {z}", clause.span)
    return x, y, z


def _occupancy(cx: Context, clause: tree.Clause, threads: int) -> int:
    counts, most = _constants(cx, clause), min(_MOST_RESIDENT_THREADS // threads, _MOST_RESIDENT_BLOCKS)
    if len(counts) > 1 or not 1 <= counts[0] <= most:
        raise CompileError(f"`occupancy` takes one count, from 1 to {most} for blocks of {threads}", clause.span)
    return counts[0]


def _cluster(cx: Context, clause: tree.Clause) -> int:
    sizes = _constants(cx, clause)
    if len(sizes) > 1 or not 1 <= sizes[0] <= _LARGEST_CLUSTER:
        raise CompileError(f"`cluster` takes one size, from 1 to {_LARGEST_CLUSTER} blocks", clause.span)
    if sizes[0] > 1 and Feature.CLUSTERS not in cx.target.features:
        raise CompileError(f"{cx.target.name} has no clusters", clause.span, hint="they need sm_90 or later")
    return sizes[0]


def names_in_sizes(definition: tree.Kernel) -> list[tree.Name]:
    """What may be dimensions, in their order: the names that are whole sizes, and then those inside expressions."""
    sizes = [size for p in definition.parameters if isinstance(p.type, tree.Index) for size in p.type.indices]
    taken = {parameter.name for parameter in definition.parameters}
    inner = [
        name
        for size in sizes
        for name in _operands(size)
        if name.text not in taken and not isinstance(GLOBALS.get(name.text), Scalar | Literal)
    ]
    return [*(size for size in sizes if isinstance(size, tree.Name)), *inner]


def _operands(size: tree.Expression) -> list[tree.Name]:
    nodes = tree.descendants(size)
    parts = [part for node in nodes if isinstance(node, tree.Operation) for part in node.operands]
    parts += [part for node in nodes if isinstance(node, tree.Call) for part in node.arguments]
    names = [part for part in parts if isinstance(part, tree.Name)]
    return sorted(names, key=lambda name: (name.span.line, name.span.column))


def _clauses(definition: tree.Kernel) -> dict[str, tree.Clause]:
    clauses: dict[str, tree.Clause] = {}
    usage = "as in `kernel name(...) grid(ceil_div(n, 128)) block(128) { ... }`"
    for clause in definition.clauses:
        if clause.name not in ("grid", "block", "cluster", "occupancy"):
            raise CompileError(f"unknown launch clause `{clause.name}`", clause.span, hint=usage)
        if clause.name in clauses or len(clause.arguments) > 3:
            raise CompileError(f"give `{clause.name}` once, with at most three sizes", clause.span)
        clauses[clause.name] = clause
    missing: Sequence[str] = [name for name in ("grid", "block") if name not in clauses]
    if missing:
        raise CompileError(f"`{definition.name}` needs a `{missing[0]}(...)` clause", definition.span, hint=usage)
    return clauses
