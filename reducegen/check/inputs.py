"""Seeded inputs for a kernel that nobody has given any."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import ml_dtypes
import numpy as np

from reducegen.errors import LaunchError
from reducegen.ir.ops import Argument, Array, Kernel
from reducegen.ir.types import BOOL, Scalar
from reducegen.runtime.binding.dimensions import inputs_of
from reducegen.runtime.binding.launch import Launch, plan_launch
from reducegen.runtime.host import allocate, layout_of
from reducegen.sim.scalars import DTYPES, Data

Random = np.random.Generator

MOST_ROUNDS = 20_000  # of one loop, where made-up integers may be its bounds


@dataclass(frozen=True, slots=True)
class Case:
    name: str
    is_tame: bool  # no NaN, no overflow and no cancellation to magnify a rounding error
    make: Callable[[Random, Scalar, int], Data]


def _small(random: Random, type: Scalar, count: int) -> Data:
    """Many ties; and as integers, valid as indices, counts and divisors."""
    return random.integers(0, 2, count) if type is BOOL else random.integers(1, 5, count)


def _random(random: Random, type: Scalar, count: int) -> Data:
    if type.is_float:
        return random.standard_normal(count)
    return random.integers(int(type.lowest), int(type.highest), count, DTYPES[type], endpoint=True)


def _extremes(random: Random, type: Scalar, count: int) -> Data:
    if type.is_float:
        limits = ml_dtypes.finfo(DTYPES[type])
        magnitudes = [0.0, 1.0, float(limits.max), float(limits.tiny), float(limits.smallest_subnormal)]
        return random.choice(np.array([*magnitudes, *(-magnitude for magnitude in magnitudes)]), count)
    top_bit = 1 << (type.bits - 1)
    patterns = [0, 1, top_bit - 1, top_bit, 2 * top_bit - 1, (1 << type.bits // 2) - 1]
    return random.choice(np.array(patterns, f"u{type.bytes}"), count).view(DTYPES[type])


def _zeros(random: Random, type: Scalar, count: int) -> Data:
    """Runs of one sign, then of both."""
    return np.where(random.random(count) < np.arange(count) // 64 % 3 / 2, -0.0, 0.0)


def _rare_specials(random: Random, type: Scalar, count: int) -> Data:
    """Rare enough that most groups have none, or just one."""
    specials = (
        random.choice([np.nan, -np.nan, np.inf, -np.inf], count) if type.is_float else _extremes(random, type, count)
    )
    return np.where(random.random(count) < 1 / 48, specials, _random(random, type, count))


CASES = (
    Case("small", True, _small),
    Case("random", True, _random),
    Case("zero", False, _zeros),
    Case("extreme", False, _extremes),
    Case("special", False, _rare_specials),
)


def made_up(launch: Launch, given: Mapping[str, Data]) -> list[Array]:
    return [array for array in launch.shapes if array.access in ("in", "inout") and array.name not in given]


def cases_for(launch: Launch, given: Mapping[str, Data]) -> Sequence[Case]:
    return CASES if made_up(launch, given) else [Case("given", True, _small)]


def make_inputs(launch: Launch, case: Case, given: Mapping[str, Data]) -> dict[Array, Data]:
    random = np.random.default_rng(0)
    arrays = {array: allocate(array, shape) for array, shape in launch.shapes.items()}
    for array, data in arrays.items():
        if array.name in given:
            data[...] = given[array.name]
        elif array.access in ("in", "inout"):
            data[...] = case.make(random, array.element, data.size).reshape(data.shape)
    return arrays


def plan_trial(kernel: Kernel, given: Mapping[str, Data], numbers: Mapping[str, object], elements: int) -> Launch:
    """A launch in which each open dimension is a round size, so that the largest array has about `elements`."""
    rank = max(
        (sum(any(size is d.value for d in kernel.dimensions) for size in a.shape) for a in kernel.arrays), default=0
    )
    size = max(32, 1 << round(math.log2(elements) / max(rank, 1)))
    if rank < 3:
        size += -size % math.lcm(32, kernel.threads * kernel.cluster)
    defaults: dict[str, object] = dict.fromkeys(_open_dimensions(kernel, given), size)
    for parameter in kernel.parameters:
        if isinstance(parameter, Argument):
            type = parameter.value.type
            defaults[parameter.name] = True if type is BOOL else 0.5 if type.is_float else 3
    return plan_launch(kernel, {name: layout_of(name, data) for name, data in given.items()}, defaults | dict(numbers))


def other_trials(
    kernel: Kernel, launch: Launch, given: Mapping[str, Data], numbers: Mapping[str, object]
) -> Iterator[Launch]:
    """Smaller launches with random sizes: one of each class that has its own code, and one that is tiny."""
    random, names = np.random.default_rng(0), [name for name in _open_dimensions(kernel, given) if name not in numbers]

    def odd_multiple(factor: int) -> Callable[[int], int]:
        return lambda most: factor * (3 + 2 * int(random.integers(max(1, most // factor // 2 - 1))))

    draws: list[Callable[[int], int]] = [
        *map(odd_multiple, (1, 2, 4, 8, 16)),
        lambda most: 1 << int(random.integers(2, most.bit_length() - 1)),
        lambda _: int(random.integers(1, 3)),
    ]
    for draw in draws if names else ():
        sizes = {name: draw(int(launch.arguments[name].number)) for name in names}
        try:
            other = plan_trial(kernel, given, {**numbers, **sizes}, 1)
        except LaunchError:  # no call could have these sizes
            continue
        if all(other.grid):
            yield other


def _open_dimensions(kernel: Kernel, given: Mapping[str, Data]) -> list[str]:
    """Those that no given array has a say in."""
    sizes = [size for array in kernel.arrays if array.name in given for size in array.shape]
    bound = inputs_of(kernel.prologue, sizes)
    return [dimension.name for dimension in kernel.dimensions if dimension.value not in bound]
