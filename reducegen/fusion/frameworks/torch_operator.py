"""`torch.ops.reducegen.call`: the one operator that stands for every flat call in torch's graphs."""

from __future__ import annotations

from collections.abc import Sequence
from importlib import import_module
from typing import Any

from reducegen.errors import LaunchError
from reducegen.fusion.batching import Unbatchable
from reducegen.fusion.flat import FlatCall, Note
from reducegen.fusion.frameworks.names import call_named, name_of
from reducegen.fusion.outline import Outline, outline
from reducegen.runtime.interop.torch_graphs import ADAPTER, LIBRARY, example_of, require
from reducegen.tracing import untraced

torch: Any = import_module("torch")

LIBRARY.define(
    "call(str function, str steps, str summary, Tensor[] arrays, float[] floats) -> Tensor[]",
    tags=(torch.Tag.pt2_compliant_tag,),
)
OPERATOR = torch.ops.reducegen.call.default


def outline_of(call: FlatCall, tensors: Sequence[Any]) -> tuple[Note, list[Outline]]:
    pairs = zip(call.body.names, tensors, strict=True)
    return outline(
        call, [Outline(ADAPTER.element_of(name, t), tuple(t.shape)) for name, t in pairs], example_of, require
    )


def through_operator(call: FlatCall, tensors: Sequence[Any], floats: Sequence[Any]) -> list[Any]:
    """Gives what `FlatCall.run` does."""
    note, outlines = outline_of(call, tensors)
    if not outlines:
        return [note]
    return [note, *OPERATOR(name_of(call), repr(call.steps), note.summary, list(tensors), [*map(float, floats)])]


def _checked(function: str, summary: str, note: Note) -> None:
    if note.summary != summary:
        message = f"`{function}` now gives {note.summary}, but this graph was made when it gave {summary}"
        raise LaunchError(message, hint="compile or export again, for these types and ranks")


def _run(function: str, steps: str, summary: str, arrays: list[Any], floats: list[float]) -> list[Any]:
    call = call_named(function, steps)
    note, *results = call.run(*arrays, *(kind(n) for kind, n in zip(call.floats.values(), floats, strict=True)))
    _checked(function, summary, note)
    return results


def _fake(function: str, steps: str, summary: str, arrays: list[Any], floats: list[float]) -> list[Any]:
    call = call_named(function, steps)
    for name, array in zip(call.body.names, arrays, strict=True):
        if array.device != arrays[0].device:
            raise LaunchError(f"argument `{name}` is on {array.device}, but the first array is on {arrays[0].device}")
    note, outlines = outline_of(call, arrays)
    _checked(function, summary, note)
    return [arrays[0].new_empty(shape, dtype=ADAPTER.dtypes[element]) for element, shape in outlines]


def _batched(info: Any, axes: Any, function: str, steps: str, _: str, arrays: list[Any], floats: list[float]) -> Any:
    call, has_batch = call_named(function, steps), tuple(axis is not None for axis in axes[3])
    arrays = [array if axis is None else array.movedim(axis, 0) for array, axis in zip(arrays, axes[3], strict=True)]
    try:
        results = through_operator(call.then("batch", has_batch), arrays, floats)[1:]
    except Unbatchable:
        examples = (
            [a[at] if many else a for a, many in zip(arrays, has_batch, strict=True)] for at in range(info.batch_size)
        )
        each = [through_operator(call, example, floats)[1:] for example in examples]
        results = [torch.stack(parts) for parts in zip(*each, strict=True)]
    return results, [0] * len(results)


LIBRARY.impl("call", untraced(_run), "CompositeExplicitAutograd")
torch.library.register_fake(OPERATOR, _fake, lib=LIBRARY)
torch.library.register_vmap(OPERATOR, _batched, lib=LIBRARY)
