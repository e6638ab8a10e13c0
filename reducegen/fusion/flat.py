"""A call as the frameworks want it: from a list of arrays and floats to a list of arrays, with all else fixed.

Each step, such as taking the gradient or adding a batch, makes another such call. Steps are plain data, so a graph can
name them.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, NamedTuple

from reducegen.fusion.batching import batched
from reducegen.fusion.form import Definition, Form
from reducegen.fusion.gradient import passes
from reducegen.fusion.plan import Opaque, as_result
from reducegen.fusion.trace.array import Traced, placeholder
from reducegen.fusion.trace.containers import map_leaves
from reducegen.fusion.trace.dtypes import TraceError
from reducegen.fusion.trace.stages import STAGES
from reducegen.fusion.trace.tracking import map_parts, with_origin
from reducegen.ir.types import F32, F64, SCALARS, signed, unsigned
from reducegen.sim import DTYPES

Step = tuple[Any, ...]  # its name in `_STEPS`, and its arguments


@dataclass(frozen=True)
class Slot:
    index: int  # among a call's results


@dataclass(eq=False)
class Note(Opaque):
    """What a trace found out. A call gives it before its results."""

    structure: Any  # what the function returned, with a slot for each array
    saved: passes.Saved | None = None  # by a forward pass
    types: list[str] = field(default_factory=list)  # of the results, each with its rank

    def filled(self, results: Sequence[Any]) -> Any:
        if isinstance(self.structure, Slot):
            return results[0]
        return map_leaves(lambda leaf: results[leaf.index] if isinstance(leaf, Slot) else leaf, self.structure)

    @cached_property
    def summary(self) -> str:
        """A graph that was made for another summary must not run this call."""
        return " ".join([*self.types, *([str(tuple(self.saved))] if self.saved else [])])


class Body(NamedTuple):
    names: tuple[str, ...]  # of the arrays
    trace: Callable[[Sequence[Any], list[Any]], tuple[Note, list[Any]]]  # on the floats and the arrays


class FlatCall:
    def __init__(self, definition: Definition, body: Body, floats: Mapping[str, type], origin: Any) -> None:
        """`origin` is the function and its arguments, for whoever must name the call."""
        self.definition, self.body, self.floats, self.origin = definition, body, floats, origin
        self.first, self.steps = self, tuple[Step, ...]()
        self._next: dict[Step, FlatCall] = {}
        self._entries: dict[Hashable, Callable[..., Any]] = {}

    def then(self, *step: Any) -> FlatCall:
        if (call := self._next.get(step)) is None:
            body = _STEPS[step[0]](self.body, *step[1:])
            call = FlatCall(self.definition, body, self.floats, self.origin)
            call.first, call.steps, self._next[step] = self.first, (*self.steps, step), call
        return call

    def trace(self, floats: Sequence[Any], arrays: list[Any]) -> tuple[Note, list[Any]]:
        note, results = self.body.trace(floats, arrays)
        return Note(note.structure, note.saved, [f"{array.dtype}[{array.ndim}]" for array in results]), results

    def run(self, *values: Any) -> list[Any]:
        """Takes the arrays and then the floats. Gives the note and then the results."""
        entry = self._entries.get(key := tuple(map(type, values)))
        if entry is None:
            names = {name: at for at, name in enumerate((*self.body.names, *self.floats))}
            entry = self._entries[key] = Form(self.definition, self._traced_by_name, names, {}, values).entry(())
        return entry(*values)  # type: ignore[no-any-return]

    def _traced_by_name(self, given: Mapping[str, object]) -> list[Any]:
        note, results = self.trace([given[name] for name in self.floats], [given[name] for name in self.body.names])
        return [note, *results]


def body_of(function: Callable[[dict[str, Any]], Any], arrays: Sequence[str], floats: Sequence[str]) -> Body:
    def trace(numbers: Sequence[Any], given: list[Any]) -> tuple[Note, list[Any]]:
        results: list[Any] = []

        def slot(leaf: object) -> object:
            if (array := as_result(leaf)) is None:
                return leaf
            results.append(array)
            return Slot(len(results) - 1)

        returned = function(dict(zip((*arrays, *floats), (*given, *numbers), strict=True)))
        return Note(map_leaves(slot, returned)), results

    return Body(tuple(arrays), trace)


class _Results:
    """A body as a function of arrays alone, which holds on to its note."""

    def __init__(self, body: Body, floats: Sequence[Any]) -> None:
        self.body, self.floats = body, floats

    def __call__(self, arrays: list[Any]) -> list[Any]:
        self.note, results = self.body.trace(self.floats, arrays)
        return results


def _forward(body: Body, wanted: tuple[bool, ...], most_bits: int) -> Body:
    def trace(floats: Sequence[Any], arrays: list[Any]) -> tuple[Note, list[Any]]:
        saved, results = passes.forward(function := _Results(body, floats), arrays, wanted, most_bits)
        return Note(function.note.structure, saved), results

    return Body(body.names, trace)


def _backward(body: Body, wanted: tuple[bool, ...], saved: Any, has_grad: tuple[bool, ...]) -> Body:
    """Takes the arguments, the saved totals, and the gradients that there are.

    For an argument that it does not read, it takes an empty array with one more axis in front.
    """
    reads, totals, _ = saved
    names = (*body.names, *(f"saved {number}" for number, _ in totals))
    names += tuple(f"grad {at}" for at, is_given in enumerate(has_grad) if is_given)

    def trace(floats: Sequence[Any], arrays: list[Any]) -> tuple[Note, list[Any]]:
        rest, checks = iter(arrays), len(refusals := STAGES.get().refusals)
        unread = partial(map_parts, lambda part: placeholder(part.type, part.sizes[1:]))
        arguments = [next(rest) if is_read else unread(next(rest)) for is_read in reads]
        recalled = {number: next(rest) for number, _ in totals}
        grads = [next(rest) if is_given else None for is_given in has_grad]
        gradients = passes.backward(_Results(body, floats), arguments, wanted, recalled, grads)
        del refusals[checks:]  # the forward pass has made them
        results = list({id(each): each for each in gradients if each is not None}.values())
        slots = {id(each): Slot(at) for at, each in enumerate(results)}
        return Note([slots.get(id(each)) for each in gradients]), results

    return Body(names, trace)


def _batch(body: Body, has_batch: tuple[bool, ...]) -> Body:
    def trace(floats: Sequence[Any], arrays: list[Any]) -> tuple[Note, list[Any]]:
        results = batched(function := _Results(body, floats), arrays, has_batch)
        return function.note, results

    return Body(body.names, trace)


def _cast(body: Body, name: str) -> Body:
    """As autocast does: every float array but those of f64."""

    def cast(array: Any) -> Any:
        is_cast = isinstance(array, Traced) and array.type.is_float and array.type is not F64
        return array.astype(DTYPES[SCALARS[name]]) if is_cast else array

    return Body(body.names, lambda floats, arrays: body.trace(floats, list(map(cast, arrays))))


def _weaken(body: Body, are_weak: tuple[bool, ...]) -> Body:
    """Those arrays stand for Python's floats."""

    def weak(array: Traced) -> Traced:
        array = with_origin(array, array.origin)
        array.is_weak = True
        return array

    def trace(floats: Sequence[Any], arrays: list[Any]) -> tuple[Note, list[Any]]:
        return body.trace(floats, [weak(a) if is_weak else a for a, is_weak in zip(arrays, are_weak, strict=True)])

    return Body(body.names, trace)


def _narrow(body: Body) -> Body:
    """Results of 64 bits get 32, as JAX has it by default."""

    def narrowed(array: Traced) -> Traced:
        if array.is_whole_words:
            raise TraceError("exact parts need 64 bits", hint="set JAX's option `jax_enable_x64`")
        type = F32 if array.type.is_float else signed(32) if array.type.is_signed else unsigned(32)
        return array.astype(DTYPES[type]) if array.type.bits == 64 else array

    def trace(floats: Sequence[Any], arrays: list[Any]) -> tuple[Note, list[Any]]:
        note, results = body.trace(floats, arrays)
        return note, [map_parts(narrowed, result) for result in results]

    return Body(body.names, trace)


_STEPS: dict[str, Callable[..., Body]] = {
    "forward": _forward,
    "backward": _backward,
    "batch": _batch,
    "cast": _cast,
    "weaken": _weaken,
    "narrow": _narrow,
}
