"""Translates a function once for each set of argument types, and copies its IR for the calls that follow."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from reducegen.frontend.items import Item, Type, assemble
from reducegen.ir.builder import Builder
from reducegen.ir.ops import Compute, Operand, Region, Value
from reducegen.ir.rewrite import Rewriter


@dataclass(frozen=True, slots=True)
class Template:
    """A function's arithmetic, with its constants folded and its dead code gone."""

    body: Region
    result: Type

    def instantiate(self, b: Builder, arguments: Sequence[Operand]) -> Item:
        span, copier = b.span, Rewriter(b)
        copier.define(self.body.parameters, arguments)
        renamed = copier.replacements
        for op in self.body.ops:
            if isinstance(op, Compute):  # no argument is a constant, so nothing more can fold
                results = (Value(op.results[0].type),)
                operands = tuple([renamed[x] if isinstance(x, Value) else x for x in op.operands])
                b.emit(Compute(results=results, operands=operands, opcode=op.opcode, span=op.span))
                renamed[op.results[0]] = results[0]
            else:
                copier.rewrite_all([op])
        b.span = span
        b.check_size()
        return assemble(self.result, iter(copier.read(self.body.yields)))
