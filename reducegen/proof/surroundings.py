"""Holds the code around the sites of a given PTX to the compiler's own, since no result proof speaks of that code.

The two program dependence graphs must be alike. The effects (marks, accesses to the kernel's arrays, loops) are paired
in the order of the text. Two instructions are alike if they are spelt alike and if, pair by pair, so are the
definitions that reach their operands and the branches that they depend on. Names of registers and labels, dead code
and the places of pure instructions make no difference. Nor do the sites and the steps between blocks, which are proved.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property

from reducegen.proof.code import LAST_BLOCK, PURE, KernelCode
from reducegen.proof.flow import ENTRY
from reducegen.proof.model.scratch import is_barrier
from reducegen.proof.model.warps import OPCODES as WARP_OPCODES
from reducegen.proof.orderings import effective_semantics
from reducegen.proof.outcomes import UndefinedError, UnmodelledError, where
from reducegen.proof.semantics import ORDERING_WORDS, Reach, is_fence, semantics
from reducegen.ptx import Address, Displaced, Instruction, Name, Negated, Operand, Pair, Vector, read_by, written_by

_JUMPS = ("bra", "ret", "exit")


def check_effects_in_sites(code: KernelCode) -> None:
    """Between its marks, a site may write its scratch and nothing else."""
    for place in sorted(code.inside & code.flow.instructions.keys()):
        instruction = code.flow.instructions[place]
        arrays = code.touched_by(instruction)
        if instruction.opcode in ("st", "atom", "red") and not (arrays and arrays <= code.scratch - code.mailboxes):
            raise UnmodelledError(f"{where(instruction)} writes memory between the marks of a collective")


def compare_surroundings(given: KernelCode, own: KernelCode) -> None:
    """Raises `UndefinedError` for an ordering that is weaker, and `UnmodelledError` for any other difference."""
    if _declarations(given) != _declarations(own):
        raise UnmodelledError("its parameters, shared arrays or launch directives are not those of the source")
    _Comparison(_Graph(given), _Graph(own)).run()


def _declarations(code: KernelCode) -> object:
    function = code.function
    arrays = (variable for variable in function.variables if variable.space != "reg")
    return (
        [parameter.size for parameter in function.parameters],
        {(array.name, array.size, array.align) for array in arrays if array.space == "shared"},
        {(each.name, (*each.values, 1, 1)[:3]) for each in function.directives if each.name.startswith("req")},
    )


class _Graph:
    def __init__(self, code: KernelCode) -> None:
        self.code, self.flow, self.marks = code, code.flow, code.body.all_marks
        self.parameters = {parameter.name: at for at, parameter in enumerate(code.function.parameters)}
        self.last_sites = {site.number for site, _, _ in code.steps_of(LAST_BLOCK)}

    @cached_property
    def by_protocol(self) -> set[int]:
        """The places that depend on what other blocks did."""
        return self.code.dependents(self.code.protocol)

    def effects(self) -> Iterator[int]:
        code, branches = self.code, set(self.flow.branches)
        for place, instruction in self.flow.instructions.items():
            if place in self.marks:
                yield place
            elif place in code.protocol or ((arrays := code.touched_by(instruction)) and arrays <= code.scratch):
                continue
            elif instruction.opcode in _JUMPS:
                is_loop = place in branches and any(branch == place for branch, _ in self.flow.controllers(place))
                if (is_loop and not self._serves_the_protocol(place)) or place not in self._ending:
                    yield place
            elif instruction.opcode == "ld":
                if {"nc", "param"}.isdisjoint(instruction.modifiers):
                    yield place
            elif instruction.opcode not in PURE and not (place in code.inside and _may_be_in_a_site(instruction)):
                yield place

    @cached_property
    def _ending(self) -> dict[int, int]:
        return self.flow.distances_to(self.flow.exit)

    def _serves_the_protocol(self, loop: int) -> bool:
        region = self.flow.region(loop)
        return region.isdisjoint(self.marks) and not region.isdisjoint(self.code.protocol)

    def is_proved(self, place: int) -> bool:
        """Whether a proof speaks of what this mark passes on."""
        mark = self.marks.get(place)
        if mark is None or mark.direction == "send":
            return False
        if mark.direction == "in":
            return mark.site in self.last_sites
        return mark.direction == "receive" or place in self.code.inside

    def spelling(self, place: int) -> object:
        instruction = self.flow.instructions[place]
        if instruction.opcode in _JUMPS:
            return "a jump"
        is_access = instruction.opcode in ("ld", "st", "atom", "red")
        words = sorted(set(instruction.modifiers) - ORDERING_WORDS) if is_access else instruction.modifiers
        operands = () if self.is_proved(place) else tuple(map(self._shape, instruction.operands))
        return instruction.opcode, words, operands, instruction.guard and instruction.guard[1], self.marks.get(place)

    def _shape(self, operand: Operand) -> object:
        match operand:
            case Name(name) | Negated(name):
                return type(operand), self._symbol(name)
            case Address(str(base), offset) | Displaced(base, offset):
                return type(operand), self._symbol(base), offset
            case Vector(elements):
                return tuple(map(self._shape, elements))
            case Pair(first, second):
                return Pair, self._shape(first), self._shape(second)
        return operand

    def _symbol(self, name: str) -> object:
        return None if self.flow.writers.get(name) else self.parameters.get(name, name)

    def reads(self, place: int) -> list[str]:
        """A register that has several writers is taken to be read by each, which keeps them in their order."""
        instruction = self.flow.instructions[place]
        if self.is_proved(place) or (instruction.opcode in _JUMPS and place in self.by_protocol):
            return []
        overwritten = [name for name in written_by(instruction) if len(self.flow.writers[name]) > 1]
        return [name for name in read_by(instruction) + overwritten if self.flow.writers.get(name)]

    def may_move(self, place: int) -> bool:
        instruction = self.flow.instructions[place]
        is_pure = instruction.opcode in PURE - {"ld"} or "param" in instruction.modifiers
        is_only_writer = all(len(self.flow.writers[name]) == 1 for name in written_by(instruction))
        return is_pure and is_only_writer and place not in self.marks


def _may_be_in_a_site(instruction: Instruction) -> bool:
    return instruction.opcode in WARP_OPCODES or is_barrier(instruction)


def _barrier_width(instruction: Instruction) -> int:
    return 2 if is_barrier(instruction) else int(instruction.name == "bar.warp.sync" and not instruction.guard)


def _only_orders(instruction: Instruction) -> bool:
    return is_fence(instruction) or bool(_barrier_width(instruction))


def _stands_for(given: Instruction, own: Instruction) -> bool:
    if is_fence(own):
        return is_fence(given) and not given.guard and semantics(given).covers(semantics(own))
    return _barrier_width(given) >= _barrier_width(own)


class _Comparison:
    """A bisimulation: pairs are taken to be alike while what they depend on is compared."""

    def __init__(self, given: _Graph, own: _Graph) -> None:
        self.given, self.own = given, own
        self.pairs: dict[int, int] = {}
        self.is_inverted: dict[int, bool] = {}  # of each branch on what other blocks did

    def run(self) -> None:
        theirs = self.given.effects()
        for own in self.own.effects():
            wanted = self.own.flow.instructions[own]
            for place in theirs:  # more fences and barriers do no harm
                found = self.given.flow.instructions[place]
                if not _only_orders(found) or (_only_orders(wanted) and _stands_for(found, wanted)):
                    break
            else:
                raise self._missing(own, None)
            if _only_orders(wanted) and not _only_orders(found):
                raise self._missing(own, found)
            self._compare(place, own)
            if found.opcode in ("ld", "st", "atom", "red"):
                self._compare_orderings(place, own)
        for place in theirs:
            if not _only_orders(self.given.flow.instructions[place]):
                raise self._differs(place)

    def _missing(self, own: int, following: Instruction | None) -> Exception:
        wanted, mark = self.own.flow.instructions[own], self.own.marks.get(own)
        place = f"before line {following.line}" if following else "at the end"
        text = f"{'a mark' if mark else f'`{wanted.name}`'} is missing {place} of the PTX"
        return UndefinedError(0, f"{text}, or is weaker there") if is_fence(wanted) else UnmodelledError(text)

    def _differs(self, place: int) -> UnmodelledError:
        instruction = self.given.flow.instructions[place]
        return UnmodelledError(f"{where(instruction)} is not as in the code that the source compiles to")

    def _compare_orderings(self, place: int, own: int) -> None:
        found = effective_semantics(self.given.code, place)
        wanted, instruction = semantics(self.own.flow.instructions[own]), self.given.flow.instructions[place]
        if not found.covers(wanted.within(Reach.BLOCK if "shared" in instruction.modifiers else Reach.GRID)):
            raise UndefinedError(0, f"{where(instruction)} is {found}, not {wanted}")

    def _compare(self, root: int, own_root: int) -> None:
        pending = [(root, own_root)]
        while pending:
            place, own = pending.pop()
            if place in self.pairs:
                if self.pairs[place] != own:
                    raise self._differs(root)
                continue
            self.pairs[place] = own
            if not _only_orders(self.own.flow.instructions[own]):
                if self.given.spelling(place) != self.own.spelling(own):
                    raise self._differs(place)
                pending += self._operands(place, own)
            if not (self.given.may_move(place) and self.own.may_move(own)):
                pending += self._controllers(place, own)

    def _operands(self, place: int, own: int) -> Iterator[tuple[int, int]]:
        names, own_names = self.given.reads(place), self.own.reads(own)
        if len(names) != len(own_names):
            raise self._differs(place)
        for name, own_name in zip(names, own_names, strict=True):
            writers, own_writers = self.given.flow.definitions(place, name), self.own.flow.definitions(own, own_name)
            if _results(self.given, name, writers) != _results(self.own, own_name, own_writers):
                raise self._differs(place)
            yield from (pair for pair in zip(writers, own_writers, strict=True) if pair[0] != ENTRY)

    def _controllers(self, place: int, own: int) -> Iterator[tuple[int, int]]:
        branches, own_branches = self.given.flow.controllers(place), self.own.flow.controllers(own)
        if len(branches) != len(own_branches):
            raise self._differs(place)
        for (branch, value), (own_branch, own_value) in zip(branches, own_branches, strict=True):
            may_invert = branch in self.given.by_protocol
            if (value != own_value) != self.is_inverted.setdefault(branch, may_invert and value != own_value):
                raise self._differs(branch)
            yield branch, own_branch


def _results(graph: _Graph, name: str, writers: list[int]) -> list[int | None]:
    """Which of each writer's results a register is."""
    return [None if at == ENTRY else written_by(graph.flow.instructions[at]).index(name) for at in writers]
