"""Keeps `torch.compile` out of the compiler and the runtime.

Its tracer, Dynamo, rewrites whatever Python runs beneath a compiled function. It would turn this package's NumPy into
torch, take addresses for constants, and leave its mistakes in the caches.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import wraps
from itertools import count
from typing import Any, ParamSpec, TypeVar
from weakref import WeakValueDictionary

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")

CALLEES: WeakValueDictionary[str, Any] = WeakValueDictionary()  # functions, kernels and modules, by their `_key`
_SERIALS = count()

REASON = (
    "torch.compile and torch.export can trace only calls of reducegen's functions and kernels on tensors, "
    "with no `out=` or `stream=`, and not `compress`: do this outside, or allow a graph break"
)
# What `torch.compiler.disable` sets, without importing torch. `_is_watching` is enough; this names the cause.
_DISABLED = {"_torchdynamo_disable": True, "_torchdynamo_disable_msg": REASON}


def register(callee: object) -> str:
    CALLEES[key := f"callee {next(_SERIALS)}"] = callee
    return key


def untraced(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """For each public entry. Dynamo breaks its graph there, or with `fullgraph` fails and gives the reason."""
    modules = sys.modules

    @wraps(function)
    def entry(*positional: Parameters.args, **keywords: Parameters.kwargs) -> Result:
        if "torch._dynamo" in modules and _is_watching(torch := modules["torch"]):
            result: Result = torch.compiler.disable(_call)(entry, function, positional, keywords)
            return result
        return function(*positional, **keywords)

    entry.__dict__.update(_DISABLED)
    return entry


def untraced_call(method: Callable[[Any, tuple[Any, ...], dict[str, Any]], Any]) -> Callable[..., Any]:
    """A `__call__` that hands its arguments to a method as they are, since unpacking them again is slow.

    Dynamo puts it into its graph as one node, if it can. The object needs a `_key`.
    """
    modules = sys.modules

    def __call__(self: Any, /, *values: Any, **keywords: Any) -> Any:
        if "torch._dynamo" in modules and _is_watching(torch := modules["torch"]):
            from reducegen import dynamo

            if torch.compiler.is_dynamo_compiling() and dynamo.is_traceable(values, keywords):
                return dynamo.traced_call(self._key, values, keywords)
            return dynamo.outside_graph(_call, __call__, method, (self, values, keywords), {})
        return method(self, values, keywords)

    return __call__


def untraced_lookup(method: Callable[[Any, str], Result]) -> Callable[[Any, str], Result]:
    """For a module's ways of giving a kernel. To Dynamo, the kernel is a constant. The module needs a `_key`."""
    plain = untraced(method)

    @wraps(method, updated=())
    def lookup(self: Any, name: str) -> Result:
        if "torch._dynamo" in sys.modules and sys.modules["torch"].compiler.is_dynamo_compiling():
            from reducegen import dynamo

            return dynamo.kernel_of(self._key, name)  # type: ignore[no-any-return]
        return plain(self, name)

    return lookup


def _is_watching(torch: Any) -> bool:
    """Whether Dynamo is tracing this very frame, or has given up on it and waits for the next."""
    if torch.compiler.is_dynamo_compiling():
        return True
    swap = torch._C._dynamo.eval_frame.set_eval_frame  # the getter of torch 2.6 and 2.7 loses a reference, and crashes
    swap(callback := swap(None))
    return bool(callback)


def _call(entry: Any, function: Callable[..., Any], positional: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    # All entries share their code, so Dynamo would compile it anew for each, and soon complain of that.
    for code in (entry.__code__, _is_watching.__code__):
        sys.modules["torch._dynamo"].eval_frame.skip_code(code)
    return function(*positional, **keywords)
