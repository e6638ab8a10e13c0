"""Evaluates a call's arguments, and hands it to its function or handler."""

from __future__ import annotations

from reducegen.errors import CompileError
from reducegen.frontend.builtins import memory
from reducegen.frontend.builtins.assertions import emit_assert
from reducegen.frontend.builtins.atomics import ATOMICS
from reducegen.frontend.builtins.collectives import REDUCTIONS_AND_SCANS
from reducegen.frontend.builtins.intrinsics import INTRINSICS, conversion
from reducegen.frontend.builtins.printing import emit_print
from reducegen.frontend.builtins.shaping import TAKE_A_SHAPE
from reducegen.frontend.calls import Call, name_of, on_each_element
from reducegen.frontend.context import Context
from reducegen.frontend.functions import call_function
from reducegen.frontend.indexing import address_of
from reducegen.frontend.items import Builtin, Function, Item, Located, describe
from reducegen.frontend.names import HANDLERS, METHODS
from reducegen.grammar import tree
from reducegen.ir.ops import Array
from reducegen.ir.types import Scalar

_WORDS = dict.fromkeys(REDUCTIONS_AND_SCANS, ("strategy",)) | dict.fromkeys([*ATOMICS, "fence"], ("order", "scope"))
_USAGES = {"range": "`range` belongs in a `for` loop", "print": 'it takes labels and values: `print("sum", total)`'}


def translate_call(cx: Context, node: tree.Call) -> Item:
    callee = cx.value(node.callee)
    name = name_of(callee.item)
    if name == "print" and not (node.keywords or node.generics):
        return emit_print(cx, [a.text if isinstance(a, tree.Text) else cx.value(a) for a in node.arguments], node.span)
    if name == "assert":
        return emit_assert(cx, node)
    target = _atomic_target(cx, node) if name in ATOMICS else None
    if name == "fence" and node.arguments:
        hint = "call it as `fence(order=acq_rel, scope=grid)`"
        raise CompileError("`fence` takes only named arguments", node.arguments[0].span, hint=hint)
    positional = [Located((), a.span) if target and not at else cx.value(a) for at, a in enumerate(node.arguments)]
    keywords, words = {}, {}
    for keyword, argument in node.keywords:
        if keyword.text in keywords or keyword.text in words:
            raise CompileError(f"`{keyword.text}=` is given twice", keyword.span)
        if keyword.text in _WORDS.get(name, ()):
            words[keyword.text] = argument
        else:
            keywords[keyword.text] = cx.value(argument)
    generics = [cx.value(generic) for generic in node.generics]
    call = Call(cx, name, node.span, positional, keywords, generics, words)
    cx.builder.span = node.span
    return ATOMICS[name](call, target) if target else dispatch(callee, call)


def _atomic_target(cx: Context, node: tree.Call) -> memory.Address:
    first = node.arguments[0] if node.arguments else None
    if isinstance(first, tree.Index) and isinstance(array := cx.value(first.base).item, Array):
        return address_of(cx, array, first)
    raise CompileError("an atomic takes an element of an array", node.span, hint="as in `atomic_add(x[i], 1)`")


def dispatch(callee: Located, call: Call) -> Item:
    match item := callee.item:
        case Function():
            return call_function(item, call)
        case _ if call.generics and call.name not in ("load", *TAKE_A_SHAPE):
            raise CompileError(f"{describe(item)} takes nothing in `<...>`", call.generics[0].span)
        case Builtin(receiver=Array() as array):
            return METHODS[call.name](call, array)
        case Scalar() as type:
            return on_each_element(lambda one: conversion(one, type), call)
        case Builtin() if item.name in INTRINSICS:
            return on_each_element(INTRINSICS[item.name], call)
        case Builtin() if item.name in HANDLERS:
            return HANDLERS[item.name](call)
    raise CompileError(f"cannot call {describe(item)}", callee.span, hint=_USAGES.get(call.name))
