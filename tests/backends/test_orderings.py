"""How each back end spells an order and a scope, against the vendors' documents. The executor tests their meaning."""

import itertools
import re

import pytest

import reducegen
from reducegen.backends.nvptx.ptxas import to_cubin
from reducegen.targets import find_target
from vendors import emitted, validated

FORMS = {
    "load": ("y[2] = atomic_load(x[0], {});", ["relaxed", "acquire"]),
    "store": ("atomic_store(x[0], 1, {});", ["relaxed", "release"]),
    "update": ("y[2] = atomic_exchange(x[0], 1, {});", ["relaxed", "acquire", "release", "acq_rel"]),
    "fence": ("fence({});", ["acquire", "release", "acq_rel"]),
}
ACQUIRES, RELEASES = ("acquire", "acq_rel"), ("release", "acq_rel")


def kernel(statement, type="i32", name="k", cluster=1):
    """The statement stands between a plain store and a plain load."""
    return f"""kernel {name}(x: inout {type}[4], y: out {type}[4]) grid(2) block(64) cluster({cluster}) {{
        shared s: {type}[4]; y[0] = 1; {statement} y[1] = x[3]; }}"""


def cases(scopes=("block", "grid")):
    return [(form, order, scope) for form, (_, orders) in FORMS.items() for order in orders for scope in scopes]


def spelt(arch, kind, pattern, cases, cluster=1):
    """Each case, and what the pattern finds in its code."""
    kernels = [
        kernel(FORMS[form][0].format(f"order={order}, scope={scope}"), name=f"k{at}", cluster=cluster)
        for at, (form, order, scope) in enumerate(cases)
    ]
    module = reducegen.compile("\n".join(kernels), arch, device="cpu")
    _, *bodies = re.split(r"\.entry k\d+|\nk\d+:|= OpFunction %void", emitted(module, kind))
    return module, {case: re.findall(pattern, body, re.MULTILINE) for case, body in zip(cases, bodies, strict=True)}


PTX_ACCESS = r"^\s*((?:atom|fence|membar|ld|st)\.(?!param)[\w.]+)"
PTX_SCOPES = {"block": "cta", "cluster": "cluster", "grid": "gpu"}


@pytest.mark.parametrize(("arch", "cluster"), [("sm_75", 1), ("sm_90", 1), ("sm_90", 2)])
def test_ptx_names_the_order_and_the_scope(arch, cluster):
    module, found = spelt(arch, "ptx", PTX_ACCESS, cases(PTX_SCOPES), cluster)
    for (form, order, scope), (first, own, *rest) in found.items():
        reach = "cta" if (scope, cluster) == ("cluster", 1) else PTX_SCOPES[scope]
        expected = {
            "load": f"ld.{order}.{reach}.global.b32",
            "store": f"st.{order}.{reach}.global.b32",
            "update": f"atom.{order}.{reach}.global.exch.b32".replace(".relaxed.gpu", ""),  # which is PTX's default
            "fence": f"fence.acq_rel.{reach}",
        }
        assert (first, own, rest[-2]) == ("st.global.b32", expected[form], "ld.global.b32"), (form, order, scope)
    assert to_cubin(module.ptx, find_target(arch))


def test_ptx_below_sm_70_puts_fences_around_a_volatile_access():
    _, found = spelt("sm_60", "ptx", PTX_ACCESS, cases())
    accesses = {"load": "ld.volatile.global.b32", "store": "st.volatile.global.b32", "update": "atom.global.exch.b32"}
    for (form, order, scope), (_, *rest) in found.items():
        fence = ["membar.cta" if scope == "block" else "membar.gl"]
        own = fence if form == "fence" else [*fence * (order in RELEASES), accesses[form], *fence * (order in ACQUIRES)]
        assert [each for each in rest if each != "st.global.b32"] == [*own, "ld.global.b32"], (form, order, scope)


def test_an_exact_float_add_is_ordered_by_fences():
    ptx = reducegen.compile(kernel("y[2] = atomic_add(x[0], x[1], order=acq_rel);", "f32"), "sm_90").ptx
    assert re.findall(r"fence\S*;", ptx) == ["fence.acq_rel.gpu;"] * 2
    assert "atom.global.add.f32" in ptx and "atom.relaxed.sys" not in ptx.partition("fence")[0]


def test_ptxas_takes_every_ordered_update():
    kernels = []
    for type, array in itertools.product(("i32", "u32", "i64", "u64", "f32", "f64"), "xs"):
        names = ["add", "exchange"] + ([] if type[0] == "f" else ["min", "max", "and", "or", "xor", "cas"])
        calls = (
            f"y[2] += atomic_{name}({array}[0], {'x[1], ' * (name == 'cas')}x[2], order=acq_rel);" for name in names
        )
        kernels.append(kernel("".join(calls), type, f"{array}_{type}"))
    ptx = reducegen.compile("\n".join(kernels), "sm_80").ptx
    for expected in ("gpu.global.min.s32", "gpu.global.max.u64", "cta.shared.add.f32", "cta.shared.cas.b64"):
        assert f"atom.acq_rel.{expected} " in ptx
    assert to_cubin(ptx, find_target("sm_80"))


def test_amd_writes_back_before_a_release_and_invalidates_after_an_acquire():
    """The code sequences for gfx942 in LLVM's guide to AMDGPU. A block shares its caches, and so needs neither."""
    _, found = spelt("gfx942", "asm", r"^\s*(buffer_\w+ sc1|global_atomic|global_\w+(?= .* sc[01]))", cases())
    accesses = {
        "load": ["global_load_dword"],
        "store": ["global_store_dword"],
        "update": ["global_atomic"],
        "fence": [],
    }
    for (form, order, scope), instructions in found.items():
        before = ["buffer_wbl2 sc1"] * (order in RELEASES and scope == "grid")
        after = ["buffer_inv sc1"] * (order in ACQUIRES and scope == "grid")
        assert instructions == before + accesses[form] + after, (form, order, scope)


def test_spirv_names_the_scope_and_the_semantics():
    pattern = r"(OpAtomic\w+|OpMemoryBarrier) .*?%u32_(\d+) %u32_(\d+)"
    module, found = spelt("vulkan-32", "asm", pattern, cases())
    opcodes = {
        "load": "OpAtomicLoad",
        "store": "OpAtomicStore",
        "update": "OpAtomicExchange",
        "fence": "OpMemoryBarrier",
    }
    memories = 0x40 | 0x100  # UniformMemory and WorkgroupMemory
    semantics = {"relaxed": 0, "acquire": 0x2 | memories, "release": 0x4 | memories, "acq_rel": 0x8 | memories}
    for (form, order, scope), instructions in found.items():
        assert instructions == [(opcodes[form], {"grid": "1", "block": "2"}[scope], str(semantics[order]))]
    validated(module)
