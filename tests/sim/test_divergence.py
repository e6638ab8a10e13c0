"""Collectives and barriers under a condition on memory that the kernel changes."""

import numpy as np
import pytest

import reducegen
from executor_runs import failure, lines
from reducegen.sim import DivergenceError
from support import cli


@pytest.fixture(params=["reference", "cpu"])
def run(request):
    def run(body, blocks=1, threads=128):
        """`z` is zero, which the compiler cannot know: so it cannot tell that `c[z]` is `c[0]`."""
        source = f"""kernel k(c: inout i32[2], z: i32, y: inout i32[n])
        grid({blocks}) block({threads}) {{
            shared s: i32[1]; let t = thread_id.x; var r = 0;
            if t == 0 {{ s[0] = 0; }} block.barrier();
            {body}
            y[global_id.x] = r;
        }}"""
        y = np.zeros(blocks * threads, "i4")
        reducegen.compile(source, device=request.param).k(np.zeros(2, "i4"), 0, y)
        return y

    return run


SUM = "r += block.reduce_all_add(1);"
RACY = {
    "a branch": ("if c[0] == 0 {", f"atomic_add(c[z], 1); {SUM} }}"),
    "a loop on a shared counter": ("while s[0] < 200 {", f"atomic_add(s[z], 1); {SUM} }}"),
    "a loop's bound": ("for k in range(c[0] + 1) {", f"{SUM} }} atomic_add(c[z], 1);"),
    "an early return": ("if c[0] > 0 { return; }", f"atomic_add(c[z], 1); {SUM}"),
    "a break": ("while true { if c[0] > 0 { break; }", f"atomic_add(c[z], 1); {SUM} }}"),
    "an index": ("if y[c[0]] == 0 {", f"atomic_add(c[z], 1); {SUM} }} block.barrier();"),
    "a variable": ("var v = 0; if c[0] == 0 { v = 1; }", f"atomic_add(c[z], 1); if v == 1 {{ {SUM} }}"),
    "a barrier": ("if c[0] == 0 {", "atomic_add(c[z], 1); block.barrier(); }"),
    "a vote": ("if c[0] == 0 {", "atomic_add(c[z], 1); r = i32(subgroup.any(t > 3)); }"),
    "a subgroup's sum": ("if c[0] == 0 {", "atomic_add(c[z], 1); r = subgroup.reduce_all_add(1); }"),
    "one writer": ("if c[0] == 0 {", f"if t == 99 {{ atomic_add(c[z], 1); }} {SUM} }}"),
    "a plain write": ("if c[0] == 0 {", f"if t == 99 {{ c[z] = 1; }} {SUM} }}"),
    "only a subgroup agrees": ("if subgroup.shuffle(c[0], 0) == 0 {", f"atomic_add(c[z], 1); {SUM} }}"),
}


@pytest.mark.parametrize(("read", "write"), RACY.values(), ids=RACY)
def test_a_condition_that_races_is_reported_with_both_lines(run, read, write):
    error = failure(run, f"{read}\n{write}")
    assert error.message.startswith("race: ")
    assert lines(error) == [write, read]
    assert isinstance(error, DivergenceError)


def test_a_race_that_steers_no_collective_is_not_called_a_divergence(run):
    error = failure(run, f"if c[1] == 0 {{ {SUM} }} if c[0] == 0 {{ c[z] = t; }}")
    assert error.message.startswith("race: ")
    assert not isinstance(error, DivergenceError)


CHANGING = """kernel k(c: inout i32[1], z: i32, y: out i32[128]) grid(1) block(128) {{
    shared s: i32[1]; var r = 0;
    if thread_id.x == 0 {{ s[0] = 0; }} block.barrier();
    {} {{
        atomic_add({}, 1); r = block.reduce_all_add(1);
    }}
    y[thread_id.x] = r;
}}"""


@pytest.mark.parametrize(("head", "array"), [("if c[0] == 0", "c"), ("while s[0] < 200", "s")])
@pytest.mark.parametrize(("index", "verdict"), [("0", "under divergent control"), ("z", "error: race: ")])
@pytest.mark.parametrize("command", ["run", "check"])
def test_the_commands_refuse_it(command, index, verdict, head, array, tmp_path):
    """Of the inputs that `check` makes up, only some have a zero in `c`."""
    (file := tmp_path / "k.rk").write_text(CHANGING.format(head, f"{array}[{index}]"))
    np.save(tmp_path / "c.npy", np.zeros(1, "i4"))
    result = cli(command, file, "z=0", *[f"c={tmp_path / 'c.npy'}"] * (command == "run"), "--device", "cpu")
    assert result.status == 1
    assert all(text in result.out + result.err for text in (verdict, "k.rk:4:", "k.rk:5:"))


def test_another_block_may_not_change_the_condition(run):
    body = f"let v = c[0]; block.barrier(); if t == 0 {{ atomic_add(c[z], 1); }} if v == 0 {{ {SUM} }}"
    assert (run(body) == 128).all()
    assert failure(run, body, 2).message.startswith("race: ")


SAFE = {
    "nothing writes it": (f"if c[0] == 0 {{ {SUM} }}", 128),
    "another element changes": (f"if c[0] == 0 {{ atomic_add(c[z + 1], 1); {SUM} }}", 128),
    "a barrier comes between": (f"if c[0] == 0 {{ block.barrier(); atomic_add(c[z], 1); {SUM} }}", 128),
    "two barriers a round": (
        f"while s[0] < 300 {{ block.barrier(); atomic_add(s[z], 1); block.barrier(); {SUM} }}",
        384,
    ),
    "the block agrees first": (f"if block.reduce_all_min(c[0]) >= 0 {{ atomic_add(c[z], 1); {SUM} }}", 128),
    "a subgroup agrees for itself": (
        "if subgroup.reduce_all_min(c[0]) >= 0 { atomic_add(c[z], 1); r = subgroup.reduce_all_add(1); }",
        32,
    ),
    "a broadcast": ("if subgroup.shuffle(c[0], 0) >= 0 { atomic_add(c[z], 1); r = subgroup.reduce_all_add(1); }", 32),
    "it steers no collective": (f"if c[0] < t {{ atomic_max(c[z], t); }} {SUM}", 128),
    "it is only a collective's value": ("r = block.reduce_all_add(min(c[0] + 1, 1)); atomic_add(c[z], 1);", 128),
}


@pytest.mark.parametrize(("body", "expected"), SAFE.values(), ids=SAFE)
def test_a_safe_condition_runs(run, body, expected):
    assert (run(body) == expected).all()
