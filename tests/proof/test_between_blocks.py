"""The steps between the blocks of a grid or a cluster: right forms are proved, and wrong ones refuted."""

import pytest

from edits import RIGHT_EDITS, WRONG_EDITS, Kernel
from proof_cases import COMBINERS

CLUSTERS = "grid(n * 3) block(33) cluster(3)"


def kernel(body, launch, type="f32"):
    head = f"kernel k(x: {type}[m, n], y: out {type}[n], z: out i64[n], s: i32) {launch}"
    return Kernel(f"{COMBINERS} {head} {{ let i = global_id.x; let v = x[0, i]; {body} }}")


def between_blocks(report):
    return [result for result in report.results if result.call.endswith("(between blocks)")]


@pytest.mark.parametrize(
    "body, launch, type, count",
    [
        ("y[0] = grid.reduce_add(v);", "grid(n, m, 3) block(5, 4, 2)", "u64", 1),
        ("let (a, b) = grid.reduce((v, v + 1), compose, (1, 0)); y[0] = a + b;", "grid(n) block(1)", "u32", 1),
        ("if s > 3 { y[0] = grid.reduce_min(v); } else { y[0] = grid.reduce_max(v); }", "grid(2) block(8)", "i8", 2),
        ("let (_, at) = cluster.reduce_all_argmax(v, i); z[i] = at;", CLUSTERS, "i32", 1),
        ("let (a, b) = cluster.reduce_all_add((v, v * v)); y[i] = cluster.reduce_all_max(a + b);", CLUSTERS, "f64", 3),
        ("y[i] = cluster.inclusive_add(v) + cluster.exclusive_add([v, -v])[1];", CLUSTERS, "f32", 3),
        ("y[i] = cluster.exclusive_scan((v, v), compose, (1, 0)).1;", "grid(n * 7) block(4) cluster(7)", "u32", 1),
        ("let (a, b) = grid.reduce_add((v, i)); y[0] = a; z[0] = b;", "grid(n) block(4)", "f32", 1),
        ("for r in range(m) { y[i] = cluster.inclusive_max(x[r, i]); }", CLUSTERS, "f32", 1),
        ("var t = v; while cluster.reduce_all_max(t) > 1 { t /= 2; } y[i] = t;", CLUSTERS, "f32", 1),
        ("y[0] = grid.reduce_add(v - cluster.reduce_all_max(v));", "grid(n * 2) block(8) cluster(2)", "f32", 2),
    ],
)
def test_the_compilers_own_code_is_proved(body, launch, type, count):
    report = kernel(body, launch, type).prove()
    assert (report.all_problems, report.kernels[0].not_covered) == ([], [])
    assert [result.verdict for result in between_blocks(report)] == ["proved"] * count
    assert any("on which they were followed" in text for text in report.assumptions)


@pytest.mark.parametrize("name", WRONG_EDITS)
def test_a_wrong_edit_is_refuted(name):
    edited, reason, *edit = WRONG_EDITS[name]
    (result,) = between_blocks(edited.prove(*edit))
    assert (result.verdict, reason in result.reason) == ("refuted", True), result.reason


@pytest.mark.parametrize("name", RIGHT_EDITS)
def test_an_equivalent_form_is_proved(name):
    edited, *edit = RIGHT_EDITS[name]
    report = edited.prove(*edit)
    assert (report.all_problems, len(between_blocks(report))) == ([], 1)


def test_an_order_that_does_not_commute_is_kept_between_blocks():
    composed = kernel("let (a, b) = cluster.reduce_all((v, v), compose, (1, 0)); y[i] = b;", CLUSTERS, "u32")
    backwards = r"mov\.u32 (%r\d+), %cluster_ctarank;", r"mov.u32 \1, %cluster_ctarank; sub.s32 \1, 2, \1;"
    assert "combined in their order" in between_blocks(composed.prove(*backwards))[0].reason
    assert kernel("y[i] = cluster.reduce_all_add(v);", CLUSTERS, "u32").prove(*backwards).ok


@pytest.mark.parametrize(
    "edit",
    [
        (r"(?s)(try_wait.*?)add\.rn", r"\1sub.rn"),
        (r"(?s)(try_wait.*?and\.b32 %r\d+, %r\d+), 2;", r"\1, 1;"),
    ],
)
def test_a_cluster_scan_that_takes_the_wrong_totals_is_refuted(edit):
    scan = kernel("y[i] = cluster.exclusive_add(v);", "grid(n * 4) block(33) cluster(4)")
    (result,) = between_blocks(scan.prove(*edit))
    assert (result.verdict, "does not get the total" in result.reason) == ("refuted", True), result.reason


def test_nothing_between_blocks_is_proved_beside_a_grid_scan():
    report = kernel("y[0] = grid.reduce_add(cluster.inclusive_add(grid.inclusive_add(v)));", CLUSTERS).prove()
    assert [result.verdict for result in between_blocks(report)] == ["unknown"] * 3
    assert len(report.all_problems) == 3


def test_a_segmented_block_scan_is_proved_and_not_without_its_heads():
    scan = kernel("y[i] = block.segmented_add(v, i % s == 0);", "grid(n) block(40)")
    assert (scan.prove().all_problems, scan.prove().verdict) == ([], "proved")
    assert (
        scan.prove(r"(?s)(bar\.sync.*?)selp\.(\w+) (\S+), (\S+), (\S+),", r"\1selp.\2 \3, \5, \4,").verdict == "refuted"
    )


def test_a_step_that_no_launch_reaches_is_not_taken_on_trust():
    rare = r"\1 { .reg .pred p; .reg .b32 n; mov.u32 n, %nctaid.x; setp.eq.u32 p, n, 777; @p st.global.b32 \2, 5; }"
    edited, *_ = RIGHT_EDITS["one-way fences"]
    (result,) = between_blocks(edited.prove(r"(st\.global\.b32 (\[%rd\d+\]), 0;)", rare))
    assert (result.verdict, "no launch that was tried reaches" in result.reason) == ("unknown", True)


@pytest.mark.parametrize("condition, verdict", [("> 15", "refuted"), ("== 777", "unknown")])
def test_a_relaxed_ticket_does_not_hide_behind_the_size_of_the_grid(condition, verdict):
    guarded = kernel(f"if grid_dim.x {condition} {{ y[0] = grid.reduce_add(v); }}", "grid(n) block(2)", "u32")
    report = guarded.prove()
    assert (report.ok, bool(report.kernels[0].not_covered)) == (True, verdict == "unknown")
    assert guarded.prove("acq_rel", "relaxed").verdict == verdict


def test_a_fold_that_is_too_long_to_follow_is_unknown():
    fixed = kernel("y[0] = grid.reduce_add(v);", "grid(18) block(1)", "u32")
    (result,) = between_blocks(fixed.prove(r"(?s).*", lambda found: found[0].replace("%nctaid.x", "18")))
    assert (result.verdict, "folds 18 totals" in result.reason) == ("unknown", True)


def test_a_register_that_both_arms_of_a_skipped_branch_write_refutes_nothing():
    """Right code, in which a thread's rank comes out of a branch that the proof jumps over."""
    arms = r"""{ .reg .pred p; .reg .b64 n; ld.param.b64 n, [k_param_3]; setp.eq.b64 p, n, 7; @p bra other;
        \g<0> bra.uni joined; other: \g<0> joined: }"""
    edited, *_ = RIGHT_EDITS["one-way fences"]
    (result,) = between_blocks(edited.prove(r"mov\.u32 %r\d+, %tid\.x;", arms))
    assert (result.verdict, "depends on the branch on line" in result.reason) == ("unknown", True), result.reason
