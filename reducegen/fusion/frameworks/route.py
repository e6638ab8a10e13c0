"""The way from a form of call to its flat calls, which a framework can record, transform and differentiate."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from reducegen.fusion.arguments import constant_key
from reducegen.fusion.flat import FlatCall, body_of
from reducegen.fusion.form import Form

Arrange = Callable[[Mapping[str, object]], tuple[list[object], dict[str, object]]]  # leaves, by name, to arguments


@dataclass(frozen=True)
class Variable:
    """Stands for an array, or for a float of this type."""

    kind: type | None = None


class Origin(NamedTuple):
    function: Any
    positional: list[object]
    keywords: dict[str, object]


class Route:
    def __init__(self, function: object, form: Form, arrange: Arrange, values: Sequence[object]) -> None:
        self.function, self.form, self.arrange = function, form, arrange
        variables = {name: at for name, at in form.arguments.items() if name not in form.constants}
        self.arrays = {name: at for name, at in variables.items() if at in form.arrays}
        self.floats = {name: at for name, at in variables.items() if at not in form.arrays}
        self._kinds = {name: type(values[at]) for name, at in self.floats.items()}
        self._settings = form.constants | ({} if form.device is None else {"device": form.device})
        self._calls: dict[Hashable, FlatCall] = {}

    def split(self, values: Sequence[Any]) -> tuple[FlatCall, list[Any], list[Any]]:
        """Into a call, its arrays and its floats."""
        plain = self.form.are_plain
        key = tuple(
            [values[at] if at in plain else constant_key(name, values[at]) for name, at in self._settings.items()]
        )
        call = self._calls.get(key) or self._calls.setdefault(key, self._call(values))
        return call, [values[at] for at in self.arrays.values()], [values[at] for at in self.floats.values()]

    def _call(self, values: Sequence[Any]) -> FlatCall:
        form = self.form
        constants = {name: values[at] for name, at in form.constants.items()}
        variables = {name: Variable(self._kinds.get(name)) for name in (*self.arrays, *self.floats)}
        positional, keywords = self.arrange(constants | variables)
        options = {} if form.device is None else {"device": str(values[form.device])}
        body = body_of(lambda given: form.function(constants | given), list(self.arrays), list(self.floats))
        origin = Origin(self.function, positional, keywords | options)
        return FlatCall(replace(form.definition, **options), body, self._kinds, origin)  # type: ignore[arg-type]
