"""The instructions that work inside one thread. One with a modifier that is not named here has no meaning."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial

from reducegen.ir.types import BOOL, F32, SCALARS, U32, Scalar
from reducegen.proof.logic import numbers
from reducegen.proof.logic.build import all_of, any_of, apply, build, concat, extract, is_nan, ite, not_, resize
from reducegen.proof.logic.concrete import APPROXIMATED
from reducegen.proof.logic.terms import Term, const

TYPES = {
    "pred": BOOL,
    **{name: SCALARS[name] for name in ("f16", "bf16", "f32", "f64")},
    **{f"{kind}{bits}": SCALARS[f"{ours}{bits}"] for kind, ours in ("bu", "uu", "si") for bits in (8, 16, 32, 64)},
}


@dataclass(frozen=True, slots=True)
class Meaning:
    sources: tuple[Scalar, ...]
    result: Scalar
    function: Callable[..., Term | None]  # None for operands that the model does not cover


@cache
def meaning(opcode: str, modifiers: tuple[str, ...], fast_math: bool) -> Meaning | None:
    types = [TYPES[name] for name in modifiers if name in TYPES]
    flags = ".".join(name for name in modifiers if name not in TYPES)
    if opcode == "cvt" and len(types) == 2:
        return _conversion(flags, *types)
    if len(types) != 1:
        return None
    (type,) = types
    name = f"{opcode}.{flags}" if flags else opcode
    if name == "mov":
        return Meaning((type,), type, lambda value: value)
    if name == "selp":
        return Meaning((type, type, BOOL), type, lambda chosen, other, condition: ite(condition, chosen, other))
    if type.is_half:
        return _through_f32(opcode, flags, type, fast_math)
    if opcode == "setp":
        return _comparison(flags, type)
    return _float(name, type, fast_math) if type.is_float else _integer(name, type)


def _integer(name: str, type: Scalar) -> Meaning | None:
    bits, sign = type.bits, "s" if type.is_signed else "u"
    wide = SCALARS.get(f"{type.name[0]}{2 * bits}")

    def product(left: Term, right: Term) -> Term:
        return apply("mul", *(resize(factor, 2 * bits, type.is_signed) for factor in (left, right)))

    binary: dict[str, Callable[..., Term]] = {
        **{op: partial(apply, op) for op in ("add", "sub", "and", "or", "xor")},
        **{op: partial(apply, sign + op) for op in ("min", "max")},
        "mul.lo": partial(apply, "mul"),
        "mul.hi": lambda left, right: extract(product(left, right), bits, bits),
        "div": partial(numbers.divide, type=type),
        "rem": partial(numbers.remainder, type=type),
    }
    if name in binary:
        return Meaning((type, type), type, binary[name])
    match name:
        case "not":
            return Meaning((type,), type, lambda value: apply("xor", value, const(bits, -1)))
        case "neg" | "abs":
            return Meaning((type,), type, partial(numbers.negate if name == "neg" else numbers.absolute, type=type))
        case "popc" | "clz":
            return Meaning((type,), U32, lambda value: build(name, 32, (value,)))
        case "shl" | "shr":
            op = name if name == "shl" else "ashr" if type.is_signed else "lshr"
            return Meaning((type, U32), type, partial(_shift, op))
        case "mad.lo":
            return Meaning((type,) * 3, type, lambda a, b, c: apply("add", apply("mul", a, b), c))
        case "mul.wide" if wide:
            return Meaning((type, type), wide, product)
        case "mad.wide" if wide:
            return Meaning((type, type, wide), wide, lambda a, b, c: apply("add", product(a, b), c))
        case "bfe":
            return Meaning((type, U32, U32), type, partial(_field, type.is_signed))
        case "bfi":
            return Meaning((type, type, U32, U32), type, _insert_field)
        case "prmt":
            return Meaning((type,) * 3, type, _permute_bytes)
        case "shf.l.wrap" | "shf.r.wrap" | "shf.l.clamp" | "shf.r.clamp":
            return Meaning((type, type, U32), type, partial(_funnel_shift, ".l." in name, "wrap" in name))
    return None


def _shift(op: str, value: Term, count: Term) -> Term:
    clamped = apply("umin", count, const(32, value.width)) if value.width < 32 else count
    return apply(op, value, resize(clamped, value.width))


def _inside(width: int, start: Term, length: Term) -> bool:
    return start.op == length.op == "const" and length.param > 0 and start.param + length.param <= width


def _field(is_signed: bool, value: Term, start: Term, length: Term) -> Term | None:
    if not _inside(value.width, start, length):
        return None
    return resize(extract(value, start.param, length.param), value.width, is_signed)


def _insert_field(field: Term, value: Term, start: Term, length: Term) -> Term | None:
    if not _inside(value.width, start, length):
        return None
    stretches = (value, 0, start.param), (field, 0, length.param), (value, start.param + length.param, value.width)
    return concat(*(extract(source, low, high - low) for source, low, high in stretches if low < high))


def _permute_bytes(low: Term, high: Term, selector: Term) -> Term | None:
    if selector.op != "const":
        return None
    both, picks = concat(low, high), [selector.param >> 4 * at & 15 for at in range(4)]
    return concat(
        *(resize(extract(both, 8 * (p - 8) + 7, 1), 8, True) if p > 7 else extract(both, 8 * p, 8) for p in picks)
    )


def _funnel_shift(is_left: bool, wraps: bool, low: Term, high: Term, count: Term) -> Term:
    count = apply("and", count, const(32, 31)) if wraps else apply("umin", count, const(32, 32))
    return extract(_shift("shl" if is_left else "lshr", concat(low, high), count), 32 * is_left, 32)


def _float(name: str, type: Scalar, fast_math: bool) -> Meaning | None:
    if fast_math and name in ("add", "sub", "mul"):  # with no rounding mode, ptxas may fuse them
        name += ".rn"
    binary = {"add.rn": numbers.add, "sub.rn": numbers.subtract, "mul.rn": numbers.multiply, "div.rn": numbers.divide}
    if name in binary:
        return Meaning((type, type), type, partial(binary[name], type=type))
    match name:
        case "min" | "max" | "min.NaN" | "max.NaN":
            return Meaning((type, type), type, partial(apply, ("f" if "NaN" in name else "fnan") + name[:3]))
        case "neg" | "abs":
            return Meaning((type,), type, partial(numbers.negate if name == "neg" else numbers.absolute, type=type))
        case "fma.rn":
            return Meaning((type,) * 3, type, partial(numbers.fused_multiply_add, fast_math=fast_math))
        case "sqrt.rn":
            return Meaning((type,), type, partial(apply, "fsqrt"))
        case _ if name.endswith(".approx.ftz") and type is F32 and (function := name.split(".")[0]) in APPROXIMATED:
            return Meaning((type,), type, lambda value: build("approximate", 32, (value,), function))
        case "rcp.rn":
            return Meaning((type,), type, lambda value: numbers.divide(const(type.bits, type.encode(1)), value, type))
    return None


def _through_f32(opcode: str, flags: str, type: Scalar, fast_math: bool) -> Meaning | None:
    """f32 has over twice the precision of f16 and bf16, so rounding twice gives what rounding once does."""
    is_exact = opcode in ("add", "sub", "mul", "min", "max", "setp")
    wide = meaning(opcode, (*filter(None, flags.split(".")), "f32"), fast_math) if is_exact else None
    if wide is None:
        return None

    def function(*values: Term) -> Term | None:
        result = wide.function(*(numbers.convert(value, type, F32) for value in values))
        return numbers.convert(result, F32, type) if result and wide.result is F32 else result

    return Meaning((type, type), type if wide.result is F32 else BOOL, function)


def _comparison(test: str, type: Scalar) -> Meaning | None:
    def unordered(left: Term, right: Term) -> Term:
        return any_of(is_nan(left, type), is_nan(right, type))

    tests: dict[str, Callable[[Term, Term], Term]] = {
        "eq": lambda a, b: numbers.equal(a, b, type),
        "ne": lambda a, b: not_(numbers.equal(a, b, type)),
        "lt": lambda a, b: numbers.less(a, b, type),
        "le": lambda a, b: numbers.at_most(a, b, type),
        "gt": lambda a, b: numbers.less(b, a, type),
        "ge": lambda a, b: numbers.at_most(b, a, type),
    }
    if type.is_float:
        tests["ne"] = lambda a, b: all_of(not_(numbers.equal(a, b, type)), not_(unordered(a, b)))
        tests["nan"] = unordered
        opposites = {"equ": "ne", "neu": "eq", "ltu": "ge", "leu": "gt", "gtu": "le", "geu": "lt", "num": "nan"}
        if test in opposites:
            return Meaning((type, type), BOOL, lambda a, b: not_(tests[opposites[test]](a, b)))
    elif not type.is_signed:
        test = {"lo": "lt", "ls": "le", "hi": "gt", "hs": "ge"}.get(test, test)
    return Meaning((type, type), BOOL, tests[test]) if test in tests else None


def _conversion(rounding: str, result: Scalar, source: Scalar) -> Meaning | None:
    if source is result and source.is_float and not source.is_half and rounding in ("rni", "rzi", "rmi", "rpi"):
        return Meaning((source,), result, lambda value: build("fround", value.width, (value,), rounding))
    if source.is_float and not result.is_float:
        # A NaN gives 0 only from f32 to at most 32 bits.
        is_modelled = rounding == "rzi" and source is F32 and result.bits == 32
    else:
        is_exact = not result.is_float or (source.is_float and source.bits < result.bits)
        is_modelled = rounding == ("" if is_exact else "rn")
    return Meaning((source,), result, partial(numbers.convert, source=source, result=result)) if is_modelled else None
