"""The tools that passes share: copying IR through a builder, and dropping what nothing needs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from operator import is_not

from reducegen.ir.builder import Builder, Variable
from reducegen.ir.ops import (
    Compute,
    Const,
    If,
    Loop,
    Monoid,
    Op,
    Opcode,
    Operand,
    Region,
    Value,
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
        return [x if isinstance(x, Const) else self.replacements.get(x, x) for x in operands]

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


class Editor(Rewriter):
    """A rewriter that meets each operation only once, so that its results need not be fresh.

    A change then stops at the operations that read it, and the rest are shared with the old kernel.
    """

    def rewrite_all(self, ops: Sequence[Op]) -> None:
        for op in ops:
            self.builder.span = op.span
            if (results := self.rewrite(op, self.read(op.operands))) is not op.results:
                self.replacements.update([pair for pair in zip(op.results, results, strict=True) if is_not(*pair)])

    def rewrite(self, op: Op, operands: list[Operand]) -> Sequence[Operand]:
        given = tuple(operands)
        if not isinstance(op, Compute):
            if op.regions:
                return super().rewrite(op, operands)
            return self.builder.emit(op if given == op.operands else replace(op, operands=given))
        if op.opcode is not Opcode.COPY and given == op.operands:
            return self.builder.emit(op)
        if op.opcode in (Opcode.COPY, Opcode.SELECT) or isinstance(given[-1], Const):  # it may fold
            return super().rewrite(op, operands)
        return self.builder.emit(Compute(results=op.results, operands=given, opcode=op.opcode, span=op.span))


def with_regions(op: Op, inner: Sequence[Region]) -> Op:
    if tuple(inner) == op.regions:
        return op
    if isinstance(op, If):
        return replace(op, then=inner[0], otherwise=inner[1])
    assert isinstance(op, Loop), op
    return replace(op, body=inner[0])


def substitute(region: Region, rule: Callable[[Op], Sequence[Op] | None]) -> Region:
    """Puts the operations that `rule` gives in the place of one. They define its results; nothing is copied."""
    ops: list[Op] = []
    for op in region.ops:
        if op.regions:
            ops.append(with_regions(op, [substitute(inner, rule) for inner in op.regions]))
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
    return Region(tuple(reversed(kept)), region.yields, region.parameters)


def _prune_arm(arm: Region, live: list[int], needed: set[Operand]) -> Region:
    yields = tuple(arm.yields[position] for position in live)
    needed.update(yields)
    return _prune(Region(arm.ops, yields, arm.parameters), needed)


def _prune_loop(loop: Loop, needed: set[Operand]) -> Loop:
    body = loop.body
    read = {operand for op in body.ops for operand in uses(op) if isinstance(operand, Value)}
    passed_on = zip(body.yields, (None, *body.parameters), strict=True)
    read.update(value for value, own in passed_on if value is not own and isinstance(value, Value))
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
