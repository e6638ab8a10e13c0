"""The way into the proofs: compiled kernels and their code, to a report."""

from __future__ import annotations

from collections.abc import Sequence

from reducegen.errors import Source
from reducegen.progress import Tell, tell_nobody
from reducegen.proof.compiled import Compiled
from reducegen.proof.paths import prove_plans
from reducegen.proof.report import Report
from reducegen.ptx import PtxModule, parse_ptx
from reducegen.targets import Target


def prove_kernels(
    kernels: Sequence[Compiled],
    code: str | bytes,
    target: Target,
    fast_math: bool,
    *,
    given: Source | PtxModule | None = None,
    results: bool = True,
    tell: Tell = tell_nobody,
) -> Report:
    """`code` is the compiler's own for these kernels. PTX that is `given` is checked in its place.

    With `results=False`, the path proof alone, which is much quicker.
    """
    plans = {kernel.written.symbol: kernel.sites for kernel in kernels}
    if target.backend != "nvptx":
        from reducegen.proof.vendors import prove_vendor

        return prove_vendor(code, target, plans, given.source if isinstance(given, PtxModule) else given, results)
    own = Source(f"the PTX of {kernels[0].written.span.source.name}", str(code))
    module = given if isinstance(given, PtxModule) else parse_ptx(given or own, tell)
    report = prove_plans(module, target.name, plans, is_own=given is None)
    if results:
        from reducegen.proof.results.kernel import prove_results

        written = {kernel.written.symbol: kernel.written for kernel in kernels}
        for entry in report.kernels:
            report.assume(prove_results(entry, module, written[entry.name], plans[entry.name], fast_math, tell))
    return report
