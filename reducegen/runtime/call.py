"""A kernel as a Python callable."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from importlib import import_module
from typing import Any

from reducegen.runtime.code import SpecialisedCall
from reducegen.runtime.form import KERNELS, Callee, Form
from reducegen.runtime.views import HOST
from reducegen.runtime.written import MISS, Latest, write_entry
from reducegen.tracing import register, untraced, untraced_call


class KernelFunction:
    """Call it with the kernel's arguments. Outputs that are left out are allocated and returned: one, or a tuple."""

    def __init__(self, callee: Callee) -> None:
        self._callee = callee
        self._entries: dict[Hashable, Callable[..., Any]] = {}
        self._latest = Latest()
        self._key = register(self)
        KERNELS[callee.key] = self

    def __repr__(self) -> str:
        signature = self._callee.signature
        return f"<kernel {signature.name}({', '.join(parameter.name for parameter in signature.parameters)})>"

    def _call(self, values: tuple[object, ...], keywords: dict[str, object]) -> Any:
        if (result := self._latest.shortcut(values, keywords)) is not MISS:
            return result
        if keywords:
            values += tuple(keywords.values())
        entry = self._entries.get(key := (*map(type, values), *keywords))
        if entry is None:
            form = Form(self._callee, values, keywords)
            entry = self._entries.setdefault(key, write_entry(form, self._latest, self._recorded_call))
        return entry(*values)

    def _recorded_call(self, form: Form, *values: object) -> Any:
        return import_module("reducegen.runtime.kernel_operator").recorded_call(self, form, *values)

    __call__ = untraced_call(_call)

    @untraced
    def specialise(self, /, *values: object, **keywords: object) -> SpecialisedCall:
        """The version that this call would run on a GPU, if its arrays lay there as they do here. Nothing is run."""
        values += tuple(keywords.values())
        form, device, stream = Form(self._callee, values, keywords), HOST, 0
        for name, position, framework, _ in form.arrays[:1]:
            device, stream = framework.locate(name, values[position])
        fields = [
            framework.read(name, values[at], device, stream, writes) for name, at, framework, writes in form.arrays
        ]
        code, launch = form.plan_views(values, fields, device)
        return code.call(code.assumptions_for(launch, form.views(fields)))
