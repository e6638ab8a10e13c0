"""Writes a shortcut."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from reducegen.runtime.interop.framework import InlinedArray
from reducegen.runtime.written.inference import inferred_from
from reducegen.runtime.written.writer import LaunchWriter, listed

MISS = object()  # what a shortcut returns for a call that it does not serve

Serve = Callable[[tuple[object, ...], dict[str, object]], Any]


class Latest:
    """The shortcut of the launcher that last ran."""

    def __init__(self) -> None:
        self.shortcut: Serve = lambda values, keywords: MISS


class Shortcut(LaunchWriter):
    """It takes the call as Python gives it. The tests of the shapes also hold the constants that come from them."""

    def write_for(self, values: Sequence[object]) -> Serve | None:
        """For calls that bind the kernel's parameters as these values do."""
        f, form = self.f, self.form
        arrays = [InlinedArray(f"a{form.arrays[at].position}", f"p{at}", a.element) for a, at in self.given.items()]
        kinds = {form.types[array.position] for array in form.arrays}
        inlined = form.has_one_stream and form.arrays[0].framework.inline(f, arrays, kinds, self.device)
        if not inlined:
            return None
        conditions = [f"type(a{at}) is {f.bind(kind)}" for at, kind in enumerate(form.types)]
        for at, read in inferred_from(form)[1]:
            given, wanted = (f"{f.bind(read)}(a{at})", read(values[at])) if read else (f"a{at}", values[at])
            conditions.append(f"{given} == {f.bind(wanted)}")
        miss, other_keywords = f.bind(MISS), f"(*keywords,) != {form.keywords}" if form.keywords else "keywords"
        f.line(f"if len(values) != {form.count - len(form.keywords)} or {other_keywords}: return {miss}")
        f.line(f"{self.values} = {'*values, *keywords.values()' if form.keywords else 'values'}")
        with f.block("try"):
            f.line(f"if not ({' and '.join(conditions + inlined.conditions)}): return {miss}")
            for (array, at), each in zip(self.given.items(), arrays, strict=True):
                f.line(f"[{listed(f'n{at}_', len(array.shape))}] = {each.array}.shape")
            self._plan()
        f.line(f"except Exception: return {miss}")
        for _, _, may_meet in self._overlaps():
            f.line(f"if {may_meet}: return {miss}")
        f.line(f"stream = {inlined.stream}")
        return self._finish()

    def _parameters(self) -> str:
        return "values, keywords"

    def _launch_version(self, classes: str, values: str) -> None:
        f = self.f
        f.line(f"function = {f.bind(self.functions.get)}(({classes} {'True, ' * len(self.given)}))")
        f.line(f"if function is None: return {f.bind(MISS)}")
        f.line(f"function.launch(grid, ({values}), stream)")
