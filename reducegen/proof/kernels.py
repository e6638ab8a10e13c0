"""The way into the proofs: compiled kernels and their code, to a report."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache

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
    own = cache(lambda: parse_ptx(Source(f"the PTX of {kernels[0].written.span.source.name}", str(code)), tell))
    module = parse_ptx(given, tell) if isinstance(given, Source) else given or own()
    is_own = module.source.text == code
    report = prove_plans(module, target.name, plans, is_own)
    if results:
        from reducegen.proof.code import KernelCode
        from reducegen.proof.results.kernel import prove_results

        by_symbol = {kernel.written.symbol: kernel for kernel in kernels}
        for entry in report.kernels:
            kernel = by_symbol[entry.name]
            expected = None if is_own else KernelCode(own(), kernel)
            report.assume(prove_results(entry, KernelCode(module, kernel), expected, fast_math, tell))
    return report
