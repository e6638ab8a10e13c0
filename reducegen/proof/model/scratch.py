"""Shared memory: which arrays a site's result comes through, which words each thread touches, and races on them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from reducegen.proof.logic.terms import FALSE
from reducegen.proof.model.outcomes import UndefinedError, UnmodelledError, where
from reducegen.proof.model.registers import Column, Lookup, Registers, names_in, read_by, written_by
from reducegen.proof.model.scalars import TYPES
from reducegen.ptx import Address, Instruction, Integer

WORD = 4
_VECTORS = {"v2": 2, "v4": 4}
# The operands through which an array's address may pass, so that nothing depends on where the array really is.
_ADDRESS_ARITHMETIC = {"mov": (1,), "add": (1, 2), "sub": (1,), "mad": (3,), "selp": (1, 2), "cvt": (1,)}


def is_barrier(instruction: Instruction) -> bool:
    """One that the whole block waits at, all at this very instruction."""
    if instruction.opcode not in ("bar", "barrier") or instruction.guard:
        return False
    is_plain = len(instruction.operands) == 1 and isinstance(instruction.operands[0], Integer)
    return is_plain and instruction.name.replace(".cta", "") in ("bar.sync", "barrier.sync.aligned")


def address_of(instruction: Instruction) -> Address | None:
    return next((operand for operand in instruction.operands if isinstance(operand, Address)), None)


class Pointers:
    """For each register, the shared arrays whose addresses may flow into it."""

    def __init__(self, registers: Registers, instructions: Sequence[Instruction]) -> None:
        self.instructions = instructions
        readers = defaultdict(list)
        for instruction in instructions:
            for name in read_by(instruction) if address_of(instruction) is None else ():
                readers[name].append(instruction)
        self._arrays: dict[str, set[str]] = defaultdict(set)
        for array in registers.arrays:
            pending = [array]
            for name in pending:
                if array not in self._arrays[name]:
                    self._arrays[name].add(array)
                    pending += (target for reader in readers[name] for target in written_by(reader))

    def touched_by(self, instruction: Instruction) -> set[str]:
        bases = (operand.base for operand in instruction.operands if isinstance(operand, Address) and operand.base)
        return set[str]().union(*(self._arrays[base] for base in bases))

    def feeding(self, site: Sequence[Instruction], results: Iterable[str]) -> set[str]:
        """The arrays from which a site loads what goes into its results."""
        needed, arrays, size = set(results), set(), -1
        while size < len(needed):
            size = len(needed)
            for instruction in reversed(site):
                if instruction.opcode == "bra" or not needed.isdisjoint(written_by(instruction)):
                    needed.update(read_by(instruction))
                    arrays |= self.touched_by(instruction)
        return arrays

    def check_private(self, arrays: set[str]) -> None:
        """Makes sure that `touched_by` finds every access to these arrays."""
        for array in (None, *sorted(arrays)):
            if array in self._escapes:
                raise UnmodelledError(self._escapes[array])

    @cached_property
    def _escapes(self) -> dict[str | None, str]:
        """How each array may be reached unseen; under None, how any may be."""
        escapes: dict[str | None, str] = {}
        for instruction in reversed(self.instructions):
            is_shared = any(name.startswith("shared") for name in instruction.modifiers)
            if is_shared and address_of(instruction) and not self.touched_by(instruction):
                escapes[None] = f"{where(instruction)} may reach any shared array"
            for position, operand in enumerate(instruction.operands):
                is_result = position == 0 and written_by(instruction)
                is_allowed = isinstance(operand, Address) or position in _ADDRESS_ARITHMETIC.get(instruction.opcode, ())
                for name in () if is_result or is_allowed else names_in(operand):
                    for array in self._arrays[name]:
                        escapes[array] = f"what {where(instruction)} does with the scratch's address is not modelled"
        return escapes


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
