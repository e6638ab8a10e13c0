"""The nodes of a graph. Each stands for one scalar at every index of a shape that its user keeps.

Equal nodes are one object, so work that is written twice is done once.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass, fields
from typing import Any, Literal, NamedTuple, TypeVar
from weakref import WeakValueDictionary

from reducegen.fusion.graph.layouts import Layout
from reducegen.fusion.graph.sizes import Int, Size, key_of
from reducegen.ir.types import BOOL, I64, Number, Scalar

_INTERNED: WeakValueDictionary[Hashable, Any] = WeakValueDictionary()
Item = TypeVar("Item")


@dataclass(frozen=True, eq=False)
class Buffer:
    """Flat memory: an argument from its lowest address on, a result, or a temporary."""

    name: str
    element: Scalar
    size: Int  # in elements
    misalignment: Int = 0  # of its address from 16 bytes
    is_argument: bool = False
    is_updated: bool = False  # whether a kernel that writes it also reads what it held


@dataclass(frozen=True, eq=False)
class Constant:
    type: Scalar
    number: Number


@dataclass(frozen=True, eq=False)
class Parameter:
    """A scalar that the host works out for each call."""

    type: Scalar
    name: str  # a wish, for the kernel's text
    expression: str  # in Python, of the call's arguments and sizes


@dataclass(frozen=True, eq=False)
class Access:
    """An element of a source. With no source, the element's position itself."""

    type: Scalar
    source: Source | None
    layout: Layout


@dataclass(frozen=True, eq=False)
class Gather:
    """The element at a computed position, which must be inside the source."""

    type: Scalar
    source: Source
    operands: tuple[Node]

    def of(self, *operands: Node) -> Node:
        return gather(self.source, *operands)


@dataclass(frozen=True, eq=False)
class Map:
    """An operator or a function of the language, by its spelling; or `convert` or `bitcast`, to the node's type."""

    type: Scalar
    function: str
    operands: tuple[Node, ...]

    def of(self, *operands: Node) -> Node:
        return self if operands == self.operands else intern(Map(self.type, self.function, operands))


Node = Constant | Parameter | Access | Gather | Map


@dataclass(frozen=True, eq=False)
class Combiner:
    """An associative function of two tuples, with an identity that changes no bit of the other operand."""

    name: str  # a built-in collective's operator, or a wish for a function's name
    left: tuple[Parameter, ...]
    right: tuple[Parameter, ...]
    results: tuple[Node, ...]
    identity: tuple[Constant, ...]
    is_builtin: bool = False

    @property
    def is_ordered(self) -> bool:
        """Whether the order of combining can change the bits."""
        return not self.is_builtin or (self.name in ("add", "mul") and self.identity[0].type.is_float)

    def __call__(self, left: Iterable[Node], right: Iterable[Node]) -> tuple[Node, ...]:
        given: dict[Node, Node] = dict(zip((*self.left, *self.right), (*left, *right), strict=True))
        return rewrite(self.results, lambda node: given.get(node, node))


@dataclass(frozen=True, eq=False)
class Reduction:
    """The tree along each row of operands whose shape is (rows, length). Its totals lie in a row of `rows`.

    A scan has a total for each element, row-major: of the elements up to it, or of those before it.
    """

    combiner: Combiner
    operands: tuple[Node, ...]
    rows: Int
    length: Int
    shape: tuple[Int, ...]  # as the operands had it
    order: tuple[int, ...]  # of those axes: the kept ones, then the reduced ones
    scan: Literal["inclusive", "exclusive"] | None = None


class Total(NamedTuple):
    reduction: Reduction
    part: int

    @property
    def element(self) -> Scalar:
        return self.reduction.operands[self.part].type


Source = Buffer | Total


def intern(item: Item) -> Item:
    key: Any = type(item), key_of(tuple(getattr(item, field.name) for field in fields(item)))  # type: ignore[arg-type]
    found: Item = _INTERNED.setdefault(key, item)
    return found


def constant(type: Scalar, number: Number) -> Constant:
    return intern(Constant(type, bool(number) if type is BOOL else type.decode(type.encode(number))))


def size_node(type: Scalar, size: Int, name: str = "size") -> Node:
    return intern(Parameter(type, name, str(size))) if isinstance(size, Size) else constant(type, size)


def access(source: Source | None, layout: Layout) -> Access:
    return intern(Access(I64 if source is None else source.element, source, layout))


def gather(source: Source | None, position: Node) -> Node:
    return position if source is None else intern(Gather(source.element, source, (position,)))


def apply(function: str, *operands: Node, type: Scalar | None = None) -> Node:
    is_test = function in ("==", "!=", "<", "<=", "isnan", "isinf", "isfinite")
    return intern(Map(type or (BOOL if is_test else operands[-1].type), function, operands))


def convert(node: Node, type: Scalar) -> Node:
    if node.type is type:
        return node
    if isinstance(node, Map) and node.function == "convert" and node.operands[0].type.widens_to(node.type):
        return convert(node.operands[0], type)
    if isinstance(node, Constant) and (type.is_float or not node.type.is_float) and not type.is_half:
        return constant(type, node.number)
    return apply("convert", node, type=type)


def operands_of(node: Node) -> tuple[Node, ...]:
    return node.operands if isinstance(node, Map | Gather) else ()


def in_order(roots: Iterable[Item], inputs: Callable[[Item], Iterable[Item]]) -> Iterator[Item]:
    """Each item once, after its inputs. A traced loop can be deeper than Python's stack."""
    seen: set[Item] = set()
    stack: list[tuple[Item | None, Iterator[Item]]] = [(None, iter(roots))]
    while stack:
        item = next((candidate for candidate in stack[-1][1] if candidate not in seen), None)
        if item is not None:
            seen.add(item)
            stack.append((item, iter(inputs(item))))
        elif (done := stack.pop()[0]) is not None:
            yield done


def walk(roots: Iterable[Node]) -> Iterator[Node]:
    """It does not enter reductions."""
    return in_order(roots, operands_of)


def rewrite(roots: Iterable[Node], change: Callable[[Node], Node]) -> tuple[Node, ...]:
    """Rebuilds the expressions from the leaves up, and passes each node through `change`."""
    roots, new = tuple(roots), dict[Node, Node]()
    for node in walk(roots):
        new[node] = change(node.of(*map(new.__getitem__, node.operands)) if isinstance(node, Map | Gather) else node)
    return tuple(new[root] for root in roots)


def buffers_in(nodes: Iterable[Node]) -> set[Buffer]:
    """Inside reductions too."""

    def inputs(node: Node) -> tuple[Node, ...]:
        source = node.source if isinstance(node, Access | Gather) else None
        return operands_of(node) + (source.reduction.operands if isinstance(source, Total) else ())

    leaves = (node for node in in_order(nodes, inputs) if isinstance(node, Access | Gather))
    return {leaf.source for leaf in leaves if isinstance(leaf.source, Buffer)}
