"""Names the PTX instructions that cross lanes or threads, in the words of the plan."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable

from reducegen.ptx import Instruction

_SHUFFLES = {"bfly": "xor", "idx": "index", "down": "down", "up": "up"}
_TYPES = {"s32": "i32", "u32": "u32", "f32": "f32"}


def census(instructions: Iterable[Instruction]) -> dict[str, int]:
    return dict(Counter(filter(None, map(primitive_name, instructions))))


def primitive_name(instruction: Instruction) -> str | None:
    def among(*names: str) -> str:
        return next((name for name in names if name in instruction.modifiers), "")

    match instruction.opcode:
        case "shfl":
            return f"shuffle.{_SHUFFLES.get(among(*_SHUFFLES), 'unknown')}"
        case "redux" if operator := among("min", "max"):
            type = _TYPES.get(among(*_TYPES), "unknown")
            skips_nan = type == "f32" and not among("NaN")
            return f"redux.{'nan' * skips_nan}{operator}{'.abs' * bool(among('abs'))}.{type}"
        case "redux":
            return f"redux.{among('add', 'and', 'or', 'xor') or 'unknown'}"
        case "vote":
            return f"vote.{among('ballot', 'any', 'all', 'uni') or 'unknown'}"
        case "match":
            return f"vote.match_{among('any', 'all') or 'unknown'}"
        case "mma":
            return "mma"
        case "bar" | "barrier" if not among("warp", "arrive"):
            return "barrier.cluster" if among("cluster") else "barrier"
    return None
