"""Spells maps, constants and combiners in the language."""

from __future__ import annotations

import hashlib
import math
import re
from collections.abc import Sequence

import numpy as np

from reducegen.fusion.graph.nodes import Combiner, Constant, Map, Node, Parameter, walk
from reducegen.fusion.schedules.text import Text, grouped
from reducegen.ir.types import BOOL, F32

_LOOPS = {
    "fmod": """// Exact, since each subtraction is.
fn fmod_T(a: T, b: T) -> T {
    if !isfinite(a) || !(abs(b) > 0) { return nan; }
    var (rest, step) = (abs(a), abs(b));
    while step * 2 <= rest { step *= 2; }
    while rest >= abs(b) {
        if rest >= step { rest -= step; }
        step /= 2;
    }
    return copysign(rest, a);
}
""",
    "integer_power": """// By squaring. A negative exponent gives 1 / x^n, cut towards zero.
fn integer_power_T(x: T, n: T) -> T {
    var (power, square, left) = (T(1), x, n);
    if n < 0 { return if abs(x) != 1 { 0 } else if n % 2 == 0 { 1 } else { x }; }
    while left > 0 {
        if left % 2 == 1 { power *= square; }
        (square, left) = (square * square, left / 2);
    }
    return power;
}
""",
}


def literal(node: Constant, is_typed: bool = True) -> str:
    if node.type is BOOL:
        return "true" if node.number else "false"
    digits = repr(node.number)
    if node.type is F32 and F32.encode(float(short := str(np.float32(node.number)))) == F32.encode(node.number):
        digits = short
    is_plain = not is_typed and math.isfinite(node.number) and not digits.startswith("-")
    return digits if is_plain else f"{node.type}({digits})"


def spell(node: Map, operands: Sequence[str], text: Text) -> str:
    function = node.function
    if function == "convert":
        return f"{node.type}({operands[0]})"
    if function == "bitcast":
        return f"bitcast({operands[0]}, {node.type})"
    if function in ("neg", "!"):
        return ("-" if function == "neg" else "!" if node.type is BOOL else "~") + enclosed(operands[0])
    if function in _LOOPS:
        text.functions[f"{function}_{node.type}"] = re.sub(r"(?<![A-Za-z])T\b", node.type.name, _LOOPS[function])
        return f"{function}_{node.type}({', '.join(operands)})"
    if function.isidentifier():
        return f"{function}({', '.join(operands)})"
    is_folded = all(isinstance(operand, Constant) for operand in node.operands)
    left, right = (
        literal(operand, is_folded) if isinstance(operand, Constant) else enclosed(spelled)
        for operand, spelled in zip(node.operands, operands, strict=True)
    )
    return f"{left} {function} {right}"


def enclosed(expression: str) -> str:
    """In parentheses, if it has an operator outside any."""
    outside = expression
    while (shorter := re.sub(r"\([^()]*\)|\[[^\[\]]*\]|(?<=\w)<[\w, ]*>", "", outside)) != outside:
        outside = shorter
    return expression if re.fullmatch(r"[\w.]*", outside) else f"({expression})"


def function_of(combiner: Combiner, text: Text) -> str:
    """Adds the combiner as a function, and gives its name. Kernels of one file share those that have one name."""
    body, names = Text(), dict[Node, str]()
    for node in walk(combiner.results):
        if isinstance(node, Map):
            names[node] = body.let("t", spell(node, [names[operand] for operand in node.operands], text))
        else:
            assert isinstance(node, Constant | Parameter)
            names[node] = literal(node) if isinstance(node, Constant) else node.expression
    body.line(f"return {grouped([names[result] for result in combiner.results])};")
    type = grouped([part.type.name for part in combiner.identity])
    definition = "\n".join([f"(a: {type}, b: {type}) -> {type} {{", *body.lines, "}\n"])
    name = f"{Text().name(combiner.name)}_{hashlib.sha256(definition.encode()).hexdigest()[:6]}"
    text.functions[name] = f"fn {name}{definition}"
    return name
