"""What an edit could hide in or around a site, where no result proof looks; and the orderings that a source names."""

from dataclasses import replace

import pytest

from edits import Kernel
from reducegen.ir.ops import Fence, Order, Region, Scope, Store
from reducegen.pipeline import emit
from reducegen.proof.kernels import prove_kernels

SUM = Kernel("""kernel k(x: u32[n], y: out u32[n]) grid(ceil_div(n, 64)) block(64) {
    let i = global_id.x;
    let total = subgroup.reduce_all_add(if i < n { x[i] } else { 0 });
    if i < n { y[i] = total; }
}""")
UNROLLED = Kernel("""kernel k(x: u32[32], y: out u32[32]) grid(1) block(32) {
    var v = x[thread_id.x];
    for round in range(0, 3) { v = subgroup.reduce_all_add(v + 1); }
    y[thread_id.x] = v;
}""")
SHARED = Kernel("""kernel k(x: u32[64], y: out u32[64]) grid(1) block(64) {
    shared s: u32[64];
    s[thread_id.x] = x[thread_id.x];
    block.barrier();
    y[thread_id.x] = s[63 - thread_id.x];
}""")
_PASSING = """kernel k(data: inout i32[n], flag: inout i32[2], y: out i32[n]) grid(2) block(1) {{
    if block_id.x == 0 {{ data[0] = 7; {} }} else {{ {} y[0] = data[0]; }}
}}"""
_RELEASE, _ACQUIRE = "atomic_store(flag[0], 1, order=release);", "while atomic_load(flag[0], order=acquire) == 0 {}"
MESSAGE = Kernel(_PASSING.format(_RELEASE, _ACQUIRE))
FENCED = Kernel(_PASSING.format("fence(); atomic_store(flag[0], 1);", "while atomic_load(flag[0]) == 0 {} fence();"))
UPDATES = Kernel("""kernel k(count: inout i32[2], sum: inout f32[1]) grid(2) block(1) {
    atomic_add(count[0], 1);
    atomic_add(count[1], 1, order=acq_rel);
    atomic_add(sum[0], f32(block_id.x), order=release);
}""")
REDUX, IN, OUT = r"(redux.*;)", r"(mov\.b32 %r\d+), (%r\d+);( // reducegen site 0 in)", r"(mov\.b32 (%r\d+), .*out 0)"
DIFFERS = "is not as in the code that the source compiles to"


@pytest.mark.parametrize(
    "kernel, reason, edit",
    [
        (SUM, "writes memory between the marks", [REDUX, r"\1 st.global.b32 [%rd1], %r1;"]),
        (SUM, "writes memory between the marks", [REDUX, r"red.global.add.u32 [%rd1], 1; \1"]),
        (SUM, DIFFERS, [REDUX, r"\1 mov.b64 %rd1, 0;"]),
        (SUM, DIFFERS, [REDUX, r"\1 not.pred %p1, %p1;"]),
        (SUM, DIFFERS, [IN, r"\1, 5;\3"]),
        (SUM, DIFFERS, [IN, r"\1, %tid.x;\3"]),
        (SUM, DIFFERS, [IN, r"add.s32 \2, \2, 1;\n\1, \2;\3"]),
        (SUM, DIFFERS, [IN, r"@%p1 ret;\n\1, \2;\3"]),
        (SUM, DIFFERS, [IN, r"again: @%p1 bra again;\n\1, \2;\3"]),
        (SUM, DIFFERS, [OUT, r"\1\nmov.b32 \2, 0;"]),
        (SUM, DIFFERS, [OUT, r"\1\n@%p1 trap;"]),
        (SUM, DIFFERS, [r"(?s)(mov\.b32 (%r\d+), %r\d+; // reducegen site 0 in.*st\.global\S+ \S+) %r\d+", r"\1 \2"]),
        (SUM, DIFFERS, [r"(st\.global.*;)", r"\1 \1"]),
        (SUM, DIFFERS, [r"k_param_0\]", "k_param_1]"]),
        (SUM, DIFFERS, [r"@%p", "@!%p"]),
        (SUM, "is missing", [r"st\.global.*;", ""]),
        (SUM, "launch directives", [r"\.reqntid.*", r"\g<0>\n.reqnctapercluster 2"]),
        (
            UNROLLED,
            DIFFERS,
            [r"(?s)// reducegen site 0 in 0(.*?)redux\S+ (\S+ %r\d+), \S+;(.*?)// red[^\n]*", r"\1mov.b32 \2;\3"],
        ),
        (UNROLLED, DIFFERS, [r"(?s)(out 0.*?mov\.b32 %r\d+), %r\d+;( // reducegen site 0 in)", r"\1, %r1;\2"]),
        (SHARED, "`bar.sync` is missing", [r"bar\.sync.*;", ""]),
        (SHARED, DIFFERS, [r"(?s)(st\.shared.*?;)(.*?ld\.shared.*?;)", r"\2 \1"]),
        (MESSAGE, DIFFERS, [r"(?s)(st\.global.*?;)(.*?st\.release.*?;)", r"\2 \1"]),
        (MESSAGE, DIFFERS, [r"ld\.global", "ld.global.nc"]),
    ],
)
def test_an_edit_that_no_result_proof_sees_is_not_proved(kernel, reason, edit):
    assert kernel.prove().ok
    report = kernel.prove(*edit)
    assert report.verdict == "unknown"
    assert reason in report.all_problems[0], report.all_problems


def test_code_for_an_older_source_is_not_proved():
    stale = Kernel(SUM.source.replace("x[i]", "x[i] * 2"))
    assert DIFFERS in SUM.prove(r"(?s).*", lambda _: stale.ptx).all_problems[0]


@pytest.mark.parametrize(
    "edit",
    [
        [r"(?s).*", lambda found: found[0].replace("%rd", "%wide").replace("$L__BB0", "label")],
        [r"ret;", "mov.b32 %r0, 1; fence.sc.sys; ret;"],
        [r"@(%p\d+) bra (\S+);", r"@!\1 bra on; bra \2; on:"],
        [r"(?s)(mov\.u32 \S+ %ctaid\.x;)(.*?mov\.u32 \S+ %tid\.x;)", r"\1 \2 // a comment"],
    ],
)
def test_what_changes_nothing_is_proved(edit):
    report = SUM.prove(*edit)
    assert (report.verdict, report.all_problems) == ("proved", [])


@pytest.mark.parametrize("arch", ["sm_60", "sm_90"])
@pytest.mark.parametrize("kernel, count", [(MESSAGE, 2), (FENCED, 4), (UPDATES, 2)])
def test_the_sources_orderings_are_found(kernel, count, arch):
    report = replace(kernel, arch=arch).prove()
    assert (report.all_problems, [result.verdict for result in report.results]) == ([], ["proved"] * count)


@pytest.mark.parametrize(
    "kernel, edit",
    [
        (MESSAGE, [r"st\.release", "st.relaxed"]),
        (MESSAGE, [r"st\.release\.gpu", "st"]),
        (MESSAGE, [r"st\.release\.gpu", "st.release.cluster"]),
        (MESSAGE, [r"st\.release(.*;)", r"st.relaxed\1 fence.gpu;"]),
        (MESSAGE, [r"st\.release", "fence.cta; st.relaxed"]),
        (MESSAGE, [r"ld\.acquire\.gpu", "ld.volatile"]),
        (MESSAGE, [r"ld\.acquire\.gpu", "ld.acquire.cta"]),
        (FENCED, [r"fence.*;", ""]),
        (FENCED, [r"fence.*;", "fence.acq_rel.cta;"]),
        (FENCED, [r"(?s)(fence[^;]*;)([^@]*?st\.relaxed.*?;)", r"\2 \1"]),
        (FENCED, [r"ld\.relaxed\.gpu", "ld"]),
        (replace(MESSAGE, arch="sm_60"), [r"membar.*;", ""]),
        (UPDATES, [r"atom\.acq_rel", "atom.acquire"]),
        (UPDATES, [r"atom\.global", "atom.cta.global"]),
        (UPDATES, [r"atom\.acq_rel\.gpu", "atom", r"atom\.global", "atom.acq_rel.gpu.global"]),
    ],
)
def test_an_ordering_that_is_missing_or_weaker_is_refuted(kernel, edit):
    assert kernel.prove(*edit).verdict == "refuted"


@pytest.mark.parametrize(
    "kernel, edit",
    [
        (MESSAGE, [r"st\.release", "fence.acq_rel.gpu; st.relaxed"]),
        (MESSAGE, [r"ld\.acquire\.gpu(.*;)", r"ld.volatile\1 membar.gl;"]),
        (MESSAGE, [r"st\.release\.gpu", "st.release.sys"]),
        (FENCED, [r"fence.*;", "fence.sc.sys;"]),
    ],
)
def test_an_ordering_in_another_form_is_proved(kernel, edit):
    assert kernel.prove(*edit).all_problems == []


@pytest.mark.parametrize(
    "fault",
    [
        lambda op: None if isinstance(op, Fence) else op,
        lambda op: replace(op, scope=Scope.BLOCK) if isinstance(op, Fence) else op,
        lambda op: replace(op, order=Order.RELAXED) if isinstance(op, Store) and op.order.releases else op,
    ],
)
def test_a_pass_that_weakens_an_ordering_is_refuted(fault):
    body = f"y[0] = 1; fence(); y[1] = 2; {_RELEASE}"
    compiled = Kernel(f"kernel k(flag: inout i32[1], y: out i32[2]) grid(1) block(1) {{ {body} }}").compiled
    ops = tuple(filter(None, map(fault, compiled.lowered.body.ops)))
    faulty = replace(compiled, lowered=replace(compiled.lowered, body=Region(ops)))
    verdicts = [prove_kernels([k], emit("ptx", [k]), k.options.target, False).verdict for k in (compiled, faulty)]
    assert verdicts == ["proved", "refuted"]
