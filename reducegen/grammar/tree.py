"""The syntax tree."""

from __future__ import annotations

from dataclasses import dataclass, fields
from typing import Literal

from reducegen.errors import Span


@dataclass(frozen=True, slots=True, eq=False)
class Node:
    span: Span


@dataclass(frozen=True, slots=True, eq=False)
class Name(Node):
    text: str


@dataclass(frozen=True, slots=True, eq=False)
class Number(Node):
    value: bool | int | float


@dataclass(frozen=True, slots=True, eq=False)
class Text(Node):
    """A quoted label, which only `print` and `assert` take."""

    text: str


@dataclass(frozen=True, slots=True, eq=False)
class Operation(Node):
    """A unary or a binary operator."""

    operator: str
    operands: tuple[Expression, ...]


@dataclass(frozen=True, slots=True, eq=False)
class Conditional(Node):
    condition: Expression
    then: Expression
    otherwise: Expression


@dataclass(frozen=True, slots=True, eq=False)
class Tuple(Node):
    """A tuple of values, of types or of patterns."""

    items: tuple[Expression, ...]


@dataclass(frozen=True, slots=True, eq=False)
class Listing(Node):
    """`[a, b, c]`: a register array."""

    items: tuple[Expression, ...]


@dataclass(frozen=True, slots=True, eq=False)
class Member(Node):
    base: Expression
    name: str


@dataclass(frozen=True, slots=True, eq=False)
class Index(Node):
    """`x[i, j]`, or the array type `f32[rows, cols]`."""

    base: Expression
    indices: tuple[Expression, ...]


@dataclass(frozen=True, slots=True, eq=False)
class Slice(Node):
    """`start:stop:step`, between the brackets of an `Index`."""

    bounds: tuple[Expression | None, ...]


@dataclass(frozen=True, slots=True, eq=False)
class Call(Node):
    callee: Expression
    generics: tuple[Expression, ...]
    arguments: tuple[Expression, ...]
    keywords: tuple[tuple[Name, Expression], ...]


Expression = Name | Number | Text | Operation | Conditional | Tuple | Listing | Member | Index | Slice | Call


@dataclass(frozen=True, slots=True, eq=False)
class Declare(Node):
    keyword: Literal["let", "var", "const", "shared"]
    pattern: Expression
    type: Expression | None
    value: Expression | None


@dataclass(frozen=True, slots=True, eq=False)
class Assign(Node):
    target: Expression
    operator: str  # empty for a plain `=`
    value: Expression


@dataclass(frozen=True, slots=True, eq=False)
class Evaluate(Node):
    expression: Expression


@dataclass(frozen=True, slots=True, eq=False)
class Body(Node):
    statements: tuple[Statement, ...]


@dataclass(frozen=True, slots=True, eq=False)
class If(Node):
    condition: Expression
    then: Body
    otherwise: Body | If | None


@dataclass(frozen=True, slots=True, eq=False)
class For(Node):
    variable: Name
    range: Expression
    body: Body


@dataclass(frozen=True, slots=True, eq=False)
class While(Node):
    condition: Expression
    body: Body


@dataclass(frozen=True, slots=True, eq=False)
class Exit(Node):
    keyword: Literal["break", "continue", "return"]
    value: Expression | None = None


Statement = Declare | Assign | Evaluate | Body | If | For | While | Exit


@dataclass(frozen=True, slots=True, eq=False)
class Generic(Node):
    """A type parameter, or with a `type` a constant one."""

    name: str
    type: Name | None
    default: Expression | None


@dataclass(frozen=True, slots=True, eq=False)
class Parameter(Node):
    name: str
    access: Literal["in", "out", "inout"]
    type: Expression


@dataclass(frozen=True, slots=True, eq=False)
class Clause(Node):
    name: str
    arguments: tuple[Expression, ...]


@dataclass(frozen=True, slots=True, eq=False)
class Definition(Node):
    name: str
    generics: tuple[Generic, ...]
    parameters: tuple[Parameter, ...]
    body: Body


@dataclass(frozen=True, slots=True, eq=False)
class Kernel(Definition):
    clauses: tuple[Clause, ...]


@dataclass(frozen=True, slots=True, eq=False)
class Function(Definition):
    result: Expression | None
    is_exported: bool = False
    clauses: tuple[Clause, ...] = ()


@dataclass(frozen=True, slots=True, eq=False)
class Import(Node):
    path: str


Item = Kernel | Function | Declare | Import


def descendants(node: Node) -> list[Node]:
    """A node and everything under it."""
    found: list[Node] = []
    pending: list[object] = [node]
    while pending:
        item = pending.pop()
        if isinstance(item, Node):
            found.append(item)
            pending += [getattr(item, field.name) for field in fields(item)]
        elif isinstance(item, tuple):
            pending += item
    return found
