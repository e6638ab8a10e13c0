"""A Pygments lexer for .rk, which Pygments finds through the package's entry point."""

from __future__ import annotations

from pygments.lexer import RegexLexer, bygroups, words
from pygments.token import Comment, Keyword, Name, Number, Operator, Punctuation, String, Whitespace

from reducegen.frontend.names import GLOBALS
from reducegen.ir.types import SCALARS

_KEYWORDS = ("const", "import", "let", "var", "if", "else", "for", "in", "while", "break", "continue", "return")


class RkLexer(RegexLexer):
    name = "reducegen"
    aliases = ["rk"]  # noqa: RUF012
    filenames = ["*.rk"]  # noqa: RUF012

    tokens = {  # noqa: RUF012
        "root": [
            (r"\s+", Whitespace),
            (r"//.*", Comment.Single),
            (r"/\*[\s\S]*?\*/", Comment.Multiline),
            (r'"[^"\n]*"', String),
            (r"(kernel|fn)(\s+)(\w+)", bygroups(Keyword.Declaration, Whitespace, Name.Function)),
            (r"export(?=\s+fn\b)", Keyword.Declaration),
            (r"(shared|inout|out)(?=\s+\w)|(grid|block|cluster|occupancy)(?=\()", Keyword),  # elsewhere they are names
            (words(_KEYWORDS, suffix=r"\b"), Keyword),
            (r"(true|false|inf|nan)\b", Keyword.Constant),
            (words(SCALARS, suffix=r"\b"), Keyword.Type),
            (words(GLOBALS, suffix=r"\b"), Name.Builtin),
            (r"[A-Za-z_]\w*", Name),
            (r"0[xX][\w.]*((?<=[pP])[-+]\w+)?|[0-9][\w.]*((?<=[eE])[-+]\w+)?", Number),
            (r"[-+*/%&|^~!<>=]", Operator),
            (r"[(){}\[\],.:;]", Punctuation),
        ]
    }
