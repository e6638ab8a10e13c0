"""Judges one call by what its `out` marks pass on: proved for every thread, refuted by inputs, or neither."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import cache

from reducegen.ir.ops import Scope, ShuffleCall, ShuffleMode, Vote
from reducegen.ir.types import BOOL, Scalar
from reducegen.proof.logic.build import all_of, any_of, compare, concat, same
from reducegen.proof.logic.solver import decide
from reducegen.proof.logic.terms import FALSE, Term, cone
from reducegen.proof.model.registers import WARP, Column
from reducegen.proof.report import Counterexample, Finding, Verdict
from reducegen.proof.results.claims import Claim
from reducegen.proof.results.refute import Difference, Goal, Input, Search
from reducegen.proof.results.totals import Totals

_GOALS_TRIED = 4
_INPUTS_SHOWN = 8


def judge_collective(
    claim: Claim, totals: Totals, results: Mapping[int, Column], ranks: Sequence[int], inputs: Sequence[Input]
) -> Finding:
    """`results` is by the part. `inputs` describes all the site's marks, those of other fused calls too."""
    is_total, goals = cache(totals.is_total), []
    for rank in ranks:
        threads = claim.owed(rank)
        for part, column in results.items() if threads is not None else ():
            if threads is not None and not is_total(column[rank], part, threads):
                goals.append(Goal(rank, part, claim.types[part], column[rank], claim.total(threads)[part]))
        if len(goals) >= _GOALS_TRIED:
            break
    positions = [column[0].param[1] for column in claim.inputs]
    return _settle(goals, inputs, positions, claim.origin, _is_loose(claim), totals.facts.suspects)


def judge_total(totals: Totals, result: Term, part: int, threads: int) -> Finding:
    """One term, which is to be a part of the total of some of the claim's inputs."""
    claim = totals.claim
    expected = claim.total(threads)[part] if threads else claim.identity[part]
    is_right = result is expected or (threads and totals.is_total(result, part, threads))
    goals = [] if is_right else [Goal(0, part, claim.types[part], result, expected)]
    return _settle(goals, inputs_of(claim), range(len(claim.inputs)), int, _is_loose(claim), totals.facts.suspects)


def _is_loose(claim: Claim) -> bool:
    """Whether rounding is free."""
    is_rounded = any(type.is_float for type in claim.types) and not (claim.is_selective or claim.counts_flags)
    return claim.fast_math and is_rounded


def inputs_of(claim: Claim) -> list[Input]:
    quiet = [0] if claim.counts_flags else [term.param for term in claim.identity]
    inputs = [Input(type, bits) for type, bits in zip(claim.input_types, [*quiet, 0], strict=False)]
    if claim.is_widened:
        type, bound = claim.types[0], claim.types[0].decode(quiet[0])
        pick = min if claim.call.monoid.name == "min" else max
        span = 256 if abs(bound) < 256 else 65536
        lowest = int(bound) - (span - 1) * (pick is min)
        inputs[0] = Input(type, quiet[0], lambda bits: type.encode((bits - lowest) % span + lowest))
    return inputs


def judge_raw(
    call: ShuffleCall | Vote,
    selectors: Sequence[int],
    columns: Sequence[Column],
    results: Mapping[int, Column],
    ranks: Sequence[int],
) -> Finding:
    goals, width = [], len(columns[0]) if isinstance(call, ShuffleCall) and call.scope is Scope.BLOCK else WARP
    for rank in ranks:
        for position, column in results.items():
            first, type = rank - rank % width, call.results[position].type
            lanes = columns[position][first : first + width]
            expected = (
                _voted(call, lanes, rank) if isinstance(call, Vote) else _moved(call, lanes, rank, selectors[rank])
            )
            if not decide(same(column[rank], expected, type)).holds:
                goals.append(Goal(rank, position, type, column[rank], expected))
        if len(goals) >= _GOALS_TRIED:
            break
    inputs = [Input(operand.type, 0) for operand in call.operands[: len(columns)]]
    return _settle(goals, inputs, range(len(inputs)), lambda rank: rank - rank % width, False, ())


def _voted(call: Vote, lanes: Column, rank: int) -> Term:
    if call.kind == "match_any":
        lanes = tuple(compare("eq", lanes[rank % WARP], other) for other in lanes)
    if call.kind in ("ballot", "match_any"):
        return concat(*lanes, *[FALSE] * (WARP - len(lanes)))
    return any_of(*lanes) if call.kind == "any" else all_of(*lanes)


def _moved(call: ShuffleCall, lanes: Column, rank: int, selector: int) -> Term:
    if call.scope is Scope.BLOCK:
        return lanes[selector]
    lane = rank % WARP
    source = {
        ShuffleMode.INDEX: selector % WARP,
        ShuffleMode.XOR: lane ^ selector % WARP,
        ShuffleMode.DOWN: lane + selector,
        ShuffleMode.UP: lane - selector,
    }[call.mode]
    return lanes[source if 0 <= source < len(lanes) else lane]


def _settle(
    goals: Sequence[Goal],
    inputs: Sequence[Input],
    own: Sequence[int],
    origin: Callable[[int], int],
    is_loose: bool,
    suspects: Sequence[int],
) -> Finding:
    if not goals:
        return Finding(Verdict.PROVED)
    lost = [[t for t in cone([goal.actual]) if t.op == "var" and t.param[0] == "unknown"] for goal in goals]
    exact = [goal for goal, unknowns in zip(goals, lost, strict=True) if not unknowns]
    is_loose = is_loose or any(term.op == "approximate" for term in cone(goal.expected for goal in exact))
    if exact and (found := Search(exact, inputs, is_loose, suspects).run()):
        return _refutation(found, inputs, own, origin(found.goal.thread))
    if lost[0]:
        why = f"depends on {lost[0][0].param[1]}, which is not modelled"
    else:
        why = "could not be shown right, and no inputs were found on which it is wrong"
    return Finding(Verdict.UNKNOWN, f"the result of thread {goals[0].thread} {why}")


def _refutation(found: Difference, inputs: Sequence[Input], own: Sequence[int], origin: int) -> Finding:
    given = {variable.param[1:]: bits for variable, bits in found.values.items() if variable.param[0] == "input"}
    positions = sorted({*own, *(position for position, _ in given)})

    def values_of(rank: int | None) -> list[str]:
        return [shown(given.get((at, rank), inputs[at].quiet), inputs[at].type) for at in positions]

    goal, speaking = found.goal, {origin + rank: values_of(rank) for rank in sorted({rank for _, rank in given})}
    example = Counterexample(
        goal.thread, speaking, values_of(None), shown(found.expected, goal.type), shown(found.actual, goal.type)
    )
    listed = [f"thread {rank} has {_tupled(values)}" for rank, values in speaking.items()]
    if len(listed) > _INPUTS_SHOWN:
        listed[_INPUTS_SHOWN:] = [f"{len(listed) - _INPUTS_SHOWN} more have what --json lists"]
    others = f"{', '.join(listed)} and the others have" if listed else "all threads have"
    reads_undefined = any(term.op == "var" and term.param[0] == "undefined" for term in cone([goal.actual]))
    gets = "reads an absent lane or unwritten scratch, and can get" if reads_undefined else "gets"
    part = f" in part {goal.position}" if len(own) > 1 else ""
    reason = f"thread {goal.thread} {gets} {example.actual}{part}, not {example.expected}, when {others} "
    return Finding(Verdict.REFUTED, reason + _tupled(example.others), example)


def shown(bits: int, type: Scalar) -> str:
    if type is BOOL:
        return str(bool(bits)).lower()
    return f"{type.decode(bits):.9g} [{bits:#0{2 + type.bits // 4}x}]" if type.is_float else str(type.decode(bits))


def _tupled(values: Sequence[str]) -> str:
    return values[0] if len(values) == 1 else f"({', '.join(values)})"
