"""Refuses a collective that only part of its scope might reach.

Every `if` and loop around a collective must have a condition on which the threads of each subgroup, block, cluster or
grid agree. `domain` says what is known of a value, `arithmetic` and `analysis` work that out, and `races` finds the
memory that cannot be trusted.
"""

from __future__ import annotations

from dataclasses import replace

from reducegen.errors import CompileError
from reducegen.ir.ops import Collective, If, Kernel, Loop, Op, Region, Scope, ShuffleCall, Value
from reducegen.passes.uniformity.convergence import Guarded, largest_uniform_grid
from reducegen.passes.uniformity.dependence import Control
from reducegen.passes.uniformity.messages import Convergent
from reducegen.passes.uniformity.races import scope_of
from reducegen.targets import Target


def check_convergence(kernel: Kernel, target: Target) -> Kernel:
    """The kernel, with the largest grid on which every collective is known to be reached by its whole scope."""
    grid = kernel.largest_grid
    guarded: dict[Scope, list[Guarded]] = {}
    _gather(kernel.body, (), None, guarded)
    for scope, ops in guarded.items():
        actual = Scope.BLOCK if scope is Scope.CLUSTER and kernel.cluster == 1 else scope
        grid = largest_uniform_grid(kernel, actual, target.subgroup_size, ops, grid)
    return replace(kernel, largest_grid=grid)


def _gather(
    region: Region, controls: tuple[Control, ...], grid_reduction: Op | None, guarded: dict[Scope, list[Guarded]]
) -> Op | None:
    """Adds each convergent operation that is under some control. Gives a grid reduction that may have run by then."""
    for op in region.ops:
        if isinstance(op, If):
            first, second = (_gather(arm, (*controls, op), grid_reduction, guarded) for arm in (op.then, op.otherwise))
            grid_reduction = second or first
        elif isinstance(op, Loop):
            grid_reduction = _gather(op.body, (*controls, op), grid_reduction, guarded)
        elif isinstance(op, Convergent):
            if grid_reduction:
                notes = [("only one thread goes on from here", grid_reduction.span)]
                raise CompileError("no collective can follow a grid reduction", op.span, notes=notes)
            if isinstance(op, Collective) and op.scope is Scope.GRID:
                _refuse_loops(op, controls)
                grid_reduction = None if op.is_grid_scan else op
            if isinstance(op, ShuffleCall) and op.scope is Scope.BLOCK and isinstance(op.operands[-1], Value):
                guarded.setdefault(Scope.BLOCK, []).append((op, (*controls, op)))
            elif controls:
                guarded.setdefault(scope_of(op), []).append((op, controls))
    return grid_reduction


def _refuse_loops(op: Collective, controls: tuple[Control, ...]) -> None:
    for loop in (control for control in controls if isinstance(control, Loop)):
        why = "scan has room for one round" if op.is_grid_scan else "reduction ends the kernel for all threads but one"
        hint = "one call takes several values, as a tuple or a register array"
        notes = [("the loop is here", loop.span)]
        raise CompileError(f"a grid {why}, so it cannot be in a loop", op.span, hint=hint, notes=notes)
