"""Decides whether the controls around some convergent operations are uniform, and says why not."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from reducegen.errors import CompileError
from reducegen.ir.ops import Effect, Kernel, Op, Scope
from reducegen.passes.uniformity.analysis import Analysis, Question
from reducegen.passes.uniformity.dependence import Control, Dependence, condition_of
from reducegen.passes.uniformity.groups import groups_of
from reducegen.passes.uniformity.messages import Convergent, divergence_error
from reducegen.passes.uniformity.races import racing_loads

Grid = tuple[int, int, int]
Guarded = tuple[Convergent, tuple[Control, ...]]

_FEWEST_BLOCKS = 64  # along an axis. An index that wraps sooner is refused at once.


def largest_uniform_grid(
    kernel: Kernel, scope: Scope, subgroup_size: int, guarded: Sequence[Guarded], grid: Grid
) -> Grid:
    """`grid`, if the controls are uniform on every grid up to it; a smaller one, or else an error.

    `(block_id.x * 128 + thread_id.x) / 32` is uniform until the `i32` wraps, which few launches are large enough for.
    """
    dependence = Dependence(kernel)
    controls = dict.fromkeys(control for _, around in guarded for control in around)
    needed = dependence.slice([*map(condition_of, controls), *kernel.prologue.yields]) | controls
    racing = racing_loads(kernel.body, needed, scope)
    question = Question(dependence, needed, racing, grid)
    groups = groups_of(kernel, scope, subgroup_size)

    def failure(question: Question) -> Analysis | None:
        """The quickest analysis first, then one that follows loops' first rounds, then that for each group alone."""
        for alike in groups:
            if all(Analysis(question, alike, peels).divergent & controls.keys() for peels in (False, True)):
                for group in alike.apart():
                    if (analysis := Analysis(question, group, peels=True)).divergent & controls.keys():
                        return analysis
        return None

    def limited(blocks: int) -> Grid:
        return min(grid[0], blocks), min(grid[1], blocks), min(grid[2], blocks)

    if not (failed := failure(question)):
        return grid
    if failed.signed_divisions and not failure(replace(question, trusts_signs=True)):
        safe, unsafe = _FEWEST_BLOCKS.bit_length() - 2, max(grid).bit_length()
        while unsafe - safe > 1:
            middle = (safe + unsafe) // 2
            fails = failure(replace(question, largest_grid=limited(1 << middle)))
            safe, unsafe = (safe, middle) if fails else (middle, unsafe)
        if 1 << safe >= max(_FEWEST_BLOCKS, *(sizes.low for sizes in failed.grid)):
            return limited(1 << safe)
    raise _error(guarded, failed, racing)


def _error(guarded: Sequence[Guarded], failed: Analysis, racing: dict[Op, Op]) -> CompileError:
    op, control = next((op, control) for op, around in guarded for control in around if control in failed.divergent)
    sources = [each for each in failed.question.dependence.slice([condition_of(control)]) if isinstance(each, Op)]
    causes = []
    for source in sources:
        if source in racing:
            causes += [("some threads can read this element before it changes, and some after", source.span)]
            causes += [("it changes here, with no barrier between", racing[source].span)]
        elif source.effects & Effect.ATOMIC:
            causes += [("each thread can get another value from an atomic", source.span)]
    is_memory_at_fault = bool(causes)
    signs = "this can divide a negative number, which rounds towards zero; an unsigned type or `>>` would not"
    causes += [(signs, source.span) for source in sources if source in failed.signed_divisions]
    return divergence_error(op, control, causes, is_memory_at_fault)
