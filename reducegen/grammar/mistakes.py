"""Words syntax errors, and goes on after one to find more. None of this runs for a file that parses."""

from __future__ import annotations

import re
from collections.abc import Iterator

from reducegen.errors import CompileError, Source, Span
from reducegen.grammar.automaton import UnexpectedText, run

_EXPECTATIONS = {
    "SEMICOLON": "`;`",
    "RPAR": "`)`",
    "RSQB": "`]`",
    "LBRACE": "`{`",
    "RBRACE": "`}`",
    "COLON": "`:`",
    "ASSIGN": "`=`",
    "COMMA": "`,`",
    "KERNEL": "`kernel`, `fn`, `const` or `import`",
    "ELSE": "`else`",
    "IN": "`in`",
    "NAME": "a name",
    "LPAR": "`(`",
    "STRING": "a quoted path",
}
_TYPE = (
    r"(?:void|auto|bool|char|short|int|long|unsigned|half|float|double|size_t|u?int\d+_t|(?:b?f|[iu])(?:8|16|32|64)\w*)"
)
# What people write in CUDA, Rust and Python. The first pattern that the line holds gives the hint.
_FOREIGN_SYNTAX = {
    r"__global__|@triton|@cuda": "a kernel is `kernel name(x: f32[n], y: out f32[n]) grid(...) block(...) { ... }`",
    r"^\s*export\s+(?!fn\b)\w": "only a `fn` takes `export`; a header holds every kernel anyway",
    r"__device__|^\s*(def|inline|static)\s": "a function is `fn name(x: f32) -> f32 { ... }`",
    r"^\s*template\b": "type and constant parameters follow the name: `kernel name<T, const N: i32 = 4>(...)`",
    r"__shared__|^\s*shared\s+\w+\s+\w": "a shared array is `shared tile: f32[32, 33];`",
    r"#\s*include|^\s*using\s": 'the built-ins need no header; another file is `import "other.rk";`',
    r"#\s*define|^\s*constexpr\s": "a constant is `const N = 4;`",
    r"#\s*pragma": "there are no pragmas; a `for` over constants unrolls where its variable is needed as a constant",
    r"#": "a comment starts with `//`",
    r"<<<": "a kernel's `grid(...)` and `block(...)` follow its parameters, and Python launches it",
    r"\bfor\s*\(|\bin\s[^{]*\.\.": "a loop is `for i in range(start, stop, step) { ... }`",
    r"\blet\s+mut\b": "a variable that changes is `var x = ...;`",
    rf"\b{_TYPE}\s*\*|:\s*[*&]": "there are no pointers; an array is `x: f32[n]`, or `x: out f32[n]` to write it",
    r"[(,]\s*&\s*\w": "there are no addresses; an atomic takes the element, as in `atomic_add(x[i], v)`",
    rf"^\s*(const\s+)?{_TYPE}\s+\w+\s*\[": "a register array is `var r: f32[4];`",
    rf"^\s*(const\s+)?{_TYPE}\s+\w": "declare it as `let x = ...;`, or as `var x: f32 = ...;` if it changes",
    rf"[(,]\s*(const\s+)?{_TYPE}\s+\w": "a parameter's type follows its name, as in `x: f32`",
    rf"\({_TYPE}\)\s*\w|\bas\s+{_TYPE}\b": "convert with `f32(x)`",
    r"\+\+|\w--|--\s*\w+\s*;": "write `i += 1` or `i -= 1`",
    r"\?": "write `if condition { a } else { b }`",
    r"\*\*": "write `pow(x, y)`, or `1 << n` for a power of two",
    r"^\s*assert\s": "write `assert(condition);`",
    r"\belif\b": "write `else if`",
    r"[\w)\]]\s+(and|or)\s|\bnot\s": "write `&&`, `||` and `!`",
    r"^\s*(do|loop)\s*\{": "write `while true { ... }`, and leave it with `break`",
    r"^\s*(switch|match)\b": "write a chain of `if` and `else if`",
    r"^\s*(if|while|else|for)\b[^{]*[;:]\s*$": "a body always has braces, as in `if i < n { ... }`",
    r"^\s*(if|while)\b[^{]*[^=!<>]=[^=][^{]*\{": "to compare, write `==`",
}
_COMMENT_OR_TEXT = r'//[^\n]*|/\*[\s\S]*?(?:\*/|\Z)|"[^"\n]*"'
_DEFINITION = r"(?m)^[ \t]*(?=(?:kernel|fn|export[ \t]+fn|__global__|__device__)[ \t]+\w)"
_RESTART = rf"{_DEFINITION}|(?:;|\}}(?!\s*else\b))[^\S\n]*$"
_LONGEST_QUOTE = 40
_LINE_REACH = 200  # characters on each side of an error in which foreign syntax is looked for


def syntax_errors(source: Source, mistake: UnexpectedText) -> Iterator[CompileError]:
    """After each, parsing starts again at the next statement or definition, inside as many braces as are open there."""
    code = re.sub(_COMMENT_OR_TEXT, lambda found: re.sub(".", " ", found[0]), source.text)
    shift = 0  # from a place in the text that was parsed to that place in the file
    while True:
        is_end = mistake.text == ""
        place = max(0, len(code.rstrip()) - 1) if is_end else mistake.start + shift
        yield _worded(source, code, mistake, place)
        restart = re.compile(r"(?m)$" if code.startswith("#", place) else _RESTART).search(code, place + 1)
        if is_end or not restart:
            return
        start = max(
            (found.end() for found in re.finditer(_DEFINITION, code) if found.end() <= restart.end()), default=0
        )
        depth = code.count("{", start, restart.end()) - code.count("}", start, restart.end())
        opening = "fn f() {" + "if c {" * (depth - 1) if depth > 0 else ""
        try:
            run(opening + source.text[restart.end() :], lambda *_: None)
            return
        except UnexpectedText as later:
            mistake, shift = later, restart.end() - len(opening)


def _worded(source: Source, code: str, mistake: UnexpectedText, place: int) -> CompileError:
    line = code[max(0, place - _LINE_REACH) : place].rpartition("\n")[2] + code[place:][:_LINE_REACH].partition("\n")[0]
    advice = next((hint for pattern, hint in _FOREIGN_SYNTAX.items() if re.search(pattern, line)), None)
    if mistake.text is None:
        return _stray_character(source, place, advice)
    token, accepted = mistake.text, mistake.accepted
    if "LET" in accepted:
        wanted = "a statement or `}`"
    elif "NUMBER" in accepted:
        wanted = "an expression"
    else:
        words = [word for name, word in _EXPECTATIONS.items() if name in accepted]
        wanted = " or ".join(words[:1] if "SEMICOLON" in accepted else words[:2]) or "something else"
    quoted = "".join(c if c.isprintable() else "?" for c in token[:_LONGEST_QUOTE])
    found = f"`{quoted}`" if token else "the end of the file"
    span, end_before = _span(source, place, len(token)), len(code[:place].rstrip())
    if token in ("<", ">", "<=", ">=", "==", "!=") and "AND" in accepted:
        advice = advice or "comparisons do not chain; join them with `&&`"
    elif re.fullmatch(r"\s*(kernel|fn)", code[code.rfind("\n", 0, end_before) + 1 : end_before]) and wanted == "`;`":
        return CompileError("a `}` is missing before this definition", span)
    elif wanted == "`;`" and "\n" in code[end_before:place]:
        span, advice = _span(source, end_before, 1), None
    return CompileError(f"expected {wanted}, found {found}", span, hint=advice)


def _stray_character(source: Source, place: int, advice: str | None) -> CompileError:
    span, character = _span(source, place, 1), source.text[place]
    if source.text.startswith("/*", place):
        return CompileError("this comment is never closed", span, hint="end it with `*/`")
    if character == '"':
        return CompileError("this quote is not closed on its line", span)
    if not character.isascii():
        advice = "names and operators are ASCII; comments and quoted text may hold any character"
    return CompileError(f"unexpected character {character!r}", span, hint=advice)


def _span(source: Source, place: int, length: int) -> Span:
    return Span(source, source.text.count("\n", 0, place) + 1, place - source.text.rfind("\n", 0, place), length)
