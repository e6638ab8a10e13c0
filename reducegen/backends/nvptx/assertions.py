"""NVIDIA: a failed `assert`, which the driver prints with its place before it stops the kernel."""

from __future__ import annotations

import hashlib
from pathlib import PurePath

from reducegen.backends.llvm.text import FunctionWriter, Typed, i32
from reducegen.ir.ops import Assert

_CHARACTER_BYTES = Typed("i64", "1")


def report_failure(w: FunctionWriter, op: Assert, kernel: str) -> None:
    """LLVM is not told that the call never returns, so the control flow stays as structured as the source's."""
    # The file's name without its folder, so that the code does not depend on where it was built.
    message, file, function = (
        _text(w, each) for each in (op.message or "", PurePath(op.span.source.name).name, kernel)
    )
    w.call("void", "__assertfail", message, file, i32(op.span.line), function, _CHARACTER_BYTES)


def _text(w: FunctionWriter, text: str) -> Typed:
    data = text.encode(errors="backslashreplace") + b"\0"
    name, escaped = f"@$text{hashlib.sha256(data).hexdigest()[:16]}", "".join(f"\\{byte:02X}" for byte in data)
    w.declarations[name] = f'{name} = internal addrspace(1) constant [{len(data)} x i8] c"{escaped}"'
    return Typed("ptr", f"addrspacecast (ptr addrspace(1) {name} to ptr)")
