"""The manual's page on the frameworks works on the host too."""

import re

from support import ROOT


def test_the_code_works(torch, jax):
    names, page = {"__name__": __name__}, (ROOT / "docs" / "frameworks.md").read_text(encoding="utf-8")
    for block in re.findall(r"^```python\n(.*?)^```", page, re.MULTILINE | re.DOTALL):
        exec(block, names)
    assert {"step", "Square", "per_example"} <= names.keys()
