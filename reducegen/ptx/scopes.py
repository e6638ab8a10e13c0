"""Flattens a function's nested scopes without letting two names fall together.

Inline assembly repeats its labels, and may declare a register that hides an outer one, or that had another type in an
earlier scope. Such names get a prefix that no PTX name can have. All others stay as they are written.
"""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from string import digits

from reducegen.ptx.operands import (
    Address,
    ArrayElement,
    Coordinates,
    Displaced,
    Minus,
    Name,
    Negated,
    Operand,
    OperandList,
    Pair,
    Vector,
)
from reducegen.ptx.program import Instruction, Label, Variable


@dataclass(frozen=True, slots=True)
class Scope:
    items: list[Instruction | Label | tuple[Variable, ...] | Scope]
    first_line: int
    last_line: int


def flatten(scope: Scope, parameters: tuple[Variable, ...]) -> tuple[list[Variable], list[Instruction | Label]]:
    flattener = _Flattener()
    flattener.visit(scope, {parameter.name.rstrip(digits) for parameter in parameters})
    return flattener.variables, flattener.body


@dataclass(slots=True)
class _Renaming:
    """The names that one scope has had to change."""

    prefix: str
    names: set[str] = field(default_factory=set)
    counts: dict[str, int] = field(default_factory=dict)

    def covers(self, name: str) -> bool:
        stem = name.rstrip(digits)
        number = name[len(stem) :]
        return name in self.names or (0 < len(number) <= 20 and int(number) < self.counts.get(stem, 0))


class _Flattener:
    def __init__(self) -> None:
        self.variables: list[Variable] = []
        self.body: list[Instruction | Label] = []
        self._scopes_seen = 0
        self._labels: set[str] = set()
        self._shapes: dict[str, tuple[str, str, int | None]] = {}
        # Names are compared without their last digits, since `%r<9>` declares `%r1`.
        self._outer_stems: list[set[str]] = []
        self._renamings: list[_Renaming] = []

    def visit(self, scope: Scope, stems: set[str]) -> None:
        renaming = _Renaming(f"scope{self._scopes_seen}:")
        self._scopes_seen += 1
        outer_renamings = len(self._renamings)
        # A label holds throughout its scope, a variable only from its declaration on.
        labels = {item.name for item in scope.items if isinstance(item, Label)}
        renaming.names = labels & self._labels
        self._labels |= labels
        for item in scope.items:
            if len(self._renamings) == outer_renamings and (renaming.names or renaming.counts):
                self._renamings.append(renaming)
            if isinstance(item, Instruction):
                self.body.append(self._instruction(item) if self._renamings else item)
            elif isinstance(item, Label):
                self.body.append(Label(self._name(item.name), item.line))
            elif isinstance(item, Scope):
                self._outer_stems.append(stems)
                self.visit(item, set())
                self._outer_stems.pop()
            else:
                self.variables += [self._declare(variable, stems, renaming) for variable in item]
        del self._renamings[outer_renamings:]

    def _declare(self, variable: Variable, stems: set[str], renaming: _Renaming) -> Variable:
        stem = variable.name.rstrip(digits)
        stems.add(stem)
        shape = variable.space, variable.type, variable.size
        differs_from_a_sibling = self._shapes.setdefault(variable.name, shape) != shape and self._outer_stems
        if not (differs_from_a_sibling or any(stem in outer for outer in self._outer_stems)):
            return variable
        if variable.count is None:
            renaming.names.add(variable.name)
        else:
            renaming.counts[variable.name] = variable.count
        return replace(variable, name=renaming.prefix + variable.name)

    def _name(self, name: str) -> str:
        declared = name.partition(".")[0]
        return next((each.prefix + name for each in reversed(self._renamings) if each.covers(declared)), name)

    def _instruction(self, instruction: Instruction) -> Instruction:
        guard = instruction.guard and (self._name(instruction.guard[0]), instruction.guard[1])
        return replace(instruction, guard=guard, operands=self._operands(instruction.operands))

    def _operands(self, operands: tuple[Operand, ...]) -> tuple[Operand, ...]:
        return tuple(map(self._operand, operands))

    def _operand(self, operand: Operand) -> Operand:
        match operand:
            case Name(name) | Negated(name) | Minus(name):
                return replace(operand, name=self._name(name))
            case Address(str(base)) | Displaced(base):
                return replace(operand, base=self._name(base))
            case ArrayElement(array, index, offset):
                return ArrayElement(self._name(array), index and self._name(index), offset)
            case Vector(elements) | OperandList(elements):
                return replace(operand, elements=self._operands(elements))
            case Coordinates(handle, elements):
                return Coordinates(self._name(handle), self._operands(elements))
            case Pair(Name(first), Name(second)):
                return Pair(Name(self._name(first)), Name(self._name(second)))
            case Pair(Vector(elements), Name(second)):
                return Pair(Vector(self._operands(elements)), Name(self._name(second)))
        return operand
