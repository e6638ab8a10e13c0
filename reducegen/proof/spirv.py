"""Reads a SPIR-V binary as steps. It keeps its own numbers for the opcodes, apart from the back end's."""

from __future__ import annotations

import struct
from collections.abc import Iterator

from reducegen.proof.steps import Step, read_mark

_NAME, _ENTRY_POINT, _FUNCTION, _CALL, _COPY_OBJECT = 5, 15, 54, 57, 83
_LABEL, _BRANCH, _BRANCH_CONDITIONAL, _RETURN, _RETURN_VALUE = 248, 249, 250, 253, 254
_PRIMITIVES = {
    224: "barrier",
    334: "vote.all",
    335: "vote.any",
    339: "vote.ballot",
    345: "shuffle.index",
    346: "shuffle.xor",
    347: "shuffle.up",
    348: "shuffle.down",
    349: "redux.add",
    353: "redux.min.i32",
    354: "redux.min.u32",
    356: "redux.max.i32",
    357: "redux.max.u32",
    359: "redux.and",
    360: "redux.or",
    361: "redux.xor",
}
_GROUP_OPCODES = range(333, 367)
_REDUCE = 0


def read_spirv(binary: bytes) -> dict[str, list[Step]]:
    """Each entry point's steps. What a called function does across lanes counts at the call."""
    entries, names = {}, {}
    bodies: dict[int, list[tuple[int, tuple[int, ...]]]] = {}
    body: list[tuple[int, tuple[int, ...]]] = []
    for opcode, operands in _instructions(binary):
        if opcode == _NAME:
            names[operands[0]] = _string(operands[1:])
        elif opcode == _ENTRY_POINT:
            entries[_string(operands[2:])] = operands[1]
        elif opcode == _FUNCTION:
            body = bodies[operands[1]] = []
        body.append((opcode, operands))

    def steps(function: int) -> Iterator[Step]:
        for opcode, operands in bodies[function]:
            if opcode == _CALL:
                yield from (step for step in steps(operands[2]) if step.primitive)
            elif opcode == _COPY_OBJECT:
                yield Step(mark=read_mark(names.get(operands[1], "")))
            elif opcode == _LABEL:
                yield Step(label=str(operands[0]))
            elif opcode in (_BRANCH, _BRANCH_CONDITIONAL, _RETURN, _RETURN_VALUE):
                targets = {_BRANCH: operands, _BRANCH_CONDITIONAL: operands[1:3]}.get(opcode, ())
                yield Step(jumps=tuple(map(str, targets)), falls_through=False)
            elif opcode in _PRIMITIVES or opcode in _GROUP_OPCODES:
                name = _PRIMITIVES.get(opcode, f"unknown.{opcode}")
                yield Step("unknown.scan" if name.startswith("redux") and operands[3] != _REDUCE else name)

    return {name: list(steps(function)) for name, function in entries.items()}


def _instructions(binary: bytes) -> Iterator[tuple[int, tuple[int, ...]]]:
    words, at = struct.unpack(f"<{len(binary) // 4}I", binary), 5
    while at < len(words):
        length, opcode = divmod(words[at], 1 << 16)
        yield opcode, words[at + 1 : at + length]
        at += length


def _string(words: tuple[int, ...]) -> str:
    return struct.pack(f"<{len(words)}I", *words).partition(b"\0")[0].decode()
