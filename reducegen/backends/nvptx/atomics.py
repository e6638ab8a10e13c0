"""NVIDIA: the atomics and fences that LLVM does not spell as they are meant."""

from __future__ import annotations

from collections.abc import Sequence

from reducegen.backends.llvm.text import FunctionWriter, Typed, constant
from reducegen.ir.ops import Atomic, Const, Scope
from reducegen.ir.types import F32

_SCOPES = {Scope.BLOCK: "cta", Scope.CLUSTER: "cluster", Scope.GRID: "gpu"}
# From here up, a subnormal is less than half a unit of the addend, and no sum with it can be subnormal.
_LEAST_SAFE_ADDEND = constant(Const.of(F32, 2.0**-101))


def fence(w: FunctionWriter, scope: Scope, has_scopes: bool) -> None:
    """It both acquires and releases: PTX has no one-way fence before version 8.6."""
    text = f"fence.acq_rel.{_SCOPES[scope]};" if has_scopes else "membar.cta;" if scope is Scope.BLOCK else "membar.gl;"
    w.assembly("void", text, "~{memory}", [], "nounwind")


def ordered_update(w: FunctionWriter, op: Atomic, scope: Scope, address: Typed, values: Sequence[Typed]) -> Typed:
    """As inline assembly, since LLVM drops the ordering and the scope of an `atomicrmw`."""
    element, space = op.array.element, "shared" if op.array.access == "shared" else "global"
    if op.operator in ("min", "max", "add"):
        kind = "f" if element.is_float else "s" if element.is_signed and op.operator != "add" else "u"
    else:
        kind = "b"
    name, word, register = (
        op.operator.replace("exchange", "exch"),
        f"i{element.bits}",
        "r" if element.bits == 32 else "l",
    )
    sources = ", ".join(f"${2 + position}" for position in range(len(values)))
    text = f"atom.{op.order}.{_SCOPES[scope]}.{space}.{name}.{kind}{element.bits} $0, [$1], {sources};"
    constraints = ",".join([f"={register}", "l", *register * len(values), "~{memory}"])
    words = [w.cast("bitcast", value, word) for value in values]
    return w.cast("bitcast", w.assembly(word, text, constraints, [address, *words], "nounwind"), values[0].type)


def exact_float_add(w: FunctionWriter, address: Typed, value: Typed, must_write: bool) -> Typed:
    """A relaxed f32 add that keeps subnormals, which PTX's own flushes to zero in global memory.

    A tiny addend goes by compare-and-swap. A zero, which is common and changes nothing, costs only a load, unless a
    release needs the write.
    """
    native, tiny, retry, swap, done = map(w.fresh, ("native", "tiny", "retry", "swap", "added"))
    is_tiny = w.binary("fcmp olt", w.call("float", "llvm.fabs.f32", value), _LEAST_SAFE_ADDEND)
    w.do(f"br {is_tiny}, label %{tiny}, label %{native}")
    w.start(native)
    found = w.let("float", f"atomicrmw fadd {address}, {value} monotonic")
    w.do(f"br label %{done}")
    w.start(tiny)
    first, latest = w.let("i32", f"load volatile i32, {address}, align 4"), w.fresh()
    w.do(f"br label %{retry}")
    w.start(retry)
    old_bits = w.let("i32", f"phi i32 [{first.name}, %{tiny}], [{latest}, %{swap}]")
    old = w.cast("bitcast", old_bits, "float")
    new_bits = w.cast("bitcast", w.binary("fadd", old, value), "i32")
    is_needless = Typed("i1", "false") if must_write else w.binary("icmp eq", old_bits, new_bits)
    w.do(f"br {is_needless}, label %{done}, label %{swap}")
    w.start(swap)
    pair = w.let("{i32, i1}", f"cmpxchg {address}, {old_bits}, {new_bits} monotonic monotonic")
    w.do(f"{latest} = extractvalue {pair}, 0")
    w.do(f"br {w.let('i1', f'extractvalue {pair}, 1')}, label %{done}, label %{retry}")
    w.start(done)
    return w.let("float", f"phi float [{found.name}, %{native}], [{old.name}, %{retry}], [{old.name}, %{swap}]")
