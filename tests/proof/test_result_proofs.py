"""Result proofs: right code is proved, wrong code never is. benchmarks/proof_sweep.py runs the samples here in full."""

import random
import re
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

import mutants
import reducegen
from edits import Kernel
from oracle import DTYPES
from proof_cases import FLOORS, Case, every_call
from reducegen.errors import Source
from support import EXAMPLES, per_thread

SUM = Case("subgroup", "reduce_all", "add", "u32", recipe="tree")
LOOP = """kernel k(x: f32[n, 128], y: out f32[128]) grid(1) block(128) {
    var acc: f32 = 0;
    for i in range(0, n) { acc = block.reduce_all_add(acc + x[i, thread_id.x], strategy=shuffle); }
    y[thread_id.x] = acc;
}"""


def altered(ptx, old, new):
    changed, count = re.subn(old, new, ptx, count=1)
    assert count == 1
    return changed


def prove_altered(source, old, new, **options):
    module = reducegen.compile(source, arch="sm_80", **options)
    assert module.prove().verdict == "proved"
    return module._unit.prove(ptx=Source("<ptx>", altered(module.ptx, old, new)))


@pytest.mark.parametrize("call", random.Random(0).sample(list(every_call()), 16), ids=str)
def test_a_sample_of_the_collectives_under_each_recipe_and_floor(call):
    cases = [case for arch in FLOORS for case in replace(call, arch=arch).under_each_recipe()]
    assert {case.arch for case in cases} == set(FLOORS)
    for case in cases:
        report = case.prove()
        assert (report.verdict, report.all_problems) == ("proved", []), case


def test_the_hardest_lemmas_in_which_a_total_meets_a_part_of_itself_again():
    assert Case("block", "reduce_all", "argmax", "f64", 5, 384, "sm_80", "tree", "i64").prove().verdict == "proved"


@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("*.rk")), ids=lambda path: path.stem)
def test_the_examples(path):
    params = {"T": "f32", "COLS": 1000} if path.stem == "softmax" else {}
    arch = "sm_75" if path.stem == "cross_entropy" else "sm_90"  # there its `max` makes a NaN with another payload
    report = reducegen.compile(path, arch=arch, params=params).prove(strict=True)
    if path.stem == "select":
        unproved = [(result.call, result.verdict) for result in report.results if result.verdict != "proved"]
        assert (unproved, len(report.all_problems)) == ([("grid.exclusive_add (between blocks)", "unknown")], 1)
        return
    assert report.all_problems == []
    assert report.verdict == (None if path.stem == "histogram" else "proved")  # it has no collective


@pytest.mark.parametrize("case", mutants.CASES, ids=str)
def test_no_mutant_that_changes_a_result_is_proved(case):
    assert case.prove().verdict == "proved"
    chosen = random.Random(0).sample(list(mutants.mutants(case.ptx)), 5)
    verdicts = Counter(mutants.judge(case, mutant) for mutant in chosen)
    assert verdicts["refuted"]
    assert not verdicts["wrongly proved"]


@pytest.mark.parametrize(
    "kind, recipe, operator",
    [
        ("dropped step", "tree", "add"),
        ("repeated step", "tree", "add"),
        ("offset", "tree", "add"),
        ("offset", "block-lanes", "add"),
        ("clamp", "tree", "add"),
        ("member mask", "redux", "max"),
        ("min for max", "redux-f32", "min"),
        ("signed for unsigned", "redux", "max"),
        ("shift", "redux-limbs", "add"),
        ("constant", "redux-key", "max"),
        ("swapped operands", None, "compose"),
        ("missing barrier", "block-redux", "add"),
    ],
)
def test_each_kind_of_mistake_is_refuted(kind, recipe, operator):
    case = next(case for case in mutants.CASES if (case.recipe, case.operator) == (recipe, operator))
    verdicts = Counter(mutants.judge(case, mutant) for mutant in mutants.mutants(case.ptx) if mutant.kind == kind)
    assert verdicts["refuted"]
    assert verdicts.keys() <= {"refuted", "proved"}


def test_the_judge_of_mutants_notices_a_wrong_proof(monkeypatch):
    monkeypatch.setattr("reducegen.proof.results.totals.Totals.is_total", lambda *_: True)
    dropped = next(mutant for mutant in mutants.mutants(SUM.ptx) if mutant.kind == "dropped step")
    assert mutants.judge(SUM, dropped) == "wrongly proved"


def test_a_refutation_names_a_thread_and_inputs_that_show_it():
    ptx = altered(SUM.ptx, r", 4, 31", ", 2, 31")
    assert SUM.unit.prove(ptx=Source("<ptx>", ptx), results=False).ok  # the instructions are all there
    report = SUM.prove(ptx)
    ((result, example),) = ((result, result.counterexample) for result in report.results)
    assert (result.verdict, report.ok) == ("refuted", False)
    assert result.reason.startswith(
        f"thread {example.thread} gets {example.actual}, not {example.expected}, when thread"
    )
    x = np.array([example.inputs.get(rank, example.others)[0] for rank in range(32)]).astype(DTYPES["u32"])
    lanes = x
    for offset in (1, 2, 2, 8, 16):
        lanes = lanes + lanes[np.arange(32) ^ offset]
    assert (int(example.actual), int(example.expected)) == (lanes[example.thread], x.sum(dtype=x.dtype))
    assert example.actual != example.expected


@pytest.mark.parametrize(
    "type, fast_math, verdict", [("u32", False, "proved"), ("f32", False, "refuted"), ("f32", True, "proved")]
)
def test_another_order_is_wrong_only_where_order_matters(type, fast_math, verdict):
    source = per_thread("let y = subgroup.reduce_all_add(x, strategy=shuffle);", {"x": type}, {"y": type})
    report = prove_altered(source, r"(?s), 1, 31(.*), 16, 31", r", 16, 31\1, 1, 31", fast_math=fast_math)
    assert report.verdict == verdict


@pytest.mark.parametrize(
    "old, new, why",
    [
        (r"(shfl.*\s+)add\.s32", r"\1add.sat.s32", "`add.sat.s32` on line"),
        (r"(shfl.*)", r"\1 nanosleep.u32 1;", "`nanosleep.u32` on line"),
        (r"(?s)// reducegen site 0 in 0(.*)// reducegen site 0 out 0", r"\1", "no site marks"),
        (r"\.reqntid 64", ".reqntid 32", "blocks of 32"),
    ],
)
def test_what_is_not_modelled_is_unknown_and_fails_only_if_strict(old, new, why):
    report = SUM.prove(altered(SUM.ptx, old, new))
    assert (report.verdict, report.ok) == ("unknown", True)
    report.require_proofs()
    (problem,) = report.all_problems
    assert why in problem


def test_a_loop_needs_both_halves_of_its_scratch():
    """Each round alone is still right. But a fast warp overwrites what a slow one has yet to read."""
    (result,) = prove_altered(LOOP, r"(xor\.b32\s+%r\d+, %r\d+), 1;", r"\1, 0;").results
    assert result.verdict == "refuted"
    assert "no barrier stands between them" in result.reason


@pytest.mark.parametrize(
    "old, new", [(r"bar\.sync.*", ""), (r"(?s)(@%p\d+ st\.shared.*?;)(.*?bar\.sync.*?;)", r"\2 \1")]
)
def test_a_barrier_must_stand_between_a_write_and_its_reads(old, new):
    assert prove_altered(LOOP, old, new).verdict != "proved"
    (result,) = prove_altered(LOOP.replace("range(0, n)", "range(0, 1)"), old, new).results
    assert result.verdict == "refuted"
    assert re.search(r"thread \d+ reads a scratch word on line \d+ .* no barrier stands between", result.reason)


def test_the_report_says_what_is_assumed_and_not_covered():
    source = """fn plus(a: u32, b: u32) -> u32 { return a + b; }
    kernel k(x: u32[64], y: out u32[1]) grid(2) block(32) {
        let v = subgroup.shuffle(x[global_id.x], i32(x[0]));
        y[0] = grid.reduce(v, plus, 0);
    }"""
    report = reducegen.compile(source, arch="sm_80").prove()
    assert {result.verdict for result in report.results} == {"proved"}
    assert report.results[-1].call == "grid.reduce (between blocks)"
    assert report.kernels[0].not_covered == ["line 3 subgroup.shuffle: its lane is not a constant"]
    for assumption in ("the PTX model", "ptxas", "`plus` is associative"):
        assert any(assumption in text for text in report.assumptions)


def test_raw_shuffles_and_votes():
    body = "let y = subgroup.shuffle_down(x, 3) + u32(subgroup.ballot(x > 7)); let z = subgroup.any(x == 1);"
    source = per_thread(body, {"x": "u32"}, {"y": "u32", "z": "bool"})
    assert [result.verdict for result in prove_altered(source, ", 3, 31", ", 2, 31").results] == [
        "refuted",
        "proved",
        "proved",
    ]
    assert prove_altered(source, r"vote\.sync\.any", "vote.sync.all").results[2].verdict == "refuted"


@pytest.mark.parametrize(
    "moved, block, count",
    [
        ("subgroup.shuffle(v, subgroup.lane % 8 * 4 + subgroup.lane / 8)", "64", 1),
        ("subgroup.shuffle(v, 40 - thread_id.y * 3)", "5, 9", 1),
        ("subgroup.shuffle_xor(v, if subgroup.id == 1 { 2 } else { thread_id.x })", "45", 1),
        ("subgroup.shuffle_down(v, thread_id.x - 3) + subgroup.shuffle_up(v, i64(thread_id.x) % 5)", "77", 2),
        ("turned(v, 1) + turned(v, 7)", "32", 2),
    ],
)
def test_a_shuffle_whose_lane_follows_from_the_threads_place(moved, block, count):
    kernel = Kernel(f"""fn turned(v: u64, by: i32) -> u64 {{ return subgroup.shuffle(v, subgroup.lane + by); }}
    kernel k(x: u64[99], y: out u64[99]) grid(1) block({block}) {{
        let i = thread_id.y * 5 + thread_id.x;
        let v = x[i];
        y[i] = {moved};
    }}""")
    report = kernel.prove()
    assert ([result.verdict for result in report.results], report.ok) == (["proved"] * count, True)
    assert kernel.prove(r"(shfl\S+ \S+ \S+ (%r\d+),)", r"xor.b32 \2, \2, 1; \1").results[0].verdict == "refuted"
    assert not kernel.prove(r"(shfl\S+ \S+ \S+) %r\d+,", r"\1 %ctaid.x,").ok
