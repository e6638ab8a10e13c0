"""Mutates .rk and PTX text. Whatever comes of it must be accepted, or refused with a clean error."""

from __future__ import annotations

import re
import zlib
from functools import cache
from pathlib import Path
from random import Random

from fuzz.programs import generate
from fuzz.trials import Outcome, failure
from reducegen import Error, pipeline
from reducegen.errors import Source
from reducegen.ir.monoids import OPERATORS
from reducegen.ir.types import F32
from reducegen.module import open_unit
from reducegen.proof.paths import prove_foreign
from reducegen.ptx import parse_ptx
from reducegen.targets import TARGETS

_ROOT = Path(__file__).parent.parent
_TOKEN = re.compile(r"[\w%$]+|\s+|.", re.DOTALL)
_CHARACTERS = "(){}[]<>,;:.=-+*/%&|^!~\"'\\#@_\0\t\r\n\x0c\x85\u2028\ufeff\xe9\u0663\xb2\U0001d465"
_FRAGMENTS = "/* */ // -> ::< << && () 0 1 -1 1025 65536 2147483648 18446744073709551616 1e999 0x 1.5 0f7F"
_ODD = [*_CHARACTERS, *_FRAGMENTS.split(), "9" * 5000]
_WORDS = {
    "rk": "let var const fn kernel if else for in while break continue return shared out inout import true inf nan "
    "bool i8 u64 f16 bf16 f64 range len block grid cluster subgroup thread_id strategy redux load store print "
    "bitcast saturate atomic_add exp pow lowest reduce reduce_argmax inclusive_scan barrier size x n",
    "ptx": "version target entry func visible reg param shared global pred b32 f32 v4 loc file section pragma align "
    "bra call ret redux shfl sync bar sm_52 sm_100a %r1 %tid _ alias extern",
}
# A token that is swapped for another of its family mostly leaves a program that the back ends get to see.
_FAMILIES = [
    family.split()
    for family in (
        "bool i8 u8 i16 u16 i32 u32 i64 u64 f8e4m3fn f8e5m2 f16 bf16 f32 f64",
        "0 1 2 3 5 7 31 32 33 63 64 127 255 256 1023 1024 65535 2147483647 4294967296",
        "+ - * / % & | ^",
        "min max nanmin nanmax pow copysign ceil_div",
        "abs exp log sqrt rsqrt tanh sin floor popcount",
        "subgroup block",
        "thread_id block_id block_dim grid_dim global_id",
        "break continue return",
        "let var",
        " ".join(f"{kind}_{op}" for kind in ("reduce", "reduce_all", "inclusive", "exclusive") for op in OPERATORS),
    )
]
_ARCHS = ("sm_52", "sm_80", "sm_90", "sm_100a", "gfx942", "gfx1201", "vulkan-32")


@cache
def _samples(language: str) -> list[str]:
    folders = ("examples", "reducegen/bench") if language == "rk" else ("tests/data",)
    paths = sorted(path for folder in folders for path in (_ROOT / folder).glob(f"*.{language}"))
    return [text for path in paths if "import " not in (text := path.read_text(encoding="utf-8"))]


def mutant(seed: int, language: str) -> str:
    random = Random(f"{seed} {language}")
    text = random.choice(_samples(language))
    if language == "rk" and random.random() < 0.4:
        text = generate(seed, "cpu", [TARGETS["sm_90"]]).trial().source
    tokens = _TOKEN.findall(re.sub(r"^\s*//.*\n", "", text, flags=re.MULTILINE))
    is_gentle = language == "rk" and random.random() < 0.5
    for _ in range(random.choice([1, 1, 1, 2, 3, 8])):
        if is_gentle:
            _swap(random, tokens)
        else:
            _mutate(random, tokens, _WORDS[language].split())
    return "".join(tokens)


def _swap(random: Random, tokens: list[str]) -> None:
    at, family = random.choice([(at, f) for at, token in enumerate(tokens) for f in _FAMILIES if token in f])
    tokens[at] = random.choice(family)


def _mutate(random: Random, tokens: list[str], vocabulary: list[str]) -> None:
    """Half of the changes keep the syntax, so that they reach what comes after the parser."""
    words = [at for at, token in enumerate(tokens) if token[-1].isalnum()]
    if not words:
        return
    word, at, other = random.choice(words), random.randrange(len(tokens)), random.randrange(len(tokens))
    alike = tokens[random.choice(words)]
    match random.randrange(12):
        case 0 | 1 | 2:
            tokens[word] = alike
        case 3 | 4:
            tokens[word] = random.choice(vocabulary)
        case 5:
            forms = ["({0}, {1})", "[{0}, {1}]", "{0}({1})", "{0}[{1}]", "{0}.0", "{0} + {1}", "-{0}", "{0}<{1}>({0})"]
            tokens[word] = random.choice(forms).format(tokens[word], alike)
        case 6:
            tokens[word] = random.choice(_ODD)
        case 7:
            tokens.insert(at, random.choice(_ODD))
        case 8:
            del tokens[at : at + random.choice([1, 1, 1, 2, 5, len(tokens)])]
        case 9:
            tokens[at:at] = tokens[other : other + random.choice([1, 3, 20])] * random.choice([1, 1, 1, 300])
        case _:
            lines = "".join(tokens).splitlines(keepends=True)
            moved = lines.pop(at % len(lines))
            lines[other % (len(lines) + 1) : 0] = [moved] * random.randrange(3)
            tokens[:] = _TOKEN.findall("".join(lines))


def _compile(text: str) -> None:
    """The first kernel's heading picks the target, which so stays the same as the body is shrunk."""
    heading = text.partition("kernel ")[2].partition(")")[0]
    unit = open_unit(text, _ARCHS[zlib.crc32(heading.encode()) % len(_ARCHS)], "cpu")
    required = {name for signature in unit.signatures.values() for name in signature.required}
    unit.params = {name: 128 if f"const {name}" in text else F32 for name in required}
    pipeline.emit(None, unit.kernels())


def attempt_text(text: str, language: str) -> Outcome:
    try:
        try:
            if language == "ptx":
                module = parse_ptx(Source("mutant.ptx", text))
                prove_foreign(module, module.target, None)
            else:
                _compile(text)
        except Error as error:
            if "internal" not in error.message:
                return Outcome("refused", str(error))
            raise
    except Exception as error:
        return failure(language, error)
    return Outcome("accepted")
