"""The error for a collective under divergent control."""

from __future__ import annotations

from collections.abc import Iterable

from reducegen.errors import CompileError, Span
from reducegen.ir.ops import Barrier, Collective, Loop, ShuffleCall, Vote
from reducegen.ir.plan import spelling
from reducegen.ir.types import BOOL
from reducegen.passes.uniformity.dependence import Control
from reducegen.passes.uniformity.races import scope_of

Convergent = Collective | ShuffleCall | Vote | Barrier

_PADDED_FORM = """\
let every thread make the call, and give the idle ones the identity:
    let v = if i < n {{ x[i] }} else {{ {identity} }};
    let result = {call}(v{rest});
    if i < n {{ ... }}"""
_READ_ONCE_FORM = """\
let one thread read it and store it in a shared array, then call `block.barrier()` before the others read that, \
and again before it changes"""


def divergence_error(
    op: Convergent, control: Control, causes: Iterable[tuple[str, Span]], is_memory_at_fault: bool
) -> CompileError:
    call, scope = "block.barrier" if isinstance(op, Barrier) else spelling(op), scope_of(op)
    if isinstance(control, ShuffleCall):
        message = f"the rank of `{call}` must be the same in its whole {scope}, but it can differ"
        hint = "to read from different threads, use a shared array and `block.barrier()`"
        return CompileError(message, op.span, hint=_READ_ONCE_FORM if is_memory_at_fault else hint, notes=causes)
    what = (
        "whether threads go on past this"
        if control.exits
        else "the number of rounds"
        if isinstance(control, Loop)
        else "this condition"
    )
    notes = [(f"{what} can differ inside a {scope}", control.span)]
    notes += [("a thread can leave here", exit) for exit in control.exits if exit.line != control.span.line]
    message = f"`{call}` must be reached by its whole {scope}, but it is under divergent control"
    hint = _READ_ONCE_FORM if is_memory_at_fault else _hint(op, call)
    return CompileError(message, op.span, hint=hint, notes=[*notes, *causes])


def _hint(op: Convergent, call: str) -> str:
    if isinstance(op, Barrier):
        return "move it out to where every thread runs it, and guard only the work around it"
    takes_a_flag = isinstance(op, Vote) and op.operands[0].type is BOOL
    identity = "false" if takes_a_flag else _identity_text(op) if isinstance(op, Collective) else "0"
    has_combiner = isinstance(op, Collective) and op.monoid.is_users
    takes_more = isinstance(op, ShuffleCall) or len(op.operands) > 1 or has_combiner
    return _PADDED_FORM.format(identity=identity, call=call, rest=", ..." if takes_more else "")


def _identity_text(op: Collective) -> str:
    parts = op.monoid.identity[:1] if op.monoid.builtin else op.monoid.identity
    texts = [str(bool(p.bits)).lower() if p.type.kind == "bool" else f"{p.type}({p.number + 0})" for p in parts]
    return texts[0] if len(texts) == 1 else f"({', '.join(texts)})"
