import re

import reducegen
from cuda_builds import nvcc
from support import ROOT


def test_the_manuals_cpp_builds(builtin_header, tmp_path):
    page = (ROOT / "docs/headers.md").read_text(encoding="utf-8")
    rk, cpp = (re.findall(rf"^```{kind}\n(.*?)^```", page, re.MULTILINE | re.DOTALL) for kind in ("rk", "cpp"))
    (tmp_path / "reducegen.cuh").write_text(builtin_header(), encoding="utf-8")
    (tmp_path / "mine.cuh").write_text(reducegen.compile(rk[0]).cuda, encoding="utf-8")
    assert len(cpp) == 3
    assert nvcc("".join(cpp), tmp_path, "-c", "-arch=sm_80") == (0, "")
