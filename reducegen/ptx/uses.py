"""The names that an instruction reads and writes."""

from __future__ import annotations

from collections.abc import Iterator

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
from reducegen.ptx.program import Instruction

_ONLY_READING = ("bra", "brx", "nanosleep")


def names_in(operand: Operand) -> Iterator[str]:
    match operand:
        case Name(name) | Negated(name) | Minus(name) | Displaced(name) | Address(str(name)):
            yield name
        case ArrayElement(array, index):
            yield from (array, index) if index else (array,)
        case Pair(first, second):
            yield from (*names_in(first), second.name)
        case Vector() | OperandList() | Coordinates():
            yield from (name for element in operand.elements for name in names_in(element))


def written_by(instruction: Instruction) -> list[str]:
    """Every register that it may write: PTX puts them first."""
    first = instruction.operands[0] if instruction.operands else None
    is_result = isinstance(first, Name | Vector | Pair) and instruction.opcode not in _ONLY_READING
    if instruction.opcode in ("bar", "barrier") and "red" not in instruction.modifiers:
        return []
    return list(names_in(first)) if first and is_result else []


def read_by(instruction: Instruction) -> list[str]:
    sources = instruction.operands[1:] if written_by(instruction) else instruction.operands
    guard = [instruction.guard[0]] if instruction.guard else []
    return [name for source in sources for name in names_in(source)] + guard


def address_of(instruction: Instruction) -> Address | None:
    return next((operand for operand in instruction.operands if isinstance(operand, Address)), None)
