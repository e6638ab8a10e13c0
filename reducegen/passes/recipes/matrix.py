"""A float sum on the f64 matrix unit. It adds in another order than the tree, so it is only for fast math.

With the values as a 4x8 matrix, a product with ones sums its columns, and hands each lane two of the eight sums.
Four neighbouring lanes then hold them all, and a second product sums those.
"""

from __future__ import annotations

from reducegen.ir.ops import Const, MatrixProduct, Operand, Value
from reducegen.ir.types import F64
from reducegen.passes.recipes.lanes import Lanes, Values
from reducegen.passes.request import Request


def matrix_sum(lanes: Lanes, request: Request, values: Values) -> Values:
    b, one = lanes.b, Const.of(F64, 1)

    def product(left: Operand, right: Operand) -> tuple[Value, ...]:
        return b.emit(MatrixProduct(results=(Value(F64), Value(F64)), operands=(left, right), span=b.span))

    columns = product(one, b.convert(values[0], F64))
    return [b.convert(product(b.add(*columns), one)[0], values[0].type)]
