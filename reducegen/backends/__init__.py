"""Back ends. Each only spells the primitives that the passes leave, and is imported only when it is used."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from reducegen.errors import CompileError
from reducegen.ir.ops import Kernel
from reducegen.targets import Target

Code = str | bytes


def emit(kind: str, kernels: Sequence[Kernel], target: Target, fast_math: bool, starts_early: bool = False) -> Code:
    """Lowered kernels as one module, taken through the target's stages as far as `kind`."""
    if kind not in kinds(target):
        raise CompileError(f"{target.name} has no `{kind}` output", hint="it has ir, " + ", ".join(kinds(target)))
    first, *later = _routes(target, starts_early)[kind]
    code: Code = first(kernels, target, fast_math)
    for stage in later:
        code = stage(code, target)
    return code


def kinds(target: Target) -> list[str]:
    return list(_routes(target))


def default_kind(target: Target) -> str:
    return {"nvptx": "ptx", "amdgpu": "asm", "spirv": "spirv"}[target.backend]


def _routes(target: Target, starts_early: bool = False) -> dict[str, Sequence[Callable[..., Code]]]:
    if target.backend == "spirv":
        from reducegen.backends import spirv

        return {"asm": [spirv.to_assembly], "spirv": [spirv.to_assembly, spirv.to_binary]}
    if target.backend == "amdgpu":
        from reducegen.backends.amdgpu import emitter as amdgpu
        from reducegen.backends.amdgpu import lld

        llvm = amdgpu.AmdgpuEmitter.module
        return {"llvm": [llvm], "asm": [llvm, amdgpu.to_assembly], "hsaco": [llvm, amdgpu.to_object, lld.to_hsaco]}
    from reducegen.backends.nvptx import emitter as nvptx
    from reducegen.backends.nvptx import ptxas

    to_ptx = partial(nvptx.to_ptx, starts_early=starts_early)
    stages: list[Callable[..., Code]] = [nvptx.NvptxEmitter.module, to_ptx, ptxas.to_cubin, ptxas.to_sass]
    return {kind: stages[:count] for count, kind in enumerate(("llvm", "ptx", "cubin", "sass"), 1)}
