"""Times several launches fairly."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from statistics import median
from typing import TypeVar

from reducegen.runtime.cuda import Gpu

TIMER = "CUDA events"
_WARM_UP_ROUNDS = 3

Key = TypeVar("Key")


def median_milliseconds(gpu: Gpu, launches: Mapping[Key, Callable[[], None]], samples: int) -> dict[Key, float]:
    """Samples round-robin, so that a drifting clock touches every launch alike."""
    rounds = [[gpu.milliseconds(launch) for launch in launches.values()] for _ in range(_WARM_UP_ROUNDS + samples)]
    return {
        key: median(times) for key, times in zip(launches, zip(*rounds[_WARM_UP_ROUNDS:], strict=True), strict=True)
    }
