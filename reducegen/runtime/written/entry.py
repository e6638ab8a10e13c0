"""Writes the entry of a form of call."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any

from reducegen.runtime.binding.prologue import PythonFunction
from reducegen.runtime.cuda import Function
from reducegen.runtime.form import Form
from reducegen.runtime.interop import HOST, shared_stream
from reducegen.runtime.interop.torch import Torch
from reducegen.runtime.views import Fields
from reducegen.runtime.written.inference import inferred_from
from reducegen.runtime.written.launcher import Launcher
from reducegen.runtime.written.shortcut import Latest, Shortcut
from reducegen.runtime.written.writer import listed


def write_entry(form: Form, latest: Latest, recorded_call: Callable[..., Any]) -> Callable[..., Any]:
    """It takes the call's values."""
    if not form.arrays:
        return partial(form.run_on_host, HOST)
    values, first = listed("a", form.count), form.arrays[0]
    f = PythonFunction(values)
    if form.has_one_stream and isinstance(first.framework, Torch):
        with f.block(f"if {f.bind(first.framework.is_recorded)}(({''.join(f'a{a.position}, ' for a in form.arrays)}))"):
            f.line(f"return {f.bind(recorded_call)}({f.bind(form)}, {values})")
    f.line(f"device, stream = {f.bind(first.framework.locate)}({first.name!r}, a{first.position})")
    f.line(f"if device == {HOST}: return {f.bind(form.run_on_host)}(device, {values})")
    if form.has_one_stream:
        _read_and_launch(f, form, latest, has_owners=False)
    else:
        arrays = ", ".join(f"{array.name!r}: a{array.position}" for array in form.arrays)
        chosen = None if form.stream is None else f"a{form.stream}"
        with f.block(f"with {f.bind(shared_stream)}({{{arrays}}}, device, {chosen}) as (stream, owners)"):
            _read_and_launch(f, form, latest, has_owners=True)
    return f.finish()


def _read_and_launch(f: PythonFunction, form: Form, latest: Latest, has_owners: bool) -> None:
    values, fields = listed("a", form.count), listed("f", len(form.arrays))
    launchers: dict[Hashable, Callable[..., Any]] = {}

    def find(
        key: Hashable | None, device: int, values: Sequence[object], fields: Sequence[Fields]
    ) -> Callable[..., Any]:
        code, _ = form.plan_views(values, fields, device)
        functions: dict[Hashable, Function] = {}
        shortcut = Shortcut(form, code, device, functions).write_for(values)
        launcher = Launcher(form, code, device, functions).write(latest, shortcut)
        return launcher if key is None else launchers.setdefault(key, launcher)

    for at, (name, position, framework, is_written) in enumerate(form.arrays):
        f.line(f"f{at} = {f.bind(framework.read)}({name!r}, a{position}, device, stream, {is_written})")
    if has_owners:
        f.line(f"owners += [{fields}]")
    f.line(f"try: key = device, {', '.join(_deciding(f, form))}")
    f.line("except IndexError: key = None")  # a wrong rank
    f.line(f"launcher = {f.bind(launchers.get)}(key) or {f.bind(find)}(key, device, ({values}), ({fields}))")
    f.line(f"return launcher(stream, {values} {fields})")


def _deciding(f: PythonFunction, form: Form) -> list[str]:
    """Expressions for all that the type and constant parameters are inferred from."""
    sizes, numbers = inferred_from(form)
    parts = [f"f{at}[1]" for at in range(len(form.arrays))] + [f"f{at}[2][{axis}]" for at, axis in sizes]
    return parts + [f"{f.bind(read)}(a{at})" if read else f"a{at}" for at, read in numbers]
