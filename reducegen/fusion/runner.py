"""A plan as one straight-line Python function: test the guards, work out the scalars, allocate, and launch.

It keeps nothing for a size or a scalar, so a new one costs no more than a repeated one.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NoReturn

from reducegen.errors import LaunchError
from reducegen.fusion.graph.nodes import Buffer
from reducegen.fusion.launches import Launch
from reducegen.fusion.places import Place, allocate_on_host
from reducegen.fusion.plan import Plan
from reducegen.fusion.trace.array import Table
from reducegen.fusion.windows import Window
from reducegen.ir.types import F32
from reducegen.runtime.binding.prologue import PythonFunction
from reducegen.runtime.interop import Framework
from reducegen.runtime.views import HOST, View

OTHER_CLASS = object()  # what a runner returns for a call that its plan does not serve


class Runner:
    """Its function takes the stream, the call's values, and what the framework read of each array."""

    def __init__(
        self, plan: Plan, place: Place, framework: Framework, views: Mapping[int, View], count: int, out: int | None
    ) -> None:
        """`views` are by the arguments' positions, of which there are `count`. The first decides the results' kind."""
        self.plan, self.place, self.framework, self.views, self.out = plan, place, framework, views, out
        self.fields = "".join(f"f{at}, " for at in views)
        self.f = PythonFunction("stream, " + "".join(f"a{at}, " for at in range(count)) + self.fields)
        self.addresses = dict(plan.addresses)
        self.arrays: dict[Buffer, str] = {}  # those that it allocates
        self.floats: dict[str, str] = {}
        self.body: list[str] = []

    def write(self) -> Callable[..., Any]:
        plan, f = self.plan, self.f
        for buffer, element, shape in plan.results:
            self._allocate(buffer, element, "".join(f"{size}, " for size in shape))
        if check := plan.check:
            self._launch([*plan.launches[: check.after], *check.launches])
            self.body.append(f"{f.bind(partial(_refuse_flagged, check.messages))}({self.arrays[check.flags]})")
        self._launch(plan.launches[check.after if check else 0 :])
        self._finish()
        for at, view in self.views.items():
            f.line(f"p{at}, _, [{''.join(f'n{at}_{axis}, ' for axis in range(len(view.shape)))}], t{at}, _ = f{at}")
            f.line(f"if t{at} is {'not ' * (view.strides is None)}None: return {f.bind(OTHER_CLASS)}")
            if view.strides is not None:
                f.line(f"[{''.join(f's{at}_{axis}, ' for axis in range(len(view.shape)))}] = t{at}")
        for expression, name in plan.symbols.steps_for([*self.floats, *self.body]):
            failed = expression.removeprefix("not ") if expression.startswith("not ") else f"not {expression}"
            f.line(f"{name} = {expression}" if name else f"if {failed}: return {f.bind(OTHER_CLASS)}")
        if self.floats:
            with f.block("try"):
                for expression, name in self.floats.items():
                    f.line(f"{name} = {expression}")
            f.line(f"except (ArithmeticError, TypeError) as error: {f.bind(_refuse_floats)}(error)")
        for line in self.body:
            f.line(line)
        return f.finish()

    def _allocate(self, buffer: Buffer, element: object, shape: str) -> None:
        array, address = self.arrays[buffer], self.addresses[buffer] = f"y{len(self.arrays)}", f"q{len(self.arrays)}"
        allocate = self.f.bind(allocate_on_host if self.place.ordinal == HOST else self.framework.allocate)
        what = f"a{next(iter(self.views))}, {self.f.bind(element)}, ({shape}), {self.place.ordinal}, stream"
        self.body.append(f"{array}, {address} = {allocate}({what})")

    def _launch(self, launches: Sequence[Launch]) -> None:
        """All is allocated first, so that nothing is written if memory runs out."""
        for buffer in (array.buffer for launch in launches for array in launch.text.arrays.values()):
            self._place(buffer)
        for launch in launches:
            arrays, scalars = launch.text.arrays.values(), launch.text.scalars.values()
            values = [self.addresses[array.buffer] for array in arrays]
            values += [self._float(s.expression, s.type is F32) if s.type.is_float else s.expression for s in scalars]
            values += [str(array.size) for array in arrays]
            launcher = self.f.bind(self.place.launcher(launch))
            self.body.append(f"{launcher}(({launch.blocks}, 1, 1), ({', '.join(values)},), stream)")

    def _place(self, buffer: Buffer) -> None:
        if buffer in self.addresses:
            return
        if isinstance(buffer, Table):
            self.addresses[buffer] = f"{self.f.bind(self.place.table(buffer.data))}(stream)"
        elif isinstance(buffer, Window):
            self._place(buffer.whole)
            self.addresses[buffer] = f"{self.addresses[buffer.whole]} + {buffer.start * buffer.element.bytes}"
        else:
            assert not buffer.is_argument
            self._allocate(buffer, buffer.element, f"{buffer.size}, ")

    def _float(self, expression: str, is_f32: bool) -> str:
        if is_f32:  # `struct` refuses what NumPy would round to infinity
            expression = f"v if -3e38 < (v := {expression}) < 3e38 else {self.f.bind(_as_f32)}(v)"
        return self.floats.setdefault(expression if is_f32 else f"float({expression})", f"v{len(self.floats)}")

    def _finish(self) -> None:
        f, framework, buffers = self.f, self.framework, [result.buffer for result in self.plan.results]
        names = [self.arrays[buffer] for buffer in buffers]
        if self.place.ordinal == HOST:
            self.body += [f"{name} = {f.bind(framework.from_numpy)}({name})" for name in names]
        elif not framework.is_mutable:
            owners = self.fields + "".join(f"{name}, " for name in self.arrays.values() if name not in names)
            listed = f"[{', '.join(names)}]"
            self.body.append(
                f"{listed} = {f.bind(framework.finish)}({listed}, ({owners}), {self.place.ordinal}, stream)"
            )
        self.body.append(f"return {self._spelled(self.plan.structure) if self.out is None else f'a{self.out}'}")

    def _spelled(self, structure: Any) -> str:
        if isinstance(structure, Buffer):
            return self.arrays[structure]
        if isinstance(structure, dict):
            return f"{{{', '.join(f'{self.f.bind(key)}: {self._spelled(item)}' for key, item in structure.items())}}}"
        if not isinstance(structure, tuple | list):
            return self.f.bind(structure)
        items = "".join(f"{self._spelled(item)}, " for item in structure)
        return (
            f"[{items}]" if type(structure) is list else f"{self.f.bind(getattr(structure, '_make', tuple))}(({items}))"
        )


def _as_f32(number: float) -> float:
    return F32.decode(F32.encode(number))


def _refuse_flagged(messages: Sequence[str], flags: Any) -> None:
    if flags.any():
        raise LaunchError(messages[flags.argmax()])


def _refuse_floats(error: Exception) -> NoReturn:
    raise LaunchError(f"arithmetic on the float arguments failed: {error}") from None
