"""A kernel as a Python callable."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from reducegen.errors import LaunchError
from reducegen.frontend.kernels import Binding
from reducegen.frontend.program import Signature
from reducegen.pipeline import Compiled
from reducegen.runtime.devices import Device
from reducegen.runtime.host import host_array, layout_of, run_on_host
from reducegen.runtime.launch import Launch, Layout, plan_launch
from reducegen.runtime.params import read_params
from reducegen.runtime.signature import infer, name_arguments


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
        self._arrays = {parameter.name for parameter in signature.parameters if parameter.dimension_names is not None}

    def __repr__(self) -> str:
        return f"<kernel {self._signature.name}({', '.join(p.name for p in self._signature.parameters)})>"

    def __call__(self, /, *positional: object, **keywords: object) -> Any:
        named = name_arguments(self._signature, positional, keywords)
        arrays = {name: host_array(name, value) for name, value in named.items() if name in self._arrays}
        layouts = {name: layout_of(name, data) for name, data in arrays.items()}
        compiled, launch = self._plan(layouts, {name: value for name, value in named.items() if name not in arrays})
        outputs = run_on_host(self._device(), compiled, launch, arrays)
        return tuple(outputs) if len(outputs) > 1 else outputs[0] if outputs else None

    def _plan(self, layouts: Mapping[str, Layout], numbers: Mapping[str, object]) -> tuple[Compiled, Launch]:
        signature = self._signature
        explicit = read_params({name: numbers[name] for name in signature.generics if name in numbers})
        bindings = infer(signature, layouts, numbers) | dict(self._params) | explicit
        for name in signature.required:
            if name not in bindings:
                raise LaunchError(f"no argument of `{signature.name}` says what `{name}` is", hint=f"pass `{name}=`")
        compiled = self._specialise(bindings)
        return compiled, plan_launch(compiled.lowered, layouts, numbers)
