"""A kernel as a compute shader: its entry point, where each thread is, and the primitives that cross lanes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import assert_never

from reducegen.backends.errors import cannot_spell
from reducegen.backends.spirv.memory import SUBGROUP, WORKGROUP, Memory
from reducegen.backends.spirv.regions import RegionEmitter
from reducegen.backends.spirv.scalars import native_operation
from reducegen.backends.spirv.workarounds import DriverWorkarounds
from reducegen.backends.spirv.writer import FunctionWriter, Id, ModuleWriter
from reducegen.ir.ops import (
    TRUE,
    Aligned,
    Argument,
    Assert,
    Atomic,
    Barrier,
    ClusterBarrier,
    ClusterGather,
    Collective,
    Compute,
    Coordinate,
    Exit,
    Fence,
    If,
    Kernel,
    Load,
    Loop,
    Mark,
    MatrixProduct,
    NativeReduce,
    Op,
    Opcode,
    Order,
    PredicatedStore,
    Prefetch,
    Print,
    Region,
    RowMove,
    Shuffle,
    ShuffleCall,
    ShuffleMode,
    Store,
    Vote,
    walk,
)
from reducegen.ir.types import U32
from reducegen.targets import Target

_FLOAT_CONTROLS = ("RoundingModeRTE", "SignedZeroInfNanPreserve")
_REDUCTIONS = {
    Opcode.ADD: "IAdd",
    Opcode.MIN: "Min",
    Opcode.MAX: "Max",
    Opcode.AND: "BitwiseAnd",
    Opcode.OR: "BitwiseOr",
    Opcode.XOR: "BitwiseXor",
}


def to_assembly(kernels: Sequence[Kernel], target: Target, fast_math: bool, reconverge: bool = False) -> str:
    """Only with `reconverge`, which needs an extension, must a driver join the lanes again after every branch."""
    module = ModuleWriter()
    module.extensions += ["SPV_KHR_maximal_reconvergence"] * reconverge
    for kernel in kernels:
        emitter = _KernelEmitter(module, kernel, target, fast_math)
        emitter.entry_point()
        module.modes += [f"OpExecutionMode {emitter.w.name} MaximallyReconvergesKHR"] * reconverge
    return module.text()


def _reduces(region: Region) -> bool:
    return any(isinstance(op, NativeReduce) for op in walk(region))


class _KernelEmitter(RegionEmitter):
    def __init__(self, module: ModuleWriter, kernel: Kernel, target: Target, fast_math: bool) -> None:
        super().__init__(FunctionWriter(module, module.fresh("kernel"), module.declare("%void", "OpTypeVoid"), []))
        self.kernel, self.target, self.fast_math = kernel, target, fast_math
        self.memory = Memory(kernel, self)
        module.require("GroupNonUniform")
        self.lane = self.memory.built_in("SubgroupLocalInvocationId")
        self.grid_dim, self.block_id = (self.memory.built_in(name, 3) for name in ("NumWorkgroups", "WorkgroupId"))
        self.workarounds = DriverWorkarounds(self, self.grid_dim, self.block_id)

    def entry_point(self) -> None:
        kernel, module, w = self.kernel, self.module, self.w
        scalars = [item.value for item in kernel.launch_parameters if isinstance(item, Argument)]
        self.values.update((value, self.memory.argument(at, value.type)) for at, value in enumerate(scalars))
        # Mesa 22's lavapipe runs loops for the lanes that the last subgroup lacks.
        if kernel.threads % self.target.subgroup_size:
            self.enters_loops = w.binary("OpULessThan", self._rank(), module.u32(kernel.threads))
        self.region(kernel.prologue)
        self.region(kernel.body)
        w.finish()
        interface = " ".join(self.memory.variables.values())
        module.entry_points.append(f'OpEntryPoint GLCompute {w.name} "{kernel.symbol}" {interface}')
        # One row, since drivers need not pack the rows of a block into subgroups as the language does.
        module.modes.append(f"OpExecutionMode {w.name} LocalSize {kernel.threads} 1 1")
        for width in sorted(w.float_widths):
            module.require(*_FLOAT_CONTROLS)
            module.modes += (f"OpExecutionMode {w.name} {control} {width}" for control in _FLOAT_CONTROLS)

    def operation(self, op: Op, operands: list[Id]) -> Sequence[Id]:
        w, u32 = self.w, self.module.u32
        match op:
            case Compute(opcode=Opcode.COPY):
                return operands
            case Print() | Assert() | Prefetch():
                pass
            case Compute():
                return [self._compute(op, operands)]
            case Coordinate():
                return [self._coordinate(op)]
            case Load() | Store() | Aligned() | Atomic():
                rank = len(op.array.shape)
                return self._access(op, self.memory.offset(op.array, operands[:rank]), operands[rank:])
            case Shuffle():
                return [self._shuffle(op, *operands)]
            case NativeReduce():
                sign = ("S" if op.results[0].type.is_signed else "U") if op.opcode in (Opcode.MIN, Opcode.MAX) else ""
                return [
                    self._across("Arithmetic", sign + _REDUCTIONS[op.opcode], operands[0].type, "Reduce", *operands)
                ]
            case Vote(kind="match_any"):
                raise cannot_spell(op, self.target)
            case Vote():
                return [self._vote(op, operands[0])]
            case Mark():
                copy = w.let(operands[0].type, "OpCopyObject", operands[0])
                self.module.names.append(f'OpName {copy} "reducegen site {op.site} {op.direction} {op.position}"')
                return [copy]
            case PredicatedStore():
                self.branch(operands[0], lambda: self._access(op, operands[1], operands[2:]))
            case Barrier():
                w.do("OpControlBarrier", u32(WORKGROUP), u32(WORKGROUP), self.memory.semantics(Order.ACQ_REL))
            case Fence():
                w.do("OpMemoryBarrier", self.memory.scope(op), self.memory.semantics(op.order))
            case If() if _reduces(op.then) or _reduces(op.otherwise):
                return super().operation(op, [self._as_if_by_lane(operands[0])])
            case Loop() if _reduces(op.body):
                enters = self._as_if_by_lane(self.enters_loops or self.module.constant(TRUE))
                return self.loop(operands, lambda carried: self.region(op.body, carried), enters)
            case Exit():
                leave, stay = self.module.fresh("leave"), self.module.fresh("stay")
                w.do("OpSelectionMerge", stay, "None")
                w.do("OpBranchConditional", operands[0], leave, stay)
                w.start(leave)
                w.do("OpReturn")
                w.start(stay)
            case If() | Loop():
                return super().operation(op, operands)
            case Collective() | ShuffleCall() | RowMove() | MatrixProduct() | ClusterBarrier() | ClusterGather():
                raise cannot_spell(op, self.target)
            case _:
                assert_never(op)
        return []

    def _as_if_by_lane(self, condition: Id) -> Id:
        """NVIDIA's driver 580 can skip a group reduction under a condition that it knows to be uniform."""
        w, lane = self.w, self.workarounds.hidden(self.lane, U32)
        return w.binary("OpLogicalAnd", condition, w.binary("OpINotEqual", lane, self.module.u32(2**32 - 1)))

    def _compute(self, op: Compute, operands: list[Id]) -> Id:
        source, result = op.operands[-1].type, op.results[0].type
        if self.fast_math and source.is_float and op.opcode in (Opcode.ADD, Opcode.SUB, Opcode.MUL):
            return native_operation(self.w, op.opcode, source, result, operands, may_fuse=True)
        return self.workarounds.compute(op.opcode, source, result, operands)

    def _access(self, op: Load | Store | Aligned | Atomic | PredicatedStore, offset: Id, values: list[Id]) -> list[Id]:
        match op:
            case Load(order=Order.PLAIN):
                return self.memory.load(op.array, offset, len(op.results))
            case Load():
                return [self.memory.atomic_load(op, offset)]
            case Store() if op.order is not Order.PLAIN:
                self.memory.atomic_store(op, offset, values[0])
                return []
            case Aligned():
                return [self.memory.is_aligned(op, offset)]
            case Atomic():
                return [self.memory.update(op, offset, values)]
        self.memory.store(op.array, offset, values)
        return []

    def _coordinate(self, op: Coordinate) -> Id:
        w, u32, block = self.w, self.module.u32, self.kernel.block
        if op.name in ("block_id", "grid_dim"):
            vector = self.block_id if op.name == "block_id" else self.grid_dim
            return w.let(self.lane.type, "OpCompositeExtract", vector, op.axis)
        if op.name == "lane":
            return self.lane
        if op.name == "subgroup_id":
            return self.memory.built_in("SubgroupId")
        place = self._rank()
        if (stride := math.prod(block[: op.axis])) > 1:
            place = w.binary("OpUDiv", place, u32(stride))
        return w.binary("OpUMod", place, u32(block[op.axis])) if math.prod(block[op.axis + 1 :]) > 1 else place

    def _rank(self) -> Id:
        """Not LocalInvocationIndex, which Vulkan does not tie to the lanes."""
        first = self.w.binary("OpIMul", self.memory.built_in("SubgroupId"), self.module.u32(self.target.subgroup_size))
        return self.w.binary("OpIAdd", first, self.lane)

    def _across(self, capability: str, name: str, type: str, *operands: object) -> Id:
        self.module.require(f"GroupNonUniform{capability}")
        return self.w.let(type, f"OpGroupNonUniform{name}", self.module.u32(SUBGROUP), *operands)

    def _shuffle(self, op: Shuffle, word: Id, source: Id) -> Id:
        w, u32, width = self.w, self.module.u32, 1 << op.log2_width
        if op.mode is ShuffleMode.XOR:
            return self._across("Shuffle", "ShuffleXor", word.type, word, source)
        if op.mode is ShuffleMode.INDEX:
            lane = w.binary("OpBitwiseOr", w.binary("OpBitwiseAnd", self.lane, u32(-width)), source)
            return self._across("Shuffle", "Shuffle", word.type, word, lane)
        is_down, place = op.mode is ShuffleMode.DOWN, w.binary("OpBitwiseAnd", self.lane, u32(width - 1))
        inside = w.binary("OpULessThan", w.binary("OpIAdd" if is_down else "OpISub", place, source), u32(width))
        moved = self._across("ShuffleRelative", "ShuffleDown" if is_down else "ShuffleUp", word.type, word, source)
        return w.select(inside, moved, word)

    def _vote(self, op: Vote, flag: Id) -> Id:
        w, type = self.w, op.results[0].type
        if op.kind != "ballot":
            return self._across("Vote", op.kind.title(), flag.type, flag)
        words = self._across("Ballot", "Ballot", self.module.vector(U32, 4), flag)
        low, *high = (
            w.resize(w.let(self.lane.type, "OpCompositeExtract", words, at), type) for at in range(type.bits // 32)
        )
        return (
            w.binary("OpBitwiseOr", low, w.binary("OpShiftLeftLogical", high[0], self.module.u32(32))) if high else low
        )
