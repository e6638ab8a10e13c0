"""A call on arrays that are on a GPU, as two straight-line Python functions that are written for it.

The *entry* serves a form of call: it reads the arrays, and picks a launcher by their types. A *launcher* serves one
`Code` on one GPU: it works out the dimensions and the grid, picks the version for them, allocates and launches.
Neither keeps anything for a size or a scalar, so a new one costs no time and no memory. Neither words an error either:
when a test fails, `Form.plan` goes over the call again and says why.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from itertools import combinations
from typing import Any, NoReturn

from reducegen.ir.ops import VECTOR_BYTES, Argument, Array, Kernel
from reducegen.ir.types import BOOL, F32, F64, Number
from reducegen.passes.assumptions import size_class, vector_arrays, vector_dimensions
from reducegen.runtime.binding.arguments import integer_type
from reducegen.runtime.binding.dimensions import size_sources
from reducegen.runtime.binding.launch import read_scalar
from reducegen.runtime.binding.overlap import refuse_overlap
from reducegen.runtime.binding.params import read_params
from reducegen.runtime.binding.prologue import PythonFunction
from reducegen.runtime.code import Code
from reducegen.runtime.cuda import Function, open_gpu
from reducegen.runtime.form import Form
from reducegen.runtime.interop import HOST, shared_stream
from reducegen.runtime.interop.cuda_array import CudaArray
from reducegen.runtime.views import Fields

_SAFE_FLOATS = {F32: "-3e38 < {} < 3e38", F64: "True"}  # what `struct` rounds as the compiler does
_EXACT_INTEGER = 2**24


def write_entry(form: Form, types: Sequence[type]) -> Callable[..., Any]:
    """It takes the call's values."""
    if not form.arrays:
        return partial(form.run_on_host, HOST)
    values, first = _listed("a", form.count), form.arrays[0]
    f = PythonFunction(values)
    f.line(f"device, stream = {f.bind(first.framework.locate)}({first.name!r}, a{first.position})")
    f.line(f"if device == {HOST}: return {f.bind(form.run_on_host)}(device, {values})")
    frameworks = {array.framework for array in form.arrays}
    if form.stream is None and len(frameworks) == 1 and not isinstance(first.framework, CudaArray):
        _read_and_launch(f, form, types, has_owners=False)
    else:
        arrays = ", ".join(f"{array.name!r}: a{array.position}" for array in form.arrays)
        chosen = None if form.stream is None else f"a{form.stream}"
        with f.block(f"with {f.bind(shared_stream)}({{{arrays}}}, device, {chosen}) as (stream, owners)"):
            _read_and_launch(f, form, types, has_owners=True)
    return f.finish()


def _read_and_launch(f: PythonFunction, form: Form, types: Sequence[type], has_owners: bool) -> None:
    values, fields = _listed("a", form.count), _listed("f", len(form.arrays))
    launchers: dict[Hashable, Callable[..., Any]] = {}

    def find(
        key: Hashable | None, device: int, values: Sequence[object], fields: Sequence[Fields]
    ) -> Callable[..., Any]:
        code, _ = form.plan_views(values, fields, device)
        launcher = _Launcher(form, types, code, device).write()
        return launcher if key is None else launchers.setdefault(key, launcher)

    for at, (name, position, framework, is_written) in enumerate(form.arrays):
        f.line(f"f{at} = {f.bind(framework.read)}({name!r}, a{position}, device, stream, {is_written})")
    if has_owners:
        f.line(f"owners += [{fields}]")
    f.line(f"try: key = device, {', '.join(_deciding(f, form, types))}")
    f.line("except IndexError: key = None")  # a wrong rank
    f.line(f"launcher = {f.bind(launchers.get)}(key) or {f.bind(find)}(key, device, ({values}), ({fields}))")
    f.line(f"return launcher(stream, {values} {fields})")


def _deciding(f: PythonFunction, form: Form, types: Sequence[type]) -> list[str]:
    """Expressions for all that the type and constant parameters are inferred from."""
    signature, places = form.callee.signature, {array.name: at for at, array in enumerate(form.arrays)}
    parts = [f"f{at}[1]" for at in places.values()]
    unbound = set(signature.generics) - form.callee.params.keys() - form.numbers.keys()
    for name, position in form.numbers.items():
        if name in signature.generics:
            is_plain = types[position] in (int, bool, str)
            parts.append(f"a{position}" if is_plain else f"repr({f.bind(read_params)}({{{name!r}: a{position}}}))")
    for parameter in signature.parameters:
        if parameter.name in places:
            unbound.discard(parameter.type_name)
            for axis, dimension in enumerate(parameter.dimension_names or ()):
                if dimension in unbound:
                    unbound.remove(dimension)
                    parts.append(f"f{places[parameter.name]}[2][{axis}]")
    for parameter in signature.parameters:
        at = form.numbers.get(parameter.name)
        if at is not None and parameter.type_name in unbound and issubclass(types[at], int):
            parts.append(f"{f.bind(integer_type)}(a{at})")
    return parts


class _Launcher:
    """It calls the values `aN`, and an array's fields `fN`: its address `pN`, sizes `nN_AXIS` and strides `sN`."""

    def __init__(self, form: Form, types: Sequence[type], code: Code, device: int) -> None:
        self.form, self.types, self.device, self.gpu = form, types, device, open_gpu(device)
        self.kernel: Kernel = code.header
        by_name = {array.name: array for array in self.kernel.arrays}
        self.given = {by_name[array.name]: at for at, array in enumerate(form.arrays)}
        self.values, self.fields = _listed("a", form.count), _listed("f", len(form.arrays))
        self.whole_call = f"({self.values}), ({self.fields})"
        self.f = PythonFunction(f"stream, {self.values} {self.fields}")

    def write(self) -> Callable[..., Any]:
        f, kernel, first = self.f, self.kernel, self.form.arrays[0].framework
        with f.block("try"):
            self._bind_arguments()
            f.line(f"grid = x, y, z = {', '.join(f.run(kernel.prologue))}")
            f.line(f"if {' or '.join(self._faults())}: raise ValueError")
        with f.block("except (ValueError, ArithmeticError)"):
            f.line("grid = None")
        f.line(f"if grid is None: {f.bind(partial(_explain, self.form, self.device))}({self.whole_call})")
        self._refuse_overlaps()
        outputs = self._allocate()
        with f.block("if x and y and z"):
            self._launch()
        for array in self.form.arrays:
            if array.is_written:
                f.line(f"{f.bind(array.framework.mark_written)}(a{array.position})")
        if not first.is_mutable:
            f.line(f"[{outputs}] = {f.bind(first.finish)}([{outputs}], ({self.fields}), {self.device}, stream)")
        f.line(f"return {outputs or None}")
        return f.finish()

    def _bind_arguments(self) -> None:
        f, kernel, numbers = self.f, self.kernel, self.form.numbers
        for array, at in self.given.items():
            f.line(f"p{at}, _, [{_listed(f'n{at}_', len(array.shape))}], s{at}, _ = f{at}")
        for argument in (*kernel.parameters, *kernel.dimensions):
            if isinstance(argument, Argument) and argument.name in numbers:
                f.line(f"{f.name(argument.value)} = {self._scalar(argument, numbers[argument.name])}")
        for source in size_sources(kernel, [array.name for array in self.given], numbers):
            name, size = f.name(source.dimension.value), f"n{self.given[source.array]}_{source.axis}"
            if source.formula:
                f.line(f"{name} = 0")
                f.line(f"start = {f.run(source.formula)[0]}")
                f.line(f"{name} = 1")
                size = f"({size} - start) // ({f.run(source.formula)[0]} - start)"
            f.line(f"{name} = {size}")

    def _scalar(self, argument: Argument, position: int) -> str:
        type, kind, value = argument.value.type, self.types[position], f"a{position}"
        checked = f"{self.f.bind(read_scalar)}({self.f.bind(argument)}, {value}).number"
        if kind in (int, bool) and (type is BOOL or type.is_integer):
            return f"{value} if {type.lowest} <= {value} <= {type.highest} else {checked}"
        if kind in (int, float) and type in _SAFE_FLOATS:
            is_safe = _SAFE_FLOATS[type].format(value) if kind is float else f"abs({value}) <= {_EXACT_INTEGER}"
            return f"{value} if {is_safe} else {checked}"
        return checked

    def _faults(self) -> list[str]:
        f, kernel = self.f, self.kernel
        bare = {array.shape[axis]: (at, axis) for array, at in self.given.items() for axis in range(len(array.shape))}
        sizes = [size for array in kernel.arrays for size in array.shape] + [d.value for d in kernel.dimensions]
        faults = [f"{f.name(size)} < 0" for size in dict.fromkeys(sizes) if size not in bare]
        for array, at in self.given.items():
            faults += [f"n{at}_{axis} != {f.name(size)}" for axis, size in enumerate(array.shape)]
        fits = " and ".join(f"0 <= {axis} <= {most}" for axis, most in zip("xyz", kernel.largest_grid, strict=True))
        return [*faults, f"not ({fits} or min(grid) == 0)", *[f"x % {kernel.cluster}"] * (kernel.cluster > 1)]

    def _refuse_overlaps(self) -> None:
        def end(array: Array) -> str:
            at = self.given[array]
            return f"p{at} + {array.element.bytes}" + "".join(f" * n{at}_{axis}" for axis in range(len(array.shape)))

        for pair in combinations(self.given, 2):
            written, other = sorted(pair, key=lambda array: array.access == "in")
            if written.access != "in":
                i, j, f = self.given[written], self.given[other], self.f
                refuse = (
                    f"{f.bind(refuse_overlap)}({written.name!r}, f{i}, {other.name!r}, f{j}, {f.bind(written.span)})"
                )
                f.line(f"if s{i} or s{j} or (p{i} < {end(other)} if p{j} < p{i} else p{j} < {end(written)}): {refuse}")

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
        f, kernel, functions = self.f, self.kernel, dict[Hashable, Function]()
        vectorised, with_vectors = vector_arrays(kernel), vector_dimensions(kernel)
        classes = [f"s{at} is None" for at in self.given.values()]
        classes += [f"p{at} % {VECTOR_BYTES} == 0" for array, at in self.given.items() if array.name in vectorised]
        classes += [f"{f.bind(size_class)}({f.name(d.value)}, {d.name in with_vectors})" for d in kernel.dimensions]
        load = f.bind(partial(_load, self.form, self.device, functions))
        f.line(f"key = {', '.join(classes)}")
        f.line(f"function = {f.bind(functions.get)}(key) or {load}(key, {self.whole_call})")
        # Only one of a kernel's grid reductions can run, so they share.
        if words := [f.name(array.shape[0]) for array in kernel.arrays if array.access == "workspace"]:
            f.line(f"workspace = {f.bind(self.gpu.workspaces.address)}(4 * max(1, {', '.join(words)}), stream)")
        f.line(f"values = [{', '.join(map(self._launch_value, (*kernel.parameters, *kernel.dimensions)))}]")
        for at in (self.given[array] for array in kernel.arrays if array in self.given):
            f.line(f"if s{at}: values += s{at}")
        f.line("function.launch(grid, values, stream)")

    def _launch_value(self, parameter: Array | Argument) -> str:
        if isinstance(parameter, Argument):
            type, name = parameter.value.type, self.f.name(parameter.value)
            encode: Callable[[Number], int] = type.encode
            return name if type.struct_format else f"{self.f.bind(encode)}({name})"
        if parameter in self.given:
            return f"p{self.given[parameter]}"
        return "workspace" if parameter.access == "workspace" else f"q{self.kernel.arrays.index(parameter)}"


def _load(
    form: Form,
    device: int,
    functions: dict[Hashable, Function],
    key: Hashable,
    values: Sequence[object],
    fields: Sequence[Fields],
) -> Function:
    code, launch = form.plan_views(values, fields, device)
    return functions.setdefault(key, open_gpu(device).load(code, code.assumptions_for(launch, form.views(fields))))


def _explain(form: Form, device: int, values: Sequence[object], fields: Sequence[Fields]) -> NoReturn:
    form.plan_views(values, fields, device)
    raise AssertionError("the launcher refused a call that the plan allows")


def _listed(prefix: str, count: int) -> str:
    return "".join(f"{prefix}{number}, " for number in range(count))
