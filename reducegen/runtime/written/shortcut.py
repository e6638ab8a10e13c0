"""Writes a shortcut."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from reducegen.ir.ops import VECTOR_BYTES, Array, Const
from reducegen.runtime.interop.framework import InlinedArray
from reducegen.runtime.written.inference import inferred_from
from reducegen.runtime.written.writer import LaunchWriter

MISS = object()  # what a shortcut returns for a call that it does not serve

Serve = Callable[[tuple[object, ...], dict[str, object]], Any]


def serve_none(values: tuple[object, ...], keywords: dict[str, object]) -> object:
    return MISS


class Latest:
    """The shortcut that would have served the last call."""

    def __init__(self) -> None:
        self.shortcut: Serve = serve_none


class Shortcut(LaunchWriter):
    """It takes the call as Python gives it. The tests of the shapes also hold the constants that come from them."""

    def write_for(self, values: Sequence[object]) -> Serve | None:
        """For calls that bind the kernel's parameters as these values do."""
        f, form = self.f, self.form
        arrays = [self._inlined(array, at) for array, at in self.given.items()]
        inlined = form.has_one_stream and form.arrays[0].framework.inline(f, arrays, self.device)
        if not inlined:
            return None
        others = sorted(set(range(form.count)) - {array.position for array in form.arrays})
        conditions = [f"type(a{at}) is {f.bind(form.types[at])}" for at in others]
        for at, read in inferred_from(form)[1]:
            given, wanted = (f"{f.bind(read)}(a{at})", read(values[at])) if read else (f"a{at}", values[at])
            conditions.append(f"{given} == {f.bind(wanted)}")
        miss, other_keywords = f.bind(MISS), f"(*keywords,) != {form.keywords}" if form.keywords else "keywords"
        f.line(f"if len(values) != {form.count - len(form.keywords)} or {other_keywords}: return {miss}")
        f.line(f"{self.values} = {'*values, *keywords.values()' if form.keywords else 'values'}")
        with f.block("try"):
            f.line(f"if not ({' and '.join(conditions + inlined.conditions)}): return {miss}")
            for assignment in inlined.assignments:
                f.line(assignment)
            self._plan(tests_fixed_sizes=False)
        f.line(f"except Exception: return {miss}")
        for _, _, may_meet in self._overlaps():
            f.line(f"if {may_meet}: return {miss}")
        f.line(f"stream = {inlined.stream}")
        mark = inlined.write_mark
        return self._finish(mark.format(f"a{array.position}") for array in form.arrays if mark and array.is_written)

    def _inlined(self, array: Array, at: int) -> InlinedArray:
        position = self.form.arrays[at].position
        shape = (int(n.number) if isinstance(n, Const) else f"n{at}_{axis}" for axis, n in enumerate(array.shape))
        kind, alignment = self.form.types[position], VECTOR_BYTES if at in self.with_vectors else 1
        return InlinedArray(f"a{position}", kind, array.element, tuple(shape), f"p{at}", alignment)

    def _parameters(self) -> str:
        return "values, keywords"

    def _launch_version(self, classes: str, values: str) -> None:
        f = self.f
        f.line(f"function = {f.bind(self.functions.get)}({classes})")
        f.line(f"if function is None: return {f.bind(MISS)}")
        f.line(f"function.queue(stream, ({values} x, y, z))")
