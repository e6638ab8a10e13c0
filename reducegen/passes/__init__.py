"""From IR with collectives to IR of primitives. Each pass is a function from IR to IR, or a check of it."""

from __future__ import annotations

from dataclasses import replace

from reducegen.ir.ops import Assumptions, Kernel, Mark, walk
from reducegen.ir.plan import Site
from reducegen.ir.verify import verify
from reducegen.passes.float_atomics import expand_float_extremes
from reducegen.passes.fp8 import expand_fp8_conversions
from reducegen.passes.fusion import gather_independent_reductions
from reducegen.passes.grid_scans import expand_grid_scans
from reducegen.passes.guards import guard_edge_cases
from reducegen.passes.legality import check_legality
from reducegen.passes.lower import lower_collectives
from reducegen.passes.options import Options, Tune
from reducegen.passes.shared_memory import place_shared_arrays
from reducegen.passes.specialisation import apply_assumptions
from reducegen.passes.uniformity import check_convergence
from reducegen.passes.wide_scopes import expand_wide_scopes

__all__ = ["Options", "Tune", "lower", "specialise"]


def lower(kernel: Kernel, options: Options) -> tuple[Kernel, tuple[Site, ...]]:
    """The kernel in primitives that its target has, and what was decided on the way."""
    kernel = check_convergence(kernel, options.target)
    kernel = _verified(expand_grid_scans(kernel), kernel)
    kernel = _verified(expand_wide_scopes(kernel), kernel)
    kernel = _verified(gather_independent_reductions(kernel, options), kernel)
    kernel, sites = lower_collectives(kernel, options)
    kernel = verify(expand_fp8_conversions(guard_edge_cases(expand_float_extremes(kernel)), options.target))
    kernel = place_shared_arrays(kernel, options.target)
    check_legality(kernel, options.target)
    return replace(kernel, has_lineinfo=options.lineinfo), sites


def specialise(kernel: Kernel, sites: tuple[Site, ...], assumptions: Assumptions) -> tuple[Kernel, tuple[Site, ...]]:
    """A lowered kernel for the calls that meet the assumptions, and those of its sites that such a call can reach."""
    kernel = verify(apply_assumptions(kernel, assumptions))
    reached = {op.site for op in walk(kernel.body) if isinstance(op, Mark)}
    return kernel, tuple(site for site in sites if site.number in reached)


def _verified(after: Kernel, before: Kernel) -> Kernel:
    is_unchanged = after.body is before.body and after.prologue is before.prologue
    return after if is_unchanged else verify(after)
