"""The groups of threads that must agree, and the ids that their threads have."""

from __future__ import annotations

from dataclasses import dataclass
from functools import reduce

from reducegen.ir.ops import Coordinate, Kernel, Scope
from reducegen.passes.uniformity.domain import Form, Interval, varying


@dataclass(frozen=True, slots=True)
class Groups:
    """Groups whose threads' ids differ only by a base, so that one analysis serves them all."""

    scope: Scope
    kernel: Kernel
    subgroup_size: int
    starts: tuple[int, ...]  # the rank of each one's first thread
    size: int  # of a cluster, block after block; of the grid, one block stands for all

    def coordinate(self, op: Coordinate, grid: list[Interval]) -> Form:
        if op.name == "grid_dim":
            return Form(grid[op.axis])
        if op.name != "block_id":
            forms = [self._ids(op.name, op.axis, start) for start in self.starts]
            return Form(reduce(Interval.joined, (form.base for form in forms)), forms[0].offsets)
        blocks = grid[op.axis].high
        if self.scope is Scope.CLUSTER and op.axis == 0:
            firsts = Interval.of(0, max(0, blocks - self.kernel.cluster), self.kernel.cluster)
            return Form.of(firsts, [rank // self.kernel.threads for rank in range(self.size)])
        return (varying if self.scope is Scope.GRID else Form)(Interval.of(0, blocks - 1))

    def _ids(self, name: str, axis: int, start: int) -> Form:
        threads, (x, y, z) = self.kernel.threads, self.kernel.block
        step, count = {
            "lane": (1, self.subgroup_size),
            "subgroup_id": (self.subgroup_size, threads),
            "thread_id": ((1, x), (x, y), (x * y, z))[axis],
        }[name]
        return Form.exactly(*(rank % threads // step % count for rank in range(start, start + self.size)))

    def apart(self) -> list[Groups]:
        return [Groups(self.scope, self.kernel, self.subgroup_size, (start,), self.size) for start in self.starts]


def groups_of(kernel: Kernel, scope: Scope, subgroup_size: int) -> list[Groups]:
    """All but those of one thread, which cannot disagree."""
    threads = kernel.threads
    if scope is not Scope.SUBGROUP:
        size = threads * (kernel.cluster if scope is Scope.CLUSTER else 1)
        return [Groups(scope, kernel, subgroup_size, (0,), size)] * (size > 1 or scope is Scope.GRID)
    width, height, _ = kernel.block
    alike: dict[tuple[int, int, int], list[int]] = {}
    for start in range(0, threads, subgroup_size):
        size = min(subgroup_size, threads - start)
        ends = (min(size, length - start % length) for length in (width, width * height))  # of its first row and plane
        alike.setdefault((size, next(ends), next(ends)), []).append(start)
    return [Groups(scope, kernel, subgroup_size, tuple(starts), key[0]) for key, starts in alike.items() if key[0] > 1]
