"""Writes Python functions, and in them a kernel's prologue as plain arithmetic, far quicker than folding it."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from reducegen.ir.fold import fold
from reducegen.ir.ops import Assert, Compute, Const, If, Opcode, Operand, Region, Value
from reducegen.ir.types import BOOL, Number, Scalar

# On integers. What is not here, or meets an edge case, is folded.
_EXACT = {
    Opcode.COPY: "{0}",
    Opcode.SELECT: "{1} if {0} else {2}",
    Opcode.EQ: "{0} == {1}",
    Opcode.NE: "{0} != {1}",
    Opcode.LT: "{0} < {1}",
    Opcode.LE: "{0} <= {1}",
    Opcode.AND: "{0} & {1}",
    Opcode.OR: "{0} | {1}",
    Opcode.XOR: "{0} ^ {1}",
    Opcode.MIN: "{0} if {0} < {1} else {1}",
    Opcode.MAX: "{1} if {0} < {1} else {0}",
    Opcode.DIV: "{0} // {1} if {0} >= 0 < {1} else {folded}",
    Opcode.REM: "{0} % {1} if {0} >= 0 < {1} else {folded}",
    Opcode.SHR: "{0} >> {1} if 0 <= {1} < 64 else {folded}",
}
_MAY_WRAP = {
    Opcode.ADD: "{0} + {1}",
    Opcode.SUB: "{0} - {1}",
    Opcode.MUL: "{0} * {1}",
    Opcode.NEG: "-{0}",
    Opcode.CONVERT: "{0}",
    Opcode.SHL: "{0} << {1} if 0 <= {1} < 64 else {folded}",
}


class PythonFunction:
    """A function that is being written. In it, a value is the number that it stands for."""

    def __init__(self, parameters: str) -> None:
        self._lines, self._depth = [f"def function({parameters}):"], 1
        self._globals: dict[str, object] = {"__name__": __name__}
        self._names: dict[Value, str] = {}

    def line(self, text: str) -> None:
        self._lines.append("    " * self._depth + text)

    @contextmanager
    def block(self, heading: str) -> Iterator[None]:
        self.line(heading + ":")
        self._depth += 1
        self.line("pass")
        yield
        self._depth -= 1

    def bind(self, thing: object) -> str:
        """The name by which the function can use an object."""
        self._globals[name := f"g{len(self._globals)}"] = thing
        return name

    def name(self, operand: Operand) -> str:
        if isinstance(operand, Const):
            return self.bind(operand.number) if operand.type.is_float else f"({operand.number})"
        return self._names.setdefault(operand, f"v{len(self._names)}")

    def run(self, region: Region) -> list[str]:
        """Gives what it yields. A division by zero raises `ZeroDivisionError`."""
        for op in region.ops:
            operands = [self.name(operand) for operand in op.operands]
            if isinstance(op, If):
                for heading, arm in ((f"if {operands[0]}", op.then), ("else", op.otherwise)):
                    with self.block(heading):
                        for result, value in zip(op.results, self.run(arm), strict=True):
                            self.line(f"{self.name(result)} = {value}")
            elif isinstance(op, Assert):
                self.line(f"if not {operands[0]}: raise ZeroDivisionError")
            else:
                assert isinstance(op, Compute)
                self._compute(op, operands)
        return [self.name(operand) for operand in region.yields]

    def finish(self) -> Callable[..., Any]:
        exec(compile("\n".join(self._lines), "<a kernel's call>", "exec"), self._globals)
        function: Any = self._globals.pop("function")  # or it would hold itself, and its kernel would stay loaded
        return function  # type: ignore[no-any-return]

    def _compute(self, op: Compute, operands: list[str]) -> None:
        type, result = op.results[0].type, self.name(op.results[0])
        types = [operand.type for operand in op.operands]
        folded = f"{self.bind(partial(_folded, op.opcode, type, types))}({', '.join(operands)})"
        forms = {} if any(each.is_float for each in (type, *types)) else _EXACT if type is BOOL else _EXACT | _MAY_WRAP
        self.line(f"{result} = " + forms.get(op.opcode, "{folded}").format(*operands, folded=folded))
        if op.opcode in forms and op.opcode in _MAY_WRAP:
            self.line(f"if not {type.lowest} <= {result} <= {type.highest}: {result} = {folded}")


def _folded(opcode: Opcode, type: Scalar, types: list[Scalar], *numbers: Number) -> Number:
    result = fold(opcode, type, list(map(Const.of, types, numbers)))
    if result is None:
        raise ZeroDivisionError
    return result.number
