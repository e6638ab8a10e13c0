"""A whole file: its kernels, and the functions and constants that they can see."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path

from reducegen import limits
from reducegen.errors import CompileError, CompileWarning, ErrorList, LimitError, Source
from reducegen.frontend.annotations import declared_type
from reducegen.frontend.calls import apply
from reducegen.frontend.context import Context, Frame, Recursion
from reducegen.frontend.declarations import declare
from reducegen.frontend.dispatch import dispatch
from reducegen.frontend.exports import translate_export
from reducegen.frontend.expressions import evaluate
from reducegen.frontend.functions import always_returns
from reducegen.frontend.items import Broken, Function, Located, Mutable, Scope, assemble, scalars_in
from reducegen.frontend.kernels import names_in_sizes, translate_kernel
from reducegen.frontend.statements import translate
from reducegen.grammar import tree
from reducegen.grammar.parse import parse
from reducegen.ir.builder import Builder
from reducegen.ir.exports import Export
from reducegen.ir.ops import Kernel, Value
from reducegen.ir.signature import Binding, Parameter, Signature
from reducegen.targets import Target

_RECURSION = Recursion(evaluate, translate, dispatch)


class Program:
    def __init__(
        self,
        source: Source,
        target: Target,
        read: Callable[[Path], Source] = Source.read,
        imports: dict[Path, Program | None] | None = None,
        lineinfo: bool = False,
    ) -> None:
        """`imports` has each file that has been met, by its full path: None while it is still being read."""
        self.source, self.target, self._read, self._lineinfo = source, target, read, lineinfo
        self.sources: list[Source] = []  # what each `import` read, in imported files too
        self.warnings: list[CompileWarning] = []  # from reading the file, and then from each translation
        self.imported_scope = Scope()  # not passed on to files that import this one
        self.scope = Scope(self.imported_scope)
        self.kernels: dict[str, tree.Kernel] = {}
        self.exports: dict[str, Function] = {}
        items = parse(source)
        imports = imports or ({source.path.resolve(): None} if source.path else {})
        with ErrorList() as errors:
            for item in items:
                if isinstance(item, tree.Import):
                    self._import(item, imports)
                elif isinstance(item, tree.Function | tree.Kernel):
                    with errors.going_on():
                        self._define(item)
            for item in items:
                if isinstance(item, tree.Declare):
                    with errors.going_on():
                        self._define_constant(item)

    def translate(self, name: str, bindings: Mapping[str, Binding]) -> Kernel:
        definition = self.kernels[name]
        with self._context(definition) as cx:
            return translate_kernel(cx, definition, bindings)

    def export(self, name: str, bindings: Mapping[str, Binding]) -> Export:
        with self._context(self.exports[name].definition) as cx:
            return translate_export(cx, self.exports[name], bindings)

    def signature(self, name: str) -> Signature:
        definition = self.kernels[name]
        taken = {
            *self.scope.names,
            *self.imported_scope.names,
            *(p.name for p in definition.generics + definition.parameters),
        }
        return Signature(
            name,
            tuple(map(_parameter, definition.parameters)),
            tuple(generic.name for generic in definition.generics),
            tuple(generic.name for generic in definition.generics if not generic.default),
            tuple({size.text: None for size in names_in_sizes(definition) if size.text not in taken}),
        )

    def check_functions(self) -> None:
        """Type-checks this file's plain functions, called or not. The others are checked at each call."""
        with ErrorList() as errors:
            for function in self.scope.names.values():
                if isinstance(function, Function):
                    with errors.going_on():
                        self._check_function(function)
            for name, kernel in self.kernels.items() if errors else ():  # so that one run shows their errors too
                if not kernel.generics:
                    with errors.going_on():
                        self.translate(name, {})

    def _check_function(self, function: Function) -> None:
        definition, span = function.definition, function.definition.span
        if definition.generics or any(isinstance(parameter.type, tree.Index) for parameter in definition.parameters):
            return
        with self._context(definition) as cx, cx.errors:
            cx.block, cx.own_calls = (1024, 1, 1), 1
            types = [declared_type(cx, parameter.type) for parameter in definition.parameters]
            arguments = [Located(assemble(type, map(Value, scalars_in(type))), span) for type in types]
            apply(cx, Located(function, span), arguments)

    def _define(self, node: tree.Function | tree.Kernel) -> None:
        if isinstance(node, tree.Kernel):
            if self.kernels.setdefault(node.name, node) is not node:
                raise CompileError(f"`{node.name}` is defined twice", node.span)
            return
        self.scope.declare(node.name, function := Function(node, self.scope), node.span)
        self.exports |= {node.name: function} if node.is_exported else {}
        if node.result and not always_returns(node.body):
            raise CompileError(f"`{node.name}` can reach its end without a `return`", node.span)

    @contextmanager
    def _context(self, node: tree.Node) -> Iterator[Context]:
        b, library = Builder(node.span), partial(_math_library, target=self.target)
        cx = Context(_RECURSION, self.target, library, b, Scope(self.scope), Frame.new(b), lineinfo=self._lineinfo)
        yield cx
        self.warnings += {
            str(warning.span): warning for warning in cx.warnings
        }.values()  # once, however often unrolled

    def _define_constant(self, node: tree.Declare) -> None:
        assert isinstance(node.pattern, tree.Name)
        try:
            with self._context(node) as cx:
                declare(cx, node)
        except CompileError as error:
            self.scope.names.setdefault(node.pattern.text, Broken(error))
            raise
        if node.pattern.text in cx.scope.names:
            self.scope.declare(node.pattern.text, cx.value(node.pattern).item, node.pattern.span)

    def _import(self, node: tree.Import, imports: dict[Path, Program | None]) -> None:
        path = (self.source.path.parent if self.source.path else Path()) / node.path
        try:
            source = self._read(path)
        except CompileError as error:
            raise CompileError(error.message, node.span, hint=error.hint) from None
        self.sources.append(source)
        if (key := path.resolve()) not in imports:
            if sum(program is None for program in imports.values()) > limits.IMPORT_DEPTH:
                raise LimitError(f"imports nest at most {limits.IMPORT_DEPTH} deep", node.span)
            imports[key] = None
            imports[key] = program = Program(source, self.target, self._read, imports)
            self.sources += program.sources
            self.warnings += program.warnings
        if (other := imports[key]) is None:
            raise CompileError(f"`{node.path}` imports itself, by way of this line", node.span)
        for name, item in other.scope.names.items():
            assert not isinstance(item, Mutable | Broken)
            if self.imported_scope.names.get(name) is not item:
                self.imported_scope.declare(name, item, node.span)


@cache
def _math_library(file: str, target: Target) -> Scope:
    return Program(Source.read(Path(__file__).with_name("math") / f"{file}.rk"), target).scope


def _parameter(parameter: tree.Parameter) -> Parameter:
    def name(node: tree.Expression) -> str | None:
        return node.text if isinstance(node, tree.Name) else None

    type = parameter.type
    if isinstance(type, tree.Index):
        return Parameter(parameter.name, parameter.access, name(type.base) or "", tuple(map(name, type.indices)))
    return Parameter(parameter.name, parameter.access, name(type) or "", None)
