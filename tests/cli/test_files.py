"""Files, paths and names as people have them, and outputs that cannot be written."""

import gzip
import io
import os
import pickle
import re
import subprocess
import sys
from contextlib import redirect_stderr
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import reducegen
from reducegen import CompileError
from reducegen.cli.output import report
from reducegen.module import open_unit
from reducegen.pipeline import emit
from support import EXAMPLES, ROOT, cli
from vendors import ON_VULKAN, runner

ROW_SUM = (EXAMPLES / "row_sum.rk").read_text()
TWO_OUTPUTS = "kernel k(a: out i32[1], b: out i32[1]) grid(1) block(1) { a[0] = 1; b[0] = 2; }"
X = np.arange(12, dtype="f4").reshape(3, 4)
SAVED = {
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "CR": lambda text: text.replace("\n", "\r"),
    "byte-order mark": lambda text: "\ufeff" + text,
    "tabs": lambda text: text.replace("    ", "\t"),
    "no final newline": lambda text: text + "// the end",
    "other scripts": lambda text: "/* сумма 合計 مجموع 🙂 \u2028 \x85 */ " + text,
}


@pytest.fixture(autouse=True)
def in_a_folder_with_a_kernel(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("k.rk").write_text(ROW_SUM)
    Path("two.rk").write_text(TWO_OUTPUTS)
    np.save("x.npy", X)


def run(*arguments):
    return cli("run", *arguments, "--device", "cpu")


def npy(data, save=np.save):
    save(buffer := io.BytesIO(), data)
    return buffer.getvalue()


def process(*arguments, variables=(), **options):
    environment = {**os.environ, "PYTHONPATH": str(ROOT), **dict(variables)}
    command = [sys.executable, "-m", "reducegen", *arguments]
    return subprocess.run(command, env=environment, stderr=subprocess.PIPE, check=False, timeout=60, **options)


@pytest.mark.parametrize("as_file", [True, False], ids=["file", "str"])
@pytest.mark.parametrize("saved", SAVED.values(), ids=SAVED)
def test_source_however_it_was_saved(saved, as_file):
    def compiled(text):
        Path("k.rk").write_bytes(saved(text).encode())
        return reducegen.compile(Path("k.rk") if as_file else saved(text), device="cpu")

    np.testing.assert_array_equal(compiled(ROW_SUM).row_sum(X), X.sum(axis=1))
    with pytest.raises(CompileError) as raised:
        compiled(ROW_SUM.replace("acc +=", "nope +="))
    _, line, carets = str(raised.value).split("\n")[:3]
    assert (raised.value.span.line, line.index("nope")) == (5, carets.index("^^^^"))


@pytest.mark.parametrize("saved", SAVED.values(), ids=SAVED)
def test_ptx_however_it_was_saved(saved):
    Path("k.ptx").write_bytes(saved((ROOT / "tests/data/cub_warp_sum_sm80.ptx").read_text()).encode())
    assert [cli("prove", "k.ptx", "--expect", path).status for path in ("redux", "shuffle")] == [0, 1]


def test_carets_stay_under_their_word_after_wide_characters():
    with pytest.raises(CompileError) as raised:
        reducegen.compile("const A = /* 合計 e\u0301 */ nope;")
    assert str(raised.value).split("\n")[2] == "      | " + " " * len("const A = /* WWWW e */ ") + "^^^^"


@pytest.mark.parametrize(("encoding", "line"), [("utf-16", 1), ("cp1252", 12)])
def test_another_encoding_is_named(encoding, line):
    Path("k.rk").write_bytes((ROW_SUM + "// café\n").encode(encoding))
    assert f"k.rk is not UTF-8 text (line {line})" in cli("compile", "k.rk").err


@pytest.mark.parametrize("name", ["my files (2)", 'it\'s "so" $(x); `y`', "сумма 合計", "a=b\nredux.sync", "caf\udce9"])
def test_a_path_is_only_a_path(name):
    (folder := Path(name)).mkdir()
    source, x = Path("k.rk").rename(folder / f"{name}.rk"), Path("x.npy").rename(folder / f"{name}.npy")
    assert run(source, f"x={x}", f"total={folder}/out.npy").status == 0
    np.testing.assert_array_equal(np.load(folder / "out.npy"), X.sum(axis=1))
    assert cli("compile", source, "--arch", "sm_75", "-o", folder / name).status == 0
    assert (folder / name).read_text() == reducegen.compile(ROW_SUM, "sm_75").ptx


def test_an_import_is_found_beside_its_importer():
    Path("сумма 2").mkdir()
    Path("сумма 2/it's 合計.rk").write_bytes(b"\xef\xbb\xbfconst TWO = 2;\r\n")
    (source := Path("сумма 2/k.rk")).write_bytes(
        ('import "it\'s 合計.rk";' + TWO_OUTPUTS.replace("2;", "TWO;")).encode()
    )
    assert run(source).out == "a = [1]\nb = [2]\n"


def test_a_terminal_that_has_only_ascii():
    Path("k.rk").write_bytes('kernel k() grid(1) block(1) { print("合"); }'.encode())
    finished = process(
        "run", "k.rk", "--device", "cpu", variables={"PYTHONIOENCODING": "ascii"}, stdout=subprocess.PIPE
    )
    assert (finished.returncode, finished.stdout) == (0, b"block 0, thread 0: \\u5408\n")


@pytest.mark.parametrize(
    "data",
    [np.asfortranarray(X), X.astype(">f4"), np.asfortranarray(X.astype(">i8")), X.astype(ml_dtypes.bfloat16)],
    ids=["Fortran order", "big-endian", "both", "bfloat16"],
)
def test_arrays_in_any_layout(data):
    np.save("x.npy", data)
    Path("k.rk").write_text("kernel k<T>(x: inout T[m, n]) grid(m) block(1) { x[block_id.x, 1] += x[block_id.x, 2]; }")
    assert run("k.rk", "x=x.npy").status == 0
    expected = X.copy()
    expected[:, 1] += X[:, 2]
    np.testing.assert_array_equal(np.load("x.npy").view(data.dtype).astype("f4"), expected)


def test_an_array_from_a_pipe_or_from_home(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    reader, writer = os.pipe()
    with open(reader, "rb"):
        with open(writer, "wb") as pipe:
            pipe.write(npy(X))
        assert run("k.rk", f"x=/dev/fd/{reader}").out == run("k.rk", "x=~/x.npy").out == f"total = {X.sum(axis=1)}\n"


class Trap:
    def __reduce__(self):
        return os.mkdir, ("unpickled",)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (npy(X)[:-5], "expected 48 bytes got 43"),
        (npy(X)[:30], "reading array header"),
        (b"", "expected 8 bytes got 0"),
        (npy(X) + npy(X), "goes on after its first array"),
        (npy(X, np.savez), ".npz, pickled and text files are not read"),
        (b"1,2,3,4\n5,6,7,8\n", ".npz, pickled and text files are not read"),
        (pickle.dumps(Trap()), ".npz, pickled and text files are not read"),
        (npy(np.array([Trap()])), "Object arrays cannot be loaded"),
        (npy(X.astype("c8")), "dtype complex64"),
        (npy(X).replace(b"4), }" + b" " * 16, b"40000000000000000), }"), "there is no room"),
    ],
    ids=["cut", "header cut", "empty", "two", "npz", "csv", "pickle", "objects", "complex", "huge"],
)
def test_a_file_that_is_not_one_whole_array(content, cause):
    Path("x.npy").write_bytes(content)
    result = run("k.rk", "x=x.npy")
    assert (result.status, result.out) == (1, "")
    assert cause in result.err
    assert "`x`" in result.err
    assert not Path("unpickled").exists()


@pytest.mark.parametrize("arch", ["SM_86", "sm86", "8.6", "86", "compute_86", " sm_86 "])
def test_spellings_of_a_floor(arch):
    assert "\n.target sm_86\n" in cli("compile", "k.rk", "--arch", arch).out


NAMES = [
    "add",
    "ret",
    "entry",
    "reg",
    "b32",
    "tid",
    "sm_80",
    "define",
    "void",
    "llvm",
    "memcpy",
    "vprintf",
    "s0",
    "exec",
]
NAMES += ["k", "k_param_0", "_", "A7", "WARP_SZ", "function_name", "inlined_at"]
NAMED_KERNELS = "".join(
    f"kernel {name}(label: u32[32], param: out u32[32]) grid(1) block(32) {{"
    f"param[thread_id.x] = subgroup.reduce_all_add(label[thread_id.x], 2) + {at}; }}"
    for at, name in enumerate(NAMES)
)


@pytest.mark.parametrize("device", ["cpu", *ON_VULKAN, pytest.param("cuda", marks=pytest.mark.gpu)])
def test_kernels_named_like_keywords_run(device):
    on_vulkan = device.endswith("vulkan")
    module = runner(device).compile(NAMED_KERNELS) if on_vulkan else reducegen.compile(NAMED_KERNELS, device=device)
    assert [module[name](np.ones(32, "u4"))[31] for name in NAMES] == [4 + at for at in range(len(NAMES))]


@pytest.mark.parametrize("arch", ["sm_80", "gfx942", "vulkan-8"])
def test_kernels_named_like_keywords_are_proved(arch):
    proof = reducegen.compile(NAMED_KERNELS, arch, device="cpu").prove()
    assert proof.ok, proof.all_problems
    assert [kernel.name.rstrip("$") for kernel in proof.kernels] == NAMES


def test_kernels_named_like_keywords_assemble():
    assert emit("cubin", open_unit(NAMED_KERNELS, "sm_80", "cpu").kernels()).startswith(b"\x7fELF")


@pytest.mark.parametrize(
    ("second", "cause"),
    [
        ("absent/b.npy", "No such file or directory"),
        (".", "Is a directory"),
        ("absent/", "names a folder"),
        ("k.rk/.", "names a folder"),
        ("loop", "symbolic links"),
        ("/dev/full", "No space left"),
        ("./x.npy", "named for two outputs"),
        ("two.rk", "is the source file"),
        pytest.param("locked.npy", "Permission denied", marks=pytest.mark.skipif(os.geteuid() == 0, reason="as root")),
    ],
)
def test_an_output_that_cannot_be_written_leaves_every_file_whole(second, cause):
    Path("loop").symlink_to("loop")
    Path("locked.npy").touch(0o444)
    before, result = snapshot(), run("two.rk", "a=x.npy", f"b={second}")
    assert (result.status, snapshot()) == (1, before)
    assert cause in result.err


@pytest.mark.disk_cache
def test_a_disk_that_fills_part_way_leaves_the_old_output():
    resource = pytest.importorskip("resource")
    Path("k.ptx").write_text("the old one")
    assert cli("compile", "k.rk").status == 0  # fills the cache
    finished = process(
        "compile", "k.rk", "-o", "k.ptx", preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
    )
    assert (finished.returncode, finished.stderr) == (1, b"reducegen: error: cannot write k.ptx: File too large\n")
    assert Path("k.ptx").read_text() == "the old one"
    assert not list(Path().glob(".*"))


def test_a_replaced_output_keeps_its_mode_and_its_link():
    Path("x.npy").chmod(0o600)
    Path("link.npy").symlink_to("x.npy")
    assert run("two.rk", "a=link.npy").out == "b = [2]\n"
    assert (np.load("x.npy").tolist(), Path("x.npy").stat().st_mode & 0o777) == ([1], 0o600)


def test_a_reader_that_has_gone_ends_the_command_quietly():
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "wb") as pipe:
        finished = process("compile", "k.rk", stdout=pipe)
    assert (finished.returncode, finished.stderr) == (1, b"")


@pytest.mark.parametrize(
    ("is_terminal", "variables", "is_coloured"),
    [(True, {}, True), (True, {"NO_COLOR": "1"}, False), (True, {"TERM": "dumb"}, False), (False, {}, False)],
)
def test_only_a_terminal_that_wants_colour_gets_it(is_terminal, variables, is_coloured, monkeypatch):
    for name, value in {"NO_COLOR": "", "TERM": "xterm", **variables}.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(CompileError) as raised:
        reducegen.compile("const A = sqtr(2.0); // error: in a comment")
    with redirect_stderr(io.StringIO()) as stream:
        stream.isatty = lambda: is_terminal
        text = report(raised.value)
    assert re.findall(r"\x1b\[[\d;]+m(.*?)\x1b\[0m", text) == ["error:", "^^^^", "hint:"] * is_coloured
    assert re.sub(r"\x1b\[[\d;]+m", "", text) == str(raised.value)


def snapshot():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.parametrize("name", ["{}", "./sub/../{}", "soft", "hard", "folder/{}"])
@pytest.mark.parametrize(
    ("victim", "cause"), [("m.rk", "is the source file"), ("lib.rk", "imports"), ("sub/deep.rk", "imports")]
)
@pytest.mark.parametrize("command", [["compile", "m.rk", "-o", "{}"], ["run", "m.rk", "--device", "cpu", "b={}"]])
def test_no_output_replaces_the_source_or_an_import_under_any_name(command, victim, cause, name):
    Path("sub").mkdir()
    Path("sub/deep.rk").write_text("const TWO = 2;")
    Path("lib.rk").write_text('import "sub/deep.rk";')
    Path("m.rk").write_text('import "lib.rk";' + TWO_OUTPUTS)
    Path("soft").symlink_to(victim)
    Path("hard").hardlink_to(victim)
    Path("folder").symlink_to(".")
    before, result = snapshot(), cli(*(word.format(name.format(victim)) for word in command))
    assert (result.status, snapshot()) == (1, before)
    assert cause in result.err


@pytest.mark.parametrize("arguments", ["x=x.npy y=x.npy z=z.npy", "x=x.npy y=link.npy z=z.npy", "x=x.npy z=x.npy"])
def test_no_output_replaces_an_input(arguments):
    Path("k.rk").write_text("kernel k(x: f32[3, 4], y: out f32[1], z: inout f32[3, 4]) grid(1) block(1) { y[0] = 1; }")
    np.save("z.npy", X)
    Path("link.npy").symlink_to("x.npy")
    before, result = snapshot(), run("k.rk", *arguments.split())
    assert (result.status, snapshot()) == (1, before)
    assert "is the input `x`, and would be lost" in result.err


def test_a_dash_is_a_standard_stream():
    assert cli("compile", "k.rk", "-o", "-").out == cli("compile", "k.rk").out != ""
    finished = process("run", "k.rk", "x=-", "total=-", "--device", "cpu", input=npy(X), stdout=subprocess.PIPE)
    assert finished.stdout == npy(X.sum(axis=1))
    assert "standard output is named for two outputs" in run("two.rk", "a=-", "b=-").err
    assert not Path("-").exists()


def test_nothing_else_is_printed_into_an_array_on_standard_output():
    Path("two.rk").write_text(TWO_OUTPUTS.replace("a[0] = 1;", 'a[0] = 1; print("hello");'))
    finished = process("run", "two.rk", "a=-", "--device", "cpu", stdout=subprocess.PIPE)
    assert finished.stdout == npy(np.array([1], "i4"))
    assert b"hello" in finished.stderr
    assert b"b = [2]" in finished.stderr


def test_standard_output_by_another_name_is_appended_to():
    Path("log").write_text("earlier\n")
    with Path("log").open("ab") as log:
        assert process("compile", "k.rk", "--arch", "sm_80", "-o", "/dev/fd/1", stdout=log).returncode == 0
    assert Path("log").read_text() == "earlier\n" + reducegen.compile(ROW_SUM, "sm_80").ptx


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--arch sm_80 --emit cubin", "it is a cubin"),
        ("--arch sm_80 --emit sass", "it is SASS"),
        ("--arch sm_80 --emit llvm", "it is LLVM IR"),
        ("--arch gfx942", "it is AMD assembly"),
        ("--arch vulkan-32", "it is SPIR-V"),
        ("--arch vulkan-32 --emit asm", "it is SPIR-V"),
    ],
)
def test_compiled_code_of_another_kind_is_named(options, cause):
    assert cli("compile", "k.rk", *options.split(), "-o", "code").status == 0
    Path("code.ptx").symlink_to("code")
    for command in ("prove code", "prove code.ptx", "prove k.rk --ptx code", "explain code"):
        result = cli(*command.split())
        assert (result.status, cause in result.err) == (1, True), result.err


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.npy", npy(X), "a.npy is not reducegen source: it is a NumPy array"),
        ("a.ptx", gzip.compress(b".version 8.0"), "a.ptx is not PTX: it is a compressed file"),
        ("a.txt", b"// made by nvcc\n.version 8.0\n.target sm_80\n", "it is PTX"),
        ("a.cu", b"#include <cstdio>\n__global__ void k() {}", "it is CUDA C++"),
        ("a.ptx", ROW_SUM.encode(), "it is reducegen source"),
        ("a.ptx", b"// __global__ void k()\n.version 8.0\n.target sm_80\n.entry k() { ret }", "a.ptx:4:"),
    ],
    ids=["npy", "gzip", "PTX", "CUDA", "source", "bad PTX"],
)
def test_a_file_of_another_kind_is_named(name, content, cause):
    Path(name).write_bytes(content)
    result = cli("prove", name)
    assert (result.status, cause in result.err) == (1, True), result.err
