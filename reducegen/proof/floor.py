"""Finds what in a PTX function some GPU at or above a floor could not run.

A target's name stands for a set of GPUs: `sm_90` for that one and all later, `sm_100f` for that one and the later
ones of its family, `sm_90a` for that one alone. Code suits a floor if it serves the floor's whole set.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import cache, lru_cache
from typing import NamedTuple

from reducegen.errors import CompileError
from reducegen.ptx import Function, Instruction, Name, PtxModule, Vector

_HALF = "f16|f16x2"
_BFLOAT = "bf16|bf16x2"
_FP8 = "e4m3|e5m2|e4m3x2|e5m2x2"
_BLACKWELL_FAMILIES = "100f 110f 120f"

# Opcodes (`*` for all), the modifiers that must all be present (`|` between alternatives, `!` for absent), and the
# targets of which one must serve the floor. Modifiers match in any order, as in ptxas. Every row that matches must
# hold, and the last to fail is reported, so a form's narrower rows come later. What sm_50 has is not listed.
_REQUIREMENTS = (
    # Across lanes and blocks
    ("match nanosleep", "", "70"),
    ("redux", "", "80"),
    ("redux", "f32", "100f"),
    ("elect mapa getctarank griddepcontrol multimem", "", "90"),
    ("clusterlaunchcontrol", "", "100"),
    ("setmaxnreg tensormap", "", f"90a {_BLACKWELL_FAMILIES}"),
    # Arithmetic
    ("stacksave stackrestore alloca", "", "52"),
    ("add sub mul fma neg abs set setp", _HALF, "53"),
    ("dp4a dp2a", "", "61"),
    ("bmsk szext", "", "70"),
    ("tanh", "", "75"),
    ("ex2", _HALF, "75"),
    ("min max", f"NaN|{_HALF}|{_BFLOAT}", "80"),
    ("fma neg abs", f"relu|{_BFLOAT}", "80"),
    ("min max", "xorsign", "86"),
    ("add sub mul set setp tanh ex2 atom red", _BFLOAT, "90"),
    ("add min max", "relu|s16x2|u16x2", "90"),
    ("fma", "oob", "90"),
    ("add sub mul fma", "f32x2", "100"),
    ("add sub fma", "f32 f16|bf16", "100"),
    # Conversions
    ("cvt", "satfinite", "70"),
    ("cvt", "pack", "72"),
    ("cvt", "pack u4|s4|u2|s2", "75"),
    ("cvt", f"relu|f16x2|tf32|{_BFLOAT}", "80"),
    ("cvt", _FP8, "89"),
    ("cvt", "bf16 !f32", "90"),
    ("cvt", "bf16 ftz", "90"),
    ("cvt", "tf32 rn|rz", "90"),
    ("cvt", "tf32 rn|rz satfinite", "100"),
    ("cvt", "e2m1x2|e2m3x2|e3m2x2|ue8m0x2", _BLACKWELL_FAMILIES),
    ("cvt", "rs", "100a 103a"),
    # Memory and its ordering
    ("atom red", "cta|gpu|sys|f64|f16x2", "60"),
    ("membar", "proxy", "60"),
    ("fence", "", "70"),
    ("ld st atom red", "weak|relaxed|acquire|release|acq_rel|mmio", "70"),
    ("atom red", "f16|b16", "70"),
    ("ld ldu st mov", "b128", "70"),
    ("ld st", "L1::evict_normal|L1::evict_unchanged|L1::evict_first|L1::evict_last|L1::no_allocate", "70"),
    ("ld", "L2::64B|L2::128B", "75"),
    ("*", "L2::256B|L2::cache_hint|L2::evict_last|L2::evict_normal", "80"),
    ("cp mbarrier createpolicy discard applypriority", "", "80"),
    ("*", "cluster|shared::cluster|bulk|tensormap|tensormap::generic", "90"),
    ("atom red", "b128|v2|v4|v8", "90"),
    ("st red fence membar", "async", "90"),
    ("mbarrier", "try_wait|expect_tx|complete_tx|relaxed", "90"),
    ("st red", "async release", "100"),
    ("st", "bulk", "100"),
    ("ld st", "v8 b32|s32|u32|f32", "100"),
    ("ld st", "v4 b64|s64|u64|f64", "100"),
    ("cp", "tile::gather4|im2col::w", "100"),
    ("cp", "cta_group::1|cta_group::2|tile::scatter4|im2col::w::128", "100f 110f"),
    # Matrices
    ("wmma mma", "", "70"),
    ("wmma", "s8|u8|s32", "72"),
    ("wmma", "m8n8k32|m8n8k128", "75"),
    ("ldmatrix movmatrix", "", "75"),
    ("mma", "!m8n8k4", "75"),
    ("wmma mma", "bf16|tf32|f64|and|m16n16k8", "80"),
    ("mma", "m16n8k16|m16n8k32|m16n8k64|m16n8k128|m16n8k256", "80"),
    ("mma", _FP8, "89"),
    ("mma", "f64 !m8n8k4", "90"),
    ("stmatrix", "", "90"),
    ("wgmma", "", "90a"),
    ("ldmatrix stmatrix", "b8|b8x16", _BLACKWELL_FAMILIES),
    ("mma", "kind::f8f6f4|block_scale", "120f"),
    ("tcgen05", "", "100f 110f"),
    ("tcgen05", "shift", "100a 103a 110a"),
    ("tcgen05", "kind::i8", "100a 110a"),
    ("tcgen05", "ld red", "103f 110f"),
)
_THREE_INPUT_MIN_MAX = "100"
_SPECIAL_REGISTERS = {
    "80": re.compile(r"%reserved_smem_offset_\w+"),
    "90": re.compile(r"%(n?clusterid|cluster_n?cta(id|rank)|is_explicit_cluster|aggr_smem_size)(\.\w)?"),
}
_CLUSTER_DIRECTIVES = ("reqnctapercluster", "explicitcluster", "maxclusterrank", "blocksareclusters")


class _Target(NamedTuple):
    number: int
    suffix: str

    def serves(self, floor: _Target) -> bool:
        """Whether code for this target runs on every GPU that `floor` stands for."""
        if self.suffix == "a":
            return floor == self
        if self.suffix == "f" and not (floor.suffix and floor.number // 10 == self.number // 10):
            return False
        return floor.number >= self.number


def target_violations(module: PtxModule, floor: str) -> list[str]:
    """A sentence, if the module's own `.target` keeps it from running on every GPU at `floor`."""
    if _read_target(module.target).serves(_read_target(floor)):
        return []
    needed = _describe(module.target.removeprefix("sm_"))
    return [f"line {module.target_line}: `.target {module.target}` needs {needed}, but the floor is {floor}"]


def floor_violations(module: PtxModule, function: Function, floor: str) -> list[str]:
    """A sentence for each thing in the function's own body that keeps it from running on every GPU at `floor`."""
    # The driver refuses what the module's own target lacks, however new the GPU.
    limits = (floor, f"the floor is {floor}"), (module.target, f"`.target` is {module.target}")
    violations = []
    for line, spelling, requirements in _demands(function):
        for target, limit in limits:
            if unmet := [each for each in requirements if not _is_met(each, target)]:
                violations.append(f"line {line}: `{spelling}` needs {_describe(unmet[-1])}, but {limit}")
                break
    return [*violations, *_version_violations(module, function)]


def _demands(function: Function) -> Iterator[tuple[int, str, tuple[str, ...]]]:
    """The line, spelling and requirements of each thing in the function that not every target has."""
    for directive in function.directives:
        if directive.name in _CLUSTER_DIRECTIVES:
            yield function.line, f".{directive.name}", ("90",)
    for instruction in function.instructions:
        requirements = _requirements(instruction.opcode, instruction.modifiers)
        if instruction.opcode in ("min", "max") and len(instruction.operands) == 4:
            requirements += (_THREE_INPUT_MIN_MAX,)
        if requirements:
            yield instruction.line, instruction.name, requirements
        for name in _names_moved(instruction):
            for requirement, pattern in _SPECIAL_REGISTERS.items():
                if pattern.fullmatch(name):
                    yield instruction.line, name, (requirement,)


def _names_moved(instruction: Instruction) -> Iterator[str]:
    """Special registers can be read only by `mov` and `cvt`."""
    if instruction.opcode in ("mov", "cvt"):
        for operand in instruction.operands[1:]:
            parts = operand.elements if isinstance(operand, Vector) else (operand,)
            yield from (part.name for part in parts if isinstance(part, Name))


@lru_cache(maxsize=1 << 12)
def _requirements(opcode: str, modifiers: tuple[str, ...]) -> tuple[str, ...]:
    present = set(modifiers)

    def holds(condition: str) -> bool:
        return present.isdisjoint(condition.removeprefix("!").split("|")) == condition.startswith("!")

    return tuple(
        targets
        for opcodes, conditions, targets in _REQUIREMENTS
        if (opcodes == "*" or opcode in opcodes.split()) and all(map(holds, conditions.split()))
    )


def _version_violations(module: PtxModule, function: Function) -> Iterator[str]:
    for instruction in function.instructions:
        if instruction.opcode != "redux":
            continue
        major, minor = (8, 6) if "f32" in instruction.modifiers else (7, 0)
        if module.version < (major, minor):
            yield (
                f"line {instruction.line}: `{instruction.name}` needs PTX {major}.{minor} or later, "
                f"but `.version` is {module.version[0]}.{module.version[1]}"
            )


@cache
def _is_met(requirement: str, target: str) -> bool:
    return any(_read_target(f"sm_{name}").serves(_read_target(target)) for name in requirement.split())


def _read_target(name: str) -> _Target:
    parts = re.fullmatch(r"sm_([0-9]{2,3})([af]?)", name)
    if parts is None:
        raise CompileError(f"`{name}` is not an NVIDIA architecture", hint="name one such as sm_80, sm_90a or sm_100f")
    # CUDA 13 renamed sm_101 to sm_110, which is not of sm_100's family.
    return _Target(110 if parts[1] == "101" else int(parts[1]), parts[2])


def _describe(requirement: str) -> str:
    if requirement.isdigit():
        return f"sm_{requirement} or later"
    names = " or ".join(f"sm_{name}" for name in requirement.split())
    return f"{names} (or an `a` or `f` target of the same family, no older)" if "f" in requirement else names
