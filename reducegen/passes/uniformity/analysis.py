"""Abstract interpretation of a kernel for some groups of threads, with a few forms in place of each value.

Forms describe the threads that are running. Inside a branch, or in a loop's later rounds, they are narrowed by the
condition that led there, which is how a counter is known not to wrap.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from reducegen.ir.ops import (
    FALSE,
    TRUE,
    Aligned,
    Collective,
    Compute,
    Const,
    Coordinate,
    Effect,
    If,
    Kind,
    Load,
    Loop,
    Op,
    Opcode,
    Operand,
    Scope,
    ShuffleCall,
    ShuffleMode,
    Vote,
)
from reducegen.ir.types import BOOL, I32, Scalar
from reducegen.passes.uniformity.arithmetic import compute
from reducegen.passes.uniformity.dependence import Control, Dependence, condition_of
from reducegen.passes.uniformity.domain import (
    Form,
    Forms,
    Interval,
    hull,
    is_uniform,
    narrowed,
    number_of,
    union,
    varying,
    whole,
    widened,
)
from reducegen.passes.uniformity.groups import Groups

_LONGEST_AXIS = 1 << 60  # no memory holds more, and a counter that runs along one cannot wrap
_PEELED_ROUNDS = (12, 6, 1)  # that are followed one by one, for each depth of nesting
# These keep the work linear in the size of the kernel.
_PATIENCE = 12  # widenings of a loop, after which its ranges are given up; after twice as many, its uniformity too
_MOST_FACTS = 32  # that one condition gives, the nearest first

Saved = dict[Operand, Forms]  # what was known of some values before a condition narrowed it


@dataclass(frozen=True, slots=True)
class Question:
    """Which of the controls are divergent?"""

    dependence: Dependence
    needed: Collection[Op | Operand]  # the controls, and the slice of their conditions and of the grid
    racing: Collection[Op]  # loads of an element that another thread writes meanwhile
    largest_grid: tuple[int, int, int]
    trusts_signs: bool = False  # takes a dividend that may or may not be negative not to be


class Analysis:
    def __init__(self, question: Question, groups: Groups, peels: bool) -> None:
        self.question, self.groups, self.peels = question, groups, peels
        self.divergent: set[Control] = set()
        self.signed_divisions: set[Op] = set()  # that vary, with a dividend that may be negative
        self._known: dict[Operand, Forms] = {}
        self._invariants: dict[Operand, Forms] = {}
        self._depth = 0
        self.grid: list[Interval] = []
        kernel = groups.kernel
        axes = {size for array in kernel.arrays for size in array.shape}
        for value in (dimension.value for dimension in kernel.dimensions if dimension.value in axes):
            self._known[value] = (Form(Interval.of(0, _LONGEST_AXIS)),)
        self._run(kernel.prologue.ops)
        for size, most in zip(kernel.prologue.yields, question.largest_grid, strict=True):
            sizes = hull(self._forms(size), size.type).within(1, most)
            self.grid.append(sizes if sizes.size else Interval.of(1, most))
        self._run(kernel.body.ops)

    def _forms(self, operand: Operand) -> Forms:
        if isinstance(operand, Const):
            return (Form.exactly(number_of(operand)),)
        return self._known.get(operand) or (Form(whole(operand.type)),)  # an argument

    def _may_be(self, condition: Operand, truth: bool) -> bool:
        return hull(self._forms(condition), BOOL).holds(truth)

    def _run(self, ops: Iterable[Op]) -> None:
        for op in ops:
            if op not in self.question.needed:
                continue
            if isinstance(op, If):
                self._branch(op)
            elif isinstance(op, Loop):
                self._loop(op)
            elif isinstance(op, Compute):
                self._compute(op)
            elif isinstance(op, Coordinate):
                self._known[op.results[0]] = (self.groups.coordinate(op, self.grid),)
            else:
                if isinstance(op, ShuffleCall) and op.scope is Scope.BLOCK:
                    self._judge(op)
                form = Form if self._gives_all_the_same(op) else varying
                self._known.update((value, (form(whole(value.type)),)) for value in op.results)

    def _compute(self, op: Compute) -> None:
        (result,), operands = op.results, [self._forms(operand) for operand in op.operands]
        is_signed_division = op.opcode in (Opcode.DIV, Opcode.REM) and result.type.is_signed
        if is_signed_division and self.question.trusts_signs:
            naturals = (Form(base.within(0, base.high), offsets) for base, offsets in operands[0])
            operands[0] = tuple(form for form in naturals if form.base.size) or operands[0]
        self._known[result] = compute(op.opcode, result.type, [operand.type for operand in op.operands], operands)
        may_be_negative = any(form.offsets and form.base.low < 0 for form in operands[0])
        if is_signed_division and may_be_negative and not is_uniform(self._known[result]):
            self.signed_divisions.add(op)

    def _gives_all_the_same(self, op: Op) -> bool:
        groups, scopes = self.groups, list(Scope)
        in_one_block = groups.scope in (Scope.SUBGROUP, Scope.BLOCK)
        in_one_subgroup = in_one_block and groups.size <= groups.subgroup_size
        match op:
            case Load() | Aligned():
                if op.effects & Effect.ATOMIC or op in self.question.racing:
                    return False
                is_one_array = in_one_block or op.array.access != "shared"
                return is_one_array and all(is_uniform(self._forms(index)) for index in op.operands)
            case Collective(kind=Kind.REDUCE_ALL, scope=Scope.SUBGROUP):
                return in_one_block and groups.size <= 1 << op.log2_size
            case Collective(kind=Kind.REDUCE_ALL):
                return scopes.index(groups.scope) <= scopes.index(op.scope)
            case Vote():
                return in_one_subgroup and op.is_unanimous
            case ShuffleCall(scope=Scope.BLOCK) if in_one_block:
                return True
            case ShuffleCall():
                *values, lane = map(self._forms, op.operands)
                low, high, _ = hull(lane, I32)
                exists = groups.size == groups.subgroup_size or 0 <= low <= high < groups.size
                is_broadcast = op.mode is ShuffleMode.INDEX and in_one_subgroup and is_uniform(lane) and exists
                return is_broadcast or all(map(is_uniform, values))
        return False

    def _judge(self, control: Control) -> bool:
        """Whether the group agrees on its condition this time."""
        if not (agrees := is_uniform(self._forms(condition_of(control)))):
            self.divergent.add(control)
        return agrees

    def _branch(self, op: If) -> None:
        self._judge(op)
        condition, arms = condition_of(op), []
        wanted = [position for position, result in enumerate(op.results) if result in self.question.needed]
        for region, truth in ((op.then, True), (op.otherwise, False)):
            if self._may_be(condition, truth):
                saved = self._assume(condition, truth)
                self._run(region.ops)
                arms.append([self._forms(region.yields[position]) for position in wanted])
                self._known.update(saved)
        for position, *yields in zip(wanted, *arms, strict=True):
            result = op.results[position]
            types, operands = (BOOL, result.type, result.type), (self._forms(condition), yields[0], yields[-1])
            self._known[result] = compute(Opcode.SELECT, result.type, types, operands)

    def _loop(self, op: Loop) -> None:
        wanted = [position for position, value in enumerate(op.body.parameters) if value in self.question.needed]
        parameters, following = ([part[at] for at in wanted] for part in (op.body.parameters, op.body.yields[1:]))
        carried = [self._forms(op.operands[position]) for position in wanted]
        peeled = _PEELED_ROUNDS[self._depth] if self.peels and self._depth < len(_PEELED_ROUNDS) else 0
        ops: Sequence[Op] = op.body.ops
        condition, stays_together, changing = condition_of(op), True, self._changing(op)
        ends: list[list[Forms]] = []
        before: Saved = {}
        widenings = 0
        self._depth += 1
        while True:
            if not peeled:  # going on from an outer loop's last visit keeps the work from doubling at each depth
                invariants = self._widen(parameters, carried, widenings := widenings + 1)
            self._known.update(zip(parameters, carried if peeled else invariants, strict=True))
            self._run(ops)
            ops = changing
            stays_together &= self._judge(op)
            if self._may_be(condition, False):
                ends.append([self._forms(value) for value in following])
            if not self._may_be(condition, True):
                break
            is_certain = not self._may_be(condition, False)
            saved = self._assume(condition, True)
            carried = [self._afresh(value, saved) for value in following]
            if peeled:  # what this round's test showed of the values that do not change holds in all later rounds
                before, peeled = saved | before, peeled - 1 if is_certain else 0
                continue
            self._known.update(saved)
            if invariants == self._widen(parameters, carried, widenings):
                break
        self._depth -= 1
        self._known.update(before)
        for position, *last in zip(wanted, *(ends or [carried]), strict=True):
            type, forms = op.results[position].type, [form for each in last for form in each]
            self._known[op.results[position]] = union(forms, type) if stays_together else (varying(hull(forms, type)),)

    def _widen(self, parameters: Sequence[Operand], carried: Sequence[Forms], widenings: int) -> list[Forms]:
        for parameter, forms in zip(parameters, carried, strict=True):
            if earlier := self._invariants.get(parameter):
                forms = widened(earlier, forms, parameter.type)
            if widenings > _PATIENCE:
                form = Form if is_uniform(forms) and widenings <= 2 * _PATIENCE else varying
                forms = (form(whole(parameter.type)),)
            self._invariants[parameter] = forms
        return [self._invariants[parameter] for parameter in parameters]

    def _changing(self, loop: Loop) -> list[Op]:
        """The operations whose results may differ from round to round."""
        values: set[Operand] = set(loop.body.parameters)
        ops = []
        for op in loop.body.ops:
            is_pure = isinstance(op, Compute | Coordinate) or (isinstance(op, Load) and op.array.access == "in")
            if op in self.question.needed and not (is_pure and values.isdisjoint(op.operands)):
                values.update(op.results)
                ops.append(op)
        return ops

    def _definition(self, value: Operand) -> Op | None:
        return self.question.dependence.definitions.get(value, (None,))[0]

    def _afresh(self, value: Operand, saved: Saved) -> Forms:
        """Its forms, now that its operands' may be narrower."""
        if value not in saved and isinstance(op := self._definition(value), Compute):
            saved[value] = self._forms(value)
            self._compute(op)
        return self._forms(value)

    def _assume(self, condition: Operand, truth: bool) -> Saved:
        """Narrows what is known to the threads for which the condition has this value."""
        saved: Saved = {}
        pending = [(condition, truth)]
        while pending and len(saved) < _MOST_FACTS:
            condition, truth = pending.pop(0)
            if condition in saved:
                continue
            self._narrow(condition, truth, truth, saved)
            match op := self._definition(condition):
                case Compute(opcode=Opcode.XOR, operands=(operand, other)) if other == TRUE:
                    pending.append((operand, not truth))
                case Compute(opcode=Opcode.AND | Opcode.OR) if truth == (op.opcode is Opcode.AND):
                    pending += [(operand, truth) for operand in op.operands]
                case Compute(opcode=Opcode.SELECT, operands=(test, chosen, other)):
                    arms = [(test, True), (chosen, truth)], [(test, False), (other, truth)]
                    if len(possible := [arm for arm in arms if all(self._may_be(*fact) for fact in arm)]) == 1:
                        pending += possible[0]
                case If() if op.otherwise.yields[op.results.index(condition)] == (FALSE if truth else TRUE):
                    pending.append((condition_of(op), True))
                case Compute(opcode=Opcode.LT | Opcode.LE) if op.operands[0].type.is_integer:
                    less, more = op.operands if truth else op.operands[::-1]
                    gap, (lowest, highest, _) = truth == (op.opcode is Opcode.LT), whole(less.type)
                    self._narrow(less, lowest, hull(self._forms(more), more.type).high - gap, saved)
                    self._narrow(more, hull(self._forms(less), less.type).low + gap, highest, saved)
        return saved

    def _narrow(self, value: Operand, low: int, high: int, saved: Saved) -> None:
        if not isinstance(value, Const):
            forms = self._forms(value)
            saved.setdefault(value, forms)
            self._known[value] = narrowed(forms, low, high, value.type) or forms
        op = self._definition(value)
        if isinstance(op, Compute) and op.opcode is Opcode.CONVERT and _widens(op.operands[0].type, value.type):
            self._narrow(op.operands[0], low, high, saved)


def _widens(source: Scalar, type: Scalar) -> bool:
    return type.is_integer and source.widens_to(type)
