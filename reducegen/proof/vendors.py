"""Path proofs for the targets whose code is not PTX."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from reducegen.errors import CompileError, Source
from reducegen.ir.plan import Site, spelling
from reducegen.proof.amdgpu import as_instructions, read_amdgpu
from reducegen.proof.report import Report, ResultReport, Verdict
from reducegen.proof.spirv import read_spirv
from reducegen.proof.steps import prove_steps
from reducegen.targets import Target


def prove_vendor(
    code: str | bytes,
    target: Target,
    plans: Mapping[str, Sequence[Site]],
    ptx: Source | None = None,
    results: bool = False,
) -> Report:
    """Results that are asked for are all unknown, so that a path proof is never taken for more."""
    if ptx:
        raise CompileError(f"{ptx.name} is PTX, which {target.name} does not run", hint="name an `sm_` floor")
    if isinstance(code, bytes):
        report = prove_steps(read_spirv(code), target.name, plans)
    else:
        plans = {
            name: [replace(site, promised=as_instructions(site.promised)) for site in sites]
            for name, sites in plans.items()
        }
        report = prove_steps(read_amdgpu(code), target.name, plans)
    for kernel in report.kernels if results else ():
        kernel.results += (
            ResultReport(spelling(call), call.span.line, Verdict.UNKNOWN, "results are proved from PTX only", None)
            for site in plans[kernel.name]
            for call in site.calls
        )
    return report
