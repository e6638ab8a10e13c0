"""NVIDIA: how the blocks of a cluster hand each other their totals.

A cluster barrier would first drain the block's stores to global memory. Instead each block sends its words with
`st.async`, which counts them off on an `mbarrier` in the receiver's mailbox. Runs alternate between two barriers and
two rooms: a block can be one run ahead of another, but not two, since it needs that block's words to go on.
"""

from __future__ import annotations

from collections.abc import Sequence

from reducegen.backends.llvm.text import FunctionWriter, Typed, i32
from reducegen.ir.ops import ClusterGather, Order

_BARRIER_BYTES = 8
_WIDEST_ACCESS = 4  # words


def announce(w: FunctionWriter, rank: Typed, mailboxes: Sequence[Typed], order: Order) -> None:
    starts = [_address(w, mailbox) for mailbox in mailboxes]
    with w.only_if(w.binary("icmp eq", rank, 0)):
        for start in starts:
            for offset in (0, _BARRIER_BYTES):
                _run(w, f"mbarrier.init.shared::cta.b64 [$0+{offset}], 1;", start)
        if order.releases:
            _run(w, "fence.mbarrier_init.release.cluster;")
    w.call("void", "llvm.nvvm.barrier.cluster.arrive.relaxed.aligned")


def gather(
    w: FunctionWriter, rank: Typed, mailbox: Typed, blocks: int, order: Order, runs: Typed, *words: Typed
) -> list[Typed]:
    count, width = blocks * len(words), min(len(words), _WIDEST_ACCESS)
    start, turn = _address(w, mailbox), w.binary("and", runs, 1)
    barrier = w.binary("add", start, w.binary("mul", turn, _BARRIER_BYTES))
    first_word = w.binary("add", w.binary("mul", turn, count), ClusterGather.HEADER_WORDS)
    with w.only_if(w.binary("icmp eq", rank, 0)):
        own = w.binary("mul", w.call("i32", "llvm.nvvm.read.ptx.sreg.cluster.ctarank"), len(words))
        slot = w.binary("add", start, w.binary("mul", w.binary("add", first_word, own), 4))
        _run(w, f"mbarrier.arrive.expect_tx.shared::cta.b64 _, [$0], {4 * count};", barrier)
        for block in range(blocks):
            places = [_in_block(w, address, block) for address in (slot, barrier)]
            for at in range(0, len(words), width):
                _send(w, places, 4 * at, words[at : at + width])
    wait = f"mbarrier.try_wait.parity.{order}.cluster.shared::cta.b64 $0, [$1], $2;"
    phase = w.binary("and", w.binary("lshr", runs, 1), 1)
    w.repeat_until(lambda: w.assembly("i1", wait, "=b,r,r,~{memory}", [barrier, phase], "convergent nounwind"))
    room = w.let(mailbox.type, f"getelementptr i32, {mailbox}, {first_word}")
    type = f"<{count} x i32>"
    loaded = w.let(type, f"load {type}, {room}, align {4 * min(count & -count, _WIDEST_ACCESS)}")
    return [w.let("i32", f"extractelement {loaded}, i32 {at}") for at in range(count)]


def _send(w: FunctionWriter, places: Sequence[Typed], offset: int, words: Sequence[Typed]) -> None:
    sources = ", ".join(f"${2 + position}" for position in range(len(words)))
    type, sources = (f"v{len(words)}.b32", f"{{{sources}}}") if len(words) > 1 else ("b32", sources)
    _run(
        w,
        f"st.async.shared::cluster.mbarrier::complete_tx::bytes.{type} [$0+{offset}], {sources}, [$1];",
        *places,
        *words,
    )


def _in_block(w: FunctionWriter, address: Typed, block: int) -> Typed:
    return w.assembly("i32", "mapa.shared::cluster.u32 $0, $1, $2;", "=r,r,r", [address, i32(block)], "nounwind")


def _address(w: FunctionWriter, mailbox: Typed) -> Typed:
    return w.cast("ptrtoint", mailbox, "i32")


def _run(w: FunctionWriter, text: str, *words: Typed) -> None:
    w.assembly("void", text, ",".join([*"r" * len(words), "~{memory}"]), words, "nounwind")
