"""The kernel around the sites: which threads reach each, with what in their registers, and what happens to scratch.

Barriers cut a run into epochs. Inside one, constants are propagated for each thread: a register is known where all
paths agree on it. All threads leave an epoch by the same barrier, so each set of values that reaches a barrier starts
an epoch of its own. That keeps apart the two turns of a double buffer, however the loops around it are nested.
"""

from __future__ import annotations

import heapq
from collections import defaultdict
from dataclasses import dataclass

from reducegen.proof.logic.build import all_of, ite
from reducegen.proof.logic.terms import FALSE, TRUE, const
from reducegen.proof.model.registers import Column, Registers, each
from reducegen.proof.model.scratch import Access, check_races, is_barrier, locate
from reducegen.proof.outcomes import UnmodelledError, where
from reducegen.proof.pointers import Pointers
from reducegen.proof.sites import MarkedBody
from reducegen.ptx import Instruction, Label, read_by, written_by

_VALUES_KEPT_APART = 2  # of one register at one barrier; one that takes more is a counter, and is forgotten
_MOST_EPOCHS = 4096


@dataclass(frozen=True, slots=True)
class State:
    threads: int  # a bit for each rank that may be here
    known: dict[str, Column]

    def flags(self, count: int) -> Column:
        return tuple(TRUE if self.threads >> rank & 1 else FALSE for rank in range(count))

    def taking(self, registers: Registers, instruction: Instruction) -> Column:
        """The threads that may execute an instruction here."""
        here, guard = self.flags(registers.threads), registers.guard(instruction, self.known.get)
        return each(all_of, here, guard) if guard else here


# The states before each site's first mark, each access to shared memory and each barrier, by their places.
Epoch = dict[int, State]


class Context:
    def __init__(self, body: MarkedBody, registers: Registers) -> None:
        self.body, self.registers = body, registers
        self.everyone = (1 << registers.threads) - 1
        instructions = [item for item in body.body if isinstance(item, Instruction)]
        for instruction in instructions:
            is_other_barrier = instruction.opcode in ("bar", "barrier") and {"cluster", "warp"}.isdisjoint(
                instruction.modifiers
            )
            is_call = instruction.opcode == "call" and instruction.operands[0] not in registers.harmless_callees
            if is_call or instruction.opcode == "brx" or (is_other_barrier and not is_barrier(instruction)):
                raise UnmodelledError(f"{where(instruction)} is not modelled")
        self.pointers = Pointers(registers.arrays, instructions)
        self.predecessors: dict[int, list[int]] = defaultdict(list)
        for place in range(len(body.body)):
            for following in body.successors(place):
                self.predecessors[following].append(place)
        self._starts = {place for places in body.starts.values() for place in places}
        self._live = self._liveness()
        self._computed: dict[tuple[int, tuple[Column | None, ...]], dict[str, Column]] = {}
        self._entries: dict[int, list[State]] = defaultdict(list)
        self._accesses: dict[str, list[tuple[int, int, Instruction, State]]] = defaultdict(list)
        for number, epoch in enumerate(self._explore()):
            for place, state in epoch.items():
                if place in self._starts:
                    self._entries[place].append(state)
                elif isinstance(item := body.body[place], Instruction):
                    for array in self.pointers.touched_by(item):
                        self._accesses[array].append((number, place, item, state))

    def entries(self, start: int) -> list[State]:
        """The states in which threads can reach a site's first mark."""
        return self._entries[start]

    def check_barriers(self, scratch: set[str]) -> None:
        """Over the whole kernel, so that a write is kept from the reads of the round before it too."""
        self.pointers.check_private(scratch)
        epochs: dict[int, dict[int, Access]] = defaultdict(dict)
        for number, place, item, state in (access for array in sorted(scratch) for access in self._accesses[array]):
            arrays, active = self.pointers.touched_by(item), state.taking(self.registers, item)
            epochs[number][place] = locate(self.registers, item, arrays, state.known.get, active)
        for accesses in epochs.values():
            check_races([accesses[place] for place in sorted(accesses)])

    def _liveness(self) -> dict[int, set[str]]:
        """The registers that may still be read, at each label and barrier."""
        items, live = self.body.body, defaultdict[int, set[str]](set)
        effects = {
            place: (() if item.guard else written_by(item), read_by(item))
            for place, item in enumerate(items)
            if isinstance(item, Instruction)
        }
        size = -1
        while size < (size := sum(map(len, live.values()))):
            names: set[str] = set()
            for place in reversed(range(len(items))):
                item = items[place]
                if isinstance(item, Instruction):
                    if (successors := self.body.successors(place)) != [place + 1]:
                        names = (names if item.guard else set()) | live[successors[0]]
                    names.difference_update(effects[place][0])
                    names.update(effects[place][1])
                if isinstance(item, Label) or (isinstance(item, Instruction) and is_barrier(item)):
                    live[place] |= names
        return live

    def _explore(self) -> list[Epoch]:
        origins: list[tuple[int, dict[str, Column]]] = [(0, {})]
        started: set[tuple[int, frozenset[tuple[str, Column]]]] = set()
        values: dict[tuple[int, str], set[Column]] = defaultdict(set)
        epochs = []
        for start, known in origins:
            epochs.append(self._propagate(start, State(self.everyone, known)))
            for place, state in epochs[-1].items():
                item = self.body.body[place]
                if not (isinstance(item, Instruction) and is_barrier(item)):
                    continue
                if state.threads != self.everyone:
                    raise UnmodelledError(f"some threads cannot reach the barrier on line {item.line} of the PTX")
                kept = {name: column for name, column in state.known.items() if name in self._live[place]}
                for name, column in kept.items():
                    values[place, name].add(column)
                kept = {name: kept[name] for name in kept if len(values[place, name]) <= _VALUES_KEPT_APART}
                if (key := (place, frozenset(kept.items()))) not in started:
                    started.add(key)
                    origins.append((place + 1, kept))
            if len(origins) > _MOST_EPOCHS:
                raise UnmodelledError("there are too many ways through the kernel's barriers")
        return epochs

    def _propagate(self, start: int, state: State) -> Epoch:
        epoch, entries, pending = Epoch(), {start: state}, [start]

        def reach(place: int, threads: int, known: dict[str, Column]) -> None:
            if threads and place < len(self.body.body):
                arriving = State(threads, {name: known[name] for name in known.keys() & self._live[place]})
                joined = self._join(entries[place], arriving) if place in entries else arriving
                if joined != entries.get(place):
                    entries[place] = joined
                    if place not in pending:
                        heapq.heappush(pending, place)

        while pending:
            first = heapq.heappop(pending)
            threads, known = entries[first].threads, dict(entries[first].known)
            for place in range(first, len(self.body.body)):
                item = self.body.body[place]
                if isinstance(item, Label) and place > first:
                    reach(place, threads, known)
                    break
                if not isinstance(item, Instruction):
                    continue
                if place in self._starts or is_barrier(item) or self.pointers.touched_by(item):
                    epoch[place] = State(threads, dict(known))
                if (successors := self.body.successors(place)) != [place + 1]:
                    guard = self.registers.guard(item, known.get)
                    taking = sum(flag.param << rank for rank, flag in enumerate(guard)) if guard else threads
                    reach(successors[0], threads & taking, known)
                    threads &= ~taking if guard else threads
                else:
                    self._step(place, item, known)
                if not threads or is_barrier(item):
                    break
        return epoch

    def _step(self, place: int, instruction: Instruction, known: dict[str, Column]) -> None:
        names = written_by(instruction)
        key = place, tuple(known.get(name) for name in (*read_by(instruction), *(names if instruction.guard else ())))
        if key not in self._computed:
            written = {} if place in self.body.marks else self.registers.compute(instruction, known.get) or {}
            if instruction.guard:
                guard = self.registers.guard(instruction, known.get)
                written = {n: each(ite, guard, new, known[n]) for n, new in written.items() if guard and n in known}
            self._computed[key] = {n: new for n, new in written.items() if all(v.op == "const" for v in new)}
        for name in names:
            known.pop(name, None)
        known.update(self._computed[key])

    def _join(self, old: State, new: State) -> State:
        known, both = {}, old.threads & new.threads
        for name in old.known.keys() & new.known.keys():
            before, after = old.known[name], new.known[name]
            if before == after:
                known[name] = before
            elif not any(both >> rank & 1 for rank in range(len(before)) if before[rank] is not after[rank]):
                takes_new = (const(1, (new.threads & ~old.threads) >> rank) for rank in range(len(before)))
                known[name] = tuple(map(ite, takes_new, after, before))
        return State(old.threads | new.threads, known)
