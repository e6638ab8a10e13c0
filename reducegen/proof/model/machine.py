"""Executes one copy of a site for all its threads at once, on terms.

Lane numbers, masks and addresses come out as constants, so each shuffle and each load picks one definite term. Both
arms of a branch are run, and where they meet a register holds a choice between its two values.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter

from reducegen.ir.types import Scalar
from reducegen.proof.code import PURE
from reducegen.proof.logic.build import all_of, any_of, build, concat, extract, ite, not_, resize
from reducegen.proof.logic.terms import FALSE, TRUE, Term, const, variable
from reducegen.proof.model import warps
from reducegen.proof.model.context import Context, State
from reducegen.proof.model.registers import Column, each
from reducegen.proof.model.scalars import TYPES
from reducegen.proof.model.scratch import WORD, is_barrier, locate
from reducegen.proof.outcomes import UnmodelledError, where
from reducegen.proof.sites import Copy, Mark
from reducegen.ptx import Instruction, Operand, Vector, address_of, written_by

_END = -1


@dataclass(slots=True)
class _Path:
    active: Column  # for each thread, when it comes this way
    values: dict[str, Column]


class Machine:
    """A variable named `undefined` is one that PTX leaves open; one named `unknown` is one that the model lost."""

    def __init__(self, context: Context, copy: Copy, scratch: set[str], inputs: Sequence[Column]) -> None:
        self.context, self.copy, self.scratch, self.inputs = context, copy, scratch, inputs
        self.registers = context.registers
        self.memory: dict[int, Term] = {}  # by the word, as this run of the site wrote it
        self.path = _Path((), {})
        self.everyone: Column = ()
        self._before_branch: dict[frozenset[Term], Term] = {}  # by the conditions of the two arms

    def run(self, entry: State, outputs: Mapping[int, Scalar], last: Mark) -> dict[int, Column]:
        """What each `out` mark passes on, by its position."""
        body = self.context.body
        following = {at: [_END] if body.marks.get(at) == last else body.successors(at) for at in self.copy.places}
        try:
            order = list(TopologicalSorter(following).static_order())[::-1]
        except CycleError:
            raise UnmodelledError("it holds a loop") from None
        self.everyone = entry.flags(self.registers.threads)
        arriving = defaultdict(list, {self.copy.start: [_Path(self.everyone, dict(entry.known))]})
        for place in order:
            if place not in arriving:
                continue
            self.path = self._merge(arriving.pop(place))
            item = body.body[place]
            if place == _END:
                break
            if isinstance(item, Instruction) and item.opcode == "bra":
                self._branch(item, [arriving[target] for target in following[place]])
                continue
            if isinstance(item, Instruction):
                self._execute(item, place)
            arriving[following[place][0]].append(self.path)
        if any(f"out {position}" not in self.path.values for position in outputs):
            raise UnmodelledError("the mark of a result is missing from the PTX")
        columns = {position: self.path.values[f"out {position}"] for position in outputs}
        if any(
            columns[position][0].width != max(type.bits, 16 * (type.bits == 8)) for position, type in outputs.items()
        ):
            raise UnmodelledError("the mark of a result has the wrong width")
        return {at: each(lambda value, bits=outputs[at].bits: extract(value, 0, bits), columns[at]) for at in outputs}

    def _lookup(self, name: str) -> Column:
        return self.path.values.get(name) or self._unknown(name, f"the value of {name}")

    def _unknown(self, name: str, what: str, place: int | None = None) -> Column:
        width = self.registers.width(name)
        return tuple(variable(width, "unknown", what, name, place, rank) for rank in range(self.registers.threads))

    def _guard(self, instruction: Instruction) -> Column:
        guard = self.registers.guard(instruction, self._lookup)
        if guard is None:
            raise UnmodelledError(f"the guard on line {instruction.line} of the PTX is not a predicate")
        return guard

    def _branch(self, instruction: Instruction, targets: list[list[_Path]]) -> None:
        guard = self._guard(instruction)
        arms = [each(all_of, self.path.active, condition) for condition in (guard, each(not_, guard))]
        self._before_branch.update(zip(map(frozenset, zip(*arms, strict=True)), self.path.active, strict=True))
        for paths, active in zip(targets, arms, strict=False):
            paths.append(_Path(active, dict(self.path.values)))

    def _either(self, this: Term, other: Term) -> Term:
        return self._before_branch.get(frozenset((this, other))) or any_of(this, other)

    def _merge(self, paths: list[_Path]) -> _Path:
        merged = paths.pop()
        for path in paths:
            # Where a thread cannot have come the other way, its values are those of this one outright.
            takes = each(lambda this, other: TRUE if other is FALSE else this, path.active, merged.active)
            values = {}
            for name in path.values.keys() & merged.values.keys():
                this, other = path.values[name], merged.values[name]
                values[name] = this if this is other else each(ite, takes, this, other)
            for name in path.values.keys() ^ merged.values.keys():
                if self.registers.width(name):
                    lost = self._unknown(name, f"the value of {name}")
                    values[name] = each(ite, takes, path.values.get(name, lost), merged.values.get(name, lost))
            merged = _Path(each(self._either, path.active, merged.active), values)
        return merged

    def _execute(self, instruction: Instruction, place: int) -> None:
        guard = self._guard(instruction) if instruction.guard else None
        active = each(all_of, self.path.active, guard) if guard else self.path.active
        written: dict[str, Column] | None = None
        if mark := self.context.body.marks.get(place):
            written = self._mark(instruction, mark)
        elif instruction.opcode in warps.OPCODES:
            written = warps.WarpInstruction(self.registers, instruction, place, self._lookup, active).run()
        elif is_barrier(instruction):  # `scratch.check_races` shows that running in step is as good
            if active != self.everyone:
                raise UnmodelledError(f"not every thread is sure to reach {where(instruction)}")
        elif self.context.pointers.touched_by(instruction) & self.scratch:
            written = self._access(instruction, active)
        elif instruction.opcode in PURE:  # LLVM may move other work into a site
            written = self.registers.compute(instruction, self._lookup)
        elif instruction.opcode not in ("st", "atom", "red", "prefetch") or not address_of(instruction):
            raise UnmodelledError(f"{where(instruction)} is not modelled")
        if written is None:
            written = {name: self._unknown(name, where(instruction), place) for name in written_by(instruction)}
        for name, column in written.items():
            if name != "_":
                self.path.values[name] = each(ite, guard, column, self._lookup(name)) if guard else column

    def _mark(self, instruction: Instruction, mark: Mark) -> dict[str, Column]:
        names = written_by(instruction)
        if len(names) == 1 and not instruction.guard:
            if mark.direction == "out" and (moved := self.registers.compute(instruction, self._lookup)):
                return moved | {f"out {mark.position}": moved[names[0]]}
            if mark.direction == "in" and mark.position < len(self.inputs) and self.path.active == self.everyone:
                column, width = self.inputs[mark.position], self.registers.width(names[0])
                if width == max(column[0].width, 16 * (column[0].width == 8)):
                    return {names[0]: each(lambda value: resize(value, width), column)}
        raise UnmodelledError(f"the mark on line {instruction.line} of the PTX is not the move that the site needs")

    def _access(self, instruction: Instruction, active: Column) -> dict[str, Column] | None:
        arrays = self.context.pointers.touched_by(instruction)
        access = locate(self.registers, instruction, arrays, self._lookup, active)
        type = next(TYPES[name] for name in instruction.modifiers if name in TYPES)
        data = instruction.operands[access.writes]
        parts: Sequence[Operand] = data.elements if isinstance(data, Vector) else [data]
        size = len(parts) * type.bits
        if -(-size // (8 * WORD)) != access.words:
            raise UnmodelledError(f"line {instruction.line} of the PTX has the wrong number of operands")
        if access.writes:
            columns = self.registers.read_all(parts, [type] * len(parts), self._lookup)
            if columns is None or any(active[rank] is not TRUE for rank in access.starts):
                raise UnmodelledError(f"what line {instruction.line} of the PTX stores, or when, is not known")
            for rank, start in access.starts.items():
                # `stored` changes no bit. It keeps the normal form from blending a total with the code that reads it.
                whole = build("stored", size, (concat(*(column[rank] for column in columns)),))
                self.memory.update({start // WORD + at: extract(whole, 32 * at, 32) for at in range(access.words)})
            return {}
        loaded = {start: self._load(start, access.words, size) for start in set(access.starts.values())}
        column = tuple(loaded.get(access.starts.get(rank, -1), const(size, 0)) for rank in range(len(active)))
        if len(parts) == 1 and type.is_integer and (width := self.registers.width(*written_by(instruction))) > size:
            column = each(lambda value: resize(value, width, type.is_signed), column)
        return self.registers.unpack(parts, column)

    def _load(self, start: int, words: int, size: int) -> Term:
        places = range(start // WORD, start // WORD + words)
        whole = concat(*(self.memory.get(word) or variable(32, "undefined", "scratch", word) for word in places))
        return extract(whole, 8 * (start % WORD), size)
