"""What the analysis knows of a value in one group of threads.

A *form* says that thread `i` holds `base + offsets[i]`, wrapped to the type. The offsets are known exactly. The base is
the same in every thread, and is known only to lie in a strided interval. In the subgroups of a `block(128)`:

    thread_id.x         base 0, 32, 64 or 96      offsets 0, 1, ... 31
    thread_id.x / 32    base 0 to 3               no offsets: uniform
    x[thread_id.x]      any base                  varying: each thread has a base of its own

A value has one of a few forms each time that the group computes it. A float stands for its bits.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from functools import cache, reduce
from typing import NamedTuple

from reducegen.ir.ops import Const
from reducegen.ir.types import Scalar

_MOST_FORMS = 6
_THRESHOLDS = (0, 1 << 12, 1 << 20, 1 << 56)  # where a bound that grows in a loop is tried, before the type's own


class Interval(NamedTuple):
    """`low`, `low + stride`, ... `high`. The stride is 0 if that is one number."""

    low: int
    high: int
    stride: int

    @classmethod
    def of(cls, low: int, high: int, stride: int = 1, member: int = 0) -> Interval:
        """The numbers from `low` to `high` that differ from `member` by a multiple of `stride`. There may be none."""
        if not stride:
            return cls(max(low, member), min(high, member), 0)
        low, high = low + (member - low) % stride, high - (high - member) % stride
        return cls(low, high, stride if low < high else 0)

    @property
    def size(self) -> int:
        return max(0, (self.high - self.low) // (self.stride or 1) + 1)

    @property
    def divisor(self) -> int:
        """The greatest number that divides them all."""
        return math.gcd(self.low, self.stride)

    def within(self, low: int, high: int) -> Interval:
        return Interval.of(max(low, self.low), min(high, self.high), self.stride, self.low)

    def holds(self, number: int) -> bool:
        return self.within(number, number).size > 0

    def shifted(self, by: int) -> Interval:
        return Interval(self.low + by, self.high + by, self.stride)

    def joined(self, other: Interval) -> Interval:
        stride = math.gcd(self.stride, other.stride, self.low - other.low)
        return Interval(min(self.low, other.low), max(self.high, other.high), stride)


class Form(NamedTuple):
    base: Interval
    offsets: tuple[int, ...] | None = ()  # the least is 0; empty if all are, and None if the value is varying

    @classmethod
    def of(cls, base: Interval, offsets: Sequence[int]) -> Form:
        least = min(offsets, default=0)
        is_uniform = least == max(offsets, default=0)
        return cls(base.shifted(least), () if is_uniform else tuple(offset - least for offset in offsets))

    @classmethod
    def exactly(cls, *numbers: int) -> Form:
        """One number, or one for each thread."""
        return cls.of(Interval(0, 0, 0), numbers)

    @property
    def is_uniform(self) -> bool:
        return self.offsets == ()

    @property
    def spread(self) -> int:
        return max(self.offsets) if self.offsets else 0

    @property
    def hull(self) -> Interval:
        """What any thread may hold, before it is wrapped."""
        if not self.offsets:
            return self.base
        return Interval(self.base.low, self.base.high + self.spread, math.gcd(self.base.stride, *self.offsets))


Forms = tuple[Form, ...]


@cache
def whole(type: Scalar) -> Interval:
    return Interval.of(0, (1 << type.bits) - 1) if type.is_float else Interval.of(int(type.lowest), int(type.highest))


def number_of(constant: Const) -> int:
    return constant.bits if constant.type.is_float else int(constant.number)


def varying(interval: Interval) -> Form:
    return Form(interval, None if interval.stride else ())


def wrapped(form: Form, type: Scalar) -> Form:
    """The same values, with a base inside the type. The offsets may still carry some threads past its end."""
    (lowest, highest, _), modulus, (base, offsets) = whole(type), 1 << type.bits, form
    if lowest <= base.low and base.high + form.spread <= highest:
        return varying(base) if offsets is None else form
    if offsets:
        nearest = [(offset - offsets[0] + modulus // 2) % modulus - modulus // 2 for offset in offsets]
        base, offsets = Form.of(base.shifted(offsets[0]), nearest)
    base = base.shifted(-((base.low - lowest) // modulus) * modulus)
    if base.high > highest:
        base = Interval.of(lowest, highest, math.gcd(base.stride, modulus), base.low)
    if offsets and not base.stride:
        return Form.exactly(*((base.low + offset - lowest) % modulus + lowest for offset in offsets))
    return varying(base) if offsets is None else Form(base, offsets)


def unwrapped(form: Form, type: Scalar) -> Form:
    """A form whose sums are the values themselves: it varies, if the value can wrap between two threads."""
    return form if form.base.high + form.spread <= whole(type).high else wrapped(Form(form.hull, None), type)


def hull(forms: Iterable[Form], type: Scalar) -> Interval:
    return reduce(Interval.joined, (unwrapped(form, type).hull for form in forms))


def is_uniform(forms: Forms) -> bool:
    return all(form.is_uniform for form in forms)


def union(forms: Iterable[Form], type: Scalar) -> Forms:
    """At most one form for each pattern of offsets, and not too many."""
    bases: dict[tuple[int, ...] | None, Interval] = {}
    for base, offsets in forms:
        bases[offsets] = bases[offsets].joined(base) if offsets in bases else base
    merged = tuple(Form(base, offsets) for offsets, base in bases.items())
    return merged if len(merged) <= _MOST_FORMS else (varying(hull(merged, type)),)


def widened(old: Forms, new: Forms, type: Scalar) -> Forms:
    """Their union, but what has grown grows by a leap, so that a loop's analysis ends in a few rounds."""
    if all(form.offsets is None for form in old):
        new = (Form(hull(new, type), None),)
    (lowest, highest, _), before = whole(type), {offsets: base for base, offsets in old}
    forms = []
    for form in union((*old, *new), type):
        (low, high, stride), earlier = form.base, before.get(form.offsets, form.base)
        if low < earlier.low:
            low = max(bound for bound in (lowest, *(-t for t in _THRESHOLDS)) if lowest <= bound <= low)
        if high > earlier.high:
            high = min(bound for bound in (*_THRESHOLDS, highest - form.spread, highest) if high <= bound <= highest)
        forms.append(Form(Interval.of(low, high, stride, form.base.low), form.offsets))
    return tuple(forms)


def narrowed(forms: Forms, low: int, high: int, type: Scalar) -> Forms:
    """The forms in which some thread can hold a number from `low` to `high`."""
    kept = []
    for form in forms:
        spread = form.spread
        may_wrap = form.base.high + spread > whole(type).high
        if (base := form.base if may_wrap else form.base.within(low - spread, high)).size:
            kept.append(varying(base) if form.offsets is None else Form(base, form.offsets))
    return tuple(kept)
