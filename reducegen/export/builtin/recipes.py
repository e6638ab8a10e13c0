"""Which recipe each floor chooses, and each chosen recipe as a function template."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache

from reducegen.backends.cuda_header.text import by_floor, indented
from reducegen.export.builtin.decisions import Key, Lines, decided
from reducegen.export.builtin.generic import ANY_INDEX, SPAN, TemplateLanes, stand_in
from reducegen.export.builtin.monoids import SUBJECTS, Served, served
from reducegen.export.floors import floors
from reducegen.ir.ops import Kind, Monoid, Operand, Scope, Strategy, Value
from reducegen.ir.types import BOOL
from reducegen.passes import Options, Tune
from reducegen.passes.catalogue import recipes
from reducegen.passes.choose import Chooser
from reducegen.passes.recipes import EMITTERS, keys
from reducegen.passes.request import Request

_FOR_ANY_TYPE = {"tree", "tree-radix-4", "tree-radix-8", "scan", "scan-radix-4"}  # and all of a block's
_GATHER = "block-gather"
_WARP = 32
_CHOSEN_LIKE = {Kind.REDUCE_ALL: Kind.REDUCE, Kind.EXCLUSIVE: Kind.INCLUSIVE}
_CROWDS = 128, 256, 512, 1024  # a subgroup's best recipe depends on how many others share its multiprocessor
_PARAMETERS = {
    Scope.SUBGROUP: ("kind KIND, int LOG2_SIZE, int THREADS, class Monoid, class T", "KIND, LOG2_SIZE, THREADS", ""),
    Scope.BLOCK: ("kind KIND, int THREADS, class Monoid, class T, class Turn", "KIND, THREADS", "Turn turn"),
}


def definitions(scope: Scope, tune: Tune) -> Iterator[str]:
    """The recipes that some floor chooses, and then the function that calls the right one."""
    template, arguments, turn = _PARAMETERS[scope]
    parameters = ["Monoid monoid", "T value", "bool head", *filter(None, [turn])]
    passed = ", ".join(parameter.split()[-1] for parameter in parameters)
    size = "LOG2_SIZE" if scope is Scope.SUBGROUP else "THREADS"
    bodies: dict[str, dict[Key, Lines]] = {_GATHER: {}} if scope is Scope.BLOCK else {}
    arms = []
    for condition, target in floors():
        choices: dict[Key, Lines] = {}
        options = Options(target, tune=tune)
        for each, kind, log2_size, threads in _cases(scope):
            request = Request(scope, kind, (each.monoid,), log2_size, Strategy.AUTO, SPAN)
            recipe = _chosen(options, each.monoid, scope, kind, log2_size, threads)
            choices[f"kind::{kind}", *each.key, log2_size, threads] = (
                f"return {_function(recipe)}<{arguments}>({passed});",
            )
            key = f"kind::{kind}", log2_size if scope is Scope.SUBGROUP else threads, *each.key
            if key not in bodies.setdefault(recipe, {}):
                body = bodies[recipe][key] = _body(recipe, each, request, threads)
                if (
                    scope is Scope.BLOCK
                    and recipe != _GATHER
                    and kind.is_reduction
                    and body == _body(_GATHER, each, request, threads)
                ):
                    bodies[_GATHER][key] = body  # the recipe fell back on that one
                    bodies[recipe][key] = (f"return {_function(_GATHER)}<{arguments}>({passed});",)
        if scope is Scope.BLOCK:  # the threads say it all
            choices = {(*key[:-2], key[-1]): lines for key, lines in choices.items()}
        subjects = ["KIND", *SUBJECTS, *["LOG2_SIZE"] * (scope is Scope.SUBGROUP), "THREADS"]
        arms.append((condition, decided(choices, subjects)))
    listed = ", ".join(f"[[maybe_unused]] {parameter}" for parameter in parameters)
    summaries = {recipe.name: recipe.summary for recipe in recipes()} | {"arg": "the best value, then its lowest index"}
    for recipe, cases in bodies.items():
        yield from (f"// {summaries[recipe][0].upper()}{summaries[recipe][1:]}.", f"template <{template}>")
        yield f"REDUCEGEN_DEVICE T {_function(recipe)}({listed}) {{"
        yield from (*indented(decided(cases, ["KIND", size, *SUBJECTS])), "}", "")
    yield from ("// Each floor's choice, from the measured costs.", f"template <{template}>")
    yield from (f"REDUCEGEN_DEVICE T in_{scope}({', '.join(parameters)}) {{", *indented(by_floor(arms)), "}", "")


def _function(recipe: str) -> str:
    return f"run_{recipe.replace('-', '_')}"


def _cases(scope: Scope) -> Iterator[tuple[Served, Kind, int, int]]:
    if scope is Scope.SUBGROUP:
        sizes = [(log2_size, threads) for log2_size in range(_WARP.bit_length()) for threads in _CROWDS]
    else:
        sizes = [((warps - 1).bit_length(), warps * _WARP) for warps in range(2, _WARP + 1)]
    return ((each, kind, *size) for kind in Kind for each in served() if each.has(kind) for size in sizes)


@cache
def _chosen(options: Options, monoid: Monoid, scope: Scope, kind: Kind, log2_size: int, threads: int) -> str:
    if kind in _CHOSEN_LIKE:
        return _chosen(options, monoid, scope, _CHOSEN_LIKE[kind], log2_size, threads)
    request = Request(scope, kind, (monoid,), log2_size, Strategy.AUTO, SPAN)
    recipe = Chooser(options, threads).choose(request).winner.recipe
    return "arg" if recipe.endswith("-arg") else recipe


def _body(recipe: str, each: Served, request: Request, threads: int) -> Lines:
    is_generic = request.scope is Scope.BLOCK or recipe in _FOR_ANY_TYPE
    monoid = _stand_in(each.monoid.name, each.operand.is_float) if is_generic else each.monoid
    threads = threads if request.scope is Scope.BLOCK else _WARP
    return _emitted(recipe, request.scope, request.kind, monoid, request.log2_size, threads, is_generic)


_stand_in = cache(stand_in)


@cache
def _emitted(
    recipe: str, scope: Scope, kind: Kind, monoid: Monoid, log2_size: int, threads: int, is_generic: bool
) -> Lines:
    lanes, type = TemplateLanes(floors()[0][1], threads, kind), monoid.types[0]
    request = Request(scope, kind, (monoid,), log2_size, Strategy.AUTO, SPAN)
    inputs: dict[Operand, str]
    if recipe == "arg":
        inputs = {Value(type): "value._0", Value(ANY_INDEX): "value._1"}
        results = keys.arg(lambda _, *rest: lanes.extreme(*rest), lanes, request, list(inputs))
        return "using I = decltype(value._1);", *lanes.printed(inputs, results, {ANY_INDEX: "I"})
    inputs = {Value(type): "value"}
    if kind is Kind.SEGMENTED:
        inputs[Value(BOOL)] = "head"
    return lanes.printed(inputs, EMITTERS[recipe](lanes, request, list(inputs)), {type: "T"} if is_generic else {})
