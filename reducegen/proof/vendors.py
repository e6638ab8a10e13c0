"""Path proofs for the targets whose code is not PTX."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from reducegen.errors import CompileError, Source
from reducegen.ir.plan import Site
from reducegen.proof.report import Report
from reducegen.proof.spirv import read_spirv
from reducegen.proof.steps import prove_steps
from reducegen.targets import Target


def prove_vendor(
    code: str | bytes, target: Target, plans: Mapping[str, Sequence[Site]], ptx: Source | None = None
) -> Report:
    if ptx:
        raise CompileError(f"{ptx.name} is PTX, which {target.name} does not run", hint="name an `sm_` floor")
    assert isinstance(code, bytes)
    return prove_steps(read_spirv(code), target.name, plans)
