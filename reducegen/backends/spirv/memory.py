"""A kernel's arrays. In descriptor set 0, binding 0 holds the scalars, and each array parameter has the next."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial, reduce

from reducegen.backends.spirv.regions import RegionEmitter
from reducegen.backends.spirv.scalars import native_operation
from reducegen.backends.spirv.writer import Id
from reducegen.ir.ops import Aligned, Array, Atomic, Const, Fence, Kernel, Load, Opcode, Order, Scope, Store, walk
from reducegen.ir.types import BOOL, U8, U32, U64, Scalar

DEVICE, WORKGROUP, SUBGROUP = 1, 2, 3  # scopes
_ORDERS = {Order.ACQUIRE: 0x2, Order.RELEASE: 0x4, Order.ACQ_REL: 0x8}  # memory semantics
_BUFFERS, _SHARED_MEMORY = 0x40, 0x100
_LONGEST_VECTOR = 4
_ATOMICS = {
    "add": "IAdd",
    "min": "Min",
    "max": "Max",
    "and": "And",
    "or": "Or",
    "xor": "Xor",
    "exchange": "Exchange",
}


class Memory:
    def __init__(self, kernel: Kernel, code: RegionEmitter) -> None:
        self.kernel, self.code, self.w, self.module = kernel, code, code.w, code.module
        self.variables: dict[object, str] = {}
        self.read_arrays = {op.array for op in walk(kernel.body) if isinstance(op, Load | Atomic)}

    def argument(self, position: int, type: Scalar) -> Id:
        """Each scalar has eight bytes of the first buffer."""
        variable = self._buffer("scalars", 0, U64, 1, "NonWritable")
        pointer = self._chain("StorageBuffer", self.module.register_type(U64), variable, self.module.u32(position))
        word = self.w.let(self.module.register_type(U64), "OpLoad", pointer)
        return self._convert(word, U64, BOOL) if type is BOOL else self.w.resize(word, type)

    def offset(self, array: Array, indices: Sequence[Id]) -> Id:
        """32 bits are enough: the launch refuses a longer array."""
        w, offset = self.w, self.w.resize(indices[0], U32)
        if array.strides:
            pairs = zip(indices, self.code.read(array.strides), strict=True)
            return reduce(
                partial(w.binary, "OpIAdd"), (w.binary("OpIMul", w.resize(i, U32), w.resize(s, U32)) for i, s in pairs)
            )
        for index, size in zip(indices[1:], self.code.read(array.shape[1:]), strict=True):
            offset = w.binary("OpIAdd", w.binary("OpIMul", offset, w.resize(size, U32)), w.resize(index, U32))
        return offset

    def is_aligned(self, op: Aligned, offset: Id) -> Id:
        w, u32 = self.w, self.module.u32
        aligned = w.binary("OpIEqual", w.binary("OpBitwiseAnd", offset, u32(op.count - 1)), u32(0))
        if not op.array.strides:
            return aligned
        step = w.resize(self.code.read(op.array.strides)[-1], U32)
        return w.binary("OpLogicalAnd", aligned, w.binary("OpIEqual", step, u32(1)))

    def load(self, array: Array, offset: Id, count: int) -> list[Id]:
        w, stored = self.w, _stored(array)
        # A vector needs a second view of the buffer, which is safe only where nothing writes.
        width = min(count, _LONGEST_VECTOR) if array.access == "in" else 1
        values = []
        for first in range(0, count, width):
            whole = w.let(self.module.vector(stored, width), "OpLoad", self._pointer(array, offset, first, width))
            if width == 1:
                values.append(whole)
            else:
                values += (
                    w.let(self.module.register_type(stored), "OpCompositeExtract", whole, at) for at in range(width)
                )
        return [self._convert(value, stored, array.element) for value in values]

    def store(self, array: Array, offset: Id, values: Sequence[Id]) -> None:
        for position, value in enumerate(values):
            stored = self._convert(value, array.element, _stored(array))
            self.w.do("OpStore", self._pointer(array, offset, position), stored)

    def scope(self, op: Load | Store | Atomic | Fence) -> Id:
        return self.module.u32(WORKGROUP if self.kernel.narrowest_scope(op) is Scope.BLOCK else DEVICE)

    def semantics(self, order: Order) -> Id:
        return self.module.u32(_ORDERS[order] | _BUFFERS | _SHARED_MEMORY if order in _ORDERS else 0)

    def atomic_load(self, op: Load, offset: Id) -> Id:
        type = self.module.register_type(op.array.element)
        return self.w.let(type, "OpAtomicLoad", *self._atomic_place(op, offset), self.semantics(op.order))

    def atomic_store(self, op: Store, offset: Id, value: Id) -> None:
        self.w.do("OpAtomicStore", *self._atomic_place(op, offset), self.semantics(op.order), value)

    def _atomic_place(self, op: Load | Store | Atomic, offset: Id) -> tuple[Id, Id]:
        if op.array.element.bits == 64:
            self.module.require("Int64Atomics")
        return self._pointer(op.array, offset), self.scope(op)

    def update(self, op: Atomic, offset: Id, values: Sequence[Id]) -> Id:
        w, element, place = self.w, op.array.element, self._atomic_place(op, offset)
        semantics, relaxed = self.semantics(op.order), self.semantics(Order.RELAXED)

        def swap(expected: Id, value: Id) -> Id:
            on_failure = self.semantics(Order.ACQUIRE) if op.order.acquires else relaxed
            return w.let(value.type, "OpAtomicCompareExchange", *place, semantics, on_failure, value, expected)

        def try_to_add(carried: list[Id]) -> list[Id]:
            found = swap(carried[0], self.code.exact(Opcode.ADD, element, element, [carried[0], values[0]]))
            return [w.binary("OpINotEqual", found, carried[0]), found]

        if op.operator == "cas":
            return swap(*values)
        if op.operator == "add" and element.is_float:  # Vulkan's own is an extension, with no promise of rounding
            return self.code.loop([w.let(values[0].type, "OpAtomicLoad", *place, relaxed)], try_to_add)[0]
        sign = ("S" if element.is_signed else "U") if op.operator in ("min", "max") else ""
        return w.let(values[0].type, f"OpAtomic{sign}{_ATOMICS[op.operator]}", *place, semantics, values[0])

    def _pointer(self, array: Array, offset: Id, beyond: int = 0, width: int = 1) -> Id:
        w, module, stored = self.w, self.module, _stored(array)
        if beyond:
            offset = w.binary("OpIAdd", offset, module.u32(beyond))
        if array.access == "shared":
            length = max(1, math.prod(size.bits for size in array.shape if isinstance(size, Const)))
            # Drivers check the bounds of buffers only, and a stray index here can end the process.
            offset = native_operation(w, Opcode.MIN, U32, U32, [offset, module.u32(length - 1)])
            return self._chain("Workgroup", module.register_type(stored), self._shared(array, length), offset)
        if width > 1:
            offset = w.binary("OpShiftRightLogical", offset, module.u32(width.bit_length() - 1))
        # Without `Coherent`, a barrier or a fence does not make another thread's store visible.
        access = ["NonWritable"] if array.access == "in" else ["Coherent"] if array in self.read_arrays else []
        variable = self._buffer(array.name, 1 + self.kernel.arrays.index(array), stored, width, *access)
        return self._chain("StorageBuffer", module.vector(stored, width), variable, offset)

    def _chain(self, storage: str, type: str, variable: str, index: Id) -> Id:
        member = [self.module.u32(0)] if storage == "StorageBuffer" else []
        return self.w.let(self.module.pointer(storage, type), "OpAccessChain", variable, *member, index)

    def _buffer(self, name: str, binding: int, element: Scalar, width: int, *access: str) -> str:
        module = self.module
        if element.bits < 32:
            module.require(f"StorageBuffer{element.bits}BitAccess")
        item = module.vector(element, width)
        items = module.declare(f"{item}_array", f"OpTypeRuntimeArray {item}", f"ArrayStride {width * element.bytes}")
        if (block := f"{item}_buffer") not in module.globals:
            module.declare(block, f"OpTypeStruct {items}", "Block")
            module.decorations.append(f"OpMemberDecorate {block} 0 Offset 0")
        decorations = "DescriptorSet 0", f"Binding {binding}", *access
        return self._variable((binding, width), name, "StorageBuffer", block, *decorations)

    def _shared(self, array: Array, length: int) -> str:
        item = self.module.register_type(_stored(array))
        type = self.module.declare(f"{item}_array{length}", f"OpTypeArray {item} {self.module.u32(length)}")
        return self._variable(array, array.name, "Workgroup", type)

    def built_in(self, name: str, count: int = 1) -> Id:
        type = self.module.vector(U32, count)
        return self.w.let(type, "OpLoad", self._variable(name, name, "Input", type, f"BuiltIn {name}"))

    def _variable(self, key: object, name: str, storage: str, type: str, *decorations: str) -> str:
        module = self.module
        if key not in self.variables:
            definition = f"OpVariable {module.pointer(storage, type)} {storage}"
            self.variables[key] = module.declare(module.fresh("g"), definition, *decorations)
            module.names.append(f'OpName {self.variables[key]} "{name}"')
        return self.variables[key]

    def _convert(self, value: Id, source: Scalar, result: Scalar) -> Id:
        return value if source is result else native_operation(self.w, Opcode.CONVERT, source, result, [value])


def _stored(array: Array) -> Scalar:
    return U8 if array.element is BOOL else array.element
