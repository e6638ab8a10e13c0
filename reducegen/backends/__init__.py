"""Back ends. Each only spells the primitives that the passes leave."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from reducegen.backends import nvptx, ptxas
from reducegen.errors import CompileError
from reducegen.ir.ops import Kernel
from reducegen.targets import Target

Code = str | bytes


def emit(kind: str, kernels: Sequence[Kernel], target: Target, fast_math: bool) -> Code:
    """Lowered kernels as one module, taken through the target's stages as far as `kind`."""
    first, *later = _STAGES[target.backend]
    if kind not in kinds(target):
        raise CompileError(f"{target.name} has no `{kind}` output", hint="it has ir, " + ", ".join(kinds(target)))
    code: Code = first[1](kernels, target, fast_math)
    for _, stage in later[: kinds(target).index(kind)]:
        code = stage(code, target)
    return code


def kinds(target: Target) -> list[str]:
    return [kind for kind, _ in _STAGES[target.backend]]


def default_kind(target: Target) -> str:
    return {"nvptx": "ptx"}[target.backend]


_STAGES: dict[str, list[tuple[str, Callable[..., Code]]]] = {
    "nvptx": [
        ("llvm", nvptx.NvptxEmitter.module),
        ("ptx", nvptx.to_ptx),
        ("cubin", ptxas.to_cubin),
        ("sass", ptxas.to_sass),
    ],
}
