"""Reductions and scans of flags: a ballot hands every lane all the inputs, and a mask picks those that it is owed."""

from __future__ import annotations

from reducegen.ir.ops import Kind, Opcode
from reducegen.passes.recipes.lanes import Lanes, Values
from reducegen.passes.request import Request


def vote(lanes: Lanes, request: Request, values: Values) -> Values:
    b, operator, log2_size = lanes.b, request.monoid.name, request.log2_size
    # A lane that does not exist votes false, so `and` looks for a lane that objects.
    flag = b.not_(values[0]) if operator == "and" else values[0]
    if request.kind.is_reduction and operator in ("and", "or"):
        found = lanes.any_in_group(flag, log2_size)
    else:
        is_scan = not request.kind.is_reduction
        mask = lanes.prefix_mask(log2_size, request.kind is Kind.INCLUSIVE) if is_scan else lanes.group_mask(log2_size)
        votes = b.and_(lanes.ballot(flag), mask)
        if operator == "add":
            return [b.convert(b.compute(Opcode.POPCOUNT, votes), request.monoid.types[0])]
        found = b.ne(b.and_(b.compute(Opcode.POPCOUNT, votes), 1) if operator == "xor" else votes, 0)
    return [b.not_(found) if operator == "and" else found]
