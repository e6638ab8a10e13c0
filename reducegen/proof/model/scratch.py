"""Shared memory: which words each thread touches, and races on them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from reducegen.proof.logic.terms import FALSE
from reducegen.proof.model.registers import Column, Lookup, Registers
from reducegen.proof.model.scalars import TYPES
from reducegen.proof.outcomes import UndefinedError, UnmodelledError, where
from reducegen.ptx import Instruction, Integer

WORD = 4
_VECTORS = {"v2": 2, "v4": 4}


def is_barrier(instruction: Instruction) -> bool:
    """One that the whole block waits at, all at this very instruction."""
    if instruction.opcode not in ("bar", "barrier") or instruction.guard:
        return False
    is_plain = len(instruction.operands) == 1 and isinstance(instruction.operands[0], Integer)
    return is_plain and instruction.name.replace(".cta", "") in ("bar.sync", "barrier.sync.aligned")


@dataclass(frozen=True, slots=True)
class Access:
    instruction: Instruction
    words: int
    starts: Mapping[int, int]  # the first address, by the rank of each thread that may take part

    @property
    def writes(self) -> bool:
        return self.instruction.opcode == "st"


def locate(registers: Registers, instruction: Instruction, arrays: set[str], lookup: Lookup, active: Column) -> Access:
    """A load or store of whole words in one of `arrays`."""
    flags = [name for name in instruction.modifiers if name not in ("shared", "shared::cta", "volatile")]
    lanes = _VECTORS[flags.pop(0)] if flags and flags[0] in _VECTORS else 1
    is_plain = instruction.opcode in ("ld", "st") and "shared" in instruction.name and len(instruction.operands) == 2
    if not (is_plain and len(flags) == 1 and flags[0] in TYPES and TYPES[flags[0]].bits >= 8):
        raise UnmodelledError(f"{where(instruction)} is not modelled")
    size = lanes * TYPES[flags[0]].bytes
    addresses = registers.address(instruction.operands[instruction.opcode == "ld"], lookup)
    ranks = [rank for rank, flag in enumerate(active) if flag is not FALSE]
    if addresses is None or any(addresses[rank].op != "const" for rank in ranks):
        raise UnmodelledError(f"the address of {where(instruction)} is not known")
    if size < WORD and instruction.opcode == "st":
        raise UnmodelledError(f"{where(instruction)} writes part of a word")
    starts = {rank: addresses[rank].param for rank in ranks}
    extents = [registers.arrays[name] for name in arrays]
    for start, rank in {start: rank for rank, start in reversed(starts.items())}.items():
        home = next((array for base, array in extents if base <= start <= base + (array.size or 0) - size), None)
        if home is None or start % size or (home.align or 1) % size:
            fault = "is out of bounds" if home is None else "is misaligned"
            raise UndefinedError(rank, f"for thread {rank}, {where(instruction)} {fault}")
    return Access(instruction, -(-size // WORD), starts)


def check_races(accesses: Sequence[Access]) -> None:
    """Of accesses with no barrier between them: a word that one thread writes is that thread's alone."""
    writers: dict[int, tuple[int, Access]] = {}
    for access in sorted(accesses, key=lambda access: not access.writes):
        for rank, start in access.starts.items():
            for word in range(start // WORD, start // WORD + access.words):
                writer, write = writers.get(word, (rank, access))
                if writer != rank:
                    raise UndefinedError(
                        rank,
                        f"thread {rank} {'writes' if access.writes else 'reads'} a scratch word on line "
                        f"{access.instruction.line} of the PTX that thread {writer} writes on line "
                        f"{write.instruction.line}, and no barrier stands between them",
                    )
                if access.writes:
                    writers[word] = rank, access
