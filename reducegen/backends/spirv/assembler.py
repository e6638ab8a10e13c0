"""Turns the back end's own assembly text into a SPIR-V binary, so that compiling needs no Khronos tool."""

from __future__ import annotations

import re
import struct

from reducegen.backends.spirv.names import CAPABILITIES, ENUMERANTS, OPCODES
from reducegen.errors import CompileError
from reducegen.targets import Target

_MAGIC, _VERSION_1_5 = 0x07230203, 0x00010500
_TOKEN = re.compile(r'"[^"]*"|\S+')
_MOST_WORDS = 0xFFFF  # in one instruction


def to_binary(assembly: str, target: Target) -> bytes:
    ids: dict[str, int] = {}
    words: list[int] = []
    for line in assembly.splitlines():
        if not (tokens := _TOKEN.findall(line)):
            continue
        result = tokens[0] if tokens[0].startswith("%") else None
        opcode, *operands = tokens[2:] if result else tokens
        if result:  # it follows the result's type, where there is one
            is_untyped = opcode.startswith("OpType") or opcode in ("OpLabel", "OpExtInstImport")
            operands.insert(0 if is_untyped else 1, result)
        encoded: list[int] = []
        for token in operands:
            if token.startswith("%"):
                encoded.append(ids.setdefault(token, len(ids) + 1))
            elif token.startswith('"'):
                encoded += _string(token[1:-1])
            elif not token.isdigit():
                encoded.append((CAPABILITIES if opcode == "OpCapability" else ENUMERANTS)[token])
            elif opcode == "OpConstant" and operands[0] == "%u64":
                encoded += reversed(divmod(int(token), 1 << 32))
            else:
                encoded.append(int(token))
        if len(encoded) >= _MOST_WORDS:
            raise CompileError(f"a name or a list of arrays is too long for {target.name}")
        words += [(len(encoded) + 1) << 16 | OPCODES[opcode], *encoded]
    return struct.pack(f"<{5 + len(words)}I", _MAGIC, _VERSION_1_5, 0, len(ids) + 1, 0, *words)


def _string(text: str) -> tuple[int, ...]:
    data = text.encode()
    data += bytes(4 - len(data) % 4)
    return struct.unpack(f"<{len(data) // 4}I", data)
