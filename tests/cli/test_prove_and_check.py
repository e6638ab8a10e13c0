"""`prove` and `check`, as a user calls them."""

import json
import re

import numpy as np
import pytest

from reducegen.sim import primitives
from support import EXAMPLES, ROOT, cli, per_thread

WARP_SUM = EXAMPLES / "warp_sum.rk"
CUB = ROOT / "tests" / "data" / "cub_warp_sum_sm80.ptx"


@pytest.fixture
def write(tmp_path):
    def write(text, name="k.rk"):
        (tmp_path / name).write_text(text)
        return tmp_path / name

    return write


@pytest.fixture
def prove_altered(write):
    def prove(old, new, *options):
        ptx = cli("compile", WARP_SUM, "--arch", "sm_75").out.replace(old, new, 1)
        return cli("prove", WARP_SUM, "--arch", "sm_75", "--ptx", write(ptx, "k.ptx"), *options)

    return prove


@pytest.fixture
def check_combiner(write):
    def check(type, expression, identity, *arguments):
        prelude = f"fn join(a: {type}, b: {type}) -> {type} {{ return {expression}; }}"
        source = per_thread(f"let y = subgroup.reduce_all(x, join, {identity});", {"x": type}, {"y": type}, 64, prelude)
        return cli("check", write(source), "--device", "cpu", *(arguments or ["n=512"]))

    return check


@pytest.mark.parametrize("arch, path, other", [("sm_80", "redux", "shuffle"), ("sm_75", "shuffle", "redux")])
def test_prove_and_expect(arch, path, other):
    result = cli("prove", WARP_SUM, "--arch", arch, "--expect", path, "--strict")
    assert (result.status, result.err) == (0, "")
    assert result.out.startswith(f"warp_sum: {path} path")
    assert "line 5 subgroup.reduce_all_add: result proved" in result.out
    result = cli("prove", WARP_SUM, "--arch", arch, "--expect", other)
    assert result.status == 1
    assert f"expected the {other} path, but found {path}" in result.err


def test_expect_holds_each_reduction_to_the_path():
    result = cli("prove", EXAMPLES / "both_paths.rk", "--arch", "sm_80", "--expect", "redux")
    (problem,) = result.err.splitlines()
    assert result.status == 1
    assert "line 5, subgroup.reduce_all_max: expected the redux path" in problem


def test_prove_as_json():
    report = json.loads(cli("prove", WARP_SUM, "--arch", "sm_80", "--json").out)
    (kernel,) = report["kernels"]
    assert (report["ok"], report["verdict"], report["floor"], report["problems"]) == (True, "proved", "sm_80", [])
    assert [(site["lines"], site["found"]) for site in kernel["sites"]] == [([5], {"redux.add": 1})]
    assert [(result["line"], result["verdict"]) for result in kernel["results"]] == [(5, "proved")]


def test_a_refutation_fails(prove_altered):
    wrong = ", 4, 31", ", 2, 31"
    result = prove_altered(*wrong)
    assert result.status == 1
    assert re.search(r"error: warp_sum: line 5, .*: refuted: thread \d+ gets \d+, not \d+, when thread \d+", result.err)
    result = prove_altered(*wrong, "--json")
    report = json.loads(result.out)
    assert (result.status, report["ok"], report["verdict"]) == (1, False, "refuted")
    assert report["kernels"][0]["results"][0]["counterexample"]["inputs"]
    assert prove_altered(*wrong, "--paths-only").status == 0


def test_unknown_fails_only_if_strict(prove_altered):
    lenient, strict = (prove_altered("add.s32", "add.sat.s32", *options) for options in ([], ["--strict"]))
    assert (lenient.status, lenient.err, strict.status) == (0, "", 1)
    assert "results: 1 unknown" in lenient.out
    assert "`add.sat.s32`" in strict.err


@pytest.mark.parametrize(
    "arguments, status, message",
    [
        ([CUB, "--expect", "redux"], 0, "warp_sum: redux path (1 redux.add)"),
        ([CUB, "--expect", "shuffle"], 1, "expected the shuffle path, but found redux"),
        ([CUB, "--arch", "sm_75"], 1, "needs sm_80"),
        ([CUB, "--kernel", "warp_sun"], 1, "did you mean `warp_sum`"),
        ([CUB, "--strict"], 2, "--strict needs a .rk file"),
        ([CUB, "--ptx", CUB], 2, "--ptx is checked against a .rk file"),
        ([WARP_SUM, "--arch", "sm_80", "--ptx", CUB], 0, "result unknown: the PTX has no site marks"),
        ([WARP_SUM, "--arch", "sm_80", "--strategy", "shuffle", "--ptx", CUB], 1, "the PTX has 1 redux.add"),
        ([WARP_SUM, "--ptx", WARP_SUM], 1, "warp_sum.rk is not PTX: it is reducegen source"),
        ([WARP_SUM, "--ptx", "absent.ptx"], 1, "cannot read absent.ptx"),
        ([WARP_SUM, "--strict", "--paths-only"], 2, "--paths-only"),
        ([WARP_SUM, "--expect", "magic"], 2, "redux"),
    ],
)
def test_prove_statuses(arguments, status, message):
    result = cli("prove", *arguments)
    assert result.status == status
    assert message in (result.err if status else result.out)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_check_names_its_device_and_inputs(device):
    result = cli("check", WARP_SUM, "n=1000", "--arch", "sm_80", "--device", device)
    heading, *lines = result.out.splitlines()
    assert (result.status, result.err) == (0, "")
    assert heading.startswith(f"checking for sm_80 on {device}")
    cases = ("small", "random", "zero", "extreme", "special")
    assert lines == [f"warp_sum n=1000, {case} inputs: ok, 32 elements match" for case in cases]


def test_check_reports_the_first_mismatch(monkeypatch, tmp_path):
    right = primitives.native_reduce
    monkeypatch.setattr(primitives, "native_reduce", lambda *arguments: np.minimum(right(*arguments), 5000))
    np.save(tmp_path / "x.npy", np.arange(256, dtype="u4"))
    result = cli("check", WARP_SUM, f"x={tmp_path / 'x.npy'}", "--arch", "sm_80", "--device", "cpu")
    assert result.status == 1
    assert re.search(r"sums\[5\], written by block 1, .*warp 1, lane 0", result.err)
    assert "expected 5616 (0x000015f0), actual 5000 (0x00001388); 3 of 8 elements differ" in result.err


def test_check_cannot_be_passed_by_writing_nothing(monkeypatch, tmp_path):
    monkeypatch.setattr("reducegen.runtime.devices.Simulator.run", lambda *_: None)
    np.save(tmp_path / "x.npy", np.zeros(32, "u4"))
    result = cli("check", WARP_SUM, f"x={tmp_path / 'x.npy'}", "--device", "cpu")
    assert result.status == 1
    assert "expected 0 (0x00000000), actual 4294967295 (0xffffffff)" in result.err


def test_check_reports_an_element_that_the_source_never_writes(write):
    result = cli(
        "check", write("kernel k(y: out i32[33]) grid(1) block(32) { y[thread_id.x] = 0; }"), "--device", "cpu"
    )
    assert result.status == 1
    assert "never writes y[32]" in result.err


@pytest.mark.parametrize(
    "type, expression, identity", [("u32", "a + b + a * b", 0), ("f32", "a + b", 0), ("f16", "a * b", 1)]
)
def test_a_lawful_combiner_passes_though_floats_round(check_combiner, type, expression, identity):
    result = check_combiner(type, expression, identity)
    assert (result.status, result.err) == (0, "")
    assert re.search(r"combiner join: ok, associative and has its identity on [1-9]\d+ values", result.out)


@pytest.mark.parametrize("type", ["i32", "f32"])
def test_a_combiner_that_is_not_associative(check_combiner, type):
    result = check_combiner(type, "abs(a - b)", 0)
    found = re.search(r"not associative: for a = (.+), b = (.+) and c = (.+?), .* is (.+), but .* is (.+)", result.err)
    a, b, c, left, right = map(float, found.groups())
    assert result.status == 1
    assert abs(abs(a - b) - c) == left != right == abs(a - abs(b - c))


@pytest.mark.parametrize("expression, identity", [("a + b", 1), ("a", 0), ("b", 0)])
def test_a_wrong_identity_on_either_side(check_combiner, expression, identity):
    result = check_combiner("i32", expression, identity)
    found = re.search(rf"{identity} is not an identity of `join`: join\((\d+), (\d+)\) is (\d+), not (\d+)", result.err)
    a, b, combined, wanted = map(int, found.groups())
    assert (result.status, sorted((a, b))) == (1, sorted((identity, wanted)))
    assert {"a + b": a + b, "a": a, "b": b}[expression] == combined != wanted


def test_a_combiner_is_tested_on_the_inputs_given(check_combiner, tmp_path):
    np.save(tmp_path / "x.npy", np.arange(64, dtype="i4"))
    assert check_combiner("i32", "max(a, b)", 0).status == 1
    assert check_combiner("i32", "max(a, b)", 0, f"x_in={tmp_path / 'x.npy'}").status == 0
