"""A kernel as a Python callable."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial
from typing import Any

from reducegen.errors import LaunchError
from reducegen.ir.signature import Binding, Signature
from reducegen.pipeline import Compiled
from reducegen.runtime.cuda import open_gpu
from reducegen.runtime.devices import Device
from reducegen.runtime.dlpack import HOST, View, row_major
from reducegen.runtime.frameworks import Framework, Torch, framework_of, stream_handle, to_numpy
from reducegen.runtime.host import host_array, layout_of, run_on_host
from reducegen.runtime.launch import Launch, Layout, plan_launch
from reducegen.runtime.params import read_params
from reducegen.runtime.resident import ALIGNMENT, PreparedCall
from reducegen.runtime.shortcuts import MOST_REMEMBERED, Shortcuts
from reducegen.runtime.signature import infer, name_arguments

Shapes = Mapping[str, tuple[int, ...]]
Remember = Callable[[PreparedCall], None]


class KernelFunction:
    """Call it with the kernel's arguments. Outputs that are left out are allocated and returned: one, or a tuple."""

    def __init__(
        self,
        signature: Signature,
        params: Mapping[str, Binding],
        specialise: Callable[[Mapping[str, Binding]], Compiled],
        device: Callable[[], Device],
    ) -> None:
        self._signature, self._params, self._specialise, self._device = signature, params, specialise, device
        self._access = {p.name: p.access for p in signature.parameters if p.dimension_names is not None}
        self._takes_stream = "stream" not in signature.names
        self._namings: dict[Hashable, list[str]] = {}
        self._prepared: dict[Hashable, PreparedCall] = {}
        self._shortcuts = Shortcuts()

    def __repr__(self) -> str:
        return f"<kernel {self._signature.name}({', '.join(p.name for p in self._signature.parameters)})>"

    def __call__(self, /, *positional: object, **keywords: object) -> Any:
        form, values = (tuple(keywords), (*positional, *keywords.values())) if keywords else ((), positional)
        outputs = self._shortcuts.repeat(form, values)
        if outputs is None:
            outputs = self._call(positional, keywords, partial(self._shortcuts.remember, form, values))
        return tuple(outputs) if len(outputs) > 1 else outputs[0] if outputs else None

    def _call(self, positional: Sequence[object], keywords: dict[str, object], remember: Remember) -> list[Any]:
        stream = keywords.pop("stream", None) if self._takes_stream else None
        form = (len(positional), *keywords)
        if form not in self._namings:
            self._namings[form] = name_arguments(self._signature, len(positional), keywords)
        arrays, numbers = {}, {}
        for name, value in zip(self._namings[form], (*positional, *keywords.values()), strict=False):
            if name not in self._access:
                numbers[name] = value
            elif value is not None or self._access[name] != "out":
                arrays[name] = value
        return self._run(arrays, numbers, stream, {}, remember)

    def _run(
        self,
        arrays: Mapping[str, Any],
        numbers: Mapping[str, object],
        stream: object,
        shapes: Shapes,
        remember: Remember,
    ) -> list[Any]:
        """`shapes` reshapes without a copy: an input to what the kernel takes, an output to what the caller gets.

        `remember` is told of a call that can be repeated on the current stream from its arrays' addresses alone.
        """
        frameworks = [framework_of(type(array)) for array in arrays.values()]
        places = [
            HOST if f is None else f.device(name, arrays[name]) for name, f in zip(arrays, frameworks, strict=False)
        ]
        if len(set(places)) > 1:
            raise self._mixed_devices(list(arrays), places)
        for name, framework in zip(arrays, frameworks, strict=False):
            if framework and not framework.is_mutable and self._access[name] != "in":
                hint = "leave an `out` array out, and it is returned"
                raise LaunchError(f"argument `{name}` is written, but JAX arrays must never change", hint=hint)
        first = frameworks[0] if frameworks else None
        if first is None or places[0] == HOST:
            if stream is not None:
                raise LaunchError("`stream` is for arrays on a GPU, but these are on the host")
            return self._run_on_host(arrays, frameworks, numbers, shapes)
        if stream is None:
            return self._run_on_gpu(arrays, first, numbers, places[0], first.stream(places[0]), shapes, remember)
        with first.on_stream(handle := stream_handle(stream), places[0]):
            return self._run_on_gpu(arrays, first, numbers, places[0], handle, shapes, None)

    def _run_on_host(
        self,
        arrays: Mapping[str, Any],
        frameworks: Sequence[Framework | None],
        numbers: Mapping[str, object],
        shapes: Shapes,
    ) -> list[Any]:
        given = {}
        for (name, array), framework in zip(arrays.items(), frameworks, strict=True):
            data = to_numpy(name, array, framework) if framework else host_array(name, array)
            given[name] = data.reshape(shapes[name]) if name in shapes else data
        compiled, launch = self._plan({name: layout_of(name, data) for name, data in given.items()}, numbers)
        outputs = [
            data.reshape(shapes.get(name, data.shape))
            for name, data in run_on_host(self._device(), compiled, launch, given).items()
        ]
        first = frameworks[0] if frameworks else None
        return [first.from_numpy(data) for data in outputs] if first else outputs

    def _run_on_gpu(
        self,
        arrays: Mapping[str, Any],
        first: Framework,
        numbers: Mapping[str, object],
        device: int,
        stream: int,
        shapes: Shapes,
        remember: Remember | None,
    ) -> list[Any]:
        views = []
        key: list[object] = [device, *shapes.values()]
        for name, array in arrays.items():
            framework = framework_of(type(array)) or first
            view = framework.view(name, array, stream)
            if name in shapes and view.shape != shapes[name]:
                if view.is_contiguous:
                    view = view._replace(shape=shapes[name], strides=row_major(shapes[name]))
                else:
                    view, remember = framework.view(name, array.reshape(shapes[name]), stream), None  # perhaps a copy
            views.append(view)
            key += name, view.address % ALIGNMENT, view.element, view.shape, view.strides
        for name, number in numbers.items():
            key += name, number if type(number) is int else repr(number)  # which tells 1 from 1.0, and 0.0 from -0.0
        prepared = self._prepared.get(whole := tuple(key))
        if prepared is None:
            prepared = self._prepare(whole, device, dict(zip(arrays, views, strict=True)), numbers, shapes)
        outputs = prepared.run([view.address for view in views], stream, first, next(iter(arrays.values())))
        if first.is_mutable:
            if remember and isinstance(first, Torch):
                remember(prepared)
            return outputs
        with prepared.gpu.current():
            return first.finish(outputs, views, stream)

    def _prepare(
        self, key: Hashable, device: int, views: dict[str, View], numbers: Mapping[str, object], shapes: Shapes
    ) -> PreparedCall:
        compiled, launch = self._plan({name: Layout(v.element, tuple(v.shape)) for name, v in views.items()}, numbers)
        prepared = PreparedCall(open_gpu(device), compiled, launch, views, shapes)
        if len(self._prepared) >= MOST_REMEMBERED:
            self._prepared.clear()
        if not any(hasattr(number, "ndim") for number in numbers.values()):  # NumPy's reprs may drop digits
            self._prepared[key] = prepared
        return prepared

    def _plan(self, layouts: Mapping[str, Layout], numbers: Mapping[str, object]) -> tuple[Compiled, Launch]:
        signature = self._signature
        explicit = read_params({name: numbers[name] for name in signature.generics if name in numbers})
        bindings = infer(signature, layouts, numbers) | dict(self._params) | explicit
        for name in signature.required:
            if name not in bindings:
                raise LaunchError(f"no argument of `{signature.name}` says what `{name}` is", hint=f"pass `{name}=`")
        compiled = self._specialise(bindings)
        return compiled, plan_launch(compiled.lowered, layouts, numbers)

    def _mixed_devices(self, names: Sequence[str], places: Sequence[int]) -> LaunchError:
        other = next(position for position, place in enumerate(places) if place != places[0])
        first, second = ("the host" if places[at] == HOST else f"GPU {places[at]}" for at in (0, other))
        return LaunchError(
            f"argument `{names[other]}` is on {second}, but `{names[0]}` is on {first}", hint="put them on one device"
        )


def run_reshaped(
    function: KernelFunction,
    arrays: Mapping[str, Any],
    numbers: Mapping[str, object],
    stream: object,
    shapes: Shapes,
    remember: Remember,
) -> Any:
    """For `reducegen.ops`: a kernel's one output. JAX's own reshape would copy. Empty inputs may be left out."""
    return function._run(arrays, numbers, stream, shapes, remember)[0]
