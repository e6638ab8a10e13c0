"""The `cpu` and `reference` devices."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

from reducegen.ir.ops import Argument, Array, Const
from reducegen.ir.types import I64
from reducegen.pipeline import Compiled
from reducegen.runtime.binding.grid import LARGEST_GRID, Grid
from reducegen.runtime.code import Code, as_code
from reducegen.runtime.protocol import DeviceName

if TYPE_CHECKING:
    from reducegen.runtime.binding.launch import Launch
    from reducegen.sim.scalars import Data


@dataclass(frozen=True, slots=True)
class Simulator:
    name: DeviceName
    description: str
    largest_grid: Grid = LARGEST_GRID

    def run(self, code: Code | Compiled, launch: Launch, arrays: Mapping[Array, Data]) -> None:
        """`cpu` runs the version that a GPU would for arrays that lie as these do, on their own memory."""
        from reducegen.runtime.packing import packed
        from reducegen.runtime.views import is_addressable, view_of
        from reducegen.sim import execute

        code = as_code(code)
        compiled, takes_strides = code.for_host(), code.options.target.backend == "nvptx"
        with packed(arrays, unless=lambda data: takes_strides and is_addressable(data)) as placed:
            kernel, views = compiled.written, {array.name: view_of(array.name, data) for array, data in placed.items()}
            if self.name is DeviceName.CPU:
                kernel = code.specialised(code.assumptions_for(launch, views)).lowered
            named = [each for each in (*kernel.parameters, *kernel.dimensions) if isinstance(each, Argument)]
            values = {argument.value: launch.arguments[argument.name] for argument in named}
            steps = (Const.of(I64, step) for array in kernel.arrays for step in views[array.name].strides or ())
            values.update(zip((stride.value for stride in kernel.strides), steps, strict=False))
            execute(kernel, compiled.options.target.subgroup_size, launch.grid, values, placed)
