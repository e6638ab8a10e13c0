"""A kernel, and what it is launched with."""

from __future__ import annotations

from dataclasses import dataclass

from reducegen.errors import Span
from reducegen.ir.ops.memory import Atomic, Fence, Load, Store
from reducegen.ir.ops.operation import Region, Scope
from reducegen.ir.ops.values import Array, Value

LARGEST_GRID = 2**31 - 1, 65535, 65535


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
    occupancy: int = 0  # the blocks that should fit on one multiprocessor; 0 leaves that to the driver's compiler
    strides: tuple[Argument, ...] = ()  # for each axis of each strided array, in the order of the arrays
    # Whether an integer division by zero or of the lowest by -1, and a shift by the width or more, are undefined.
    # The passes set this, once they have guarded each one.
    is_guarded: bool = False
    has_lineinfo: bool = False  # whether its code is to say which line of the source each instruction comes from
    dynamic_shared_bytes: int = 0  # if any, the launch supplies them, and they hold every shared array but scratch
    largest_grid: tuple[int, int, int] = LARGEST_GRID  # less, if an index that guards a collective may then wrap

    @property
    def launch_parameters(self) -> tuple[Array | Argument, ...]:
        """What a launch passes, in order."""
        return *self.parameters, *self.dimensions, *self.strides

    def narrowest_scope(self, op: Load | Store | Atomic | Fence) -> Scope:
        """One that means the same here as the operation's own: only its block can reach a shared array."""
        is_shared = not isinstance(op, Fence) and op.array.access == "shared"
        return Scope.BLOCK if is_shared or (op.scope is Scope.CLUSTER and self.cluster == 1) else op.scope

    @property
    def symbol(self) -> str:
        """Its name in the target's code, with a `$` if ptxas keeps the name, or a parameter may have it."""
        is_taken = self.name in ("_", "A7", "WARP_SZ", "function_name", "inlined_at", "__assertfail")
        return self.name + "$" * (is_taken or self.name.rstrip("0123456789").endswith("_param_"))

    @property
    def threads(self) -> int:
        return self.block[0] * self.block[1] * self.block[2]

    @property
    def arrays(self) -> list[Array]:
        return [parameter for parameter in self.parameters if isinstance(parameter, Array)]
