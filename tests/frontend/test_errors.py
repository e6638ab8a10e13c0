"""Errors that teach: several in one run, near names, and spellings from CUDA, Triton, Rust and Python."""

import pytest

import reducegen
from reducegen import CompileError, limits
from reducegen.frontend.hints import _FOREIGN_NAMES
from reducegen.frontend.names import GLOBALS, MEMBERS
from support import cli


def kernel(*lines, before=""):
    """The first of `lines` is line 2."""
    heading = "kernel k(x: f32[n], y: out f32[n]) grid(1) block(32) { let i = thread_id.x; let v = x[i];"
    return "\n".join([before + heading, *lines, "}"])


def errors_of(source):
    with pytest.raises(CompileError) as raised:
        reducegen.compile(source, "sm_80", device="cpu")
    return [raised.value, *raised.value.others]


def lines_of(source):
    return [error.span.line for error in errors_of(source)]


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        (["y[i] = nope;", "y[i] = v;", "x[i] = v;", "break;"], [2, 4, 5]),
        (["let a = ;", "y[i] = v;", "if v > 0 {", "y[i] = (v;", "}", "let b = 1 +;"], [2, 5, 7]),
        (["let a = 1f;", "let b = 007;"], [2, 3]),
        (["if nope {", "x[i] = v;", "} else {", "v = 1;", "}"], [2, 3, 5]),
        (["let a = nope;", "let b = a + 1;", "y[i] = b;"], [2]),
        (["var r: f32[8];", "for j in range(8) {", "r[j] = v;", "y[j] = nope;", "}"], [5]),
    ],
    ids=["types", "syntax", "numbers", "under a wrong condition", "no follow-on errors", "once when unrolled"],
)
def test_one_run_reports_each_mistake_once(lines, expected):
    assert lines_of(kernel(*lines)) == expected


def test_errors_of_functions_and_of_every_kernel_come_together_in_order():
    source = """kernel a(y: out f32[1]) grid(1) block(1) { y[0] = one; }
        fn unused(v: f32) -> f32 { return two; }
        kernel b(y: out f32[1]) grid(1) block(1) { y[0] = three; }"""
    assert [error.message for error in errors_of(source)] == [f"unknown name `{n}`" for n in ("one", "two", "three")]


def test_an_error_in_a_generic_function_shows_the_call():
    (error,) = errors_of(kernel("y[i] = half_of(v);", before="fn half_of<T>(a: T) -> T { return a >> 1; }"))
    assert error.span.line == 1
    assert [(note, span.line) for note, span in error.notes] == [("in this call of `half_of`", 2)]


def test_a_flood_of_errors_is_cut_short():
    *shown, last = errors_of(kernel(*[f"y[i] = nope{at};" for at in range(100)]))
    assert [error.span.line for error in shown] == list(range(2, 2 + limits.ERRORS))
    assert last.message == f"stopped after {limits.ERRORS} errors"


def test_the_command_prints_each_error_with_its_line_caret_and_hint(tmp_path):
    (path := tmp_path / "k.rk").write_text(kernel("y[i] = sqtr(v);", "\t__syncthreads();"))
    result = cli("compile", path)
    assert (result.status, result.out) == (1, "")
    assert result.err.splitlines() == [
        f"{path}:2:8: error: unknown name `sqtr`",
        "    2 | y[i] = sqtr(v);",
        "      |        ^^^^",
        "hint: did you mean `sqrt`?",
        "",
        f"{path}:3:2: error: unknown name `__syncthreads`",
        "    3 | \t__syncthreads();",
        "      | \t^^^^^^^^^^^^^",
        "hint: here that is spelled `block.barrier()`",
    ]


@pytest.mark.parametrize(
    ("written", "near"),
    [
        ("totl", "total"),
        ("TOTAL", "total"),
        ("thread_idx.x", "thread_id"),
        ("subgroup.reduce_al_add(v)", "subgroup.reduce_all_add"),
        ("block.inclusiv_add(v)", "block.inclusive_add"),
        ("qqqq", None),
        ("w", None),
        ("tile[0]", None),
        ("insert", None),
        ("atomic_mul(y[0], v)", None),
        ("block.reduce_mean(v)", None),
        ("atomic_exchagne(y[0], v)", "atomic_exchange"),
        ("leadingzeros(i)", "leading_zeros"),
    ],
)
def test_the_near_name_is_offered(written, near):
    (error,) = errors_of(kernel(f"let total = v; let r = {written};"))
    assert error.hint == (near and f"did you mean `{near}`?")


@pytest.mark.parametrize(
    ("foreign", "ours"),
    [
        ("threadIdx.x", "thread_id.x"),
        ("blockDim.y", "block_dim.y"),
        ("warpSize", "subgroup.size"),
        ("warp.reduce_add", "subgroup.reduce_add"),
        ("warp.sum", "subgroup.reduce_add"),
        ("block.reduce_sum", "block.reduce_add"),
        ("__syncthreads", "block.barrier()"),
        ("__shfl_xor_sync", "subgroup.shuffle_xor(v, mask)"),
        ("__reduce_max_sync", "subgroup.reduce_all_max(v)"),
        ("atomicAdd", "atomic_add(x[i], v)"),
        ("__expf", "fast_exp"),
        ("fmaxf", "nanmax"),
        ("sqrtf", "sqrt"),
        ("float", "f32"),
        ("uint32_t", "u32"),
        ("tl.sum", "block.reduce_all_add(v)"),
        ("tl.exp", "exp"),
    ],
)
def test_a_name_from_elsewhere_is_answered_with_ours(foreign, ours):
    (error,) = errors_of(kernel(f"let r = {foreign};"))
    assert error.hint == f"here that is spelled `{ours}`"


@pytest.mark.parametrize(
    ("written", "advice"),
    [
        ("static_assert(v > 0)", "`assert(condition)`"),
        ("assert v > 0", "write `assert(condition);`"),
        ("sinh(v)", "not built in"),
        ("atan(v)", "not built in"),
        ("sign(v)", "not built in"),
        ("grid.reduce_all_add(v)", "belongs to `block`, `cluster`, `subgroup`"),
        ("block.shuffle(v, 0)", "belongs to `subgroup`"),
        ("[v, v].sum()", "thread.reduce_add(v)"),
    ],
)
def test_what_does_not_exist_is_not_taken_for_a_slip(written, advice):
    (error,) = errors_of(kernel(f"{written};"))
    assert advice in error.hint


def test_every_spelling_that_a_hint_offers_exists():
    offered = {ours.partition("(")[0] for ours in _FOREIGN_NAMES.values() if isinstance(ours, str) and "\\" not in ours}
    assert offered - {*GLOBALS, *MEMBERS} == {"true", "false"}


@pytest.mark.parametrize(
    ("line", "advice"),
    [
        ("float a = v;", "`let x = ...;`"),
        ("for (int j = 0; j < n; j++) { }", "for i in range("),
        ("for j in 0..n { }", "for i in range("),
        ("__shared__ float tile[32];", "shared tile: f32["),
        ("let mut a = 1;", "`var x = ...;`"),
        ("y[i] = i < n ? v : 0;", "if condition { a } else { b }"),
        ("y[i] = (float)i;", "f32(x)"),
        ("y[i] = v ** 2;", "pow(x, y)"),
        ("atomic_add(&y[0], v);", "atomic_add(x[i], v)"),
        ("if (i < n) y[i] = v;", "always has braces"),
        ("if 0 < i < n { }", "do not chain"),
        ("# a comment", "starts with `//`"),
        ("let \N{GREEK SMALL LETTER ALPHA} = 1;", "names and operators are ASCII"),
    ],
)
def test_syntax_from_elsewhere_is_answered_with_ours(line, advice):
    (error,) = errors_of(kernel(line))
    assert error.span.line == 2
    assert advice in error.hint


def test_a_pasted_cuda_kernel_is_shown_our_heading():
    first, second, *_ = errors_of("#include <cuda.h>\n__global__ void k(float* y) {\n  y[threadIdx.x] = 0;\n}\n")
    assert "need no header" in first.hint
    assert "kernel name(" in second.hint


def test_a_missing_semicolon_is_shown_where_it_belongs():
    (error,) = errors_of(kernel("let a = v // why", "", "y[i] = a;"))
    assert (error.span.line, error.span.column, error.message) == (2, 10, "expected `;`, found `y`")
