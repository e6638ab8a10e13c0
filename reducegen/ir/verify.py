"""Checks that IR is well formed. A failure here is a fault in the compiler, never in the user's program."""

from __future__ import annotations

from collections.abc import Sequence
from typing import assert_never

from reducegen.errors import CompileError, Span
from reducegen.ir.ops import (
    APPROXIMATIONS,
    COMPARISONS,
    VECTOR_BYTES,
    Aligned,
    Argument,
    Array,
    Assert,
    Atomic,
    Barrier,
    ClusterBarrier,
    ClusterGather,
    Collective,
    Compute,
    Const,
    Coordinate,
    Effect,
    Exit,
    Fence,
    If,
    Kernel,
    Kind,
    Load,
    Loop,
    Mark,
    MatrixProduct,
    NativeReduce,
    Op,
    Opcode,
    Operand,
    Order,
    PredicatedStore,
    Prefetch,
    Print,
    Region,
    RowMove,
    Scope,
    Shuffle,
    ShuffleCall,
    Store,
    Value,
    Vote,
)
from reducegen.ir.types import BOOL, F32, F64, I32, I64, U32, U64, Scalar

_WRONG_TYPES = "has operands or results of the wrong types"
_MIXES_TYPES = frozenset({Opcode.CONVERT, Opcode.SATURATE, Opcode.BITCAST, Opcode.SELECT})
_FOR_FLOATS = APPROXIMATIONS | set(map(Opcode, ["nanmin", "nanmax", "fma", "sqrt", "floor", "ceil", "trunc", "round"]))
_NOT_FOR_FLOATS = frozenset(map(Opcode, ["rem", "and", "or", "xor", "shl", "shr", "popcount", "leading_zeros"]))
_ORDERS: dict[type, tuple[Order, ...]] = {
    Load: (Order.PLAIN, Order.RELAXED, Order.ACQUIRE),
    Store: (Order.PLAIN, Order.RELAXED, Order.RELEASE),
    Atomic: (Order.RELAXED, Order.ACQUIRE, Order.RELEASE, Order.ACQ_REL),
    Fence: (Order.ACQUIRE, Order.RELEASE, Order.ACQ_REL),
}


def verify(kernel: Kernel) -> Kernel:
    """Returns the kernel, if each value is defined once and before its uses, and each operation keeps its own rules."""
    verifier = _Verifier(kernel)
    verifier.region(kernel.prologue, kernel.span, "the prologue")
    verifier.visible.update(result for op in kernel.prologue.ops for result in op.results)
    for array in kernel.arrays:
        sizes = (*array.shape, *(array.strides or ()))
        if not verifier.sees(sizes) or len(array.strides or array.shape) != len(array.shape):
            raise _fault(f"`{array.name}` lacks a size or a stride", array.span)
    verifier.region(kernel.body, kernel.span, "the body")
    return kernel


class _Verifier:
    def __init__(self, kernel: Kernel) -> None:
        self.visible = {item.value for item in kernel.launch_parameters if isinstance(item, Argument)}
        self.arrays = {*kernel.arrays, *kernel.shared}
        self.loop_depth = 0

    def sees(self, operands: Sequence[Operand]) -> bool:
        for operand in operands:  # noqa: SIM110, a generator would take twice as long
            if not isinstance(operand, Const) and operand not in self.visible:
                return False
        return True

    def region(self, region: Region, span: Span, owner: str) -> None:
        defined: list[Value] = list(region.parameters)
        self.visible.update(defined)
        for op in region.ops:
            if problem := self._problem(op):
                raise _fault(f"{type(op).__name__} {problem}", op.span)
            for inner in op.regions:
                self.loop_depth += isinstance(op, Loop)
                self.region(inner, op.span, type(op).__name__)
                self.loop_depth -= isinstance(op, Loop)
            self.visible.update(op.results)
            defined += op.results
        if not self.sees(region.yields):
            raise _fault(f"{owner} yields a value that is not defined", span)
        self.visible.difference_update(defined)

    def _problem(self, op: Op) -> str | None:
        if not self.sees(op.operands):
            return "reads a value that is not defined"
        if not self.visible.isdisjoint(op.results):
            return "defines a value twice"
        if isinstance(op, Compute):
            return None if _computes(op) else _WRONG_TYPES
        if not _types_agree(op):
            return _WRONG_TYPES
        if isinstance(op, ClusterGather) and op.mailbox not in self.arrays:
            return f"names `{op.mailbox.name}`, which is not the kernel's"
        if isinstance(op, (Load, Store, Aligned, Prefetch, Atomic, PredicatedStore)):
            if op.array not in self.arrays:
                return f"names `{op.array.name}`, which is not the kernel's"
            if op.array.access == "in" and op.effects & (Effect.WRITES | Effect.ATOMIC):
                return f"takes it that `{op.array.name}` may change, but it is read-only"
        if isinstance(op, (Load, Store, Atomic, Fence)) and (
            op.order not in _ORDERS[type(op)] or op.scope is Scope.SUBGROUP
        ):
            return f"cannot be {op.order} at {op.scope} scope"
        return "is inside a loop" if isinstance(op, Exit) and self.loop_depth else None


def _types(operands: Sequence[Operand]) -> list[Scalar]:
    return [operand.type for operand in operands]


def _types_agree(op: Op) -> bool:
    given, results = [operand.type for operand in op.operands], [result.type for result in op.results]
    match op:
        case Compute():
            return _computes(op)
        case Coordinate():
            return (given, results) == ([], [I32])
        case Load():
            return given == _indices(op.array) and _moves_as_one(op.array, results, op.order)
        case Store():
            rank = len(op.array.shape)
            return (
                given[:rank] == _indices(op.array) and _moves_as_one(op.array, given[rank:], op.order) and not results
            )
        case Aligned():
            return (given, results) == (_indices(op.array), [BOOL])
        case Prefetch():
            return (given, results) == (_indices(op.array), []) and op.array.access != "shared"
        case Atomic():
            values = results * (2 if op.operator == "cas" else 1)
            adds_halves = op.operator == "add" and op.array.element.is_half and results == [op.array.element]
            return given == _indices(op.array) + values and (adds_halves or _moves_as_one(op.array, results, op.order))
        case If():
            return given == [BOOL] and _types(op.then.yields) == _types(op.otherwise.yields) == results
        case Loop():
            return given == results == _types(op.body.parameters) and _types(op.body.yields) == [BOOL, *given]
        case Collective():
            return results == list(op.monoid.types) and given == results + [BOOL] * (op.kind is Kind.SEGMENTED)
        case ShuffleCall():
            return given == [*results, I32]
        case Vote(kind="match_any"):
            return [type.kind for type in given] in (["bool"], ["unsigned"]) and results in ([U32], [U64])
        case Vote():
            return given == [BOOL] and results in ([[U32], [U64]] if op.kind == "ballot" else [[BOOL]])
        case Print():
            return len(op.texts) == len(given) + 1 and not results
        case Assert() | Exit():
            return (given, results) == ([BOOL], [])
        case Barrier() | Fence() | ClusterBarrier():
            return not given and not results
        case Shuffle():
            return (given, results) == ([U32, I32], [U32])
        case RowMove():
            return given == results == [U32]
        case NativeReduce() | Mark():
            return given == results and len(given) == 1
        case MatrixProduct():
            return given == results == [F64, F64]
        case PredicatedStore():
            return given[:2] == [BOOL, I32] and _moves_as_one(op.array, given[2:], Order.PLAIN) and not results
        case ClusterGather():
            return given[:1] == [I32] and set(given[1:]) == set(results) == {U32}
        case _:
            assert_never(op)


def _computes(op: Compute) -> bool:
    opcode, operands = op.opcode, op.operands
    if len(operands) != opcode.arity or len(op.results) != 1:
        return False
    first, result = operands[0].type, op.results[0].type
    if opcode is Opcode.COPY:
        return first is result
    if opcode not in _MIXES_TYPES:
        is_alike = first is operands[-1].type is operands[len(operands) // 2].type
        is_defined = not first.is_narrow_float and opcode not in (_NOT_FOR_FLOATS if first.is_float else _FOR_FLOATS)
        return is_alike and is_defined and result is (BOOL if opcode in COMPARISONS else first)
    if opcode is Opcode.SELECT:
        return first is BOOL and operands[1].type is operands[2].type is result
    if opcode is Opcode.SATURATE:
        return first is F32 and result.is_fp8
    return opcode is Opcode.CONVERT or first.bits == result.bits


def _indices(array: Array) -> list[Scalar]:
    return [I64] * len(array.shape)


def _moves_as_one(array: Array, types: list[Scalar], order: Order) -> bool:
    size = len(types) * array.element.bytes
    fits = size <= VECTOR_BYTES if order is Order.PLAIN else len(types) == 1 and size >= 4
    return set(types) == {array.element} and size.bit_count() == 1 and fits


def _fault(problem: str, span: Span) -> CompileError:
    return CompileError(f"internal: {problem}", span, hint="this is a fault in reducegen")
