"""The tools that passes share: copying IR through a builder, and dropping what nothing needs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from reducegen.ir.builder import Builder, Variable
from reducegen.ir.ops import (
    Compute,
    If,
    Loop,
    Monoid,
    Op,
    Opcode,
    Operand,
    Region,
    Value,
    regions,
    uses,
    walk,
)


class Rewriter:
    """Copies regions into a builder, with fresh values. A pass overrides `rewrite` or `rewrite_all`."""

    def __init__(self, builder: Builder) -> None:
        self.builder = builder
        self.replacements: dict[Operand, Operand] = {}
        self.state: list[Variable] = []  # the pass's own variables, which every loop carries

    def read(self, operands: Sequence[Operand]) -> list[Operand]:
        return [self.replacements.get(operand, operand) for operand in operands]

    def define(self, old: Sequence[Value], new: Sequence[Operand]) -> None:
        self.replacements.update(zip(old, new, strict=True))

    def inline(self, region: Region, arguments: Sequence[Operand] = ()) -> list[Operand]:
        self.define(region.parameters, arguments)
        self.rewrite_all(region.ops)
        return self.read(region.yields)

    def rewrite_all(self, ops: Sequence[Op]) -> None:
        for op in ops:
            self.builder.span = op.span
            self.define(op.results, self.rewrite(op, self.read(op.operands)))

    def rewrite(self, op: Op, operands: list[Operand]) -> Sequence[Operand]:
        """Emits what stands for `op`, and returns what stands for its results."""
        b = self.builder
        match op:
            case Compute(opcode=Opcode.COPY):
                return operands
            case Compute(opcode=Opcode.SELECT):
                return [b.select(*operands)]
            case Compute():
                return [b.compute(op.opcode, *operands, type=op.results[0].type)]
            case If():
                return b.branch(operands[0], lambda: self.inline(op.then), lambda: self.inline(op.otherwise), op.exits)
            case Loop():
                return self._copy_loop(op, operands)
        results = tuple(Value(result.type) for result in op.results)
        return b.emit(replace(op, results=results, operands=tuple(operands)))

    def _copy_loop(self, op: Loop, initial: list[Operand]) -> list[Operand]:
        b = self.builder
        variables = [b.variable(value) for value in initial]

        def body() -> Operand:
            again, *following = self.inline(op.body, [b.variables[variable] for variable in variables])
            b.variables.update(zip(variables, following, strict=True))
            return again

        b.loop(body, variables + self.state, op.exits)
        return [b.variables.pop(variable) for variable in variables]


def substitute(region: Region, rule: Callable[[Op], Sequence[Op] | None]) -> Region:
    """Puts the operations that `rule` gives in the place of one. They define its results; nothing is copied."""
    ops: list[Op] = []
    for op in region.ops:
        if isinstance(op, If):
            then, otherwise = substitute(op.then, rule), substitute(op.otherwise, rule)
            ops.append(op if (then, otherwise) == regions(op) else replace(op, then=then, otherwise=otherwise))
        elif isinstance(op, Loop):
            body = substitute(op.body, rule)
            ops.append(op if body is op.body else replace(op, body=body))
        else:
            ops += (op,) if (replacement := rule(op)) is None else replacement
    return region if tuple(ops) == region.ops else replace(region, ops=tuple(ops))


def combine(b: Builder, monoid: Monoid, left: Sequence[Operand], right: Sequence[Operand]) -> list[Operand]:
    span = b.span
    combined = Rewriter(b).inline(monoid.combine, [*left, *right])
    b.span = span
    b.check_size()
    return combined


def combine_all(b: Builder, monoid: Monoid, items: Sequence[list[Operand]]) -> list[Operand]:
    """The balanced tree over neighbours, inside one thread."""
    if len(items) == 1:
        return items[0]
    half = 1 << ((len(items) - 1).bit_length() - 1)
    return combine(b, monoid, combine_all(b, monoid, items[:half]), combine_all(b, monoid, items[half:]))


def without_dead_code(region: Region) -> Region:
    """Drops operations that have no effect and whose results nothing reads."""
    return _prune(region, set(region.yields))


def _prune(region: Region, needed: set[Operand]) -> Region:
    kept: list[Op] = []
    for op in reversed(region.ops):
        if isinstance(op, If):
            live = [position for position, result in enumerate(op.results) if result in needed]
            then, otherwise = (_prune_arm(arm, live, needed) for arm in (op.then, op.otherwise))
            if not (live or then.ops or otherwise.ops):
                continue
            op = replace(op, results=tuple(op.results[position] for position in live), then=then, otherwise=otherwise)
        elif isinstance(op, Loop):
            op = _prune_loop(op, needed)
        elif needed.isdisjoint(op.results) and op.is_removable:
            continue
        needed.update(op.operands)
        kept.append(op)
    return replace(region, ops=tuple(reversed(kept)))


def _prune_arm(arm: Region, live: list[int], needed: set[Operand]) -> Region:
    yields = tuple(arm.yields[position] for position in live)
    needed.update(yields)
    return _prune(replace(arm, yields=yields), needed)


def _prune_loop(loop: Loop, needed: set[Operand]) -> Loop:
    body = loop.body
    read = {operand for op in body.ops for operand in uses(op)}
    read.update(value for value, own in zip(body.yields, (None, *body.parameters), strict=True) if value is not own)
    live = [at for at, result in enumerate(loop.results) if result in needed or body.parameters[at] in read]
    body = replace(body, parameters=tuple(body.parameters[at] for at in live))
    return replace(
        loop,
        results=tuple(loop.results[at] for at in live),
        operands=tuple(loop.operands[at] for at in live),
        body=_prune_arm(body, [0, *(at + 1 for at in live)], needed),
    )


def is_arithmetic(region: Region, loops: bool = False) -> bool:
    """Whether a region only computes: no memory, no thread ids, no collectives."""
    return all(isinstance(op, Compute | If) or (loops and isinstance(op, Loop)) for op in walk(region))
