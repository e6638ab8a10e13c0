"""Repeats a call on torch tensors with as little Python as can be: read the tensors, look up, launch."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, Any

from reducegen.runtime.frameworks import Torch, framework_of
from reducegen.runtime.resident import ALIGNMENT

if TYPE_CHECKING:
    from reducegen.runtime.resident import PreparedCall

MOST_REMEMBERED = 1024

_PLAIN = frozenset({int, bool, str, type(None)})


class Shortcuts:
    """Prepared calls, by everything about their arguments but the addresses. Only a call that went well is here."""

    def __init__(self) -> None:
        self._calls: dict[Hashable, tuple[PreparedCall, Torch, int]] = {}
        self._tensor_types: set[type] = set()

    def repeat(self, form: Hashable, values: Sequence[Any]) -> list[Any] | None:
        """The outputs, or None if there is no shortcut. `form` tells apart calls that take the same values."""
        addresses: list[int] = []
        found = self._calls.get(self._key(form, values, addresses))
        if found is None:
            return None
        prepared, torch, first = found
        return prepared.run(addresses, torch.stream(prepared.gpu.ordinal), torch, values[first])

    def remember(self, form: Hashable, values: Sequence[Any], prepared: PreparedCall) -> None:
        """`values` has the call's arrays in the order in which it was prepared."""
        positions = [at for at, value in enumerate(values) if isinstance(framework_of(type(value)), Torch)]
        self._tensor_types.update(type(values[at]) for at in positions)
        if len(positions) == len(prepared.arrays) and (key := self._key(form, values, [])):
            torch = framework_of(type(values[positions[0]]))
            assert isinstance(torch, Torch)
            if len(self._calls) >= MOST_REMEMBERED:
                self._calls.clear()
            self._calls[key] = prepared, torch, positions[0]

    def _key(self, form: Hashable, values: Sequence[Any], addresses: list[int]) -> Hashable:
        key: list[object] = [form]
        for value in values:
            kind = type(value)
            if kind in self._tensor_types:
                try:
                    addresses.append(address := value.data_ptr())
                    place = value.is_cuda and not value.is_neg() and value.get_device() + 1
                    key += value.dtype, value.shape, value.is_contiguous() or value.stride(), place, address % ALIGNMENT
                except RuntimeError:  # a sparse or nested tensor; the long way words the error
                    return None
            elif kind in _PLAIN:
                key += kind, value
            elif kind is float:
                key.append(value.hex())  # tells 0.0 from -0.0
            else:
                return None
        return tuple(key)
