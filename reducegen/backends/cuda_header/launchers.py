"""A kernel's launcher on the host: it works out the grid, lends the workspaces, and returns CUDA's error."""

from __future__ import annotations

from dataclasses import replace

from reducegen.backends.cuda_header.definitions import parameter_names, pointer_type, public_type
from reducegen.backends.cuda_header.printer import Printer
from reducegen.backends.cuda_header.scalars import enclosed
from reducegen.backends.cuda_header.text import alias
from reducegen.errors import CompileError
from reducegen.ir.ops import APPROXIMATIONS, Argument, Array, Assert, Compute, Const, Kernel, Op, walk
from reducegen.ir.rewrite import without_dead_code
from reducegen.ir.types import Scalar

_CUDAS_OWN = {"f16": "__half", "bf16": "__nv_bfloat16", "f8e4m3fn": "__nv_fp8_e4m3", "f8e5m2": "__nv_fp8_e5m2"}
_REFUSED = "return cudaErrorInvalidValue;"


class _HostPrinter(Printer):
    def statement(self, op: Op, operands: list[str]) -> None:
        if isinstance(op, Assert):
            self.line(f"if (!{enclosed(operands[0])}) {_REFUSED}")
        else:
            super().statement(op, operands)


def _host_type(type: Scalar) -> str:
    return f"std::{type.dtype_name}_t" if type.is_integer else _CUDAS_OWN.get(type.name) or public_type(type)


def launcher(kernel: Kernel) -> str:
    for op in walk(kernel.prologue):
        is_narrow = any(operand.type.is_half for operand in (*op.operands, *op.results))
        if is_narrow or (isinstance(op, Compute) and op.opcode in APPROXIMATIONS):
            raise CompileError("a launcher cannot work out a size from 16-bit floats or `fast_` functions", op.span)
    names = parameter_names(kernel)
    workspaces = [array for array in kernel.arrays if array.access == "workspace"]
    parameters, arguments, p = [], [], _HostPrinter({}, is_on_host=True)
    for parameter, (key, name) in zip(kernel.launch_parameters, names.items(), strict=True):
        if isinstance(parameter, Argument):
            type = parameter.value.type
            parameters.append(f"{public_type(type)} {name}")
            p.names[key] = name
            arguments.append(name)
        else:
            if parameter not in workspaces:
                parameters.append(f"{'const ' * (parameter.access == 'in')}{_host_type(parameter.element)}* {name}")
            arguments.append(f"reinterpret_cast<{pointer_type(parameter)}>({name})")
    sizes = list(dict.fromkeys(size for array in kernel.arrays for size in array.shape if not isinstance(size, Const)))
    wanted = (*kernel.prologue.yields, *(array.shape[0] for array in workspaces), *sizes)
    found = p.run(without_dead_code(replace(kernel.prologue, yields=wanted)))
    checked = dict.fromkeys([*found[3 + len(workspaces) :], *(names[each.value] for each in kernel.dimensions)])
    faults = [f"{enclosed(size)} < 0" for size in checked]
    p.line(f"const long long launch_grid[] = {{{', '.join(found[:3])}}};")
    p.line(f"if ({' || '.join([*faults, *(f'launch_grid[{axis}] < 0' for axis in range(3))])}) {_REFUSED}")
    p.line("if (!launch_grid[0] || !launch_grid[1] || !launch_grid[2]) return cudaSuccess;")
    too_large = " || ".join(f"launch_grid[{axis}] > {most}" for axis, most in enumerate(kernel.largest_grid))
    p.line(f"if ({too_large}) return cudaErrorInvalidConfiguration;")
    _launch(p, kernel, arguments, [(names[a], a, size) for a, size in zip(workspaces, found[3:], strict=False)])
    listed = ", ".join([*parameters, "cudaStream_t stream = nullptr"])
    head = [
        f"// Launches `{kernel.name}` on row-major arrays. One that is written must not overlap another.",
        "template <int unused = 0>",
        f"static cudaError_t launch_{kernel.name}({listed}) {{",
    ]
    uses_prelude = any("rg::" in line for line in p.lines)
    return "\n".join(["#ifndef __CUDACC_RTC__", *head, *[f"  {alias()}"] * uses_prelude, *p.lines, "}", "#endif\n"])


def _launch(p: Printer, kernel: Kernel, arguments: list[str], workspaces: list[tuple[str, Array, str]]) -> None:
    function, room = f"::{kernel.name}<unused>", kernel.dynamic_shared_bytes
    p.line("cudaLaunchConfig_t launch = {};")
    p.line(f"launch.gridDim = dim3({', '.join(f'unsigned(launch_grid[{axis}])' for axis in range(3))});")
    p.line(f"launch.blockDim = dim3{kernel.block};")
    p.line("launch.stream = stream;")
    if kernel.cluster > 1:
        p.line("cudaLaunchAttribute launch_cluster = {};")
        p.line("launch_cluster.id = cudaLaunchAttributeClusterDimension;")
        p.line(f"launch_cluster.val.clusterDim = {{{kernel.cluster}, 1, 1}};")
        p.line("launch.attrs = &launch_cluster, launch.numAttrs = 1;")
    p.line("cudaError_t launch_error = cudaSuccess;")

    def attempt(call: str) -> None:
        p.line(f"if (!launch_error) launch_error = {call};")

    if room:
        p.line(f"launch.dynamicSmemBytes = {room};")
        attempt(f"cudaFuncSetAttribute({function}, cudaFuncAttributeMaxDynamicSharedMemorySize, {room})")
    for name, array, size in workspaces:
        p.line(f"void* {name} = nullptr;")
        p.line(f"const std::size_t {name}_bytes = std::size_t({size}) * {array.element.bytes};")
        attempt(f"cudaMallocAsync(&{name}, {name}_bytes, stream)")
        attempt(f"cudaMemsetAsync({name}, 0, {f'{name}_bytes' if array.is_kept_zero else array.element.bytes}, stream)")
    attempt(f"cudaLaunchKernelEx({', '.join(['&launch', function, *arguments])})")
    for name, _, _ in workspaces:
        p.line(f"if ({name}) (void)cudaFreeAsync({name}, stream);")
    p.line("return launch_error;")
