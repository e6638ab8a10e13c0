"""Bit patterns on which wrong code tends to show: edges of each type, and values that differ in few bits."""

from __future__ import annotations

from functools import cache
from random import Random

from reducegen.ir.types import SCALARS, Scalar
from reducegen.proof.logic.concrete import infinity, ones


@cache
def edges(width: int) -> tuple[int, ...]:
    """Of the integers and the floats of a width alike."""
    top = 1 << (width - 1)
    magnitudes = {0, 1, 2, top - 1, top - 2, ones(width // 2), 1 << width // 2, ones(width // 4), top >> width // 2}
    for type in SCALARS.values():
        if type.is_float and type.bits == width:
            magnitudes |= {type.encode(1), infinity(type) - 1, infinity(type), infinity(type) + 1}
    return tuple(sorted({(bits | sign) & ones(width) for bits in magnitudes for sign in (0, top)}))


def near(random: Random, bits: int, width: int) -> int:
    return bits ^ 1 << random.choice((0, width - 1, random.randrange(width), random.randrange(width)))


def pool(random: Random, width: int) -> list[int]:
    """A few values, so that draws from them often tie."""
    first = random.choice(edges(width)) if random.random() < 0.5 else random.getrandbits(width)
    others = [near(random, first, width), near(random, first, width), *random.choices(edges(width), k=2)]
    return [first, *random.sample(others, random.randint(1, 3))]


def ordinary(random: Random, type: Scalar) -> int:
    """Any integer; or a float near 1, so that long sums and products round at each step and never overflow."""
    if not type.is_float:
        return random.getrandbits(type.bits)
    return type.encode(random.choice((-1, 1)) * 2 ** random.uniform(-1, 1))
