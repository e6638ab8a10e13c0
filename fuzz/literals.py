"""Random expressions of literals in each place where one can stand, and the values that the manual gives them.

The oracle is the rule in docs/language.md, over NumPy's scalar types. It shares nothing with the compiler, which it
reaches through `reducegen.compile` alone. A kernel has two threads, so every value here is a pair.
"""

from __future__ import annotations

import operator
import re
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from random import Random
from typing import Any

import ml_dtypes
import numpy as np

import reducegen

Data = Any

_INTEGERS = {f"{kind}{8 * size}": np.dtype(f"{kind}{size}") for kind in "iu" for size in (1, 2, 4, 8)}
_FLOATS = {"f16": np.dtype("f2"), "bf16": np.dtype(ml_dtypes.bfloat16), "f32": np.dtype("f4"), "f64": np.dtype("f8")}
_TYPES = _INTEGERS | _FLOATS
_DEFAULTS = ("i32", "i64", "u64", "f32", "f64")  # an expression has the last of its parts'
_FRACTIONS = (0.1, 0.2, 0.7, 1.1, 3.3, 1e-2, 2.5, 17.01, 0.3333333333333333, 1.0000000001)
_FIRST = np.array([True, False])
_SAMPLES_IN_A_KERNEL = 16  # each has an array, and a Vulkan device may allow only 31
_HELPERS = """\
fn id<T>(v: T) -> T { return v; }
fn plus<T>(a: T, b: T) -> T { return a + b; }
fn head<T, U>(pair: (T, U)) -> T { return pair.0; }
"""


def _count(function: Callable[[int, int], int]) -> Callable[[Data], Data]:
    return lambda x: np.array([function(int(n) % 256**x.itemsize, 8 * x.itemsize) for n in x], x.dtype)


_EXACT: dict[str, Callable[..., Any]] = {  # the forms that keep a literal plain
    "(-{})": operator.neg,
    **{"({} + {})": operator.add, "({} - {})": operator.sub, "({} * {})": operator.mul},
    **{"({} & {})": operator.and_, "({} | {})": operator.or_, "({} ^ {})": operator.xor},
    **{"({} << {})": operator.lshift, "({} >> {})": operator.rshift},
}
_FORMS: dict[str, Callable[..., Data]] = {
    **_EXACT,
    **{"min({}, {})": np.minimum, "max({}, {})": np.maximum, "abs({})": np.abs, "(~{})": np.invert},
    **{"sqrt(abs({}))": lambda x: np.sqrt(np.abs(x)), "floor({})": np.floor, "round({})": np.rint},
    "({} / {})": lambda x, y: (x - np.fmod(x, y)) // y if x.dtype.kind in "iu" else x / y,
    "popcount({})": _count(lambda n, _: n.bit_count()),
    "leading_zeros({})": _count(lambda n, bits: bits - n.bit_length()),
    "(if first {{ {} }} else {{ {} }})": lambda x, y: np.where(_FIRST, x, y),
    "where(first, {}, {})": lambda x, y: np.where(_FIRST, x, y),
    "({} << t)": lambda x: x << np.arange(2, dtype=x.dtype),
}
_FLOAT_FUNCTIONS = ("sqrt(abs({}))", "floor({})", "round({})")


def _total(x: Data) -> Data:
    return x + x[::-1]


def _same(x: Data) -> Data:
    return x


# In the places below, `@` is the expression, `#` the wanted type, and `$` a fresh name. Statements come before the
# last `;;`, and what stands outside the kernel before `;;;`. `one` is a 1 of the wanted type.
_CONSTANT_CONTEXTS = (
    "const $: # = @;; $",
    "const $: # = @;;; $",
    "fn $() -> # { return @; } ;;; $()",
    "fn $() -> (#, bool) { return (@, true); } ;;; $().0",
    "fn $<const C: # = (@)>() -> # { return C; } ;;; $()",
    "fn $<const C: #>() -> # { return C; } ;;; $::<(@)>()",
    "let $ = block.exclusive_scan(one, plus, @);; subgroup.shuffle($, 0)",
)
_CONTEXTS = (
    "@",
    "let $: # = @;; $",
    "var $: # = @;; $",
    "var $: #; $ = @;; $",
    "var $ = one; $ *= @;; $",
    "let $: (bool, #) = (true, @);; $.1",
    "var $: #[2, 2] = @;; $[1, 0]",
    "var $: #[2]; $[1] = @;; $[1]",
    "var $: #[4]; $[1::2] = @;; $[3]",
    "var $: (#, bool); ($.0, $.1) = (@, true);; $.0",
    "shared $: #[2]; $[t] = @;; $[t]",
    "shared $: #[2]; $[t + arange<1>()] = @;; $[t]",
    "shared $: #[2]; $.scatter(t + arange<1>(), @, where=t < 5);; $[t]",
    "fn $(v: #[2]) -> # { return v[1]; } ;;; $(broadcast<2>(one) * @)",
    "fn $(v: #) -> # { return v; } ;;; $(@)",
    "fn $(v: (#, #)) -> # { return v.1; } ;;; $((0, @))",
    "id<#>(@)",
    "let $: #[2] = broadcast<2>(@);; $[1]",
    "let $ = one * @;; $",
    "let $ = @ * one;; $",
    "let $ = ([one, one] * @)[1];; $",
    "let $ = if t > 5 { one } else { @ };; $",
    "let $ = where(t < 5, @, one);; $",
    "let $ = clamp(one, @, @);; $",
    "let $ = ones_#.load<2>(0, fill=@)[1];; $",
)
_ATOMIC_CONTEXTS = (
    "shared $: #[2]; atomic_store($[t], @, order=release);; atomic_load($[t], order=acquire)",
    "shared $: #[2]; $[t] = 0; atomic_add($[t], @);; $[t]",
    "shared $: #[2]; $[t] = 0; atomic_exchange($[t], @);; $[t]",
)
_CONSTANT_DEFAULTS = {
    **dict.fromkeys(["const $ = @;; $", "const $ = @;;; $", "const $ = [@, 1];;; $[0]"], _same),
    "const $ = (true, @);; $.1": _same,
}
_OTHER_DEFAULTS = {
    **dict.fromkeys(["let $ = @;; $", "let ($, _) = (@, 1);; $", "[1, @][1]", "[[@], [1]][0, 0]"], _same),
    **dict.fromkeys(["id(@)", "head((@, t))", "let $ = if t < 5 { (@, 1) } else { (1, 1) };; $.0"], _same),
    **dict.fromkeys(["transpose([[1, @]])[1, 0]", "([@, 1] * [1, 1])[0]", "thread.reduce_add([@, 0])"], _same),
    **dict.fromkeys(["subgroup.reduce_all_add(@)", "block.reduce_all_add([@, 1])[0]"], _total),
    "block.reduce_all(@, plus, 0)": _total,
    "block.reduce_all_argmax(@, t).0": lambda x: np.maximum(x, x[::-1]),
    "subgroup.inclusive_add(@)": lambda x: np.where(_FIRST, x, _total(x)),
    **dict.fromkeys(["reshape<1, 2>([1, @])[0, 1]", "[1, @][1:][0]"], _same),
    "subgroup.shuffle_xor(@, 1)": lambda x: x[::-1],
}
_KEEP_PLAIN = ("const $ = @;", "let $ = @;", "let ($, _)", "const $ = (true")


@dataclass(frozen=True, slots=True)
class Term:
    text: str
    at: Callable[[str], Data]  # its value, worked out in that type
    default: str
    plain: int | float | None = None


def _plain(text: str, number: int | float) -> Term:
    if isinstance(number, float):
        default = "f32" if not number or 1e-45 < abs(number) < 3.4e38 else "f64"
    else:
        default = "i32" if -(2**31) <= number < 2**31 else "i64" if number < 2**63 else "u64"
    return Term(text, lambda type: np.array([number] * 2, _TYPES[type]), default, number)


def _fits(number: int | float, type: str) -> bool:
    """As a float, with room to spare: the ends of the ranges have tests of their own."""
    if type in _INTEGERS:
        return np.iinfo(_TYPES[type]).min <= number <= min(np.iinfo(_TYPES[type]).max, 2**63 - 1)
    limit = 256 if isinstance(number, int) else {"f64": 1e305, "f32": 1e30}.get(type, 1e4)
    return not number or 1 / limit <= abs(number) <= limit


def _converted(values: Data, type: str) -> Data:
    if type in _INTEGERS and values.dtype.kind == "f":
        limits = np.iinfo(_TYPES[type])
        return np.array([min(max(int(v), limits.min), limits.max) for v in np.nan_to_num(values)], _TYPES[type])
    return values.astype(_TYPES[type])


class _Writer:
    def __init__(self, random: Random, prefix: str) -> None:
        self.random, self.prefix = random, prefix
        self.outside: list[str] = []
        self.inside: list[str] = []

    def place(self, form: str, term: Term, type: str) -> str:
        """Writes the form's statements, and gives its expression."""
        name = f"{self.prefix}_{len(self.inside)}"
        form = re.sub(r"\bone\b", "one_#", form).replace("#", type).replace("$", name).replace("@", term.text)
        outside, _, rest = form.rpartition(";;;")
        inside, _, expression = rest.rpartition(";;")
        self.outside.append(outside + ";" * outside.startswith("const"))
        self.inside.append(inside + ";" * bool(inside))
        return expression.strip()

    def number(self, type: str) -> Term:
        choose = self.random.choice
        numbers: Sequence[int | float] = [1, 2, 3, 7, 32, 100]
        if type in _INTEGERS:
            numbers = [*numbers, 255, 256, 65537, 2**31 - 1, 2**31, 2**40 + 1, 2**63 - 1]
        elif self.random.random() < 0.8:
            numbers = [*_FRACTIONS, 16777217.0, choose([1e300, 1e-300, 0.9])]
        number = choose([number for number in numbers if _fits(number, type)])
        return _plain(hex(number) if isinstance(number, int) and choose([0, 0, 1]) else repr(number), number)

    def term(self, type: str, depth: int, is_constant: bool, may_fix: bool = False) -> Term:
        """Its literals fit the type. With `may_fix`, parts of it pass through places that give no context."""
        choose = self.random.choice
        if depth <= 0:
            return self.number(type)
        if may_fix and self.random.random() < 0.35:
            return self.fixed(self.floating(type, depth - 1, is_constant, may_fix), is_constant)
        forms = ["({} + {})", "({} - {})", "({} * {})", "({} / {})", "min({}, {})", "max({}, {})", "abs({})"]
        forms += ["(-{})"] * (type[0] != "u")
        forms += ["(if first {{ {} }} else {{ {} }})", "where(first, {}, {})"] * (not is_constant)
        if type in _INTEGERS:
            forms += ["({} & {})", "({} | {})", "({} ^ {})", "({} << {})", "({} >> {})", "(~{})", "popcount({})"]
            forms += ["leading_zeros({})", *["({} << t)"] * (not is_constant)]
        form = choose([*forms, *_FLOAT_FUNCTIONS * (type in _FLOATS)])
        is_constant |= "if" in form  # an arm that works at run time is a place of its own
        parts = [self.term(type, depth - choose([1, 1, 2]), is_constant, may_fix) for _ in range(form.count("{}"))]
        if form in ("({} << {})", "({} >> {})"):
            count = self.random.randrange(8 * _TYPES[type].itemsize)
            parts[1] = _plain(str(count), count)
        elif form == "({} / {})":
            parts[1] = self.number(type)
        return self._applied(form, parts, type) or parts[0]

    def _applied(self, form: str, parts: Sequence[Term], type: str) -> Term | None:
        text, numbers = form.format(*(part.text for part in parts)), [p.plain for p in parts if p.plain is not None]
        if len(numbers) == len(parts) and (form in _EXACT or form == "({} / {})"):
            if form in _EXACT:
                number = _EXACT[form](*numbers)
            elif isinstance(sum(numbers), float):
                number = numbers[0] / numbers[1]
            elif type in _FLOATS:
                return None  # `7 / 2` is refused as a float
            else:
                number = abs(numbers[0]) // numbers[1] * (-1 if numbers[0] < 0 else 1)
            return _plain(text, number) if _fits(number, type) else None
        defaults = [*(part.default for part in parts), *["f32"] * (form in _FLOAT_FUNCTIONS)]
        return Term(text, lambda t: _FORMS[form](*(part.at(t) for part in parts)), max(defaults, key=_DEFAULTS.index))

    def floating(self, type: str, depth: int, is_constant: bool, may_fix: bool = False) -> Term:
        while (term := self.term(type, depth, is_constant, may_fix)).default in _INTEGERS:
            pass
        return term

    def fixed(self, term: Term, is_constant: bool) -> Term:
        """In a place that gives no context. A float can still be worked out in `f64`; an integer keeps its default."""
        is_late = re.search(rf"first| t\)|subgroup|block|id\(|head\(|\[|{self.prefix}", term.text)  # no constant
        forms = _CONSTANT_DEFAULTS if is_constant else _OTHER_DEFAULTS | ({} if is_late else _CONSTANT_DEFAULTS)
        form = self.random.choice([form for form in forms if ";;;" not in form or self.prefix not in term.text])
        text = self.place(form, term, "")
        if term.plain is not None and form.startswith(_KEEP_PLAIN):
            return replace(term, text=text)
        return Term(text, lambda type: forms[form](term.at(type)), term.default)

    def in_context(self, type: str) -> tuple[str, Data]:
        is_constant, is_wide = self.random.random() < 0.3, _TYPES[type].itemsize >= 4
        form = self.random.choice(_CONSTANT_CONTEXTS if is_constant else _CONTEXTS + _ATOMIC_CONTEXTS * is_wide)
        is_outside = "@" in form.rpartition(";;;")[0] or "::<" in form
        may_fix = is_wide and type in _FLOATS and not is_outside
        term = self.term(type, self.random.randint(0, 3), is_constant, may_fix)
        return self.place(form, term, type), term.at(type)

    def in_conversion(self, type: str) -> tuple[str, Data]:
        """`T(...)` is a context only for a default of its own kind."""
        term = self.term(self.random.choice([type, type, "i8", "f16"]), 2, is_constant=False)
        if (term.default in _FLOATS) != (type in _FLOATS):
            own = "f64" if isinstance(term.plain, float) else term.default
            return f"{type}({term.text})", _converted(term.at(own), type)
        term = self.floating(type, 2, False) if type in _FLOATS else self.term(type, 2, False)
        return f"{type}({term.text})", term.at(type)

    def by_default(self, type: str) -> tuple[str, Data]:
        """An integer with no context. The product shows its width."""
        term = self.fixed(self.term(self.random.choice(["i32", "i64"]), 2, False), False)
        text = term.text if term.plain is None else f"id({term.text})"
        return f"{type}({text} * 65537)", _converted(term.at(term.default) * 65537, type)

    def in_variable(self, type: str) -> tuple[str, Data]:
        term = self.term(self.random.choice(["f32", "f64", "i64"]), 2, False)
        return self.place("var $ = @;; #($)", term, type), _converted(term.at(term.default), type)

    def in_comparison(self, type: str) -> tuple[str, Data]:
        term = self.term(self.random.choice(["f16", "i8"]), 2, False)
        values = term.at(term.default)
        return f"{type}(min({term.text}, {term.text}) == {values[0].item()!r})", _converted(values == values[0], type)

    def in_index(self, type: str) -> tuple[str, Data]:
        term = self.term("i32", 2, False)
        return f"{type}(ramp[abs({term.text}) & 63])", _converted(np.abs(term.at(term.default)) & 63, type)

    def in_range(self, type: str) -> tuple[str, Data]:
        term = self.term(counter := self.random.choice(list(_INTEGERS)), 2, False)
        text = self.place("var $ = 0; for _ in range(one, abs(@) & 63) { $ += 1; } let _ = 0;; $", term, counter)
        return f"{type}({text})", _converted(np.maximum(np.abs(term.at(counter)) & 63, 1) - 1, type)


@dataclass(frozen=True, slots=True)
class Sample:
    outside: str
    inside: str
    type: str
    expression: str
    expected: Data


def generate_sample(seed: int) -> Sample:
    random = Random(f"{seed} literals")
    writer, type = _Writer(random, f"v{seed}"), random.choice([*_TYPES, *["f64"] * 10, "f32", "f32", "i64"])
    places = [writer.in_context] * 10 + [writer.in_conversion, writer.by_default] * 2
    places += [writer.in_variable, writer.in_comparison, writer.in_index, writer.in_range]
    with np.errstate(all="ignore"):
        expression, expected = random.choice(places)(type)
    outside, inside = ("".join(f"{line}\n" for line in lines if line) for lines in (writer.outside, writer.inside))
    return Sample(outside, inside, type, expression, expected)


def failures(seeds: range, device: str = "cpu") -> Iterator[str]:
    """A kernel for each sample that is refused or wrong, with a comment that says how."""
    for start in range(0, len(seeds), _SAMPLES_IN_A_KERNEL):
        yield from _failures([generate_sample(seed) for seed in seeds[start:][:_SAMPLES_IN_A_KERNEL]], device)


def _failures(samples: Sequence[Sample], device: str) -> Iterator[str]:
    if problem := _problem(samples, device):
        alone = [text for each in samples for text in _failures([each], device)] if len(samples) > 1 else []
        yield from alone or [_source(samples) + "".join(f"// {line}\n" for line in problem.splitlines())]


def _source(samples: Sequence[Sample]) -> str:
    body = "".join(f"{each.inside}y{at}[t] = {each.expression};\n" for at, each in enumerate(samples))
    parameters = [f"ones_{type}: {type}[1]" for type in _ones(samples)]
    parameters += [f"y{at}: out {each.type}[2]" for at, each in enumerate(samples)]
    return (
        f"{_HELPERS}{''.join(each.outside for each in samples)}"
        f"kernel k(ramp: i32[64], {', '.join(parameters)}) grid(1) block(2) {{\n"
        "let t = thread_id.x; let first = t == 0;\n"
        f"{''.join(f'let one_{type} = ones_{type}[0]; ' for type in _ones(samples))}\n{body}}}\n"
    )


def _ones(samples: Sequence[Sample]) -> list[str]:
    return [type for type in _TYPES if any(f"_{type}" in each.inside + each.expression for each in samples)]


def _problem(samples: Sequence[Sample], device: str) -> str | None:
    ones = [np.ones(1, _TYPES[type]) for type in _ones(samples)]
    try:
        with warnings.catch_warnings(action="ignore"):  # surprising types are what this looks for
            results = reducegen.compile(_source(samples), device=device).k(np.arange(64, dtype="i4"), *ones)
    except reducegen.Error as error:
        return f"refused: {error}"
    for each, actual in zip(samples, results if len(samples) > 1 else [results], strict=True):
        if not ((actual == each.expected) | ((actual != actual) & (each.expected != each.expected))).all():
            return f"wrong: expected {each.expected.tolist()}, got {actual.tolist()}"
    return None
