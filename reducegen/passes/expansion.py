"""What the passes share that build cluster and grid collectives from narrower ones."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from reducegen.ir.builder import Builder
from reducegen.ir.ops import Array, Collective, Const, Kernel, Kind, Monoid, Operand, Scope
from reducegen.ir.rewrite import Rewriter, combine
from reducegen.ir.types import I64, Scalar

Values = list[Operand]


class Expansion(Rewriter):
    """`kernel` gains the arrays that are added on the way."""

    def __init__(self, kernel: Kernel, builder: Builder) -> None:
        super().__init__(builder)
        self.kernel = kernel

    def over_block(self, op: Collective, kind: Kind, operands: Values, step: str = "") -> Values:
        call = f"{op.call} ({step})" if step else op.call
        return list(super().rewrite(replace(op, scope=Scope.BLOCK, kind=kind, call=call), operands))

    def rank(self) -> Operand:
        return self.ranked([self.builder.coordinate("thread_id", axis) for axis in range(3)], self.kernel.block)

    def ranked(self, position: Values, sizes: Sequence[Operand | int]) -> Operand:
        b = self.builder
        x, y, z = (b.convert(value, I64) for value in position)
        return b.add(b.mul(b.add(b.mul(z, sizes[1]), y), sizes[0]), x)

    def add_shared(self, name: str, type: Scalar, size: int) -> Array:
        array = Array(
            f"{name}{len(self.kernel.shared)}", type, (Const(I64, size),), "shared", self.builder.span, is_scratch=True
        )
        self.kernel = replace(self.kernel, shared=(*self.kernel.shared, array))
        return array

    def add_workspace(self, type: Scalar, size: Callable[[Builder, Operand], Operand], is_kept_zero: bool) -> Array:
        """A parameter, whose `size` follows from the number of blocks."""
        host, prologue = Builder(self.builder.span), self.kernel.prologue
        x, y, z = prologue.yields
        name, shape = f"workspace.{len(self.kernel.parameters)}", (size(host, host.mul(host.mul(x, y), z)),)
        array = Array(name, type, shape, "workspace", self.builder.span, is_kept_zero=is_kept_zero)
        prologue = replace(prologue, ops=(*prologue.ops, *host.ops))
        self.kernel = replace(self.kernel, parameters=(*self.kernel.parameters, array), prologue=prologue)
        return array

    def extended(self, monoid: Monoid, prefix: Values, takes: Operand, before: Callable[[], Values]) -> Values:
        """A prefix with an earlier total on its left, if it `takes` one. Its last part says whether it is empty."""
        b, (*own, is_empty) = self.builder, prefix

        def with_total() -> Values:
            total = before()
            return b.branch(is_empty, lambda: total, lambda: combine(b, monoid, total, own))

        return [*b.branch(takes, with_total, lambda: own), b.select(is_empty, b.not_(takes), False)]
