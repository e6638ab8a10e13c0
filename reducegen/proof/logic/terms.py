"""Terms are interned: two that are built alike are one object, so `is` compares them and work on one is shared."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Container, Iterable, Mapping
from typing import Any

from reducegen.proof.logic.concrete import OPERATIONS


class Term:
    """`width` bits. The parameter is a constant's bits, a variable's name, or an operation's setting."""

    __slots__ = ("args", "op", "param", "serial", "width")

    def __init__(self, op: str, width: int, args: tuple[Term, ...], param: Any) -> None:
        self.op, self.width, self.args, self.param = op, width, args, param
        self.serial = next(_serials)  # above those of its operands

    def __repr__(self) -> str:
        return f"{self.op}{self.width}({self.param if not self.args else ', '.join(arg.op for arg in self.args)})"


_serials = itertools.count()
_interned: dict[tuple[str, int, tuple[Term, ...], Any], Term] = {}


def intern(op: str, width: int, args: tuple[Term, ...], param: Any = None) -> Term:
    key = op, width, args, param
    term = _interned.get(key)
    if term is None:
        term = _interned[key] = Term(*key)
    return term


def const(width: int, bits: int) -> Term:
    return intern("const", width, (), bits & ((1 << width) - 1))


def variable(width: int, *name: object) -> Term:
    return intern("var", width, (), name)


FALSE, TRUE = const(1, 0), const(1, 1)


def forget_all() -> None:
    """Call it between proofs. Operands are ordered by age, so older terms would make a verdict depend on history."""
    _interned.clear()
    _interned.update({("const", 1, (), term.param): term for term in (FALSE, TRUE)})


def serial(term: Term) -> int:
    return term.serial


def cone(roots: Iterable[Term], known: Container[Term] = ()) -> list[Term]:
    """The roots and all that they are built from, operands first. It stops short of the `known` terms."""
    found = {root for root in roots if root not in known}
    pending = list(found)
    while pending:
        for arg in pending.pop().args:
            if arg not in found and arg not in known:
                found.add(arg)
                pending.append(arg)
    return sorted(found, key=serial)


def evaluate(terms: Iterable[Term], value_of: Callable[[Term], int]) -> Mapping[Term, int]:
    """The bits of each term of a cone, given those of its variables."""
    values: dict[Term, int] = {}
    for term in terms:
        if args := term.args:
            bits = OPERATIONS[term.op]([values[arg] for arg in args], args[0].width, term.param)
            values[term] = bits & ((1 << term.width) - 1)
        else:
            values[term] = term.param if term.op == "const" else value_of(term)
    return values
