"""Writes a launcher."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any, NoReturn

from reducegen.ir.ops import VECTOR_BYTES
from reducegen.runtime.binding.overlap import refuse_overlap
from reducegen.runtime.cuda import Function, open_gpu
from reducegen.runtime.form import Form
from reducegen.runtime.views import Fields
from reducegen.runtime.written.shortcut import Latest, Serve, serve_none
from reducegen.runtime.written.writer import LaunchWriter, listed


class Launcher(LaunchWriter):
    def write(self, latest: Latest, shortcut: Serve | None) -> Callable[..., Any]:
        f = self.f
        with f.block("try"):
            for array, at in self.given.items():
                f.line(f"p{at}, _, [{listed(f'n{at}_', len(array.shape))}], s{at}, _ = f{at}")
            self._plan(tests_fixed_sizes=True)
        with f.block("except (ValueError, ArithmeticError)"):
            f.line("grid = None")
        f.line(f"if grid is None: {f.bind(partial(_explain, self.form, self.device))}({self._whole_call})")
        usual = [f"s{at} is None" for at in self.given.values()]
        usual += [f"p{at} % {VECTOR_BYTES} == 0" for at in self.with_vectors]
        f.line(f"is_usual = all(usual := ({', '.join(usual)},))")
        if shortcut:
            f.line(f"{f.bind(latest)}.shortcut = {f.bind(shortcut)} if is_usual else {f.bind(serve_none)}")
        for written, other, may_meet in self._overlaps():
            i, j = self.given[written], self.given[other]
            refuse = f"{f.bind(refuse_overlap)}({written.name!r}, f{i}, {other.name!r}, f{j}, {f.bind(written.span)})"
            f.line(f"if s{i} or s{j} or ({may_meet}): {refuse}")
        outputs = (array for array in self.form.arrays if array.is_written)
        return self._finish(f"{f.bind(array.framework.mark_written)}(a{array.position})" for array in outputs)

    @property
    def _whole_call(self) -> str:
        return f"({self.values}), ({self.fields})"

    def _parameters(self) -> str:
        return f"stream, {self.values} {self.fields}"

    def _launch_version(self, classes: str, values: str) -> None:
        f, load = self.f, partial(_load, self.form, self.device, self.functions)
        f.line(f"key = {classes} if is_usual else ({classes}, usual)")
        f.line(f"function = {f.bind(self.functions.get)}(key) or {f.bind(load)}(key, {self._whole_call})")
        f.line(f"values = [{values}]")
        for at in (self.given[array] for array in self.kernel.arrays if array in self.given):
            f.line(f"if s{at}: values += s{at}")
        f.line("function.queue(stream, values + [x, y, z])")


def _load(
    form: Form,
    device: int,
    functions: dict[Hashable, Function],
    key: Hashable,
    values: Sequence[object],
    fields: Sequence[Fields],
) -> Function:
    code, launch = form.plan_views(values, fields, device)
    return functions.setdefault(key, open_gpu(device).load(code, code.assumptions_for(launch, form.views(fields))))


def _explain(form: Form, device: int, values: Sequence[object], fields: Sequence[Fields]) -> NoReturn:
    form.plan_views(values, fields, device)
    raise AssertionError("the launcher refused a call that the plan allows")
