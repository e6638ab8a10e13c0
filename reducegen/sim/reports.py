"""The words for a race, and for a read of nothing."""

from __future__ import annotations

from collections.abc import Sequence, Set

from reducegen.errors import Span
from reducegen.sim.analysis import is_compilers
from reducegen.sim.history import READ, History, Use, Verb
from reducegen.sim.stamps import Reach, Stamps
from reducegen.sim.threads import INTERNAL_HINT, DivergenceError, Fault

_BY_FLAG = "write a flag after the data with `order=release`, and read it before the data with `order=acquire`"


def race(
    stamps: Stamps,
    history: History,
    element: int,
    later: tuple[Use, int],
    earlier: tuple[Use, int],
    reaches: Sequence[Reach],
    steering: Set[Span],
) -> Fault:
    """`reaches` are those of the kernel's releases and acquires. The reads at `steering` guard a collective."""
    (use, stamp), (other_use, other_stamp) = later, earlier
    (span, thread), (other_span, other) = stamps.identify(stamp), stamps.identify(other_stamp)
    needed = next(reach for reach in Reach if stamps.group(reach, stamp) == stamps.group(reach, other_stamp))
    plain = [each for each in (use, other_use) if each.reach is Reach.THREAD and not each.is_peek]
    if is_compilers(history.array):
        hint = INTERNAL_HINT
    elif not plain and needed > Reach.BLOCK and (narrow := use.safe_within(other_use)):
        hint = f"an atomic with {_scope(narrow)} is atomic only there: give both {_scope(needed)}"
    elif needed is Reach.BLOCK and other_span == span:
        hint = "give each thread its own element, let one thread write, or use an atomic"
    else:
        hint = _how_to_order(needed, reaches)
        if use.reach is not other_use.reach and Verb.READ in (each.verb for each in (use, other_use) if not each.reach):
            hint += ". To read an element while atomics change it, use `atomic_load`"
    message = f"race: {thread} {use.verb} {history.name(element)}, which {other} {other_use.verb} too"
    notes = [(f"the other thread {other_use.verb} it here", other_span)] * (other_span != span)
    if any(each == READ and place in steering for each, place in ((use, span), (other_use, other_span))):
        hint = f"the read decides who joins a collective or a barrier, so all must see one value: {hint}"
        return DivergenceError(message, span, hint=hint, notes=notes)
    return Fault(message, span, hint=hint, notes=notes)


def _how_to_order(needed: Reach, reaches: Sequence[Reach]) -> str:
    if needed is Reach.BLOCK:
        return "put `block.barrier()` between them; a collective is not a barrier" + f". Or {_BY_FLAG}" * bool(reaches)
    if not reaches:
        own = "give each its own elements, or use an atomic or `grid.reduce_add`"
        return f"nothing orders two blocks: {own}. To pass data, {_BY_FLAG}"
    if reaches[0] < needed:
        return f"a release or acquire with {_scope(reaches[0])} does not reach that far: give both {_scope(needed)}"
    return (
        f"no release and acquire lie between them: {_BY_FLAG}. For other threads' data, put `block.barrier()` between"
    )


def _scope(reach: Reach) -> str:
    return f"`scope={reach.name.lower()}`"


def unwritten_read(stamps: Stamps, history: History, element: int, use: Use, stamp: int) -> Fault:
    (span, thread), array = stamps.identify(stamp), history.array
    if is_compilers(array):
        hint = INTERNAL_HINT
    elif array.access == "shared":
        hint = "a shared array starts undefined: write it, then call `block.barrier()`"
    else:
        hint = f"an `out` array starts undefined: to read what the caller passes, declare `{array.name}: inout`"
    return Fault(f"{thread} {use.verb} {history.name(element)}, which nothing has written", span, hint=hint)
