"""One form of call of a fused function: which arguments are given, and of what Python types."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from reducegen.errors import LaunchError
from reducegen.fusion.arguments import PLAIN, constant_key
from reducegen.fusion.places import Place
from reducegen.fusion.plan import Plan, plan_call
from reducegen.fusion.runner import OTHER_CLASS, Runner
from reducegen.runtime.binding.prologue import PythonFunction
from reducegen.runtime.interop import framework_of, is_array, refuse_overlap, shared_stream
from reducegen.runtime.interop.cuda_array import CudaArray
from reducegen.runtime.interop.framework import InlinedArray
from reducegen.runtime.views import HOST, Fields, View, is_addressable

_MOST_PLANS = 256  # for one set of types and compile-time values, and as many such sets

# `os.environ.get` would take a tenth of a call's time.
_ENVIRONMENT, _ARCH = os.environ._data, os.environ.encodekey("REDUCEGEN_ARCH")  # type: ignore[attr-defined]

Runners = list[Callable[..., Any]]


@dataclass(frozen=True)
class Definition:
    name: str
    arch: str | None
    device: str
    fast_math: bool
    constants: Collection[str] = ()  # parameters that are known at compile time even if they are floats
    autocast: str | None = None  # the operator of torch's whose rule it follows


class Detour(NamedTuple):
    """For calls that a framework must see. The tests are kept off the shortcut, if they can be."""

    call: Callable[..., Any]  # on the values
    is_needed: Callable[..., bool]  # on the arrays; the shortcut turns such calls away
    is_needed_anyway: Callable[[], bool] | None = None


class Form:
    def __init__(
        self,
        definition: Definition,
        function: Callable[[Mapping[str, object]], object],
        arguments: Mapping[str, int],
        options: Mapping[str, int],
        values: Sequence[object],
    ) -> None:
        """`arguments` and `options` (`out` and its like) are positions in `values`, by name."""
        self.definition, self.function, self.arguments, self.count = definition, function, arguments, len(values)
        self.out, self.device, self.stream = (
            at if (at := options.get(name)) is not None and values[at] is not None else None
            for name in ("out", "device", "stream")
        )
        self.arrays = {at: name for name, at in arguments.items() if is_array(values[at])}
        if not self.arrays:
            self.arrays = {at: name for name, at in arguments.items() if isinstance(values[at], np.generic)}
        if not self.arrays:
            first = next(
                (f"`{name}` must be an array, not a {type(values[at]).__name__}" for name, at in arguments.items()), ""
            )
            raise LaunchError(f"`{definition.name}` is given no array{': argument ' * bool(first)}{first}")
        if self.out is not None:
            if not is_array(values[self.out]):
                raise LaunchError(f"`out` must be an array, not a {type(values[self.out]).__name__}")
            self.arrays[self.out] = "out"
        self.frameworks = {at: framework_of(type(values[at])) for at in self.arrays}
        library, *others = set(self.frameworks.values())
        self.has_one_stream = self.stream is None and not others and not isinstance(library, CudaArray)
        self.constants = {
            name: at
            for name, at in arguments.items()
            if at not in self.arrays
            and (name in definition.constants or not isinstance(values[at], float | np.floating))
        }
        self.are_plain = {at for at in self.constants.values() if type(values[at]) in PLAIN}
        self._runners: dict[Hashable, Runners] = {}
        self._shortcut: list[Callable[..., Any] | None] = [None]  # for calls with the newest types and settings

    def entry(self, defaults: Sequence[object], detour: Detour | None = None) -> Callable[..., Any]:
        """A function of the values, but for the last, which are defaults. It tries its plans, the latest used first."""
        names, given = [f"a{at}, " for at in range(self.count)], self.count - len(defaults)
        values, (first, name) = "".join(names), next(iter(self.arrays.items()))
        f = PythonFunction("".join(names[:given]))
        for at, default in enumerate(defaults, given):
            f.line(f"a{at} = {f.bind(default)}")
        if detour and detour.is_needed_anyway:
            f.line(f"if {f.bind(detour.is_needed_anyway)}(): return {f.bind(detour.call)}({values})")
        with f.block(f"if shortcut := {f.bind(self._shortcut)}[0]"):
            f.line(f"if (result := shortcut({values})) is not {f.bind(OTHER_CLASS)}: return result")
        if detour:
            tested = ", ".join(f"a{at}" for at in self.arrays)
            f.line(f"if {f.bind(detour.is_needed)}({tested}): return {f.bind(detour.call)}({values})")
        f.line(f"device, stream = {f.bind(self.frameworks[first].locate)}({name!r}, a{first})")
        if not self.has_one_stream:
            arrays = ", ".join(f"{name!r}: a{at}" for at, name in self.arrays.items())
            chosen = None if self.stream is None else f"a{self.stream}"
            with (
                f.block(f"if device != {HOST}"),
                f.block(f"with {f.bind(shared_stream)}({{{arrays}}}, device, {chosen}) as (stream, owners)"),
            ):
                self._write_call(f, values, has_owners=True)
        if self.stream is None:
            self._write_call(f, values, has_owners=False)
        else:
            f.line(f"raise {f.bind(LaunchError)}('`stream` is for arrays on a GPU, but these are on the host')")
        return f.finish()

    def _write_call(self, f: PythonFunction, values: str, has_owners: bool) -> None:
        fields = "".join(f"f{at}, " for at in self.arrays)
        for at, name in self.arrays.items():
            f.line(f"f{at} = {f.bind(self.frameworks[at].read)}({name!r}, a{at}, device, stream, {at == self.out})")
        if has_owners:
            f.line(f"owners += [{fields}]")
        if self.out is not None:
            f.line(f"{f.bind(self._check_out)}(a{self.out}, {fields})")
        key = [f"f{at}[1], len(f{at}[2])" for at in self.arrays]
        key += self._settings(f)
        f.line(f"runners = {f.bind(self._runners.get)}(key := (device, {', '.join(key)}))")
        f.line(f"result = runners[0](stream, {values} {fields}) if runners else {(other := f.bind(OTHER_CLASS))}")
        f.line(f"if result is {other}: result = {f.bind(self._search)}(key, device, stream, ({values}), ({fields}))")
        if self.out is not None:
            f.line(f"{f.bind(self.frameworks[self.out].mark_written)}(result)")
        f.line("return result")

    def _settings(self, f: PythonFunction) -> list[str]:
        """Expressions for all but the arrays that a plan depends on."""
        settings = [
            f"a{at}" if at in self.are_plain else f"{f.bind(constant_key)}({name!r}, a{at})"
            for name, at in self.constants.items()
        ]
        settings += [] if self.device is None else [f"str(a{self.device})"]
        return settings if self.definition.arch else [*settings, f"{f.bind(_ENVIRONMENT.get)}({_ARCH!r})"]

    def _write_shortcut(
        self, key: tuple[Any, ...], runners: Runners, values: Sequence[object], fields: Sequence[Fields]
    ) -> Callable[..., Any] | None:
        """For row-major arrays on a GPU, if their library can read them in line."""
        names, device = "".join(f"a{at}, " for at in range(self.count)), key[0]
        f = PythonFunction(names)
        arrays = [
            InlinedArray(f"a{at}", type(values[at]), element, tuple(f"n{at}_{n}" for n in range(len(sizes))), f"p{at}")
            for at, (_, element, sizes, _, _) in zip(self.arrays, fields, strict=True)
        ]
        if device == HOST or not (inlined := next(iter(self.frameworks.values())).inline(f, arrays, device)):
            return None
        settings, other = self._settings(f), f.bind(OTHER_CLASS)
        conditions = [f"{given} == {f.bind(was)}" for given, was in zip(settings[::-1], key[::-1], strict=False)]
        with f.block("try"):
            f.line(f"if not ({' and '.join(conditions + inlined.conditions)}): return {other}")
            for assignment in inlined.assignments:
                f.line(assignment)
        f.line(f"except Exception: return {other}")
        read = "".join(f"({a.address}, None, [{', '.join(map(str, a.shape))}], None, {a.name}), " for a in arrays)
        f.line(f"return {f.bind(runners)}[0]({inlined.stream}, {names} {read})")
        return f.finish()

    def _check_out(self, out: object, *fields: Fields) -> None:
        if isinstance(out, np.ndarray) and not is_addressable(out):
            raise LaunchError("`out` must be aligned, and in the machine's byte order")
        for name, other in zip(self.arrays.values(), fields[:-1], strict=False):
            if 0 not in other[2] and 0 not in fields[-1][2]:
                refuse_overlap("out", fields[-1], name, other)

    def _search(
        self, key: tuple[Any, ...], device: int, stream: int, values: Sequence[object], fields: Sequence[Fields]
    ) -> Any:
        runners = self._runners.get(key, [])
        for runner in list(runners):
            if (result := runner(stream, *values, *fields)) is not OTHER_CLASS:
                break
        else:
            views = {at: View(*each) for at, each in zip(self.arrays, fields, strict=True)}
            plan, place = self._plan(device, values, views)
            runner = Runner(plan, place, next(iter(self.frameworks.values())), views, self.count, self.out).write()
            result = runner(stream, *values, *fields)
            assert result is not OTHER_CLASS
        if len(self._runners) > _MOST_PLANS:
            self._runners.clear()
        is_new = not runners
        runners[:] = [runner, *(other for other in runners[: _MOST_PLANS - 1] if other is not runner)]
        self._runners[key] = runners
        if is_new and self.has_one_stream and self.out is None:
            self._shortcut[0] = self._write_shortcut(key, runners, values, fields)
        return result

    def plan(self, values: Sequence[object]) -> tuple[Plan, Place]:
        """For a look at a call. Nothing is run."""
        first, name = next(iter(self.arrays.items()))
        device, stream = self.frameworks[first].locate(name, values[first])
        read = (self.frameworks[at].read(name, values[at], device, stream) for at, name in self.arrays.items())
        return self._plan(device, values, {at: View(*each) for at, each in zip(self.arrays, read, strict=True)})

    def _plan(self, device: int, values: Sequence[object], views: Mapping[int, View]) -> tuple[Plan, Place]:
        definition = self.definition
        named = definition.device if self.device is None else values[self.device]
        place = Place(device, named, definition.arch, definition.fast_math)
        constants = {name: values[at] for name, at in self.constants.items()}
        variables = {
            name: (at, views.get(at, values[at])) for name, at in self.arguments.items() if name not in constants
        }
        out = None if self.out is None else (self.out, views[self.out])
        function = partial(_with_constants, self.function, constants)
        return plan_call(function, definition.name, variables, out, place.machine, device == HOST), place


def _with_constants(
    function: Callable[[Mapping[str, object]], object], constants: dict[str, object], variables: dict[str, object]
) -> object:
    return function(constants | variables)
