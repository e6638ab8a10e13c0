"""Replaces each collective with its recipe, between marks, and records what was promised there."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Literal

from reducegen.ir.builder import Builder
from reducegen.ir.ops import (
    Array,
    Barrier,
    Collective,
    Compute,
    Const,
    If,
    Kernel,
    Kind,
    Loop,
    Mark,
    MatrixProduct,
    NativeReduce,
    Op,
    Opcode,
    Operand,
    Region,
    RowMove,
    Scope,
    Shuffle,
    ShuffleCall,
    Strategy,
    Value,
    Vote,
    uses,
    walk,
)
from reducegen.ir.plan import Candidate, Choice, Site
from reducegen.ir.rewrite import Editor, Rewriter, without_dead_code
from reducegen.ir.types import BOOL, I32, I64, U32, Scalar
from reducegen.passes.choose import Chooser
from reducegen.passes.fusion import can_fuse
from reducegen.passes.options import Options
from reducegen.passes.recipes import EMITTERS
from reducegen.passes.recipes.broadcast import broadcast
from reducegen.passes.recipes.lanes import Lanes, Values
from reducegen.passes.recipes.match import match_any
from reducegen.passes.recipes.scratch import WordSlots
from reducegen.passes.recipes.shuffles import shuffle_as_written
from reducegen.passes.request import Request

_SPARE_BYTES = 64  # of shared memory for each thread, with which a GPU from sm_70 still holds as many blocks
_AS_WRITTEN = Choice(Candidate("raw", "the source spells out this instruction"))


def lower_collectives(kernel: Kernel, options: Options) -> tuple[Kernel, tuple[Site, ...]]:
    lowering = _Lowering(kernel, options)
    lowering.inline(kernel.body)
    body = without_dead_code(lowering.builder.region())
    shared = *kernel.shared, *lowering.lanes.arrays
    has_raked = any(site.choice.winner.recipe == "block-rake" for site in lowering.sites)
    if has_raked and sum(array.padded_bytes for array in shared) > _SPARE_BYTES * kernel.threads:
        return lower_collectives(kernel, replace(options, may_rake=False))
    return replace(kernel, body=body, shared=shared), tuple(lowering.sites)


class _Emitter(Lanes):
    """Chooses and runs recipes, and owns their scratch."""

    def __init__(self, builder: Builder, kernel: Kernel, options: Options) -> None:
        super().__init__(builder, kernel.threads, options.target)
        self.chooser = Chooser(options, kernel.threads)
        self.choices: list[Choice] = []
        self.arrays: list[Array] = []
        self.loop_depth = 0
        self.turn = builder.variable(Const(I32, 0))

    def run(self, request: Request, values: Values) -> Values:
        choice = self.chooser.choose(request)
        self.choices.append(choice)
        if request.counts_flags and request.scope is Scope.SUBGROUP and choice.winner.recipe != "vote-count":
            values = [self.b.convert(values[0], request.monoid.types[0])]
        results = EMITTERS[choice.winner.recipe](self, request, values)
        if request.scope is not Scope.SUBGROUP:
            self._flip_turn()
        return results

    def broadcast(self, values: Values, rank: Operand) -> Values:
        results = broadcast(self, values, rank)
        self._flip_turn()
        return results

    def _flip_turn(self) -> None:
        if self.loop_depth and self.subgroups > 1:
            self.b.variables[self.turn] = self.b.xor(self.b.variables[self.turn], 1)

    def serve(self, requests: Sequence[Request], values: Sequence[Values]) -> list[Values]:
        results: dict[int, Values] = {}
        for group, request in self.chooser.partition(requests):
            totals = self.run(request, [value for position in group for value in values[position]])
            results.update(zip(group, request.split(totals), strict=True))
        return [results[position] for position in range(len(requests))]

    def slots(self, types: Sequence[Scalar], count: int, *, takes_turns: bool = True) -> WordSlots:
        return WordSlots(self.b, types, count, partial(self._scratch, takes_turns and self.loop_depth > 0))

    def _scratch(self, has_two: bool, words: int) -> tuple[Array, Operand]:
        """A site in a loop has two buffers, and every such site flips the turn.

        So when a buffer is written again, a barrier that followed its readers has been passed.
        """
        size = Const(I64, words * (2 if has_two else 1))
        self.arrays.append(Array(f"scratch{len(self.arrays)}", U32, (size,), "shared", self.b.span, is_scratch=True))
        return self.arrays[-1], self.b.mul(self.b.variables[self.turn], words) if has_two else Const(I32, 0)


class _Lowering(Editor):
    def __init__(self, kernel: Kernel, options: Options) -> None:
        super().__init__(Builder(kernel.span))
        self.options = options
        self.lanes = _Emitter(self.builder, kernel, options)
        self.state = [self.lanes.turn]
        self.sites: list[Site] = []
        self.read_values = {operand for op in kernel.body.ops for operand in uses(op) if isinstance(operand, Value)}

    def rewrite_all(self, ops: Sequence[Op]) -> None:
        batch: list[Collective] = []
        pending: set[Operand] = set()
        for op in ops:
            if batch and not (can_fuse(op, self.options) and pending.isdisjoint(op.operands)):
                self._lower_batch(batch)
                batch, pending = [], set()
            if can_fuse(op, self.options):
                batch.append(op)
                pending.update(op.results)
            elif not self._keep(op):
                super().rewrite_all([op])
        if batch:
            self._lower_batch(batch)

    def _keep(self, op: Op) -> bool:
        """Takes it over with all that it holds, if none of that is a collective or reads a value that has changed."""
        parts = list(walk(Region((op,)))) if op.regions else (op,)
        for part in parts:
            if isinstance(part, (Collective, ShuffleCall, Vote)):
                return False
        for operand in uses(op):
            if isinstance(operand, Value) and operand in self.replacements:
                return False
        self.builder.ops.append(op)
        for part in parts:
            for result in part.results:
                self.builder.definitions[result] = part
        return True

    def rewrite(self, op: Op, operands: list[Operand]) -> Sequence[Operand]:
        match op:
            case Collective():
                self._lower_batch([op])
            case ShuffleCall(scope=Scope.BLOCK):
                self._site([op], operands[:-1], partial(self.lanes.broadcast, rank=operands[-1]))
            case ShuffleCall():
                self._site(
                    [op], operands[:-1], lambda values: shuffle_as_written(self.lanes, op.mode, [*values, operands[-1]])
                )
            case Vote(kind="match_any"):
                self._site([op], operands, lambda values: [match_any(self.lanes, *values)])
            case Vote():
                self._site([op], operands, lambda values: list(Rewriter(self.builder).rewrite(op, values)))
            case _:
                self.lanes.loop_depth += isinstance(op, Loop)
                results = super().rewrite(op, operands)
                self.lanes.loop_depth -= isinstance(op, Loop)
                return results
        return self.read(op.results)

    def _lower_batch(self, calls: Sequence[Collective]) -> None:
        inputs = [self._inputs(call) for call in calls]
        requests = [self._request(call, values) for call, values in zip(calls, inputs, strict=True)]
        for group, request in self.lanes.chooser.partition(requests):
            values = [value for position in group for value in inputs[position]]
            self._site([calls[position] for position in group], values, partial(self.lanes.run, request))

    def _inputs(self, call: Collective) -> Values:
        """The operands; but for a sum of values that are 0 or 1, the flag behind them."""
        values = self.read(call.operands)
        is_sum = call.monoid.builtin and call.monoid.name == "add" and call.kind is not Kind.SEGMENTED
        if is_sum and (call.strategy or self.options.strategy) is Strategy.AUTO and self._is_zero_or_one(values[0]):
            return [self.builder.ne(values[0], 0)]
        return values

    def _is_zero_or_one(self, value: Operand, depth: int = 4) -> bool:
        if isinstance(value, Const):
            return value in (Const(value.type, 0), Const.of(value.type, 1))
        if value.type is BOOL:
            return True
        definition = self.builder.definitions.get(value)
        sources: Sequence[Operand] = ()
        if isinstance(definition, If):
            position = definition.results.index(value)
            sources = definition.then.yields[position], definition.otherwise.yields[position]
        elif isinstance(definition, Compute) and definition.opcode in (Opcode.CONVERT, Opcode.SELECT, Opcode.AND):
            sources = definition.operands
            if definition.opcode is Opcode.AND and Const(value.type, 1) in sources:
                return True
        return bool(depth and sources) and all(self._is_zero_or_one(source, depth - 1) for source in sources)

    def _request(self, call: Collective, values: Values) -> Request:
        scope, log2_size = call.scope, call.log2_size
        if scope is Scope.BLOCK and self.lanes.subgroups == 1:
            scope = Scope.SUBGROUP
        elif scope is not Scope.SUBGROUP:
            log2_size = (self.lanes.subgroups - 1).bit_length()
        strategy, counts_flags = call.strategy or self.options.strategy, values[0].type is not call.monoid.types[0]
        return Request(scope, call.kind, (call.monoid,), log2_size, strategy, call.span, counts_flags)

    def _site(
        self, calls: Sequence[Collective | ShuffleCall | Vote], inputs: Values, emit: Callable[[Values], Values]
    ) -> None:
        b, number, start = self.builder, len(self.sites), len(self.builder.ops)
        b.span, b.branch_free, self.lanes.choices = calls[0].span, True, []
        outputs = iter(emit([self._mark(value, number, "in", position) for position, value in enumerate(inputs)]))
        b.branch_free = False
        b.check_size()
        results = [(call, result) for call in calls for result in call.results]
        marked = []
        for position, (call, result) in enumerate(results):
            b.span, output = call.span, next(outputs)
            if result in self.read_values or self.read_values.isdisjoint(call.results):
                marked.append(position)
                output = self._mark(output, number, "out", position, self._owed_every(call))
            self.replacements[result] = output
        emitted = without_dead_code(Region(tuple(b.ops[start:])))
        promised = Counter(filter(None, map(_primitive_name, walk(emitted))))
        choice, *steps = self.lanes.choices or [_AS_WRITTEN]
        input_types = tuple(value.type for value in inputs)
        self.sites.append(Site(number, tuple(calls), choice, tuple(steps), dict(promised), input_types, tuple(marked)))

    def _mark(
        self, value: Operand, site: int, direction: Literal["in", "out"], position: int, owed_every: int = 1
    ) -> Operand:
        b = self.builder
        mark = Mark(
            results=(Value(value.type),),
            operands=(value,),
            site=site,
            direction=direction,
            position=position,
            owed_every=owed_every,
            span=b.span,
        )
        return b.emit(mark)[0]

    def _owed_every(self, call: Collective | ShuffleCall | Vote) -> int:
        if not isinstance(call, Collective) or call.kind is not Kind.REDUCE:
            return 1
        return 1 << call.log2_size if call.scope is Scope.SUBGROUP else self.lanes.threads


def _primitive_name(op: Op) -> str | None:
    match op:
        case Shuffle():
            return f"shuffle.{op.mode}"
        case RowMove():
            return f"dpp.{op.pattern}" + (f"[{','.join(map(str, op.selectors))}]" if op.selectors else "")
        case NativeReduce():
            is_bitwise = op.opcode in (Opcode.AND, Opcode.OR, Opcode.XOR)
            return f"redux.{op.opcode}" + ("" if is_bitwise or op.opcode is Opcode.ADD else f".{op.results[0].type}")
        case Vote():
            return f"vote.{op.kind}"
        case MatrixProduct():
            return "mma"
    return "barrier" if isinstance(op, Barrier) else None
