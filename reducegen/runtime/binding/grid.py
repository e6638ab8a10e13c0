"""The grids that a launch may have."""

from __future__ import annotations

from collections.abc import Sequence

from reducegen.errors import LaunchError
from reducegen.ir.ops import Kernel

Grid = tuple[int, int, int]

LARGEST_GRID = 2**31 - 1, 65535, 65535


def checked_grid(kernel: Kernel, grid: Sequence[int]) -> Grid:
    for axis, size, limit in zip("xyz", grid, LARGEST_GRID, strict=True):
        if size < 0 or (size > limit and all(grid)):
            raise LaunchError(f"the grid's {axis} size is {size}, but it must be 0 to {limit}", kernel.span)
    if grid[0] % kernel.cluster:
        raise LaunchError(f"a grid of {grid[0]} blocks does not divide into clusters of {kernel.cluster}", kernel.span)
    return grid[0], grid[1], grid[2]
