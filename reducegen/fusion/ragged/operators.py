"""What each `op` computes in, and what it gives."""

from __future__ import annotations

from reducegen.fusion.trace.dtypes import computed_in
from reducegen.ir.types import F64, I64, U64, Scalar

OPERATORS = ("sum", "mean", "prod", "min", "max")  # numbered as in operators.rk


def result_type(op: str, type: Scalar) -> Scalar:
    """As NumPy's function of that name."""
    if type.is_float or op in ("min", "max"):
        return type
    return F64 if op == "mean" else U64 if type.kind == "unsigned" else I64


def carried_in(op: str, type: Scalar) -> Scalar:
    return computed_in(result_type(op, type))
