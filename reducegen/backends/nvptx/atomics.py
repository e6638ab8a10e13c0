"""An f32 `atomic_add` that keeps subnormals, which PTX's own flushes to zero in global memory."""

from __future__ import annotations

from reducegen.backends.llvm.text import FunctionWriter, Typed, constant
from reducegen.ir.ops import Const
from reducegen.ir.types import F32

# From here up, a subnormal is less than half a unit of the addend, and no sum with it can be subnormal.
_LEAST_SAFE_ADDEND = constant(Const.of(F32, 2.0**-101))


def exact_float_add(w: FunctionWriter, address: Typed, value: Typed) -> Typed:
    """A tiny addend goes by compare-and-swap. A zero, which is common and changes nothing, costs only a load."""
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
    w.do(f"br {w.binary('icmp eq', old_bits, new_bits)}, label %{done}, label %{swap}")
    w.start(swap)
    pair = w.let("{i32, i1}", f"cmpxchg {address}, {old_bits}, {new_bits} monotonic monotonic")
    w.do(f"{latest} = extractvalue {pair}, 0")
    w.do(f"br {w.let('i1', f'extractvalue {pair}, 1')}, label %{done}, label %{retry}")
    w.start(done)
    return w.let("float", f"phi float [{found.name}, %{native}], [{old.name}, %{retry}], [{old.name}, %{swap}]")
