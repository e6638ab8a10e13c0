"""Accesses to arrays, and what orders them between threads. The model is that of C++ and PTX, with scopes."""

from __future__ import annotations

from dataclasses import dataclass
from enum import StrEnum, auto
from typing import ClassVar, Literal

from reducegen.ir.ops.operation import Effect, Operation, Scope
from reducegen.ir.ops.values import Array


class Order(StrEnum):
    PLAIN = auto()  # not atomic: it is a race if another thread's write is not ordered with it
    RELAXED = auto()
    ACQUIRE = auto()
    RELEASE = auto()
    ACQ_REL = auto()

    @property
    def acquires(self) -> bool:
        return self in (Order.ACQUIRE, Order.ACQ_REL)

    @property
    def releases(self) -> bool:
        return self in (Order.RELEASE, Order.ACQ_REL)

    @property
    def effects(self) -> Effect:
        if self is Order.PLAIN:
            return Effect.NONE
        return Effect.ATOMIC if self is Order.RELAXED else Effect.ATOMIC | Effect.SYNCHRONISES


@dataclass(frozen=True, slots=True, eq=False, kw_only=True)
class Load(Operation):
    """Operands: an i64 index for each axis. Several results are neighbours, aligned to their whole size.

    An atomic load is relaxed or acquires, and has one result.
    """

    array: Array
    order: Order = Order.PLAIN
    scope: Scope = Scope.GRID  # of the threads for which it is atomic and ordered

    @property
    def effects(self) -> Effect:
        return Effect.MAY_FAULT | self.order.effects | (Effect.NONE if self.array.access == "in" else Effect.READS)


@dataclass(frozen=True, slots=True, eq=False, kw_only=True)
class Store(Operation):
    """Operands: the indices, then the values. Several values are neighbours, aligned to their whole size.

    An atomic store is relaxed or releases, and has one value.
    """

    array: Array
    order: Order = Order.PLAIN
    scope: Scope = Scope.GRID

    @property
    def effects(self) -> Effect:
        return Effect.MAY_FAULT | Effect.WRITES | self.order.effects


@dataclass(frozen=True, slots=True, eq=False, kw_only=True)
class Aligned(Operation):
    """Whether `count` neighbours from the indexed element may move as one. False is always a safe answer."""

    array: Array
    count: int

    effects: ClassVar = Effect.NONE


@dataclass(frozen=True, slots=True, eq=False, kw_only=True)
class Prefetch(Operation):
    """A hint that the indexed element of a global array, which exists, will soon be read. A back end may drop it."""

    array: Array

    effects: ClassVar = Effect.MAY_FAULT | Effect.OBSERVED


AtomicOperator = Literal["add", "min", "max", "and", "or", "xor", "exchange", "cas"]


@dataclass(frozen=True, slots=True, eq=False, kw_only=True)
class Atomic(Operation):
    """An update. Operands: the indices, for `cas` the expected value, then the value. Gives the old one.

    A `cas` that fails writes nothing, and so does not release. It compares bits, and only the passes use it on floats,
    to replace their `min` and `max`. Only `add` takes 16 bits, of f16 or bf16.
    """

    array: Array
    operator: AtomicOperator
    order: Order = Order.RELAXED
    scope: Scope = Scope.GRID

    @property
    def is_float_extreme(self) -> bool:
        return self.operator in ("min", "max") and self.array.element.is_float

    @property
    def effects(self) -> Effect:
        return Effect.MAY_FAULT | Effect.READS | Effect.WRITES | self.order.effects


@dataclass(frozen=True, slots=True, eq=False, kw_only=True)
class Fence(Operation):
    """Makes this thread's earlier atomic reads acquire, its later atomic writes release, or both."""

    order: Order = Order.ACQ_REL
    scope: Scope = Scope.GRID

    effects: ClassVar = Effect.SYNCHRONISES


@dataclass(frozen=True, slots=True, eq=False, kw_only=True)
class Barrier(Operation):
    """Waits for the block, and orders its accesses to shared and global memory."""

    for_scratch: bool = False  # a recipe's own, on which the source may not count

    effects: ClassVar = Effect.SYNCHRONISES | Effect.CONVERGENT
