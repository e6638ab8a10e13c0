"""Builds terms in a normal form. Every rule here keeps every bit, for all values of the variables.

The rules undo the packaging that data gets on its way between lanes: words that are split and joined again, flags
that are widened, ballots that are masked. They never regroup arithmetic, since a proof needs the partial totals.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any

from reducegen.ir.types import Scalar
from reducegen.proof.logic.concrete import INEXACT, OPERATIONS, ones
from reducegen.proof.logic.terms import FALSE, TRUE, Term, cone, const, intern, serial

BITWISE = frozenset({"and", "or", "xor"})
EXTREMES = frozenset({"umin", "umax", "smin", "smax"})
FLOAT_EXTREMES = frozenset({"fmin", "fmax", "fnanmin", "fnanmax"})
ASSOCIATIVE = BITWISE | EXTREMES | {"add", "mul"}  # these and the float extremes take any number of operands
_COMMUTATIVE = ASSOCIATIVE | FLOAT_EXTREMES | {"eq", "feq", "fadd", "fmul"}

Args = tuple[Term, ...]


def build(op: str, width: int, args: Args, param: Any = None) -> Term:
    if op == "ite":
        return ite(*args)
    if op == "concat":
        return concat(*args)
    for arg in args:
        if arg.op != "const":
            break
    else:
        if not (op in INEXACT or (op in ("udiv", "sdiv") and args[1].param == 0)):
            return const(width, OPERATIONS[op]([arg.param for arg in args], args[0].width, param))
    if arg.op in ("ite", "concat") and (tabulated := _tabulated(op, width, args, param)):
        return tabulated
    rule = _RULES.get(op)
    simpler = rule(op, width, args, param) if rule else None
    return simpler or intern(op, width, tuple(sorted(args, key=serial)) if op in _COMMUTATIVE else args, param)


def apply(op: str, *args: Term) -> Term:
    """An operation whose result is as wide as its first operand."""
    return build(op, args[0].width, args)


def compare(op: str, left: Term, right: Term) -> Term:
    return build(op, 1, (left, right))


def not_(flag: Term) -> Term:
    return build("not", 1, (flag,))


def all_of(*flags: Term) -> Term:
    return apply("and", TRUE, *flags)


def any_of(*flags: Term) -> Term:
    return apply("or", FALSE, *flags)


def is_nan(value: Term, type: Scalar) -> Term:
    return build("isnan", 1, (value,), type)


def same(left: Term, right: Term, type: Scalar) -> Term:
    """The same bits, but for the payload of a NaN."""
    equal = compare("eq", left, right)
    return any_of(equal, all_of(is_nan(left, type), is_nan(right, type))) if type.is_float else equal


def extract(value: Term, low: int, width: int) -> Term:
    return value if width == value.width else build("extract", width, (value,), low)


def resize(value: Term, width: int, is_signed: bool = False) -> Term:
    if width <= value.width:
        return extract(value, 0, width)
    return build("sext", width, (value,)) if is_signed else concat(value, const(width - value.width, 0))


def ite(condition: Term, chosen: Term, other: Term) -> Term:
    if condition.op == "const" or chosen is other:
        return other if condition is FALSE else chosen
    if condition.op == "not":
        return ite(condition.args[0], other, chosen)
    width = chosen.width
    chosen, other = TRUE if chosen is condition else chosen, FALSE if other is condition else other
    if chosen.op == other.op == "const" and (differing := chosen.param ^ other.param).bit_count() == 1:
        at, bit = differing.bit_length() - 1, condition if chosen.param & differing else not_(condition)
        return concat(const(at, other.param), bit, const(width - at - 1, other.param >> (at + 1)))
    if width == 1 and chosen.op == "const":
        return any_of(condition, other) if chosen is TRUE else all_of(not_(condition), other)
    if width == 1 and other.op == "const":
        return any_of(not_(condition), chosen) if other is TRUE else all_of(condition, chosen)
    return intern("ite", width, (condition, chosen, other))


def concat(*parts: Term) -> Term:
    """The lowest bits come first."""
    joined: list[Term] = []
    for part in (segment for whole in parts if whole.width for segment in segments(whole)):
        last = joined[-1] if joined else None
        if last and last.op == part.op == "const":
            joined[-1] = const(last.width + part.width, last.param | part.param << last.width)
        elif (
            last and last.op == part.op == "extract" and (last.args, last.param + last.width) == (part.args, part.param)
        ):
            joined[-1] = extract(last.args[0], last.param, last.width + part.width)
        else:
            joined.append(part)
    if len(joined) == 1:
        return joined[0]
    widths = tuple(part.width for part in joined)
    tabulated = any(part.op == "ite" for part in joined) and _tabulated("concat", sum(widths), tuple(joined), widths)
    return tabulated or intern("concat", sum(widths), tuple(joined), widths)


def segments(value: Term) -> Args:
    return value.args if value.op == "concat" else (value,)


def _as_table(value: Term) -> tuple[Term, Term, Term] | None:
    """A term that one flag decides, as that flag and the two constants."""
    if value.op == "ite" and value.args[1].op == value.args[2].op == "const":
        return value.args[0], value.args[1], value.args[2]
    if value.op == "concat" and len(value.args) <= 3:
        flags = [part for part in value.args if part.op != "const"]
        if len(flags) == 1 and flags[0].width == 1:
            on, off = (concat(*(bit if part is flags[0] else part for part in value.args)) for bit in (TRUE, FALSE))
            return (flags[0].args[0], off, on) if flags[0].op == "not" else (flags[0], on, off)
    return None


def _tabulated(op: str, width: int, args: Args, param: Any) -> Term | None:
    """An operation on terms that one flag decides is decided by that flag too."""
    flag, rows = None, []
    for arg in args:
        if arg.op == "const":
            rows.append((arg, arg))
        elif (table := _as_table(arg)) and flag in (None, table[0]):
            flag = table[0]
            rows.append(table[1:])
        else:
            return None
    on, off = zip(*rows, strict=True)
    return flag and ite(flag, build(op, width, on, param), build(op, width, off, param))


def _neutral(op: str, width: int) -> int:
    return {"mul": 1, "and": ones(width), "umin": ones(width), "smin": ones(width - 1), "smax": 1 << (width - 1)}.get(
        op, 0
    )


def _associative(op: str, width: int, args: Args, _: None) -> Term:
    if width == 1 and op in ("add", "mul"):
        return build("xor" if op == "add" else "and", 1, args)
    terms, neutral = [arg for arg in args if arg.op != "const"], _neutral(op, width)
    bits = neutral
    if len(terms) < len(args):
        bits = OPERATIONS[op]([arg.param for arg in args if arg.op == "const"], width, None) & ones(width)
        if bits == (0 if op == "mul" else neutral ^ ones(width)) and op not in ("add", "xor"):
            return const(width, bits)
    if op == "xor":
        terms = _without_pairs(terms)
    elif op not in ("add", "mul"):
        terms = list(dict.fromkeys(terms))
    if not terms or (len(terms) == 1 and bits == neutral):
        return terms[0] if terms else const(width, bits)
    operands = terms if bits == neutral else [*terms, const(width, bits)]
    if op in BITWISE and (simpler := _logic(op, operands) if width == 1 else _by_segments(op, operands)):
        return simpler
    if op == "add" and len(operands) == 2 and (simpler := _rejoined(*operands) or _rejoined(*operands[::-1])):
        return simpler
    return intern(op, width, tuple(sorted(operands, key=serial)))


def _rejoined(total: Term, half: Term) -> Term | None:
    """LLVM may add the two halves of a number to a total one after the other."""
    if total.op == "add" and len(total.args) == 2 and half.op == "concat":
        for rest, other in (total.args, total.args[::-1]):
            if not _possible_ones(half) & _possible_ones(other):
                return apply("add", rest, apply("or", half, other))
    return None


def _possible_ones(value: Term) -> int:
    parts = segments(value)
    masks = [part.param if part.op == "const" else ones(part.width) for part in parts]
    return OPERATIONS["concat"](masks, 0, [part.width for part in parts])


def _without_pairs(terms: list[Term]) -> list[Term]:
    if len(terms) == 2:
        for outer, inner in (terms, terms[::-1]):
            if inner.op == "xor" and len(inner.args) == 2 and outer in inner.args:
                return [arg for arg in inner.args if arg is not outer]
    odd: set[Term] = set()
    for term in terms:
        odd ^= {term}
    return list(odd)


def _logic(op: str, flags: list[Term]) -> Term | None:
    """Moves negations outwards, where they meet and cancel."""
    plain = [flag.args[0] if flag.op == "not" else flag for flag in flags if flag is not TRUE]
    negations = sum(flag.op == "not" or flag is TRUE for flag in flags)
    if not negations:
        return None
    if op == "xor":
        return not_(apply(op, *plain)) if negations % 2 else apply(op, *plain)
    if len(set(plain)) < len(plain):  # a flag and its negation
        return FALSE if op == "and" else TRUE
    return not_(apply("or" if op == "and" else "and", *plain)) if negations == len(flags) else None


def _by_segments(op: str, operands: list[Term]) -> Term | None:
    """A bitwise operation on joined words, or with a mask, works on each stretch apart."""
    width, last = operands[0].width, operands[-1]
    edges = {edge for term in operands if term.op == "concat" for edge in itertools.accumulate(term.param)}
    if last.op == "const" and op == "and" and len(operands) == 2:
        changes = (last.param ^ last.param << 1) & ones(width)
        if edges or changes.bit_count() <= 2:
            edges |= {width, *(at for at in range(width) if changes >> at & 1)}
    if not edges:
        return None
    stretches = itertools.pairwise(sorted({0, *edges}))
    return concat(*(apply(op, *(extract(term, low, high - low) for term in operands)) for low, high in stretches))


def _extract(_: str, width: int, args: Args, low: int) -> Term | None:
    (value,) = args
    if width == value.width:
        return value
    if value.op == "extract":
        return extract(value.args[0], value.param + low, width)
    if value.op == "sext" and low + width <= value.args[0].width:
        return extract(value.args[0], low, width)
    if value.op == "concat":
        parts, start = [], 0
        for part in value.args:
            first, end = max(low, start), min(low + width, start + part.width)
            if first < end:
                parts.append(extract(part, first - start, end - first))
            start += part.width
        return concat(*parts)
    if low == 0 and value.op == "add":  # LLVM takes a sum's low word before an operand's high word is added
        wholes = tuple(_with_high_bits(arg, width) for arg in value.args)
        if wholes != value.args:
            return extract(apply("add", *wholes), 0, width)
    # Bytes live in 16-bit registers, whose upper halves hold anything; and a parity is the low bit of a count.
    is_parity = width == 1 and value.op == "add" and all(arg.op in ("concat", "const") for arg in value.args)
    if low == 0 and (is_parity or (value.width, width) == (16, 8)):
        if value.op in BITWISE or value.op in ("add", "sub", "mul"):
            return apply(value.op, *(extract(arg, 0, width) for arg in value.args))
        if value.op == "ite":
            return ite(value.args[0], *(extract(arg, 0, width) for arg in value.args[1:]))
    return None


def _with_high_bits(value: Term, width: int) -> Term:
    """The number of which a value holds just the low `width` bits; else the value."""
    first = segments(value)[0]
    is_low_word = value.op == "concat" and (first.op, first.param, first.width) == ("extract", 0, width)
    return first.args[0] if is_low_word and first.args[0].width == value.width else value


def _shift(op: str, width: int, args: Args, _: None) -> Term | None:
    value, count = args
    if count.op != "const" or (op == "ashr" and count.param):
        return None
    by = min(count.param, width)
    if by == width:
        return const(width, 0)
    if op == "shl":
        return concat(const(by, 0), extract(value, 0, width - by))
    return concat(extract(value, by, width - by), const(by, 0))


def _equal(_: str, width: int, args: Args, __: None) -> Term | None:
    left, right = args if args[1].op == "const" else args[::-1]
    if left is right:
        return TRUE
    if left.width == 1:
        return not_(apply("xor", left, right))
    if right.op == "const" and _is_flags(left):
        starts = itertools.accumulate(left.param, initial=0)
        parts = zip(left.args, starts, strict=False)
        return all_of(*(compare("eq", part, extract(right, start, part.width)) for part, start in parts))
    return None


def _is_flags(value: Term) -> bool:
    return value.op == "concat" and all(part.width == 1 or part.op == "const" for part in value.args)


def _less(_: str, width: int, args: Args, __: None) -> Term | None:
    """LLVM spells a test of a ballot's upper bits as a comparison with a power of two."""
    left, right = args
    if right.op == "const" and right.param.bit_count() == 1 and _is_flags(left):
        low = right.param.bit_length() - 1
        return compare("eq", extract(left, low, left.width - low), const(left.width - low, 0))
    if left.op == "const" and (left.param + 1).bit_count() == 1 and left.param < ones(left.width) and _is_flags(right):
        return not_(compare("ult", right, const(left.width, left.param + 1)))
    return None


def _popcount(_: str, width: int, args: Args, __: None) -> Term | None:
    if not _is_flags(args[0]):
        return None
    counts = (const(width, part.param.bit_count()) if part.op == "const" else part for part in args[0].args)
    return apply("add", *(resize(count, width) for count in counts))


def _subtract(_: str, width: int, args: Args, __: None) -> Term | None:
    left, right = args
    if right.op == "const":
        return apply("add", left, const(width, -right.param))
    return const(width, 0) if left is right else None


def _sign_extend(_: str, width: int, args: Args, __: None) -> Term | None:
    top = segments(args[0])[-1]
    if args[0].width == 1:
        return ite(args[0], const(width, -1), const(width, 0))
    return resize(args[0], width) if top.op == "const" and not top.param >> (top.width - 1) else None


_RULES: dict[str, Callable[[str, int, Args, Any], Term | None]] = {
    **dict.fromkeys(ASSOCIATIVE, _associative),
    **dict.fromkeys(("shl", "lshr", "ashr"), _shift),
    "extract": _extract,
    "eq": _equal,
    "ult": _less,
    "popc": _popcount,
    "sub": _subtract,
    "sext": _sign_extend,
    "not": lambda op, width, args, param: args[0].args[0] if args[0].op == "not" else None,
}


def with_operands(term: Term, args: Args) -> Term:
    """The same operation on other operands, with no rule applied."""
    return intern(term.op, term.width, tuple(sorted(args, key=serial)) if term.op in _COMMUTATIVE else args, term.param)


def rebuild(terms: Sequence[Term], replaced: dict[Term, Term]) -> None:
    """Adds to `replaced` what each term of a cone becomes, once those already there are put in."""
    for term in terms:
        if term not in replaced:
            args = tuple([replaced[arg] for arg in term.args])
            replaced[term] = term if args == term.args else build(term.op, term.width, args, term.param)


def substitute(term: Term, replacements: dict[Term, Term]) -> Term:
    replaced = dict(replacements)
    rebuild(cone([term], replaced), replaced)
    return replaced[term]
