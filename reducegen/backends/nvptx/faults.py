"""Steers LLVM's PTX around faults of ptxas 13.0, which is also the driver's compiler.

This works on the text, since LLVM makes these patterns by itself out of any other spelling.
"""

from __future__ import annotations

import re
from collections import defaultdict

from reducegen.backends.nvptx.loops import may_overflow_if_unrolled

_BODY = re.compile(r"^\{$.*?^\}$", re.MULTILINE | re.DOTALL)
_COPY = re.compile(r"\t(?:mov\.b\d+|cvt\.[su]\d+\.[su]\d+)\s+(%\w+), (%\w+);")
_REGISTER = re.compile(r"%(rs|r|rd)\d+")
_REGISTER_BITS = {"rs": 16, "r": 32, "rd": 64}

_NARROW = re.compile(r"^\t(min|max|neg|abs)\.([su])16\s+(%\w+), ([^;]+);", re.MULTILINE)
_ABS = re.compile(r"^\tabs\.s(32|64)\s+(%\w+), (%\w+);", re.MULTILINE)
_STORE = re.compile(r"^\t(st\.\S*\.b(\d+)\s+\[[^\]]+\], )([^;]+);", re.MULTILINE)
_NEGATION = re.compile(r"^\tneg\.s32\s+(%\w+), (%\w+);", re.MULTILINE)
_FLAG = re.compile(r"^\tselp\.[bf](16|32)\s+(%\w+), (?:0[xf]0+)?([01]), (?:0[xf]0+)?(?!\3)[01], (%\w+);", re.MULTILINE)
_FLOAT_MIN = re.compile(r"^\tmin\.f(\d\d)\s+(%\w+), (\S+), (\S+);", re.MULTILINE)
_ABOVE_A_NEGATIVE = re.compile(r"^\tsetp\.g([te])\.f32\s+(%\w+), (%\w+), (0f[89A-F]\w{7}|0f0{8});", re.MULTILINE)


def avoid_ptxas_faults(ptx: str) -> str:
    return _BODY.sub(lambda found: _steered(found[0]), ptx)


def _steered(body: str) -> str:
    pragma = '.pragma "nounroll";\n' * may_overflow_if_unrolled(body)
    for respell in (_spell_out_negations, _hide_flags, _mirror_minima_with_one, _invert_tests_of_magnitudes):
        body = respell(body)
    return pragma + _STORE.sub(_narrowed_first, _ABS.sub(_abs_from_the_sign, _NARROW.sub(_widened, body)))


def _spell_out_negations(body: str) -> str:
    """ptxas loses the minus of `max(max(a, -b), c)` when it makes one instruction of it."""
    compared = _read_by(r"m(?:in|ax)\.s32", body)

    def spelt_out(found: re.Match[str]) -> str:
        result, source = found.groups()
        lines = [".reg .b32 %inverse;", f"not.b32 %inverse, {source};", f"add.s32 {result}, %inverse, 1;"]
        return _scoped(lines) if result in compared else found[0]

    return _NEGATION.sub(spelt_out, body)


def _hide_flags(body: str) -> str:
    """ptxas converts and negates a choice of 1 or 0 as an integer, even where it is a float or a float's bits."""
    as_floats = _read_by(r"(?:cvt|neg)\S*\.b?f\d\d\S*", body)

    def masked(found: re.Match[str]) -> str:
        bits, result, first, condition = found.groups()
        choice = f"selp.b{bits} %mask, {'-1, 0' if first == '1' else '0, -1'}, {condition};"
        lines = [f".reg .b{bits} %mask;", choice, f"and.b{bits} {result}, %mask, 1;"]
        return _scoped(lines) if result in as_floats else found[0]

    return _FLAG.sub(masked, body)


def _mirror_minima_with_one(body: str) -> str:
    """ptxas turns `max(min(x, 1), 0)` into a saturation, which gives 0 for NaN, and not 1."""
    ones = {"0f3F800000", "0d3FF0000000000000", *re.findall(r"\tmov\.b16\s+(%\w+), 0x3C00;", body)}

    def mirrored(found: re.Match[str]) -> str:
        bits, result, *sources = found.groups()
        lines = [f".reg .b{bits} %minus<3>;", *(f"neg.f{bits} %minus{at}, {x};" for at, x in enumerate(sources))]
        lines += [f"max.f{bits} %minus2, %minus0, %minus1;", f"neg.f{bits} {result}, %minus2;"]
        return found[0] if ones.isdisjoint(sources) else _scoped(lines)

    return _FLOAT_MIN.sub(mirrored, body)


def _invert_tests_of_magnitudes(body: str) -> str:
    """ptxas takes `abs(x) > -1` to be true, though x may be NaN."""
    magnitudes = set(re.findall(r"\t(?:abs|ex2)\S*\.f32\s+(%\w+),", body))

    def inverted(found: re.Match[str]) -> str:
        order, result, source, bound = found.groups()
        opposite = f"setp.{'leu' if order == 't' else 'ltu'}.f32 %fails, {source}, {bound};"
        lines = [".reg .pred %fails;", opposite, f"not.pred {result}, %fails;"]
        return _scoped(lines) if source in magnitudes else found[0]

    return _ABOVE_A_NEGATIVE.sub(inverted, body)


def _read_by(opcode: str, body: str) -> set[str]:
    """The registers whose values reach such an instruction, directly or through copies."""
    origins = defaultdict[str, list[str]](list)
    for result, source in _COPY.findall(body):
        origins[result].append(source)
    pending = [name for sources in re.findall(rf"\t{opcode}\s+%\w+, ([^;]+);", body) for name in sources.split(", ")]
    reached = set[str]()
    while pending:
        reached.add(name := pending.pop())
        pending += origins.pop(name, [])
    return reached


def _widened(found: re.Match[str]) -> str:
    """ptxas does not wrap a 16-bit `neg` before a comparison, and misreads `min` and `max` in a test for zero."""
    opcode, sign, result, sources = found.groups()
    lines, operands = [".reg .b32 %wide<2>;"], []
    for position, source in enumerate(sources.split(", ")):
        if source.startswith("%"):
            lines.append(f"cvt.{sign}32.{sign}16 %wide{position}, {source};")
            operands.append(f"%wide{position}")
        else:
            operands.append(source if sign == "s" else str(int(source) & 0xFFFF))
    lines += [f"{opcode}.{sign}32 %wide0, {', '.join(operands)};", f"cvt.u16.u32 {result}, %wide0;"]
    return _scoped(lines)


def _abs_from_the_sign(found: re.Match[str]) -> str:
    """ptxas takes `abs` to be positive, though that of the lowest integer is not."""
    bits, result, source = found.groups()
    lines = [f".reg .b{bits} %sign, %flipped;", f"shr.s{bits} %sign, {source}, {int(bits) - 1};"]
    return _scoped([*lines, f"xor.b{bits} %flipped, {source}, %sign;", f"sub.s{bits} {result}, %flipped, %sign;"])


def _narrowed_first(found: re.Match[str]) -> str:
    """A store of the low bits of a wider register: if that holds a float, ptxas converts its value."""
    store, bits, sources = found.groups()
    cuts: list[str] = []

    def narrowed(register: re.Match[str]) -> str:
        if (width := _REGISTER_BITS[register[1]]) == int(bits):
            return register[0]
        cuts.append(f"cvt.u{bits}.u{width} %low{len(cuts)}, {register[0]};")
        return f"%low{len(cuts) - 1}"

    sources = _REGISTER.sub(narrowed, sources)
    return _scoped([f".reg .b{bits} %low<{len(cuts)}>;", *cuts, f"{store}{sources};"]) if cuts else found[0]


def _scoped(lines: list[str]) -> str:
    return "\t{ " + " ".join(lines) + " }"
