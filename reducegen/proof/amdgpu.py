"""Reads AMD assembly as steps."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Mapping

from reducegen.proof.steps import Step, read_mark

_KERNEL = re.compile(r"^([\w$]+):.*?^\s*\.amdhsa_kernel \1$", re.MULTILINE | re.DOTALL)
_SPILL = re.compile(r"v_writelane_b32 (v\d+), \w+, (\d+)")  # LLVM parks scalar registers in lanes
_BLOCK = re.compile(r"\.LBB\d+_\d+")
_CONTROL = re.compile(r"(quad_perm|dpp8|(?:row|wave)_(?!mask)\w+)(?::\[?([\d,]+))?")
_UNMASKED = "row_mask:0xf bank_mask:0xf"
_OTHER_MOVES = ("ds_permute", "ds_swizzle", "v_permlane", "v_mfma", "v_wmma")


def read_amdgpu(assembly: str) -> dict[str, list[Step]]:
    return {match[1]: list(_steps(match[0])) for match in _KERNEL.finditer(assembly)}


def as_instructions(promised: Mapping[str, int]) -> dict[str, int]:
    """A plan in the words of the assembly, where every shuffle is one instruction and a vote is a mere comparison."""
    names = ("shuffle.bpermute" if name.startswith("shuffle.") else name for name in Counter(promised).elements())
    return dict(Counter(name for name in names if not name.startswith("vote.")))


def _steps(kernel: str) -> Iterator[Step]:
    spills, far_target = set(_SPILL.findall(kernel)), ""
    for line in kernel.splitlines():
        code, _, comment = line.partition(";")
        opcode, *operands = code.replace(", ", " ").split() or [""]
        if not opcode:
            yield Step(mark=read_mark(comment))
        elif opcode.endswith(":"):
            yield Step(label=opcode[:-1])
        elif opcode.startswith(("s_branch", "s_cbranch")):
            yield Step(jumps=(operands[-1],), falls_through=opcode != "s_branch")
        elif opcode.startswith(("s_setpc", "s_endpgm")):
            yield Step(jumps=(far_target,) if opcode.startswith("s_setpc") else (), falls_through=False)
        elif block := _BLOCK.search(code):  # a far jump first adds its distance to the program counter
            far_target = block[0]
        elif not (opcode == "v_readlane_b32" and tuple(operands[1:]) in spills):
            yield Step(_primitive(opcode, operands))


def _primitive(opcode: str, operands: list[str]) -> str | None:
    if "_dpp" in opcode:
        text = " ".join(operands)
        control = _CONTROL.search(text)
        name, selectors = control.groups() if control else ("unknown", None)
        name = {"row_newbcast": "row_share"}.get(name, name)  # CDNA's name for the same control
        spelled = f"{name}{selectors}" if name == "row_bcast" else f"{name}[{selectors}]" if selectors else name
        return f"dpp.{spelled}" + ("" if _UNMASKED in text else ".masked")
    if opcode == "v_readlane_b32":
        return f"dpp.readlane[{operands[2]}]"
    if opcode == "v_permlanex16_b32" and operands[2:4] == ["-1", "-1"]:
        return "dpp.permlanex16[15]"
    if opcode.startswith(_OTHER_MOVES):
        return f"unknown.{opcode}"
    return {"ds_bpermute_b32": "shuffle.bpermute", "s_barrier": "barrier", "s_barrier_wait": "barrier"}.get(opcode)
