"""The grids that a launch may have."""

from __future__ import annotations

from collections.abc import Sequence

from reducegen.errors import LaunchError
from reducegen.ir.ops import Kernel
from reducegen.ir.ops.kernel import LARGEST_GRID

__all__ = ["LARGEST_GRID", "Grid", "checked_grid"]

Grid = tuple[int, int, int]

_WRAPS = (
    "on a larger grid, an index in a condition around a collective may wrap and split its threads: "
    "compute it in `i64`, as `global_id` is, or divide it with `>>`"
)


def checked_grid(kernel: Kernel, grid: Sequence[int]) -> Grid:
    for axis, size, limit, most in zip("xyz", grid, kernel.largest_grid, LARGEST_GRID, strict=True):
        if size < 0 or (size > limit and all(grid)):
            hint = _WRAPS if size > 0 and limit < most else None
            raise LaunchError(f"the grid's {axis} size is {size}, but it must be 0 to {limit}", kernel.span, hint=hint)
    if grid[0] % kernel.cluster:
        raise LaunchError(f"a grid of {grid[0]} blocks does not divide into clusters of {kernel.cluster}", kernel.span)
    return grid[0], grid[1], grid[2]
