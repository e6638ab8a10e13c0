"""Makes records from the grammar's rules as the parser reduces them, so that no parse tree is ever held.

Each method is named after a rule or alias in `ptx.lark`, and takes the list of that rule's children.
"""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, NamedTuple

from reducegen.ptx.constants import Constant, as_integer, as_operand, fold_chain, fold_unary, read_integer
from reducegen.ptx.operands import (
    Address,
    ArrayElement,
    Coordinates,
    Displaced,
    FloatBits,
    Integer,
    Minus,
    Name,
    Negated,
    Operand,
    OperandList,
    Pair,
    Vector,
)
from reducegen.ptx.program import Directive, Function, Instruction, Label, Variable
from reducegen.ptx.scanner import Lexeme, MalformedError
from reducegen.ptx.scopes import Scope, flatten

Children = list[Any]

_TYPE = re.compile(r"(?:[bsuf]|bf|tf)(8|16|32|64|128)(x2)?|pred|texref|samplerref|surfref")
_LANES = {"v2": 2, "v4": 4, "v8": 8}
_TARGET = re.compile(r"(?:sm|compute)_(\d{2,3})([af]?)")
_VERSION = re.compile(r"(\d{1,3})\.(\d{1,3})")


@dataclass(frozen=True, slots=True)
class Definition:
    """A function that still lacks its marks, and the lines of the braces between which they lie."""

    function: Function
    first_line: int
    last_line: int


class Alias(NamedTuple):
    name: str
    function: str


class Target(NamedTuple):
    number: int
    name: str
    line: int


class Outline(NamedTuple):
    version: tuple[int, int]
    version_line: int
    target: Target
    items: list[Definition | Alias | tuple[Variable, ...]]


class _Storage(NamedTuple):
    space: str
    type: str
    element_size: int | None
    align: int | None


class _Declarator(NamedTuple):
    name: Lexeme
    extents: list[int | None]
    register_count: int | None


# Sharing the records that repeat is what keeps a large module small.
_shared_name = lru_cache(maxsize=1 << 14)(Name)
_shared_integer = lru_cache(maxsize=1 << 10)(Integer)


@lru_cache(maxsize=1 << 10)
def _split_opcode(spelling: str) -> tuple[str, tuple[str, ...]]:
    opcode, *modifiers = spelling.split(".")
    return opcode, tuple(modifiers)


@lru_cache(maxsize=1 << 14)
def _plain_operand(text: str) -> Operand:
    """Reads one match of the grammar's `PLAIN_OPERAND`."""
    text = text.strip()
    if text[0] == "[":
        base, _, offset = text[1:-1].partition("+")
        return Address(_shared_name(base).name, int(offset or 0))
    if "|" in text:
        return Pair(*map(_shared_name, text.split("|")))
    if text[0] in "%$":
        return _shared_name(text)
    return FloatBits(int(text[2:], 16), 32) if text.startswith("0f") else Integer(int(text))


def _undotted(lexeme: Lexeme) -> str:
    if "." in lexeme.text:
        raise MalformedError("a name cannot hold a dot", lexeme)
    return lexeme.text


def _variable(storage: _Storage, declarator: _Declarator) -> Variable:
    name, extents, count = declarator
    size = storage.element_size
    for extent in extents:
        size = None if size is None or extent is None else size * extent
        if size is not None and size >> 64:
            raise MalformedError("this array is larger than the address space", name)
    return Variable(storage.space, storage.type, _undotted(name), size, storage.align, name.line, count)


class Builder:
    def unkept(self, children: Children) -> None:
        return None

    def first(self, children: Children) -> Any:
        return children[0]

    def second(self, children: Children) -> Any:
        return children[1]

    def empty_list(self, children: Children) -> Children:
        return []

    def one_item_list(self, children: Children) -> Children:
        return [children[0]]

    def append(self, children: Children) -> Any:
        children[0].append(children[1])
        return children[0]

    # The module

    def start(self, children: Children) -> Outline:
        (version, line), target, items = children
        return Outline(version, line, target, items)

    def version(self, children: Children) -> tuple[tuple[int, int], int]:
        number = _VERSION.fullmatch(children[0].text)
        if number is None:
            raise MalformedError("a PTX version looks like `8.0`", children[0])
        return (int(number[1]), int(number[2])), children[0].line

    def targets(self, children: list[Target]) -> Target:
        return max(children)

    def target(self, children: list[Lexeme]) -> Target:
        for word in children:
            if name := _TARGET.fullmatch(word.text):
                return Target(int(name[1]), f"sm_{name[1]}{name[2]}", word.line)
        raise MalformedError("`.target` names no architecture such as `sm_80`", children[0])

    def alias(self, children: Children) -> Alias:
        return Alias(children[0].text, children[1].text)

    # Functions

    def definition(self, children: Children) -> Definition:
        heading, scope = children
        variables, body = flatten(scope, heading.parameters + heading.results)
        function = replace(heading, variables=tuple(variables), body=tuple(body))
        return Definition(function, scope.first_line, scope.last_line)

    def heading(self, children: Children) -> Function:
        _, keyword, _, results, name, parameters, directives = children
        is_kernel = keyword.text == ".entry"
        return Function(
            _undotted(name), is_kernel, name.line, tuple(directives), (), (), parameters or (), results or ()
        )

    def parameters(self, children: list[Variable]) -> tuple[Variable, ...]:
        return tuple(children)

    def directive(self, children: list[Lexeme]) -> Directive:
        return Directive(children[0].text[1:], tuple(int(read_integer(number)) for number in children[1:]))

    def scope(self, children: Children) -> Scope:
        opening, items, closing = children
        return Scope(items, opening.line, closing.line)

    def label(self, children: list[Lexeme]) -> Label:
        return Label(_undotted(children[0]), children[0].line)

    # Variables

    def declaration(self, children: Children) -> tuple[Variable, ...]:
        return tuple(_variable(children[0], declarator) for declarator in children[1:])

    def declared_one(self, children: Children) -> Variable:
        return _variable(*children)

    def storage(self, children: Children) -> _Storage:
        space, *qualifiers = children
        element, lanes, align = None, 1, None
        for qualifier in qualifiers:
            if isinstance(qualifier, int):
                align = int(qualifier)
            elif qualifier is not None:
                if qualifier.text == ".ptr":
                    break  # What follows describes the memory pointed to.
                lanes = _LANES.get(qualifier.text[1:], lanes)
                element = _TYPE.fullmatch(qualifier.text[1:]) or element
        if element is None:
            raise MalformedError("this declaration has no type such as `.b32`", space)
        size = int(element[1]) // 8 * (2 if element[2] else 1) * lanes if element[1] else None
        return _Storage(space.text[1:], element[0], size, align or size)

    def declarator(self, children: Children) -> _Declarator:
        return _Declarator(children[0], [extent[0] for extent in children[1:] if extent is not None], None)

    def numbered_declarator(self, children: Children) -> _Declarator:
        return _Declarator(children[0], [], int(read_integer(children[1])))

    def extent(self, children: Children) -> tuple[int | None]:
        return (children[0] and read_integer(children[0]),)

    # Instructions

    def instruction(self, children: Children) -> Instruction:
        guard, name, spaced, operands = children
        if not name.text[0].isalpha():
            raise MalformedError("expected an opcode, or `:` after a label", name)
        opcode, modifiers = _split_opcode(name.text + spaced if spaced else name.text)
        if opcode == "call" and operands:
            # The grammar reads a lone `(1)` as a constant in brackets.
            operands = [OperandList((each,)) if isinstance(each, Integer | FloatBits) else each for each in operands]
        return Instruction(opcode, modifiers, tuple(operands or ()), guard, name.line)

    def plain_instruction(self, children: Children) -> Instruction:
        guard, whole = children
        spelling, operands = whole.text[:-1].split(maxsplit=1)
        opcode, modifiers = _split_opcode(spelling)
        return Instruction(opcode, modifiers, tuple(map(_plain_operand, operands.split(","))), guard, whole.line)

    def guard(self, children: list[Lexeme]) -> tuple[str, bool]:
        return _shared_name(children[0].text).name, False

    def negated_guard(self, children: list[Lexeme]) -> tuple[str, bool]:
        return _shared_name(children[0].text).name, True

    def spaced_modifiers(self, children: list[Lexeme]) -> str:
        return "".join(modifier.text for modifier in children)

    def name(self, children: list[Lexeme]) -> Name:
        return _shared_name(children[0].text if len(children) == 1 else children[0].text + children[1].text)

    def immediate(self, children: list[Constant]) -> Integer | FloatBits:
        value = children[0]
        return _shared_integer(int(value)) if isinstance(value, int) else as_operand(value)

    def negated(self, children: list[Lexeme]) -> Negated:
        return Negated(children[0].text)

    def minus(self, children: list[Lexeme]) -> Minus:
        return Minus(children[0].text)

    def displaced(self, children: Children) -> Displaced:
        return Displaced(children[0].text, int(as_integer(children[1])))

    def pair(self, children: Children) -> Pair:
        first, second = children
        return Pair(first if isinstance(first, Vector) else _shared_name(first.text), _shared_name(second.text))

    def array_element(self, children: Children) -> ArrayElement:
        array, index = children
        return ArrayElement(array.text, index.base, index.offset)

    def coordinates(self, children: Children) -> Coordinates:
        return Coordinates(children[0].text, tuple(children[1:]))

    def short_operand_list(self, children: list[Lexeme]) -> OperandList:
        return OperandList(tuple(_shared_name(name.text) for name in children))

    def operand_list(self, children: list[Operand]) -> OperandList:
        return OperandList(tuple(children))

    def address(self, children: Children) -> Address:
        offset = int(as_integer(children[1])) if len(children) > 1 else 0
        return Address(_shared_name(children[0].text).name, offset)

    def absolute_address(self, children: list[Constant]) -> Address:
        return Address(None, int(as_integer(children[0])))

    def vector(self, children: list[Operand]) -> Vector:
        return Vector(tuple(children))

    # Constants

    def integer(self, children: list[Lexeme]) -> int:
        return read_integer(children[0])

    def decimal(self, children: list[Lexeme]) -> float:
        return float(children[0].text)

    def hex_float(self, children: list[Lexeme]) -> FloatBits:
        digits = children[0].text[2:]
        return FloatBits(int(digits, 16), 4 * len(digits))

    def warp_size(self, children: Children) -> int:
        return 32

    def operator(self, children: list[Lexeme]) -> Lexeme:
        return children[0]

    def unary(self, children: Children) -> Constant:
        return fold_unary(*children)

    def chain(self, children: Children) -> Constant:
        return fold_chain(children[::2], children[1::2])

    def choice(self, children: list[Constant]) -> Constant:
        return children[1] if as_integer(children[0]) else children[2]
