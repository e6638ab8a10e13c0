"""What the proofs are told of a kernel."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Protocol

from reducegen.ir.ops import Assumptions, Kernel
from reducegen.ir.plan import Site


class Compiled(Protocol):
    @property
    def written(self) -> Kernel:
        """The source's meaning, from which the claims come."""

    @property
    def lowered(self) -> Kernel:
        """Read only for which memory is the compiler's own, and for what a call's sizes rule out."""

    @property
    def sites(self) -> Sequence[Site]: ...

    @property
    def assumptions(self) -> Assumptions: ...
