"""A command that passes has checked all that it was asked to."""

import json

import pytest

from support import EXAMPLES, cli, per_thread

WARP_SUM = EXAMPLES / "warp_sum.rk"
BODIES = {
    "plain": "x",
    "tree": "subgroup.reduce_all_add(x, strategy=shuffle)",
    "redux": "subgroup.reduce_all_add(x)",
    "mixed": "subgroup.reduce_all_add(x + subgroup.reduce_all_max(x, strategy=shuffle))",
}


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    source = tmp_path_factory.mktemp("gates") / "k.rk"
    kernels = {name: per_thread(f"let y = {body};", {"x": "u32"}, {"y": "u32"}) for name, body in BODIES.items()}
    source.write_text("".join(text.replace("kernel k", f"kernel {name}") for name, text in kernels.items()))
    assert cli("compile", source, "--arch", "sm_80", "-o", source.with_suffix(".ptx")).status == 0
    return {"source": source, "ptx": source.with_suffix(".ptx")}


def naming(names):
    return [word for name in names.split() for word in ("--kernel", name)]


@pytest.mark.parametrize("kind", ["source", "ptx"])
@pytest.mark.parametrize(
    "names, failing",
    [
        ("redux redux", []),
        ("tree redux", ["tree"]),
        ("redux tree", ["tree"]),
        ("plain redux", ["plain"]),
        ("mixed", ["mixed"]),
        ("", ["tree", "mixed"]),
    ],
)
def test_expect_holds_every_named_kernel_to_the_path(files, kind, names, failing):
    result = cli("prove", files[kind], "--arch", "sm_80", "--expect", "redux", "--json", *naming(names))
    assert [problem.split(":")[0] for problem in json.loads(result.out)["problems"]] == failing
    assert result.status == bool(failing)


def test_a_call_cannot_pass_on_the_redux_of_one_that_it_is_fused_with(tmp_path):
    body = "let y = block.reduce_all_add(x); let z = block.reduce_all_add(w);"
    (source := tmp_path / "k.rk").write_text(per_thread(body, {"x": "u32", "w": "f32"}, {"y": "u32", "z": "f32"}))
    report = json.loads(cli("prove", source, "--arch", "sm_80", "--expect", "redux", "--json", "--paths-only").out)
    ((site,),), (problem,) = (kernel["sites"] for kernel in report["kernels"]), report["problems"]
    assert site["call_paths"] == ["redux", "shuffle"]
    assert problem.endswith("expected the redux path, but found shuffle")


@pytest.mark.parametrize("command", ["compile", "explain", "check n=128", "bench n=128"])
def test_every_command_takes_each_kernel_that_is_named(files, command):
    name, *rest = command.split()
    result = cli(name, files["source"], *rest, "--arch", "sm_80", "--device", "cpu", *naming("mixed tree"))
    assert (result.status, "mixed" in result.out, "plain" in result.out) == (0, True, False)
    assert any(text in result.out for text in (".entry tree", "in tree,", "\ntree "))
    assert cli(name, files["source"], *rest, *naming("absent tree")).status == 1


@pytest.mark.parametrize(
    "arguments, message",
    [
        ("prove --expect shuffle --expect redux", "given as both `shuffle` and `redux`"),
        ("prove --arch sm_75 --arch sm_80", "given as both"),
        ("prove --ptx a.ptx --ptx b.ptx", "given as both"),
        ("check --device cuda --device cpu", "given as both"),
        ("check --strategy auto --strategy shuffle", "given as both"),
        ("compile -o - --output /dev/null", "given as both"),
        ("run --kernel a --kernel b", "runs one kernel"),
    ],
)
def test_no_option_is_dropped_for_a_later_one(arguments, message):
    name, *rest = arguments.split()
    result = cli(name, WARP_SUM, *rest)
    assert (result.status, result.out) == (2, "")
    assert message in result.err


def test_an_option_may_be_repeated_with_one_value():
    assert cli("explain", WARP_SUM, "--arch", "sm_80", "--arch", "sm_80").status == 0


def test_a_function_that_is_not_in_the_file_is_named(tmp_path):
    (path := tmp_path / "k.ptx").write_text(".version 8.0 .target sm_80 .extern .func f() .entry k() { call f; }")
    assert "it calls `f`, whose code is not in this file" in cli("prove", path).out
