"""One kernel's PTX, sorted into the sites, the steps between blocks, and the code around them."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from functools import cached_property

from reducegen.ir.ops import Array, Collective, Const, Kernel, Scope, ShuffleCall, Vote, walk
from reducegen.ir.plan import Site
from reducegen.proof.compiled import Compiled
from reducegen.proof.flow import Flow
from reducegen.proof.pointers import Pointers
from reducegen.proof.sites import MarkedBody
from reducegen.ptx import Instruction, PtxModule, read_by, written_by

LAST_BLOCK = " (last block)"  # ends the name of a grid reduction's second site
IN_EACH_BLOCK = " (in each block)"  # ends that of the block scan on which a cluster scan builds
# These change nothing but their results.
PURE = frozenset(
    "abs add addc and bfe bfi bfind brev clz cnot copysign cos cvt cvta div ex2 fma ld lg2 lop3 mad madc mapa max min "  # noqa: SIM905
    "mov mul neg not or popc prmt rcp rem rsqrt selp set setp shf shl shr sin slct sqrt sub subc tanh testp xor".split()
)
_SHARED_ARRAY = re.compile(r"\$shared(\d{1,9})")


def must_be_proved(call: Collective | ShuffleCall | Vote) -> bool:
    """The lane of a raw shuffle has no mark, so the proof of one that is not a constant may be out of reach."""
    return not isinstance(call, ShuffleCall) or isinstance(call.operands[-1], Const)


def crosses_blocks(call: Collective, kernel: Kernel) -> bool:
    return call.scope is Scope.GRID or (call.scope is Scope.CLUSTER and kernel.cluster > 1)


class KernelCode:
    def __init__(self, module: PtxModule, compiled: Compiled) -> None:
        self.module, self.compiled, self.kernel = module, compiled, compiled.written
        self.function = next(each for each in module.functions if each.is_kernel and each.name == self.kernel.symbol)
        self.body = MarkedBody(self.function)
        self.sites = {site.number: site for site in compiled.sites}
        self.wide = [
            op for op in walk(self.kernel.body) if isinstance(op, Collective) and crosses_blocks(op, self.kernel)
        ]
        lowered = compiled.lowered
        self.shared = {v.name: v for v in (*module.variables, *self.function.variables) if v.space == "shared"}
        self.parameters = {  # the arrays among them, by their names in the PTX
            declared.name: parameter
            for declared, parameter in zip(self.function.parameters, lowered.parameters, strict=False)
            if isinstance(parameter, Array)
        }
        self.workspaces = [name for name, array in self.parameters.items() if array.access == "workspace"]
        added = {at for at, array in enumerate(lowered.shared) if array.is_scratch}
        self.scratch = {name for name in self.shared if (at := _SHARED_ARRAY.search(name)) and int(at[1]) in added}

    @cached_property
    def flow(self) -> Flow:
        return Flow(self.body)

    @cached_property
    def pointers(self) -> Pointers:
        return Pointers([*self.shared, *self.parameters], self.function.instructions)

    def touched_by(self, instruction: Instruction) -> set[str]:
        return set() if "param" in instruction.modifiers else self.pointers.touched_by(instruction)

    def places_of(self, site: Site) -> set[int]:
        return set[int]().union(*(copy.places for copy in self.body.copies(site)))

    @cached_property
    def inside(self) -> set[int]:
        """The places of the sites whose results are proved."""
        return set[int]().union(
            *(self.places_of(site) for site in self.sites.values() if must_be_proved(site.calls[0]))
        )

    @cached_property
    def mailboxes(self) -> set[str]:
        """The compiler's shared arrays that are used outside the sites: for a cluster's totals, or a grid's ticket."""
        outside = (item for at, item in self.flow.instructions.items() if at not in self.inside)
        return self.scratch.intersection(name for item in outside for name in self.touched_by(item))

    @cached_property
    def protocol(self) -> set[int]:
        """The places of the instructions by which blocks hand each other their totals."""
        arrays = {*self.workspaces, *self.mailboxes}

        def belongs(instruction: Instruction) -> bool:
            is_for_clusters = not {"cluster", "mbarrier_init"}.isdisjoint(instruction.modifiers)
            if instruction.opcode == "barrier" or "mbarrier_init" in instruction.modifiers:
                return is_for_clusters
            return not arrays.isdisjoint(self.touched_by(instruction))

        return {at for at, item in self.flow.instructions.items() if belongs(item)} if self.wide else set()

    def steps_of(self, suffix: str = "") -> Iterator[tuple[Site, Collective, int]]:
        """Each block step of a cluster collective or grid reduction: its site, its call, and its first mark."""
        by_place = {(op.call + suffix, op.span): op for op in self.wide if not op.is_grid_scan}
        for site in self.sites.values():
            position = 0
            for call in site.calls:
                if isinstance(call, Collective) and (call.call, call.span) in by_place:
                    yield site, call, position
                position += len(call.results)

    def scope_of(self, step: Collective) -> Scope:
        return next(op.scope for op in self.wide if op.span == step.span)

    def dependents(self, places: Iterable[int]) -> set[int]:
        """The places that read what these write, at first hand or not, short of any mark."""
        readers: dict[str, list[int]] = {}
        for at, instruction in self.flow.instructions.items():
            for name in read_by(instruction) if at not in self.body.all_marks else ():
                readers.setdefault(name, []).append(at)
        found, pending = set[int](), list(places)
        while pending:
            if (place := pending.pop()) not in found:
                found.add(place)
                pending += (at for name in written_by(self.flow.instructions[place]) for at in readers.get(name, ()))
        return found
