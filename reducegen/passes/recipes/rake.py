"""Block reductions that the first subgroup finishes alone.

That saves the others' shuffles. But it takes longer, and if all threads want the total, a second barrier hands it back.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from reducegen.ir.monoids import is_order_free
from reducegen.ir.ops import TRUE, Barrier, Const, Kind, Monoid, Opcode, Operand
from reducegen.ir.rewrite import combine_all
from reducegen.ir.types import I32
from reducegen.passes.recipes.block import in_subgroups, write_totals
from reducegen.passes.recipes.lanes import Lanes, Values, flat
from reducegen.passes.request import Request

_QUAD = 4  # values of 32 bits in the widest load
_QUADS_IN_THE_BANKS = 8


def of_values(lanes: Lanes, request: Request, values: Values) -> Values:
    """Every thread's value goes to shared memory, and each lane takes an equal share of them."""
    b, monoids, boards = lanes.b, request.monoids, []
    types = [type for monoid in monoids for type in monoid.types]
    values = [b.convert(value, type) for value, type in zip(values, types, strict=True)]  # some may be flags to count
    rank = b.add(b.mul(lanes.subgroup_id(), lanes.size), lanes.lane())
    for monoid, part in zip(monoids, request.split(values), strict=True):
        boards.append(lanes.slots(monoid.types, lanes.threads, takes_turns=request.kind is Kind.REDUCE))
        boards[-1].write(TRUE, rank, part)
    shares = [_share(lanes, monoid) for monoid in monoids]
    b.emit(Barrier(for_scratch=True, span=b.span))

    def raked() -> list[Values]:
        return [
            combine_all(b, monoid, [value for run in share for value in board.read(*run)])
            for monoid, board, share in zip(monoids, boards, shares, strict=True)
        ]

    return _finished(lanes, request, values, raked)


def of_totals(lanes: Lanes, request: Request, values: Values) -> Values:
    """Each lane takes one subgroup's total. The operator must not mind meeting the last one again."""
    boards = write_totals(lanes, request, values)
    slot = lanes.b.compute(Opcode.MIN, lanes.lane(), lanes.subgroups - 1)
    return _finished(lanes, request, values, lambda: [board.read(slot, 1)[0] for board in boards])


def _finished(lanes: Lanes, request: Request, values: Values, shares: Callable[[], Sequence[Values]]) -> Values:
    b, only_slot, is_first = lanes.b, Const(I32, 0), lanes.b.eq(lanes.subgroup_id(), 0)

    def totals() -> list[Values]:
        return in_subgroups(lanes, request, Kind.REDUCE, lanes.log2_size, shares())

    if request.kind is Kind.REDUCE:
        return b.branch(is_first, lambda: flat(totals()), lambda: values)
    results = [lanes.slots(monoid.types, 1, takes_turns=False) for monoid in request.monoids]

    def hand_back() -> None:
        for result, total in zip(results, totals(), strict=True):
            result.write(b.eq(lanes.lane(), 0), only_slot, total)

    b.branch(is_first, hand_back)
    b.emit(Barrier(for_scratch=True, span=b.span))
    return flat([result.read(only_slot, 1)[0] for result in results])


def _share(lanes: Lanes, monoid: Monoid) -> list[tuple[Operand, int]]:
    """The runs of slots that a lane reads, as (first, count). It meets no other lane in a bank."""
    b, count = lanes.b, lanes.subgroups
    if is_order_free(monoid):
        return [(b.add(lanes.lane(), at * lanes.size), 1) for at in range(count)]
    # Lanes take their neighbouring quads in different orders. That only swaps operands, and the operators commute.
    first, quads = b.mul(lanes.lane(), count), count // _QUAD
    if quads > 1:
        turn = b.and_(b.shr(lanes.lane(), (_QUADS_IN_THE_BANKS // quads).bit_length() - 1), quads - 1)
        first = b.add(first, b.mul(turn, _QUAD))
    return [(b.xor(first, at * _QUAD), _QUAD) for at in range(quads)]
