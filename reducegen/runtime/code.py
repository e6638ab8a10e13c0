"""A kernel with its type and constant parameters fixed, and its versions for each class of calls.

Each part is made when it is first needed, or taken from the disk cache. A call on a GPU needs only the header and an
image, so with a warm cache it runs neither the front end nor LLVM.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, NamedTuple

from reducegen import pipeline
from reducegen.errors import CompileError
from reducegen.ir.ops import Aligned, Array, Assumptions, Kernel, Region, walk
from reducegen.ir.types import U64, Scalar
from reducegen.passes import Options
from reducegen.passes.assumptions import assumptions_for
from reducegen.pipeline import Compiled
from reducegen.progress import Tell, tell_nobody
from reducegen.tracing import untraced

if TYPE_CHECKING:
    from reducegen.errors import Source
    from reducegen.proof.report import Report
    from reducegen.runtime.binding.launch import Launch
    from reducegen.runtime.views import View

Keep = Callable[[object, Callable[[], Any]], Any]  # gives what was made under a name before, or else makes it


class Image(NamedTuple):
    """What a GPU's driver needs to load and launch one version."""

    ptx: str
    parameters: tuple[Scalar, ...]
    shared_bytes: int  # that the launch supplies


class Code:
    def __init__(self, compile: Callable[[], Compiled], options: Options, keep: Keep = lambda _, make: make()) -> None:
        self._compile, self.options, self._keep = compile, options, keep
        self._versions: dict[Assumptions, Compiled] = {}

    @cached_property
    def compiled(self) -> Compiled:
        return self._compile()

    @cached_property
    def header(self) -> Kernel:
        """The general kernel, with no more of its body than says which arrays it moves in vectors."""
        header: Kernel = self._keep("header", lambda: _header(self.compiled.lowered))
        return header

    def for_host(self) -> Compiled:
        """`compiled`, through the cache, for a device that runs or translates the IR itself."""
        return self._kept

    def specialised(self, assumptions: Assumptions) -> Compiled:
        if assumptions not in self._versions:
            self._versions[assumptions] = pipeline.specialise(self.compiled, assumptions)
        return self._versions[assumptions]

    def image(self, assumptions: Assumptions) -> Image:
        image: Image = self._keep(assumptions, partial(self._emit, assumptions))
        return image

    def assumptions_for(self, launch: Launch, views: Mapping[str, View]) -> Assumptions:
        """Only NVIDIA's code is specialised. An array with no view is yet to be allocated."""
        if self.options.target.backend != "nvptx":
            return Assumptions()
        sizes = {dimension.name: launch.arguments[dimension.name].bits for dimension in self.header.dimensions}
        return assumptions_for(self.header, sizes, {name: view.placement for name, view in views.items()})

    def call(self, assumptions: Assumptions) -> SpecialisedCall:
        return SpecialisedCall(self, assumptions)

    @cached_property
    def _kept(self) -> Compiled:
        compiled: Compiled = self._keep("ir", lambda: self.compiled)
        return self.__dict__.setdefault("compiled", compiled)  # type: ignore[no-any-return]

    def _emit(self, assumptions: Assumptions) -> Image:
        compiled = self._versions.get(assumptions) or pipeline.specialise(self.compiled, assumptions)
        kernel = compiled.lowered
        types = tuple(U64 if isinstance(each, Array) else each.value.type for each in kernel.launch_parameters)
        return Image(str(pipeline.emit("ptx", [compiled])), types, kernel.dynamic_shared_bytes)


class SpecialisedCall:
    """The version of a kernel that one call runs: for its types, and its classes of size, stride and address."""

    def __init__(self, code: Code, assumptions: Assumptions) -> None:
        self._code, self._assumptions = code, assumptions

    def __repr__(self) -> str:
        return f"<call of {self._code.header.name} for {self._code.options.target.name}: {self._assumptions}>"

    @cached_property
    @untraced
    def ptx(self) -> str:
        """The very text that the driver is given."""
        return self._code.image(self._assumptions).ptx

    @untraced
    def prove(self, *, strict: bool = False, results: bool = True) -> Report:
        """As `Module.prove`, for this version."""
        code = self.ptx if self._code.options.target.backend == "nvptx" else None
        return prove([self._code.specialised(self._assumptions)], code, strict=strict, results=results)


def prove(
    kernels: list[Compiled],
    code: str | None = None,
    *,
    given: Source | None = None,
    strict: bool = False,
    results: bool = True,
    tell: Tell = tell_nobody,
) -> Report:
    """Checks the code that the compiler emitted for the kernels, or PTX that is `given` in its place."""
    from reducegen.proof.kernels import prove_kernels

    if strict and not results:
        raise CompileError("`strict` asks for result proofs, which `results=False` leaves out")
    options, own = kernels[0].options, code or pipeline.emit(None, kernels)
    report = prove_kernels(kernels, own, options.target, options.fast_math, given=given, results=results, tell=tell)
    if strict:
        report.require_proofs()
    return report


_CODES: weakref.WeakKeyDictionary[Compiled, Code] = weakref.WeakKeyDictionary()


def as_code(kernel: Code | Compiled) -> Code:
    """For callers that work on the IR. Nothing of theirs goes through the cache on disk."""
    if isinstance(kernel, Code):
        return kernel
    if kernel not in _CODES:
        twin = replace(kernel)  # the original must not be held, so that its versions go when it does
        _CODES[kernel] = Code(lambda: twin, kernel.options)
    return _CODES[kernel]


def _header(kernel: Kernel) -> Kernel:
    tests = {op.array: op for op in walk(kernel.body) if isinstance(op, Aligned)}
    return replace(kernel, body=Region(tuple(tests.values())))
