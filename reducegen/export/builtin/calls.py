"""The header's public functions, which have the language's names."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Literal

from reducegen.backends.cuda_header.text import by_floor, indented
from reducegen.export.builtin.generic import ANY_INTEGER, SPAN, TemplateLanes
from reducegen.export.builtin.monoids import operation
from reducegen.export.floors import floors
from reducegen.ir.monoids import ARG_OPERATORS, OPERATORS
from reducegen.ir.ops import Kind, Operand, Scope, ShuffleMode, Value, Vote
from reducegen.ir.types import BOOL, I32, U8, U16, U32, U64
from reducegen.passes.recipes.broadcast import broadcast
from reducegen.passes.recipes.match import match_any
from reducegen.passes.recipes.shuffles import shuffle_as_written

_RESULTS = {
    Kind.REDUCE: "The total, in the group's first thread only.",
    Kind.REDUCE_ALL: "The total, in every thread.",
    Kind.INCLUSIVE: "The total up to and with this thread's value.",
    Kind.EXCLUSIVE: "The total of the threads before this one.",
    Kind.SEGMENTED: "An inclusive scan that starts again where `head` is true.",
}
_DUTIES = {
    Scope.SUBGROUP: (
        "The caller must ensure that all 32 threads of a warp make each call together.",
        "Each aligned group of 2^LOG2_SIZE lanes has a result of its own.",
    ),
    Scope.BLOCK: (
        "The caller must ensure that the block has THREADS threads, and that all make each call together.",
        "A call is safe in a loop. `turns` or `synced` as its last argument saves it a barrier.",
    ),
}
_SHUFFLES = {ShuffleMode.INDEX: ("", "lane"), ShuffleMode.XOR: ("_xor", "mask")}
_SHUFFLES |= {ShuffleMode.DOWN: ("_down", "delta"), ShuffleMode.UP: ("_up", "delta")}


def namespace(scope: Scope) -> Iterator[str]:
    yield from (*(f"// {line}" for line in _DUTIES[scope]), f"namespace {scope} {{")
    for kind in Kind:
        yield f"// {_RESULTS[kind]}"
        yield from _reductions_or_scans(scope, kind)
    yield from _raw_parts() if scope is Scope.SUBGROUP else _broadcast()
    yield from (f"}}  // namespace {scope}", "")


def _reductions_or_scans(scope: Scope, kind: Kind) -> Iterator[str]:
    is_block, has_head = scope is Scope.BLOCK, kind is Kind.SEGMENTED
    size, default = ("THREADS", "") if is_block else ("LOG2_SIZE", " = 5")

    def function(name: str, types: str, result: str, parameters: str, through: str, arguments: str) -> str:
        head = (
            f"template <int {size}{default}, {types}{', class... Turns' * is_block}> REDUCEGEN_DEVICE {result} {name}"
        )
        group = f"detail::over_{scope}<{size}>, detail::kind::{kind}"
        call = f'detail::{through.format(group)}("{scope}::{name}", {arguments}{", turns..." * is_block})'
        return f"{head}({parameters}{', Turns&&... turns' * is_block}) {{\n  return {call};\n}}"

    parameters, arguments = "T value" + ", bool head" * has_head, "value, " + ("head" if has_head else "false")
    for name in OPERATORS:
        through = f"by_operator<{{}}, detail::operation::{operation(name)}>"
        yield function(f"{kind}_{name}", "class T", "T", parameters, through, arguments)
    for name in ARG_OPERATORS if kind.is_reduction else ():
        through = f"by_index<{{}}, detail::operation::{name}>"
        yield function(f"{kind}_{name}", "class T, class I", "tuple<T, I>", "T value, I index", through, "value, index")
    parameters += ", Combine combine, typename detail::exactly<T>::type identity"
    name = kind if kind.is_reduction else f"{kind}_scan"
    yield function(
        name, "class T, class Combine", "T", parameters, "by_combiner<{}>", f"{arguments}, combine, identity"
    )


def _checked(head: str, check: str, body: Sequence[str]) -> list[str]:
    return [f"{head} {{", *indented([f"detail::{check};", *body]), "}"]


def _raw_parts() -> Iterator[str]:
    def function(template: str, result: str, name: str, parameters: str, body: Sequence[str]) -> list[str]:
        head = f"{template}REDUCEGEN_DEVICE {result} {name}({parameters})"
        return _checked(head, f'expect_subgroup("subgroup::{name}")', body)

    newest = floors()[0][1]
    yield "// A value of any type from another lane; or this lane's own, if that lane does not exist."
    for mode, (suffix, source) in _SHUFFLES.items():
        lanes = TemplateLanes(newest, 32)
        inputs: dict[Operand, str] = {Value(ANY_INTEGER): "value", Value(I32): source}
        body = lanes.printed(inputs, shuffle_as_written(lanes, mode, list(inputs)), {ANY_INTEGER: "T"})
        yield from function("template <class T> ", "T", f"shuffle{suffix}", f"T value, int {source}", body)
    votes: Sequence[Literal["ballot", "any", "all"]] = "ballot", "any", "all"
    for kind in votes:
        lanes, flag, type = TemplateLanes(newest, 32), Value(BOOL), U32 if kind == "ballot" else BOOL
        results = lanes.b.emit(Vote(results=(Value(type),), operands=(flag,), kind=kind, span=SPAN))
        body = lanes.printed({flag: "flag"}, list(results), {})
        yield from function("", "unsigned" if type is U32 else "bool", kind, "bool flag", body)
    yield "// A bit for each lane whose value has the same bits as this lane's."
    arms = []
    for condition, target in floors():
        lines = []
        for type in (U8, U16, U32, U64):
            lanes, bits = TemplateLanes(target, 32), Value(type)
            body = lanes.printed({bits: "bits"}, [match_any(lanes, bits)], {})
            named = f"const auto bits = detail::bitcast<detail::{type}>(value);"
            lines += [f"if constexpr (sizeof(T) == {type.bytes}) {{", *indented([named, *body]), "}"]
        arms.append((condition, lines))
    is_scalar = 'static_assert(sizeof(T) <= 8 && !(sizeof(T) & (sizeof(T) - 1)), "it takes 1, 2, 4 or 8 bytes");'
    yield from function("template <class T> ", "unsigned", "match_any", "T value", [is_scalar, *by_floor(arms)])


def _broadcast() -> Iterator[str]:
    inputs: dict[Operand, str] = {Value(ANY_INTEGER): "value", Value(I32): "source"}
    (value, source), bodies = inputs, []
    for threads in (32, 64):
        lanes = TemplateLanes(floors()[0][1], threads)
        bodies.append(indented(lanes.printed(inputs, broadcast(lanes, [value], source), {ANY_INTEGER: "T"})))
    body = ["const int source = (rank % THREADS + THREADS) % THREADS;", "if constexpr (THREADS == 32) {"]
    body += ["  (void(turns), ...);", *bodies[0], "} else {", "  const auto turn = detail::take_turn(turns...);"]
    head = "template <int THREADS, class T, class... Turns> REDUCEGEN_DEVICE T broadcast"
    yield "// The value of the thread with that rank, which all threads must agree on. It counts modulo THREADS."
    yield from _checked(
        f"{head}(T value, int rank, Turns&&... turns)",
        'expect_threads<THREADS>("block::broadcast")',
        [*body, *bodies[1], "}"],
    )
