"""The last step of a translation: folds what was hidden from the type checker, and drops what nothing needs."""

from __future__ import annotations

from collections.abc import Sequence

from reducegen.frontend.context import Context
from reducegen.ir.builder import Builder
from reducegen.ir.ops import Compute, Const, If, Op, Opcode, Operand, Region
from reducegen.ir.rewrite import Editor, without_dead_code


def finished(cx: Context, region: Region) -> Region:
    b = Builder(cx.builder.span)
    unused: set[Op] = set()
    if cx.twin_ops:
        _find_unused(cx, region, set(region.yields), unused)
    yields = _Folder(b, unused).inline(region, region.parameters)
    return without_dead_code(b.region(yields, region.parameters))


class _Folder(Editor):
    """Folds the constants that `var`s hold. An operation that none of them reaches is kept as it is."""

    def __init__(self, builder: Builder, unused: set[Op]) -> None:
        super().__init__(builder)
        self.unused = unused

    def rewrite_all(self, ops: Sequence[Op]) -> None:
        b, replaced = self.builder, self.replacements.keys()
        for op in ops:
            if op in self.unused:
                self.define(op.results, [Const(result.type, 0) for result in op.results])
            elif (
                op.regions or (type(op) is Compute and op.opcode is Opcode.COPY) or not replaced.isdisjoint(op.operands)
            ):
                super().rewrite_all([op])
            else:
                b.ops.append(op)


def _find_unused(cx: Context, region: Region, needed: set[Operand], unused: set[Op]) -> None:
    """Loops and collectives count as having effects, so those of a twin, or of what it replaces, are found here."""
    for op in reversed(region.ops):
        if needed.isdisjoint(op.results):
            if op in cx.twin_ops or not unused.issuperset(cx.twins_of.get(op, ())):
                unused.add(op)
                continue
            if op.is_removable and not op.regions:
                continue
        for inner in op.regions:
            if isinstance(op, If):
                needed.update(value for value, result in zip(inner.yields, op.results, strict=True) if result in needed)
            else:
                needed.update(inner.yields)
            _find_unused(cx, inner, needed, unused)
        needed.update(op.operands)
