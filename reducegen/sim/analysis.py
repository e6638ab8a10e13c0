"""What the executor works out about a kernel before it runs it."""

from __future__ import annotations

from functools import cache, cached_property, lru_cache, partial

from reducegen.ir.ops import (
    Array,
    Atomic,
    Barrier,
    ClusterBarrier,
    ClusterGather,
    Collective,
    Compute,
    Effect,
    Fence,
    Kernel,
    Load,
    Loop,
    Mark,
    Op,
    Order,
    PredicatedStore,
    Scope,
    ShuffleCall,
    Store,
    Vote,
    uses,
)
from reducegen.sim.dependence import Dependence
from reducegen.sim.program import Program
from reducegen.sim.waits import Waits


class Analysis:
    def __init__(self, kernel: Kernel, subgroup_size: int) -> None:
        self.subgroup_size = subgroup_size
        self.kernel, self.program, self.program_of = kernel, Program(kernel.body), cache(Program)
        self.dependence = Dependence(self.program)
        self.waits, self.waits_given = Waits(self.dependence), cache(partial(Waits, self.dependence))
        ops = {at: op for at, op in self.program.operations() if not isinstance(op, Compute)}
        self.meetings = {at: scope for at, op in ops.items() if (scope := _meeting(op))}  # who must arrive together
        self.grid_scans = {at: op for at, op in ops.items() if isinstance(op, Collective) and op.is_grid_scan}
        self.accesses = {at: op for at, op in ops.items() if isinstance(op, Load | Store | Atomic | PredicatedStore)}
        self.atomics = {
            at: op for at, op in self.accesses.items() if is_atomic(op) and not isinstance(op, PredicatedStore)
        }
        self.fences = [op for op in ops.values() if isinstance(op, Fence)]
        self.mailboxes = [op.mailbox for op in ops.values() if isinstance(op, ClusterGather)]
        self.plainly_used = {op.array for at, op in self.accesses.items() if at not in self.atomics}
        used = {operand for op in kernel.body.ops for operand in uses(op)} if self.atomics else set()
        # An update whose result nobody reads need not fetch it, so no later fence acquires through it.
        self.observers = {op for op in self.atomics.values() if op.order.acquires or not used.isdisjoint(op.results)}
        self.peeks, self.last_reads = self._peeks(), self._last_reads()

    @property
    def blocks_communicate(self) -> bool:
        """Whether what one block does may depend on how far another has come."""
        return any(op.array.access in ("out", "inout") for op in (*self.observers, *self.peeks))

    @property
    def has_only_relaxed_updates(self) -> bool:
        """Whether the author's only atomics are updates, all relaxed."""
        own = (op for op in self.atomics.values() if not is_compilers(op.array))
        return not self.fences and all(isinstance(op, Atomic) and op.order is Order.RELAXED for op in own)

    def _peeks(self) -> set[Load]:
        """Plain reads that an update of the same array follows before any barrier, as in an `atomic_cas` loop.

        A stale value only costs such a loop a round. That excuses no read that steers a collective or ends a wait.
        """
        peeks: dict[Load, int] = {}
        updated: set[Array] = set()
        for at, op in reversed(list(self.program.operations())) if self.atomics else ():
            if isinstance(op, Atomic):
                updated.add(op.array)
            elif isinstance(op, Barrier) and not op.for_scratch:
                updated.clear()
            elif isinstance(op, Load) and op.order is Order.PLAIN and op.array in updated:
                peeks[op] = at
        return {op for op, at in peeks.items() if op not in self.steering and not self._ends_a_wait(op, at)}

    @cached_property
    def steering(self) -> set[Load | Atomic]:
        """The reads that decide whether a thread joins a collective or a barrier."""
        return {read for scope in set(self.meetings.values()) for read in self._steering(scope)}

    def _steering(self, scope: Scope) -> set[Load | Atomic]:
        meetings = (at for at, met in self.meetings.items() if met is scope)
        conditions = (condition for at in meetings for condition in self.dependence.conditions(at))
        whole = range(len(self.program.steps))
        return self.dependence.reads(self.dependence.slice(conditions, whole, partial(self._is_agreed, scope)))

    def _is_agreed(self, scope: Scope, op: Op) -> bool:
        """Whether the threads of a scope get this result from each other, whatever each of them has read."""
        is_one_subgroup = scope is Scope.SUBGROUP or self.kernel.threads <= self.subgroup_size
        if isinstance(op, Mark):
            return op.direction == "out" and (is_one_subgroup or op.site in self._sites_with_barriers)
        if isinstance(op, ShuffleCall):
            return is_one_subgroup or op.scope is Scope.BLOCK
        return isinstance(op, Collective) or (is_one_subgroup and isinstance(op, Vote))

    @cached_property
    def _sites_with_barriers(self) -> set[int]:
        sites, site = set(), -1
        for _, op in self.program.operations():
            if isinstance(op, Mark):
                site = op.site if op.direction == "in" else -1
            elif isinstance(op, Barrier):
                sites.add(site)
        return sites

    def _ends_a_wait(self, read: Load, at: int) -> bool:
        """Whether a loop reads the same element until it changes, and has no update of that array."""
        loops = [op for op in self.program.enclosing[at] if isinstance(op, Loop)]
        if not loops:
            return False
        loop, extent = loops[-1], self.program.extents[loops[-1]]
        return (
            not any(later in extent and op.array is read.array for later, op in self.atomics.items())
            and read in self.dependence.reads(self.dependence.slice(loop.body.yields[:1], extent))
            and self.dependence.slice(read.operands, extent).isdisjoint(loop.body.parameters)
        )

    def _last_reads(self) -> set[Op]:
        """Reads of a shared array that no write follows. While a block moves in step, they need not be remembered."""
        last_writes = {op.array: at for at, op in self.accesses.items() if not isinstance(op, Load)}

        def earliest(at: int) -> int:
            loops = (self.program.extents[op].start for op in self.program.enclosing[at] if isinstance(op, Loop))
            return next(loops, at)

        return {
            op
            for at, op in self.accesses.items()
            if isinstance(op, Load) and op.array.access == "shared" and last_writes.get(op.array, -1) < earliest(at)
        }


@lru_cache(maxsize=16)
def analyse(kernel: Kernel, subgroup_size: int) -> Analysis:
    return Analysis(kernel, subgroup_size)


def is_atomic(op: Load | Store | Atomic | PredicatedStore) -> bool:
    return not isinstance(op, PredicatedStore) and op.order is not Order.PLAIN


def is_compilers(array: Array) -> bool:
    """The compiler's memory is ordered apart from the author's, who may not count on how a collective is lowered."""
    return array.is_scratch or array.access == "workspace"


def _meeting(op: Op) -> Scope | None:
    match op:
        case Collective() | ShuffleCall():
            return Scope.BLOCK if op.scope is Scope.GRID else op.scope
        case ClusterGather():
            return Scope.CLUSTER
        case Barrier() | ClusterBarrier():
            return Scope.BLOCK
    return Scope.SUBGROUP if Effect.CONVERGENT in op.effects else None
