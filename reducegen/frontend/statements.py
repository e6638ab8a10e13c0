"""Translates statements.

The IR has no jumps. `break`, `continue` and `return` set flags, and what follows them runs under an `if` on the flags.
"""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial

from reducegen import limits
from reducegen.errors import CompileError, ErrorList, LimitError, Span
from reducegen.frontend import memory, operators
from reducegen.frontend.calls import type_argument
from reducegen.frontend.coercion import NotConstant, coerce, constant_integer, settle, type_of
from reducegen.frontend.expressions import Expressions
from reducegen.frontend.items import (
    Broken,
    Item,
    Located,
    Mutable,
    Pending,
    Registers,
    RegistersType,
    Scope,
    assemble,
    describe,
    flatten,
    scalars_in,
)
from reducegen.frontend.registers import spread, stack
from reducegen.grammar import tree
from reducegen.ir.builder import Variable
from reducegen.ir.ops import FALSE, TRUE, Array, Const, Operand, Value
from reducegen.ir.types import BOOL, I64


@dataclass(slots=True)
class Frame:
    """The control state of a kernel's or a function's body."""

    skipping: Variable  # set by any exit: the statements that follow do not run
    leaving: Variable  # set by `break` and `return`: the loop ends
    returned: Variable
    result: Mutable | None
    loop_depth: int = 0
    exits: list[tree.Exit] = field(default_factory=list)

    @property
    def flags(self) -> tuple[Variable, ...]:
        return self.skipping, self.leaving, self.returned


class Statements(Expressions):
    frame: Frame
    shared: list[Array]
    errors: ErrorList
    callers: list[tree.Function]
    own_calls = 0  # of the callers: 1 where a function is checked by itself
    trials = 0  # `for` loops that are being tried as loops, and would unroll to give a constant

    @abstractmethod
    def for_loop(self, node: tree.For) -> None: ...

    @abstractmethod
    def while_loop(self, node: tree.While) -> None: ...

    @contextmanager
    def nested_scope(self, scope: Scope | None = None) -> Iterator[None]:
        outer, variables = self.scope, self.builder.variables
        count = len(variables)
        self.scope = scope or Scope(outer)
        try:
            yield
        finally:
            self.scope = outer
            while len(variables) > count:
                variables.popitem()

    def new_frame(self, result: Mutable | None = None) -> Frame:
        b = self.builder
        return Frame(b.variable(FALSE), b.variable(FALSE), b.variable(FALSE), result)

    def run_body(self, body: tree.Body) -> None:
        with self.nested_scope():
            self._run_in_order(body.statements)

    def _run_in_order(self, statements: Sequence[tree.Statement]) -> None:
        for position, statement in enumerate(statements):
            known_exits = len(self.frame.exits)
            try:
                self._run(statement)
            except CompileError as error:
                self._go_on_after(error)
                if isinstance(statement, tree.Declare):
                    self.scope.names.update(dict.fromkeys(roots(statement.pattern), Broken(error)))
            if self.builder.variables[self.frame.skipping] != FALSE:
                if rest := statements[position + 1 :]:
                    exits = self.frame.exits[known_exits:]
                    self.budget.enter(statement.span)
                    try:
                        self.unless_skipping(partial(self._run_in_order, rest), statement.span, exits)
                    finally:
                        self.budget.depth -= 1
                return

    def _go_on_after(self, error: CompileError) -> None:
        """An error in a called function belongs to the statement that calls it."""
        if len(self.callers) > self.own_calls or (isinstance(error, NotConstant) and self.trials):
            raise error
        self.errors.add(error)

    def _test(self, node: tree.Expression) -> Operand:
        """A condition. If it is wrong, what it guards is still checked."""
        try:
            return self.condition(node)
        except CompileError as error:
            self._go_on_after(error)
            return Value(BOOL)

    def unless_skipping(self, run: Callable[[], None], span: Span, exits: Sequence[tree.Exit]) -> None:
        def still_running() -> None:
            self.builder.variables.update(dict.fromkeys(self.frame.flags, FALSE))
            run()

        b = self.builder
        b.span = span
        self.budget.steps += 1 if isinstance(b.variables[self.frame.skipping], Const) else len(b.variables) // 32
        b.branch(b.not_(b.variables[self.frame.skipping]), still_running, exits=[exit.span for exit in exits])

    def _run(self, node: tree.Statement) -> None:
        self.builder.span = node.span
        self.builder.check_size()
        self.budget.enter(node.span)
        try:
            self._translate(node)
        finally:
            self.budget.depth -= 1

    def _translate(self, node: tree.Statement) -> None:
        match node:
            case tree.Declare():
                self.declare(node)
            case tree.Assign():
                self._assign(node)
            case tree.Evaluate(expression=tree.Call()):
                self.value(node.expression)
            case tree.Evaluate():
                self.value(node.expression)
                raise CompileError("this statement does nothing", node.span, hint="a call needs its `()`")
            case tree.Body():
                self.run_body(node)
            case tree.If(otherwise=otherwise):
                self.builder.branch(
                    self._test(node.condition),
                    lambda: self.run_body(node.then),
                    lambda: self._run(otherwise) if otherwise else None,
                )
            case tree.For():
                self.for_loop(node)
            case tree.While():
                self.while_loop(node)
            case tree.Exit():
                self._exit(node)

    def _exit(self, node: tree.Exit) -> None:
        frame = self.frame
        if node.keyword != "return" and not frame.loop_depth:
            raise CompileError(f"`{node.keyword}` is outside any loop", node.span)
        if node.value and not frame.result:
            hint = "a kernel writes to `out` arrays; a function declares its result with `-> type`"
            raise CompileError("nothing can be returned from here", node.value.span, hint=hint)
        if node.keyword == "return" and frame.result:
            if not node.value:
                raise CompileError(f"this function must return {frame.result.type}", node.span)
            values = flatten(coerce(self.builder, self.value(node.value), frame.result.type))
            self.builder.variables.update(zip(frame.result.variables, values, strict=True))
        raised = frame.flags[: ("continue", "break", "return").index(node.keyword) + 1]
        self.builder.variables.update(dict.fromkeys(raised, TRUE))
        frame.exits.append(node)

    # Declarations

    def declare(self, node: tree.Declare) -> None:
        if node.keyword == "shared":
            value = Located(self._shared_array(node), node.span)
        elif node.value is None:
            if node.type is None:
                raise CompileError("a `var` needs a type or a value", node.span)
            type = self.type(node.type)
            value = Located(assemble(type, (Const(scalar, 0) for scalar in scalars_in(type))), node.span)
        else:
            value = self.value(node.value)
            if node.type:
                value = Located(coerce(self.builder, value, self.type(node.type)), value.span)
        self._bind(node.pattern, value, node.keyword)

    def _bind(self, pattern: tree.Expression, value: Located, keyword: str) -> None:
        if isinstance(pattern, tree.Tuple):
            for inner, part in zip(pattern.items, _parts(value, len(pattern.items)), strict=True):
                self._bind(inner, part, keyword)
            return
        assert isinstance(pattern, tree.Name)
        b, item = self.builder, self._without_pending(value)
        if item == ():
            raise CompileError("this call gives no value", value.span)
        if keyword == "const" and (varying := [part for part in _leaves(item) if isinstance(part, Value)]):
            raise NotConstant(f"`{pattern.text}`", value.span, varying)
        if keyword == "var":
            variables = tuple(b.variable(b.opaque(operand)) for operand in flatten(settle(b, value)))
            self.scope.names[pattern.text] = Mutable(type_of(value), variables)
        elif pattern.text != "_":
            self.scope.names[pattern.text] = item

    def _without_pending(self, value: Located) -> Item:
        """A name keeps a plain literal untyped, but anything else is worked out once, here."""
        if isinstance(value.item, tuple):
            return tuple(self._without_pending(Located(part, value.span)) for part in value.item)
        is_pending = any(isinstance(leaf, Pending) for leaf in _leaves(value.item))
        return settle(self.builder, value) if is_pending else value.item

    def _shared_array(self, node: tree.Declare) -> Array:
        assert isinstance(node.pattern, tree.Name)
        if not isinstance(node.type, tree.Index):
            raise CompileError("`shared` declares an array", node.span, hint="as in `shared tile: f32[32, 33];`")
        shape = [
            constant_integer(self.builder, self.value(size), "a shared array's size") for size in node.type.indices
        ]
        if min(shape) < 1:
            raise CompileError("a shared array's sizes must be positive", node.type.span)
        element = type_argument(self.value(node.type.base))
        if len(shape) > limits.AXES:
            raise LimitError(f"an array has at most {limits.AXES} axes", node.type.span)
        if (size := math.prod(shape) * element.bytes) > self.target.shared_bytes:
            room = f"{self.target.name} has {self.target.shared_bytes}"
            raise CompileError(f"`{node.pattern.text}` needs {size} bytes of shared memory, but {room}", node.span)
        self.shared.append(Array(node.pattern.text, element, tuple(Const(I64, n) for n in shape), "shared", node.span))
        return self.shared[-1]

    # Assignment

    def _assign(self, node: tree.Assign) -> None:
        if isinstance(node.target, tree.Tuple) and not node.operator:
            parts = _parts(self.value(node.value), len(node.target.items))
            for target, part in zip(node.target.items, parts, strict=True):
                self._write(self._place(target), part, target.span)
            return
        b, place, value = self.builder, self._place(node.target), self.value(node.value)
        if node.operator:
            old = self.read(place) if isinstance(place, Mutable) else memory.gather(b, place, node.target.span)
            operands = [Located(old, node.target.span), value]
            value = Located(operators.operate(b, node.operator, operands, node.span), node.span)
        self._write(place, value, node.target.span)

    def _write(self, place: Mutable | memory.Address, value: Located, span: Span) -> None:
        b = self.builder
        b.span = span
        if isinstance(place, Mutable):
            if isinstance(place.type, RegistersType) and isinstance(value.item, Registers):
                value = Located(stack(spread(value, place.type.shape), place.type.shape, span), value.span)
            operands = [b.opaque(operand) for operand in flatten(coerce(b, value, place.type))]
            b.variables.update(zip(place.variables, operands, strict=True))
        else:
            memory.assign(b, place, value, span)

    def _place(self, node: tree.Expression) -> Mutable | memory.Address:
        if isinstance(node, tree.Name):
            if isinstance(binding := self.lookup(node), Mutable):
                return binding
            hint = (
                f"write to an element, as in `{node.text}[i]`"
                if isinstance(binding, Array)
                else "declare it with `var`"
            )
            raise CompileError(f"cannot assign to `{node.text}`", node.span, hint=hint)
        if isinstance(node, tree.Index) and isinstance(array := self.indexed(node), Array):
            memory.require_writable(array, node.span)
            return self.address(array, node)
        if isinstance(node, tree.Index | tree.Member) and isinstance(whole := self._place(node.base), Mutable):
            if isinstance(node, tree.Index) and isinstance(whole.type, RegistersType):
                return self.mutable_part(whole, node)
            if isinstance(node, tree.Member) and isinstance(whole.type, tuple):
                position = self.tuple_position(node, len(whole.type))
                start, end = (len(scalars_in(whole.type[:stop])) for stop in (position, position + 1))
                return Mutable(whole.type[position], whole.variables[start:end])
        raise CompileError("cannot assign to this", node.span)


def roots(target: tree.Expression) -> list[str]:
    """The names that a declaration or an assignment sets."""
    if isinstance(target, tree.Tuple):
        return [name for item in target.items for name in roots(item)]
    if isinstance(target, tree.Index | tree.Member):
        return roots(target.base)
    return [target.text] if isinstance(target, tree.Name) else []


def _parts(value: Located, count: int) -> list[Located]:
    if not isinstance(value.item, tuple) or len(value.item) != count:
        raise CompileError(f"expected a tuple of {count}, found {describe(value.item)}", value.span)
    return [Located(part, value.span) for part in value.item]


def _leaves(item: Item) -> Sequence[Item]:
    if isinstance(item, tuple):
        return [leaf for part in item for leaf in _leaves(part)]
    return item.elements if isinstance(item, Registers) else [item]
