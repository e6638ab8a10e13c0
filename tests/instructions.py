"""A PTX kernel that applies the scalar instructions of the proofs' model to hard operands, and the model's answers."""

import re
from random import Random

import numpy as np

from reducegen.proof.logic import samples
from reducegen.proof.logic.concrete import is_nan, ones
from reducegen.proof.logic.terms import cone, const, evaluate, variable
from reducegen.proof.model.scalars import meaning

_WIDTHS = (16, 32, 64)
_THREADS = 256


def _spelt(pattern):
    """Expands braces, as a shell does."""
    match = re.search(r"\{(.*?)}", pattern)
    if not match:
        return [pattern]
    return [text for each in match[1].split(",") for text in _spelt(pattern.replace(match[0], each, 1))]


# Any numbers after a name are its last operands, for those that are modelled only with constants.
_PATTERNS = (
    "{add,sub,min,max,mul.lo,mul.hi,mad.lo,div,rem,shr}.{s,u}{16,32,64}",
    "{mul,mad}.wide.{s,u}{16,32}",
    "{and,or,xor,not,shl,selp}.b{16,32,64}",
    "{and,or,xor,not}.pred",
    "{neg,abs}.{s16,s32,s64,f32,f64}",
    "{popc,clz}.b{32,64}",
    "bfe.{s,u}{32,64} {0 8,5 11,31 1}",
    "bfi.b{32,64} {0 8,5 11}",
    "prmt.b32 {0x5410,0x7632,0x8a3f}",
    "shf.{l,r}.{wrap,clamp}.b32",
    "setp.{eq,ne,lt,le,gt,ge}.{s16,u16,s32,u32,s64,u64,f16,f32,f64}",
    "setp.{lo,ls,hi,hs}.u32",
    "setp.{equ,neu,ltu,leu,gtu,geu,num,nan}.{f32,f64}",
    "{add,sub,mul}.rn.{f16,f32,f64}",
    "{div,fma,sqrt,rcp}.rn.{f32,f64}",
    "{min,max}.{f16,bf16,f32,f64}",
    "{min,max}.NaN.{f16,bf16,f32}",
    "cvt.{s16,u32,s64}.{s16,u16,s32,u32,s64,u64}",
    "cvt.{rni,rzi,rmi,rpi}.{f32.f32,f64.f64}",
    "cvt.rzi.{s32,u32}.f32",
    "cvt.{f32.f16,f64.f16,f32.bf16,f64.f32}",
    "cvt.rn.{f16.f32,bf16.f32,f16.f64,f32.f64}",
    "cvt.rn.{f16,f32,f64}.{s16,u16,s32,u32,s64,u64}",
)
INSTRUCTIONS = [text for pattern in _PATTERNS for text in _spelt(pattern)]


def _read(text):
    """Its name, its meaning, the widths of its register operands, and its constants."""
    name, *constants = text.split()
    opcode, *modifiers = name.split(".")
    known = meaning(opcode, tuple(modifiers), False)
    return name, known, [type.bits for type in known.sources[: len(known.sources) - len(constants)]], constants


def operands():
    """For each thread, three of each width. A flag is the low bit of a 16-bit one."""
    random, rows = Random(0), []
    for thread in range(_THREADS):
        rows.append([])
        for width in _WIDTHS:
            pool = (samples.pool(random, width), samples.edges(width), range(70), None)[thread % 4]
            rows[-1].append([random.choice(pool) if pool else random.getrandbits(width) for _ in range(3)])
    return np.array(rows, np.uint64)


def kernel():
    lines = [f".reg .b{width} %w{width}_<4>;" for width in _WIDTHS]
    lines += [".reg .pred %w1_<4>;", ".reg .b32 %block, %thread;", ".reg .b64 %from, %to, %wide;"]
    lines += ["mov.u32 %block, %ctaid.x;", "mov.u32 %thread, %tid.x;", "mad.lo.u32 %thread, %block, 32, %thread;"]
    for pointer, parameter, count in (("%from", "x", 3 * len(_WIDTHS)), ("%to", "y", len(INSTRUCTIONS))):
        lines += [
            f"ld.param.u64 {pointer}, [{parameter}];",
            f"mad.wide.u32 {pointer}, %thread, {8 * count}, {pointer};",
        ]
    for at in range(3):
        lines += [f"ld.b{width} %w{width}_{at}, [%from+{8 * (3 * row + at)}];" for row, width in enumerate(_WIDTHS)]
        lines += [f"and.b16 %w16_3, %w16_{at}, 1;", f"setp.ne.b16 %w1_{at}, %w16_3, 0;"]
    for number, (name, known, widths, constants) in enumerate(map(_read, INSTRUCTIONS)):
        bits, sources = known.result.bits, [f"%w{width}_{at}" for at, width in enumerate(widths)]
        lines.append(f"{name} {', '.join([f'%w{bits}_3', *sources, *constants])};")
        lines.append("selp.b64 %wide, 1, 0, %w1_3;" if bits == 1 else f"cvt.u64.u{bits} %wide, %w{bits}_3;")
        lines.append(f"st.b64 [%to+{8 * number}], %wide;")
    head = (
        ".version 7.8\n.target sm_80\n.address_size 64\n.visible .entry k(.param .u64 x, .param .u64 y, .param .u64 n)"
    )
    return "\n".join([head, "{", *lines, "ret;", "}", ""])


def _taken(row, widths):
    return [int(row[_WIDTHS.index(max(width, 16)), at]) & ones(width) for at, width in enumerate(widths)]


def by_model(operands):
    """By the thread and the instruction. An integer division that PTX leaves open is masked."""
    results = np.ma.zeros((len(operands), len(INSTRUCTIONS)), np.uint64)
    bits, is_open = results.data, np.zeros(results.shape, bool)
    for number, (name, known, widths, constants) in enumerate(map(_read, INSTRUCTIONS)):
        sources = [variable(width, at) for at, width in enumerate(widths)]
        result = known.function(*sources, *(const(32, int(text, 0)) for text in constants))
        terms, divides = cone([result]), name.startswith(("div", "rem")) and known.result.is_integer
        for thread, row in enumerate(operands):
            given = _taken(row, widths)
            bits[thread, number] = evaluate(terms, dict(zip(sources, given, strict=True)).get)[result]
            is_open[thread, number] = divides and (not given[1] or given == [1 << widths[0] - 1, ones(widths[0])])
    return np.ma.array(bits, mask=is_open)


def differences(operands, actual, modelled):
    """The first for each instruction. A NaN's payload is free."""
    for number, (_, known, widths, _) in enumerate(map(_read, INSTRUCTIONS)):
        for thread in np.flatnonzero(np.ma.filled(modelled[:, number] != actual[:, number], False)):
            got, wanted = int(actual[thread, number]), int(modelled[thread, number])
            if not (known.result.is_float and is_nan(got, known.result) and is_nan(wanted, known.result)):
                given = ", ".join(map(hex, _taken(operands[thread], widths)))
                yield f"{INSTRUCTIONS[number]} of {given} is {got:#x}, and the model says {wanted:#x}"
                break
