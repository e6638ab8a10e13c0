"""`reducegen.fuse`, and the callable that it makes."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from functools import partial, update_wrapper
from importlib import import_module
from itertools import accumulate, repeat
from typing import TYPE_CHECKING, Any, overload

from reducegen.errors import CompileError, LaunchError
from reducegen.fusion.arguments import CONTAINERS, STAND_INS, holds_arrays, leaves, shell_of
from reducegen.fusion.flat import FlatCall
from reducegen.fusion.form import Definition, Form
from reducegen.fusion.frameworks.route import Route
from reducegen.fusion.gradient import passes
from reducegen.fusion.launches import source_of
from reducegen.fusion.places import Place
from reducegen.fusion.plan import Plan
from reducegen.fusion.trace.containers import leaves_of, map_leaves
from reducegen.fusion.trace.dtypes import TraceError
from reducegen.runtime.interop.jax import JaxTracer
from reducegen.runtime.interop.numpy import NumPy
from reducegen.runtime.interop.torch import Torch
from reducegen.tracing import register, untraced, untraced_call

if TYPE_CHECKING:
    from reducegen.proof.report import Report

_OPTIONS = ("out", "device", "stream")
_SYMBOLIC: dict[str, type] = {"SymInt": int, "SymFloat": float, "SymBool": bool}


@overload
def fuse(function: Callable[..., Any], /) -> FusedFunction: ...
@overload
def fuse(
    *, arch: str | None = None, device: str = "auto", fast_math: bool = False
) -> Callable[[Callable[..., Any]], FusedFunction]: ...
@overload
def fuse(
    function: Callable[..., Any], /, *, arch: str | None = None, device: str = "auto", fast_math: bool = False
) -> FusedFunction: ...
@untraced
def fuse(
    function: Callable[..., Any] | None = None,
    /,
    *,
    arch: str | None = None,
    device: str = "auto",
    fast_math: bool = False,
) -> Any:
    """Turns a function of NumPy code into fused kernels, which take NumPy, torch, CuPy and JAX arrays.

    A `float` argument is a run-time value. An `int`, `bool`, `str`, tuple or None is a compile-time one.
    """
    if function is None:
        return partial(fuse, arch=arch, device=device, fast_math=fast_math)
    if not callable(function):
        raise CompileError(f"`fuse` takes a function, not a {type(function).__name__}", hint="give options by name")
    return FusedFunction(function, Definition(getattr(function, "__name__", "fused"), arch, device, fast_math))


def _vjp_of(function: Callable[..., Any], signature: inspect.Signature) -> Callable[..., Any]:
    """It also gives a gradient for each default that a call fills in, after the others."""

    def vjp(grads: Any, /, *values: Any, **keywords: Any) -> Any:
        return passes.vjp(function, grads, *values, **keywords)

    name = next(name for name in accumulate(repeat("_"), initial="grads") if name not in signature.parameters)
    first = inspect.Parameter(name, inspect.Parameter.POSITIONAL_ONLY)
    vjp.__dict__["__signature__"] = signature.replace(parameters=[first, *signature.parameters.values()])
    vjp.__module__ = getattr(function, "__module__", None) or __name__
    vjp.__qualname__ = f"{getattr(function, '__qualname__', '<unnamed>')}._vjp"
    return vjp


class FusedFunction:
    """Call it as the function itself. It also takes `out=`, `device=` and `stream=`, unless those are its own."""

    def __init__(self, function: Callable[..., Any], definition: Definition, is_vjp: bool = False) -> None:
        update_wrapper(self, function, updated=())
        self._function, self._definition, self._signature = function, definition, inspect.signature(function)
        self._options = [name for name in _OPTIONS if name not in self._signature.parameters]
        self._entries: dict[Hashable, Callable[..., Any]] = {}
        own = list(self._signature.parameters.values())
        rest = [own.pop()] if own and own[-1].kind is inspect.Parameter.VAR_KEYWORD else []
        defaults = {name: definition.device if name == "device" else None for name in self._options}
        added = [inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=d) for name, d in defaults.items()]
        self.__signature__ = self._signature.replace(parameters=[*own, *added, *rest])
        self._key = register(self)
        if not is_vjp:
            self._vjp = FusedFunction(_vjp_of(function, self._signature), replace(definition, autocast=None), True)

    def __repr__(self) -> str:
        return f"<fused {self._definition.name}{self._signature}>"

    def __reduce__(self) -> str:
        return self._function.__qualname__  # by its name, like the function that it stands for

    def _call(self, values: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        if keywords:
            values += tuple(keywords.values())
        entry = self._entries.get(key := (*map(type, values), *keywords))
        if entry is None:
            entry = self._entries.setdefault(key, self._entry(values, list(keywords)))
        return entry(*values)

    __call__ = untraced_call(_call)

    def vjp(self, grads: Any, /, *values: Any, **keywords: Any) -> tuple[Any, ...]:
        """A gradient for each argument, or None where there is none. `grads` is shaped like the result."""
        count = len(values) + sum(name not in self._options for name in keywords)
        return self._vjp(grads, *values, **keywords)[:count]  # type: ignore[no-any-return]

    @untraced
    def source(self, /, *values: Any, **keywords: Any) -> str:
        """The kernels that this call would launch, as .rk text."""
        return source_of(self._plan(values, keywords)[0].launches)

    @untraced
    def explain(self, /, *values: Any, **keywords: Any) -> list[dict[str, Any]]:
        """For each launch of this call: its `schedule`, the `reason` for it, the `bytes` that it moves, and more."""
        return [launch.explanation for launch in self._plan(values, keywords)[0].launches]

    @untraced
    def prove(self, /, *values: Any, **keywords: Any) -> Report:
        """As `Module.prove`, for the code that this call would run. It takes `strict=`, unless the function does."""
        from reducegen.proof.report import Report

        strict = "strict" not in self._signature.parameters and keywords.pop("strict", False)
        plan, place = self._plan(values, keywords)
        whole = Report(place.options.target.name, [])
        for report in (place.specialised(launch).prove(strict=strict) for launch in plan.launches):
            whole.kernels += report.kernels
            whole.problems += report.problems
            whole.assume(report.assumptions)
        return whole

    def _plan(self, positional: Sequence[object], keywords: Mapping[str, object]) -> tuple[Plan, Place]:
        route, values = self._route((*positional, *keywords.values()), list(keywords))
        return route.form.plan(values)

    def _entry(self, values: Sequence[object], keywords: Sequence[str]) -> Callable[..., Any]:
        """What serves every call with these keywords and these types of values."""
        if any(isinstance(value, STAND_INS) for value in values):
            return partial(self._inline, keywords)
        if any(isinstance(value, CONTAINERS) for value in values):
            return partial(self._call_with_containers, keywords, {})
        if any(type(value).__name__ in _SYMBOLIC for value in values):
            return partial(self._call_with_numbers_fixed, keywords)
        return self._form_entry(values, keywords, len(values))

    def _form_entry(self, values: Sequence[object], keywords: Sequence[str], leaves: int) -> Callable[..., Any]:
        route, whole = self._route(values, keywords)
        form, defaults = route.form, whole[leaves:]
        kinds = [type(framework) for framework in form.frameworks.values()]
        if form.out is None and form.stream is None:
            if JaxTracer in kinds:
                traced_call = import_module("reducegen.fusion.frameworks.jax").traced_call
                return lambda *values: traced_call(route, *values, *defaults)
            if kinds[0] is Torch and {*kinds} <= {Torch, NumPy}:
                return form.entry(defaults, import_module("reducegen.fusion.frameworks.torch").detour(route))
        return form.entry(defaults)

    def _call_with_numbers_fixed(self, keywords: Sequence[str], *values: Any) -> Any:
        """Asking for a symbol's value makes torch guard on it."""
        values = map_leaves(lambda n: _SYMBOLIC[kind](n) if (kind := type(n).__name__) in _SYMBOLIC else n, values)
        count = len(values) - len(keywords)
        return self._call(values[:count], dict(zip(keywords, values[count:], strict=True)))

    def _flat_call(self, positional: Sequence[object], keywords: Mapping[str, object]) -> FlatCall:
        route, values = self._route((*positional, *keywords.values()), list(keywords))
        return route.split(values)[0]

    def _inline(self, keywords: Sequence[str], *values: object) -> Any:
        """A call from a function that is being traced."""
        count = len(values) - len(keywords)
        named = dict(zip(keywords, values[count:], strict=True))
        if "out" in self._options and named.get("out") is not None:
            raise TraceError(f"`{self._definition.name}` takes no `out` inside a fused function")
        return self._function(*values[:count], **{name: v for name, v in named.items() if name not in self._options})

    def _call_with_containers(self, keywords: Sequence[str], entries: dict[Hashable, Any], *values: object) -> Any:
        found = [leaf for at, value in enumerate(values) for leaf in leaves(str(at), value)]
        flat, kinds = [value for _, value in found], [type(value) for value in values]
        if any(isinstance(value, STAND_INS) for value in flat):
            return self._inline(keywords, *values)
        if any(type(value).__name__ in _SYMBOLIC for value in leaves_of(values)):
            return self._call_with_numbers_fixed(keywords, *values)
        if (key := (*kinds, *((path, type(value)) for path, value in found))) not in entries:
            entries[key] = self._form_entry(values, keywords, len(flat))
        return entries[key](*flat)

    def _route(self, values: Sequence[object], keywords: Sequence[str]) -> tuple[Route, list[object]]:
        """Its values are the leaves of the call's, and then the defaults that the call does not replace."""
        count = len(values) - len(keywords)
        named = dict(zip(keywords, range(count, len(values)), strict=True))
        try:
            bound = self._signature.bind(*range(count), **{k: at for k, at in named.items() if k not in self._options})
        except TypeError as error:
            raise LaunchError(f"`{self._definition.name}` cannot take these arguments: {error}") from None
        names = {at: name for name, at in named.items()}
        for name, given in bound.arguments.items():
            names |= {at: f"{name}[{n}]" for n, at in enumerate(given)} if isinstance(given, tuple) else {}
            names |= {given: name} if isinstance(given, int) else {}
        defaults = {
            name: parameter.default
            for name, parameter in self._signature.parameters.items()
            if name not in bound.arguments
            and (isinstance(parameter.default, float) or holds_arrays(parameter.default))
            and parameter.kind is not parameter.POSITIONAL_ONLY
        }
        given = [*((names[at], value) for at, value in enumerate(values)), *defaults.items()]
        found = [leaf for name, value in given for leaf in leaves(name, value)]
        positions = {name: at for at, (name, _) in enumerate(found)}
        options = {name: positions.pop(name) for name in self._options if name in positions}
        if any(name in self._options and name not in options for name in keywords):
            raise LaunchError("`out` takes one array, not several")
        shells = [(name, shell_of(name, value)) for name, value in given if name not in options]

        def arrange(arguments: Mapping[str, object]) -> tuple[list[object], dict[str, object]]:
            filled = [(name, shell(arguments)) for name, shell in shells]
            return [value for _, value in filled[:count]], dict(filled[count:])

        def call(arguments: Mapping[str, object]) -> object:
            positional, named = arrange(arguments)
            return self._function(*positional, **named)

        flat = [value for _, value in found]
        return Route(self, Form(self._definition, call, positions, options, flat), arrange, flat), flat
