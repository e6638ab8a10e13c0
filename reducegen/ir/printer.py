"""The IR as text, for `--emit ir`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import fields

from reducegen.ir.ops import Array, Compute, Const, Kernel, Monoid, Op, Operand, Region, Value

_SHOWN_ELSEWHERE = {"results", "operands", "span", "then", "otherwise", "body", "exits", "opcode", "call"}


def print_kernel(kernel: Kernel) -> str:
    return "\n".join(_Printer().kernel(kernel)) + "\n"


class _Printer:
    def __init__(self) -> None:
        self.names: dict[Value, str] = {}

    def kernel(self, kernel: Kernel) -> Iterator[str]:
        yield f"kernel {kernel.name} block{kernel.block} cluster({kernel.cluster})"
        for parameter in (*kernel.dimensions, *kernel.strides, *kernel.parameters, *kernel.shared):
            if isinstance(parameter, Array):
                layout = f" strides({self.listed(parameter.strides)})" if parameter.strides else ""
                layout += f" align({parameter.alignment})" if parameter.alignment else ""
                shape = self.listed(parameter.shape)
                yield f"  {parameter.name}: {parameter.access} {parameter.element}[{shape}]{layout}"
            else:
                self.names[parameter.value] = f"%{parameter.name}"
                yield f"  %{parameter.name}: {parameter.value.type}"
        yield "grid:"
        yield from self.region(kernel.prologue, "  ")
        yield "body:"
        yield from self.region(kernel.body, "  ")

    def region(self, region: Region, indent: str) -> Iterator[str]:
        if region.parameters:
            yield f"{indent}with {self.listed(region.parameters)}"
        for op in region.ops:
            yield indent + self.operation(op)
            for position, inner in enumerate(op.regions):
                if position and (inner.ops or inner.yields):
                    yield f"{indent}else"
                yield from self.region(inner, indent + "  ")
        if region.yields:
            yield f"{indent}yield {self.listed(region.yields)}"

    def operation(self, op: Op) -> str:
        words = [] if isinstance(op, Compute) else [type(op).__name__.lower()]
        words += [getattr(op, "opcode", ""), self.listed(op.operands)]
        for field in fields(op):
            value = getattr(op, field.name)
            if field.name not in _SHOWN_ELSEWHERE and value != field.default:
                words.append(f"{field.name}={value.name if isinstance(value, Array | Monoid) else value}")
        results = ", ".join(f"{self.listed([result])}: {result.type}" for result in op.results)
        return (f"{results} = " if results else "") + " ".join(filter(None, words))

    def listed(self, operands: Sequence[Operand]) -> str:
        return ", ".join(
            f"{operand.type}({operand.number})"
            if isinstance(operand, Const)
            else self.names.setdefault(operand, f"%{len(self.names)}")
            for operand in operands
        )
