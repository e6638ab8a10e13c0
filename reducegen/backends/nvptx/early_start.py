"""Programmatic dependent launch: a kernel may start while the one before it in the stream ends, if it then waits.

This works on the text, so that LLVM can put nothing before the wait.
"""

from __future__ import annotations

import re

_DECLARATIONS = re.compile(r"^\{\n(?:\t\.(?:reg|local|shared|pragma)\b.*\n|\t// .*\n)*", re.MULTILINE)


def waiting_first(ptx: str) -> str:
    """`.nc` goes. It promises that the memory is constant while the kernel lives, so ptxas may load before the wait."""
    return _DECLARATIONS.sub(r"\g<0>\tgriddepcontrol.wait;\n", ptx).replace("\tld.global.nc.", "\tld.global.")
