"""LLVM IR as text: types, constants, and a writer for one function.

Text, because `llvmlite.ir` has no bfloat, string attributes or sync scopes, and is several times slower.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from reducegen.ir.ops import Const
from reducegen.ir.types import BF16, F16, F32, F64, Scalar

LOOP_LABEL = "loop"  # of a kernel's own loop, not of one that only tries an instruction again
_FLOAT_NAMES = {F16: "half", BF16: "bfloat", F32: "float", F64: "double"}


class Typed(NamedTuple):
    """An LLVM value. It formats as an argument, `i32 %v3`."""

    type: str
    name: str

    def __str__(self) -> str:
        return f"{self.type} {self.name}"


def llvm_type(type: Scalar) -> str:
    return _FLOAT_NAMES.get(type) or f"i{type.bits}"


def suffix(type: Scalar) -> str:
    """The type as the names of overloaded intrinsics spell it."""
    return type.name if type.is_float else f"i{type.bits}"


def constant(value: Const) -> Typed:
    if value.type in _FLOAT_NAMES:
        return Typed(llvm_type(value.type), f"bitcast (i{value.type.bits} {value.bits} to {llvm_type(value.type)})")
    return Typed(llvm_type(value.type), str(value.bits))


def i32(number: int) -> Typed:
    return Typed("i32", str(number))


class FunctionWriter:
    def __init__(self) -> None:
        self.lines = ["entry:"]
        self.label = "entry"
        self.declarations: dict[str, str] = {}
        self._names = 0
        self._available: dict[str, Typed] = {}  # the pure instructions that have run on every way to this point

    def fresh(self, prefix: str = "%v") -> str:
        self._names += 1
        return f"{prefix}{self._names}"

    def do(self, instruction: str) -> None:
        self.lines.append(f"  {instruction}")

    def let(self, type: str, instruction: str) -> Typed:
        self._names += 1
        self.lines.append(f"  %v{self._names} = {instruction}")
        return Typed(type, f"%v{self._names}")

    def pure(self, type: str, instruction: str) -> Typed:
        """An instruction whose result depends only on its operands, and so is written only once."""
        if (result := self._available.get(instruction)) is None:
            result = self._available[instruction] = self.let(type, instruction)
        return result

    @contextmanager
    def may_be_skipped(self) -> Iterator[None]:
        """What is written inside does not serve the code after it."""
        count = len(self._available)
        yield
        while len(self._available) > count:
            self._available.popitem()

    def start(self, label: str) -> None:
        self.lines.append(f"{label}:")
        self.label = label

    @contextmanager
    def only_if(self, condition: Typed) -> Iterator[None]:
        then, after = self.fresh("then"), self.fresh("endif")
        self.do(f"br {condition}, label %{then}, label %{after}")
        self.start(then)
        with self.may_be_skipped():
            yield
        self.do(f"br label %{after}")
        self.start(after)

    def repeat_until(self, attempt: Callable[[], Typed]) -> None:
        head, after = self.fresh("retry"), self.fresh("done")
        self.do(f"br label %{head}")
        self.start(head)
        self.do(f"br {attempt()}, label %{after}, label %{head}")
        self.start(after)

    def binary(self, instruction: str, left: Typed, right: Typed | int) -> Typed:
        type = "i1" if "cmp" in instruction else left.type
        return self.pure(type, f"{instruction} {left}, {right if isinstance(right, int) else right.name}")

    def cast(self, instruction: str, value: Typed, type: str) -> Typed:
        return value if value.type == type else self.pure(type, f"{instruction} {value} to {type}")

    def select(self, condition: Typed, chosen: Typed, other: Typed) -> Typed:
        return self.pure(chosen.type, f"select {condition}, {chosen}, {other}")

    def call(self, type: str, intrinsic: str, *arguments: Typed) -> Typed:
        self._declare(type, intrinsic, arguments)
        return self._call(type, f"call {type} @{intrinsic}", arguments, "")

    def pure_call(self, type: str, intrinsic: str, *arguments: Typed, result_attribute: str = "") -> Typed:
        self._declare(type, intrinsic, arguments)
        return self.pure(type, f"call {result_attribute}{type} @{intrinsic}({', '.join(map(str, arguments))})")

    def _declare(self, type: str, intrinsic: str, arguments: Sequence[Typed]) -> None:
        if intrinsic not in self.declarations:
            self.declarations[intrinsic] = f"declare {type} @{intrinsic}({', '.join(a.type for a in arguments)})"

    def assembly(self, type: str, text: str, constraints: str, arguments: Sequence[Typed], attributes: str) -> Typed:
        return self._call(type, f'call {type} asm sideeffect "{text}", "{constraints}"', arguments, f" {attributes}")

    def _call(self, type: str, callee: str, arguments: Sequence[Typed], attributes: str) -> Typed:
        instruction = f"{callee}({', '.join(map(str, arguments))}){attributes}"
        if type != "void":
            return self.let(type, instruction)
        self.do(instruction)
        return Typed("void", "")
