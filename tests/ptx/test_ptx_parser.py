"""The PTX parser, on real compilers' output, on each corner of the syntax, and on broken text."""

import random
import re
from pathlib import Path

import pytest

from reducegen.backends.nvptx.ptxas import to_cubin
from reducegen.errors import CompileError, Source
from reducegen.ptx import (
    Address,
    ArrayElement,
    Comment,
    Coordinates,
    Directive,
    Displaced,
    FloatBits,
    Function,
    Instruction,
    Integer,
    Label,
    Minus,
    Name,
    Negated,
    Operand,
    OperandList,
    Pair,
    PtxModule,
    Variable,
    Vector,
    parse_ptx,
)
from reducegen.targets import find_target

DATA = Path(__file__).parent.parent / "data"
REAL_FILES = ["cub_warp_sum_sm75.ptx", "cub_warp_sum_sm80.ptx", "triton_row_sum.ptx"]
HEADER = ".version 8.0 .target sm_80 .address_size 64 "
RARE_SYNTAX = r"""
.version 8.3
.target sm_90a, debug
.address_size 64
#line 3 "redux.sync.cu"
.file 1 "C:\redux.sync.add.s32 %r1, %r2, -1;\", 1700000000, 120
.pragma "nounroll";
.extern .func (.param .b32 result) vprintf(.param .b64 format, .param .b64 values);
.visible .global .align 4 .s32 table[2][3] = {{1, 2, 3}, {4, -5, 2 * 3}}, single = 7;
.global .attribute(.managed) .u64 pointer = generic(table) + 16;
.global .u8 packed[] = {0xFF(generic(table) + 4), 0xFF00(table)};
.global .samplerref sampler = {addr_mode_0 = clamp_to_border, normalized_coords = 1};
.extern .shared .align 16 .b8 dynamic[];
.const .v4 .f32 colour;
.weak .func (.reg .b32 %out) leaf(.reg .b32 %in) { mov.b32 %out, %in; ret; }
.func other_name();
.func middle() { call.uni (%r1), leaf, (1); call middle; call (r), vprintf, (a, b); }
.func unused .noreturn { trap; }
.alias other_name, middle;
.entry direct(.param .u64 .ptr.global.align 16 x) .maxntid 128, 1, 1 .pragma "nounroll"; .explicitcluster
{
    .reg.b32 %r<9>;
    .loc 1 2 3, function_name $L__info+4, inlined_at 1 7 5
    table: .branchtargets L<2>, done;
    call.uni
        other_name,
        (
        );
}
.entry indirect
{
    shape: .callprototype (.param .b32 _) _ (.param .align 8 .b8 _[16]);
    call (result), %rd1, (argument), shape;
}
.section .debug_info { $L__info: .b8 1, 2 // } redux.sync.add.s32 %r1, %r2, -1;
    .b32 .debug_abbrev+4 }
"""


def parse(text: str) -> PtxModule:
    return parse_ptx(Source("test.ptx", text))


def kernel(body: str) -> Function:
    return parse(f"{HEADER}.entry k() {{ {body}\n}}").functions[0]


def names(function: Function) -> list[str]:
    return [instruction.name for instruction in function.instructions]


@pytest.mark.parametrize(
    ("file", "target", "reduxes", "shuffles"),
    [(REAL_FILES[0], "sm_75", 0, 5), (REAL_FILES[1], "sm_80", 1, 0), (REAL_FILES[2], "sm_90a", 2, 0)],
)
def test_real_output(file: str, target: str, reduxes: int, shuffles: int) -> None:
    source = Source.read(DATA / file)
    module = parse_ptx(source)
    (function,) = module.functions
    opcodes = [instruction.opcode for instruction in function.instructions]
    assert (module.target, module.version[0], function.is_kernel) == (target, 9, True)
    assert (opcodes.count("redux"), opcodes.count("shfl")) == (reduxes, shuffles)
    lines = source.text.split("\n")
    assert all(instruction.name in lines[instruction.line - 1] for instruction in function.instructions)


@pytest.mark.parametrize("file", REAL_FILES)
@pytest.mark.parametrize(("old", "new"), [("\n", "\r\n"), (";", " /**/;"), (".loc\t", ".loc/**/")])
def test_layout_and_the_fast_paths_change_nothing(file: str, old: str, new: str) -> None:
    text = (DATA / file).read_text()
    assert parse(text.replace(old, new)).functions == parse(text).functions


def test_declarations() -> None:
    module = parse(RARE_SYNTAX)
    assert (module.version, module.target, module.target_line) == ((8, 3), "sm_90a", 3)
    assert [(each.space, each.type, each.name, each.size, each.align) for each in module.variables] == [
        ("global", "s32", "table", 24, 4),
        ("global", "s32", "single", 4, 4),
        ("global", "u64", "pointer", 8, 8),
        ("global", "u8", "packed", None, 1),
        ("global", "samplerref", "sampler", None, None),
        ("shared", "b8", "dynamic", None, 16),
        ("const", "f32", "colour", 16, 16),
    ]
    leaf, _, _, direct, _ = module.functions
    assert (leaf.is_kernel, leaf.results[0].name, leaf.parameters[0].name) == (False, "%out", "%in")
    assert direct.directives == (Directive("maxntid", (128, 1, 1)), Directive("explicitcluster", ()))
    assert direct.parameters == (Variable("param", "u64", "x", 8, 8, 20),)
    assert direct.variables == (Variable("reg", "b32", "%r", 4, 4, 22, count=9),)
    assert direct.body == (Instruction("call", ("uni",), (Name("other_name"), OperandList(())), None, 25),)


def test_reachable_follows_aliases_recursion_and_pointers() -> None:
    module = parse(RARE_SYNTAX)
    reached = {each.name: [other.name for other in module.reachable(each)] for each in module.functions}
    assert reached["leaf"] == ["leaf"]
    assert reached["direct"] == ["direct", "middle", "leaf"]
    assert reached["indirect"] == ["indirect", "leaf", "middle", "unused"]


@pytest.mark.parametrize(
    "spelling",
    [
        "redux .sync.add.s32 ",
        "redux.sync .add\t.s32 ",
        "redux/**/.sync.add.s32 ",
        "redux.sync // x\n.add.s32 ",
        "redux.sync.add.s32",
    ],
)
def test_modifiers_may_stand_apart(spelling: str) -> None:
    operands = (Name("%r1"), Name("%r2"), Integer(-1))
    expected = Instruction("redux", ("sync", "add", "s32"), operands, ("%p1", True), 1)
    assert kernel(f"@!%p1 {spelling}%r1, %r2, -1;").body == (expected,)


def test_state_spaces_are_modifiers_too() -> None:
    body = "ld .global .L2::128B.u32 %r1, [x]; st .shared::cta .u32 [x], 1; ret; .shared .u32 x;"
    assert names(kernel(body)) == ["ld.global.L2::128B.u32", "st.shared::cta.u32", "ret"]


@pytest.mark.parametrize(
    "text",
    [
        "// redux.sync.add.s32 %r1, %r2, -1;",
        "// a lone carriage return ends no comment\rredux.sync.add.s32 %r1, %r2, -1;",
        "/* \n redux.sync.add.s32 %r1, %r2, -1; */",
        '.pragma "redux.sync.add.s32 %r1, %r2, -1;";',
        "redux:",
        ".reg .b32 redux;",
    ],
)
def test_not_instructions(text: str) -> None:
    assert names(kernel(f"{text}\nret;")) == ["ret"]


def test_strings_hide_no_instructions() -> None:
    assert names(kernel(r'.pragma "a\"; ret; .pragma "/*"; exit; .pragma "*/";')) == ["ret", "exit"]


def test_opcodes_are_not_reserved() -> None:
    (function,) = parse(HEADER + ".entry redux() { shfl : bra shfl; }").functions
    assert function.name == "redux"
    assert function.body == (Label("shfl", 1), Instruction("bra", (), (Name("shfl"),), None, 1))


@pytest.mark.parametrize(
    ("text", "operand"),
    [
        ("%tid.x", Name("%tid.x")),
        ("%tid .x", Name("%tid.x")),
        ("0xffffffff", Integer(2**32 - 1)),
        ("0xffffffffffffffff", Integer(2**64 - 1)),
        ("010 + 0b11 + 1U", Integer(12)),
        ("1 + 2 * 3 << 1 | WARP_SZ", Integer(46)),
        ("10 - 3 - 2", Integer(5)),
        ("-7 / 2", Integer(-3)),
        ("-7 % 3", Integer(0)),
        ("-1 < 1U", Integer(0)),
        ("~0 >> 60", Integer(15)),
        ("(.s64)~0 >> 60", Integer(-1)),
        ("1 ? 2 : 0 ? 3 : 4", Integer(2)),
        ("0f7FC00001", FloatBits(0x7FC00001, 32)),
        ("-0d3FF0000000000000", FloatBits(0xBFF0000000000000, 64)),
        (".5 * 2e0", FloatBits(0x3FF0000000000000, 64)),
        ("[%rd1+-4]", Address("%rd1", -4)),
        ("[ x + 4 * 2 ]", Address("x", 8)),
        ("[%rd1].unified", Address("%rd1", 0)),
        ("[16]", Address(None, 16)),
        ("x+4", Displaced("x", 4)),
        ("x[%r1+1]", ArrayElement("x", "%r1", 1)),
        ("!%p1", Negated("%p1")),
        ("-%r1", Minus("%r1")),
        ("{_, 0}", Vector((Name("_"), Integer(0)))),
        ("%r1|%p1", Pair(Name("%r1"), Name("%p1"))),
        ("{a} | p", Pair(Vector((Name("a"),)), Name("p"))),
        ("[t, s, {x}]", Coordinates("t", (Name("s"), Vector((Name("x"),))))),
        ("(a, 1)", OperandList((Name("a"), Integer(1)))),
    ],
)
def test_operands(text: str, operand: Operand) -> None:
    for ending in (";", " ;"):  # The space rules out the fast path.
        assert kernel(f"op.b32 {text}{ending}").instructions[0].operands == (operand,)


def test_marks_follow_what_they_trail() -> None:
    text = (
        f"{HEADER} // reducegen outside\n.entry k() {{ // reducegen first\n"
        "{ a; b; } // reducegen site 3 in 0 \r\n c; // not reducegen\n"
        "/* // reducegen hidden */ d; } // reducegen after"
    )
    body = parse(text).functions[0].body
    assert [each.text if isinstance(each, Comment) else each.name for each in body] == [
        "reducegen first",
        "a",
        "b",
        "reducegen site 3 in 0",
        "c",
        "d",
    ]
    assert body[3] == Comment("reducegen site 3 in 0", 3)


def test_flattening_keeps_hidden_names_apart() -> None:
    function = kernel(
        """.reg .b32 %r<9>;
        { use %r1; .reg .b32 %r<2>, t; use %r1, %r2, t, [%r0+4]; again: bra again; }
        { .reg .b32 t; bra again; again: }
        use %r1;"""
    )
    assert [variable.name for variable in function.variables] == ["%r", "scope1:%r", "t", "t"]
    assert [each.name for each in function.body if isinstance(each, Label)] == ["again", "scope2:again"]
    assert [instruction.operands for instruction in function.instructions] == [
        (Name("%r1"),),
        (Name("scope1:%r1"), Name("%r2"), Name("t"), Address("scope1:%r0", 4)),
        (Name("again"),),
        (Name("scope2:again"),),
        (Name("%r1"),),
    ]


@pytest.mark.parametrize(
    ("text", "cause", "line"),
    [
        ("", "the file is empty", 1),
        ("\nint main() {}", "not a PTX module", 2),
        (".target sm_80", "starts with `.version`", 1),
        (".version 8.0\n.entry k() {}", "`.target` must follow", 2),
        (".version 8.0\n.target gfx942", "names no architecture", 2),
        (".version 8e0 .target sm_80", "looks like `8.0`", 1),
        (HEADER + ".entry k() {\nret;\n\n", "truncated", 2),
        (HEADER + "\n/* open", "comment is never closed", 2),
        (HEADER + '\n.file 1 "open', "string is never closed", 2),
        (HEADER + "\n.section .debug_info { .b8 1", "section is never closed", 2),
        (HEADER + "\n.global x;", "unexpected `x`", 2),
        (HEADER + "\n.global .align 4 x;", "has no type", 2),
        (HEADER + ".entry k() {}\n.entry k() {}", "defined twice", 2),
        (HEADER + ".entry k() { mov.b32 a, b\nret; }", "`;` may be missing", 2),
        (HEADER + ".entry k() {\nredux. sync.add.s32 a, b, -1; }", "unexpected character '.'", 2),
        (HEADER + "\n.global .u32 x = 1 / 0;", "divides by zero", 2),
        (HEADER + "\n.global .u32 x = 09;", "octal", 2),
        (HEADER + "\n.global .u32 x = 1.0 * 2;", "cannot mix", 2),
        pytest.param(HEADER + "\n.global .u32 x = " + "9" * 5000 + ";", "64 bits", 2, id="long number"),
        pytest.param(HEADER + ".entry k()\n" + "{" * 100_000, "nested more than", 2, id="deep scopes"),
        pytest.param(HEADER + "\n.global .u32 x = " + "(" * 100_000, "nested more than", 2, id="deep brackets"),
    ],
)
def test_errors(text: str, cause: str, line: int) -> None:
    with pytest.raises(CompileError, match=re.escape(cause)) as caught:
        parse(text)
    assert caught.value.span is not None
    assert caught.value.span.line == line


def test_deep_but_legal_text() -> None:
    assert names(kernel("{" * 250 + "ret;" + "}" * 250)) == ["ret"]
    assert kernel("op " + "- " * 5001 + "1;").instructions[0].operands == (Integer(-1),)


def test_mutated_text_parses_or_is_a_compile_error() -> None:
    generator = random.Random(1)
    texts = [RARE_SYNTAX, RARE_SYNTAX, (DATA / REAL_FILES[2]).read_text()]
    seeds = [re.findall(r"\w+|\s+|.", text) for text in texts]
    extras = [*'{}()[];:,.|!@"-+/%<>?~#=\\\0\u0663', "/*", "//", "1.5", "0f3F800000", "1e999", "9" * 30, "<<", "0"]
    parsed = 0
    for _ in range(600):
        words = list(generator.choice(seeds))
        for _ in range(generator.randint(1, 2)):
            at = generator.randrange(len(words))
            words[at : at + generator.randint(0, 2)] = [generator.choice(generator.choice([words, extras, [""]]))]
        text = "".join(words[: generator.randrange(len(words))] if generator.random() < 0.1 else words)
        try:
            module = parse(text)
        except CompileError as error:
            assert error.span is not None
            assert 1 <= error.span.line <= text.count("\n") + 1
            assert "^" in str(error)
        else:
            parsed += 1
            assert all(module.reachable(function)[0] is function for function in module.functions)
    assert 0 < parsed < 600


@pytest.mark.parametrize(
    "text",
    [
        ".extern .func (.param .b32 r) vprintf(.param .b64 a, .param .b64 b)\n.entry k() { ret; }",
        ".extern .func f\n.extern .func g() .noreturn\n.global .u32 x;\n.visible .entry k() { ret; }",
        '.extern .func f()\n.file 1 "a.cu"\n.entry k() { ret; }\n.extern .func g()',
        ".func f()\n.entry k() { call f; ret; }\n.func f() { ret; }",
        ".entry k() { .extern .func f();\nret; }",
    ],
)
def test_prototypes_that_ptxas_takes(text: str) -> None:
    text = ".version 8.0\n.target sm_80\n" + text
    assert to_cubin(text, find_target("sm_80"))
    assert names(parse(text).functions[0])[-1] == "ret"


def test_a_kernel_that_is_cut_off_after_its_heading_is_no_prototype() -> None:
    with pytest.raises(CompileError, match="truncated"):
        parse(HEADER + ".entry k()")
