"""Finds the source's own acquires, releases and fences in the PTX, at least as strong and for as wide a scope.

An access counts as a release if it is one, or if a fence stands right before it on every path; likewise an acquire.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from reducegen.errors import Span
from reducegen.ir.ops import Assumptions, Atomic, Fence, Load, Order, Scope, Store, walk
from reducegen.proof.code import KernelCode
from reducegen.proof.report import Finding, ResultReport, Verdict
from reducegen.proof.semantics import Reach, Semantics, is_fence, semantics
from reducegen.ptx import Instruction

_KINDS = {"ld": "load", "st": "store", "atom": "update", "red": "update"}
_SHARED = "shared memory"  # the source's arrays there may be one block in the PTX
_REACHES = {Scope.BLOCK: Reach.BLOCK, Scope.CLUSTER: Reach.CLUSTER, Scope.GRID: Reach.GRID}
_Neighbours = Callable[[int], Sequence[int]]
_Strength = Callable[[Semantics], Reach]


@dataclass(frozen=True, slots=True)
class _Demand:
    kind: str
    memory: str  # the array; empty for a fence
    semantics: Semantics
    name: str
    span: Span
    is_certain: bool  # it is in no branch or loop, so that no compiler may drop it, or merge it with another


def effective_semantics(
    code: KernelCode, place: int, ignores: Callable[[Instruction], bool] | None = None
) -> Semantics:
    """With the fences around it. The search for those stops at any other access that it does not ignore."""
    flow, own = code.flow, semantics(code.flow.instructions[place])

    def always_meets(neighbours: _Neighbours, strength: _Strength, reach: Reach) -> bool:
        seen, pending = {place}, [place]
        while pending:
            if not (following := neighbours(pending.pop())):
                return False
            for other in set(following) - seen:
                seen.add(other)
                item = flow.instructions.get(other)
                if item and _is_access(item) and not (ignores and ignores(item)):
                    return False
                if not (item and is_fence(item) and not item.guard and strength(semantics(item)) >= reach):
                    pending.append(other)
        return True

    def fenced(neighbours: _Neighbours, strength: _Strength) -> Reach:
        reaches = (reach for reach in reversed(Reach) if Reach.NONE < reach <= own.atomic)
        return next((reach for reach in reaches if always_meets(neighbours, strength, reach)), Reach.NONE)

    acquire = fenced(lambda at: code.body.successors(at) if at < flow.exit else (), lambda fence: fence.acquire)
    release = fenced(lambda at: flow.predecessors[at] if at else (), lambda fence: fence.release)
    return Semantics(own.atomic, max(own.acquire, acquire), max(own.release, release))


def _is_access(instruction: Instruction) -> bool:
    """To memory that another thread may write or read."""
    is_private = not {"param", "local", "const", "nc"}.isdisjoint(instruction.modifiers)
    return instruction.opcode in _KINDS and not is_private


def check_orderings(code: KernelCode) -> list[ResultReport]:
    """A verdict for each ordering in the source. A relaxed update gets one only if the PTX narrows its scope."""
    demands = list(_demands(code))
    if all(demand.semantics == Semantics() for demand in demands):
        return []
    offers = list(_offers(code))
    reports: dict[tuple[Span, str], ResultReport] = {}
    for demand in demands:
        if demand.semantics != Semantics():
            alike = [other for other in demands if (other.kind, other.memory) == (demand.kind, demand.memory)]
            found = [offer[2:] for offer in offers if offer[:2] == (demand.kind, demand.memory)]
            finding = _judge(demand, alike, found)
            if finding.verdict is not Verdict.PROVED or not _is_relaxed_update(demand):
                reports[demand.span, demand.name] = ResultReport(demand.name, demand.span.line, *finding)
    return list(reports.values())


def _is_relaxed_update(demand: _Demand) -> bool:
    return demand.kind == "update" and not (demand.semantics.acquire or demand.semantics.release)


def _judge(demand: _Demand, alike: list[_Demand], found: list[tuple[Semantics, Instruction]]) -> Finding:
    for offered, instruction in found if demand.kind != "fence" else ():
        is_step_of_an_update = instruction.opcode == "ld" and "volatile" in instruction.modifiers
        if not (is_step_of_an_update or any(offered.covers(other.semantics) for other in alike)):
            return Finding(Verdict.REFUTED, f"`{instruction.name}` on line {instruction.line} of the PTX is {offered}")
    enough = sum(offered.covers(demand.semantics) for offered, _ in found)
    needed = sum(other.is_certain and other.semantics.covers(demand.semantics) for other in alike)
    if _is_relaxed_update(demand) or enough >= max(needed, 1):
        return Finding(Verdict.PROVED)
    if enough < needed:
        return Finding(Verdict.REFUTED, f"the source has {needed} that strong, and the PTX has {enough}")
    return Finding(Verdict.UNKNOWN, "the PTX has none that strong, which is right only if it can never be reached")


def _demands(code: KernelCode) -> Iterator[_Demand]:
    kernel, lowered = code.kernel, code.compiled.lowered
    certain = set(kernel.body.ops)
    # What a call's sizes rule out is gone from the lowered kernel.
    kept = {op.span for op in walk(lowered.body)} if code.compiled.assumptions != Assumptions() else None
    for op in walk(kernel.body):
        if not isinstance(op, Load | Store | Atomic | Fence) or not (op in certain or kept is None or op.span in kept):
            continue
        reach = Reach.BLOCK if op.scope is Scope.CLUSTER and kernel.cluster == 1 else _REACHES[op.scope]
        acquire, release = (reach if orders else Reach.NONE for orders in (op.order.acquires, op.order.releases))
        wanted = Semantics() if op.order is Order.PLAIN else Semantics(reach, acquire, release)
        if isinstance(op, Fence):
            yield _Demand("fence", "", wanted, f"fence ({wanted})", op.span, op in certain)
            continue
        kind = "load" if isinstance(op, Load) else "store" if isinstance(op, Store) else "update"
        memory = _SHARED if op.array.access == "shared" else op.array.name
        if isinstance(op, Atomic) and op.is_float_extreme:  # its loop starts with a load
            relaxed = Semantics(Reach.BLOCK if memory == _SHARED else reach)
            yield _Demand("load", memory, relaxed, f"atomic load of {op.array.name} ({relaxed})", op.span, False)
        name = f"atomic {kind} of {op.array.name} ({wanted})"
        wanted = wanted.within(Reach.BLOCK) if memory == _SHARED else wanted
        yield _Demand(kind, memory, wanted, name, op.span, op in certain)


def _offers(code: KernelCode) -> Iterator[tuple[str, str, Semantics, Instruction]]:
    adds_halves = any(isinstance(op, Atomic) and op.array.element.is_half for op in walk(code.kernel.body))
    for place, instruction in code.flow.instructions.items():
        if is_fence(instruction) and not instruction.guard:
            yield "fence", "", semantics(instruction), instruction
        elif instruction.opcode in _KINDS and (arrays := code.touched_by(instruction) - code.scratch):
            memories = {code.parameters[name].name if name in code.parameters else _SHARED for name in arrays}
            if len(memories) > 1 and not semantics(instruction).atomic:  # it need not touch the one that is asked about
                continue

            def is_same_update(other: Instruction, arrays: set[str] = arrays) -> bool:
                """An exact float add is a load and a loop of compare-and-swap, all between one pair of fences."""
                is_step = semantics(other).atomic or (adds_halves and other.opcode == "ld")  # LLVM's load is plain
                return bool(is_step) and code.touched_by(other) == arrays

            offered = effective_semantics(code, place, is_same_update if instruction.opcode == "atom" else None)
            for memory in memories:
                yield _KINDS[instruction.opcode], memory, offered, instruction
