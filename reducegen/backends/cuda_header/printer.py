"""Prints lowered IR as C++ statements. A value that is used once, and has no effect, stays inside its user."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import PurePath
from typing import assert_never

from reducegen.backends.cuda_header import scalars
from reducegen.backends.cuda_header.scalars import cpp_type, enclosed, literal
from reducegen.ir.ops import (
    TRUE,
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
    Load,
    Loop,
    Mark,
    MatrixProduct,
    NativeReduce,
    Op,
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
    Value,
    Vote,
    walk,
)
from reducegen.ir.types import BOOL, F32, I32, U8, Scalar

_LONGEST_INLINED = 56  # characters
_VARIABLE = re.compile(r"\bv\d+\b")
_BUILT_IN = {"thread_id": "threadIdx", "block_id": "blockIdx", "grid_dim": "gridDim"}
_ATOMICS = {"exchange": "Exch", "cas": "CAS"}


def stored_type(type: Scalar) -> str:
    """In memory, any byte but 0 is true."""
    return cpp_type(U8 if type is BOOL else type)


def _quoted(text: str) -> str:
    data = text.encode(errors="backslashreplace")
    return '"' + "".join(chr(c) if 32 <= c < 127 and chr(c) not in '"\\?' else f"\\{c:03o}" for c in data) + '"'


class Printer:
    # NVRTC walks a variable's initialiser at each use, and those of its variables in turn, so a chain of 40 can take
    # for ever. It does not follow an assignment, so one cuts any walk that would visit more variables than this.
    longest_walk: float = 200

    def __init__(
        self,
        names: Mapping[Operand | Array, str],
        block: tuple[int, int, int] | None = None,
        *,
        fast_math: bool = False,
        is_on_host: bool = False,
        exact_member_masks: bool = False,
        sites: Sequence[str] = (),
    ) -> None:
        """`names` are for what is defined outside, and `sites` are comments. With no `block`, warps are whole."""
        self.names, self.block, self.sites = dict(names), block, sites
        self.fast_math, self.is_on_host = fast_math, is_on_host
        self.lines: list[str] = []
        self.uses = Counter[Operand]()
        self._walks: dict[str, int] = {}
        self._indent, self._count, self._mailboxes = 1, 0, list[Array]()
        self.members = "~0u"
        threads = block[0] * block[1] * block[2] if block else 32
        if exact_member_masks and threads % 32:
            self.members = f"{enclosed(self._rank())} < {threads // 32 * 32} ? ~0u : {(1 << threads % 32) - 1:#x}u"

    def run(self, region: Region) -> list[str]:
        """Prints its statements, and gives an expression for each of its yields."""
        self._count_uses(region, region.yields)
        self._mailboxes += [op.mailbox for op in walk(region) if isinstance(op, ClusterGather)]
        return self._region(region, region.yields)

    def _count_uses(self, region: Region, yields: Sequence[Operand]) -> None:
        """Only those that get printed, or nvcc would warn of a variable that nothing reads."""
        self.uses.update(yields)
        for op in reversed(region.ops):
            if self._is_unprinted(op):
                continue
            self.uses.update(op.operands)
            if isinstance(op, Load | Store | Atomic | Aligned):
                self.uses.update(op.array.shape[1:] * 2)  # so that each has a name
            for inner in op.regions:
                self._count_uses(inner, self._used_yields(op, inner) if isinstance(op, If) else inner.yields)

    def _used_yields(self, op: If, arm: Region) -> list[Operand]:
        return [value for value, result in zip(arm.yields, op.results, strict=True) if self.uses[result]]

    def _is_unprinted(self, op: Op) -> bool:
        if isinstance(op, Compute | Coordinate | Aligned | Mark):
            return not self.uses[op.results[0]]
        return isinstance(op, Print | Prefetch) or (isinstance(op, Assert) and not isinstance(op.message, str))

    def line(self, text: str) -> None:
        self.lines.append("  " * self._indent + text)

    def type(self, type: Scalar) -> str:
        return cpp_type(type)

    def read(self, operand: Operand) -> str:
        return literal(operand) if isinstance(operand, Const) else self.names[operand]

    def expression(self, op: Compute, operands: list[str]) -> str:
        source, result = op.operands[-1].type, op.results[0].type
        return scalars.operation(
            op.opcode, source, result, operands, may_fuse=self.fast_math, is_on_host=self.is_on_host
        )

    def define(self, value: Value, expression: str) -> None:
        if self.uses[value]:
            self._declare("const ", value, expression)
        else:
            self.line(f"(void){enclosed(expression)};")

    def _declare(self, qualifier: str, value: Value, expression: str) -> None:
        type, name = self.type(value.type), self._fresh(value)
        if (walk := self._walk(expression)) > self.longest_walk:
            self.line(f"{qualifier.removeprefix('const ')}{type} {name};")
            self.line(f"{name} = {expression};")
        else:
            self._walks[name] = walk
            self.line(f"{qualifier}{type} {name} = {expression};")

    def _walk(self, expression: str) -> int:
        return 1 + sum(self._walks.get(name, 1) for name in _VARIABLE.findall(expression))

    def statement(self, op: Op, operands: list[str]) -> None:
        match op:
            case Compute() | Coordinate() | Aligned():
                raise AssertionError("it is an expression")
            case If():
                self._branch(op, operands[0])
            case Loop():
                self._loop(op, operands)
            case Load() | Store() | Atomic():
                self._ordered_access(op, operands)
            case PredicatedStore():
                element = f"{self.names[op.array]}[{operands[1]}]"
                self.line(
                    f"if ({operands[0]}) " * (op.operands[0] != TRUE) + self._stored(op.array, element, operands[2:])
                )
            case Fence():
                self._fence(op.scope)
            case Barrier():
                self.line("__syncthreads();")
            case Exit():
                self.line(f"if ({operands[0]}) return;")
            case Shuffle():
                rest = f"{1 << op.log2_width}{f', {self.members}' * (self.members != '~0u')}"
                self.define(op.results[0], f"rg::shuffle_{op.mode}({', '.join(operands)}, {rest})")
            case NativeReduce():
                self.define(op.results[0], f"rg::redux_{op.opcode}({operands[0]})")
            case Vote():
                self.define(op.results[0], f"__{op.kind}_sync({self.members}, {operands[0]})")
            case Mark():
                if (op.direction, op.position) == ("in", 0) and op.site < len(self.sites):
                    self.line(f"// {self.sites[op.site]}")
                self._remember(op.results[0], operands[0], is_near=False)
            case ClusterBarrier(step="announce"):
                self.line(
                    f"rg::cluster_announce({', '.join([self._rank(), *map(self.names.__getitem__, self._mailboxes)])});"
                )
            case ClusterBarrier():
                self.line("rg::cluster_wait();")
            case ClusterGather():
                self._gather(op, operands[0], operands[1:])
            case Assert(message=str(message)):
                place = f"{_quoted(PurePath(op.span.source.name).name)}, {op.span.line}"
                self.line(f"if (!{enclosed(operands[0])}) rg::fail({_quoted(message)}, {place}, __func__);")
            case Print() | Assert() | Prefetch():
                pass
            case Collective() | ShuffleCall() | RowMove() | MatrixProduct():
                raise AssertionError(f"no header holds a {type(op).__name__}")
            case _:
                assert_never(op)

    def _region(self, region: Region, yields: Sequence[Operand]) -> list[str]:
        ops = [op for op in region.ops if not self._is_unprinted(op)]
        near = {*yields, *(operand for op in ops for operand in op.operands)}
        for op in ops:
            operands = list(map(self.read, op.operands))
            if isinstance(op, Compute | Coordinate | Aligned):
                self._remember(op.results[0], self._pure(op, operands), op.results[0] in near)
            else:
                self.statement(op, operands)
        return list(map(self.read, yields))

    def _pure(self, op: Compute | Coordinate | Aligned, operands: list[str]) -> str:
        if isinstance(op, Compute):
            return self.expression(op, operands)
        if isinstance(op, Aligned):
            address = f"reinterpret_cast<rg::u64>(&{self.element(op.array, operands)})"
            return f"{address} % {op.count * op.array.element.bytes} == 0"
        return self.coordinate(op)

    def coordinate(self, op: Coordinate) -> str:
        if op.name in _BUILT_IN:
            return f"int({_BUILT_IN[op.name]}.{'xyz'[op.axis]})"
        if op.name == "cluster_rank" or (op.name == "lane" and not self.block):
            return f"rg::{op.name}()"
        return f"{enclosed(self._rank())} {'& 31' if op.name == 'lane' else '>> 5'}"

    def _remember(self, value: Value, expression: str, is_near: bool) -> None:
        is_short = self.uses[value] == 1 and is_near and len(expression) <= _LONGEST_INLINED
        if is_short or expression.isidentifier():
            self.names[value] = expression
        else:
            self.define(value, expression)

    def _rank(self) -> str:
        if not self.block:
            return "rg::rank()"
        x, y, z = self.block
        terms = ["threadIdx.x", f"{x} * threadIdx.y" * (y > 1), f"{x * y} * threadIdx.z" * (z > 1)]
        return f"int({' + '.join(filter(None, terms))})"

    def _fresh(self, value: Value | None = None) -> str:
        self._count += 1
        if value:
            self.names[value] = f"v{self._count}"
        return f"v{self._count}"

    # Control flow

    @contextmanager
    def _indented(self) -> Iterator[None]:
        self._indent += 1
        yield
        self._indent -= 1

    def _branch(self, op: If, condition: str) -> None:
        outer, arms = self.lines, []
        for arm in op.regions:
            self.lines = []
            with self._indented():
                arms.append((self._region(arm, self._used_yields(op, arm)), self.lines))
        self.lines, used = outer, [result for result in op.results if self.uses[result]]
        if len(used) == 1 and not any(lines for _, lines in arms):
            chosen, other = (enclosed(yields[0]) for yields, _ in arms)
            self.define(used[0], f"{enclosed(condition)} ? {chosen} : {other}")
            return
        for result in used:
            self.line(f"{self.type(result.type)} {self._fresh(result)};")
        for head, (yields, lines) in zip((f"if ({condition}) {{", "} else {"), arms, strict=True):
            if lines or used or head.startswith("if"):
                self.line(head)
                self.lines += lines
                for result, value in zip(used, yields, strict=True):
                    self.line(f"  {self.names[result]} = {value};")
        self.line("}")

    def _loop(self, op: Loop, initial: list[str]) -> None:
        for result, first in zip(op.results, initial, strict=True):
            self._declare("[[maybe_unused]] ", result, first)
        variables = list(map(self.read, op.results))
        self.line("while (true) {")
        with self._indented():
            for parameter, variable in zip(op.body.parameters, variables, strict=True):
                self.define(parameter, variable)
            again, *following = self._region(op.body, op.body.yields)
            for variable, value in zip(variables, following, strict=True):
                self.line(f"{variable} = {value};")
            self.line(f"if (!{enclosed(again)}) break;")
        self.line("}")

    # Memory

    def element(self, array: Array, indices: Sequence[str]) -> str:
        position = indices[0]
        for size, index in zip(array.shape[1:], indices[1:], strict=True):
            position = f"{enclosed(position)} * {enclosed(self.read(size))} + {enclosed(index)}"
        return f"{self.names[array]}[{position}]"

    def _ordered_access(self, op: Load | Store | Atomic, operands: list[str]) -> None:
        array, rank = op.array, len(op.array.shape)
        element, values = self.element(array, operands[:rank]), operands[rank:]
        scope = Scope.BLOCK if array.access == "shared" else op.scope
        if op.order.releases:
            self._fence(scope)
        if isinstance(op, Atomic):
            self.define(op.results[0], self._updated(op, element, values))
        elif isinstance(op, Store):
            is_plain = op.order is Order.PLAIN
            self.line(
                self._stored(array, element, values) if is_plain else f"rg::atomic_store(&{element}, {values[0]});"
            )
        elif len(op.results) == 1:
            loaded = element if op.order is Order.PLAIN else f"rg::atomic_load(&{element})"
            self.define(op.results[0], loaded + " != 0" * (array.element is BOOL))
        else:
            self.take_apart(op.results, f"rg::load<{len(op.results)}>(&{element})")
        if op.order.acquires:
            self._fence(scope)

    def take_apart(self, results: Sequence[Value], expression: str) -> None:
        self.line(f"[[maybe_unused]] const auto {(name := self._fresh())} = {expression};")
        self._walks[name] = self._walk(expression)
        self.names |= {part: f"{name}[{at}]{' != 0' * (part.type is BOOL)}" for at, part in enumerate(results)}

    def _stored(self, array: Array, element: str, values: Sequence[str]) -> str:
        if len(values) == 1:
            return f"{element} = {values[0]};"
        return f"rg::store<{len(values)}>(&{element}, {{{{{', '.join(values)}}}}});"

    def _updated(self, op: Atomic, element: str, values: Sequence[str]) -> str:
        type, name = op.array.element, f"atomic{_ATOMICS.get(op.operator, op.operator.title())}"
        if type.is_half:
            return f"rg::atomic_add_{type}(&{element}, {values[0]})"
        if op.operator == "add" and type is F32 and op.array.access != "shared" and not self.fast_math:
            return f"rg::exact_atomic_add(&{element}, {values[0]})"
        if (
            op.operator in ("min", "max")
            or (op.operator == "add" and type.is_float)
            or type is I32
            or type.kind == "unsigned"
        ):
            return f"{name}(&{element}, {', '.join(values)})"
        bits = ", ".join(f"rg::bitcast<rg::u{type.bits}>({value})" for value in values)  # CUDA has only these forms
        return f"rg::bitcast<{cpp_type(type)}>({name}(rg::as_bits(&{element}), {bits}))"

    def _fence(self, scope: Scope) -> None:
        self.line("__threadfence_block();" if scope is Scope.BLOCK else "__threadfence();")

    def _gather(self, op: ClusterGather, runs: str, words: Sequence[str]) -> None:
        sizes, own = f"{len(op.results) // len(words)}, {len(words)}", f"{{{{{', '.join(words)}}}}}"
        self.take_apart(
            op.results, f"rg::cluster_gather<{sizes}>({self._rank()}, {self.names[op.mailbox]}, {runs}, {own})"
        )
        if self.block and self.block[0] * self.block[1] * self.block[2] <= 32:  # no barrier comes before the next run
            self.line("__syncwarp();")
