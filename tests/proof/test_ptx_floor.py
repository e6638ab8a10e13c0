"""The floor check, against ptxas's recorded verdicts and on real compilers' output."""

from pathlib import Path

import pytest

from reducegen.errors import CompileError, Source
from reducegen.proof.paths import prove_foreign
from reducegen.ptx import parse_ptx

DATA = Path(__file__).parent.parent / "data"
TARGETS = [
    *("50", "53", "60", "61", "70", "72", "75", "80", "86", "87", "89", "90", "90a"),
    *(number + suffix for number in ("100", "103", "110", "120", "121") for suffix in ("", "a", "f")),
]
VERDICTS = [line.split(" // ") for line in (DATA / "ptxas_verdicts.txt").read_text().splitlines()[1:]]


def violations(text: str, floor: str, target: str | None = None, version: str = "9.0") -> list[str]:
    module = parse_ptx(Source("test.ptx", f".version {version}\n.target {target or floor}\n{text}"))
    return prove_foreign(module, floor).kernels[-1].problems


@pytest.mark.parametrize(("instruction", "verdict"), VERDICTS)
def test_agrees_with_ptxas(instruction: str, verdict: str) -> None:
    expected = TARGETS[TARGETS.index(verdict[:-1]) :] if verdict.endswith("+") else verdict.split()
    assert [name for name in TARGETS if not violations(f".entry k() {{ {instruction} }}", f"sm_{name}")] == expected


@pytest.mark.parametrize(
    ("target", "served", "not_served"),
    [
        ("80", "80 86 90a 100f 121", "75"),
        ("90", "90 90a 100", "89"),
        ("90a", "90a", "90 100a"),
        ("100a", "100a", "100 100f 103a"),
        # A plain sm_100 floor takes in sm_120, which is of another family.
        ("100f", "100f 100a 103f 103a", "90a 100 103 110f 120a"),
        ("103f", "103f 103a", "100f 100a"),
        # sm_101 is the earlier name of sm_110.
        ("101a", "101a 110a", "100a 110f"),
        ("101f", "101f 101a 110f 110a", "100f 103f 103a 120f"),
        ("100f", "100f", "101f 101a"),
        ("110f", "101f 101a", "101"),
        ("103", "101 110", "100"),
    ],
)
def test_declared_target(target: str, served: str, not_served: str) -> None:
    for floor in served.split():
        assert violations(".entry k() {}", f"sm_{floor}", f"sm_{target}") == []
    for floor in not_served.split():
        (sentence,) = violations(".entry k() {}", f"sm_{floor}", f"sm_{target}")
        assert sentence.startswith(f"line 2: `.target sm_{target}` needs")


def test_real_output() -> None:
    def check(file: str, floor: str) -> list[str]:
        module = parse_ptx(Source.read(DATA / file))
        return prove_foreign(module, floor).kernels[0].problems

    assert check("cub_warp_sum_sm75.ptx", "sm_75") == []
    assert check("cub_warp_sum_sm80.ptx", "sm_120") == []
    assert check("triton_row_sum.ptx", "sm_90a") == []
    assert check("triton_row_sum.ptx", "sm_90") == ["line 6: `.target sm_90a` needs sm_90a, but the floor is sm_90"]
    assert check("cub_warp_sum_sm80.ptx", "sm_75") == [
        "line 10: `.target sm_80` needs sm_80 or later, but the floor is sm_75",
        "line 61: `redux.sync.add.u32` needs sm_80 or later, but the floor is sm_75",
    ]


def test_only_reachable_functions_count() -> None:
    helper = ".func helper() { redux .s32.add /**/ .sync r, r, -1; }\n"
    assert violations(helper + ".entry k() { redux: bra redux; }", "sm_75") == []
    assert violations(helper + ".entry k() { call helper; }", "sm_75") == [
        "line 3: `redux.s32.add.sync` needs sm_80 or later, but the floor is sm_75"
    ]


def test_instruction_above_the_declared_target() -> None:
    assert violations(".entry k() { redux.sync.add.s32 r, r, -1; }", "sm_90", "sm_75") == [
        "line 3: `redux.sync.add.s32` needs sm_80 or later, but `.target` is sm_75"
    ]


@pytest.mark.parametrize(("kind", "too_low", "enough"), [("s32", "6.5", "7.0"), ("f32", "8.5", "8.6")])
def test_version_for_redux(kind: str, too_low: str, enough: str) -> None:
    text = f".entry k() {{ redux.sync.max.{kind} r, r, -1; }}"
    assert violations(text, "sm_100a", version=enough) == []
    assert violations(text, "sm_100a", version=too_low) == [
        f"line 3: `redux.sync.max.{kind}` needs PTX {enough} or later, but `.version` is {too_low}"
    ]


def test_cluster_directive() -> None:
    text = ".entry k() .reqnctapercluster 2 {}"
    assert violations(text, "sm_90") == []
    assert violations(text, "sm_89") == ["line 3: `.reqnctapercluster` needs sm_90 or later, but the floor is sm_89"]


def test_floor_must_be_an_nvidia_target() -> None:
    with pytest.raises(CompileError, match="`gfx942` is not an NVIDIA architecture"):
        violations(".entry k() {}", "gfx942", "sm_80")
