"""`check` and the fuzzer run what a call would: faults planted in the specialiser, or tied to an order, are found."""

import inspect
import math
import textwrap

import numpy as np
import pytest

import reducegen
from fuzz.programs import generate
from fuzz.trials import attempt
from reducegen.check import variations
from reducegen.passes import assumptions
from reducegen.passes.specialisation import _Specialiser
from reducegen.passes.wide_scopes import _Expansion
from reducegen.targets import TARGETS
from support import cli

VECTORS = """kernel k(x: f32[rows, n], y: out f32[rows, n]) grid(ceil_div(n, 128), rows) block(32) {
    let (row, at) = (block_id.y, 4 * global_id.x);
    y.store(row, at, x.load<4>(row, at) + x.load<4>(row, at + 2) + f32(at & 4));
}"""
FAULTS = {
    "every address is aligned": (assumptions.assumptions_for, "address % VECTOR_BYTES == 0", "address >= 0"),
    "half an alignment will do": (assumptions.assumptions_for, "address % VECTOR_BYTES", "address % 8"),
    "no array has strides": (assumptions.is_row_major, "return 0 in placement.shape", "return True"),
    "a size has a zero too many": (assumptions.size_class, "math.gcd(size,", "2 * math.gcd(size,"),
    "a fixed size is one short": (_Specialiser._size, "Const(I64, size)", "Const(I64, size - 1)"),
    "a mask claims a zero too many": (_Specialiser._size, "Const(I64, mask)", "Const(I64, 2 * mask)"),
    "strides are in reverse": (_Specialiser._placed, "for stride in added", "for stride in added[::-1]"),
    "a sum keeps the most zeros": (_Specialiser._compute, "min(self._zeros(first)", "max(self._zeros(first)"),
    "a test of bits folds too soon": (_Specialiser._compute, "bit_length() <=", "bit_length() - 1 <="),
    "strides keep vectors whole": (_Specialiser._is_aligned, "and not array.strides", ""),
    "rows start aligned": (_Specialiser._is_aligned, "[indices[-1], array.shape[-1]]", "indices[-1:]"),
    "the start's address is ignored": (_Specialiser._is_aligned, "return starts_aligned and", "return"),
}
RARELY_MET = ("a mask claims a zero too many", "strides keep vectors whole")  # the fuzzer needs a hundred kernels


def plant(monkeypatch, function, right, wrong):
    """Edits the function's own text. The class around it gives `super()` its cell."""
    text = textwrap.dedent(inspect.getsource(function))
    assert right in text
    scope = dict(function.__globals__)
    exec("class Holder:\n" + textwrap.indent(text.replace(right, wrong), "    "), scope)
    monkeypatch.setattr(function, "__code__", vars(scope["Holder"])[function.__name__].__code__)


@pytest.fixture
def check(tmp_path, monkeypatch):
    def run(source, *arguments, device="cpu"):
        (tmp_path / "k.rk").write_text(source)
        return cli("check", tmp_path / "k.rk", "--arch", "sm_80", "--device", device, *arguments)

    monkeypatch.setattr("reducegen.cli.check._ELEMENTS", 1024)
    return run


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_check_tries_each_class_of_size(check, device):
    result = check(VECTORS, "rows=5", device=device)
    lines = result.out.splitlines()[1:]
    assert (result.status, result.err) == (0, "")
    assert all("rows=5" in line and ": ok" in line for line in lines)
    sizes = [int(line.partition(" n=")[2].partition(",")[0]) for line in lines]
    assert {math.gcd(size, 16) for size in sizes if size.bit_count() > 1} == {1, 2, 4, 8, 16}


@pytest.mark.parametrize("fault", FAULTS)
def test_check_finds_a_fault_in_the_specialiser(check, monkeypatch, fault):
    plant(monkeypatch, *FAULTS[fault])
    result = check(VECTORS)
    assert result.status == 1
    assert "(where `rows` is " in result.err


@pytest.fixture(scope="module")
def trials():
    """The shortest first, since they are the quickest."""
    made = (generate(seed, "cpu", [TARGETS["sm_80"]]).trial() for seed in range(300))
    return sorted(made, key=lambda trial: len(trial.source))


@pytest.mark.parametrize("fault", [fault for fault in FAULTS if fault not in RARELY_MET])
def test_the_fuzzer_finds_a_fault_in_the_specialiser(trials, monkeypatch, fault):
    assert is_found((trial for trial in trials if ".load<" in trial.source), FAULTS[fault], monkeypatch)


def is_found(trials, fault, monkeypatch):
    """Whether a trial fails with the fault, and passes without it."""
    monkeypatch.setattr("fuzz.trials._emit", lambda *_: None)
    with monkeypatch.context() as patches:
        plant(patches, *fault)
        found = next(trial for trial in trials if attempt(trial).is_finding)
    return not attempt(found).is_finding


def test_a_fault_that_needs_another_order_of_blocks_is_found(check, trials, monkeypatch):
    source = "kernel k(x: i32[n], y: out i32[1]) grid(n / 32) block(32) { y[0] = grid.reduce_add(x[global_id.x]); }"
    highest_block_is_last = (_Expansion._grid, "b.eq(b.convert(ticket, I64),", "b.eq(own,")
    assert is_found((trial for trial in trials if "grid.reduce" in trial.source), highest_block_is_last, monkeypatch)
    assert check(source, "n=256").status == 0
    plant(monkeypatch, *highest_block_is_last)
    assert reducegen.compile(source, "sm_80", device="cpu").k(np.ones(256, "i4")).item() == 256
    assert "block order" in check(source, "n=256").err


@pytest.mark.parametrize(
    "grid, reason",
    [
        ("n / 32", "at these sizes it does not write all of `y`"),
        ("ceil_div(n, 32)", "it does not take these sizes: out of bounds"),
    ],
)
def test_a_kernel_need_not_take_sizes_that_were_not_asked_for(check, grid, reason):
    source = f"kernel k(y: out i64[n]) grid({grid}) block(32) {{ y[global_id.x] = n; }}"
    result = check(source)
    assert result.status == 0
    assert f"skipped, since {reason}" in result.out
    assert check(source, "n=33").status == 1


def test_a_given_array_settles_the_dimensions_of_its_shape(check, tmp_path):
    np.save(tmp_path / "off.npy", np.arange(8, dtype="i4"))
    source = "kernel k(off: i32[m + 1], y: out i32[m]) grid(m) block(1) { y[block_id.x] = off[block_id.x + 1]; }"
    assert check(source, f"off={tmp_path / 'off.npy'}").out.splitlines()[1:] == [
        "k m=7, given inputs: ok, 7 elements match"
    ]


@pytest.mark.parametrize("dtype", ["?", "f2", "i8"])
def test_a_layout_keeps_the_values(dtype):
    random = np.random.default_rng(0)
    for shape in [(0, 3), (1,), (7,), (3, 5), (2, 1, 4)] * 20:
        data = random.integers(0, 9, shape).astype(dtype)
        copy = variations.any_layout(random, data)
        assert (copy.dtype, copy.tolist()) == (data.dtype, data.tolist())
