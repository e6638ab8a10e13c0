"""Which arrays an access may touch: a points-to analysis that takes no account of the order of instructions."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property

from reducegen.proof.outcomes import UnmodelledError, where
from reducegen.ptx import Address, Function, Instruction, address_of, names_in, read_by, written_by

# The operands through which an array's address may pass, so that nothing depends on where the array really is.
_ADDRESS_ARITHMETIC = {"mov": (1,), "add": (1, 2), "sub": (1,), "mad": (3,), "selp": (1, 2), "cvt": (1,)}


def shared_arrays(function: Function) -> list[str]:
    return [variable.name for variable in function.variables if variable.space == "shared"]


class Pointers:
    """For each register, the arrays whose addresses may flow into it. A parameter stands for its array."""

    def __init__(self, arrays: Iterable[str], instructions: Sequence[Instruction]) -> None:
        self.instructions = instructions
        readers = defaultdict(list)
        for instruction in instructions:
            for name in (
                read_by(instruction) if address_of(instruction) is None or "param" in instruction.modifiers else ()
            ):
                readers[name].append(instruction)
        self._arrays: dict[str, set[str]] = defaultdict(set)
        for array in arrays:
            pending = [array]
            for name in pending:
                if array not in self._arrays[name]:
                    self._arrays[name].add(array)
                    pending += (target for reader in readers[name] for target in written_by(reader))

    def touched_by(self, instruction: Instruction) -> set[str]:
        bases = (operand.base for operand in instruction.operands if isinstance(operand, Address) and operand.base)
        return set[str]().union(*(self._arrays[base] for base in bases))

    def sources(self, site: Sequence[Instruction], results: Iterable[str]) -> list[Instruction]:
        """The instructions of a site from which its results may come, through registers or arrays."""
        needed, found, size = set(results), dict[int, Instruction](), -1
        while size < (size := len(found)):
            for at, instruction in reversed(list(enumerate(site))):
                targets = self.touched_by(instruction) if instruction.opcode == "st" else written_by(instruction)
                if instruction.opcode == "bra" or not needed.isdisjoint(targets):
                    needed.update(read_by(instruction), self.touched_by(instruction))
                    found[at] = instruction
        return list(found.values())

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
