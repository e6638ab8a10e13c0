"""Arithmetic and structured control flow: what a kernel shares with the float routines that it calls."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from reducegen.backends.spirv.floats import exact_routine
from reducegen.backends.spirv.scalars import native_operation
from reducegen.backends.spirv.writer import FunctionWriter, Id
from reducegen.ir.ops import TRUE, Assert, Compute, Const, If, Loop, Op, Opcode, Operand, Prefetch, Print, Region
from reducegen.ir.types import Scalar


class RegionEmitter:
    def __init__(self, w: FunctionWriter) -> None:
        self.w, self.module = w, w.module
        self.values: dict[Operand, Id] = {}
        self.enters_loops: Id | None = None  # else every lane does

    def read(self, operands: Sequence[Operand]) -> list[Id]:
        return [self.module.constant(item) if isinstance(item, Const) else self.values[item] for item in operands]

    def region(self, region: Region, arguments: Sequence[Id] = ()) -> list[Id]:
        self.values.update(zip(region.parameters, arguments, strict=True))
        for op in region.ops:
            if not isinstance(op, Print | Assert | Prefetch):  # before their constants are declared
                self.values.update(zip(op.results, self.operation(op, self.read(op.operands)), strict=True))
        return self.read(region.yields)

    def operation(self, op: Op, operands: list[Id]) -> Sequence[Id]:
        match op:
            case If():
                return self.branch(operands[0], lambda: self.region(op.then), lambda: self.region(op.otherwise))
            case Loop():
                return self.loop(operands, lambda carried: self.region(op.body, carried))
        assert isinstance(op, Compute), op
        return [native_operation(self.w, op.opcode, op.operands[-1].type, op.results[0].type, operands)]

    def exact(self, opcode: Opcode, source: Scalar, result: Scalar, operands: Sequence[Id]) -> Id:
        """The operation as the language defines it: a call, where the instruction alone would not do."""
        w, module = self.w, self.module
        routine = exact_routine(opcode, source, result)
        if routine is None:
            return native_operation(w, opcode, source, result, operands)
        name = f"%{source}_to_{result}" if opcode is Opcode.CONVERT else f"%{opcode}_{source}"
        if name not in module.functions:
            module.names.append(f'OpName {name} "{name[1:]}"')
            callee = FunctionWriter(module, name, module.register_type(result), [operand.type for operand in operands])
            callee.finish(*RegionEmitter(callee).region(routine, callee.parameters))
        w.float_widths |= module.functions[name].float_widths
        return w.let(module.register_type(result), "OpFunctionCall", name, *operands)

    def branch(
        self, condition: Id, then: Callable[[], Sequence[Id]], otherwise: Callable[[], Sequence[Id]] = tuple
    ) -> list[Id]:
        w = self.w
        first, second, after = (self.module.fresh(name) for name in ("then", "else", "endif"))
        w.do("OpSelectionMerge", after, "None")
        w.do("OpBranchConditional", condition, first, second)
        incoming = []
        for label, arm in ((first, then), (second, otherwise)):
            w.start(label)
            incoming.append([(value, w.label) for value in arm()])
            w.do("OpBranch", after)
        w.start(after)
        return [w.let(a[0].type, "OpPhi", *a, *b) for a, b in zip(*incoming, strict=True)]

    def loop(
        self, initial: Sequence[Id], body: Callable[[list[Id]], Sequence[Id]], enters: Id | None = None
    ) -> list[Id]:
        """`body` gives whether to go round again, and then the next values.

        The loop is left from its head, so that only phis outlive it. Mesa 22's lavapipe goes on computing other values
        for the lanes that have left.
        """
        w, before = self.w, self.w.label
        head, inside, latch, after = (self.module.fresh(name) for name in ("loop", "body", "latch", "endloop"))
        w.do("OpBranch", head)
        w.start(head)
        first_phi = len(w.lines)
        enters = enters or self.enters_loops or self.module.constant(TRUE)
        again, *phis = (w.let(value.type, "OpPhi", value, before) for value in (enters, *initial))
        w.do("OpLoopMerge", after, latch, "None")
        w.do("OpBranchConditional", again, inside, after)
        w.start(inside)
        for line, value in enumerate(body(phis), first_phi):
            w.lines[line] += f" {value} {latch}"
        w.do("OpBranch", latch)
        w.start(latch)
        w.do("OpBranch", head)
        w.start(after)
        return phis
