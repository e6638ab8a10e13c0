"""Edits to the PTX of grid and cluster reductions, each labelled by the rules of the PTX memory model."""

import re
from dataclasses import dataclass
from functools import cached_property

from reducegen.errors import Source
from reducegen.passes import Options
from reducegen.pipeline import compile_kernel, emit, read_program
from reducegen.proof.kernels import prove_kernels
from reducegen.targets import find_target


@dataclass(frozen=True)
class Kernel:
    source: str
    arch: str = "sm_90"

    @cached_property
    def compiled(self):
        options = Options(find_target(self.arch))
        return compile_kernel(read_program(Source("<source>", self.source), options), "k", {}, options)

    @cached_property
    def ptx(self):
        return str(emit("ptx", [self.compiled]))

    def prove(self, *edits):
        """Strictly, after replacing the first match of each pattern. Edits come in pairs: old, then new."""
        ptx = re.sub(r"[ \t]+", " ", self.ptx) if edits else self.ptx
        for old, new in zip(edits[::2], edits[1::2], strict=True):
            ptx, count = re.subn(old, new, ptx, count=1)
            assert count, f"nothing matches `{old}`"
        target = self.compiled.options.target
        report = prove_kernels([self.compiled], self.ptx, target, False, given=Source("<ptx>", ptx))
        report.require_proofs()
        return report


def _looped(threads):
    return Kernel(f"""kernel k(x: f32[m, n], y: out f32[m, n]) grid(n / {threads}) block({threads}) cluster(2) {{
        for r in range(0, m) {{ y[r, global_id.x] = cluster.reduce_all_add(x[r, global_id.x]); }}
    }}""")


GRID = Kernel("kernel k(x: f32[n], y: out f32[1]) grid(n / 32) block(32) { y[0] = grid.reduce_add(x[global_id.x]); }")
OLD_GRID = Kernel(GRID.source, "sm_60")
CLUSTER, ONE_WARP = _looped(64), _looped(32)

_TICKET = r"atom\.acq_rel\.gpu(.*;)"
_STORE = r"(st\.global\.b32 \[%rd\d+\+16\].*;)"
_LOAD = r"ld\.(?:relaxed\.gpu|volatile)"
_BOTH_LOADS = rf"(?s){_LOAD}(.*){_LOAD}"
_RESET = r"st\.global\.b32 (\[%rd\d+\]), 0;"
_IS_LAST = r"setp\.eq\.b64 (%p\d+), (%rd\d+), (%rd\d+);"
_INIT_FENCE = r"fence\.mbarrier_init.*;"
_WAIT = r"parity\.acquire\.cluster"
_SPIN = r"(?s)(try_wait.*?)(@%p\d+ bra \S+;)"
RACE, WRONG, NOT_LAST, HANG = "races with", "does not get the total", "blocks go on to combine", "waits for ever"

# By the name: the kernel, a part of the reason, and the edit.
WRONG_EDITS = {
    "a relaxed ticket": (GRID, RACE, _TICKET, r"atom.relaxed.gpu\1"),
    "a ticket with no ordering": (GRID, RACE, _TICKET, r"atom\1"),
    "a ticket that only acquires": (GRID, RACE, _TICKET, r"atom.acquire.gpu\1"),
    "a ticket that only releases": (GRID, RACE, _TICKET, r"atom.release.gpu\1"),
    "a ticket for the block": (GRID, RACE, _TICKET, r"atom.acq_rel.cta\1"),
    "a ticket for the cluster": (GRID, RACE, _TICKET, r"atom.acq_rel.cluster\1"),
    "fences for the block": (GRID, RACE, _TICKET, r"membar.cta; atom\1 membar.cta;"),
    "fences around a ticket for the block": (GRID, RACE, _TICKET, r"fence.sc.gpu; atom.cta\1 fence.sc.gpu;"),
    "both fences before the ticket": (GRID, RACE, _TICKET, r"fence.gpu; fence.gpu; atom\1"),
    "one-way fences exchanged": (GRID, RACE, _TICKET, r"fence.acquire.gpu; atom\1 fence.release.gpu;"),
    "proxy fences": (GRID, RACE, _TICKET, r"fence.proxy.alias; atom\1 fence.proxy.alias;"),
    "the fence before the store": (GRID, RACE, _STORE, r"fence.gpu; \1", _TICKET, r"atom.acquire.gpu\1"),
    "the store after the release": (GRID, RACE, rf"(?s){_STORE[:-4]}[^;]*;)(.*?atom[^;]*;)", r"\2 \1"),
    "atomic totals, unordered": (GRID, RACE, r"st\.global(?=.*\+16)", "st.relaxed.gpu.global", _TICKET, r"atom\1"),
    "no first fence": (OLD_GRID, RACE, r"membar\.gl;", ""),
    "no second fence": (OLD_GRID, RACE, r"(?s)(atom.*)membar\.gl;", r"\1"),
    "the first load not coherent": (GRID, "not kept coherent", rf"{_LOAD}\.global", "ld.global.nc"),
    "the later loads not coherent": (GRID, "not kept coherent", rf"(?s)({_LOAD}.*){_LOAD}\.global", r"\1ld.global.nc"),
    "no barrier before the verdict": (GRID, RACE, r"bar\.sync 0;", ""),
    "no store": (GRID, WRONG, _STORE, ""),
    "a store past the end": (GRID, "out of bounds", r"(st\.global\.b32 \[%rd\d+)\+16", r"\1+20"),
    "a ticket that counts by two": (GRID, NOT_LAST, r"(atom.*), %r\d+;", r"\1, 2;"),
    "a ticket that is only read": (GRID, NOT_LAST, r"(atom.*), %r\d+;", r"\1, 0;"),
    "a ticket that is exchanged": (
        GRID,
        NOT_LAST,
        r"global\.add\.u32",
        "global.exch.b32",
        r"(atom.*), %r\d+;",
        r"\1, 7;",
    ),
    "a ticket cut to 16 bits": (GRID, NOT_LAST, r"(atom\S+ (%r\d+).*;)", r"\1 and.b32 \2, \2, 65535;"),
    "a ticket taken as signed": (GRID, NOT_LAST, r"(?s)(atom.*?)cvt\.u64\.u32", r"\1cvt.s64.s32"),
    "the first block as the last": (GRID, WRONG, _IS_LAST, r"setp.ne.b64 \1, \2, \3;"),
    "the last but one": (GRID, WRONG, r"(add\.s64 %rd\d+, %rd\d+), -1;", r"\1, -2;"),
    "no block as the last": (GRID, NOT_LAST, _IS_LAST, r"setp.lt.u64 \1, \2, \3;"),
    "a grid taken as flat": (GRID, "in a grid of 2 x 3 x 4", r"%ctaid\.y", "0"),
    "no reset": (GRID, "does not end at zero", _RESET, ""),
    "a fold that subtracts": (GRID, WRONG, rf"(?s)({_LOAD}.*{_LOAD}.*?)add\.rn", r"\1sub.rn"),
    "no fence for the mbarriers": (CLUSTER, RACE, _INIT_FENCE, ""),
    "a fence for the block": (CLUSTER, RACE, _INIT_FENCE, "fence.acq_rel.cta;"),
    "no cluster barrier": (
        CLUSTER,
        "has started",
        r"barrier\.cluster\.arrive.*;",
        "",
        r"barrier\.cluster\.wait.*;",
        "",
    ),
    "no wait for the cluster": (CLUSTER, "has started", r"barrier\.cluster\.wait.*;", ""),
    "no arrival": (CLUSTER, "do not take turns", r"barrier\.cluster\.arrive.*;", ""),
    "one mbarrier not made": (CLUSTER, "not initialised", r"mbarrier\.init.*\+8.*;", ""),
    "a relaxed wait": (CLUSTER, RACE, _WAIT, "parity.relaxed.cluster"),
    "a wait for the block": (CLUSTER, RACE, _WAIT, "parity.acquire.cta"),
    "a wait with no scope": (CLUSTER, RACE, _WAIT, "parity"),
    "a wait that is tried once": (CLUSTER, "block", _SPIN, r"\1"),
    "a wait for one phase always": (CLUSTER, "block", r"(try_wait.*), %r\d+;", r"\1, 0;"),
    "too few bytes": (CLUSTER, "block", r"(expect_tx.*), 8;", r"\1, 4;"),
    "too many bytes": (CLUSTER, HANG, r"(expect_tx.*), 8;", r"\1, 12;"),
    "a total that is not sent": (CLUSTER, HANG, r"st\.async.*;", ""),
    "a constant that is sent": (CLUSTER, WRONG, r"(st\.async\S+ \S+) %r\d+,", r"\1 0,"),
    "one slot for all blocks": (CLUSTER, RACE, "%cluster_ctarank", "0"),
    "one room for all rounds": (CLUSTER, "block", r"(?s)(site 0 out.*?and\.b32 %r\d+, %r\d+), 1;", r"\1, 0;"),
    "totals that are subtracted": (CLUSTER, WRONG, r"(?s)(try_wait.*?)add\.rn", r"\1sub.rn"),
    "no barrier for the warp": (ONE_WARP, RACE, r"bar\.warp\.sync.*;", ""),
}
RIGHT_EDITS = {
    "fences around a relaxed ticket": (GRID, _TICKET, r"fence.acq_rel.gpu; atom.relaxed.gpu\1 fence.acq_rel.gpu;"),
    "the older fences": (GRID, _TICKET, r"membar.gl; atom\1 membar.sys;"),
    "one-way fences": (GRID, _TICKET, r"fence.release.gpu; atom\1 fence.acquire.gpu;"),
    "a release and a fence": (GRID, _TICKET, r"atom.release.sys\1 fence.sc.gpu;"),
    "a fence and an acquire": (GRID, _TICKET, r"fence.gpu; atom.gpu.acquire\1"),
    "plain loads, which the acquire orders": (GRID, _BOTH_LOADS, r"ld\1ld"),
    "loads that acquire": (GRID, _BOTH_LOADS, r"ld.acquire.gpu\1ld.acquire.gpu"),
    "another test for the last": (GRID, _IS_LAST, r"setp.le.u64 \1, \2, \3;"),
    "a reset by exchange": (GRID, _RESET, r"{ .reg .b32 old; atom.global.exch.b32 old, \1, 0; }"),
    "a full fence for the mbarriers": (CLUSTER, _INIT_FENCE, "fence.acq_rel.cluster;"),
    "an arrival that releases": (CLUSTER, _INIT_FENCE, "", r"arrive\.relaxed", "arrive.release"),
    "a relaxed wait and a fence": (CLUSTER, _WAIT, "parity.relaxed.cluster", _SPIN, r"\1\2 fence.acquire.cluster;"),
    "a wait that does not block": (CLUSTER, "try_wait", "test_wait"),
    "a barrier for the whole block": (ONE_WARP, r"bar\.warp\.sync.*;", "bar.sync 0;"),
}
