"""AMD: the primitives as AMDGCN intrinsics."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import ClassVar, assert_never

from reducegen.backends.errors import cannot_spell
from reducegen.backends.llvm import driver
from reducegen.backends.llvm.emitter import KernelEmitter, Primitive
from reducegen.backends.llvm.text import Typed, i32
from reducegen.ir.ops import (
    Assert,
    Barrier,
    ClusterBarrier,
    ClusterGather,
    Compute,
    Coordinate,
    Fence,
    Kernel,
    Mark,
    MatrixProduct,
    NativeReduce,
    Opcode,
    PredicatedStore,
    RowMove,
    RowPattern,
    Scope,
    Shuffle,
    ShuffleMode,
    Vote,
)
from reducegen.ir.types import U32, Scalar
from reducegen.targets import Target

_APPROXIMATIONS = {
    Opcode.FAST_EXP2: "amdgcn.exp2",
    Opcode.FAST_LOG2: "amdgcn.log",
    Opcode.FAST_RCP: "amdgcn.rcp",
    Opcode.FAST_RSQRT: "amdgcn.rsq",
    Opcode.FAST_SIN: "sin",  # LLVM scales the angle to turns, and uses the hardware's
    Opcode.FAST_COS: "cos",
}
_DPP_CONTROLS = {
    RowPattern.QUAD_PERM: 0x000,
    RowPattern.ROW_MIRROR: 0x140,
    RowPattern.ROW_HALF_MIRROR: 0x141,
    RowPattern.ROW_BCAST15: 0x142,
    RowPattern.ROW_BCAST31: 0x143,
    RowPattern.ROW_SHARE: 0x150,
}
_ALL_FOUR, _POISON, _TRUE, _FALSE = i32(0xF), Typed("i32", "poison"), Typed("i1", "true"), Typed("i1", "false")
_CODE_OBJECT_VERSION = '!llvm.module.flags = !{!1}\n!1 = !{i32 1, !"amdhsa_code_object_version", i32 500}\n'
_MARK_EFFECTS = "convergent nounwind willreturn memory(inaccessiblemem: readwrite)"
_MARK_TEXT = re.compile(r'"; reducegen site [^"]*"')


def to_assembly(llvm_ir: str, target: Target) -> str:
    return driver.assemble(llvm_ir, AmdgpuEmitter.triple, target.name, f"+wavefrontsize{target.subgroup_size}")


def to_object(llvm_ir: str, target: Target) -> bytes:
    """llvmlite has no parser for AMD's assembly, and ends the process on any text in a mark, even a comment."""
    bare = _MARK_TEXT.sub('""', llvm_ir)
    return driver.object_code(bare, AmdgpuEmitter.triple, target.name, f"+wavefrontsize{target.subgroup_size}")


class AmdgpuEmitter(KernelEmitter):
    calling_convention = "amdgpu_kernel"
    triple = "amdgcn-amd-amdhsa"
    sync_scopes: ClassVar = {Scope.BLOCK: "workgroup", Scope.GRID: "agent"}

    @classmethod
    def module(cls, kernels: Sequence[Kernel], target: Target, fast_math: bool) -> str:
        return super().module(kernels, target, fast_math) + _CODE_OBJECT_VERSION

    def attributes(self) -> str:
        threads, sizes = self.kernel.threads, ", ".join(str(i32(size)) for size in self.kernel.block)
        return (
            f'"amdgpu-flat-work-group-size"="{threads},{threads}" "uniform-work-group-size"="true" '
            f"!reqd_work_group_size !{{{sizes}}}"
        )

    def end_window(self) -> None:
        super().end_window()
        self.w.call("void", "llvm.amdgcn.sched.barrier", i32(0))

    def compute(self, op: Compute, operands: list[Typed]) -> Typed:
        if op.opcode in _APPROXIMATIONS:
            return self.w.call("float", f"llvm.{_APPROXIMATIONS[op.opcode]}.f32", *operands)
        return super().compute(op, operands)

    def opaque(self, value: Typed, type: Scalar) -> Typed:
        return self._through("", value, type.bits)  # LLVM aborts on an arithmetic fence of a uniform value

    def stop(self, op: Assert) -> None:
        self.w.call("void", "llvm.trap")

    def primitive(self, op: Primitive, operands: list[Typed]) -> Sequence[Typed]:
        w = self.w
        match op:
            case Coordinate():
                return [self._coordinate(op.name, op.axis)]
            case Shuffle():
                return [self._shuffle(op, *operands)]
            case RowMove():
                return [self._row_move(op, operands[0])]
            case Vote(kind="match_any"):
                raise cannot_spell(op, self.target)
            case Vote():
                return [self._vote(op, operands[0])]
            case Mark():
                return [self._mark(op, operands[0])]
            case PredicatedStore():
                self._predicated_store(op, *operands)
            case Fence():
                w.do(f"fence {self.ordering(op)}")
            case Barrier():
                w.do('fence syncscope("workgroup") release')  # the instruction itself orders no memory
                w.call("void", "llvm.amdgcn.s.barrier")
                w.do('fence syncscope("workgroup") acquire')
            case NativeReduce() | MatrixProduct() | ClusterBarrier() | ClusterGather():
                raise cannot_spell(op, self.target)
            case _:
                assert_never(op)
        return []

    def _coordinate(self, name: str, axis: int = 0) -> Typed:
        w, size = self.w, self.target.subgroup_size
        if name == "grid_dim":  # the first three of the hidden arguments
            hidden = w.call("ptr addrspace(4)", "llvm.amdgcn.implicitarg.ptr")
            count = w.let(hidden.type, f"getelementptr i32, {hidden}, i64 {axis}")
            return w.let("i32", f"load i32, {count}, align 4, !invariant.load !0")
        if name in ("thread_id", "block_id"):
            return w.call("i32", f"llvm.amdgcn.work{'item' if name == 'thread_id' else 'group'}.id.{'xyz'[axis]}")
        x, y, z = (self._coordinate("thread_id", axis) for axis in range(3))
        width, height, _ = self.kernel.block
        rank = w.binary("add", w.binary("mul", w.binary("add", w.binary("mul", z, height), y), width), x)
        if name == "subgroup_id":
            return w.binary("udiv", rank, size)
        # Hidden from LLVM, which would drop or replace some moves between lanes, and so depart from the plan.
        lane = w.binary("urem", rank, size)
        return w.let("i32", f'call i32 asm "", "=v,0"({lane}) nounwind willreturn memory(none)')

    def _shuffle(self, op: Shuffle, word: Typed, source: Typed) -> Typed:
        w, lane, width = self.w, self._coordinate("lane"), 1 << op.log2_width
        if op.mode is ShuffleMode.XOR:
            other = w.binary("xor", lane, source)
        elif op.mode is ShuffleMode.INDEX:
            other = w.binary("or", w.binary("and", lane, -width), source)
        else:
            other = w.binary("add" if op.mode is ShuffleMode.DOWN else "sub", lane, source)
            other = w.select(w.binary("icmp ult", w.binary("xor", other, lane), width), other, lane)
        return w.call("i32", "llvm.amdgcn.ds.bpermute", w.binary("shl", other, 2), word)

    def _row_move(self, op: RowMove, word: Typed) -> Typed:
        w = self.w
        if op.pattern is RowPattern.READLANE:
            return w.call("i32", "llvm.amdgcn.readlane.i32", word, i32(op.selectors[0]))
        if op.pattern is RowPattern.PERMLANEX16:
            eight_lanes = i32(op.selectors[0] * 0x11111111)
            return w.call("i32", "llvm.amdgcn.permlanex16.i32", _POISON, word, eight_lanes, eight_lanes, _FALSE, _TRUE)
        control = _DPP_CONTROLS[op.pattern] + sum(lane << 2 * at for at, lane in enumerate(op.selectors))
        # With no old value to keep and every row and bank on, LLVM folds the move into the operation that uses it.
        return w.call("i32", "llvm.amdgcn.update.dpp.i32", _POISON, word, i32(control), _ALL_FOUR, _ALL_FOUR, _TRUE)

    def _vote(self, op: Vote, flag: Typed) -> Typed:
        w, type = self.w, f"i{self.target.subgroup_size}"
        lanes = w.call(type, f"llvm.amdgcn.ballot.{type}", w.binary("xor", flag, int(op.kind == "all")))
        return lanes if op.kind == "ballot" else w.binary("icmp eq" if op.kind == "all" else "icmp ne", lanes, 0)

    def _mark(self, op: Mark, value: Typed) -> Typed:
        """A comment that takes and gives one register, so that the site's instructions stay between its marks."""
        return self._through(f"; reducegen site {op.site} {op.direction} {op.position}", value, op.results[0].type.bits)

    def _through(self, text: str, value: Typed, bits: int) -> Typed:
        w = self.w
        carried = w.cast("zext", w.cast("bitcast", value, f"i{bits}"), f"i{max(bits, 32)}")
        passed = w.assembly(carried.type, text, "=v,0", [carried], _MARK_EFFECTS)
        return w.cast("bitcast", w.cast("trunc", passed, f"i{bits}"), value.type)

    def _predicated_store(self, op: PredicatedStore, condition: Typed, index: Typed, *words: Typed) -> None:
        with self.w.only_if(condition):
            self.store(self.address(op.array, [self.w.cast("zext", index, "i64")]), U32, words)
