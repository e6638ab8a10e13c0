"""The manual's code works, and its links lead somewhere.

An `rk` block compiles, and is saved if its first line names a file. A page's `python` blocks run in order. Each
`$ reducegen` line of a `console` block runs, and prints the lines that are shown under it.
"""

import re
import shlex
from pathlib import Path

import pytest

import reducegen
from support import EXAMPLES, ROOT, cli

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
NEEDS_A_GPU = re.compile(r"^import (torch|jax|cupy)", re.MULTILINE)


def text_of(page):
    return page.read_text(encoding="utf-8")


def blocks_of(page):
    return re.findall(r"^```(rk|python|console)\n(.*?)^```", text_of(page), re.MULTILINE | re.DOTALL)


def run_commands(block):
    for command, shown in re.findall(r"^\$ reducegen (.*)\n((?:(?!\$ ).*\n)*)", block, re.MULTILINE):
        result = cli(*shlex.split(command, comments=True))
        printed = result.out + result.err
        assert result.status == bool(re.search("error:|FAILED", shown)), f"{command}\n{printed}"
        for line in shown.splitlines():
            assert all(part.strip() in printed for part in line.split("...")), f"{command}\n{printed}"


@pytest.mark.parametrize(
    ("page", "has_gpu"),
    [
        *(pytest.param(page, False, id=page.name) for page in PAGES if blocks_of(page)),
        *(
            pytest.param(page, True, id=f"{page.name} on a GPU", marks=pytest.mark.gpu)
            for page in PAGES
            if NEEDS_A_GPU.search(text_of(page))
        ),
    ],
)
def test_the_code_works(page, has_gpu, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("REDUCEGEN_ARCH", "sm_80")
    Path("examples").symlink_to(EXAMPLES)
    names = {"__name__": __name__}
    for language, block in blocks_of(page):
        if language == "rk":
            named = re.match(r"// (\w+\.rk)\n", block)
            (file := Path(named[1] if named else "block.rk")).write_text(block, encoding="utf-8")
            reducegen.compile(file)
        elif language == "console":
            run_commands(block)
        elif has_gpu or not NEEDS_A_GPU.search(block):
            exec(compile(block, page.name, "exec", dont_inherit=True), names)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", text_of(page), flags=re.DOTALL)
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", text_of(target), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
