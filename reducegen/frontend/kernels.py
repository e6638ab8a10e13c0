"""Translates a kernel: its parameters, its launch clauses and its body."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from reducegen import limits
from reducegen.errors import CompileError, ErrorList, LimitError, Span
from reducegen.frontend.calls import type_argument
from reducegen.frontend.coercion import constant_integer, integer
from reducegen.frontend.functions import Functions
from reducegen.frontend.items import Function, Item, Literal, Located, Scope
from reducegen.frontend.names import GLOBALS
from reducegen.grammar import tree
from reducegen.ir.ops import Argument, Array, Const, Kernel, Operand, Value, walk
from reducegen.ir.rewrite import Rewriter, is_arithmetic, without_dead_code
from reducegen.ir.signature import Binding
from reducegen.ir.types import BOOL, I64, Scalar
from reducegen.ir.verify import verify
from reducegen.targets import Feature, Target

_MOST_THREADS = 1024
_DEEPEST_BLOCK = 64
_LARGEST_CLUSTER = 8


class Translator(Functions):
    def __init__(self, target: Target, scope: Scope, span: Span, library: Callable[[str], Scope]) -> None:
        super().__init__(target, scope, span)
        self.library = library
        self.frame = self.new_frame()
        self.shared, self.callers, self.unrolled = [], [], set()
        self.errors, self.templates = ErrorList(), {}

    def call_library(self, file: str, name: str, arguments: Sequence[Located], span: Span) -> Item:
        function = self.library(file).names[name]
        assert isinstance(function, Function)
        return self.copy_or_inline(function, arguments, (), span)

    def kernel(self, definition: tree.Kernel, bindings: Mapping[str, Binding]) -> Kernel:
        b = self.builder
        self.scope = Scope(self.scope)
        self._bind_generics(definition, bindings)
        parameters, dimensions = self._parameters(definition)
        clauses = _clauses(definition)
        block = self._block(clauses["block"])
        cluster = self._cluster(clauses["cluster"]) if "cluster" in clauses else 1
        grid = [self._size(size, "a grid size") for size in clauses["grid"].arguments]
        prologue = b.region([*grid, Const(I64, 1), Const(I64, 1)][:3])
        b.ops, self.block = [], block
        with self.errors:
            self.run_body(definition.body)
            b.check_size()
        # A second copy folds what was hidden from the type checker: the constants that `var`s hold.
        written, b.ops = b.region(), []
        Rewriter(b).inline(written)
        body = without_dead_code(b.region())
        used = {getattr(op, "array", None) for op in walk(body)}
        shared = tuple(array for array in self.shared if array in used)
        return verify(
            Kernel(definition.name, parameters, dimensions, block, cluster, prologue, body, shared, definition.span)
        )

    def _bind_generics(self, definition: tree.Kernel, bindings: Mapping[str, Binding]) -> None:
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
                self.bind_generic(generic, Located(item, generic.span))
            elif generic.default:
                self.bind_generic(generic, self.value(generic.default))
            else:
                example = "4" if generic.type else "f32"
                hint = f'give it with `-D {generic.name}={example}`, or `params={{"{generic.name}": "{example}"}}`'
                raise CompileError(f"`{definition.name}` needs a value for `{generic.name}`", generic.span, hint=hint)

    def _parameters(self, definition: tree.Kernel) -> tuple[tuple[Array | Argument, ...], tuple[Argument, ...]]:
        """Scalars and named dimensions come first, since any array's shape may be worked out from them."""
        scalars, dimensions = {}, []
        for parameter in definition.parameters:
            if isinstance(parameter.type, tree.Tuple) or (
                isinstance(parameter.type, tree.Name) and parameter.access != "in"
            ):
                hint = f"to get one value back, declare `{parameter.name}: out f32[1]`"
                raise CompileError("a kernel takes arrays and read-only scalars", parameter.span, hint=hint)
            if isinstance(parameter.type, tree.Name):
                scalars[parameter] = self._argument(
                    parameter.name, type_argument(self.value(parameter.type)), parameter.span
                )
        arrays = {p: p.type for p in definition.parameters if isinstance(p.type, tree.Index)}
        for size in names_in_sizes(definition):
            if self.scope.find(size.text) is None:
                if isinstance(GLOBALS.get(size.text), Scalar):
                    raise CompileError(f"`{size.text}` is a type, and cannot name a dimension", size.span)
                dimensions.append(self._argument(size.text, I64, size.span))
        if len(definition.parameters) + len(dimensions) > limits.PARAMETERS:
            raise LimitError(f"a kernel takes at most {limits.PARAMETERS} parameters and dimensions", definition.span)
        declared = {parameter: self._array(parameter, type) for parameter, type in arrays.items()}
        for array in declared.values():
            self.scope.declare(array.name, array, array.span)
        return tuple(scalars.get(p) or declared[p] for p in definition.parameters), tuple(dimensions)

    def _argument(self, name: str, type: Scalar, span: Span) -> Argument:
        argument = Argument(name, Value(type), span)
        self.scope.declare(name, argument.value, span)
        return argument

    def _array(self, parameter: tree.Parameter, type: tree.Index) -> Array:
        if len(type.indices) > limits.AXES:
            raise LimitError(f"an array has at most {limits.AXES} axes", type.span)
        shape = tuple(self._size(size, "a dimension") for size in type.indices)
        return Array(parameter.name, type_argument(self.value(type.base)), shape, parameter.access, parameter.span)

    def _size(self, node: tree.Expression, what: str) -> Operand:
        b, start = self.builder, len(self.builder.ops)
        size = b.convert(integer(b, self.value(node), what), I64)
        if not is_arithmetic(replace(b.region(), ops=tuple(b.ops[start:]))):
            raise CompileError(f"{what} must be plain arithmetic on dimensions and scalar arguments", node.span)
        if isinstance(size, Const) and size.number < 0:
            raise CompileError(f"{what} must not be negative", node.span)
        return size

    def _constants(self, clause: tree.Clause) -> list[int]:
        return [constant_integer(self.builder, self.value(size), f"a {clause.name} size") for size in clause.arguments]

    def _block(self, clause: tree.Clause) -> tuple[int, int, int]:
        x, y, z = [*self._constants(clause), 1, 1][:3]
        if min(x, y, z) < 1 or math.prod((x, y, z)) > _MOST_THREADS:
            raise CompileError(f"a block holds 1 to {_MOST_THREADS} threads, not {x} x {y} x {z}", clause.span)
        if z > _DEEPEST_BLOCK:
            raise CompileError(f"a block's z size is at most {_DEEPEST_BLOCK}, not {z}", clause.span)
        return x, y, z

    def _cluster(self, clause: tree.Clause) -> int:
        sizes = self._constants(clause)
        if len(sizes) > 1 or not 1 <= sizes[0] <= _LARGEST_CLUSTER:
            raise CompileError(f"`cluster` takes one size, from 1 to {_LARGEST_CLUSTER} blocks", clause.span)
        if sizes[0] > 1 and Feature.CLUSTERS not in self.target.features:
            raise CompileError(f"{self.target.name} has no clusters", clause.span, hint="they need sm_90 or later")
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
        if clause.name not in ("grid", "block", "cluster"):
            raise CompileError(f"unknown launch clause `{clause.name}`", clause.span, hint=usage)
        if clause.name in clauses or len(clause.arguments) > 3:
            raise CompileError(f"give `{clause.name}` once, with at most three sizes", clause.span)
        clauses[clause.name] = clause
    missing: Sequence[str] = [name for name in ("grid", "block") if name not in clauses]
    if missing:
        raise CompileError(f"`{definition.name}` needs a `{missing[0]}(...)` clause", definition.span, hint=usage)
    return clauses
