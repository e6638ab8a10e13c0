"""Exported functions and kernels as C++, with an arm for each floor that differs."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from reducegen.backends.cuda_header.printer import Printer, stored_type
from reducegen.backends.cuda_header.text import alias, by_floor, local_name, public_name, version
from reducegen.ir.exports import Export, Shape
from reducegen.ir.ops import (
    Argument,
    Array,
    Assert,
    Barrier,
    Effect,
    Kernel,
    Load,
    Op,
    Operand,
    Print,
    Region,
    Store,
    walk,
)
from reducegen.ir.plan import Site, spelling
from reducegen.ir.rewrite import substitute, without_dead_code
from reducegen.ir.types import Scalar
from reducegen.targets import Target

_PUBLIC_TYPES = {"bool": "bool", "i8": "signed char", "u8": "unsigned char", "i16": "short", "u16": "unsigned short"}
_PUBLIC_TYPES |= {"i32": "int", "u32": "unsigned", "i64": "long long", "u64": "unsigned long long"}
_PUBLIC_TYPES |= {"f32": "float", "f64": "double"}


class Arm(NamedTuple):
    """A kernel or an export's wrapper, lowered for one floor; or else why it cannot be."""

    condition: str
    target: Target
    kernel: Kernel | str
    sites: Sequence[Site] = ()


def public_type(shape: Shape) -> str:
    home = f"reducegen::{version()}"
    if isinstance(shape, Scalar):
        return _PUBLIC_TYPES.get(shape.name) or f"{home}::{shape}"
    if isinstance(shape, list):
        return f"{home}::array<{public_type(shape[0])}, {len(shape)}>"
    return f"{home}::tuple<{', '.join(map(public_type, shape))}>" if shape else "void"


def tuples_in(shape: Shape) -> list[int]:
    return [len(shape), *(n for part in shape for n in tuples_in(part))] if isinstance(shape, tuple) and shape else []


def _parts(shape: Shape, whole: str) -> list[str]:
    if isinstance(shape, Scalar):
        return [whole]
    selector = "[{}]" if isinstance(shape, list) else "._{}"
    return [leaf for at, part in enumerate(shape) for leaf in _parts(part, whole + selector.format(at))]


def built(shape: Shape, leaves: Iterator[str]) -> str:
    if isinstance(shape, Scalar):
        return next(leaves)
    listed = ", ".join(built(part, leaves) for part in shape)
    return f"{{{{{listed}}}}}" if isinstance(shape, list) else f"{{{listed}}}"


def device_function(export: Export, arms: Sequence[Arm], fast_math: bool) -> str:
    """It is static, or a linker would take another file's function of the same name for it."""
    name, newest = public_name(export.kernel.name, export.kernel.span), arms[0].kernel
    assert isinstance(newest, Kernel)
    parameters = [(local_name(each), shape) for each, shape in export.parameters]
    leaves = [leaf for each, shape in parameters for leaf in _parts(shape, each)]
    needs_block = export.has_block and bool(newest.shared or any(isinstance(op, Barrier) for op in walk(newest.body)))
    needs_warp = any(op.effects & Effect.CONVERGENT for op in walk(newest.body))
    x, y, z = newest.block
    has_shape = f"blockDim.x == {x} && blockDim.y == {y} && blockDim.z == {z}"
    if needs_block or (needs_warp and export.has_block and newest.threads % 32):
        wanted, check = (
            f"all threads of a block of {x} x {y} x {z} call it together",
            f'expect_block({has_shape}, "{name}")',
        )
    elif export.has_block:
        together = ", and all 32 threads of a warp call it together" * needs_warp
        wanted = f"the block is {x} x {y} x {z}{together}"
        check = f'expect_shape({has_shape}, "{name}")' + f'; rg::expect_subgroup("{name}")' * needs_warp
    else:
        wanted, check = (
            ("all 32 threads of a warp call it together", f'expect_subgroup("{name}")') if needs_warp else ("", "")
        )

    def body(arm: Arm) -> list[str]:
        if isinstance(arm.kernel, str):
            return [f"#error {name}: {arm.kernel}"]
        region, inputs = _unwrapped(arm.kernel, len(leaves))
        printer = _printer(arm, {value: leaves[at] for at, value in inputs}, fast_math, export.has_block)
        if any(array.is_scratch for array in arm.kernel.shared):
            printer.line("__syncthreads();  // the call before this one may still be reading the scratch")
        results = printer.run(region)
        return printer.lines + [f"  return {built(export.result, iter(results))};"] * bool(results)

    listed = ", ".join(f"[[maybe_unused]] {public_type(shape)} {each}" for each, shape in parameters)
    lines = [f"// The caller must ensure that {wanted}." if wanted else "// Any thread may call it."]
    lines += [
        f"[[maybe_unused]] static REDUCEGEN_DEVICE {public_type(export.result)} {name}({listed}) {{",
        f"  {alias()}",
        *[f"  rg::{check};"] * bool(check),
    ]
    return "\n".join([*lines, *by_floor([(arm.condition, body(arm)) for arm in arms]), "}\n"])


def _unwrapped(kernel: Kernel, count: int) -> tuple[Region, list[tuple[int, Operand]]]:
    """The wrapper's body, which yields what it stored; and the values that it loaded, by their arguments' numbers."""
    arrays, ops = kernel.arrays, kernel.body.ops
    moves = [op for op in ops if isinstance(op, Load | Store) and op.array in arrays]
    inputs = [(arrays.index(op.array), op.results[0]) for op in moves if isinstance(op, Load)]
    yields = tuple(op.operands[-1] for op in moves if isinstance(op, Store))
    assert len(yields) == len(arrays) - count
    return _for_the_gpu(Region(tuple(op for op in ops if op not in moves), yields)), list(inputs)


def _for_the_gpu(region: Region) -> Region:
    return without_dead_code(substitute(region, lambda op: [] if _is_for_the_cpu(op) else None))


def _is_for_the_cpu(op: Op) -> bool:
    return isinstance(op, Print) or (isinstance(op, Assert) and op.message is None)


def _printer(arm: Arm, names: dict[Operand | Array, str], fast_math: bool, has_block: bool = True) -> Printer:
    """With the shared arrays declared."""
    kernel = arm.kernel
    assert isinstance(kernel, Kernel)
    sites = [
        f"{', '.join(dict.fromkeys(map(spelling, site.calls)))}: {site.choice.winner.recipe}" for site in arm.sites
    ]
    block, exact = kernel.block if has_block else None, arm.target.exact_member_masks
    printer, offset = Printer(names, block, fast_math=fast_math, exact_member_masks=exact, sites=sites), 0
    if kernel.dynamic_shared_bytes:
        printer.line("extern __shared__ __align__(16) unsigned char reducegen_dynamic[];")
    for number, array in enumerate(kernel.shared):
        name, type = f"{'scratch' if array.is_scratch else 'shared'}{number}", stored_type(array.element)
        if kernel.dynamic_shared_bytes and not array.is_scratch:
            printer.line(f"{type}* const {name} = reinterpret_cast<{type}*>(reducegen_dynamic + {offset});")
            offset += array.padded_bytes
        else:
            printer.line(f"__shared__ __align__(16) {type} {name}[{array.shared_bytes // array.element.bytes}];")
        printer.names[array] = name
    return printer


def parameter_names(kernel: Kernel) -> dict[Operand | Array, str]:
    def name(at: int, parameter: Array | Argument) -> str:
        is_workspace = isinstance(parameter, Array) and parameter.access == "workspace"
        return f"workspace{at}" if is_workspace else local_name(parameter.name)

    return {p if isinstance(p, Array) else p.value: name(at, p) for at, p in enumerate(kernel.launch_parameters)}


def pointer_type(array: Array) -> str:
    element = "unsigned char" if array.element.bits == 1 else public_type(array.element)
    return f"{'const ' * (array.access == 'in')}{element}*"


def global_function(arms: Sequence[Arm], fast_math: bool) -> str:
    """A template, so that it is compiled only where it is used."""
    kernel = arms[0].kernel
    assert isinstance(kernel, Kernel)
    name = public_name(kernel.name, kernel.span)

    def body(arm: Arm) -> list[str]:
        if isinstance(arm.kernel, str):
            return ["#ifdef __CUDA_ARCH__", f'  static_assert(unused != 0, "{name}: {arm.kernel}");', "#endif"]
        printer, lowered = _printer(arm, parameter_names(arm.kernel), fast_math), arm.kernel
        shapes = tuple(
            size for op in walk(lowered.body) if (array := getattr(op, "array", None)) for size in array.shape[1:]
        )
        whole = replace(lowered.body, ops=lowered.prologue.ops + lowered.body.ops, yields=shapes)
        printer.run(replace(_for_the_gpu(whole), yields=()))
        return printer.lines

    def declared(parameter: Array | Argument, own: str) -> str:
        if isinstance(parameter, Argument):
            return f"[[maybe_unused]] {public_type(parameter.value.type)} {own}"
        return f"[[maybe_unused]] {pointer_type(parameter)}{' __restrict__' * (parameter.access == 'in')} {own}"

    listed = ",\n    ".join(map(declared, kernel.launch_parameters, parameter_names(kernel).values()))
    bounds = f"{kernel.threads}{f', {kernel.occupancy}' * bool(kernel.occupancy)}"
    head = [
        "template <int unused = 0>",
        f"static __global__ void __launch_bounds__({bounds}) {name}(\n    {listed}) {{",
    ]
    return "\n".join([*head, f"  {alias()}", *by_floor([(arm.condition, body(arm)) for arm in arms]), "}\n"])
