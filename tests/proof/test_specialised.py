"""The proofs hold for the PTX that one call really runs, and for the forms that generated kernels take."""

import itertools
import re
from dataclasses import replace

import numpy as np
import pytest

import reducegen
from edits import Kernel
from reducegen import passes
from reducegen.ir.ops import Atomic, Compute, If, Mark, Opcode, Order, Region, Shuffle, ShuffleMode

TOTAL = """kernel k(x: f32[rows, n], y: out f32[1]) grid(rows) block(64) {
    var sum: f32 = 0;
    for at in range(4 * thread_id.x, n, 256) { sum += thread.reduce_add(x.load<4>(block_id.x, at, fill=0)); }
    y[0] = grid.reduce_max(block.reduce_all_add(sum));
}"""
BASE = np.zeros(4096, "f4")
ALIGNED = BASE[-BASE.ctypes.data % 16 // 4 :]
CALLS = {
    "fixed size": ALIGNED[:1024].reshape(4, 256),
    "aligned": ALIGNED[:1200].reshape(4, 300),
    "misaligned": ALIGNED[1:1025].reshape(4, 256),
    "strided": ALIGNED[:2048].reshape(4, 512)[:, ::2],
}
_fresh = itertools.count()


def test_each_version_of_a_kernel_is_proved():
    kernel = reducegen.compile(TOTAL, "sm_90", device="cpu").k
    versions = [kernel.specialise(x) for x in CALLS.values()]
    assert len({version.ptx for version in versions}) == len(CALLS)
    for report in (version.prove(strict=True) for version in versions):
        assert (report.all_problems, len(report.results)) == ([], 4)
        assert "specialised for" in str(report)


def _faulty(region, fault):
    def rewritten(op):
        return replace(op, then=_faulty(op.then, fault)) if isinstance(op, If) else fault(op)

    return replace(region, ops=tuple(map(rewritten, region.ops)))


@pytest.mark.parametrize(
    "fault",
    [
        lambda op: replace(op, mode=ShuffleMode.UP) if isinstance(op, Shuffle) else op,
        lambda op: replace(op, opcode=Opcode.MIN) if isinstance(op, Compute) and op.opcode is Opcode.MAX else op,
        lambda op: replace(op, order=Order.RELAXED) if isinstance(op, Atomic) else op,
        lambda op: (
            Compute(results=op.results, operands=op.operands, opcode=Opcode.COPY, span=op.span)
            if isinstance(op, Mark) and op.site == 0
            else op
        ),
    ],
    ids=["shuffle", "operator", "ticket", "marks"],
)
@pytest.mark.parametrize("call", ["fixed size", "strided"])
def test_a_fault_in_specialisation_is_not_proved(fault, call, monkeypatch):
    right = passes.specialise

    def wrong(*arguments):
        kernel, sites = right(*arguments)
        return replace(kernel, body=_faulty(kernel.body, fault)), sites

    monkeypatch.setattr(passes, "specialise", wrong)
    module = reducegen.compile(f"{TOTAL} // {next(_fresh)}, which no cache holds", "sm_75", device="cpu")
    assert module.prove(results=False).ok
    assert not module.k.specialise(CALLS[call]).prove(strict=True).ok


def test_a_collective_that_specialisation_loses_is_missed(monkeypatch):
    monkeypatch.setattr(passes, "specialise", lambda kernel, *_: (replace(kernel, body=Region(())), ()))
    report = reducegen.compile(f"{TOTAL} // lost", "sm_80", device="cpu").k.specialise(CALLS["aligned"]).prove()
    assert [result.reason for result in report.results] == ["the PTX has no code for it"] * 2


def test_block_collectives_beside_dynamic_shared_memory():
    kernel = Kernel("""kernel k(x: f32[n], y: out f32[n]) grid(n / 64) block(64) cluster(2) {
        shared row: f32[20000];
        for at in range(thread_id.x, 20000, 64) { row[at] = x[at]; }
        block.barrier();
        y[global_id.x] = cluster.reduce_all_max(block.inclusive_add(row[19999 - thread_id.x]));
    }""")
    assert ".extern .shared" in kernel.ptx
    assert (kernel.prove().all_problems, kernel.prove().verdict) == ([], "proved")
    assert kernel.prove(r"(?s)(site 0 in.*?)bar\.sync 0;", r"\1").verdict == "refuted"
    assert not kernel.prove(r"(?s)(site 0 in.*?, )k\$shared\d+;", r"\1k$dynamic;").ok


@pytest.mark.parametrize("threads", [20, 45])
def test_member_masks_that_name_only_the_lanes_that_exist(threads):
    body = """let v = subgroup.reduce_all_add(x[thread_id.x]);
        y[thread_id.x] = block.inclusive_max(v) + subgroup.ballot(v > 1);"""
    kernel = Kernel(f"kernel k(x: u32[64], y: out u32[64]) grid(1) block({threads}) {{ {body} }}", "sm_60")
    mask = str((1 << threads % 32) - 1)
    assert re.search(rf"\b{mask}\b", kernel.ptx)
    assert (kernel.prove().all_problems, kernel.prove().verdict) == ([], "proved")
    assert not kernel.prove(rf"\b{mask}\b", "255").ok


def test_a_tile_with_a_transposing_tree_and_fused_collectives():
    report = Kernel("""
    fn add_pairs(a: (f32, f32), b: (f32, f32)) -> (f32, f32) { return (a.0 + b.0, a.1 + b.1); }
    kernel k(x: f32[rows, 256], y: out f32[rows, 256]) grid(rows) block(64) {
        var v = x.load<4>(block_id.x, 4 * thread_id.x);
        let odd = subgroup.lane % 2 == 1;
        let kept = where(odd, v[2:], v[:2]) + subgroup.shuffle_xor(where(odd, v[:2], v[2:]), 1);
        let (a, b) = block.reduce_all((kept[0], kept[1]), add_pairs, (0, 0));
        y.store(block_id.x, 4 * thread_id.x, block.reduce_all_max(v) + subgroup.shuffle(a + b, subgroup.lane & 28));
    }""").prove()
    assert (report.all_problems, report.verdict) == ([], "proved")
