"""A parsed PTX module. Directives, state spaces, types and modifiers are spelt without their dots."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property

from reducegen.errors import Source
from reducegen.ptx.operands import Name, Operand


@dataclass(frozen=True, slots=True)
class Instruction:
    """One instruction. Modifiers keep their written order, which ptxas leaves largely free."""

    opcode: str
    modifiers: tuple[str, ...]
    operands: tuple[Operand, ...]
    guard: tuple[str, bool] | None  # the predicate, and whether it is negated
    line: int

    @property
    def name(self) -> str:
        return ".".join((self.opcode, *self.modifiers))


@dataclass(frozen=True, slots=True)
class Label:
    name: str
    line: int


@dataclass(frozen=True, slots=True)
class Comment:
    """A `// reducegen ...` mark. The text starts at `reducegen`."""

    text: str
    line: int


Statement = Instruction | Label | Comment


@dataclass(frozen=True, slots=True)
class Variable:
    """A variable, parameter or register. `.reg .b32 %r<9>` has the name `%r` and the count 9."""

    space: str
    type: str
    name: str
    size: int | None  # in bytes; None for `name[]`, predicates and opaque types
    align: int | None  # as declared, else that of one element
    line: int
    count: int | None = None


@dataclass(frozen=True, slots=True)
class Directive:
    """A function's setting, such as `.reqntid 128, 1, 1`."""

    name: str
    values: tuple[int, ...]


@dataclass(frozen=True)
class Function:
    """A kernel or `.func` with a body.

    Nested scopes are flattened in text order. An inner name that could then be taken for another is given a
    prefix, as in `scope3:%r1`, both where it is declared and where it is used.
    """

    name: str
    is_kernel: bool
    line: int
    directives: tuple[Directive, ...]
    variables: tuple[Variable, ...]
    body: tuple[Statement, ...] = field(repr=False)
    parameters: tuple[Variable, ...] = ()
    results: tuple[Variable, ...] = ()

    @property
    def instructions(self) -> list[Instruction]:
        return [statement for statement in self.body if isinstance(statement, Instruction)]

    @cached_property
    def calls(self) -> list[tuple[str, ...]]:
        """The names in each distinct `call`, apart from its arguments and results."""
        calls = (instruction.operands for instruction in self.instructions if instruction.opcode == "call")
        return list(dict.fromkeys(tuple(each.name for each in call if isinstance(each, Name)) for call in calls))


@dataclass(frozen=True, slots=True)
class PtxModule:
    source: Source
    version: tuple[int, int]
    target: str
    functions: tuple[Function, ...]
    variables: tuple[Variable, ...]
    aliases: tuple[tuple[str, str], ...] = ()  # each `.alias`, and the function that it stands for
    version_line: int = 1
    target_line: int = 1
    _callable: dict[str, Function] = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        by_name = {function.name: function for function in self.functions if not function.is_kernel}
        by_name |= {alias: by_name[name] for alias, name in self.aliases if name in by_name}
        object.__setattr__(self, "_callable", by_name)

    def undefined_callees(self, callers: list[Function]) -> list[str]:
        direct = (names[0] for caller in callers for names in caller.calls if len(names) == 1)
        return [name for name in dict.fromkeys(direct) if name not in self._callable]

    def reachable(self, function: Function) -> list[Function]:
        """The function, then every defined `.func` that it calls, directly or not.

        A call through a pointer counts as reaching them all.
        """
        found = [function]
        seen = {function.name}
        for caller in found:
            for names in caller.calls:
                # Only an indirect call has a second name: its prototype, or its list of targets.
                if len(names) != 1:
                    return found + [other for other in self.functions if not (other.is_kernel or other.name in seen)]
                callee = self._callable.get(names[0])
                if callee is not None and callee.name not in seen:
                    seen.add(callee.name)
                    found.append(callee)
        return found
