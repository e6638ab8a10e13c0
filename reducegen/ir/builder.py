"""Builds IR: folds constants as it goes, and turns mutable variables into region parameters and results."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import count
from operator import attrgetter

from reducegen import limits
from reducegen.errors import LimitError, Span
from reducegen.ir.fold import fold
from reducegen.ir.ops import (
    COMPARISONS,
    FALSE,
    TRUE,
    Aligned,
    Array,
    Atomic,
    AtomicOperator,
    Compute,
    Const,
    Coordinate,
    CoordinateName,
    Fence,
    If,
    Load,
    Loop,
    Op,
    Opcode,
    Operand,
    Order,
    Region,
    Scope,
    Store,
    Value,
)
from reducegen.ir.types import BOOL, F32, F64, I32, I64, U64, Number, Scalar

Term = Operand | Number  # a bare number takes the type of the operand beside it

_CHEAP_ARM = 6  # arms with this few operations both run, and a select takes the place of the branch
_MOVES = frozenset({Opcode.SELECT, Opcode.CONVERT, Opcode.BITCAST, Opcode.COPY})
_RIGHT_IDENTITIES = {Opcode.ADD: 0, Opcode.SUB: 0, Opcode.OR: 0, Opcode.XOR: 0, Opcode.SHL: 0, Opcode.SHR: 0}
_RIGHT_IDENTITIES |= {Opcode.MUL: 1, Opcode.DIV: 1}

_clock = count()


class Variable:
    """A mutable scalar. `Builder.variables` holds its value at the point being built."""

    __slots__ = ("birth",)

    def __init__(self) -> None:
        self.birth = next(_clock)


class Variables(dict[Variable, Operand]):
    """The values set in one region. Others are read from the regions around it, so that a branch copies nothing."""

    __slots__ = ("birth", "outer")

    def __init__(self, outer: Variables | None = None) -> None:
        self.birth, self.outer = next(_clock), outer

    def __missing__(self, variable: Variable) -> Operand:
        region = self.outer
        while region is not None:
            if variable in region:
                return region[variable]
            region = region.outer
        raise KeyError(variable)

    def outer_ones(self) -> list[Variable]:
        """Those that are set here, but were made before the region."""
        return [variable for variable in self if variable.birth < self.birth]


@dataclass(slots=True)
class Arm:
    """One side of a branch, while it is being built."""

    variables: Variables
    ops: list[Op] = field(default_factory=list)


class Builder:
    def __init__(self, span: Span) -> None:
        self.span = span  # given to each new operation
        self.ops: list[Op] = []
        self.variables = Variables()
        self.definitions: dict[Operand, Op] = {}
        self.branch_free = False  # use selects for arms of any length

    def emit(self, op: Op) -> tuple[Value, ...]:
        self.ops.append(op)
        for result in op.results:
            self.definitions[result] = op
        return op.results

    def check_size(self) -> None:
        if len(self.definitions) > limits.OPERATIONS:
            hint = "unrolled loops, inlined functions and collectives all count; keep a loop, or split the kernel"
            raise LimitError(f"the kernel grows past {limits.OPERATIONS:,} operations here", self.span, hint=hint)

    def region(self, yields: Sequence[Operand] = (), parameters: Sequence[Value] = ()) -> Region:
        return Region(tuple(self.ops), tuple(yields), tuple(parameters))

    # Scalars

    def compute(self, opcode: Opcode, *terms: Term, type: Scalar | None = None) -> Operand:
        """Every scalar operation of a kernel comes through here, so it is written for speed."""
        for term in terms:
            if isinstance(term, (Value, Const)):
                common = term.type
        operands = tuple([term if isinstance(term, (Value, Const)) else Const.of(common, term) for term in terms])
        if common.is_narrow_float and opcode not in _MOVES:
            wide = self.compute(opcode, *(self.convert(operand, F32) for operand in operands))
            return wide if opcode in COMPARISONS else self.convert(wide, common)
        type = type or (BOOL if opcode in COMPARISONS else common)
        if isinstance(last := operands[-1], Const):
            constants = [operand for operand in operands if isinstance(operand, Const)]
            if len(constants) == len(operands) and (folded := fold(opcode, type, constants)):
                return folded
            if not common.is_float and _RIGHT_IDENTITIES.get(opcode) == last.bits:
                return operands[0]
        result = Value(type)
        self.definitions[result] = op = Compute(results=(result,), operands=operands, opcode=opcode, span=self.span)
        self.ops.append(op)
        return result

    def add(self, left: Term, right: Term) -> Operand:
        return self.compute(Opcode.ADD, left, right)

    def sub(self, left: Term, right: Term) -> Operand:
        return self.compute(Opcode.SUB, left, right)

    def mul(self, left: Term, right: Term) -> Operand:
        return self.compute(Opcode.MUL, left, right)

    def and_(self, left: Term, right: Term) -> Operand:
        return left if right == TRUE and isinstance(left, Operand) else self.compute(Opcode.AND, left, right)

    def or_(self, left: Term, right: Term) -> Operand:
        return self.compute(Opcode.OR, left, right)

    def xor(self, left: Term, right: Term) -> Operand:
        return self.compute(Opcode.XOR, left, right)

    def not_(self, value: Operand) -> Operand:
        return self.xor(value, -1)

    def shl(self, value: Term, count: Term) -> Operand:
        return self.compute(Opcode.SHL, value, count)

    def shr(self, value: Term, count: Term) -> Operand:
        return self.compute(Opcode.SHR, value, count)

    def eq(self, left: Term, right: Term) -> Operand:
        return self.compute(Opcode.EQ, left, right)

    def ne(self, left: Term, right: Term) -> Operand:
        return self.compute(Opcode.NE, left, right)

    def lt(self, left: Term, right: Term) -> Operand:
        return self.compute(Opcode.LT, left, right)

    def le(self, left: Term, right: Term) -> Operand:
        return self.compute(Opcode.LE, left, right)

    def is_nan(self, value: Operand) -> Operand:
        return self.ne(value, value)

    def select(self, condition: Operand, chosen: Operand, other: Term) -> Operand:
        other = other if isinstance(other, Operand) else Const.of(chosen.type, other)
        if isinstance(condition, Const) or chosen == other:
            return other if condition == FALSE else chosen
        if (chosen, other) == (TRUE, FALSE):
            return condition
        return self.compute(Opcode.SELECT, condition, chosen, other)

    def select_each(self, condition: Operand, chosen: Sequence[Operand], other: Sequence[Operand]) -> list[Operand]:
        return [self.select(condition, a, b) for a, b in zip(chosen, other, strict=True)]

    def convert(self, value: Operand, type: Scalar) -> Operand:
        if value.type is type:
            return value
        if value.type is F64 and type.is_fp8:
            value = self._rounded_to_odd(value)
        if (value.type.is_narrow_float or type.is_narrow_float) and F32 not in (value.type, type):
            value = self.convert(value, F32)
        if type is BOOL:
            return self.ne(value, 0)
        return self.compute(Opcode.CONVERT, value, type=type)

    def _rounded_to_odd(self, value: Operand) -> Operand:
        """An f64 with the digits of an f32, whose last one is set if any were lost. It rounds on as the f64 would."""
        bits, lost = self.bitcast(value, U64), (1 << (F64.precision - F32.precision)) - 1
        return self.bitcast(self.and_(self.or_(bits, self.add(self.and_(bits, lost), lost)), ~lost), F64)

    def bitcast(self, value: Operand, type: Scalar) -> Operand:
        return value if value.type is type else self.compute(Opcode.BITCAST, value, type=type)

    def opaque(self, value: Operand) -> Operand:
        """Hides a constant from folding, so that what the type checker accepts does not depend on a `var`'s value."""
        if isinstance(value, Value):
            return value
        return self.emit(Compute(results=(Value(value.type),), operands=(value,), opcode=Opcode.COPY, span=self.span))[
            0
        ]

    def coordinate(self, name: CoordinateName, axis: int = 0) -> Operand:
        return self.emit(Coordinate(results=(Value(I32),), name=name, axis=axis, span=self.span))[0]

    # Memory

    def load(
        self,
        array: Array,
        indices: Sequence[Operand],
        count: int = 1,
        *,
        order: Order = Order.PLAIN,
        scope: Scope = Scope.GRID,
    ) -> list[Operand]:
        results, at = tuple(Value(array.element) for _ in range(count)), self._indices(indices)
        return list(
            self.emit(Load(results=results, operands=at, array=array, order=order, scope=scope, span=self.span))
        )

    def store(
        self,
        array: Array,
        indices: Sequence[Operand],
        values: Sequence[Operand],
        *,
        order: Order = Order.PLAIN,
        scope: Scope = Scope.GRID,
    ) -> None:
        operands = (*self._indices(indices), *values)
        self.emit(Store(operands=operands, array=array, order=order, scope=scope, span=self.span))

    def atomic(
        self,
        array: Array,
        operator: AtomicOperator,
        indices: Sequence[Operand],
        values: Sequence[Operand],
        *,
        order: Order = Order.RELAXED,
        scope: Scope = Scope.GRID,
    ) -> Operand:
        old, operands = (Value(array.element),), (*self._indices(indices), *values)
        return self.emit(
            Atomic(
                results=old, operands=operands, array=array, operator=operator, order=order, scope=scope, span=self.span
            )
        )[0]

    def fence(self, order: Order = Order.ACQ_REL, scope: Scope = Scope.GRID) -> None:
        self.emit(Fence(order=order, scope=scope, span=self.span))

    def _indices(self, indices: Sequence[Operand]) -> tuple[Operand, ...]:
        return tuple(self.convert(index, I64) for index in indices)

    # Control flow

    def variable(self, value: Operand) -> Variable:
        variable = Variable()
        self.variables[variable] = value
        return variable

    def arm(self) -> Arm:
        return Arm(Variables(self.variables))

    @contextmanager
    def inside(self, arm: Arm) -> Iterator[None]:
        """Builds into an arm. An arm can be entered again to add to it."""
        outer = self.ops, self.variables, self.span
        self.ops, self.variables = arm.ops, arm.variables
        try:
            yield
        finally:
            self.ops, self.variables, self.span = outer

    def join(
        self,
        condition: Operand,
        then: Arm,
        otherwise: Arm,
        yields: Sequence[tuple[Operand, Operand]] = (),
        exits: Sequence[Span] = (),
    ) -> list[Operand]:
        """Emits the branch between two arms. Each pair of yields gives a result, and the variables are merged."""
        first, second = then.variables, otherwise.variables
        touched = sorted({*first.outer_ones(), *second.outer_ones()}, key=attrgetter("birth"))
        changed = [v for v in touched if not first[v] == second[v] == self.variables[v]]
        pairs = [*yields, *((first[v], second[v]) for v in changed)]
        both = then.ops + otherwise.ops
        if (self.branch_free or len(both) <= _CHEAP_ARM) and all(map(_can_speculate, both)):
            self.ops += both
            merged = [self.select(condition, a, b) for a, b in pairs]
        else:
            differing = {pair: Value(pair[0].type) for pair in pairs if pair[0] != pair[1] and pair != (TRUE, FALSE)}
            branch = If(
                results=tuple(differing.values()),
                operands=(condition,),
                then=Region(tuple(then.ops), tuple(a for a, _ in differing)),
                otherwise=Region(tuple(otherwise.ops), tuple(b for _, b in differing)),
                exits=tuple(exits),
                span=self.span,
            )
            self.emit(branch)
            merged = [differing.get(pair) or self.select(condition, *pair) for pair in pairs]
        self.variables.update(zip(changed, merged[len(yields) :], strict=True))
        return merged[: len(yields)]

    def branch(
        self,
        condition: Operand,
        then: Callable[[], Sequence[Operand] | None],
        otherwise: Callable[[], Sequence[Operand] | None] = tuple,
        exits: Sequence[Span] = (),
    ) -> list[Operand]:
        """Builds both arms and joins them; on a constant condition, builds only the arm taken."""
        if isinstance(condition, Const):
            return list((then if condition.bits else otherwise)() or ())
        first, second = self.arm(), self.arm()
        with self.inside(first):
            chosen = then() or ()
        with self.inside(second):
            other = otherwise() or ()
        return self.join(condition, first, second, list(zip(chosen, other, strict=True)), exits)

    def loop(self, body: Callable[[], Operand], carried: Sequence[Variable], exits: Sequence[Span] = ()) -> None:
        """Builds a loop whose body changes only the `carried` variables, and returns whether to go round again."""
        parameters = {variable: Value(self.variables[variable].type) for variable in carried}
        inner = self.arm()
        inner.variables.update(parameters)
        with self.inside(inner):
            again = body()
        assert all(v in parameters or inner.variables[v] == self.variables[v] for v in inner.variables.outer_ones())
        results = tuple(Value(parameter.type) for parameter in parameters.values())
        yields = (again, *(inner.variables[variable] for variable in parameters))
        initial = tuple(self.variables[variable] for variable in parameters)
        region = Region(tuple(inner.ops), yields, tuple(parameters.values()))
        self.emit(Loop(results=results, operands=initial, body=region, exits=tuple(exits), span=self.span))
        for variable, result in zip(parameters, results, strict=True):
            last = inner.variables[variable]
            self.variables[variable] = last if isinstance(last, Const) else result


def _can_speculate(op: Op) -> bool:
    """Whether it may run for threads that do not take its arm. `Aligned` stays with the access that it is for."""
    return not op.effects and not isinstance(op, (If, Aligned))
