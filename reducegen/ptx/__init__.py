"""Reads PTX from any producer into plain records."""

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
from reducegen.ptx.parser import parse_ptx
from reducegen.ptx.program import Comment, Directive, Function, Instruction, Label, PtxModule, Statement, Variable
from reducegen.ptx.uses import address_of, names_in, read_by, written_by

__all__ = [
    "Address",
    "ArrayElement",
    "Comment",
    "Coordinates",
    "Directive",
    "Displaced",
    "FloatBits",
    "Function",
    "Instruction",
    "Integer",
    "Label",
    "Minus",
    "Name",
    "Negated",
    "Operand",
    "OperandList",
    "Pair",
    "PtxModule",
    "Statement",
    "Variable",
    "Vector",
    "address_of",
    "names_in",
    "parse_ptx",
    "read_by",
    "written_by",
]
