"""What differs between NVIDIA's targets: shared memory past 48 KiB, and the member masks of a partial warp."""

import re

import numpy as np
import pytest

import reducegen
from reducegen import CompileError
from reducegen.backends.nvptx.ptxas import to_cubin
from reducegen.targets import find_target
from support import per_thread


def through_shared_memory(words):
    """Two arrays, of which the first needs padding, beside a collective's scratch."""
    return f"""kernel k(x: u32[{words}], y: out u32[{words}]) grid(1) block(256) {{
        shared flags: u8[3];
        shared copy: u32[{words}];
        if thread_id.x < 3 {{ flags[thread_id.x] = u8(thread_id.x); }}
        for at in range(thread_id.x, {words}, 256) {{ copy[at] = x[at]; }}
        block.barrier();
        let top = block.reduce_all_max(copy[thread_id.x]);
        for at in range(thread_id.x, {words}, 256) {{ y[at] = copy[{words - 1} - at] + top + u32(flags[at % 3]); }}
    }}"""


@pytest.mark.parametrize("words", [12_000, 12_300, 24_000])
def test_shared_arrays_past_48_kib_hold_their_values(on, words):
    x = np.random.default_rng(words).integers(1 << 30, size=words, dtype="u4")
    expected = x[::-1] + x[:256].max() + np.arange(words) % 3
    assert (on.compile(through_shared_memory(words)).k(x) == expected).all()


def test_only_shared_arrays_past_48_kib_are_left_to_the_launch():
    assert "dynamic" not in reducegen.compile(through_shared_memory(12_000), "sm_90").ptx
    ptx = reducegen.compile(through_shared_memory(58_000), "sm_90").ptx
    assert f"launch k with {16 + 4 * 58_000} bytes of dynamic shared memory" in ptx
    assert to_cubin(ptx, find_target("sm_90"))


@pytest.mark.parametrize(("arch", "kib"), [("sm_60", 48), ("sm_75", 64), ("sm_86", 99), ("sm_90", 227), ("gfx942", 64)])
def test_shared_memory_ends_where_the_vendor_says(arch, kib):
    reducegen.compile(through_shared_memory(256 * kib - 64), arch).explain()
    with pytest.raises(CompileError, match=f"bytes of shared memory, but {arch} has {1024 * kib}"):
        reducegen.compile(through_shared_memory(256 * kib), arch).explain()


def member_masks(arch, threads):
    body = "let y = subgroup.reduce_all_add(x) + f32(subgroup.ballot(x > 0)) + subgroup.shuffle(x, 3);"
    ptx = reducegen.compile(per_thread(body, {"x": "f32"}, {"y": "f32"}, threads), arch).ptx
    return set(re.findall(r"(?:shfl|vote)\.sync.*, (\S+);", ptx)), ptx


@pytest.mark.parametrize(
    ("arch", "threads", "mask"), [("sm_60", 20, 2**20 - 1), ("sm_60", 64, -1), ("sm_70", 20, -1), ("sm_70", 45, -1)]
)
def test_below_sm_70_a_mask_names_only_the_lanes_that_exist(arch, threads, mask):
    assert member_masks(arch, threads)[0] == {str(mask)}


def test_below_sm_70_only_the_last_warp_has_a_partial_mask():
    (register,), ptx = member_masks("sm_60", 45)
    assert re.search(rf"setp\.lt\.u32\s+(%\w+), %\w+, 32;(?s:.*)selp\.b32\s+{register}, -1, {2**13 - 1}, \1;", ptx)


def test_occupancy_reaches_ptxas():
    source = "kernel k(occupancy: out i32[1]) grid(1) block(256) {} {{ occupancy[0] = 1; }}"
    assert ".minnctapersm 4" in reducegen.compile(source.format("occupancy(2 * 2)"), arch="sm_80").ptx
    assert "minnctapersm" not in reducegen.compile(source.format(""), arch="sm_80").ptx
    for clause in ("occupancy(0)", "occupancy(9)", "occupancy(1, 1)"):
        with pytest.raises(reducegen.CompileError, match="from 1 to 8 for blocks of 256"):
            reducegen.compile(source.format(clause), arch="sm_80").ptx  # noqa: B018
