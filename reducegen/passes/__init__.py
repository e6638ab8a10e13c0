"""From IR with collectives to IR of primitives. Each pass is a function from IR to IR, or a check of it."""

from __future__ import annotations

from reducegen.ir.ops import Kernel
from reducegen.ir.plan import Site
from reducegen.ir.verify import verify
from reducegen.passes.fusion import gather_independent_reductions
from reducegen.passes.legality import check_legality
from reducegen.passes.lower import lower_collectives
from reducegen.passes.options import Options, Tune
from reducegen.passes.uniformity import check_convergence
from reducegen.passes.wide_scopes import expand_wide_scopes

__all__ = ["Options", "Tune", "lower"]


def lower(kernel: Kernel, options: Options) -> tuple[Kernel, tuple[Site, ...]]:
    """The kernel in primitives that its target has, and what was decided on the way."""
    check_convergence(kernel, options.target)
    kernel = gather_independent_reductions(expand_wide_scopes(kernel), options)
    kernel, sites = lower_collectives(kernel, options)
    check_legality(verify(kernel), options.target)
    return kernel, sites
