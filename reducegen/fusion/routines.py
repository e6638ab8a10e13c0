"""Hand-written kernels inside a trace, for what a graph cannot say. Each launch joins the plan at once, in order.

Such a kernel is plain `.rk` that keeps to the form of the generated ones:

    kernel name<T, const N: i32>(x: T[x_size], y: out T[y_size, N], count: i64, blocks: i64) grid(blocks) block(256) {

Arrays come first. Each is flat, or has a row for each aligned vector; only those take `load<N>` and `store`. The grid
is `blocks`, and a block's number is `block_id.x`. Sizes stay symbolic: see `graph.sizes`.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from reducegen.fusion.graph.layouts import Layout
from reducegen.fusion.graph.nodes import Access, Buffer, access, constant, convert, gather
from reducegen.fusion.graph.sizes import Int, Shape, product, value_of
from reducegen.fusion.groups import Store, partition
from reducegen.fusion.launches import Launch, schedule_groups
from reducegen.fusion.schedules.schedule import Machine
from reducegen.fusion.schedules.text import ArrayParameter, ScalarParameter, Text
from reducegen.fusion.trace.array import Traced
from reducegen.fusion.trace.numbers import spelled
from reducegen.fusion.trace.stages import STAGES
from reducegen.ir.types import I32, SCALARS, Number, Scalar

_KERNEL = re.compile(
    r"^(?://[^\n]*\n)*kernel (\w+)(?:<(.*?)>)?\((.*?)\)\s+grid\(blocks\)(.*?\{\n)(.*?)^\}\n", re.M | re.S
)
_PARAMETER = re.compile(r"(\w+): (out |inout )?(\w+)(\[\w+(?:, (\w+))?\])?")
_IMPORT = re.compile(r'^import "(.*)";\n', re.M)
_FOLDED_GRID = """\
    let block_number = block_id.y * grid_dim.x + block_id.x;
    if block_number >= blocks { return; }
"""


class Strided(NamedTuple):
    """An array in memory. The offset and the strides count elements."""

    buffer: Buffer
    offset: Int
    strides: Shape


def machine() -> Machine:
    return STAGES.get().machine


def read(buffer: Buffer, shape: Shape) -> Traced:
    """Row-major. It is read when it is used, so nothing may write the buffer after this."""
    is_empty = any(size == 0 for size in shape)
    return Traced(constant(buffer.element, 0) if is_empty else access(buffer, Layout.row_major(shape)), shape)


def filled(name: str, type: Scalar, size: Int, number: Number = 0) -> Buffer:
    return copied(Traced(constant(type, number), (size,)), name)


def copied(x: Traced, name: str = "temporary") -> Buffer:
    """Into new memory, row-major and aligned."""
    stages, buffer = STAGES.get(), Buffer(name, x.type, product(x.sizes))
    if not x.is_empty:
        store = Store(access(buffer, Layout.row_major(x.sizes)), convert(x.node, x.type))
        stages.launches += schedule_groups(stages.name, partition([(store, x.sizes)]), stages.machine)
    return buffer


def placed(x: Traced, positions: Traced, size: Int) -> Traced:
    """Zeros, but for the elements of `x` at i64 positions, which are in range and all different."""
    stages, x = STAGES.get(), unrounded(x)
    buffer = Buffer("placed", x.type, size, is_updated=True)
    zeros = Store(access(buffer, Layout.row_major((size,))), constant(x.type, 0))
    for store in ((zeros, (size,)), (Store(gather(buffer, positions.node), convert(x.node, x.type)), x.sizes)):
        stages.launches += schedule_groups(stages.name, partition([store]), stages.machine)
    return read(buffer, (size,))


def unrounded(x: Traced) -> Traced:
    """A computed array of f16 or bf16 goes to memory as the f32 that it is."""
    return Traced(x.node, x.sizes, x.type if isinstance(convert(x.node, x.type), Access) else None)


def strided(x: Traced) -> Strided:
    """Where it is, if it is a view of memory, and else a copy."""
    leaf = convert(x.node, x.type)
    if not (
        isinstance(leaf, Access) and isinstance(leaf.source, Buffer) and max(map(len, leaf.layout.axes), default=0) < 2
    ):
        leaf = access(copied(x), Layout.row_major(x.sizes))
    assert isinstance(leaf.source, Buffer)
    return Strided(leaf.source, leaf.layout.offset, tuple(axis[0].stride if axis else 0 for axis in leaf.layout.axes))


def flat(x: Traced) -> Buffer:
    """Row-major from the buffer's first element, with no copy if it is so already."""
    leaf = convert(x.node, x.type)
    is_flat = isinstance(leaf, Access) and leaf.layout == Layout.row_major(x.sizes)
    return leaf.source if is_flat and isinstance(leaf, Access) and isinstance(leaf.source, Buffer) else copied(x)


def launch(
    file: Path, kernel: str, reason: str, moved: Int, params: Mapping[str, Scalar | int], /, **arguments: Any
) -> None:
    """`moved` is its bytes, for `explain`. Arguments are buffers, sizes and floats; `blocks` is one of them."""
    if arguments["blocks"] == 0:
        return
    stages, text, (functions, kernels) = STAGES.get(), Text(), _parsed(file)
    generics, signature, clauses, body = kernels[kernel]
    text.functions |= functions
    for name, written, type, is_array, vector in _PARAMETER.findall(signature):
        element, given = params.get(type) or SCALARS[type], arguments[name]
        assert isinstance(element, Scalar)
        if not is_array:
            text.scalars[name] = ScalarParameter(name, element, spelled(given))
            continue
        count = int(str(params.get(vector, vector or 1)))
        assert given.element is element, name
        assert given.misalignment == 0 if count > 1 else vector or not re.search(rf"\b{name}\.(load<|store\()", body), (
            name
        )
        text.arrays[name] = ArrayParameter(name, given, count, bool(written), bool(vector))
        bool(text.arrays[name].size < 2**31)  # a guard, since the kernel is specialised for this
    bound = ", ".join(f"{each} = {str(params[each.partition(':')[0].split()[-1]]).lower()}" for each in generics)
    grid, most, name = "blocks", stages.machine.largest_grid, stages.name(kernel)
    if most < I32.highest:
        grid, body = f"min(blocks, {most}), ceil_div(blocks, {most})", body.replace("block_id.x", "block_number")
        body = _FOLDED_GRID + body
    head = f"kernel {name}{f'<{bound}>' * bool(bound)}({signature}) grid({grid}){clauses}"
    explanation = {"kernel": name, "schedule": kernel, "reason": reason, "bytes": value_of(moved)}
    explanation["blocks"] = value_of(arguments["blocks"])
    stages.launches.append(Launch(name, f"{head}{body}}}\n", text, arguments["blocks"], explanation))


@cache
def _parsed(file: Path) -> tuple[dict[str, str], dict[str, tuple[list[str], str, str, str]]]:
    """By file, all but its kernels. Then each kernel's generics, parameters, clauses and body."""
    source, functions = file.read_text(encoding="utf-8"), dict[str, str]()
    for name in _IMPORT.findall(source):
        functions |= _parsed(file.parent / name)[0]
    functions[file.name] = _KERNEL.sub("", _IMPORT.sub("", source)).strip() + "\n"
    found = _KERNEL.findall(source)
    return functions, {name: (re.findall(r"\w[^,]*", generics), a, b, c) for name, generics, a, b, c in found}
