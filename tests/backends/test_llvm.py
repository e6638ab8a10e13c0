"""What the LLVM back ends share. A kernel of one thread needs nothing of a GPU, so its LLVM IR can run on the host."""

import ctypes
import random
import re

import llvmlite.binding as llvm
import numpy as np
import pytest

import control_flow
import reducegen
from reducegen import pipeline
from reducegen.ir.ops import Assumptions
from reducegen.module import open_unit
from vendors import emitted


def on_the_host(source, assumptions=None):
    """The kernel `k`, as a function of arrays and then of 64-bit words, in the order of its launch."""
    (compiled,) = open_unit(source, "sm_80", "cpu").kernels()
    text = pipeline.emit("llvm", [pipeline.specialise(compiled, assumptions or Assumptions())])
    text = re.sub(r'call i32 asm "mov.b32 \$0, \$1;", "=r,r"\((.*?)\).*', r"freeze \1", text)
    assert not re.search(r" asm |@llvm\.nvvm", text), "LLVM would end the process"
    module = llvm.parse_assembly(re.sub(r"target triple.*|ptx_kernel| addrspace\(1\)", "", text))
    module.verify()
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    engine = llvm.create_mcjit_compiler(module, llvm.Target.from_default_triple().create_target_machine(opt=0))

    def run(*arguments):
        words = [each.ctypes.data if isinstance(each, np.ndarray) else each for each in arguments]
        ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * len(words))(engine.get_function_address("k"))(*words)

    return run


@pytest.mark.parametrize("is_strided", [False, True])
@pytest.mark.parametrize("type", ["i32", "u32", "i64"])
def test_an_address_that_is_split_into_terms_is_that_of_the_element(type, is_strided):
    choose = random.Random(type)
    forms = ["{}", "{} + 1", "2 + {}", "{} - 2", "{} + 1 + 1", "{} + round", "5 - {}"]
    forms += ["{} + -1"] * (type != "u32")
    places = [", ".join(choose.choice(forms).format(name) for name in "abc") for _ in range(40)]
    reads = " ".join(f"y[{at}] += x[{place}];" for at, place in enumerate(places))
    source = f"""kernel k(x: i64[l, m, n], y: inout i64[40], a: {type}, b: {type}, c: {type}, rounds: {type})
        grid(1) block(1) {{ for round in range(rounds) {{ {reads} }} }}"""
    x, y = np.arange(14 * 8 * 27).reshape(14, 8, 27) ** 2, np.zeros(40, "i8")
    x = x[::2, ::-1, ::3] if is_strided else x
    strides = [stride // 8 for stride in x.strides] * is_strided
    on_the_host(source, Assumptions(strided=("x",) * is_strided))(x, y, 2, 3, 4, 2, *x.shape, *strides)
    names = {"a": 2, "b": 3, "c": 4}
    assert y.tolist() == [sum(x[eval(place, {**names, "round": r})] for r in range(2)) for place in places]


@pytest.mark.parametrize(
    ("type", "index", "start", "row"),
    [("u32", "a + 3", 2**32 - 2, 1), ("i32", "a + -2147483647", -(2**31), 1), ("i32", "a + 3", -2, 1)],
)
def test_an_index_may_wrap_or_start_outside_its_array(type, index, start, row):
    x, y = np.arange(6).reshape(3, 2), np.zeros(1, "i8")
    source = f"kernel k(x: i64[m, n], y: out i64[1], a: {type}) grid(1) block(1) {{ y[0] = x[{index}, 1]; }}"
    on_the_host(source)(x, y, start, *x.shape)
    assert y[0] == x[row, 1]


@pytest.mark.parametrize("seed", range(12))
def test_a_value_is_reused_only_where_it_was_computed(seed):
    body, expected = control_flow.generate(seed)
    run = on_the_host(f"kernel k(y: inout u32[16], i: i64) grid(1) block(1) {{ {body} }}")
    given = np.random.default_rng(seed).integers(2**32, size=16, dtype="u4")
    y = given.copy()
    for i in range(len(y)):
        run(y, i)
    assert y.tolist() == [expected(int(each)) for each in given]


def test_neighbouring_rows_share_the_product_with_their_length():
    reads = " + ".join(f"x[r + {row}, c]" for row in range(8))
    source = f"""kernel k(x: f32[m, 33], y: out f32[n]) grid(1) block(32, 8) {{
        let (r, c) = (thread_id.y, thread_id.x); y[32 * r + c] = {reads}; }}"""
    loads = re.findall(r"ld\.global\S*\s+%\w+, \[(%\w+)\+?(\d*)\]", reducegen.compile(source, "sm_80").ptx)
    assert [(base, int(offset or 0)) for base, offset in loads] == [(loads[0][0], 132 * row) for row in range(8)]


def unrolled(statement, count):
    body = "\n".join(statement.replace("K", str(at)) for at in range(count))
    return f"""kernel k(x: f32[n], y: inout f32[n], p: i32, b: f32) grid(1) block(128) {{
        let t = i64(thread_id.x); var a = b; {body} y[t] = a; }}"""


def test_hundreds_of_accesses_are_still_optimised_as_a_whole():
    """One register holds every address, and a load is shared with its twin 300 accesses later."""
    source = unrolled("a = fma(a, x[t + 128 * (K % 300)], b);", 600)
    bases = re.findall(r"ld\.global\.nc\S*\s+%\w+, \[(%\w+)", reducegen.compile(source, "sm_80").ptx)
    assert (len(bases), len(set(bases))) == (300, 1)


@pytest.mark.parametrize("arch", ["sm_80", "gfx942"])
def test_llvm_compares_a_bounded_number_of_accesses(arch):
    """That keeps its time linear, which `benchmarks/scaling.py` measures."""
    text = emitted(reducegen.compile(unrolled("y[t + K * p] += a;", 200), arch), "llvm")
    windows = [len(re.findall(r"= load |  store ", part)) for part in text.split('asm sideeffect "", "~{memory}"')]
    assert (sum(windows), max(windows)) == (401, 128)
