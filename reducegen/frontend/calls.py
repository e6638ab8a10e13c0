"""A call of something built in, as its handler sees it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import TypeVar

from reducegen.errors import CompileError, Span
from reducegen.frontend.context import Context
from reducegen.frontend.items import Builtin, Item, Located, Registers, describe
from reducegen.frontend.registers import each
from reducegen.grammar import tree
from reducegen.ir.builder import Builder
from reducegen.ir.types import Scalar

Word = TypeVar("Word", bound=StrEnum)


@dataclass(frozen=True, slots=True)
class Call:
    cx: Context
    name: str
    span: Span
    positional: Sequence[Located]
    keywords: dict[str, Located]
    generics: Sequence[Located] = ()
    words: Mapping[str, tree.Expression] = field(default_factory=dict)  # named arguments such as `order=acquire`

    @property
    def builder(self) -> Builder:
        return self.cx.builder

    def arguments(self, *names: str, optional: str | None = None) -> list[Located]:
        """The arguments in order, given by position or by name. The optional one comes last, if it was given."""
        allowed = [*names, optional] if optional else list(names)
        usage = f"call it as `{self.name}({', '.join(allowed)})`"
        if len(self.positional) > len(allowed):
            raise CompileError(f"too many arguments for `{self.name}`", self.positional[len(allowed)].span, hint=usage)
        given = dict(zip(allowed, self.positional, strict=False))
        for name, value in self.keywords.items():
            if name not in allowed or name in given:
                raise CompileError(f"`{self.name}` cannot take `{name}=` here", value.span, hint=usage)
            given[name] = value
        for name in names:
            if name not in given:
                raise CompileError(f"`{self.name}` lacks its argument `{name}`", self.span, hint=usage)
        return [given[name] for name in allowed if name in given]

    def choice(self, name: str, choices: Sequence[Word]) -> Word | None:
        """A named argument that is one of a few words, whatever those words mean as names. None if it is not given."""
        if (node := self.words.get(name)) is None:
            return None
        for word in choices:
            if isinstance(node, tree.Name) and node.text == word:
                return word
        plural = name.replace("y", "ie") + "s"
        raise CompileError(f"unknown {name}", node.span, hint=f"the {plural} are " + ", ".join(choices))

    def without(self, *names: str) -> Call:
        """The call without some named arguments, which its handler reads by itself."""
        return replace(self, keywords={name: value for name, value in self.keywords.items() if name not in names})


Handler = Callable[[Call], Item]


def on_each_element(handler: Handler, call: Call) -> Item:
    """Runs the handler of a scalar function, once for each element if it is given register arrays."""
    values, count = [*call.positional, *call.keywords.values()], len(call.positional)
    if not any(isinstance(value.item, Registers) for value in values):
        return handler(call)

    def one(*given: Located) -> Item:
        keywords = dict(zip(call.keywords, given[count:], strict=True))
        return handler(Call(call.cx, call.name, call.span, given[:count], keywords))

    return each(values, call.span, one)


def apply(cx: Context, callee: Located, arguments: Sequence[Located]) -> Item:
    return cx.recursion.call(callee, Call(cx, name_of(callee.item), callee.span, arguments, {}))


def name_of(callee: Item) -> str:
    """Empty for what the language does not define."""
    return callee.name if isinstance(callee, Builtin | Scalar) else ""


def type_argument(value: Located) -> Scalar:
    if not isinstance(value.item, Scalar):
        raise CompileError(f"expected a scalar type, found {describe(value.item)}", value.span)
    return value.item
