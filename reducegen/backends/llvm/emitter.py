"""What the LLVM back ends share: the function, control flow and memory. A subclass spells the rest."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from typing import ClassVar

from reducegen.backends.errors import cannot_spell
from reducegen.backends.llvm.offsets import Offsets
from reducegen.backends.llvm.pairs import Pairs, joined_types
from reducegen.backends.llvm.scalars import scalar_operation
from reducegen.backends.llvm.text import LOOP_LABEL, FunctionWriter, Typed, constant, llvm_type
from reducegen.ir.ops import (
    Aligned,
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
    Vote,
    walk,
)
from reducegen.ir.types import BF16, BOOL, F16, Scalar
from reducegen.targets import Target

_GLOBAL, _SHARED = "ptr addrspace(1)", "ptr addrspace(3)"
_ACCESSES_IN_A_WINDOW = 128  # more than a GPU keeps in flight for one thread

# The operations that LLVM has no target-neutral form for.
Primitive = (
    Coordinate
    | Shuffle
    | RowMove
    | NativeReduce
    | Vote
    | MatrixProduct
    | Mark
    | PredicatedStore
    | Barrier
    | Fence
    | ClusterBarrier
    | ClusterGather
)


class KernelEmitter(ABC):
    calling_convention: ClassVar[str]
    triple: ClassVar[str]
    sync_scopes: ClassVar[dict[Scope, str]]

    def __init__(self, kernel: Kernel, target: Target, fast_math: bool) -> None:
        self.kernel, self.target, self.fast_math = kernel, target, fast_math
        self.w = FunctionWriter()
        self.pairs = Pairs(self.w)
        self.values: dict[Operand, Typed] = {}
        self.pointers: dict[Array, Typed] = {}
        self.offsets = Offsets(self.w)
        self.accesses = Counter[str]()  # in each basic block, since its last window ended

    @abstractmethod
    def attributes(self) -> str:
        """Of the kernel's function."""

    @abstractmethod
    def primitive(self, op: Primitive, operands: list[Typed]) -> Sequence[Typed]:
        """Spells it, and gives its results."""

    @abstractmethod
    def opaque(self, value: Typed, type: Scalar) -> Typed:
        """The same float, but LLVM cannot see where it came from."""

    @abstractmethod
    def stop(self, op: Assert) -> None:
        """Ends the launch, since the source's assertion has failed."""

    def start(self) -> None:  # noqa: B027
        """Writes what comes before the kernel's first operation."""

    def prefetch(self, address: Typed) -> None:  # noqa: B027
        """Spells the hint, if the target has it."""

    def end_window(self) -> None:
        """Emits no instruction, but ends the stretch in which LLVM compares each access with every other."""
        self.w.assembly("void", "", "~{memory}", [], "nounwind")

    @classmethod
    def module(cls, kernels: Sequence[Kernel], target: Target, fast_math: bool) -> str:
        emitters = [cls(kernel, target, fast_math) for kernel in kernels]
        functions = [emitter.function() for emitter in emitters]
        declarations = {line: None for emitter in emitters for line in emitter.w.declarations.values()}
        return "\n".join([f'target triple = "{cls.triple}"', "", *functions, *declarations, "!0 = !{}", ""])

    def function(self) -> str:
        kernel, parameters = self.kernel, []
        for parameter in kernel.launch_parameters:
            name = f"%arg.{parameter.name}"
            if isinstance(parameter, Array):
                self.pointers[parameter] = Typed(_GLOBAL, name)
                alignment = f"align {parameter.alignment} " if parameter.alignment else ""
                # The launch refuses an output that overlaps an input. On an output, `noalias` loses stores at barriers.
                unchanging = "noalias readonly " * (parameter.access == "in")
                parameters.append(f"{_GLOBAL} {alignment}{unchanging}{name}")
            else:
                parameters.append(f"{_stored_type(parameter.value.type)} {name}")
                self.values[parameter.value] = self._from_memory(
                    Typed(_stored_type(parameter.value.type), name), parameter.value.type
                )
        shared = self.shared_arrays()
        self.start()
        self.region(kernel.prologue)
        self.region(kernel.body)
        head = f"define {self.calling_convention} void @{kernel.symbol}({', '.join(parameters)})"
        return "\n".join(
            [*shared, f"{head} convergent nounwind {self.attributes()} {{", *self.w.lines, "  ret void", "}", ""]
        )

    def shared_arrays(self) -> list[str]:
        """Gives each its pointer, and returns the declarations."""
        kernel, declarations, offset = self.kernel, [], 0
        dynamic = f"@{kernel.name}$dynamic"
        if kernel.dynamic_shared_bytes:
            declarations.append(f"{dynamic} = external addrspace(3) global [0 x i8], align 16")
        for position, array in enumerate(kernel.shared):
            if kernel.dynamic_shared_bytes and not array.is_scratch:
                self.pointers[array] = self.w.let(_SHARED, f"getelementptr i8, {_SHARED} {dynamic}, i64 {offset}")
                offset += array.padded_bytes
            else:
                name = f"@{kernel.name}$shared{position}"
                self.pointers[array] = Typed(_SHARED, name)
                declarations.append(
                    f"{name} = internal addrspace(3) global [{array.shared_bytes} x i8] undef, align 16"
                )
        return declarations

    def read(self, operands: Sequence[Operand]) -> list[Typed]:
        return [constant(operand) if isinstance(operand, Const) else self.values[operand] for operand in operands]

    def region(self, region: Region) -> list[Typed]:
        for op in region.ops:
            if isinstance(op, (Load, Store, Atomic)):
                self._count_access()
            self.values.update(zip(op.results, self.operation(op, self.read(op.operands)), strict=True))
        return self.read(region.yields)

    def operation(self, op: Op, operands: list[Typed]) -> Sequence[Typed]:
        match op:
            case Compute():
                return operands if op.opcode is Opcode.COPY else [self.compute(op, operands)]
            case Print() | Assert(message=None):
                return []
            case Assert():
                with self.w.only_if(self.w.binary("xor", operands[0], 1)):
                    self.stop(op)
                return []
            case If():
                return self._branch(op, operands[0])
            case Loop():
                return self._loop(op, operands)
            case Load(order=Order.PLAIN):
                array = op.array
                return self.load(self.address(array, operands), array.element, len(op.results), array.access == "in")
            case Load():
                return [self.atomic_load(op, self.address(op.array, operands))]
            case Store():
                rank = len(op.array.shape)
                address = self.address(op.array, operands[:rank])
                if op.order is Order.PLAIN:
                    self.store(address, op.array.element, operands[rank:])
                else:
                    self.atomic_store(op, address, operands[rank])
                return []
            case Aligned():
                return [self._is_aligned(op, operands)]
            case Prefetch():
                self.prefetch(self.address(op.array, operands))
                return []
            case Atomic():
                rank = len(op.array.shape)
                return [self.atomic(op, self.address(op.array, operands[:rank]), operands[rank:])]
            case Exit():
                leave, stay = self.w.fresh("leave"), self.w.fresh("stay")
                self.w.do(f"br {operands[0]}, label %{leave}, label %{stay}")
                self.w.start(leave)
                self.w.do("ret void")
                self.w.start(stay)
                return []
            case Collective() | ShuffleCall():
                raise cannot_spell(op, self.target)
        return self.primitive(op, operands)

    def compute(self, op: Compute, operands: list[Typed]) -> Typed:
        if op.opcode is Opcode.CONVERT and op.operands[0].type is BF16:
            return self.pairs.widen(operands[0])
        source, result = op.operands[-1].type, op.results[0].type
        value = scalar_operation(self.w, op.opcode, source, result, operands, self.fast_math)
        if result.is_integer:
            self.offsets.note(op, operands, value)
        return self.opaque(value, result) if self._misleads_llvm(op.opcode, source, result) else value

    def _misleads_llvm(self, opcode: Opcode, source: Scalar, result: Scalar) -> bool:
        if opcode is Opcode.BITCAST:  # LLVM 22 aborts on comparing a value that it traces to the other 16-bit float
            return result.is_half and {F16, BF16} <= self._types
        # It takes an integer with few significant bits to fit in an f16, however large it is.
        may_overflow = source.is_integer and source.bits > 16 and result.is_float
        return opcode is Opcode.CONVERT and may_overflow and F16 in self._types

    @cached_property
    def _types(self) -> set[Scalar]:
        return {value.type for op in walk(self.kernel.body) for value in (*op.operands, *op.results)}

    # Control flow

    def _branch(self, op: If, condition: Typed) -> list[Typed]:
        w = self.w
        then, otherwise, after = (w.fresh(name) for name in ("then", "else", "endif"))
        w.do(f"br {condition}, label %{then}, label %{otherwise}")
        incoming = []
        for label, arm in ((then, op.then), (otherwise, op.otherwise)):
            w.start(label)
            with w.may_be_skipped():
                incoming.append([f"[{value.name}, %{w.label}]" for value in self.pairs.join(self.region(arm))])
            w.do(f"br label %{after}")
        w.start(after)
        types = [llvm_type(result.type) for result in op.results]
        phis = [w.let(type, f"phi {type} {a}, {b}") for type, a, b in zip(joined_types(types), *incoming, strict=True)]
        return self.pairs.split(phis, types)

    def _loop(self, op: Loop, initial: list[Typed]) -> list[Typed]:
        w = self.w
        types, initial = [value.type for value in initial], self.pairs.join(initial)
        before, head, after = w.label, w.fresh(LOOP_LABEL), w.fresh("endloop")
        w.do(f"br label %{head}")
        w.start(head)
        first_phi = len(w.lines)
        phis = [w.let(value.type, f"phi {value.type} [{value.name}, %{before}]") for value in initial]
        self.offsets.carried.update(phis)
        self.values.update(zip(op.body.parameters, self.pairs.split(phis, types), strict=True))
        again, *following = self.region(op.body)
        for line, value in enumerate(self.pairs.join(following), first_phi):
            w.lines[line] += f", [{value.name}, %{w.label}]"
        w.do(f"br {again}, label %{head}, label %{after}")
        w.start(after)
        return following

    # Memory

    def _count_access(self) -> None:
        if self.accesses[self.w.label] == _ACCESSES_IN_A_WINDOW:
            self.end_window()
            del self.accesses[self.w.label]
        self.accesses[self.w.label] += 1

    def address(self, array: Array, indices: Sequence[Typed]) -> Typed:
        pointer = self.pointers[array]
        if array.strides:
            steps = self.offsets.strided(indices, self.read(array.strides))
        else:
            steps = self.offsets.row_major(indices, self.read(array.shape))
        for step in steps:
            pointer = self.w.pure(pointer.type, f"getelementptr {_stored_type(array.element)}, {pointer}, {step}")
        return pointer

    def _is_aligned(self, op: Aligned, indices: list[Typed]) -> Typed:
        w = self.w
        address = w.cast("ptrtoint", self.address(op.array, indices), "i64")
        aligned = w.binary("icmp eq", w.binary("and", address, op.count * op.array.element.bytes - 1), 0)
        if op.array.strides:
            return w.binary("and", aligned, w.binary("icmp eq", self.read(op.array.strides)[-1], 1))
        return aligned

    def load(self, address: Typed, element: Scalar, count: int, is_unchanging: bool) -> list[Typed]:
        w, types = self.w, [_stored_type(element)] * count
        part, *others = joined_types(types)
        type = f"<{1 + len(others)} x {part}>" if others else part
        unchanging = ", !invariant.load !0" if is_unchanging else ""
        source = f"{type}, {address}, align {count * element.bytes}{unchanging}"
        loaded = w.let(type, f"load {source}")
        parts = (
            [w.let(part, f"extractelement {loaded}, i32 {at}") for at in range(1 + len(others))] if others else [loaded]
        )
        return [self._from_memory(value, element) for value in self.pairs.split(parts, types)]

    def store(self, address: Typed, element: Scalar, values: Sequence[Typed]) -> None:
        w = self.w
        parts = self.pairs.join([w.cast("zext", value, _stored_type(element)) for value in values])
        whole = parts[0]
        if len(parts) > 1:
            whole = Typed(f"<{len(parts)} x {whole.type}>", "poison")
            for position, part in enumerate(parts):
                whole = w.let(whole.type, f"insertelement {whole}, {part}, i32 {position}")
        w.do(f"store {whole}, {address}, align {len(values) * element.bytes}")

    def ordering(self, op: Load | Store | Atomic | Fence) -> str:
        name = "monotonic" if op.order is Order.RELAXED else op.order
        return f'syncscope("{self.sync_scopes[self.kernel.narrowest_scope(op)]}") {name}'

    def atomic_load(self, op: Load, address: Typed) -> Typed:
        type = llvm_type(op.array.element)
        return self.w.let(type, f"load atomic {type}, {address} {self.ordering(op)}, align {op.array.element.bytes}")

    def atomic_store(self, op: Store, address: Typed, value: Typed) -> None:
        self.w.do(f"store atomic {value}, {address} {self.ordering(op)}, align {op.array.element.bytes}")

    def atomic(self, op: Atomic, address: Typed, values: list[Typed]) -> Typed:
        return self.read_modify_write(op, address, values, self.ordering(op))

    def read_modify_write(self, op: Atomic, address: Typed, values: list[Typed], ordering: str) -> Typed:
        w, element = self.w, op.array.element
        if op.operator == "cas":
            on_failure = "acquire" if op.order.acquires else "monotonic"
            expected, value = (w.cast("bitcast", each, f"i{element.bits}") for each in values)
            pair = w.let(f"{{{value.type}, i1}}", f"cmpxchg {address}, {expected}, {value} {ordering} {on_failure}")
            return w.cast("bitcast", w.let(value.type, f"extractvalue {pair}, 0"), values[0].type)
        name = {"exchange": "xchg", "add": "fadd" if element.is_float else "add"}.get(op.operator, op.operator)
        name = f"u{name}" if name in ("min", "max") and not element.is_signed else name
        return w.let(values[0].type, f"atomicrmw {name} {address}, {values[0]} {ordering}")

    def _from_memory(self, value: Typed, type: Scalar) -> Typed:
        return self.w.binary("icmp ne", value, 0) if type is BOOL else value


def _stored_type(type: Scalar) -> str:
    return "i8" if type is BOOL else llvm_type(type)
