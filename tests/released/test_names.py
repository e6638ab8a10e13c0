"""A word that was free in the first release stays usable as a name, whatever the language and the library gain."""

import numpy as np
import pytest

KEYWORDS = """export assert static_assert where thread threads fence acquire release relaxed acq_rel seq_cst order scope
system device volatile coherent pub extern inline struct enum type match loop do as mut ref use mod unroll yield
switch case default with is not and or None self out inout grid block cluster shared_memory uniform warp lane"""
FUNCTIONS = """arange iota reshape fuse match_any match_all atomic_load atomic_store atomic_sub atomic_inc wait sleep
select sum prod mean any all dot zeros full concat slice reverse sort scan reduce tree sigmoid sinh cosh atan atan2
sign signbit ldexp frexp nextafter mul_hi rotate_left reverse_bits byte_swap assume broadcast elect cumsum hypot fmod"""
TYPES = "f8 fp8 e4m3 e5m2 f8e4m3 f8e5m2 f8_e4m3 f8_e5m2 tf32 i4 u4 i128 u128 c64 c128 complex usize"
MEMBERS = "spirv asm amdgpu hsaco cubin sass ir code cuda numba header specialise kernels source arch target check"
WORDS = list(dict.fromkeys(f"{KEYWORDS} {FUNCTIONS} {TYPES} {MEMBERS}".split()))

# What stands before the kernel, and what stands in it. Each stores `at + 1` in `y[at]`.
ROLES = {
    "variable": ("", "var {w} = {at}; {w} += 1; y[{at}] = {w};"),
    "tuple": ("", "var {w} = ({at}, 0); {w}.1 = 1; y[{at}] = {w}.0 + {w}.1;"),
    "shared array": ("", "shared {w}: i32[1]; {w}[0] = {at} + 1; y[{at}] = {w}[0];"),
    "counter": ("", "for {w} in range({at}, {at} + 1) {{ y[{w}] = {w} + 1; }}"),
    "constant": ("const {w} = {at};", "y[{w}] = {w} + 1;"),
    "function": ("fn {w}(y: out i32[n], at: i32) {{ y[at] = at + 1; }}", "{w}(y, {at});"),
    "parameter": ("fn f{at}_({w}: i32) -> i32 {{ return {w} + 1; }}", "y[{at}] = f{at}_({at});"),
    "type parameter": ("fn f{at}_<{w}>() -> {w} {{ return {w}(1); }}", "y[{at}] = {at} + f{at}_<i32>();"),
}


@pytest.mark.parametrize("role", ROLES)
def test_a_word_can_be_a(role, build):
    before, inside = ("\n".join(text.format(w=w, at=at) for at, w in enumerate(WORDS)) for text in ROLES[role])
    module = build(f"{before}\nkernel k(y: out i32[{len(WORDS)}]) grid(1) block(1) {{ {inside} }}")
    assert module.k().tolist() == list(range(1, len(WORDS) + 1))


def test_a_word_can_be_an_argument(build):
    words = [*WORDS, "stream"]
    body = " ".join(f"y[{at}] = {word};" for at, word in enumerate(words))
    parameters = "".join(f"{word}: i32, " for word in words)
    module = build(f"kernel k({parameters} y: out i32[{len(words)}]) grid(1) block(1) {{ {body} }}")
    assert module.k(**{word: at for at, word in enumerate(words)}).tolist() == list(range(len(words)))


def test_a_word_can_be_a_kernel(build):
    words = [*MEMBERS.split(), "export", "fence", "fuse"]
    kernels = [f"kernel {word}(y: out i32[1]) grid(1) block(1) {{ y[0] = {at}; }}" for at, word in enumerate(words)]
    module = build("\n".join(kernels))
    assert np.concatenate([getattr(module, word)() for word in words]).tolist() == list(range(len(words)))
