"""Who may reach a collective: the analysis refuses all that can diverge, and little else."""

import cProfile
import re

import numpy as np
import pytest

import reducegen
from reducegen import CompileError, LaunchError, pipeline
from reducegen.errors import Source
from reducegen.passes import Options
from reducegen.passes.uniformity import check_convergence
from reducegen.targets import find_target


def kernel(body, block=128, grid=4):
    parameters = "x: i32[n], y: out i32[n], flag: bool"
    return f"kernel k({parameters}) grid({grid}) block({block}) {{\n{body}\n}}"


def guarded(control, scope="subgroup", block=128, grid="ceil_div(n, 128)"):
    """A collective in the place of `$`, or else inside the control."""
    call = f"r += {scope}.reduce_all_add(1);"
    return f"""kernel k(x: i32[n], c: inout i32[4], k: i32, y: out i32[n]) grid({grid}) block({block}) {{
        shared s: i32[4]; let (t, i) = (thread_id.x, global_id.x); var r = 0;
        {control.replace("$", call) if "$" in control else f"{control} {{ {call} }}"}
        if i < n && thread_id.y == 0 {{ y[i] = r; }}
    }}"""


@pytest.mark.parametrize(
    "control, call",
    [
        ("if global_id.x < n {", "block.reduce_add(1)"),
        ("if subgroup.lane < 16 {", "subgroup.reduce_add(1, 4)"),
        ("if subgroup.id == 0 {", "block.inclusive_add(1)"),
        ("if thread_id.x / 16 == 0 {", "subgroup.ballot(flag)"),
        ("if x[thread_id.x] > 0 {", "subgroup.shuffle(1, 0)"),
        ("for i in range(thread_id.x, n, 128) {", "block.reduce_add(1)"),
        ("if thread_id.x > 5 { return; } {", "subgroup.reduce_add(1)"),
        ("for i in range(n) { if x[thread_id.x] == i { break; }", "subgroup.reduce_add(1)"),
        ("for i in range(n) { if x[thread_id.x] == i { continue; }", "subgroup.reduce_add(1)"),
        ("var v = 0; if thread_id.x == 0 { v = 1; } if v == 0 {", "block.reduce_add(1)"),
        ("if subgroup.reduce_all_add(thread_id.x, 3) > 9 {", "subgroup.reduce_add(1)"),
        ("if block_id.x == 0 {", "grid.reduce_add(1)"),
    ],
)
def test_a_collective_under_divergent_control_is_refused(control, call):
    with pytest.raises(CompileError, match="divergent control") as raised:
        reducegen.compile(kernel(f"{control}\ny[0] = i32({call}); }}"))
    message = str(raised.value)
    assert message.startswith("<source>:3:")
    assert "<source>:2:" in message
    assert "let v = if i < n { x[i] } else {" in message


def test_thread_id_does_not_name_a_subgroup_in_a_ragged_block():
    with pytest.raises(CompileError, match="divergent control"):
        reducegen.compile(kernel("if thread_id.x / subgroup.size == 0 { let v = subgroup.reduce_add(1); }", "48, 2"))


def test_a_cluster_may_branch_on_its_own_number_alone():
    source = (
        "kernel k() grid(8) block(32) cluster(4) {{ if block_id.x / {} == 0 {{ let v = cluster.reduce_add(1); }} }}"
    )
    assert len(reducegen.compile(source.format(4), "sm_90").explain()) == 1
    with pytest.raises(CompileError, match="divergent control"):
        reducegen.compile(source.format(2), "sm_90")


@pytest.mark.parametrize(
    "condition, scope, holds",
    [
        ("flag && n > 3 && x[0] == 0", "block", lambda at: at >= 0),
        ("block_id.x % 2 == 1", "block", lambda at: at // 128 % 2 == 1),
        ("block.reduce_all_max(x[global_id.x]) < 300", "block", lambda at: at < 256),
        ("subgroup.id == 2", "subgroup", lambda at: at // 32 % 4 == 2),
        ("thread_id.x / subgroup.size < 3", "subgroup", lambda at: at % 128 < 96),
        ("subgroup.any(x[global_id.x] == 70)", "subgroup", lambda at: at // 32 == 2),
    ],
)
def test_uniform_conditions_are_fine(on, condition, scope, holds):
    x = np.arange(512, dtype="i4")
    module = on.compile(kernel(f"y[global_id.x] = if {condition} {{ {scope}.reduce_all_add(1) }} else {{ 0 }};"))
    assert module.k(x, True).tolist() == (holds(x) * (128 if scope == "block" else 32)).tolist()


@pytest.mark.parametrize(
    "control",
    [
        "if t > 31",
        "if t <= 31",
        "if 96 <= t || t < 32",
        "if t % 64 < 32",
        "if i - subgroup.lane < n",
        "if i - i % 32 < n",
        "if (i | 31) < n",
        "if (t & 96) == k",
        "if (t & (k * 32)) == 0",
        "if (t ^ 5) / 32 == k",
        "if (127 - t) / 32 == k",
        "if (t - 32) >> 5 == k",
        "if u32(t - 32) / 32 == 3",
        "if u8(t) / 32 == 1",
        "if (2 * t + 1) / 64 == k",
        "if t / (32 * max(k, 1)) == 0",
        "if i32(floor(f32(t) / 32)) == k",
        "if i < ceil_div(n, 32) * 32",
        "if x[i / 32] > 0",
        "if (block_id.x * 128 + t) / 32 < k",
        "if i32(i) / 32 % 2 == 0",
        "if subgroup.id == 1 { if t < 100 { $ } }",
        "var j = t; while j / 32 < n { $ j += 256; }",
        "var j = t; while j / 32 < ceil_div(k, 3) { $ j += 256; }",
        "var j = i; while j / 32 < n { $ j += i64(grid_dim.x) * 128; }",
        "var j = t; while j < 1000 * 32 { if j / 32 == k { $ } j += 256; }",
        "var j = t; while true { if j / 32 >= n { break; } $ j += 256; }",
        "var half = 64; while half >= 32 { if t < half { $ } half /= 2; }",
        "for j in range(t, 1024, 128)",
        "for j in range(i, ceil_div(n, 32) * 32, i64(grid_dim.x) * 128) { if j / 32 != k { $ } }",
        "for first in range(0, n, 128) { if (first + t) / 32 < k { $ } }",
        "for row in range(i / 32, n, 4)",
    ],
)
def test_conditions_on_a_subgroups_number_compile(control):
    assert "reduce_all_add" in reducegen.compile(guarded(control), "sm_80").explain()[0]["call"]


@pytest.mark.parametrize(
    "control",
    [
        "if t > 32",
        "if (t - 32) / 32 == 0",
        "if (t - 32) % 32 == 0",
        "if (t + k * 32) / 32 == 0",
        "if (t + k) >> 5 == 0",
        "if i32(i + 4294967232) / 32 == -2",
        "if (t + 2147483616) / 32 == -67108863",
        "if (block_id.x * 1073741824 + t) / 32 == k",
        "if i8(t + 32) / 32 == -3",
        "if i64(t + k) - subgroup.lane < n",
        "if i < 1000001",
        "if (i + 2147483000) / 32 == k",
        "var j = t; while j / 32 != k { $ j += 1073741824; }",
        "var j = t; while j / 32 < n { $ j += 16; }",
        "var j = t; while j / 32 > k { $ j -= 256; }",
        "var half = 64; while half >= 16 { if t < half { $ } half /= 2; }",
        "var j = 0; while j < t { j += 32; } if j == 32 { $ }",
        "if atomic_add(c[0], 0) == 0",
        "if atomic_load(c[0]) == 0",
    ],
)
def test_conditions_that_split_a_subgroup_are_refused(control):
    with pytest.raises(CompileError, match="divergent control"):
        reducegen.compile(guarded(control), "sm_80")


@pytest.mark.parametrize(
    "arch, block, control, fine",
    [
        ("sm_80", "16, 8", "if thread_id.y / 2 == 0", True),
        ("sm_80", "16, 8", "if thread_id.y == 0", False),
        ("gfx942", "16, 8", "if thread_id.y / 2 == 0", False),
        ("vulkan-16", "16, 8", "if thread_id.y == k", True),
        ("sm_80", "48, 2", "if (t + 48 * thread_id.y) / 32 == k", True),
        ("sm_80", "4, 4, 6", "if thread_id.z / 2 == k", True),
        ("sm_80", "40", "if t < 40", True),
        ("sm_80", "40", "if i / 32 == k", False),
        ("sm_80", "33", "if t < 32 || x[t] > 0", True),
        ("sm_80", "40", "if subgroup.shuffle(x[t], 7) > 0", True),
        ("sm_80", "40", "if subgroup.shuffle(x[t], 8) > 0", False),
        ("vulkan-4", "1024", "if t % 8 < 4", True),
    ],
)
def test_subgroups_are_cut_from_the_blocks_shape(arch, block, control, fine):
    try:
        assert reducegen.compile(guarded(control, block=block), arch).explain() and fine
    except CompileError as error:
        assert "divergent control" in error.message and not fine


def test_a_division_that_can_meet_a_negative_number_is_named():
    with pytest.raises(CompileError, match="rounds towards zero"):
        reducegen.compile(guarded("if (t - 32) / 32 == 0"), "sm_80")


def test_an_index_that_wraps_on_the_kernels_own_grid_is_refused():
    control = "if (block_id.x * 65536 + t) / 32 == k"
    assert reducegen.compile(guarded(control, grid=32768), "sm_80").explain()
    with pytest.raises(CompileError, match="divergent control"):
        reducegen.compile(guarded(control, grid=32769), "sm_80")


def test_a_launch_on_which_an_index_would_wrap_is_refused(on):
    module = on.compile(guarded("if (block_id.x * 16777216 + t) / 32 == x[0] + 1", grid="k"))
    x, c = np.zeros(128, "i4"), np.zeros(4, "i4")
    assert module.k(x, c, 128).tolist() == [0] * 32 + [32] * 32 + [0] * 64
    with pytest.raises(LaunchError, match=r"(?s)x size is 129, but it must be 0 to 128.*may wrap"):
        module.k(x, c, 129)


@pytest.mark.parametrize(
    "control",
    [
        "if c[0] == 0 { atomic_add(c[0], 1); $ }",
        "if c[block_id.x % 4] == 0 { if t == 5 { c[block_id.x % 4] = 1; } $ }",
        "let seen = c[k]; atomic_max(c[k], t); block.barrier(); if seen == 0 { $ }",
        "if t == 0 { s[1] = k; } if s[1] == 0 { $ }",
        "s[0] = 0; block.barrier(); while s[0] < 500 { atomic_add(s[0], 1); $ }",
        "s[0] = 0; block.barrier(); while s[0] < 500 { $ atomic_add(s[0], 1); }",
        "s[0] = 0; block.barrier(); while s[0] < 5 { $ if t == 0 { s[0] += 1; } }",
    ],
)
@pytest.mark.parametrize("scope", ["subgroup", "block"])
def test_a_condition_on_memory_that_changes_is_refused(control, scope):
    with pytest.raises(CompileError, match=re.compile(r"divergent control.*it changes here.*one thread", re.DOTALL)):
        reducegen.compile(guarded(control, scope), "sm_80")


@pytest.mark.parametrize(
    "control, rounds",
    [
        ("if c[0] == 0 { $ }", 1),
        ("if c[0] == 0 { atomic_add(c[1], 1); $ }", 1),
        ("if c[0] == 0 { $ block.barrier(); if t == 0 { c[0] = r; } }", 1),
        ("if k == 0 && t == 0 { c[0] = 1; } if k != 0 { if c[0] == 0 { $ } }", 1),
        ("if t == 0 { s[0] = k; } if k > 0 { block.barrier(); } if s[0] == 3 { $ }", 1),
        (
            "while c[0] < 2 { $ block.barrier(); if t == 0 { c[0] += 1; } block.barrier(); }",
            2,
        ),
        ("for j in range(k) { if c[j] == 0 { $ } block.barrier(); if t == 0 { c[j] = 1; } }", 3),
        ("for j in range(k) { if c[0] == 0 { $ } block.barrier(); if j == k - 1 && t == 0 { c[0] = 1; } }", 3),
        (
            "while true { if t == 0 { s[0] = atomic_add(c[0], 1); } block.barrier(); let ticket = s[0];"
            "block.barrier(); if ticket >= k { break; } $ }",
            3,
        ),
        ("if t == 0 { atomic_store(c[0], 1); } block.barrier(); while atomic_load(c[0]) == 0 {} $", 1),
    ],
)
def test_memory_that_is_read_safely_may_decide(on, control, rounds):
    y = on.compile(guarded(control, "block")).k(np.zeros(128, "i4"), np.zeros(4, "i4"), 3)
    assert y.tolist() == [128 * rounds] * 128


def delay_line(length, source):
    """`source` takes `length` rounds to reach the loop's condition."""
    declarations = "".join(f"var v{at} = 0;" for at in range(length + 1))
    moves = "".join(f"v{at} = v{at + 1};" for at in range(length))
    return f"{declarations} while v0 < k {{ {moves} v{length} += {source}; $ }}"


@pytest.mark.parametrize("length", [3, 18, 40])
def test_a_value_is_followed_through_any_number_of_rounds(length):
    assert reducegen.compile(guarded(delay_line(length, "1 + t / 32")), "sm_80").explain()
    with pytest.raises(CompileError, match="divergent control"):
        reducegen.compile(guarded(delay_line(length, "1 + t / 16")), "sm_80")


LONG_KERNELS = {
    "loads": lambda n: "var v = 0;" + "".join(f"v += c[{at}];" for at in range(n)) + "if v > 0 { $ } c[t] = 1;",
    "flags": lambda n: "var f = true;" + "".join(f"f &= i / 32 != k + {at}; if f {{ $ }}" for at in range(n)),
    "rounds": lambda n: delay_line(n, "1 + t / 32"),
}


def calls_in_the_analysis(control):
    program = pipeline.read_program(Source("k.rk", guarded(control)), options := Options(find_target("sm_80")))
    written = program.translate("k", {})
    with cProfile.Profile() as profile:
        check_convergence(written, options.target)
    return sum(entry.callcount for entry in profile.getstats())


@pytest.mark.parametrize("name", LONG_KERNELS)
def test_the_work_is_linear_in_the_source(name):
    short, long = (calls_in_the_analysis(LONG_KERNELS[name](n)) for n in (40, 120))
    assert long < 3.6 * short


def test_loops_nested_to_the_limit_are_analysed():
    loops = "".join(f"for j{depth} in range(t / 32, k, 3) {{" for depth in range(15))
    assert reducegen.compile(guarded(f"{loops} $ {'}' * 15}"), "sm_80").explain()
    with pytest.raises(CompileError, match="divergent control"):
        reducegen.compile(guarded(f"{loops} if j14 + t == 9 {{ $ }} {'}' * 15}"), "sm_80")
