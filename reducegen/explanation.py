"""The compiler's decisions as plain data."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from reducegen.errors import CompileError
from reducegen.ir.ops import Collective
from reducegen.ir.plan import Candidate, Choice, Site, path_of, spelling
from reducegen.passes import lower
from reducegen.pipeline import Compiled
from reducegen.targets import TARGETS, Target

_LANDMARKS = ("sm_75", "sm_80", "sm_90", "sm_100a")  # the floors at which the choices change


def explain(compiled: Compiled) -> list[dict[str, Any]]:
    """An entry for each collective, in the order of the source."""
    target = compiled.options.target
    floors = [TARGETS[name] for name in _LANDMARKS if name != target.name and TARGETS[name].backend == target.backend]
    elsewhere = {floor.name: _recipes_on(floor, compiled) for floor in floors}
    entries = [
        {
            "kernel": compiled.written.name,
            "arch": target.name,
            "file": call.span.source.name,
            "line": call.span.line,
            "column": call.span.column,
            "call": spelling(call),
            "types": [result.type.name for result in call.results],
            "log2_size": call.log2_size if isinstance(call, Collective) and call.scope == "subgroup" else None,
            "path": path_of(site.promised),
            **_choice(site.choice),
            "steps": [_choice(step) for step in site.steps],
            "instructions": dict(site.promised),
            "fused_with": [other.span.line for other in site.calls if other is not call],
            "other_floors": {
                name: recipes.get((call.span, spelling(call)), "a compile error") for name, recipes in elsewhere.items()
            },
        }
        for site in compiled.sites
        for call in site.calls
    ]
    return sorted(entries, key=lambda entry: (entry["file"], entry["line"], entry["column"]))


def _recipes_on(floor: Target, compiled: Compiled) -> dict[object, str]:
    try:
        _, sites = lower(compiled.written, replace(compiled.options, target=floor))
    except CompileError:
        return {}
    return {(call.span, spelling(call)): _summary(site) for site in sites for call in site.calls}


def _summary(site: Site) -> str:
    steps = ", ".join(dict.fromkeys(step.winner.recipe for step in site.steps))
    return site.choice.winner.recipe + (f" ({steps})" if steps else "")


def _choice(choice: Choice) -> dict[str, Any]:
    return {**_candidate(choice.winner), "alternatives": [_candidate(loser) for loser in choice.losers]}


def _candidate(candidate: Candidate) -> dict[str, Any]:
    cost = candidate.cost
    return {
        "recipe": candidate.recipe,
        "reason": candidate.reason,
        "latency_ns": cost and cost.latency,
        "throughput_ns": cost and cost.throughput,
    }
