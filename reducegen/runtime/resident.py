"""A call on arrays that are already on a GPU: no copy, no waiting, and little work once it has been prepared."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from itertools import combinations
from typing import Any

import numpy as np

from reducegen.errors import LaunchError
from reducegen.ir.ops import Aligned, Array, Assumptions, Kernel, walk
from reducegen.pipeline import Compiled
from reducegen.runtime import driver
from reducegen.runtime.cuda import Gpu, parameter_words
from reducegen.runtime.dlpack import View
from reducegen.runtime.frameworks import Framework
from reducegen.runtime.host import overlap_error
from reducegen.runtime.launch import Launch

ALIGNMENT = 16

_CAPTURED: set[object] = set()  # a graph may outlive the module that it came from, so these are never unloaded


class PreparedCall:
    """Everything about a call but its addresses and its stream."""

    def __init__(
        self,
        gpu: Gpu,
        compiled: Compiled,
        launch: Launch,
        views: Mapping[str, View],
        shapes: Mapping[str, tuple[int, ...]],
    ) -> None:
        """`shapes` has those that outputs are returned in, where they differ from the kernel's."""
        kernel = compiled.lowered
        slots = {p.name: (slot, p) for slot, p in enumerate(kernel.parameters) if isinstance(p, Array)}
        self.arrays = [slots[name][1] for name in views]
        for array, view in zip(self.arrays, views.values(), strict=True):
            _check_layout(array, view)
        self.layouts = [view._replace(owner=None) for view in views.values()]
        assumptions = assumptions_for(kernel, launch, views)
        self.gpu, self.grid = gpu, launch.grid
        self.function = gpu.load(compiled, assumptions) if all(launch.grid) else None
        self.words = parameter_words(kernel, launch, dict.fromkeys(launch.shapes, 0))
        self.words += [stride % 2**64 for name in assumptions.strided for stride in views[name].strides]
        self.slots = [slots[name][0] for name in views]
        absent = [(slot, array) for name, (slot, array) in slots.items() if name not in views]
        self.outputs = [
            (slot, a.element, shapes.get(a.name, launch.shapes[a])) for slot, a in absent if a.access == "out"
        ]
        self.workspace_slots = [slot for slot, array in absent if array.access == "workspace"]
        self.workspace_bytes = max((4 * launch.shapes[a][0] for _, a in absent if a.access == "workspace"), default=0)
        # Two arrays can overlap only if the distance between their addresses lies strictly between these bounds.
        extents = [_extent(view) for view in views.values()]
        self.hazards = [
            (i, j, extents[i][0] - extents[j][1], extents[i][1] - extents[j][0])
            for i, j in combinations(range(len(views)), 2)
            if {self.arrays[i].access, self.arrays[j].access} != {"in"}
        ]

    def run(self, addresses: Sequence[int], stream: int, framework: Framework, like: Any) -> list[Any]:
        """Queues the kernel, and returns the outputs that it had to allocate."""
        for i, j, low, high in self.hazards:
            if low < addresses[j] - addresses[i] < high:
                self._refuse_overlap(addresses, i, j)
        words, outputs = self.words.copy(), []
        for position, slot in enumerate(self.slots):
            words[slot] = addresses[position]
        for slot, element, shape in self.outputs:
            output, words[slot] = framework.allocate(like, element, shape, stream)
            outputs.append(output)
        if self.function and (stream or self.workspace_bytes):
            self._launch_with_care(words, stream)
        elif self.function:
            self.function.launch(self.grid, words)
        return outputs

    def _launch_with_care(self, words: list[int], stream: int) -> None:
        assert self.function
        is_capturing = bool(stream and driver.call("cuStreamIsCapturing", stream))
        if is_capturing:
            _CAPTURED.add(self.function)
        if not self.workspace_bytes:
            self.function.launch(self.grid, words, stream)
            return
        with self.gpu.current(), self.gpu.workspaces.lease(self.workspace_bytes, stream, is_capturing) as address:
            for slot in self.workspace_slots:  # only one of a kernel's grid reductions can run
                words[slot] = address
            self.function.launch(self.grid, words, stream)

    def _refuse_overlap(self, addresses: Sequence[int], i: int, j: int) -> None:
        first, second = (self.layouts[at]._replace(address=addresses[at]).as_numpy(False) for at in (i, j))
        if np.shares_memory(first, second):
            written, other = sorted((self.arrays[i], self.arrays[j]), key=lambda array: array.access == "in")
            raise overlap_error(written, other)


def assumptions_for(kernel: Kernel, launch: Launch, views: Mapping[str, View]) -> Assumptions:
    """Strides where an array needs them, and what lets the checks on runs fold away and sizes fit in 32 bits."""
    strided = tuple(
        array.name for array in kernel.arrays if array.name in views and not views[array.name].is_contiguous
    )
    in_runs = {op.array for op in walk(kernel.body) if isinstance(op, Aligned)}
    arrays = [array for array in kernel.arrays if array in in_runs]
    aligned = tuple(a.name for a in arrays if a.name not in views or views[a.name].address % ALIGNMENT == 0)
    fixed, masks = [], []
    for dimension in kernel.dimensions:
        size, has_runs = launch.values[dimension.value].bits, any(dimension.value is a.shape[-1] for a in arrays)
        if has_runs and size.bit_count() == 1:  # only powers of two, so that there are few versions however sizes vary
            fixed.append((dimension.name, size))
        else:
            limit, multiple = 2**31 if size < 2**31 else 2**63, math.gcd(size, ALIGNMENT) if has_runs else 1
            masks.append((dimension.name, limit - multiple))
    return Assumptions(strided, aligned, tuple(fixed), tuple(masks))


def _check_layout(array: Array, view: View) -> None:
    if view.address % view.element.bytes:
        raise LaunchError(f"argument `{array.name}` starts in the middle of an element", array.span, hint="pass a copy")
    repeats = any(size > 1 and stride == 0 for size, stride in zip(view.shape, view.strides, strict=True))
    if repeats and array.access != "in" and 0 not in view.shape:
        raise LaunchError(
            f"argument `{array.name}` is written, but it is broadcast, so its elements overlap", array.span
        )


def _extent(view: View) -> tuple[int, int]:
    """The bytes that an array spans, from its address."""
    reaches = [(size - 1) * stride * view.element.bytes for size, stride in zip(view.shape, view.strides, strict=True)]
    return sum(min(reach, 0) for reach in reaches), sum(max(reach, 0) for reach in reaches) + view.element.bytes
