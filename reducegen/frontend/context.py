"""The state of one translation, which every part of the front end is handed."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from reducegen.errors import CompileWarning, ErrorList, Span
from reducegen.frontend.budget import Budget
from reducegen.frontend.items import Item, Located, Mutable, Registers, Scope, assemble, count_parts
from reducegen.frontend.templates import Template
from reducegen.grammar import tree
from reducegen.ir.builder import Builder, Variable
from reducegen.ir.ops import FALSE, Array, Op, Operand
from reducegen.targets import Target

if TYPE_CHECKING:
    from reducegen.frontend.calls import Call


@dataclass(frozen=True, slots=True)
class Recursion:
    """Where the language nests in itself. A part comes back through these, and so imports no part above it."""

    expression: Callable[[Context, tree.Expression], Item]
    statement: Callable[[Context, tree.Statement], None]
    call: Callable[[Located, Call], Item]


@dataclass(slots=True)
class Frame:
    """The control state of a kernel's or a function's body."""

    skipping: Variable  # set by any exit: the statements that follow do not run
    leaving: Variable  # set by `break` and `return`: the loop ends
    returned: Variable
    result: Mutable | None
    loop_depth: int = 0
    exits: list[tree.Exit] = field(default_factory=list)

    @classmethod
    def new(cls, b: Builder, result: Mutable | None = None) -> Frame:
        return cls(b.variable(FALSE), b.variable(FALSE), b.variable(FALSE), result)

    @property
    def flags(self) -> tuple[Variable, ...]:
        return self.skipping, self.leaving, self.returned


@dataclass(slots=True)
class Context:
    recursion: Recursion
    target: Target
    library: Callable[[str], Scope]  # the functions of one of the math files
    builder: Builder
    scope: Scope
    frame: Frame
    block: tuple[int, int, int] | None = None  # known once the launch clauses are read
    is_block_known: bool = True  # not in an exported function that has no `block` clause
    lineinfo: bool = False  # whether each operation's span says through which calls it came
    shared: list[Array] = field(default_factory=list)
    budget: Budget = field(default_factory=Budget)
    errors: ErrorList = field(default_factory=ErrorList)
    warnings: list[CompileWarning] = field(default_factory=list)

    twin_ops: set[Op] = field(default_factory=set)  # which work out an f64 twin
    twins_of: dict[Op, list[Op]] = field(default_factory=dict)  # for each operation in f32, those of its twin
    rounded: set[Operand] = field(default_factory=set)  # the first values of `var`s that are f32 for want of a type

    callers: list[tree.Function] = field(default_factory=list)
    own_calls: int = 0  # of the callers: 1 where a function is checked by itself
    templates: dict[Hashable, Template | None] = field(default_factory=dict)

    open_loops: int = 0  # around this place, in the callers too; an unrolled one does not count
    trials: int = 0  # `for` loops that are being tried as loops, and would unroll to give a constant
    unrolled: set[tree.For] = field(default_factory=set)  # loops that have already turned out to need it

    def value(self, node: tree.Expression) -> Located:
        budget = self.budget
        budget.enter(node.span)
        try:
            item = self.recursion.expression(self, node)
        finally:
            budget.depth -= 1
        if type(item) in (tuple, Registers):
            budget.steps += count_parts(item, node.span) // 4
        self.builder.span = node.span
        return Located(item, node.span)

    def run(self, node: tree.Statement) -> None:
        self.builder.span = node.span
        self.builder.check_size()
        self.budget.enter(node.span)
        try:
            self.recursion.statement(self, node)
        finally:
            self.budget.depth -= 1

    def warn(self, message: str, span: Span, hint: str) -> None:
        self.warnings.append(CompileWarning(message, span, hint=hint))

    def read(self, binding: Item | Mutable) -> Item:
        if isinstance(binding, Mutable):
            return assemble(binding.type, (self.builder.variables[variable] for variable in binding.variables))
        return binding

    @contextmanager
    def nested_scope(self, scope: Scope | None = None) -> Iterator[None]:
        outer = self.scope
        self.scope = scope or Scope(outer)
        try:
            yield
        finally:
            self.scope = outer
