"""Translates expressions and types."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence

from reducegen.errors import CompileError, Span
from reducegen.frontend import memory, operators, vectors
from reducegen.frontend.atomics import ATOMICS, fence
from reducegen.frontend.budget import Budget
from reducegen.frontend.calls import Call, on_each_element, type_argument
from reducegen.frontend.coercion import coerce, coerce_scalar, common_scalar, common_type, constant_integer, lift
from reducegen.frontend.collectives import COLLECTIVES, REDUCTIONS_AND_SCANS
from reducegen.frontend.intrinsics import INTRINSICS, conversion
from reducegen.frontend.items import (
    Builtin,
    Function,
    Item,
    Literal,
    Located,
    Mutable,
    Registers,
    RegistersType,
    Scope,
    Shape,
    Type,
    Untyped,
    assemble,
    count_parts,
    describe,
    flatten,
)
from reducegen.frontend.names import AXES, GLOBALS, MEMBERS
from reducegen.frontend.printing import emit_print
from reducegen.frontend.registers import checked_shape, select, shape_of, spread, stack
from reducegen.frontend.shaping import SHAPING, TAKE_A_SHAPE
from reducegen.frontend.thread_reductions import THREAD_REDUCTIONS
from reducegen.grammar import tree
from reducegen.ir.builder import Builder
from reducegen.ir.ops import FALSE, TRUE, Array, Const, Operand
from reducegen.ir.types import BOOL, I32, I64, Scalar
from reducegen.targets import Target

_STEPS_OF_A_SUGGESTION = 200
_ARRAY_MEMBERS = "it has `.load`, `.store` and `.scatter`; its sizes are the names in its type, as in `f32[n]`"
_NO_SLICES = "from memory, read `x.load<8>(start)`, or `x[start + arange<8>()]`"
_METHODS = {"load": vectors.load, "store": vectors.store, "scatter": memory.scatter}
_HANDLERS = COLLECTIVES | THREAD_REDUCTIONS | SHAPING | {"fence": fence}
_WORDS = dict.fromkeys(REDUCTIONS_AND_SCANS, ("strategy",)) | dict.fromkeys([*ATOMICS, "fence"], ("order", "scope"))
_USAGES = {"range": "`range` belongs in a `for` loop", "print": 'it takes labels and values: `print("sum", total)`'}


class Expressions(ABC):
    def __init__(self, target: Target, scope: Scope, span: Span) -> None:
        self.target = target
        self.scope = scope
        self.builder = Builder(span)
        self.budget = Budget()
        self.block: tuple[int, int, int] | None = None  # known once the launch clauses are read

    @abstractmethod
    def call_function(self, function: Function, call: Call) -> Item: ...

    @abstractmethod
    def operand_type(self, combiner: Located, value: Located) -> Type: ...

    @abstractmethod
    def call_library(self, file: str, name: str, arguments: Sequence[Located], span: Span) -> Item: ...

    def value(self, node: tree.Expression) -> Located:
        budget = self.budget
        budget.enter(node.span)
        try:
            item = self._evaluate(node)
        finally:
            budget.depth -= 1
        if type(item) in (tuple, Registers):
            budget.steps += count_parts(item, node.span) // 4
        self.builder.span = node.span
        return Located(item, node.span)

    def condition(self, node: tree.Expression) -> Operand:
        self.budget.steps += len(self.builder.variables) // 32  # a branch copies and merges them all
        value = self.value(node)
        if isinstance(value.item, Registers):
            hint = "on register arrays, use `where(mask, a, b)`, `&` and `|`; `thread.reduce_or(mask)` gives one bool"
            raise CompileError(f"expected bool, found {describe(value.item)}", value.span, hint=hint)
        return coerce_scalar(self.builder, value, BOOL)

    def type(self, node: tree.Expression) -> Type:
        if isinstance(node, tree.Tuple):
            parts = tuple(map(self.type, node.items))
            self.budget.steps += count_parts(parts, node.span) // 4
            return parts
        if isinstance(node, tree.Index):
            sizes = [
                constant_integer(self.builder, self.value(n), "the length of a register array") for n in node.indices
            ]
            return RegistersType(type_argument(self.value(node.base)), checked_shape(sizes, node.span))
        return type_argument(self.value(node))

    def lookup(self, name: tree.Name, member: str | None = None) -> Item | Mutable:
        found = self.scope.find(name.text)
        found = GLOBALS.get(name.text) if found is None else found
        if found is None:
            raise self._unknown(name.text, name.span, member)
        return found

    def _unknown(self, name: str, span: Span, member: str | None = None) -> CompileError:
        from reducegen.frontend.habits import unknown_name

        self.budget.steps += _STEPS_OF_A_SUGGESTION
        return unknown_name(name, span, {*GLOBALS, *MEMBERS, *(n for s in self.scope.chain() for n in s.names)}, member)

    def read(self, binding: Item | Mutable) -> Item:
        if isinstance(binding, Mutable):
            return assemble(binding.type, (self.builder.variables[variable] for variable in binding.variables))
        return binding

    def indexed(self, node: tree.Index) -> Item | Mutable:
        """What stands before the brackets. A register array is not read whole for the sake of one element."""
        named = self.lookup(node.base) if isinstance(node.base, tree.Name) else None
        if isinstance(named, Registers | Array) or (
            isinstance(named, Mutable) and isinstance(named.type, RegistersType)
        ):
            return named
        return self.value(node.base).item

    def address(self, array: Array, node: tree.Index) -> memory.Address:
        return memory.address(self.builder, array, [self.value(index) for index in node.indices], node.span)

    def mutable_part(self, whole: Mutable, node: tree.Index) -> Mutable:
        assert isinstance(whole.type, RegistersType)
        variables, shape = select(whole.variables, whole.type.shape, self._subscripts(node, whole.type.shape))
        return Mutable(RegistersType(whole.type.element, shape) if shape else whole.type.element, tuple(variables))

    def _subscripts(self, node: tree.Index, shape: Shape) -> list[int | range]:
        if len(node.indices) > len(shape):
            wanted = "one index" if len(shape) == 1 else f"at most {len(shape)} indices"
            raise CompileError(f"this register array takes {wanted}", node.span)
        return [self._subscript(index, size, node.span) for index, size in zip(node.indices, shape, strict=False)]

    def _subscript(self, node: tree.Expression, size: int, span: Span) -> int | range:
        def number(bound: tree.Expression) -> int:
            return constant_integer(self.builder, self.value(bound), "the index of a register array")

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

    def tuple_position(self, node: tree.Member, length: int) -> int:
        if not node.name.isdigit() or int(node.name) >= length:
            raise CompileError(
                f"a tuple of {length} has no part `.{node.name}`", node.span, hint="parts count from `.0`"
            )
        return int(node.name)

    def _evaluate(self, node: tree.Expression) -> Item:
        b = self.builder
        match node:
            case tree.Number():
                return Const.of(BOOL, node.value) if isinstance(node.value, bool) else Literal(node.value)
            case tree.Name():
                return self.read(self.lookup(node))
            case tree.Tuple():
                return tuple(self.value(item).item for item in node.items)
            case tree.Listing():
                return self._listing(node)
            case tree.Slice():
                raise CompileError("only a register array can be sliced", node.span, hint=_NO_SLICES)
            case tree.Operation(operator="&&" | "||", operands=(left, right)):
                arms = (lambda: [self.condition(right)], lambda: [FALSE if node.operator == "&&" else TRUE])
                first, second = arms if node.operator == "&&" else reversed(arms)
                return b.branch(self.condition(left), first, second)[0]
            case tree.Operation():
                return operators.operate(b, node.operator, [self.value(part) for part in node.operands], node.span)
            case tree.Conditional():
                return self._conditional(node)
            case tree.Member():
                return self._member(node)
            case tree.Index():
                return self._index(node)
            case tree.Text():
                raise CompileError("only `print` takes quoted text", node.span)
        return self._call(node)

    def _listing(self, node: tree.Listing) -> Item:
        checked_shape([len(node.items)], node.span)
        rows = [self.value(item) for item in node.items]
        inner = shape_of(rows[0].item)
        for row in rows:
            if shape_of(row.item) != inner:
                raise CompileError(f"expected {describe(rows[0].item)}, found {describe(row.item)}", row.span)
        shape = checked_shape((len(rows), *inner), node.span)
        values = [Located(item, row.span) for row in rows for item in spread(row, inner)]
        type = common_scalar(values, node.span)
        return Registers(tuple(coerce_scalar(self.builder, value, type) for value in values), shape)

    def _conditional(self, node: tree.Conditional) -> Item:
        b, condition = self.builder, self.condition(node.condition)
        if isinstance(condition, Const):
            return self.value(node.then if condition.bits else node.otherwise).item
        arms, values = (b.arm(), b.arm()), []
        for arm, expression in zip(arms, (node.then, node.otherwise), strict=True):
            with b.inside(arm):
                values.append(self.value(expression))
        if all(isinstance(value.item, Untyped) for value in values) and not (arms[0].ops or arms[1].ops):
            return lift(b, values, node.span, lambda chosen, other: b.select(condition, chosen, other))
        type, yields = common_type(values, node.span), []
        for arm, value in zip(arms, values, strict=True):
            with b.inside(arm):
                yields.append(flatten(coerce(b, value, type)))
        return assemble(type, iter(b.join(condition, *arms, list(zip(*yields, strict=True)))))

    def _index(self, node: tree.Index) -> Item:
        base = self.indexed(node)
        if isinstance(base, Mutable):
            return self.read(self.mutable_part(base, node))
        if isinstance(base, Registers):
            return stack(*select(base.elements, base.shape, self._subscripts(node, base.shape)), node.span)
        if not isinstance(base, Array):
            hint = "the parts of a tuple are `.0`, `.1` and so on" if isinstance(base, tuple) else None
            raise CompileError(f"cannot index {describe(base)}", node.span, hint=hint)
        return memory.gather(self.builder, self.address(base, node), node.span)

    def _member(self, node: tree.Member) -> Item:
        if isinstance(node.base, tree.Name):
            self.lookup(node.base, node.name)  # an unknown `warp` is best explained together with what follows it
        base = self.value(node.base).item
        if isinstance(base, tuple):
            return base[self.tuple_position(node, len(base))]
        if isinstance(base, Array) and node.name in _METHODS:
            return Builtin(node.name, base)
        if not isinstance(base, Builtin):
            hint = _ARRAY_MEMBERS if isinstance(base, Array) else None
            raise CompileError(f"{describe(base)} has no member `{node.name}`", node.span, hint=hint)
        name = f"{base.name}.{node.name}"
        if name not in MEMBERS:
            raise self._unknown(name, node.span)
        if name == "subgroup.size":
            return Const.of(I32, self.target.subgroup_size)
        if name in _HANDLERS:
            return Builtin(name)
        if self.block is None:
            raise CompileError(f"`{name}` has no value outside the body of a kernel", node.span)
        if base.name == "subgroup":
            return self.builder.coordinate("lane" if node.name == "lane" else "subgroup_id")
        return self._coordinate(base.name, AXES.index(node.name), self.block)

    def _coordinate(self, name: str, axis: int, block: tuple[int, int, int]) -> Operand:
        b = self.builder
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

    def _call(self, node: tree.Call) -> Item:
        callee = self.value(node.callee)
        name = callee.item.name if isinstance(callee.item, Builtin | Scalar) else ""
        if name == "print" and not (node.keywords or node.generics):
            return emit_print(
                self.builder, [a.text if isinstance(a, tree.Text) else self.value(a) for a in node.arguments], node.span
            )
        target = self._atomic_target(node) if name in ATOMICS else None
        if name == "fence" and node.arguments:
            hint = "call it as `fence(order=acq_rel, scope=grid)`"
            raise CompileError("`fence` takes only named arguments", node.arguments[0].span, hint=hint)
        positional = [
            Located((), a.span) if target and not at else self.value(a) for at, a in enumerate(node.arguments)
        ]
        keywords, words = {}, {}
        for keyword, argument in node.keywords:
            if keyword.text in keywords or keyword.text in words:
                raise CompileError(f"`{keyword.text}=` is given twice", keyword.span)
            if keyword.text in _WORDS.get(name, ()):
                words[keyword.text] = argument
            else:
                keywords[keyword.text] = self.value(argument)
        generics = [self.value(generic) for generic in node.generics]
        call = Call(self, name, node.span, positional, keywords, generics, words)
        self.builder.span = node.span
        return ATOMICS[name](call, target) if target else self._dispatch(callee, call)

    def _atomic_target(self, node: tree.Call) -> memory.Address:
        first = node.arguments[0] if node.arguments else None
        if isinstance(first, tree.Index) and isinstance(array := self.value(first.base).item, Array):
            return self.address(array, first)
        raise CompileError("an atomic takes an element of an array", node.span, hint="as in `atomic_add(x[i], 1)`")

    def apply(self, callee: Located, arguments: Sequence[Located], span: Span) -> Item:
        name = callee.item.name if isinstance(callee.item, Builtin | Scalar) else ""
        return self._dispatch(callee, Call(self, name, span, arguments, {}))

    def _dispatch(self, callee: Located, call: Call) -> Item:
        match item := callee.item:
            case Function():
                return self.call_function(item, call)
            case _ if call.generics and call.name not in ("load", *TAKE_A_SHAPE):
                raise CompileError(f"{describe(item)} takes nothing in `<...>`", call.generics[0].span)
            case Builtin(receiver=Array() as array):
                return _METHODS[call.name](call, array)
            case Scalar() as type:
                return on_each_element(lambda one: conversion(one, type), call)
            case Builtin() if item.name in INTRINSICS:
                return on_each_element(INTRINSICS[item.name], call)
            case Builtin() if item.name in _HANDLERS:
                return _HANDLERS[item.name](call)
        raise CompileError(f"cannot call {describe(item)}", callee.span, hint=_USAGES.get(call.name))
