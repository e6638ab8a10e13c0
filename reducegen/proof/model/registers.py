"""Operands and registers. A column holds a term for each thread of the block, in the order of their ranks."""

from __future__ import annotations

import copy
import math
import re
from collections.abc import Callable, Mapping, Sequence
from functools import cache

from reducegen.ir.types import BOOL, SCALARS, Scalar
from reducegen.proof.logic.build import apply, concat, extract, not_, resize
from reducegen.proof.logic.terms import Term, const
from reducegen.proof.model.scalars import TYPES, meaning
from reducegen.ptx import (
    Address,
    Displaced,
    FloatBits,
    Function,
    Instruction,
    Integer,
    Name,
    Negated,
    Operand,
    PtxModule,
    Vector,
)

WARP = 32
Column = tuple[Term, ...]
Lookup = Callable[[str], Column | None]  # a register's column; None if it is not known

_ARRAY_SPACING = 1 << 20  # shared arrays get made-up addresses, further apart than any is long
_NUMBERED = re.compile(r"(.*?)(0|[1-9]\d*)")


def each(function: Callable[..., Term], *columns: Column) -> Column:
    return tuple(map(cache(function), *columns))


class Registers:
    """One kernel's declarations, and the values that depend on a thread's place alone."""

    def __init__(self, module: PtxModule, function: Function, block: tuple[int, int, int], fast_math: bool) -> None:
        self.threads, self.fast_math = math.prod(block), fast_math
        self._declared = {
            (variable.name, variable.count is not None): 1 if variable.type == "pred" else 8 * (variable.size or 0)
            for variable in function.variables
            if variable.space == "reg"
        }
        shared = {v.name: v for v in (*module.variables, *function.variables) if v.space == "shared"}
        self.arrays = {name: (_ARRAY_SPACING * (at + 1), array) for at, (name, array) in enumerate(shared.items())}
        # The driver's report of a failed assertion touches none of the kernel's memory, and ends the launch.
        self.harmless_callees = [Name(name) for name in module.undefined_callees([function]) if name == "__assertfail"]
        ranks = range(self.threads)
        self._special: dict[str, list[int]] = {"%laneid": [rank % WARP for rank in ranks]}
        for axis, letter in enumerate("xyz"):
            self._special[f"%tid.{letter}"] = [rank // math.prod(block[:axis]) % block[axis] for rank in ranks]
            self._special[f"%ntid.{letter}"] = [block[axis]] * self.threads

        self._of_block: Mapping[str, Term] = {}

    def of(self, ranks: Sequence[int], of_block: Mapping[str, Term] | None = None) -> Registers:
        """For some of the threads alone. `of_block` has the special registers that say where their block is."""
        part = copy.copy(self)
        part.threads, part._of_block = len(ranks), of_block or self._of_block
        if len(ranks) < self.threads:
            part._special = {name: [values[rank] for rank in ranks] for name, values in self._special.items()}
        return part

    def width(self, name: str) -> int:
        """Zero for anything that is not a register."""
        numbered = _NUMBERED.fullmatch(name)
        return self._declared.get((name, False)) or self._declared.get((numbered[1] if numbered else "", True), 0)

    def filled(self, value: Term) -> Column:
        return (value,) * self.threads

    def read(self, operand: Operand, type: Scalar, lookup: Lookup, may_cut: bool = False) -> Column | None:
        width = type.bits
        match operand:
            case Integer(value) if not type.is_float:
                return self.filled(const(width, bool(value) if type is BOOL else value))
            case FloatBits(bits) if operand.width == width:
                return self.filled(const(width, bits))
            case Name(name) if declared := self.width(name):
                column = lookup(name) if declared == width or (may_cut and declared > width) else None
                return column if column is None or declared == width else each(lambda v: extract(v, 0, width), column)
            case Name(name) if name in self._special:
                return tuple(const(width, value) for value in self._special[name])
            case Name(name) if name in self._of_block:
                return self.filled(resize(self._of_block[name], width))
            case Name(name) if name in self.arrays and width >= 32:
                return self.filled(const(width, self.arrays[name][0]))
            case Negated(name) if type is BOOL:
                column = self.read(Name(name), type, lookup)
                return column and each(not_, column)
            case Displaced(base, offset):
                column = self.read(Name(base), type, lookup)
                return column and each(lambda value: apply("add", value, const(width, offset)), column)
            case Vector(elements) if part := SCALARS.get(f"u{width // len(elements)}"):
                columns = self.read_all(elements, [part] * len(elements), lookup)
                return each(concat, *columns) if columns else None
        return None

    def read_all(
        self, operands: Sequence[Operand], types: Sequence[Scalar], lookup: Lookup, may_cut: bool = False
    ) -> list[Column] | None:
        columns = []
        for operand, type in zip(operands, types, strict=False):
            if (column := self.read(operand, type, lookup, may_cut)) is None:
                return None
            columns.append(column)
        return columns if len(operands) == len(types) else None

    def guard(self, instruction: Instruction, lookup: Lookup) -> Column | None:
        if instruction.guard is None:
            return self.filled(const(1, 1))
        name, is_negated = instruction.guard
        return self.read(Negated(name) if is_negated else Name(name), BOOL, lookup)

    def address(self, operand: Operand, lookup: Lookup) -> Column | None:
        if not isinstance(operand, Address) or operand.base is None:
            return None
        type = TYPES["b32" if self.width(operand.base) == 32 else "b64"]
        return self.read(Displaced(operand.base, operand.offset), type, lookup)

    def compute(self, instruction: Instruction, lookup: Lookup) -> dict[str, Column] | None:
        """What an instruction that works inside one thread writes, apart from its guard. None if that is not known."""
        known = meaning(instruction.opcode, instruction.modifiers, self.fast_math)
        is_conversion = instruction.opcode == "cvt"
        columns = known and self.read_all(instruction.operands[1:], known.sources, lookup, may_cut=is_conversion)
        if not known or not columns:
            return None
        results = tuple(map(cache(known.function), *columns))
        if None in results:
            return None
        column: Column = results  # type: ignore[assignment]
        width = known.result.bits
        match instruction.operands[0]:
            case Name(name) if self.width(name) == width:
                return {name: column}
            case Name(name) if is_conversion and known.result.is_integer and (wider := self.width(name)) > width:
                return {name: each(lambda value: resize(value, wider, known.result.is_signed), column)}
            case Vector(elements) if instruction.opcode == "mov":
                return self.unpack(elements, column)
        return None

    def unpack(self, targets: Sequence[Operand], column: Column) -> dict[str, Column] | None:
        width, written = column[0].width // len(targets), {}
        for at, target in enumerate(targets):
            if not isinstance(target, Name) or (target.name != "_" and self.width(target.name) != width):
                return None
            written[target.name] = each(lambda value, low=at * width: extract(value, low, width), column)
        return written
