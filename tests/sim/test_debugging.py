"""What the CPU executor reports: races, unwritten memory, division by zero, `print`, and an interrupted loop."""

import random
import signal
import subprocess
import sys
import time

import numpy as np
import pytest

import reducegen
from reducegen import CompileError, LaunchError
from reducegen.ir.ops import Const
from reducegen.ir.types import I32
from reducegen.passes.lower import _Emitter
from reducegen.pipeline import emit
from support import ROOT, cli


@pytest.fixture(params=["reference", "cpu"])
def device(request):
    return request.param


def run(body, device="cpu", blocks=2, threads=64, access="inout", arch="sm_80"):
    """The body starts on line 3."""
    source = f"""kernel k(y: {access} i32[n]) grid({blocks}) block({threads}) {{
        shared s: i32[{threads}]; let t = thread_id.x; let i = global_id.x;
        {body}
    }}"""
    y = np.zeros(blocks * threads, np.int32)
    reducegen.compile(source, arch, device=device).k(y=y)
    return y


def fault(body, *arguments, **options):
    with pytest.raises(LaunchError) as caught:
        run(body, *arguments, **options)
    return caught.value


def test_a_race_names_both_lines_and_both_threads(device):
    error = fault("s[t] = t;\n y[i] = s[63 - t];", device)
    assert error.message == (
        "race: block 0, thread 0 (warp 0, lane 0) reads s[63], which block 0, thread 63 (warp 1, lane 31) writes too"
    )
    assert (error.span.line, [span.line for _, span in error.notes]) == (4, [3])
    assert "block.barrier()" in error.hint


RACES = {
    "write after read": "s[t] = t; block.barrier(); y[i] = s[63 - t]; s[t] = 0;",
    "two values in one statement": "s[t / 2] = t;",
    "two values in two statements": "if t == 0 { s[0] = 1; } if t == 40 { s[0] = 2; }",
    "inside a subgroup": "s[t] = t; y[i] = s[t ^ 1];",
    "next round": "for k in range(2) { s[t] = t + k; block.barrier(); y[i] += s[63 - t]; }",
    "a collective is no barrier": "s[t] = t; let sum = block.reduce_all_add(t); y[i] = s[63 - t] + sum;",
    "a barrier in another block": "s[t] = t; if block_id.x == 0 { block.barrier(); } y[i] = s[63 - t];",
    "an update by every thread": "y[0] += 1;",
    "an update by each block": "if t == 0 { y[0] += 1; }",
    "across blocks, despite a barrier": "y[i] = t; block.barrier(); s[t] = y[127 - i];",
    "the last reader writes": "s[t] = y[0]; if i == 127 { y[0] = 1; }",
    "a reader in another block, long ago": "s[t] = y[0]; block.barrier(); if i == 127 { y[0] += 1; }",
    "atomics on memory being cleared": "s[t] = 0; atomic_add(s[t / 2], 1);",
    "a histogram read too soon": "s[t] = 0; block.barrier(); atomic_add(s[t / 2], 1); y[i] = s[t];",
    "a store among atomics": "atomic_add(y[0], 1); if i == 5 { y[0] = 0; }",
    "overlapping runs": "y.store(i * 4, [t, t, t, t]); y.store(i * 4 + 4, [t, t, t, t]);",
    "another's write, after a grid reduction": "y[i] = t; let sum = grid.reduce_add(t); y[64] = y[1] + sum;",
}


@pytest.mark.parametrize("body", RACES.values(), ids=RACES)
def test_races_are_reported(body, device):
    assert fault(body, device).message.startswith("race: block ")


CORRECT = {
    "a barrier": ("s[t] = t; block.barrier(); y[i] = s[63 - t];", 63),
    "two barriers a round": (
        "for k in range(3) { s[t] = t; block.barrier(); y[i] += s[63 - t]; block.barrier(); }",
        189,
    ),
    "global memory inside a block": ("y[i] = t; block.barrier(); let v = y[i ^ 1]; block.barrier(); y[i] = v;", 1),
    "its own element": ("s[t] = 2; s[t] += 1; y[i] = s[t]; y[i] *= 2;", 6),
    "the same value": ("if t > 9 { y[0] = 7; } if t == 3 { y[0] = 7; }", 7),
    "atomics": ("atomic_add(y[0], 1); atomic_max(y[0], 0);", 128),
    "a look before an atomic": ("if y[0] < t { atomic_max(y[0], t); }", 63),
    "a compare-and-swap loop": (
        "while true { let old = y[0]; if atomic_cas(y[0], old, old + 2) == old { break; } }",
        256,
    ),
    "slots from a counter": ("if t < 9 { y[atomic_add(y[0], 1) + 1] = t; }", 18),
    "a total in place of what all have read": ("let sum = grid.reduce_add(y[0] + 1); y[0] = sum;", 128),
    "collectives in a loop": ("for k in range(4) { y[i] += block.reduce_all_add(k) + block.inclusive_add(1); }", 388),
}


@pytest.mark.parametrize(("body", "first"), CORRECT.values(), ids=CORRECT)
def test_correct_kernels_raise_no_alarm(body, first, device):
    assert run(body, device)[0] == first


def test_a_race_between_blocks_that_do_not_run_together():
    error = fault("if i == 0 || i == n - 1 { y[5] = t; }", blocks=100, threads=1024)
    assert "block 99, thread 1023" in error.message
    assert "block 0, thread 0 " in error.message


def test_verdicts_match_a_comparison_of_every_pair_of_accesses():
    choose, verdicts = random.Random(0), []
    for _ in range(120):
        lines, accesses, barriers = [], [], 0
        for step in range(choose.randint(2, 5)):
            threads, element = choose.sample(range(4), choose.choice([1, 1, 1, 2])), choose.randrange(2)
            writes = choose.random() < 0.4
            action = f"y[{element}] = {step + 1} * 10 + i32(i);" if writes else f"s[t] = y[{element}];"
            lines.append(f"if {' || '.join(f'i == {thread}' for thread in threads)} {{ {action} }}")
            accesses += [(thread, element, writes, barriers) for thread in threads]
            if choose.random() < 0.6:
                lines.append("block.barrier();")
                barriers += 1
        races = any(
            a[0] != b[0] and a[1] == b[1] and (a[2] or b[2]) and (a[0] // 2 != b[0] // 2 or a[3] == b[3])
            for a in accesses
            for b in accesses
        )
        verdicts.append(races)
        if races:
            assert fault("\n".join(lines), threads=2).message.startswith("race"), lines
        else:
            run("\n".join(lines), threads=2)
    assert 20 < sum(verdicts) < 100


def test_a_recipe_that_reuses_its_scratch_too_soon_is_caught(monkeypatch):
    scratch = _Emitter._scratch
    monkeypatch.setattr(_Emitter, "_scratch", lambda *given: (scratch(*given)[0], Const(I32, 0)))
    error = fault("for k in range(2) { y[i] += block.reduce_all_add(t + k); }")
    assert error.message.startswith("race")
    assert error.hint == "this is a fault in reducegen"


@pytest.mark.parametrize(
    ("body", "access", "expected"),
    [
        ("if t < 40 { s[t] = t; } block.barrier(); y[i] = s[t];", "inout", "thread 40 (warp 1, lane 8) reads s[40]"),
        ("if block_id.x == 0 { s[t] = t; } y[i] = s[t];", "inout", "block 1, thread 0 (warp 0, lane 0) reads s[0]"),
        ("atomic_add(s[3], 1);", "inout", "updates s[3]"),
        ("if t != 7 { y[i] = 1; } y[i] += 1;", "out", "thread 7 (warp 0, lane 7) reads y[7]"),
    ],
)
def test_a_read_of_unwritten_memory_is_reported(body, access, expected, device):
    error = fault(body, device, access=access)
    assert error.message.endswith(f"{expected}, which nothing has written")
    assert error.span.line == 3


def test_division_by_zero_names_the_thread(device):
    error = fault("y[i] = 100 / (t - 33);", device)
    assert (error.message, error.span.line) == ("block 0, thread 33 (warp 1, lane 1) divides an integer by zero", 3)


def test_a_million_threads_raise_no_alarm():
    y = run("s[t] = t; block.barrier(); y[i] += block.reduce_all_add(s[255 - t]);", blocks=4096, threads=256)
    assert (y == 255 * 128).all()


def test_print_gives_a_line_for_each_thread(device, capsys):
    body = """let sum = subgroup.reduce_add(t + 1);
        if t < 2 { print("sum", sum, (t == 1, [f32(t) / 10, -inf]), "σ"); }
        if i == 3 { print(); print(bf16(1.5), u64(-1)); }"""  # noqa: RUF001
    run(body, device, blocks=1, threads=4)
    assert capsys.readouterr().out.splitlines() == [
        "block 0, thread 0: sum 10 (false, [0.0, -inf]) σ",  # noqa: RUF001
        "block 0, thread 1: sum ? (true, [0.1, -inf]) σ",  # noqa: RUF001
        "block 0, thread 3:",
        "block 0, thread 3: 1.5 18446744073709551615",
    ]


def test_prints_keep_their_order_around_fused_reductions(capsys):
    run('print(block.reduce_all_add(1)); print("between"); print(block.reduce_all_add(2));', blocks=1, threads=1)
    assert [line.split(": ")[1] for line in capsys.readouterr().out.splitlines()] == ["1", "between", "2"]


@pytest.mark.parametrize("arch", ["sm_80", "gfx942", "vulkan-32"])
def test_print_leaves_nothing_in_a_gpus_code(arch):
    def code(line):
        source = f"kernel k(y: inout i32[64]) grid(1) block(64) {{ y[thread_id.x] = 1; {line} }}"
        return emit(None, reducegen.compile(source, arch, device="cpu")._unit.kernels())

    assert code('print("label", 5);') == code("")


@pytest.mark.gpu
def test_run_says_that_a_gpu_does_not_print(tmp_path):
    (tmp_path / "k.rk").write_text("kernel k(y: out i32[1]) grid(1) block(1) { print(1); y[0] = 2; }")
    result = cli("run", tmp_path / "k.rk", "--device", "cuda")
    assert (result.status, result.out) == (0, "y = [2]\n")
    assert "use `--device cpu`" in result.err


@pytest.mark.parametrize(
    ("body", "message"), [('let a = f32("1");', "only `print` and `assert` take"), ("print(y);", "found the array `y`")]
)
def test_misused_print_is_refused(body, message):
    with pytest.raises(CompileError, match=message):
        run(body)


def test_an_endless_loop_can_be_interrupted(tmp_path):
    (tmp_path / "spin.rk").write_text(
        "kernel k(y: out i32[1]) grid(1) block(8) {\n var k = 0;\n while thread_id.x == 5 && k >= 0 {\n"
        ' if k == 0 { print("spinning"); }\n k = 1; }\n y[0] = 1; }'
    )
    # A background job inherits "ignore" for SIGINT.
    start = "import runpy, signal; signal.signal(signal.SIGINT, signal.default_int_handler); "
    start += "runpy.run_module('reducegen', run_name='__main__')"
    command = [sys.executable, "-u", "-c", start, "run", tmp_path / "spin.rk", f"y={tmp_path}/y.npy"]
    with subprocess.Popen(
        [*command, "--device", "cpu"],
        cwd=ROOT,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    ) as process:
        assert process.stdout.readline() == "block 0, thread 5: spinning\n"
        time.sleep(0.05)
        process.send_signal(signal.SIGINT)
        errors = process.communicate(timeout=20)[1]
    assert process.returncode == 130
    assert errors.startswith("reducegen: interrupted\n")
    assert "spin.rk:3:8: note: block 0, thread 5 (warp 0, lane 5) is in round" in errors
    assert not (tmp_path / "y.npy").exists()
