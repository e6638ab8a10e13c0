"""The orders in which blocks start and take turns. A GPU promises none of them, so a kernel must survive them all."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from reducegen.errors import LaunchError
from reducegen.sim.scalars import Data
from reducegen.sim.threads import Geometry

FEW_RESIDENT = 8  # blocks: the largest cluster
_FIXED_ORDERS = ("ascending", "descending", "ascending, one by one", "descending, one by one")


@dataclass(frozen=True, slots=True)
class Schedule:
    """Seeds 0 and 1 start the blocks in ascending and in descending order, and move those that are resident in step.

    Seeds 2 and 3 take the same orders, but start a cluster only when the others have ended or wait. Greater seeds
    shuffle the clusters, and switch between them at random after each atomic.

    `resident` counts blocks, and is rounded up to whole clusters. By default it is many for seed 0, and few otherwise.
    """

    seed: int = 0
    resident: int | None = None

    def __post_init__(self) -> None:
        if not (_is_at_least(self.seed, 0) and (self.resident is None or _is_at_least(self.resident, 1))):
            raise LaunchError(f"{self} needs whole numbers: a seed of at least 0, and at least 1 resident block")

    @property
    def is_random(self) -> bool:
        return self.seed >= len(_FIXED_ORDERS)

    @property
    def is_in_step(self) -> bool:
        return self.seed < 2

    @property
    def order(self) -> str:
        return f"shuffled by seed {self.seed}" if self.is_random else _FIXED_ORDERS[self.seed]


def _is_at_least(number: object, least: int) -> bool:
    return isinstance(number, int) and number >= least


class StartOrder:
    def __init__(self, schedule: Schedule, geometry: Geometry, numbers_follow_it: bool = False) -> None:
        schedule = Schedule() if numbers_follow_it else schedule
        self.cluster, self.descends = geometry.kernel.cluster, schedule.seed % 2 == 1
        self.clusters = geometry.blocks // self.cluster
        self.shuffled = np.random.default_rng(schedule.seed).permutation(self.clusters) if schedule.is_random else None

    def blocks(self, places: range) -> Data:
        """The numbers of the blocks that start at these places in the order."""
        clusters, ranks = np.divmod(np.arange(places.start, places.stop), self.cluster)
        if self.shuffled is not None:
            clusters = self.shuffled[clusters]
        elif self.descends:
            clusters = self.clusters - 1 - clusters
        numbers: Data = clusters * self.cluster + ranks
        return numbers
