"""Back ends. Each only spells the primitives that the passes leave, and is imported only when it is used."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from reducegen.errors import CompileError
from reducegen.ir.ops import Kernel
from reducegen.targets import Target

Code = str | bytes


def emit(kind: str, kernels: Sequence[Kernel], target: Target, fast_math: bool) -> Code:
    """Lowered kernels as one module, taken through the target's stages as far as `kind`."""
    if kind not in kinds(target):
        raise CompileError(f"{target.name} has no `{kind}` output", hint="it has ir, " + ", ".join(kinds(target)))
    first, *later = _stages(target).values()
    code: Code = first(kernels, target, fast_math)
    for stage in later[: kinds(target).index(kind)]:
        code = stage(code, target)
    return code


def kinds(target: Target) -> list[str]:
    return list(_stages(target))


def default_kind(target: Target) -> str:
    return {"nvptx": "ptx", "spirv": "spirv"}[target.backend]


def _stages(target: Target) -> dict[str, Callable[..., Code]]:
    if target.backend == "spirv":
        from reducegen.backends import spirv

        return {"asm": spirv.to_assembly, "spirv": spirv.to_binary}
    from reducegen.backends import nvptx, ptxas

    return {"llvm": nvptx.NvptxEmitter.module, "ptx": nvptx.to_ptx, "cubin": ptxas.to_cubin, "sass": ptxas.to_sass}
