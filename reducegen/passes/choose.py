"""Chooses a recipe for each collective, and which collectives to fuse. It emits nothing."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import replace

from reducegen.errors import CompileError
from reducegen.ir.ops import Kind, Scope, Strategy
from reducegen.ir.plan import Candidate, Choice, Cost
from reducegen.passes.catalogue import Recipe, recipes
from reducegen.passes.options import Options, Tune
from reducegen.passes.request import Request

_NOISE = 1.02  # costs this close count as equal, and the other measure decides
_MEASURED_THREADS = 128  # the block with which latencies were measured
_QUEUEING = 3  # each further such block, or independent collective, adds about this many throughput costs of waiting


class Chooser:
    def __init__(self, options: Options, threads: int) -> None:
        self.options = options
        self.threads = threads

    def choose(self, request: Request) -> Choice:
        if request.log2_size == 0:
            request = replace(request, strategy=Strategy.SHUFFLE)  # a group of one has nothing to do
        legal, barred = self._candidates(request)
        if not legal:
            raise self._refusal(request, barred)
        winner, reason = self._best(request, legal)
        losers = [
            Candidate(r.name, self._defeat(cost, legal[winner]), cost) for r, cost in legal.items() if r != winner
        ]
        return Choice(Candidate(winner.name, f"{winner.summary}; {reason}", legal[winner]), (*losers, *barred))

    def partition(self, requests: Sequence[Request]) -> list[tuple[list[int], Request]]:
        """Which of these independent requests to serve together: their positions, and the request for them all."""
        alike: dict[Hashable, list[int]] = {}
        for position, request in enumerate(requests):
            alike.setdefault(_fusion_key(request, position), []).append(position)
        groups = []
        for positions in alike.values():
            while positions:
                count = self._most_worth_fusing([requests[position] for position in positions])
                groups.append(positions[:count])
                positions = positions[count:]
        return [(group, replace(_fuse([requests[at] for at in group]), alongside=len(groups))) for group in groups]

    def _most_worth_fusing(self, requests: Sequence[Request]) -> int:
        if requests[0].scope is not Scope.SUBGROUP or len(requests) == 1:
            return len(requests)  # a barrier saved always pays
        for count in sorted({count for recipe in recipes() for count in recipe.fused if 1 < count <= len(requests)})[
            ::-1
        ]:
            for recipe, cost in self._candidates(_fuse(requests[:count]))[0].items():
                if recipe.name == self.options.prefer:
                    return count
                apart = None if self.options.prefer else self.choose(replace(requests[0], alongside=count)).winner.cost
                if (
                    cost
                    and apart
                    and self._measures(cost) < self._measures(Cost(apart.latency, count * apart.throughput))
                ):
                    return count
        return 1

    def _candidates(self, request: Request) -> tuple[dict[Recipe, Cost | None], list[Candidate]]:
        legal, barred = {}, []
        for recipe in recipes():
            if not recipe.computes(request) or recipe.is_foreign(request, self.options):
                continue
            if obstacle := recipe.obstacle(request, self.options, self.threads):
                barred.append(Candidate(recipe.name, obstacle))
            else:
                legal[recipe] = self._in_company(recipe.cost(request, self.options), request)
        return legal, barred

    def _in_company(self, cost: Cost | None, request: Request) -> Cost | None:
        """A recipe that spends shuffles to save latency loses that gain when others want the same unit."""
        if cost is None or request.scope is not Scope.SUBGROUP:
            return cost
        others = request.alongside * max(1, self.threads / _MEASURED_THREADS) - 1
        return Cost(round(cost.latency + others * _QUEUEING * cost.throughput, 1), cost.throughput)

    def _best(self, request: Request, legal: dict[Recipe, Cost | None]) -> tuple[Recipe, str]:
        if len(legal) == 1:
            return next(iter(legal)), "the only recipe that may be used here"
        if preferred := next((recipe for recipe in legal if recipe.name == self.options.prefer), None):
            return preferred, "asked for by name"
        measured = {recipe: self._measures(cost) for recipe, cost in legal.items() if cost}
        if not measured:  # a narrow group takes one redux for each group, which only a measurement can justify
            is_narrow = request.scope is Scope.SUBGROUP and request.log2_size < self.options.target.log2_subgroup_size
            first = next(
                (recipe for recipe in legal if not (is_narrow and recipe.family == "redux")), next(iter(legal))
            )
            return first, f"the first choice where costs are not measured, as on {self.options.target.name}"
        least = min(first for first, _ in measured.values())
        near = [recipe for recipe, (first, _) in measured.items() if first <= least * _NOISE]
        return min(near, key=lambda recipe: measured[recipe][1]), f"the best {self.options.tune}"

    def _measures(self, cost: Cost) -> tuple[float, float]:
        pair = cost.latency, cost.throughput
        return pair if self.options.tune is Tune.LATENCY else (pair[1], pair[0])

    def _defeat(self, loser: Cost | None, winner: Cost | None) -> str:
        if not (loser and winner):
            return "its cost is not measured here"
        (own, _), (best, _) = self._measures(loser), self._measures(winner)
        if own <= best * _NOISE:
            return f"the same {self.options.tune}, and no better otherwise"
        return f"{own / best:.2f}x the {self.options.tune} cost"

    def _refusal(self, request: Request, barred: Sequence[Candidate]) -> CompileError:
        what = f"{request.monoid.name} of {', '.join(map(str, request.monoid.types))}"
        families = {recipe.name: recipe.family for recipe in recipes()}
        reasons = [candidate.reason for candidate in barred if families[candidate.recipe] == request.strategy]
        general = (
            f"no redux recipe computes the {what}" if request.kind.is_reduction else "redux does not compute scans"
        )
        message = f"strategy `{request.strategy}` cannot serve this call: {reasons[-1] if reasons else general}"
        return CompileError(message, request.span, hint="use `strategy=auto` here, or a floor that has the instruction")


def _fuse(requests: Sequence[Request]) -> Request:
    if len(requests) == 1:
        return requests[0]
    kind = Kind.REDUCE if all(request.kind is Kind.REDUCE for request in requests) else Kind.REDUCE_ALL
    return replace(requests[0], kind=kind, monoids=tuple(request.monoid for request in requests))


def _fusion_key(request: Request, position: int) -> Hashable:
    if request.strategy is Strategy.SHUFFLE:
        return position
    if request.scope is not Scope.SUBGROUP:
        return request.scope, request.strategy
    monoid = request.monoid
    return monoid.name, monoid.builtin, monoid.types, request.log2_size, request.strategy, request.counts_flags
