"""The instructions that cross the lanes of a warp: `shfl`, `redux`, `vote`, `match`, and the f64 `mma`."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import cache

from reducegen.ir.types import BOOL, F64, U32, U64, Scalar
from reducegen.proof.logic.build import all_of, any_of, apply, compare, concat
from reducegen.proof.logic.terms import FALSE, Term, const, variable
from reducegen.proof.model.registers import WARP, Column, Lookup, Registers
from reducegen.proof.outcomes import UndefinedError, UnmodelledError, where
from reducegen.ptx import Instruction, Operand, Vector, written_by

OPCODES = ("shfl", "redux", "vote", "match", "mma")
_REDUCTIONS = {
    **{frozenset({op, "b32"}): op for op in ("and", "or", "xor")},
    **{frozenset({"add", type}): "add" for type in ("s32", "u32")},
    **{frozenset({op, f"{sign}32"}): sign + op for op in ("min", "max") for sign in "su"},
    **{frozenset({op, "f32"}): f"fnan{op}" for op in ("min", "max")},
    **{frozenset({op, "f32", "NaN"}): f"f{op}" for op in ("min", "max")},
}
_MATRIX_PRODUCT = "mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64"


class WarpInstruction:
    """One execution of one such instruction. `active` says, for each thread, when it takes part."""

    def __init__(self, registers: Registers, instruction: Instruction, place: int, lookup: Lookup, active: Column):
        self.registers, self.instruction, self.lookup, self.active = registers, instruction, lookup, active
        self.place = place
        self.where = where(instruction)
        self.flags = frozenset(instruction.modifiers) - {"sync"}

    def run(self) -> dict[str, Column]:
        opcode, count = self.instruction.opcode, len(self.instruction.operands)
        if "sync" not in self.instruction.modifiers:
            raise self._unmodelled()
        if opcode == "shfl" and count == 5:
            columns = self._shuffle()
        elif opcode == "redux" and count == 3 and self.flags in _REDUCTIONS:
            columns = [self._over_members(U32, lambda lanes: apply(_REDUCTIONS[self.flags], *lanes.values()))]
        elif opcode == "vote" and count == 3:
            columns = [self._vote()]
        elif opcode == "match" and count == 3 and self.flags in ({"any", "b32"}, {"any", "b64"}):
            columns = [self._match()]
        elif self.instruction.name == _MATRIX_PRODUCT and count == 4:
            columns = self._matrix_product()
        else:
            raise self._unmodelled()
        written = dict(zip(written_by(self.instruction), columns, strict=False))
        if any(self.registers.width(name) != column[0].width for name, column in written.items()):
            raise self._unmodelled()
        return written

    def _unmodelled(self) -> UnmodelledError:
        return UnmodelledError(f"{self.where} is not modelled")

    def _read(self, operand: Operand, type: Scalar) -> Column:
        column = self.registers.read(operand, type, self.lookup)
        if column is None:
            raise self._unmodelled()
        return column

    def _fixed(self, position: int) -> list[int]:
        column = self._read(self.instruction.operands[position], U32)
        if any(value.op != "const" and active is not FALSE for value, active in zip(column, self.active, strict=True)):
            raise UnmodelledError(f"the lanes of {self.where} depend on more than a thread's place")
        return [value.param if value.op == "const" else 0 for value in column]

    def _teams(self, masks: list[int]) -> Iterator[list[int]]:
        """The ranks that meet. A lane that does not exist is not awaited."""
        met: set[int] = set()
        for rank, mask in enumerate(masks):
            if rank in met or self.active[rank] is FALSE:
                continue
            first = rank - rank % WARP
            team = [other for other in range(first, min(first + WARP, len(masks))) if mask >> other % WARP & 1]
            if rank not in team:
                raise UndefinedError(rank, f"thread {rank} is not in its own member mask, {mask:#x}, at {self.where}")
            if any(masks[other] != mask or self.active[other] is not self.active[rank] for other in team):
                raise UnmodelledError(f"the lanes that {self.where} names may not all reach it with the same mask")
            met.update(team)
            yield team

    def _undefined(self, width: int, rank: int) -> Term:
        return variable(width, "undefined", self.place, rank)

    def _shuffle(self) -> list[Column]:
        modes = self.flags - {"b32"}
        if len(modes) != 1 or not modes < {"up", "down", "bfly", "idx"}:
            raise self._unmodelled()
        (mode,), values = modes, self._read(self.instruction.operands[1], U32)
        selectors, controls = self._fixed(2), self._fixed(3)
        results, in_range = list(values), [FALSE] * len(values)
        for team in self._teams(masks := self._fixed(4)):
            for rank in team:
                lane, selector, segment = rank % WARP, selectors[rank] & 31, controls[rank] >> 8 & 31
                limit = lane & segment | controls[rank] & 31 & ~segment
                if mode == "idx":
                    source = lane & segment | selector & ~segment
                else:
                    source = lane - selector if mode == "up" else lane + selector if mode == "down" else lane ^ selector
                if source >= limit if mode == "up" else source <= limit:
                    other, in_range[rank] = rank - lane + source, const(1, 1)
                    takes_part = other < len(values) and masks[rank] >> source & 1
                    results[rank] = values[other] if takes_part else self._undefined(32, rank)
        return [tuple(results), tuple(in_range)]

    def _over_members(self, type: Scalar, total: Callable[[dict[int, Term]], Term], width: int = 32) -> Column:
        values = self._read(self.instruction.operands[1], type)
        results = [const(width, 0)] * len(values)
        for team in self._teams(self._fixed(2)):
            result = total({rank % WARP: values[rank] for rank in team})
            for rank in team:
                results[rank] = result
        return tuple(results)

    def _vote(self) -> Column:
        if self.flags == {"ballot", "b32"}:
            return self._over_members(BOOL, lambda lanes: concat(*(lanes.get(lane, FALSE) for lane in range(WARP))))
        if self.flags not in ({"any", "pred"}, {"all", "pred"}):
            raise self._unmodelled()
        return self._over_members(BOOL, lambda lanes: (any_of if "any" in self.flags else all_of)(*lanes.values()), 1)

    def _match(self) -> Column:
        values = self._read(self.instruction.operands[1], U64 if "b64" in self.flags else U32)
        results = [const(32, 0)] * len(values)
        for team in self._teams(self._fixed(2)):
            for rank in team:
                agrees = {other % WARP: compare("eq", values[rank], values[other]) for other in team}
                results[rank] = concat(*(agrees.get(lane, FALSE) for lane in range(WARP)))
        return tuple(results)

    def _matrix_product(self) -> list[Column]:
        """Lane l gives A[l / 4, l % 4] and B[l % 4, l / 4], and holds C and D at row l / 4, from column 2 * (l % 4)."""
        vectors = [operand.elements if isinstance(operand, Vector) else () for operand in self.instruction.operands]
        if [len(vector) for vector in vectors] != [2, 1, 1, 2]:
            raise self._unmodelled()
        a, b, *c = (self._read(operand, F64) for vector in vectors[1:] for operand in vector)
        one, results = const(64, F64.encode(1)), [list(column) for column in c]

        @cache
        def product(left: Term, right: Term) -> Term:
            if one not in (left, right):
                raise UnmodelledError(f"{self.where} is modelled only where one factor is all ones")
            return right if left is one else left

        for team in self._teams([-1] * len(a)):
            if len(team) < WARP:
                raise UndefinedError(team[0], f"thread {team[0]} reaches {self.where} in a warp that is not full")
            for lane, rank in enumerate(team):
                for side in range(2):
                    row, column = team[0] + lane // 4 * 4, team[0] + 4 * (2 * (lane % 4) + side)
                    products = (product(a[row + k], b[column + k]) for k in range(4))
                    results[side][rank] = apply("fsum", c[side][rank], *products)
        return [tuple(column) for column in results]
