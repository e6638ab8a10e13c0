"""Values, operations and kernels.

`Collective` and `ShuffleCall` say what the source means. The passes replace them with the primitives
at the end of this file, which are all that a back end has to spell.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum, auto
from typing import ClassVar, Literal

from reducegen.errors import Span
from reducegen.ir.types import BOOL, Number, Scalar


@dataclass(frozen=True, slots=True, eq=False)
class Value:
    """A scalar that each thread computes. It is defined once, and compares by identity."""

    type: Scalar


@dataclass(frozen=True, slots=True)
class Const:
    type: Scalar
    bits: int

    @classmethod
    def of(cls, type: Scalar, number: Number) -> Const:
        return cls(type, type.encode(number))

    @property
    def number(self) -> Number:
        return self.type.decode(self.bits)


Operand = Value | Const
TRUE = Const(BOOL, 1)
FALSE = Const(BOOL, 0)


@dataclass(frozen=True, slots=True, eq=False)
class Array:
    """Row-major memory. A `shared` array has a constant shape, and each block has its own.

    A `workspace` is a parameter that the compiler adds and the runtime supplies, with its first word zero.
    """

    name: str
    element: Scalar
    shape: tuple[Operand, ...]
    access: Literal["in", "out", "inout", "shared", "workspace"]
    span: Span
    is_scratch: bool = False  # a shared array that a recipe adds


@dataclass(frozen=True, slots=True, eq=False)
class Region:
    """Operations in order. They see the parameters and everything defined before the region."""

    ops: tuple[Op, ...]
    yields: tuple[Operand, ...] = ()
    parameters: tuple[Value, ...] = ()


@dataclass(frozen=True, slots=True, eq=False, kw_only=True)
class _Operation:
    results: tuple[Value, ...] = ()
    operands: tuple[Operand, ...] = ()
    span: Span


class Opcode(StrEnum):
    """Scalar operations, each defined for every input: see `ir.fold`. f16 and bf16 are only moved and converted."""

    ADD = auto()
    SUB = auto()
    MUL = auto()
    DIV = auto()
    REM = auto()
    NEG = auto()
    ABS = auto()
    MIN = auto()
    MAX = auto()
    NANMIN = auto()
    NANMAX = auto()
    AND = auto()
    OR = auto()
    XOR = auto()
    SHL = auto()
    SHR = auto()
    POPCOUNT = auto()
    LEADING_ZEROS = auto()
    EQ = auto()
    NE = auto()
    LT = auto()
    LE = auto()
    FMA = auto()
    SQRT = auto()
    FLOOR = auto()
    CEIL = auto()
    TRUNC = auto()
    ROUND = auto()
    # The hardware's f32 approximations: the only operations whose bits differ between devices.
    FAST_EXP2 = auto()
    FAST_LOG2 = auto()
    FAST_RCP = auto()
    FAST_RSQRT = auto()
    FAST_SIN = auto()
    FAST_COS = auto()
    SELECT = auto()
    CONVERT = auto()
    BITCAST = auto()
    COPY = auto()


COMPARISONS = frozenset({Opcode.EQ, Opcode.NE, Opcode.LT, Opcode.LE})
APPROXIMATIONS = frozenset(opcode for opcode in Opcode if opcode.startswith("fast_"))


@dataclass(frozen=True, slots=True, eq=False, kw_only=True)
class Compute(_Operation):
    opcode: Opcode


@dataclass(frozen=True, slots=True, eq=False, kw_only=True)
class Coordinate(_Operation):
    """Where a thread is, as an i32. `lane` and `subgroup_id` follow its rank in the block, x first."""

    name: Literal["thread_id", "block_id", "grid_dim", "lane", "subgroup_id"]
    axis: int = 0


@dataclass(frozen=True, slots=True, eq=False, kw_only=True)
class Load(_Operation):
    """Operands: an i64 index for each axis. Several results are neighbours, aligned to their whole size."""

    array: Array
    coherent: bool = False  # must see what another block wrote before its `Fence`


@dataclass(frozen=True, slots=True, eq=False, kw_only=True)
class Store(_Operation):
    """Operands: the indices, then the values. Several values are neighbours, aligned to their whole size."""

    array: Array


@dataclass(frozen=True, slots=True, eq=False, kw_only=True)
class Aligned(_Operation):
    """Whether `count` neighbours from the indexed element may move as one. False is always a safe answer."""

    array: Array
    count: int


AtomicOperator = Literal["add", "min", "max", "and", "or", "xor", "exchange", "cas"]


@dataclass(frozen=True, slots=True, eq=False, kw_only=True)
class Atomic(_Operation):
    """A relaxed update. Operands: the indices, for `cas` the expected value, then the value. Gives the old one."""

    array: Array
    operator: AtomicOperator


@dataclass(frozen=True, slots=True, eq=False, kw_only=True)
class If(_Operation):
    """Operand: the condition. The results are the yields of the arm taken."""

    then: Region
    otherwise: Region
    exits: tuple[Span, ...] = ()  # each `break`, `continue` or `return` that skips the arm, if that is why it is here


@dataclass(frozen=True, slots=True, eq=False, kw_only=True)
class Loop(_Operation):
    """Runs the body at least once. Operands: the first values of its parameters.

    The body yields whether to go round again, and then the parameters' next values, which end as the results.
    """

    body: Region
    exits: tuple[Span, ...] = ()


class Scope(StrEnum):
    SUBGROUP = auto()
    BLOCK = auto()
    CLUSTER = auto()
    GRID = auto()


class Kind(StrEnum):
    """Who receives what."""

    REDUCE = auto()
    REDUCE_ALL = auto()
    INCLUSIVE = auto()
    EXCLUSIVE = auto()
    SEGMENTED = auto()

    @property
    def is_reduction(self) -> bool:
        return self in (Kind.REDUCE, Kind.REDUCE_ALL)


class Strategy(StrEnum):
    AUTO = auto()
    SHUFFLE = auto()
    REDUX = auto()


@dataclass(frozen=True, slots=True, eq=False)
class Monoid:
    """An associative way to combine tuples. `combine` takes the left tuple's parts, then the right one's."""

    name: str
    combine: Region
    identity: tuple[Const, ...]
    builtin: bool

    @property
    def types(self) -> tuple[Scalar, ...]:
        return tuple(part.type for part in self.identity)


@dataclass(frozen=True, slots=True, eq=False, kw_only=True)
class Collective(_Operation):
    """A reduction or scan. Operands: the monoid's parts, then for a segmented scan the head flag.

    A grid reduction ends the kernel for all threads but one.
    The parts are bool or at least 32 bits wide, unless the monoid is the user's.
    """

    call: str  # as the source spells it
    scope: Scope
    kind: Kind
    monoid: Monoid
    log2_size: int  # of the lanes in a group; for a wider scope, of the subgroup
    strategy: Strategy | None = None


class ShuffleMode(StrEnum):
    INDEX = auto()
    XOR = auto()
    DOWN = auto()
    UP = auto()


@dataclass(frozen=True, slots=True, eq=False, kw_only=True)
class ShuffleCall(_Operation):
    """A shuffle as the source writes it. Operands: values of any type, then an i32 lane, mask or distance.

    A lane or mask counts modulo the subgroup size. Where the source lane does not exist, a thread keeps its value.
    """

    call: str
    mode: ShuffleMode


@dataclass(frozen=True, slots=True, eq=False, kw_only=True)
class Vote(_Operation):
    """Over the lanes that exist. A ballot is a u32, or a u64 where a subgroup has 64 lanes."""

    kind: Literal["ballot", "any", "all"]


@dataclass(frozen=True, slots=True, eq=False, kw_only=True)
class Barrier(_Operation):
    """Waits for the block, and orders its accesses to shared and global memory."""

    for_scratch: bool = False  # a recipe's own, on which the source may not count


@dataclass(frozen=True, slots=True, eq=False, kw_only=True)
class Print(_Operation):
    """A line from each thread, on the CPU executor. Back ends drop it."""

    texts: tuple[str, ...]  # before each operand, and after the last


# Primitives: only the passes make these.


@dataclass(frozen=True, slots=True, eq=False, kw_only=True)
class Shuffle(_Operation):
    """Moves a u32 inside aligned groups of `2**log2_width` lanes. Operands: the word, and an i32 below that width.

    A lane whose source is outside its group keeps its word. A source that does not exist gives an unspecified one.
    """

    mode: ShuffleMode
    log2_width: int


class RowPattern(StrEnum):
    """By AMD's names: six DPP controls, and two instructions that cross rows of 16 lanes. See `sim.rows`."""

    QUAD_PERM = auto()
    ROW_HALF_MIRROR = auto()
    ROW_MIRROR = auto()
    ROW_SHARE = auto()
    ROW_BCAST15 = auto()
    ROW_BCAST31 = auto()
    PERMLANEX16 = auto()
    READLANE = auto()


@dataclass(frozen=True, slots=True, eq=False, kw_only=True)
class RowMove(_Operation):
    """Moves a u32 between fixed lanes. A lane with no source, or with one that does not exist, gets any word."""

    pattern: RowPattern
    selectors: tuple[int, ...] = ()  # the lanes that the pattern leaves open


@dataclass(frozen=True, slots=True, eq=False, kw_only=True)
class NativeReduce(_Operation):
    """One instruction that gives every lane the total of the subgroup's lanes that exist."""

    opcode: Opcode


@dataclass(frozen=True, slots=True, eq=False, kw_only=True)
class MatrixProduct(_Operation):
    """An 8x4 by 4x8 product of f64 over 32 lanes, added to -0.

    Lane l gives A[l / 4, l % 4] and B[l % 4, l / 4], and gets D[l / 4, 2 * (l % 4)] and its right neighbour.
    """


@dataclass(frozen=True, slots=True, eq=False, kw_only=True)
class PredicatedStore(_Operation):
    """A store to u32 scratch with no branch. Operands: whether to store, an i32 index, then 1, 2 or 4 words."""

    array: Array


@dataclass(frozen=True, slots=True, eq=False, kw_only=True)
class Mark(_Operation):
    """Passes a value into or out of a site unchanged, so that a proof can find it in the emitted code."""

    site: int
    direction: Literal["in", "out"]
    position: int
    owed_every: int = 1  # only threads whose rank is a multiple of this are owed the value


@dataclass(frozen=True, slots=True, eq=False, kw_only=True)
class Fence(_Operation):
    """Keeps this thread's accesses to global memory in order, as every other thread of the grid sees them."""


@dataclass(frozen=True, slots=True, eq=False, kw_only=True)
class Exit(_Operation):
    """Ends the kernel for the threads whose operand is true. It is never inside a loop."""


@dataclass(frozen=True, slots=True, eq=False, kw_only=True)
class ClusterBarrier(_Operation):
    """Half of the barrier by which a cluster's blocks learn that all have started. It orders no array's accesses."""

    step: Literal["announce", "wait"]


@dataclass(frozen=True, slots=True, eq=False, kw_only=True)
class ClusterGather(_Operation):
    """Gives every thread the u32 words that the first thread of each block of its cluster holds, block after block.

    Operands: an i32 count of the times that this has run, then the words. A block's threads meet between two runs.
    """

    mailbox: Array  # for this operation alone: `HEADER_WORDS`, then room for the results of two runs

    HEADER_WORDS: ClassVar = 4


Op = (
    Compute
    | Coordinate
    | Load
    | Store
    | Aligned
    | Atomic
    | If
    | Loop
    | Collective
    | ShuffleCall
    | Vote
    | Barrier
    | Print
    | Shuffle
    | RowMove
    | NativeReduce
    | MatrixProduct
    | PredicatedStore
    | Mark
    | Fence
    | Exit
    | ClusterBarrier
    | ClusterGather
)


@dataclass(frozen=True, slots=True, eq=False)
class Argument:
    """A scalar that the caller passes, or a dimension that the caller's arrays bind."""

    name: str
    value: Value
    span: Span


@dataclass(frozen=True, slots=True)
class Assumptions:
    """What the runtime knows of one call's arrays and dimensions, by name. The documented ABI assumes none of it."""

    strided: tuple[str, ...] = ()  # each adds a parameter for each axis, after the dimensions: its stride in elements
    aligned: tuple[str, ...] = ()  # to 16 bytes
    fixed: tuple[tuple[str, int], ...] = ()
    masks: tuple[tuple[str, int], ...] = ()  # the bits that a size may have


@dataclass(frozen=True, slots=True, eq=False)
class Kernel:
    """One kernel, with all its type and constant parameters fixed."""

    name: str
    parameters: tuple[Array | Argument, ...]
    dimensions: tuple[Argument, ...]
    block: tuple[int, int, int]
    cluster: int  # blocks in a cluster, along x
    prologue: Region  # works out the arrays' shapes and yields the grid; both host and device run it
    body: Region
    shared: tuple[Array, ...]
    span: Span
    assumptions: Assumptions = Assumptions()

    @property
    def symbol(self) -> str:
        """Its name in the target's code, with a `$` if ptxas keeps the name, or a parameter may have it."""
        is_taken = self.name in ("_", "A7", "WARP_SZ", "function_name", "inlined_at")
        return self.name + "$" * (is_taken or self.name.rstrip("0123456789").endswith("_param_"))

    @property
    def threads(self) -> int:
        return self.block[0] * self.block[1] * self.block[2]

    @property
    def arrays(self) -> list[Array]:
        return [parameter for parameter in self.parameters if isinstance(parameter, Array)]


def regions(op: Op) -> tuple[Region, ...]:
    if isinstance(op, If):
        return op.then, op.otherwise
    return (op.body,) if isinstance(op, Loop) else ()


def walk(region: Region) -> Iterator[Op]:
    """Every operation in a region, nested ones too, in order."""
    for op in region.ops:
        yield op
        for inner in regions(op):
            yield from walk(inner)


def uses(op: Op) -> Iterator[Operand]:
    """Everything that an operation reads, inside its regions too."""
    yield from op.operands
    for region in regions(op):
        yield from region.yields
        for inner in region.ops:
            yield from uses(inner)
