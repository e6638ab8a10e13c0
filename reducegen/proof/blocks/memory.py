"""The workspace and the mailboxes of one launch, and the instructions that touch them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import partial

from reducegen.ir.types import U32, Scalar
from reducegen.proof.blocks.causality import Event, Release, Word
from reducegen.proof.blocks.groups import Divergence, Group, uniform
from reducegen.proof.blocks.mbarriers import Mbarrier
from reducegen.proof.blocks.paths import Path
from reducegen.proof.logic.build import apply, compare, concat, extract, ite, not_, resize
from reducegen.proof.logic.terms import FALSE, TRUE, Term, const, variable
from reducegen.proof.model.registers import Column, each
from reducegen.proof.model.scalars import TYPES
from reducegen.proof.model.scratch import WORD
from reducegen.proof.outcomes import UndefinedError, UnmodelledError, where
from reducegen.proof.semantics import ORDERING_WORDS, Reach, Semantics, semantics
from reducegen.ptx import Instruction, Operand, Vector, written_by

# Made-up addresses. Above its own bits, one in shared memory may have the rank of a block of the cluster, plus one.
WINDOW_BITS = 24
WORKSPACE_SPACING = 1 << 48

Location = tuple[int | None, int]  # the number of the block, or None in global memory; and the address
_VECTORS = {"v2": 2, "v4": 4}
_HINTS = frozenset({"ca", "cg", "cs", "cv", "lu", "wb", "wt"})  # for the caches; they change no ordering
_SPACES = frozenset({"global", "shared", "shared::cta", "shared::cluster"})
_ASYNCHRONOUS = frozenset({"async", "mbarrier::complete_tx::bytes"})
_UPDATES: dict[str, Callable[[Term, Term], Term]] = {
    **{op: partial(apply, op) for op in ("add", "and", "or", "xor")},
    "exch": lambda old, value: value,
    "inc": lambda old, most: ite(not_(compare("ult", old, most)), const(32, 0), apply("add", old, const(32, 1))),
}


class Memory:
    def __init__(self, extents: Mapping[int, int], cluster: int, path: Path) -> None:
        """`extents` has the size of each array, by its address."""
        self.extents, self.cluster, self.path = extents, cluster, path
        self.words: dict[Location, Word] = {}
        self.mbarriers: dict[Location, Mbarrier] = {}
        self.remote: list[tuple[int, Event, int]] = []  # accesses to another block: its number, and the threads
        self.left_by_others: Callable[[int], Word | None] = lambda address: None

    def word(self, location: Location) -> Word:
        if location not in self.words:
            block, address = location
            if (block, address & -8) in self.mbarriers:
                raise UndefinedError(0, "an mbarrier is read or written as data")
            left = self.left_by_others(address) if block is None else None
            self.words[location] = left or Word(variable(32, "undefined", "memory", location))
        return self.words[location]

    def run(self, group: Group, instruction: Instruction) -> bool:
        """False if the group has to wait."""
        access = _Access(self, group, instruction)
        if instruction.opcode == "mbarrier":
            return access.use_mbarrier()
        if instruction.opcode == "ld":
            access.load()
        elif instruction.opcode == "st":
            access.store()
        elif instruction.opcode in ("atom", "red"):
            access.update()
        else:
            raise access.unmodelled()
        return True


class _Access:
    def __init__(self, memory: Memory, group: Group, instruction: Instruction) -> None:
        self.memory, self.group, self.history, self.instruction = memory, group, group.history, instruction
        self.operands, self.order = instruction.operands, semantics(instruction)
        self.registers, self.values = group.registers(instruction)
        self.type = next((TYPES[name] for name in instruction.modifiers if name in TYPES), U32)
        self.flags = set(instruction.modifiers) - ORDERING_WORDS - _SPACES - _HINTS - TYPES.keys() - _VECTORS.keys()

    def unmodelled(self) -> UnmodelledError:
        return UnmodelledError(f"{where(self.instruction)} is not modelled")

    def _fault(self, problem: str) -> UndefinedError:
        return UndefinedError(
            self.history.first, f"{where(self.instruction)}, in block {self.history.block.number}, {problem}"
        )

    def _alone(self) -> None:
        if len(self.group.ranks) > 1:
            raise Divergence(self.group.ranks)

    def _read(self, operand: Operand, type: Scalar) -> Term:
        if (column := self.registers.read(operand, type, self.values.get, may_cut=True)) is None:
            raise self.unmodelled()
        return uniform(column)

    def _number(self, operand: Operand) -> int:
        return self.memory.path.fix(self._read(operand, U32), self.instruction)

    def _addresses(self, operand: Operand) -> Column:
        if (column := self.registers.address(operand, self.values.get)) is None:
            raise self.unmodelled()
        return column

    def _locate(self, address: Term, size: int) -> Location:
        number, block, words = (
            self.memory.path.fix(address, self.instruction),
            self.history.block,
            self.instruction.modifiers,
        )
        owner: int | None = None
        if any(word.startswith("shared") for word in words):
            window, number = divmod(number, 1 << WINDOW_BITS)
            if window > (self.memory.cluster if "shared::cluster" in words else 0):
                raise self._fault("is out of bounds")
            owner = block.cluster * self.memory.cluster + window - 1 if window else block.number
        elif number < WORKSPACE_SPACING and "global" not in words:
            raise self.unmodelled()
        is_inside = any(base <= number <= base + extent - size for base, extent in self.memory.extents.items())
        if not is_inside or (owner is None) != (number >= WORKSPACE_SPACING) or number % size:
            raise self._fault("is misaligned" if is_inside and number % size else "is out of bounds")
        if owner not in (None, block.number) and not self.group.passages:
            raise self._fault(f"may come before block {owner} has started")
        return owner, number

    def _words(self, location: Location, size: int, event: Event, threads: int) -> list[Word]:
        owner, address = location
        if owner is not None and owner != self.history.block.number:
            self.memory.remote.append((owner, event, threads))
        return [self.memory.word((owner, at)) for at in range(address & -WORD, address + size, WORD)]

    def _parts(self, data: Operand) -> tuple[Sequence[Operand], int]:
        parts = data.elements if isinstance(data, Vector) else [data]
        if len(parts) != next((_VECTORS[name] for name in self.instruction.modifiers if name in _VECTORS), 1):
            raise self.unmodelled()
        return parts, len(parts) * self.type.bytes

    def load(self) -> None:
        if "nc" in self.flags:
            raise self._fault("reads what the kernel writes through a cache that is not kept coherent")
        if self.flags or len(self.operands) != 2:
            raise self.unmodelled()
        (parts, size), addresses = self._parts(self.operands[0]), self._addresses(self.operands[1])
        readers = defaultdict[Term, int](int)
        for rank, address in zip(self.group.ranks, self.group.widened(addresses), strict=True):
            readers[address] |= 1 << rank
        event, loaded = self.history.record(self.instruction, self.order.atomic), {}
        for address, threads in readers.items():
            location = self._locate(address, size)
            words = self._words(location, size, event, threads)
            if len(readers) == 1:
                self.history.observe(words[0].releases, self.order)
            whole = concat(*(word.read(self.history, event, threads) for word in words))
            loaded[address] = extract(whole, 8 * (location[1] % WORD), 8 * size)
        column = tuple(map(loaded.__getitem__, addresses))
        if len(parts) == 1 and (width := self.registers.width(*written_by(self.instruction))) > 8 * size:
            column = each(lambda value: resize(value, width, self.type.is_signed), column)
        if (written := self.registers.unpack(parts, column)) is None:
            raise self.unmodelled()
        for name, part in written.items():
            self.group.write(name, part)

    def store(self) -> None:
        is_asynchronous = self.flags == _ASYNCHRONOUS
        if (self.flags and not is_asynchronous) or len(self.operands) != 2 + is_asynchronous:
            raise self.unmodelled()
        self._alone()
        parts, size = self._parts(self.operands[1])
        value = concat(*(self._read(part, self.type) for part in parts))
        location = self._locate(self._addresses(self.operands[0])[0], size)
        if is_asynchronous:
            event, order = Event(self.instruction, self.history.block, is_asynchronous=True), Semantics()
        else:
            event, order = self.history.record(self.instruction, self.order.atomic), self.order
        words, low = self._words(location, size, event, self.history.threads), 8 * (location[1] % WORD)
        if size < WORD:
            old, high = words[0].value, low + 8 * size
            value = concat(*(extract(old, 0, low),) * bool(low), value, *(extract(old, high, 32 - high),) * (high < 32))
        for at, word in enumerate(words):
            word.store(self.history, event, extract(value, 32 * at, 32), order)
        if is_asynchronous:  # the store is weak, and counting its bytes off releases for the cluster
            owner, barrier = self._mbarrier(self.operands[2])
            if owner != location[0]:
                raise self._fault("counts its bytes on an mbarrier in another block than theirs")
            release = Release(self.history.clock() | {event: self.history.threads}, self.history.block, Reach.CLUSTER)
            barrier.advance(self.history, event, 0, -size, [release])

    def update(self) -> None:
        operator, gives_old = "".join(self.flags), self.instruction.opcode == "atom"
        if operator not in _UPDATES or not self.type.is_integer or self.type.bits != 32:
            raise self.unmodelled()
        if len(self.operands) != 2 + gives_old:
            raise self.unmodelled()
        self._alone()
        event = self.history.record(self.instruction, self.order.atomic)
        (word,) = self._words(
            self._locate(self._addresses(self.operands[-2])[0], WORD), WORD, event, self.history.threads
        )
        old = word.value
        word.update(self.history, event, _UPDATES[operator](old, self._read(self.operands[-1], U32)), self.order)
        for name in written_by(self.instruction):
            self.group.write(name, (old,))

    def _mbarrier(self, operand: Operand) -> tuple[int | None, Mbarrier]:
        location = self._locate(uniform(self._addresses(operand)), 8)
        if location not in self.memory.mbarriers:
            raise self._fault("may use an mbarrier that is not initialised")
        return location[0], self.memory.mbarriers[location]

    def use_mbarrier(self) -> bool:
        flags, operands, history = self.flags, self.operands, self.history
        if flags in ({"try_wait", "parity"}, {"test_wait", "parity"}) and len(operands) in (3, 4):
            return self._wait()
        self._alone()
        if flags == {"init"} and len(operands) == 2:
            location = self._locate(self._addresses(operands[0])[0], 8)
            if location in self.memory.mbarriers:
                raise self.unmodelled()
            made = history.record(self.instruction)
            self.memory.mbarriers[location] = Mbarrier(self._number(operands[1]), made, history.threads)
            return True
        arrives, expects = "arrive" in flags, "expect_tx" in flags
        if not flags or not flags <= {"arrive", "expect_tx"} or len(operands) != 1 + arrives + expects:
            raise self.unmodelled()
        (_, barrier), event = self._mbarrier(operands[arrives]), history.record(self.instruction)
        barrier.advance(
            history, event, arrives, self._number(operands[-1]) if expects else 0, history.releases(self.order)
        )
        self.group.forget(written_by(self.instruction), where(self.instruction))
        return True

    def _wait(self) -> bool:
        """It fails until that leaves the threads as they were, so that code which does not try again is caught."""
        group, (_, barrier), parity = self.group, self._mbarrier(self.operands[1]), self._number(self.operands[2])
        event, is_spinning = (
            Event(self.instruction, self.history.block),
            group.failed_wait == (group.place, group.values),
        )
        barrier.require_phase(self.history, event, 0)
        if is_spinning and not barrier.has_passed(parity):
            return False
        if is_spinning:
            barrier.observe(self.history, event, self.order)
        group.failed_wait = None if is_spinning else (group.place, dict(group.values))
        for name in written_by(self.instruction):
            group.write(name, (TRUE if is_spinning else FALSE,))
        return True
