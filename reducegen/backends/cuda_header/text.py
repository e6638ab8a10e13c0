"""What every header shares: its frame, its names, and code that differs between floors."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path

from reducegen.errors import CompileError, Span

Arms = Sequence[tuple[str, Sequence[str]]]  # a preprocessor's condition and the lines under it, the newest floor first

_KEYWORDS = """
    alignas alignof and and_eq asm auto bitand bitor bool break case catch char char8_t char16_t char32_t class compl
    concept const consteval constexpr constinit const_cast continue co_await co_return co_yield decltype default
    delete do double dynamic_cast else enum explicit export extern false float for friend goto if inline int long
    mutable namespace new noexcept not not_eq nullptr operator or or_eq private protected public register
    reinterpret_cast requires return short signed sizeof static static_assert static_cast struct switch template this
    thread_local throw true try typedef typeid typename typeof union unsigned using virtual void volatile wchar_t
    while xor xor_eq main reducegen std threadIdx blockIdx blockDim gridDim warpSize dim3 errno linux unix stdin
    stdout stderr
"""
_RESERVED = re.compile(rf"{'|'.join(_KEYWORDS.split())}|\w*__\w*|_[A-Z]\w*|REDUCEGEN_\w*")
# Also what the code inside a function needs, and what may be a macro.
_TAKEN = re.compile(
    r"v\d+|(shared|scratch|workspace|launch|reducegen)\w*|rg|stream|unused|(atomic|cuda)[A-Z]\w*|[A-Z][A-Z0-9_]+|\w*_"
)

_HEAD = """\
#ifndef __CUDACC_RTC__
#include <bitset>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <cuda_runtime.h>
extern "C" __device__ void __assertfail(const char*, const char*, unsigned, const char*, size_t);
#endif
struct __half;
struct __nv_bfloat16;
struct __nv_fp8_e4m3;
struct __nv_fp8_e5m2;
#define REDUCEGEN_DEVICE __device__ __forceinline__
#define REDUCEGEN_BOTH __host__ __device__ __forceinline__
"""


def digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:8]


@cache
def piece(name: str) -> str:
    return Path(__file__).with_name(f"{name}.cuh").read_text(encoding="utf-8")


@cache
def version() -> str:
    """The prelude's namespace. Headers of different releases each get their own."""
    return "v" + digest("".join(map(piece, ("prelude", "memory", "cluster"))))


def alias() -> str:
    return f"namespace rg = ::reducegen::{version()}::detail;"


def in_namespace(name: str, text: str, head: str = "") -> str:
    """Once, however many headers have it."""
    guard, body = f"REDUCEGEN_{version()}_{name}".upper(), text.replace("reducegen_here", version()).rstrip()
    opening, closing = f"namespace reducegen {{ inline namespace {version()} {{", "} }  // namespace reducegen"
    return f"#ifndef {guard}\n#define {guard}\n{head}{opening}\n{body}\n{closing}\n#endif\n"


def tuple_of(count: int) -> str:
    parts = [f"T{at}" for at in range(count)]
    members = " ".join(f"{part} _{at};" for at, part in enumerate(parts))
    head = f"template <{', '.join(f'class {part}' for part in parts)}>"
    return in_namespace(f"tuple{count}", f"{head} struct tuple<{', '.join(parts)}> {{ {members} }};")


# A source may compare to no purpose, as generic code does, and that is no fault of the header's user.
_QUIET = """\
#ifdef __NVCC_DIAG_PRAGMA_SUPPORT__
#pragma nv_diagnostic push
#pragma nv_diag_suppress {numbers}
#endif
{body}
#ifdef __NVCC_DIAG_PRAGMA_SUPPORT__
#pragma nv_diagnostic pop
#endif
"""
_POINTLESS = "186, 514"  # comparisons of unsigned integers


def framed(comment: Sequence[str], declarations: Sequence[str], tuples: Iterable[int] = ()) -> str:
    """A whole header, with the parts of the prelude that the declarations use."""
    body = "\n".join(declarations)
    needs = {"memory": r"rg::(atomic_|exact_atomic|as_bits)", "cluster": r"rg::cluster_"}
    pieces = [in_namespace(name, piece(name)) for name, pattern in needs.items() if re.search(pattern, body)]
    parts = [in_namespace("prelude", piece("prelude"), _HEAD), *pieces, *map(tuple_of, sorted(set(tuples)))]
    parts.append(_QUIET.format(numbers=_POINTLESS, body=body))
    guard = f"REDUCEGEN_HEADER_{digest(body)}".upper()
    return "\n".join(
        [*(f"// {line}".rstrip() for line in comment), f"#ifndef {guard}", f"#define {guard}", "", *parts, "#endif\n"]
    )


def indented(lines: Iterable[str]) -> list[str]:
    return [line if line.startswith("#") else f"  {line}" for line in lines]


def by_floor(arms: Arms) -> list[str]:
    """The last arm's condition is not asked. Each condition holds on newer floors too, so equal neighbours merge."""
    kept = [
        arm for arm, older in zip(arms, [*arms[1:], None], strict=True) if not older or list(arm[1]) != list(older[1])
    ]
    if len(kept) == 1:
        return list(kept[0][1])
    heads = [f"#{'el' * bool(at)}if {condition}" for at, (condition, _) in enumerate(kept[:-1])] + ["#else"]
    return [*(line for head, (_, lines) in zip(heads, kept, strict=True) for line in (head, *lines)), "#endif"]


def public_name(name: str, span: Span) -> str:
    if _RESERVED.fullmatch(name):
        raise CompileError(f"`{name}` cannot be exported, since C++ or CUDA keeps that name", span, hint="rename it")
    return name


def local_name(name: str) -> str:
    """A parameter's, changed where it could meet another."""
    return (
        f"arg_{name}{'x' * name.endswith('_')}"
        if name.startswith("arg_") or _RESERVED.fullmatch(name) or _TAKEN.fullmatch(name)
        else name
    )
