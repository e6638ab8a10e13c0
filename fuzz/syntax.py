"""Generated source as a tree, so that the shrinker can cut it without parsing."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass

from reducegen.ir.types import Scalar


@dataclass(frozen=True, slots=True)
class Code:
    """Text with a `$` for each part. An expression of one scalar has a type."""

    form: str
    parts: tuple[Code | Lines, ...] = ()
    type: Scalar | None = None

    def __str__(self) -> str:
        first, *rest = self.form.split("$")
        return first + "".join(f"{part}{text}" for part, text in zip(self.parts, rest, strict=True))


@dataclass(frozen=True, slots=True)
class Lines:
    """Statements or functions, any of which the shrinker may drop."""

    parts: tuple[Code | Lines, ...]

    def __str__(self) -> str:
        return "".join(f"{part}\n" for part in self.parts)


def code(form: str, *parts: Code | Lines, type: Scalar | None = None) -> Code:
    return Code(form, parts, type)


def listed(count: int) -> str:
    return ", ".join("$" * count)


def indented(text: str) -> str:
    def lines() -> Iterator[str]:
        depth = 0
        for line in filter(None, text.split("\n")):
            depth -= line.startswith("}")
            yield "    " * depth + line + "\n"
            depth += line.endswith("{")

    return "".join(lines())


# Integer shapes that optimisers know by sight. Each uses an operand twice, which chance alone would seldom do.
IDIOMS = {
    "excess": "max(a, b) - b",
    "capped_sum": "if a + b < a { ~T(0) } else { a + b }",
    "carry": "T(a + b < a)",
    "distance": "if a > b { a - b } else { b - a }",
    "order": "T(a > b) - T(a < b)",
    "mean": "(a & b) + ((a ^ b) >> 1)",
    "has_one_bit": "if (a & (a - 1)) == 0 { a } else { b }",
    "low_bit_times": "(a & 1) * b",
    "swapped": "(a << 8) | T(u8(a >> 8))",
    "turned": "(a << (b & 7)) | (a >> (-b & 7))",
    "overflows": "T(i64(a) * i64(b) != i64(a * b))",
}

# The helpers keep a kernel's results defined: no zero divisor, no NaN payload, and no unspecified lane is looked at.
_HELPERS = {
    "rank": "fn rank() -> i32 { return subgroup.id * subgroup.size + subgroup.lane; }",
    "nonzero": "fn nonzero<T>(x: T) -> T { return if x == 0 { 1 } else { x }; }",
    "not_nan": "fn not_nan<T>(x: T) -> T { return if isnan(x) { 0 } else { x }; }",
    "only": "fn only<T>(owed: bool, x: T) -> T { return if owed { x } else { T(0) }; }",
    "below": "fn below<T>(x: T, limit: i64) -> i64 { return i64(u32(x) % u32(limit)); }",
}
_HELPERS |= {name: f"fn {name}<T>(a: T, b: T) -> T {{ return {body}; }}" for name, body in IDIOMS.items()}


def with_helpers(text: str) -> str:
    return "".join(f"{helper}\n" for name, helper in _HELPERS.items() if re.search(rf"\b{name}\(", text)) + text


def with_hidden_constants(source: str) -> str:
    """The same program, but nothing can be folded: each typed literal seems to depend on the launch."""
    hidden = re.sub(r"\b(?:[iuf]\d\w*|bf16)\(-?(?:\d[\w.+-]*|inf|nan)\)", r"hidden(\g<0>)", source)
    return hidden + "fn hidden<T>(x: T) -> T { return if grid_dim.z == 0 { T(x == 0) } else { x }; }\n"
