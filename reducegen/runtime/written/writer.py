"""What launchers and shortcuts share: the way from the arrays' addresses and sizes to the launch."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Iterator
from itertools import combinations
from typing import Any

from reducegen.ir.ops import Argument, Array, Const, Kernel
from reducegen.ir.types import BOOL, F32, F64, Number
from reducegen.passes.assumptions import size_class, vector_arrays, vector_dimensions
from reducegen.runtime.binding.dimensions import size_sources
from reducegen.runtime.binding.launch import read_scalar
from reducegen.runtime.binding.prologue import PythonFunction
from reducegen.runtime.code import Code
from reducegen.runtime.cuda import Function, open_gpu
from reducegen.runtime.form import Form

_SAFE_FLOATS = {F32: "-3e38 < {} < 3e38", F64: "True"}  # what `struct` rounds as the compiler does
_EXACT_INTEGER = 2**24


class LaunchWriter(ABC):
    """It calls the values `aN`, and an array's fields `fN`: its address `pN`, sizes `nN_AXIS` and strides `sN`."""

    def __init__(self, form: Form, code: Code, device: int, functions: dict[Hashable, Function]) -> None:
        """`functions` are the versions that are loaded, by the class of call."""
        self.form, self.device, self.gpu, self.functions = form, device, open_gpu(device), functions
        self.kernel: Kernel = code.header
        by_name = {array.name: array for array in self.kernel.arrays}
        self.given = {by_name[array.name]: at for at, array in enumerate(form.arrays)}
        self.with_vectors = [at for array, at in self.given.items() if array.name in vector_arrays(self.kernel)]
        self.values, self.fields = listed("a", form.count), listed("f", len(form.arrays))
        self.f = PythonFunction(self._parameters())

    @abstractmethod
    def _parameters(self) -> str: ...

    @abstractmethod
    def _launch_version(self, classes: str, values: str) -> None:
        """`values` lacks the strides.

        A version's key is the sizes' `classes`, alone if every array is row-major and those with vectors are aligned.
        """

    def _plan(self, tests_fixed_sizes: bool) -> None:
        """Works out the scalars, the dimensions and the grid. A wrong call raises `ValueError` or `ArithmeticError`."""
        f, kernel, numbers = self.f, self.kernel, self.form.numbers
        for argument in (*kernel.parameters, *kernel.dimensions):
            if isinstance(argument, Argument) and argument.name in numbers:
                f.line(f"{f.name(argument.value)} = {self._scalar(argument, numbers[argument.name])}")
        axes = {
            f"n{at}_{axis}": size
            for array, at in self.given.items()
            for axis, size in enumerate(array.shape)
            if tests_fixed_sizes or not isinstance(size, Const)
        }
        for source in size_sources(kernel, [array.name for array in self.given], numbers):
            name, size = f.name(source.dimension.value), f"n{self.given[source.array]}_{source.axis}"
            if source.formula:
                f.line(f"{name} = 0")
                f.line(f"start = {f.run(source.formula)[0]}")
                f.line(f"{name} = 1")
                size = f"({size} - start) // ({f.run(source.formula)[0]} - start)"
            else:
                del axes[size]
            f.line(f"{name} = {size}")
        f.line(f"grid = x, y, z = {', '.join(f.run(kernel.prologue))}")
        faults = [f"{axis} != {f.name(size)}" for axis, size in axes.items()] + self._faults()
        f.line(f"if {' or '.join(faults)}: raise ValueError")

    def _scalar(self, argument: Argument, position: int) -> str:
        type, kind, value = argument.value.type, self.form.types[position], f"a{position}"
        checked = f"{self.f.bind(read_scalar)}({self.f.bind(argument)}, {value}).number"
        if kind in (int, bool) and (type is BOOL or type.is_integer):
            return f"{value} if {type.lowest} <= {value} <= {type.highest} else {checked}"
        if kind in (int, float) and type in _SAFE_FLOATS:
            is_safe = _SAFE_FLOATS[type].format(value) if kind is float else f"abs({value}) <= {_EXACT_INTEGER}"
            return f"{value} if {is_safe} else {checked}"
        return checked

    def _faults(self) -> list[str]:
        f, kernel = self.f, self.kernel
        given = {size for array in self.given for size in array.shape}
        sizes = [size for array in kernel.arrays for size in array.shape] + [d.value for d in kernel.dimensions]
        faults = [f"{f.name(size)} < 0" for size in dict.fromkeys(sizes) if size not in given]
        fits = " and ".join(
            f"0 <= {axis} <= {most}"
            for axis, size, most in zip("xyz", kernel.prologue.yields, kernel.largest_grid, strict=True)
            if not (isinstance(size, Const) and 0 <= size.number <= most)
        )
        return [*faults, f"not ({fits or True} or min(grid) == 0)", *[f"x % {kernel.cluster}"] * (kernel.cluster > 1)]

    def _overlaps(self) -> Iterator[tuple[Array, Array, str]]:
        """Each written array with each other one, and whether they meet if both are row-major."""

        def end(array: Array) -> str:
            sizes = sorted(array.shape, key=lambda size: not isinstance(size, Const))  # Python folds those in front
            return f"p{self.given[array]} + {array.element.bytes}" + "".join(f" * {self.f.name(n)}" for n in sizes)

        for pair in combinations(self.given, 2):
            written, other = sorted(pair, key=lambda array: array.access == "in")
            if written.access != "in":
                i, j = self.given[written], self.given[other]
                yield written, other, f"p{i} < {end(other)} if p{j} < p{i} else p{j} < {end(written)}"

    def _allocate(self) -> str:
        f, first, outputs = self.f, self.form.arrays[0], []
        for slot, array in enumerate(self.kernel.arrays):
            if array.access == "out" and array not in self.given:
                shape = "".join(f"{f.name(size)}, " for size in array.shape)
                what = f"a{first.position}, {f.bind(array.element)}, ({shape}), {self.device}, stream"
                f.line(f"out{slot}, q{slot} = {f.bind(first.framework.allocate)}({what})")
                outputs.append(f"out{slot}")
        return ", ".join(outputs)

    def _launch(self) -> None:
        f, kernel = self.f, self.kernel
        along = vector_dimensions(kernel)
        classes = [f"{f.bind(size_class)}({f.name(d.value)}, {d.name in along})" for d in kernel.dimensions]
        # Only one of a kernel's grid reductions can run, so they share.
        workspaces = [array for array in kernel.arrays if array.access == "workspace"]
        if words := [f.name(array.shape[0]) for array in workspaces if not array.is_kept_zero]:
            f.line(f"workspace = {f.bind(self.gpu.workspaces.address)}(4 * max(1, {', '.join(words)}), stream)")
        for array in (array for array in workspaces if array.is_kept_zero):  # one serves all its grid scans
            size = f"{array.element.bytes} * {f.name(array.shape[0])}"
            f.line(f"zeros = {f.bind(self.gpu.zeroed_workspaces.address)}({size}, stream)")
        values = map(self._launch_value, (*kernel.parameters, *kernel.dimensions))
        self._launch_version(f"({', '.join(classes)})", "".join(f"{each}, " for each in values))

    def _finish(self, marks: Iterable[str]) -> Callable[..., Any]:
        """`marks` are the lines that tell the libraries what was written."""
        f, first = self.f, self.form.arrays[0].framework
        outputs = self._allocate()
        with f.block("if x and y and z"):
            self._launch()
        for mark in marks:
            f.line(mark)
        if not first.is_mutable:
            f.line(f"[{outputs}] = {f.bind(first.finish)}([{outputs}], ({self.fields}), {self.device}, stream)")
        f.line(f"return {outputs or None}")
        return f.finish()

    def _launch_value(self, parameter: Array | Argument) -> str:
        if isinstance(parameter, Argument):
            type, name = parameter.value.type, self.f.name(parameter.value)
            encode: Callable[[Number], int] = type.encode
            return name if type.struct_format else f"{self.f.bind(encode)}({name})"
        if parameter in self.given:
            return f"p{self.given[parameter]}"
        if parameter.access == "workspace":
            return "zeros" if parameter.is_kept_zero else "workspace"
        return f"q{self.kernel.arrays.index(parameter)}"


def listed(prefix: str, count: int) -> str:
    return "".join(f"{prefix}{number}, " for number in range(count))
