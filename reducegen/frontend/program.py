"""A whole file: its kernels, and the functions and constants that they can see."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Literal

from reducegen.errors import CompileError, Source
from reducegen.frontend.functions import always_returns
from reducegen.frontend.items import Function, Located, Mutable, Scope, assemble, scalars_in
from reducegen.frontend.kernels import Binding, Translator
from reducegen.grammar import tree
from reducegen.grammar.parse import parse
from reducegen.ir.ops import Kernel, Value
from reducegen.targets import Target


@dataclass(frozen=True, slots=True)
class Parameter:
    """A kernel's parameter as written: enough to infer types and constants from a call."""

    name: str
    access: Literal["in", "out", "inout"]
    type_name: str
    dimension_names: tuple[str | None, ...] | None  # None for a scalar


@dataclass(frozen=True, slots=True)
class Signature:
    name: str
    parameters: tuple[Parameter, ...]
    generics: tuple[str, ...]  # the type and constant parameters
    required: tuple[str, ...]  # those of them that have no default

    @property
    def names(self) -> set[str]:
        """Everything that a call can give by name."""
        return {
            *self.generics,
            *(name for p in self.parameters for name in (p.name, *(p.dimension_names or ())) if name),
        }


class Program:
    def __init__(self, source: Source, target: Target, importers: tuple[Path, ...] = ()) -> None:
        self.source, self.target = source, target
        self.imported_scope = Scope()  # not passed on to files that import this one
        self.scope = Scope(self.imported_scope)
        self.kernels: dict[str, tree.Kernel] = {}
        self.imported: list[Source] = []
        items = parse(source)
        for item in items:
            if isinstance(item, tree.Import):
                self._import(item, (*importers, source.path.resolve()) if source.path else importers)
            elif isinstance(item, tree.Function):
                if item.result and not always_returns(item.body):
                    raise CompileError(f"`{item.name}` can reach its end without a `return`", item.span)
                self.scope.declare(item.name, Function(item, self.scope), item.span)
            elif isinstance(item, tree.Kernel) and self.kernels.setdefault(item.name, item) is not item:
                raise CompileError(f"`{item.name}` is defined twice", item.span)
        for item in items:
            if isinstance(item, tree.Declare):
                self._define_constant(item)

    def translate(self, name: str, bindings: Mapping[str, Binding]) -> Kernel:
        definition = self.kernels[name]
        return self._translator(definition).kernel(definition, bindings)

    def signature(self, name: str) -> Signature:
        definition = self.kernels[name]
        return Signature(
            name,
            tuple(map(_parameter, definition.parameters)),
            tuple(generic.name for generic in definition.generics),
            tuple(generic.name for generic in definition.generics if not generic.default),
        )

    def check_functions(self) -> None:
        """Type-checks this file's plain functions, called or not. The others are checked at each call."""
        for function in self.scope.names.values():
            if not isinstance(function, Function):
                continue
            definition, span = function.definition, function.definition.span
            takes_array = any(isinstance(parameter.type, tree.Index) for parameter in definition.parameters)
            if not (definition.generics or takes_array):
                translator = self._translator(definition)
                translator.block = (1024, 1, 1)
                types = [translator.type(parameter.type) for parameter in definition.parameters]
                arguments = [Located(assemble(type, map(Value, scalars_in(type))), span) for type in types]
                translator.apply(Located(function, span), arguments, span)

    def _translator(self, node: tree.Node) -> Translator:
        return Translator(self.target, self.scope, node.span, lambda file: _math_library(file, self.target))

    def _define_constant(self, node: tree.Declare) -> None:
        translator = self._translator(node)
        translator.scope = Scope(self.scope)
        translator.declare(node)
        for name, item in translator.scope.names.items():
            self.scope.declare(name, translator.read(item), node.pattern.span)

    def _import(self, node: tree.Import, importers: tuple[Path, ...]) -> None:
        path = (self.source.path.parent if self.source.path else Path()) / node.path
        try:
            source = Source.read(path)
        except CompileError as error:
            raise CompileError(error.message, node.span, hint=error.hint) from None
        if path.resolve() in importers:
            raise CompileError(f"`{node.path}` imports itself, by way of this line", node.span)
        other = Program(source, self.target, importers)
        self.imported += [source, *other.imported]
        for name, item in other.scope.names.items():
            assert not isinstance(item, Mutable)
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
