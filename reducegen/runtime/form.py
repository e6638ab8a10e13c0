"""What is the same in all the calls of a kernel that pass the same kinds of argument in the same places."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

from reducegen.errors import LaunchError
from reducegen.ir.signature import Binding, Signature
from reducegen.runtime.binding.arguments import bindings_for, name_arguments
from reducegen.runtime.binding.launch import Launch, Layout, plan_launch, real_element
from reducegen.runtime.code import Code
from reducegen.runtime.host import layout_of, run_on_host
from reducegen.runtime.interop import Framework, framework_of, is_array
from reducegen.runtime.interop.cuda_array import CudaArray
from reducegen.runtime.protocol import Device
from reducegen.runtime.views import Fields, View
from reducegen.sim.scalars import Data

KERNELS: WeakValueDictionary[str, Any] = WeakValueDictionary()  # those that can be called, by their callee's key


class Callee(NamedTuple):
    signature: Signature
    params: Mapping[str, Binding]
    code: Callable[[Mapping[str, Binding], int], Code]  # for these bindings, and for arrays on this GPU or the host
    device: Callable[[], Device]  # that runs arrays on the host
    key: str  # its name in a framework's graph, which is the same in every process


class GivenArray(NamedTuple):
    name: str
    position: int  # among the call's values
    framework: Framework
    is_written: bool


class Form:
    def __init__(self, callee: Callee, values: Sequence[object], keywords: Collection[str]) -> None:
        """`values` has the positional arguments, and then those of the keywords."""
        self.callee, signature, self.count = callee, callee.signature, len(values)
        self.types, self.keywords = [type(value) for value in values], tuple(keywords)
        own = [name for name in keywords if name != "stream" or name in signature.names]
        positional = len(values) - len(keywords)
        names = [*name_arguments(signature, positional, own)[:positional], *keywords]
        access = {p.name: p.access for p in signature.parameters if p.dimension_names is not None}
        self.arrays: list[GivenArray] = []
        self.numbers: dict[str, int] = {}  # the position of each scalar, dimension, type and constant
        self.stream: int | None = None  # its position, if one is chosen
        for position, (name, value) in enumerate(zip(names, values, strict=True)):
            if name not in signature.names:
                self.stream = None if value is None else position
            elif name not in access:
                self.numbers[name] = position
            elif value is not None or access[name] != "out":
                self.arrays.append(GivenArray(name, position, framework_of(type(value)), access[name] != "in"))
        for name, position in self.numbers.items():
            if not isinstance(values[position], int | float) and is_array(values[position]):
                framework_of(type(values[position])).locate(name, values[position])  # names a tracer's transform

    @property
    def has_one_stream(self) -> bool:
        """Whether all its arrays follow one library's current stream."""
        first, *others = {array.framework for array in self.arrays}
        return self.stream is None and not others and not isinstance(first, CudaArray)

    def plan(self, values: Sequence[object], layouts: Mapping[str, Layout], place: int) -> tuple[Code, Launch]:
        """Makes every check of types, shapes and scalars, and words what is wrong."""
        numbers = {name: values[position] for name, position in self.numbers.items()}
        code = self.callee.code(bindings_for(self.callee.signature, self.callee.params, layouts, numbers), place)
        return code, plan_launch(code.header, layouts, numbers)

    def plan_views(self, values: Sequence[object], fields: Sequence[Fields], place: int) -> tuple[Code, Launch]:
        views = self.views(fields).items()
        layouts = {name: Layout(real_element(name, view.element), tuple(view.shape)) for name, view in views}
        return self.plan(values, layouts, place)

    def views(self, fields: Sequence[Fields]) -> dict[str, View]:
        return {array.name: View(*each) for array, each in zip(self.arrays, fields, strict=True)}

    def run_on_host(self, place: int, *values: Any) -> Any:
        given = {name: framework.to_numpy(name, values[at], writes) for name, at, framework, writes in self.arrays}
        if self.stream is not None:
            raise LaunchError("`stream` is for arrays on a GPU, but these are on the host")
        code, launch = self.plan(values, {name: layout_of(name, data) for name, data in given.items()}, place)
        outputs: list[Data] = []
        try:
            outputs += run_on_host(self.callee.device(), code, launch, given).values()
        finally:  # a kernel that fails may have written first
            for array in self.arrays:
                if array.is_written:
                    array.framework.mark_written(values[array.position])
        if self.arrays:
            outputs = [self.arrays[0].framework.from_numpy(data) for data in outputs]
        return tuple(outputs) if len(outputs) > 1 else outputs[0] if outputs else None
