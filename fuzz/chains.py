"""Kernels of short chains of scalar operations, where the peepholes of LLVM and of the drivers go wrong.

The first seeds hold every pair of operations at every type, and every three within i32 or f32. Later ones hold
random chains of three to five.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator, Sequence
from functools import cache
from random import Random

from fuzz.programs import Program
from fuzz.syntax import IDIOMS, Code, Lines, code
from fuzz.trials import Settings
from reducegen.ir.types import BOOL, F32, I32, SCALARS, Scalar
from reducegen.targets import Target

Step = tuple[str, Scalar]  # a form and its type: `$` is the chain so far, and `@` another input of that type
Chain = tuple[Scalar, Sequence[Step]]

_CHAINS = 40  # in one kernel
_THREADS = 128
_NUMBERS = [type for type in SCALARS.values() if type is not BOOL]
_LOGIC = "!$; $ & @; $ ^ @; $ == @; $ || @"
_TESTS = "$ < 0; $ >= 0; $ > 0; $ == 0; $ < @; $ <= @; $ != @; $ < 5; $ > 100"
_ARITHMETIC = "-$; abs($); $ + @; $ - @; @ - $; $ * @; $ + 1; min($, @); min(@, $); max($, @); max(@, $); max($, 0)"
_INTEGER = """
    ~$; $ * 3; $ + {high}; $ & 1; $ & 127; $ | 1; $ ^ @; min($, 0); min($, 100); clamp($, 0, 127);
    $ << 1; $ << {top}; $ << {half}; $ >> 1; $ >> {top}; $ >> {half}; $ >> (@ & 7); $ << (@ & 127); @ >> $; @ << $;
    $ / nonzero(@); $ % nonzero(@); @ / nonzero($); @ % nonzero($); $ / 3; $ % 7; $ / 8; $ % 8;
    popcount($); leading_zeros($); trailing_zeros($)"""
_FLOAT = """
    $ / @; $ * 2; $ * 0.5; $ * -1; $ + 0; $ * 0; 0 - $; 1 / $; fma($, @, @); fma(@, @, $); sqrt($);
    nanmin($, @); nanmax($, @); nanmax($, 0); min($, 1); nanmin($, 1); clamp($, 0, 1); nanmin(nanmax($, 0), 1);
    floor($); ceil($); trunc($); round($); copysign(@, not_nan($)); copysign($, not_nan(@)); not_nan($)"""


def listed_seeds() -> range:
    return range(-(-len(_listed()) // _CHAINS))


def generate_chains(seed: int, device: str, targets: Sequence[Target]) -> Program:
    random, offsets = Random(f"{seed} {device}"), itertools.cycle(range(_THREADS))
    if seed in listed_seeds():
        chains = _listed()[seed :: len(listed_seeds())]
    else:
        chains = [_random_chain(random) for _ in range(_CHAINS)]
    values = [_written(chain, offsets) for chain in chains]
    lines = [code(f"y_{value.type}[{row}, at] = $;", value) for row, value in enumerate(values)]
    lines.append(code(f"y_i64[{_CHAINS}, at] = at / n;"))  # NVIDIA's Vulkan driver fuses more beside a 64-bit division
    tree, settings = code("$$", Lines(()), Lines(tuple(lines))), Settings(seed, device, random.choice(targets).name)
    return Program(tree, settings, (_THREADS, 1, 1), (8, 1, 1), cluster=1, rows=_CHAINS + 1)


def _written(chain: Chain, offsets: Iterator[int]) -> Code:
    """Inputs come from different places, since a shared value is not fused."""

    def with_inputs(form: str, type: Scalar) -> str:
        return re.sub(r"@(\w*)", lambda found: f"x_{found[1] or type}[at ^ {next(offsets)}]", form)

    type, steps = chain
    value = code(with_inputs("@", type), type=type)
    for form, result in steps:
        value, type = code(f"({with_inputs(form, type)})", value, type=result), result
    return value


def _random_chain(random: Random) -> Chain:
    first = random.choice(_NUMBERS)
    steps = [random.choice(_steps(first))]
    for _ in range(random.choice([2, 2, 3, 4])):
        steps.append(random.choice(_steps(steps[-1][1])))
    return first, steps


@cache
def _listed() -> list[Chain]:
    chains: list[Chain] = [(type, (a, b)) for type in _NUMBERS for a in _steps(type) for b in _steps(a[1])]
    for type in (I32, F32):
        within = [step for step in _steps(type) if step[1] is type]
        chains += ((type, steps) for steps in itertools.product(within, repeat=3))
    return chains


@cache
def _steps(type: Scalar) -> list[Step]:
    def each(forms: str, result: Scalar) -> list[Step]:
        return [(form.strip(), result) for form in forms.split(";")]

    steps = [(f"{other}($)", other) for other in _NUMBERS if other is not type]
    if type is BOOL:
        return steps + each(_LOGIC, BOOL) + [(f"if $ {{ @{other} }} else {{ 7 }}", other) for other in _NUMBERS]
    steps += each(_ARITHMETIC, type) + each(_TESTS, BOOL)
    view = "not_nan($)" if type.is_float else "$"
    alike = [other for other in _NUMBERS if other.bits == type.bits and other is not type]
    steps += [(f"bitcast({view}, {other})", other) for other in alike if type.is_float or other.is_float]
    if type.is_float:
        return steps + each(_FLOAT, type) + each("isnan($); isinf($); isfinite($)", BOOL)
    steps += each(_INTEGER.format(high=type.highest, top=type.bits - 1, half=type.bits // 2), type)
    steps += each(f"$ == {type.lowest}; $ == {type.highest}", BOOL) + [(f"{name}($, @)", type) for name in IDIOMS]
    return steps + [(f"saturate($, {other})", other) for other in _NUMBERS if other.is_integer and other.bits < 64]
