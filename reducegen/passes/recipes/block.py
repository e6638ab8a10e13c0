"""Block reductions and scans, with one barrier.

Each subgroup works out its total by its own best recipe, and writes it to shared memory. After the barrier, every
subgroup combines those totals for itself, so nothing has to be handed back. The recipes differ in how that second step
is spread over the lanes. Fused reductions share the barrier.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from reducegen.ir.monoids import empty_total, segmented_monoid
from reducegen.ir.ops import FALSE, TRUE, Barrier, Const, Kind, Monoid, Opcode, Operand, Scope, Strategy
from reducegen.ir.rewrite import combine, combine_all
from reducegen.ir.types import I32
from reducegen.passes.recipes.lanes import Lanes, Slots, Values, flat
from reducegen.passes.recipes.scan import without_own
from reducegen.passes.request import Request


def gather(lanes: Lanes, request: Request, values: Values) -> Values:
    """Every thread reads all the totals. It needs no other lane, so it serves a block with a tail too."""
    return flat(
        [
            combine_all(lanes.b, monoid, slots.read(Const(I32, 0), lanes.subgroups))
            for monoid, slots in zip(request.monoids, write_totals(lanes, request, values), strict=True)
        ]
    )


def spread(log2_each: int, lanes: Lanes, request: Request, values: Values) -> Values:
    """Each lane combines `2**log2_each` totals, and each group of lanes that covers them all finishes the tree."""
    log2_each = max(log2_each, request.log2_size - lanes.log2_size)
    if lanes.subgroups % (1 << log2_each) or _needs_padding_by_user(lanes, request):
        return gather(lanes, request, values)
    b, log2_group = lanes.b, request.log2_size - log2_each
    first = b.shl(b.and_(lanes.lane(), (1 << log2_group) - 1), log2_each)
    exists = TRUE if lanes.subgroups == 1 << request.log2_size else b.lt(first, lanes.subgroups)
    parts = [
        _read_or_identity(lanes, monoid, slots, exists, first, 1 << log2_each)
        for monoid, slots in zip(request.monoids, write_totals(lanes, request, values), strict=True)
    ]
    # A forced `redux` is for the first step: these groups are narrow.
    second = replace(request, strategy=Strategy.AUTO) if request.strategy is Strategy.REDUX else request
    return flat(in_subgroups(lanes, second, request.kind, log2_group, parts))


def _needs_padding_by_user(lanes: Lanes, request: Request) -> bool:
    """A user's identity is never combined with anything, since with floats it may be exact only on paper."""
    return lanes.subgroups != 1 << request.log2_size and not all(monoid.builtin for monoid in request.monoids)


def padded(lanes: Lanes, request: Request, values: Values) -> Values:
    """Lane `l` takes subgroup `l`'s total, the rest take the identity, and the whole subgroup reduces again."""
    b, parts = lanes.b, []
    for monoid, slots in zip(request.monoids, write_totals(lanes, request, values), strict=True):
        if monoid.name in ("add", "xor"):
            exists = TRUE if lanes.subgroups == lanes.size else b.lt(lanes.lane(), lanes.subgroups)
            parts.append(_read_or_identity(lanes, monoid, slots, exists, lanes.lane(), 1))
        else:  # counting a total twice changes nothing
            parts += slots.read(b.compute(Opcode.MIN, lanes.lane(), lanes.subgroups - 1), 1)
    return flat(in_subgroups(lanes, request, request.kind, lanes.log2_size, parts))


def scan(lanes: Lanes, request: Request, values: Values) -> Values:
    """Goes on with the subgroup scan's rounds: each bit of the subgroup's id stands for a group of earlier ones."""
    b = lanes.b
    totals, slots = _scan_subgroups(lanes, request, values)
    monoid = segmented_monoid(request.monoid, b.span) if request.kind is Kind.SEGMENTED else request.monoid
    is_empty = b.eq(lanes.lane(), 0) if request.kind is Kind.EXCLUSIVE and not monoid.builtin else FALSE
    for count in (1 << level for level in range(request.log2_size)):
        takes = b.ne(b.and_(lanes.subgroup_id(), count), 0)
        before = combine_all(
            lanes.b, monoid, slots.read(b.select(takes, b.and_(lanes.subgroup_id(), -2 * count), 0), count)
        )
        kept = b.select_each(b.and_(takes, is_empty), before, totals) if is_empty != FALSE else totals
        totals = lanes.combine_if(b.and_(takes, b.not_(is_empty)), monoid, before, totals, kept)
        is_empty = is_empty if is_empty == FALSE else b.and_(is_empty, b.not_(takes))
    return totals[: len(request.monoid.types)]


def scan_by_reduction(lanes: Lanes, request: Request, values: Values) -> Values:
    """Where the order is free, the subgroups before this one are one more reduction."""
    totals, slots = _scan_subgroups(lanes, request, values)
    part = _read_or_identity(
        lanes, request.monoid, slots, lanes.b.lt(lanes.lane(), lanes.subgroup_id()), lanes.lane(), 1
    )
    (before,) = in_subgroups(lanes, request, Kind.REDUCE_ALL, lanes.log2_size, [part])
    return combine(lanes.b, request.monoid, before, totals)


def write_totals(lanes: Lanes, request: Request, values: Values) -> list[Slots]:
    b, written = lanes.b, []
    totals = in_subgroups(lanes, request, Kind.REDUCE, lanes.log2_size, request.split(values))
    for monoid, total in zip(request.monoids, totals, strict=True):
        written.append(lanes.slots(monoid.types, lanes.subgroups))
        written[-1].write(b.eq(lanes.lane(), 0), lanes.subgroup_id(), total)
    b.emit(Barrier(for_scratch=True, span=b.span))
    return written


def _scan_subgroups(lanes: Lanes, request: Request, values: Values) -> tuple[Values, Slots]:
    """Each thread's prefix inside its subgroup, and the totals of the full subgroups.

    In a segmented scan, each has one more part: whether it holds a head.
    """
    b, monoid, is_segmented = lanes.b, request.monoid, request.kind is Kind.SEGMENTED
    kind = Kind.SEGMENTED if is_segmented else Kind.INCLUSIVE
    (totals,) = in_subgroups(lanes, request, kind, lanes.log2_size, [values])
    if is_segmented:
        heads = b.and_(lanes.ballot(values[-1]), lanes.prefix_mask(lanes.log2_size, inclusive=True))
        monoid, totals = segmented_monoid(monoid, b.span), [*totals, b.ne(heads, 0)]
    slots = lanes.slots(monoid.types, lanes.subgroups)
    slots.write(b.eq(lanes.lane(), lanes.size - 1), lanes.subgroup_id(), totals)
    if request.kind is Kind.EXCLUSIVE:
        first = b.select_each(b.eq(lanes.subgroup_id(), 0), empty_total(monoid), monoid.identity)
        own = [b.convert(value, type) for value, type in zip(values, monoid.types, strict=True)]
        totals = without_own(lanes, monoid, totals, own, lanes.log2_size, first)
    b.emit(Barrier(for_scratch=True, span=b.span))
    return totals, slots


def in_subgroups(lanes: Lanes, request: Request, kind: Kind, log2_size: int, values: Sequence[Values]) -> list[Values]:
    requests = [
        Request(
            Scope.SUBGROUP,
            kind,
            (monoid,),
            log2_size,
            request.strategy,
            request.span,
            part[0].type is not monoid.types[0],
        )
        for monoid, part in zip(request.monoids, values, strict=True)
    ]
    return lanes.serve(requests, values)


def _read_or_identity(
    lanes: Lanes, monoid: Monoid, slots: Slots, exists: Operand, first: Operand, count: int
) -> Values:
    total = combine_all(lanes.b, monoid, slots.read(lanes.b.select(exists, first, 0), count))
    return lanes.b.select_each(exists, total, monoid.identity)
