"""Path proofs report the instructions that are really there, and fail when those are not the ones promised."""

import re

import pytest

from proof_cases import Case
from reducegen.errors import Source
from reducegen.proof.paths import prove_foreign
from reducegen.ptx import parse_ptx
from support import ROOT

DATA = ROOT / "tests" / "data"
REDUX = Case("subgroup", "reduce_all", "add", "u32", recipe="redux")
TREE = Case("subgroup", "reduce_all", "add", "u32", arch="sm_75", recipe="tree")
BLOCK = Case("block", "reduce_all", "add", "f32", threads=128, recipe="block-gather")
FLOAT_REDUX = Case("subgroup", "reduce_all", "max", "f32", arch="sm_100a", recipe="redux-f32")
A_REDUX = "redux.sync.add.s32 %r1, %r1, -1;"


def paths(case, ptx):
    return case.unit.prove(ptx=Source("<ptx>", ptx), results=False)


def foreign(text, floor=None):
    module = parse_ptx(Source("<ptx>", text))
    return prove_foreign(module, floor or module.target)


def entry(body, target="sm_100a", functions=""):
    return f".version 8.8\n.target {target}\n{functions}\n.entry k() {{ .reg .b32 %r<2>;\n{body}\nret; }}"


@pytest.mark.parametrize(
    "case, path, found",
    [
        (REDUX, "redux", {"redux.add": 1}),
        (TREE, "shuffle", {"shuffle.xor": 5}),
        (Case("subgroup", "reduce_all", "add", "u32", 3, arch="sm_90", recipe="tree"), "shuffle", {"shuffle.xor": 3}),
        (Case("subgroup", "reduce_all", "add", "u32", 0), "none", {}),
        (BLOCK, "shuffle", {"shuffle.down": 5, "barrier": 1}),
        (FLOAT_REDUX, "redux", {"redux.max.f32": 1}),
    ],
    ids=str,
)
def test_the_code_is_as_promised(case, path, found):
    report = paths(case, case.ptx)
    ((site,),) = (kernel.sites for kernel in report.kernels)
    assert (report.all_problems, site.path, site.found, site.promised) == ([], path, found, found)


@pytest.mark.parametrize(
    "case, old, new, problem",
    [
        (REDUX, r"redux\S+(.*),.*;", r"mov.b32\1;", "promised 1 redux.add, but the PTX has nothing"),
        (REDUX, r"(redux.*)", r"// \1", "promised 1 redux.add, but the PTX has nothing"),
        (REDUX, r"(redux.*)", r'.pragma "\1";', "promised 1 redux.add, but the PTX has nothing"),
        (REDUX, r"(redux.*)", r"\1 \1", "but the PTX has 2 redux.add"),
        (REDUX, r"redux.sync.add", "redux.sync.min", "but the PTX has 1 redux.min.i32"),
        (REDUX, r"ret;", f"{A_REDUX} ret;", "outside every collective, the PTX has 1 redux.add"),
        (REDUX, r"(redux.*)", r"ret; \1", "control leaves it early"),
        (REDUX, r"// reducegen site 0 out 0", "", "its marks are missing"),
        (REDUX, r"\.entry k", ".entry other", "has no kernel `k`"),
        (REDUX, r"\.target sm_80", ".target sm_86", "sm_86"),
        (TREE, r"shfl.*", "", "promised 5 shuffle.xor, but the PTX has 4 shuffle.xor"),
        (TREE, r"(shfl.*)", rf"\1 {A_REDUX}", "needs sm_80"),
        (BLOCK, r"bar\.sync.*", "", "but the PTX has 5 shuffle.down"),
        (FLOAT_REDUX, r"max.NaN.f32", "max.s32", "promised 1 redux.max.f32, but the PTX has 1 redux.max.i32"),
        (FLOAT_REDUX, r"\.NaN", "", "promised 1 redux.max.f32, but the PTX has 1 redux.nanmax.f32"),
    ],
)
def test_altered_code_fails(case, old, new, problem):
    report = paths(case, re.sub(old, new, case.ptx, count=1))
    assert not report.ok
    assert problem in "\n".join(report.all_problems)


def test_the_path_is_not_taken_from_the_target():
    report = paths(REDUX, TREE.ptx.replace(".target sm_75", ".target sm_80").replace(".version 6.3", ".version 7.0"))
    assert (report.floor, report.kernels[0].path, report.ok) == ("sm_80", "shuffle", False)


def test_without_marks_only_the_totals_are_compared():
    ptx = re.sub(r"// reducegen.*", "", TREE.ptx)
    report = paths(TREE, ptx)
    assert report.ok
    assert "no site marks" in report.kernels[0].notes[0]
    assert not paths(TREE, re.sub(r"shfl.*", "", ptx, count=1)).ok


@pytest.mark.parametrize("text", [f"// {A_REDUX}", f"/*\n{A_REDUX}\n*/", f'.pragma "{A_REDUX}";', "redux:"])
def test_comments_and_strings_never_count(text):
    report = foreign(entry(text, "sm_75"))
    assert (report.ok, report.kernels[0].found) == (True, {})
    report.expect("redux")
    assert report.all_problems == ["expected the redux path, but nothing here crosses lanes"]


def test_a_function_counts_only_for_the_kernels_that_call_it():
    function = f".func f() {{ .reg .b32 %r<2>; {A_REDUX} ret; }}"
    assert foreign(entry("", functions=function)).kernels[0].found == {}
    assert foreign(entry("call f;", functions=function)).kernels[0].found == {"redux.add": 1}


@pytest.mark.parametrize(
    "type, name, runs_on_sm_90", [("s32", "max.i32", True), ("u32", "max.u32", True), ("f32", "nanmax.f32", False)]
)
def test_float_and_integer_redux_are_told_apart(type, name, runs_on_sm_90):
    body = f"redux.sync.max.{type} %r1, %r1, -1;"
    report = foreign(entry(body))
    assert (report.ok, report.kernels[0].found) == (True, {f"redux.{name}": 1})
    assert foreign(entry(body, "sm_90")).ok == runs_on_sm_90


@pytest.mark.parametrize(
    "file, path, crossings",
    [
        ("cub_warp_sum_sm75.ptx", "shuffle", {"shuffle.down": 5}),
        ("cub_warp_sum_sm80.ptx", "redux", {"redux.add": 1}),
        ("triton_row_sum.ptx", "redux", {"redux.add": 2}),
    ],
)
@pytest.mark.parametrize("expected", ["redux", "shuffle"])
def test_other_compilers(file, path, crossings, expected):
    report = foreign((DATA / file).read_text())
    (kernel,) = report.kernels
    report.expect(expected)
    assert {name: count for name, count in kernel.found.items() if name != "barrier"} == crossings
    assert (kernel.path, report.ok) == (path, expected == path)
