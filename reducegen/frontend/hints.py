"""What to say of a name that nothing defines: our spelling of a name from CUDA or Triton, or else the nearest name."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection

from reducegen.errors import CompileError, Span, suggestion

Replacement = str | Callable[[re.Match[str]], str]

# Each of these is replaced wherever it stands in a name, until the name is one of ours.
_SPELLINGS: dict[str, Replacement] = {
    "threadIdx": "thread_id",
    "blockIdx": "block_id",
    "blockDim": "block_dim",
    "gridDim": "grid_dim",
    r"^(warp|wave)\b|^tile(?=\.)": "subgroup",
    r"^(math|np|tl)\.": "",
    r"^__(exp|log|log2|sin|cos)f$": r"fast_\1",
    r"^f(min|max)f?$": r"nan\1",
    r"^fabsf?$": "abs",
    r"^(\w{3,})f$": r"\1",
    r"^(?:__nv_)?(b?f)loat(\d+)$": r"\1\2",
    r"^(?:u|(i))(?:int|nt)(\d+)(_t)?$": lambda found: f"{found[1] or 'u'}{found[2]}",
    r"\bshfl": "shuffle",
    r"\.(reduce_)?(sum|prod|max|min|argmax|argmin)$": r".reduce_\2",
    r"_sum$": "_add",
    r"_prod$": "_mul",
    r"\.all_?reduce": ".reduce_all",
    r"\.(cumsum|scan)$": ".inclusive_add",
}
_FOREIGN_NAMES: dict[str, Replacement] = {
    r"warpSize|WARP_SIZE": "subgroup.size",
    r"lane(_?[iI]d)?|subgroup\.(thread_rank|lane_id)": "subgroup.lane",
    r"warp_?[iI]d": "subgroup.id",
    r"__syncthreads|block\.sync(threads)?|barrier|cuda\.syncthreads": "block.barrier()",
    r"__shfl(_sync)?": "subgroup.shuffle(v, lane)",
    r"__shfl_xor(_sync)?": "subgroup.shuffle_xor(v, mask)",
    r"__shfl_(down|up)(_sync)?": r"subgroup.shuffle_\1(v, delta)",
    r"__(ballot|any|all)(_sync)?": r"subgroup.\1(flag)",
    r"__match_any(_sync)?": "subgroup.match_any(v)",
    r"__reduce_(\w+)_sync": r"subgroup.reduce_all_\1(v)",
    r"__popc(ll)?": "popcount",
    r"__clz(ll)?": "leading_zeros",
    r"__fdividef": "fast_div",
    r"__u?int_as_float": "bitcast(x, f32)",
    r"__float_as_u?int": "bitcast(x, u32)",
    r"__half2float": "f32(x)",
    r"__float2half(_rn)?": "f16(x)",
    r"atomic(Add|Min|Max|And|Or|Xor)": lambda found: f"atomic_{found[1].lower()}(x[i], v)",
    r"__threadfence": "fence(scope=grid)",
    r"__threadfence_block": "fence(scope=block)",
    r"atomicExch": "atomic_exchange(x[i], v)",
    r"atomicCAS": "atomic_cas(x[i], expected, v)",
    r"printf|println|(tl\.)?device_print": 'print("label", value)',
    r"(tl\.)?(static|device)_assert": "assert(condition)",
    r"(tl\.)?program_id": "block_id.x",
    r"tl\.(max|min)": r"block.reduce_all_\1(v)",
    r"tl\.sum": "block.reduce_all_add(v)",
    r"(tl\.|triton\.)?cdiv": "ceil_div",
    r"(np\.)?(sum|prod)": lambda found: f"thread.reduce_{'add' if found[2] == 'sum' else 'mul'}(v)",
    r"select": "where(mask, a, b)",
    r"(np\.|tl\.)?(max|min)imum": r"\2(a, b)",
    r"(np\.)?clip": "clamp(x, low, high)",
    r"(np\.)?(rint|nearbyint)f?": "round",
    r"ln": "log",
    r"atomic(Sub|_sub)": "atomic_add(x[i], -v)",
    r"sizeof": "size_of",
    r"INFINITY": "inf",
    r"NAN": "nan",
    r"True": "true",
    r"False": "false",
    r"INT_MAX": "highest(i32)",
    r"INT_MIN": "lowest(i32)",
    r"char": "i8",
    r"short": "i16",
    r"int": "i32",
    r"unsigned|uint": "u32",
    r"long|size_t|usize": "i64",
    r"(__)?half": "f16",
    r"float": "f32",
    r"double": "f64",
}
_ABSENT = {
    r"__syncwarp|subgroup\.(sync|barrier)": "collectives need no barrier; for memory, use `block.barrier()`",
    r"grid\.(sync|barrier)": "a grid has no barrier; use `grid.reduce_add`, or two kernels",
    r"(a(rc)?(sin|cos|tan)h?|a(rc)?tan2|sinh|cosh|erfc|erfinv|exp10|logb|cbrt|hypot|sign|sigmoid|fmod|[lt]gamma)f?": (
        "that function is not built in; write it as a `fn`, from those that are"
    ),
    r"FLT_MAX|DBL_MAX": "as the identity of `min` or `max`, write `inf` or `-inf`",
    r"__ldg": "write `x[i]`: a read-only array is loaded that way by itself",
}


def unknown_name(name: str, span: Span, known: Collection[str], member: str | None = None) -> CompileError:
    """`member` is what follows the name's dot, if anything does."""
    spellings = [f"{name}.{member}", name] if member else [name]
    hint = next(filter(None, (_translation(spelling, known) for spelling in spellings)), None)
    return CompileError(f"unknown name `{name}`", span, hint=hint or _nearest(name, known))


def _nearest(name: str, known: Collection[str]) -> str | None:
    """A member that exists elsewhere is no slip: `grid.reduce_all_add` does not mean `grid.reduce_add`."""
    base, _, member = name.rpartition(".")
    owners = sorted(other.partition(".")[0] for other in known if base and other.endswith(f".{member}"))
    if owners:
        return f"`{member}` belongs to " + ", ".join(f"`{owner}`" for owner in owners)
    return suggestion(name, [other for other in known if other.rpartition(".")[0] == base])


def _translation(name: str, known: Collection[str]) -> str | None:
    for pattern, ours in _FOREIGN_NAMES.items():
        if found := re.fullmatch(pattern, name):
            return f"here that is spelled `{found.expand(ours) if isinstance(ours, str) else ours(found)}`"
    for pattern, ours in _SPELLINGS.items():
        if (name := re.sub(pattern, ours, name)) in known:
            return f"here that is spelled `{name}`"
    return next((advice for pattern, advice in _ABSENT.items() if re.fullmatch(pattern, name)), None)
