"""NVIDIA: the primitives as NVVM intrinsics."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from typing import ClassVar, assert_never

from reducegen.backends.errors import cannot_spell
from reducegen.backends.llvm import driver
from reducegen.backends.llvm.emitter import KernelEmitter, Primitive
from reducegen.backends.llvm.text import LOOP_LABEL, Typed, i32, llvm_type, suffix
from reducegen.backends.nvptx import assertions, atomics, cluster, fp8, lines
from reducegen.backends.nvptx.early_start import waiting_first
from reducegen.backends.nvptx.faults import avoid_ptxas_faults
from reducegen.ir.ops import (
    Assert,
    Atomic,
    Barrier,
    ClusterBarrier,
    ClusterGather,
    Compute,
    Coordinate,
    Fence,
    Load,
    Loop,
    Mark,
    MatrixProduct,
    NativeReduce,
    Op,
    Opcode,
    Order,
    PredicatedStore,
    RowMove,
    Scope,
    Shuffle,
    ShuffleMode,
    Store,
    Vote,
    walk,
)
from reducegen.ir.types import F32, Scalar
from reducegen.targets import Feature, Target

_FULL_MASK = i32(-1)
_SHUFFLES = {ShuffleMode.INDEX: "idx", ShuffleMode.XOR: "bfly", ShuffleMode.DOWN: "down", ShuffleMode.UP: "up"}
_FLOAT_REDUX = {Opcode.MIN: "fmin.NaN", Opcode.MAX: "fmax.NaN", Opcode.NANMIN: "fmin", Opcode.NANMAX: "fmax"}
_APPROXIMATIONS = {
    Opcode.FAST_EXP2: "ex2.approx.ftz.f32",
    Opcode.FAST_LOG2: "lg2.approx.ftz.f",
    Opcode.FAST_RCP: "rcp.approx.ftz.f",
    Opcode.FAST_RSQRT: "rsqrt.approx.ftz.f",
    Opcode.FAST_SIN: "sin.approx.ftz.f",
    Opcode.FAST_COS: "cos.approx.ftz.f",
}
_SPECIAL_REGISTERS = {"thread_id": "tid", "block_id": "ctaid", "grid_dim": "nctaid"}
_REGISTER_CLASSES = {1: ("pred", "b"), 16: ("b16", "h"), 32: ("b32", "r"), 64: ("b64", "l")}
# A mark keeps its place among the warp instructions, but loads and stores may move past it.
_MARK_EFFECTS = "convergent nounwind willreturn memory(inaccessiblemem: readwrite)"
# Without a loop or a division by a variable, LLVM's full pipeline takes twice as long and ends in much the same SASS.
_LOOP_OR_DIVISION = re.compile(rf"\n{LOOP_LABEL}|= [su](?:div|rem) \w+ \S+, %")


def to_ptx(llvm_ir: str, target: Target, starts_early: bool = False) -> str:
    if starts_early:
        return waiting_first(to_ptx(llvm_ir, target))
    assert target.ptx_version
    version = fp8.ptx_version(llvm_ir, target.ptx_version)
    if not lines.has_notes(llvm_ir):
        return _assemble(llvm_ir, target, version)
    places = lines.Places()
    return places.spelt_out(_assemble(places.numbered(llvm_ir), target, max(version, lines.LEAST_PTX)))


def _assemble(llvm_ir: str, target: Target, version: tuple[int, int]) -> str:
    features = "+ptx{}{}".format(*version)
    passes: driver.Passes = "full" if _LOOP_OR_DIVISION.search(llvm_ir) else "short"
    return avoid_ptxas_faults(driver.assemble(llvm_ir, NvptxEmitter.triple, target.name, features, passes))


class NvptxEmitter(KernelEmitter):
    calling_convention = "ptx_kernel"
    triple = "nvptx64-nvidia-cuda"
    sync_scopes: ClassVar = {Scope.BLOCK: "block", Scope.CLUSTER: "cluster", Scope.GRID: "device"}

    @property
    def has_scopes(self) -> bool:
        return Feature.SCOPED_FENCE in self.target.features

    def start(self) -> None:
        kernel, w = self.kernel, self.w
        if kernel.has_lineinfo:
            w.lines.insert(1, lines.note(kernel.span))
        if kernel.dynamic_shared_bytes:
            note = (
                f"// reducegen: launch {kernel.name} with {kernel.dynamic_shared_bytes} bytes of dynamic shared memory"
            )
            w.assembly("void", note, "", [], "nounwind willreturn memory(inaccessiblemem: readwrite)")
        # Always the whole warp: a member mask that depends on the lane is very slow. From sm_70 on, lanes that do not
        # exist are not awaited. Before that, to name them is undefined.
        self.members, tail = _FULL_MASK, kernel.threads % 32
        if tail and self.target.exact_member_masks:
            self.members = i32((1 << tail) - 1)
            if kernel.threads > 32:
                self.members = w.select(
                    w.binary("icmp ult", self._rank(), kernel.threads - tail), _FULL_MASK, self.members
                )

    def attributes(self) -> str:
        cluster = f' "nvvm.cluster_dim"="{self.kernel.cluster},1,1"' if self.kernel.cluster > 1 else ""
        occupancy = f' "nvvm.minctasm"="{self.kernel.occupancy}"' if self.kernel.occupancy else ""
        return f'"nvvm.reqntid"="{",".join(map(str, self.kernel.block))}"{cluster}{occupancy}'

    def operation(self, op: Op, operands: list[Typed]) -> Sequence[Typed]:
        if self.kernel.has_lineinfo:
            self.w.lines.append(lines.note(op.span))
        return super().operation(op, operands)

    def compute(self, op: Compute, operands: list[Typed]) -> Typed:
        w, type = self.w, op.results[0].type
        if op.opcode in _APPROXIMATIONS:
            return w.pure_call("float", f"llvm.nvvm.{_APPROXIMATIONS[op.opcode]}", *operands)
        if op.opcode is Opcode.SATURATE:
            return self._fp8.narrow(operands[0], type)
        if op.opcode is Opcode.CONVERT and op.operands[0].type.is_fp8:
            return self._fp8.widen(operands[0], op.operands[0].type)
        passes_nan_on = type is F32 and Feature.NAN_MINMAX in self.target.features
        if op.opcode in (Opcode.MIN, Opcode.MAX) and type.is_float and not passes_nan_on:
            # PTX's own min and max order the zeros already, which LLVM's expansion would do again.
            number = w.pure_call(operands[0].type, f"llvm.{op.opcode}imumnum.{type}", *operands)
            return w.select(w.binary("fcmp uno", *operands), Typed(number.type, "0x7FF8000000000000"), number)
        if op.opcode is Opcode.SELECT and type.bits == 32 and operands[2] in self.offsets.addends.get(operands[1], ()):
            # ptxas makes `c ? a + b : b` one predicated add, unless LLVM has turned it into `(c ? a : 0) + b`.
            move = f'call i32 asm "mov.b32 $0, $1;", "=r,r"({operands[1]})'
            operands[1] = w.let("i32", f"{move} nounwind willreturn memory(none)")
        return super().compute(op, operands)

    @cached_property
    def _fp8(self) -> fp8.Conversions:
        return fp8.Conversions(self.w)

    def load(self, address: Typed, element: Scalar, count: int, is_unchanging: bool) -> list[Typed]:
        if element.is_fp8 and count > 1:
            word = fp8.word_of(count)
            return self._fp8.split(super().load(address, word, count // word.bytes, is_unchanging))
        return super().load(address, element, count, is_unchanging)

    def store(self, address: Typed, element: Scalar, values: Sequence[Typed]) -> None:
        if element.is_fp8 and len(values) > 1:
            element, values = fp8.word_of(len(values)), self._fp8.join(values)
        super().store(address, element, values)

    def prefetch(self, address: Typed) -> None:
        effects = "nounwind willreturn memory(inaccessiblemem: readwrite)"
        self.w.assembly("void", "prefetch.global.L2 [$0];", "l", [self.w.cast("ptrtoint", address, "i64")], effects)

    def atomic_load(self, op: Load, address: Typed) -> Typed:
        if self.has_scopes:
            return super().atomic_load(op, address)
        type = llvm_type(op.array.element)
        with self._fenced(op):
            return self.w.let(type, f"load volatile {type}, {address}, align {op.array.element.bytes}")

    def atomic_store(self, op: Store, address: Typed, value: Typed) -> None:
        if self.has_scopes:
            return super().atomic_store(op, address, value)
        with self._fenced(op):
            return self.w.do(f"store volatile {value}, {address}, align {op.array.element.bytes}")

    def atomic(self, op: Atomic, address: Typed, values: list[Typed]) -> Typed:
        if op.operator == "add" and op.array.element is F32 and op.array.access != "shared" and not self.fast_math:
            with self._fenced(op), self.w.may_be_skipped():
                return atomics.exact_float_add(self.w, address, values[0], must_write=op.order.releases)
        is_widest = op.scope is Scope.GRID or op.array.access == "shared"
        # LLVM knows which floors can add 16 bits in one instruction, and loops on the others.
        if self.has_scopes and not (op.order is Order.RELAXED and is_widest) and not op.array.element.is_half:
            return atomics.ordered_update(self.w, op, self.kernel.narrowest_scope(op), address, values)
        with self._fenced(op):
            return self.read_modify_write(replace(op, order=Order.RELAXED), address, values, "monotonic")

    @contextmanager
    def _fenced(self, op: Load | Store | Atomic) -> Iterator[None]:
        """Gives a relaxed access the operation's ordering."""
        if op.order.releases:
            self._fence(op)
        yield
        if op.order.acquires:
            self._fence(op)

    def _fence(self, op: Load | Store | Atomic | Fence) -> None:
        atomics.fence(self.w, self.kernel.narrowest_scope(op), self.has_scopes)

    def opaque(self, value: Typed, type: Scalar) -> Typed:
        return self.w.call(value.type, f"llvm.arithmetic.fence.{suffix(type)}", value)

    def stop(self, op: Assert) -> None:
        assertions.report_failure(self.w, op, self.kernel.name)

    def primitive(self, op: Primitive, operands: list[Typed]) -> Sequence[Typed]:
        w = self.w
        match op:
            case Coordinate():
                return [self._coordinate(op)]
            case Shuffle():
                clamp = (32 - (1 << op.log2_width)) << 8 | (0 if op.mode is ShuffleMode.UP else 31)
                return [
                    w.call("i32", f"llvm.nvvm.shfl.sync.{_SHUFFLES[op.mode]}.i32", self.members, *operands, i32(clamp))
                ]
            case NativeReduce():
                type = op.results[0].type
                is_unsigned = op.opcode in (Opcode.MIN, Opcode.MAX) and not type.is_signed
                name = _FLOAT_REDUX[op.opcode] if type.is_float else f"u{op.opcode}" if is_unsigned else op.opcode
                return [w.call(operands[0].type, f"llvm.nvvm.redux.sync.{name}", operands[0], self.members)]
            case Vote(kind="match_any"):
                return [w.call("i32", f"llvm.nvvm.match.any.sync.{operands[0].type}", self.members, *operands)]
            case Vote():
                return [
                    w.call(
                        "i32" if op.kind == "ballot" else "i1",
                        f"llvm.nvvm.vote.{op.kind}.sync",
                        self.members,
                        *operands,
                    )
                ]
            case MatrixProduct():
                zero = Typed("double", "-0.0")
                pair = w.call("{double, double}", "llvm.nvvm.mma.m8n8k4.row.col.f64", *operands, zero, zero)
                return [w.let("double", f"extractvalue {pair}, {position}") for position in range(2)]
            case Mark():
                return [self._mark(op, operands[0])]
            case PredicatedStore():
                self._predicated_store(op, *operands)
            case ClusterBarrier(step="announce"):
                cluster.announce(w, self._rank(), self._mailboxes(), op.order)
            case ClusterBarrier():
                w.call("void", "llvm.nvvm.barrier.cluster.wait.aligned")
            case ClusterGather():
                words = cluster.gather(
                    w, self._rank(), self.pointers[op.mailbox], self.kernel.cluster, op.order, *operands
                )
                if self.kernel.threads <= 32:  # no block barrier comes between these reads and the next run
                    w.call("void", "llvm.nvvm.bar.warp.sync", self.members)
                return words
            case Fence():
                self._fence(op)
            case Barrier():
                w.call("void", "llvm.nvvm.barrier.cta.sync.aligned.all", i32(0))
            case RowMove():
                raise cannot_spell(op, self.target)
            case _:
                assert_never(op)
        return []

    @cached_property
    def _has_loops(self) -> bool:
        return any(isinstance(op, Loop) for op in walk(self.kernel.body))

    def _special(self, register: str, axis: int) -> Typed:
        # The full pipeline, which every loop gets, works these bounds out itself.
        bounds = f"range(i32 0, {self.kernel.block[axis]}) " if register == "tid" and not self._has_loops else ""
        return self.w.pure_call("i32", f"llvm.nvvm.read.ptx.sreg.{register}.{'xyz'[axis]}", result_attribute=bounds)

    def _coordinate(self, op: Coordinate) -> Typed:
        if op.name == "cluster_rank":
            return self.w.pure_call("i32", "llvm.nvvm.read.ptx.sreg.cluster.ctarank")
        if op.name in _SPECIAL_REGISTERS:
            return self._special(_SPECIAL_REGISTERS[op.name], op.axis)
        return self.w.binary("and", self._rank(), 31) if op.name == "lane" else self.w.binary("lshr", self._rank(), 5)

    def _rank(self) -> Typed:
        w, rank = self.w, i32(0)
        for axis in (2, 1, 0):
            if self.kernel.block[axis] > 1:
                rank = w.binary("add", w.binary("mul", rank, self.kernel.block[axis]), self._special("tid", axis))
        return rank

    def _mailboxes(self) -> list[Typed]:
        return [self.pointers[op.mailbox] for op in walk(self.kernel.body) if isinstance(op, ClusterGather)]

    def _mark(self, op: Mark, value: Typed) -> Typed:
        """A move with a comment, which names the value's register. ptxas removes the move."""
        w, bits = self.w, op.results[0].type.bits
        kind, constraint = _REGISTER_CLASSES[16 if bits == 8 else bits]
        carried = w.cast("zext", value, "i16") if bits == 8 else w.cast("bitcast", value, f"i{bits}")
        text = f"mov.{kind} $0, $1; // reducegen site {op.site} {op.direction} {op.position}"
        moved = w.assembly(carried.type, text, f"={constraint},{constraint}", [carried], _MARK_EFFECTS)
        return w.cast("trunc" if bits == 8 else "bitcast", moved, value.type)

    def _predicated_store(self, op: PredicatedStore, condition: Typed, index: Typed, *words: Typed) -> None:
        w = self.w
        address = w.cast("ptrtoint", self.address(op.array, [w.cast("zext", index, "i64")]), "i64")
        sources = ", ".join(f"${position + 2}" for position in range(len(words)))
        access = f".v{len(words)}.b32 [$1], {{{sources}}}" if len(words) > 1 else f".b32 [$1], {sources}"
        constraints = ",".join(["b", "l", *"r" * len(words), "~{memory}"])
        w.assembly("void", f"@$0 st.shared{access};", constraints, [condition, address, *words], "convergent nounwind")
