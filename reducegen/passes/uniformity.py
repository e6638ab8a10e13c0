"""Refuses a collective that only part of its scope might reach.

For each value, the analysis finds the widest aligned group of threads in which it is equal, as a log2. It also
tracks values that count up with the thread's rank, since `thread_id.x / 32` is equal across a subgroup.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from reducegen.errors import CompileError
from reducegen.ir.ops import (
    Aligned,
    Barrier,
    Collective,
    Compute,
    Const,
    Coordinate,
    If,
    Kernel,
    Kind,
    Load,
    Loop,
    Op,
    Opcode,
    Operand,
    Region,
    Scope,
    ShuffleCall,
    ShuffleMode,
    Vote,
    regions,
    walk,
)
from reducegen.ir.plan import spelling
from reducegen.ir.types import I64, U32, U64
from reducegen.targets import Target

_NeedsCompany = Collective | ShuffleCall | Vote | Barrier
_BLOCK, _CLUSTER, _EVERYWHERE = 10, 11, 12
_PADDED_FORM = """\
let every thread make the call, and give the idle ones the identity:
    let v = if i < n {{ x[i] }} else {{ {identity} }};
    let result = {call}(v{rest});
    if i < n {{ ... }}"""


@dataclass(frozen=True, slots=True)
class _Facts:
    equal_in: int
    counts_in: int = 0  # in aligned groups of 2**counts_in threads, it is a multiple of that size plus the rank
    zeros: int = 0  # low bits known to be zero

    def meet(self, other: _Facts) -> _Facts:
        return _Facts(
            min(self.equal_in, other.equal_in), min(self.counts_in, other.counts_in), min(self.zeros, other.zeros)
        )

    def within(self, level: int) -> _Facts:
        return _Facts(min(self.equal_in, level), min(self.counts_in, level), self.zeros)


def check_convergence(kernel: Kernel, target: Target) -> None:
    analysis = _Analysis(kernel, target)
    nested = (op for outer in kernel.body.ops for region in regions(outer) for op in walk(region))
    if any(isinstance(op, _NeedsCompany) for op in nested):
        analysis.visit(kernel.body)
    analysis.check(kernel.body, [])


class _Analysis:
    def __init__(self, kernel: Kernel, target: Target) -> None:
        self.kernel = kernel
        self.subgroup = target.log2_subgroup_size
        self.whole_block = (kernel.threads - 1).bit_length()
        self.known: dict[Operand, _Facts] = {}
        self.grid_reduction: Op | None = None
        self.indices: set[Operand] = set()  # sums and products of ids and positive constants
        self.block_numbers: set[Operand] = set()  # `block_id.x`, perhaps widened
        self.levels = {
            Scope.SUBGROUP: self.subgroup,
            Scope.BLOCK: _BLOCK,
            Scope.CLUSTER: _CLUSTER,
            Scope.GRID: _EVERYWHERE,
        }

    def facts(self, operand: Operand) -> _Facts:
        if isinstance(operand, Const):
            return _Facts(_EVERYWHERE, zeros=_trailing_zeros(operand.bits))
        return self.known.get(operand, _Facts(_EVERYWHERE))

    def record(self, values: Sequence[Operand], facts: Sequence[_Facts]) -> None:
        for value, fact in zip(values, facts, strict=True):
            covers_block = self.whole_block <= fact.equal_in < _BLOCK
            self.known[value] = _Facts(_BLOCK, zeros=fact.zeros) if covers_block else fact

    def visit(self, region: Region) -> list[_Facts]:
        for op in region.ops:
            given = [self.facts(operand) for operand in op.operands]
            if isinstance(op, If):
                arms = zip(self.visit(op.then), self.visit(op.otherwise), strict=True)
                self.record(op.results, [a.meet(b).within(given[0].equal_in) for a, b in arms])
            elif isinstance(op, Loop):
                self.record(op.results, self._loop(op, given))
            else:
                self.record(op.results, [self._result(op, given)] * len(op.results))
                if self._is_index(op):
                    self.indices.update(op.results)
                if self._is_block_number(op):
                    self.block_numbers.update(op.results)
        return [self.facts(operand) for operand in region.yields]

    def _is_index(self, op: Op) -> bool:
        if isinstance(op, Compute) and op.opcode in (Opcode.ADD, Opcode.MUL, Opcode.CONVERT):
            return all(x.number >= 0 if isinstance(x, Const) else x in self.indices for x in op.operands)
        return isinstance(op, Coordinate)

    def _is_block_number(self, op: Op) -> bool:
        if isinstance(op, Compute) and op.opcode is Opcode.CONVERT:
            return op.operands[0] in self.block_numbers and op.results[0].type in (I64, U32, U64)
        return isinstance(op, Coordinate) and (op.name, op.axis) == ("block_id", 0)

    def _loop(self, loop: Loop, carried: list[_Facts]) -> list[_Facts]:
        # Going on from an outer loop's last visit keeps the work from doubling at each level.
        carried = [
            fact.meet(self.known.get(value, fact)) for value, fact in zip(loop.body.parameters, carried, strict=True)
        ]
        while True:
            self.record(loop.body.parameters, carried)
            again, *following = self.visit(loop.body)
            merged = [a.meet(b) for a, b in zip(carried, following, strict=True)]
            if merged == carried:
                return [fact.within(again.equal_in) for fact in following]
            carried = merged

    def _result(self, op: Op, given: list[_Facts]) -> _Facts:
        level = min((fact.equal_in for fact in given), default=_EVERYWHERE)
        match op:
            case Coordinate():
                return self._coordinate(op)
            case Compute():
                return self._arithmetic(op, given, level)
            case Load() | Aligned():
                return _Facts(min(level, _BLOCK if op.array.access == "shared" else _EVERYWHERE))
            case Collective(kind=Kind.REDUCE_ALL):
                return _Facts(op.log2_size if op.scope is Scope.SUBGROUP else self.levels[op.scope])
            case ShuffleCall(mode=ShuffleMode.INDEX) if self._exists_everywhere(op.operands[-1]):
                return _Facts(min(given[-1].equal_in, self.subgroup))
            case Vote():
                return _Facts(self.subgroup)
        return _Facts(0)

    def _exists_everywhere(self, lane: Operand) -> bool:
        tail = self.kernel.threads % (1 << self.subgroup)
        return not tail or (isinstance(lane, Const) and lane.bits < tail)

    def _coordinate(self, op: Coordinate) -> _Facts:
        block = self.kernel.block
        match op.name:
            case "lane":
                return _Facts(0, self.subgroup)
            case "subgroup_id":
                return _Facts(self.subgroup)
            case "grid_dim":
                return _Facts(_EVERYWHERE)
            case "block_id":
                return _Facts(_CLUSTER if op.axis else _BLOCK)
        if block[op.axis] == 1:
            return _Facts(_EVERYWHERE, zeros=_BLOCK)
        if op.axis == 0:
            return _Facts(0, _BLOCK if block[0] == self.kernel.threads else _trailing_zeros(block[0]))
        return _Facts(_trailing_zeros(block[0] * (block[1] if op.axis == 2 else 1)))

    def _arithmetic(self, op: Compute, given: list[_Facts], level: int) -> _Facts:
        first, last, constant = given[0], given[-1], op.operands[-1]
        if not all(value.type.is_integer for value in op.operands):
            return _Facts(level)
        # A counter and a multiple of 2**k meet in the same way all through a group of 2**k threads.
        with_multiple = min(first.counts_in, last.zeros, last.equal_in)
        multiple_with = min(last.counts_in, first.zeros, first.equal_in)
        match op.opcode:
            case Opcode.CONVERT if op.results[0].type.is_integer and op.results[0].type.bits >= 32:
                return first
            case Opcode.ADD:
                return _Facts(level, max(with_multiple, multiple_with), min(first.zeros, last.zeros))
            case Opcode.MUL:
                return _Facts(level, zeros=min(_BLOCK, first.zeros + last.zeros))
            case Opcode.SHL if isinstance(constant, Const):
                return _Facts(level, zeros=min(_BLOCK, first.zeros + constant.bits))
            case Opcode.SHR if isinstance(constant, Const):
                return _Facts(max(level, min(first.counts_in, constant.bits)))
            case Opcode.DIV if self._counts_clusters(op):
                return _Facts(_CLUSTER)
            case Opcode.DIV if op.operands[0] in self.indices:  # division rounds a negative counter the other way
                return _Facts(max(level, with_multiple))
            case Opcode.AND | Opcode.LT if with_multiple:
                return _Facts(max(level, with_multiple))
            case Opcode.LE:
                return _Facts(max(level, multiple_with))
        return _Facts(level)

    def _counts_clusters(self, division: Compute) -> bool:
        number, size = division.operands
        return number in self.block_numbers and isinstance(size, Const) and size.number % self.kernel.cluster == 0

    def check(self, region: Region, controls: list[If | Loop]) -> None:
        for op in region.ops:
            if isinstance(op, If):
                before = self.grid_reduction
                self.check(op.then, [*controls, op])
                in_first_arm, self.grid_reduction = self.grid_reduction, before
                self.check(op.otherwise, [*controls, op])
                self.grid_reduction = self.grid_reduction or in_first_arm
            elif isinstance(op, Loop):
                self.check(op.body, [*controls, op])
            elif isinstance(op, _NeedsCompany):
                scope = (
                    op.scope
                    if isinstance(op, Collective)
                    else Scope.BLOCK
                    if isinstance(op, Barrier)
                    else Scope.SUBGROUP
                )
                self._check_against_grid_reduction(op, scope, controls)
                for control in controls:
                    condition = control.operands[0] if isinstance(control, If) else control.body.yields[0]
                    if self.facts(condition).equal_in < self.levels[scope]:
                        raise _divergence_error(op, scope, control)

    def _check_against_grid_reduction(self, op: Op, scope: Scope, controls: list[If | Loop]) -> None:
        if self.grid_reduction:
            notes = [("only one thread goes on from here", self.grid_reduction.span)]
            raise CompileError("no collective can follow a grid reduction", op.span, notes=notes)
        if scope is Scope.GRID:
            self.grid_reduction = op
            for loop in (control for control in controls if isinstance(control, Loop)):
                message = "a grid reduction ends the kernel for all threads but one, so it cannot be in a loop"
                raise CompileError(message, op.span, notes=[("the loop is here", loop.span)])


def _divergence_error(op: Collective | ShuffleCall | Vote | Barrier, scope: Scope, control: If | Loop) -> CompileError:
    call = "block.barrier" if isinstance(op, Barrier) else spelling(op)
    what = (
        "whether threads go on past this"
        if control.exits
        else "the number of rounds"
        if isinstance(control, Loop)
        else "this condition"
    )
    notes = [(f"{what} can differ inside a {scope}", control.span)]
    notes += [("a thread can leave here", exit) for exit in control.exits if exit.line != control.span.line]
    hint = "move it out to where every thread runs it, and guard only the work around it"
    if not isinstance(op, Barrier):
        identity = "false" if isinstance(op, Vote) else _identity_text(op) if isinstance(op, Collective) else "0"
        takes_more = (
            isinstance(op, ShuffleCall)
            or len(op.operands) > 1
            or (isinstance(op, Collective) and not op.monoid.builtin)
        )
        hint = _PADDED_FORM.format(identity=identity, call=call, rest=", ..." if takes_more else "")
    message = f"`{call}` must be reached by its whole {scope}, but it is under divergent control"
    return CompileError(message, op.span, hint=hint, notes=notes)


def _identity_text(op: Collective) -> str:
    parts = op.monoid.identity[:1] if op.monoid.builtin else op.monoid.identity
    texts = [str(bool(p.bits)).lower() if p.type.kind == "bool" else f"{p.type}({p.number + 0})" for p in parts]
    return texts[0] if len(texts) == 1 else f"({', '.join(texts)})"


def _trailing_zeros(number: int) -> int:
    return min(_BLOCK, (number & -number).bit_length() - 1) if number else _BLOCK
