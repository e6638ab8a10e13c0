"""Control flow, memory and launches through a Vulkan driver."""

import gc
import os
import subprocess
import sys
from collections import Counter
from dataclasses import replace
from functools import cache
from types import SimpleNamespace

import numpy as np
import pytest

import control_flow
import reducegen
from oracle import DTYPES, assert_same, hard_values
from reducegen import LaunchError
from reducegen.runtime.vulkan import adapters
from support import EXAMPLES, cli, per_thread
from vendors import ON_VULKAN, lanes, runner, validated

DOUBLE = per_thread("let y = x + x;", {"x": "f64"}, {"y": "f64"}, 64)


@pytest.fixture(params=ON_VULKAN)
def device(request):
    return runner(request.param)


def test_generated_control_flow_matches_python(device):
    module, start = device.compile(control_flow.kernels(range(16))), hard_values("u32", 128)
    for seed in range(16):
        module[f"k{seed}"](y := start.copy())
        assert y.tolist() == list(map(control_flow.generate(seed)[1], start.tolist())), seed


@pytest.mark.parametrize("type", ["bool", "u8", "bf16", "f32", "u64"])
def test_vectors_scalars_and_odd_sizes(device, type):
    source = f"""kernel k(x: {type}[rows, cols], fill: {type}, y: out {type}[rows, cols + 1]) grid(rows) block(5) {{
        for c in range(thread_id.x * 16, cols + 1, 80) {{
            y.store(block_id.x, c, x.load<16>(block_id.x, c, fill=fill));
        }}
    }}"""
    module, values = validated(device.compile(source)), hard_values(type, 1 + 7 * 101)[1:]
    for x in (values.reshape(7, 101), values[:672].reshape(7, 96)[:, ::-1], values[:0].reshape(3, 0)):
        assert_same(module.k(x, 1), np.pad(x, ((0, 0), (0, 1)), constant_values=1))
    assert module.k(values[:0].reshape(0, 5), 1).shape == (0, 6)


def test_ids_and_shared_memory_in_three_dimensions(device):
    source = """kernel k(y: out i16[2, 3, 3, 2, 5]) grid(1, 3, 2) block(5, 2, 3) {
        shared tile: i16[3, 2, 5];
        tile[thread_id.z, thread_id.y, thread_id.x] = i16(thread_id.x + 5 * thread_id.y + 10 * thread_id.z);
        block.barrier();
        let mirrored = tile[2 - thread_id.z, 1 - thread_id.y, 4 - thread_id.x];
        let base = i16(30 * (block_id.y + grid_dim.y * block_id.z));
        y[block_id.z, block_id.y, thread_id.z, thread_id.y, thread_id.x] = base + 29 - mirrored;
    }"""
    assert validated(device.compile(source)).k().reshape(-1).tolist() == list(range(180))


@pytest.mark.parametrize("type", ["i32", "u64"])
def test_integer_atomics(device, type):
    ufuncs = {"add": np.add, "min": np.minimum, "max": np.maximum, "xor": np.bitwise_xor}
    ufuncs |= {"and": np.bitwise_and, "or": np.bitwise_or}
    source = f"""kernel k(x: {type}[512], y: inout {type}[8], seen: out {type}[512]) grid(8) block(64) {{
        shared wins: {type}[1];
        if thread_id.x == 0 {{ wins[0] = 0; }}
        block.barrier();
        let v = x[global_id.x];
        {" ".join(f"atomic_{name}(y[{at}], v);" for at, name in enumerate(ufuncs))}
        seen[global_id.x] = atomic_exchange(y[6], v);
        if atomic_cas(wins[0], 0, 1) == 0 {{ atomic_add(y[7], 1); }}
    }}"""
    x = hard_values(type, 1024)[-512:]
    y = np.full(8, 5, x.dtype)
    seen = validated(device.compile(source)).k(x, y)
    assert y[:6].tolist() == [ufunc.reduce(x, dtype=x.dtype, initial=5) for ufunc in ufuncs.values()]
    assert sorted([*seen.tolist(), int(y[6])]) == sorted([*x.tolist(), 5])
    assert y[7] == 5 + 8


@pytest.mark.parametrize("type", ["f32", "f64"])
def test_float_atomics(device, type):
    source = f"""kernel k(y: inout {type}[3], seen: out {type}[384]) grid(6) block(64) {{
        seen[global_id.x] = atomic_add(y[global_id.x % 3], 0.5);
    }}"""
    seen = device.compile(source).k(y := np.zeros(3, DTYPES[type]))
    assert y.tolist() == [64] * 3
    assert np.sort(seen).tolist() == np.repeat(np.arange(128) / 2, 3).tolist()


def test_lanes_meet_again_after_a_branch_that_only_some_subgroups_take(device):
    source = """kernel k(x: u32[256], y: inout u32[256]) grid(1) block(256) {
        if subgroup.id % 2 == 1 {
            var v = x[thread_id.x];
            while v > 100 { v /= 3; }
            y[thread_id.x] = subgroup.reduce_all_add(v, strategy=shuffle) + subgroup.reduce_all_max(v);
        }
    }"""
    x = hard_values("u32", 256)
    device.compile(source).k(x, y := np.zeros(256, "u4"))
    while (x > 100).any():
        x = np.where(x > 100, x // 3, x)
    groups = x.reshape(-1, lanes(device))
    totals = (groups.sum(axis=1) + groups.max(axis=1)) * (np.arange(len(groups)) % 2)
    assert y.tolist() == np.repeat(totals, lanes(device)).tolist()


def test_a_long_loop_is_right_or_an_error(device):
    source = """kernel k(n: i32, y: out u32[1]) grid(1) block(1) {
        var v: u32 = 1;
        for i in range(n) { v *= 3; }
        y[0] = v;
    }"""
    module = device.compile(source)
    assert module.k(60_000) == pow(3, 60_000, 2**32)
    try:
        assert module.k(70_000) == pow(3, 70_000, 2**32)
    except LaunchError as error:
        assert "Mesa" in error.message and "stopped a loop" in error.message


def test_the_commands_take_the_size_from_the_device(device):
    checked = cli("check", EXAMPLES / "row_sum.rk", "--device", "vulkan")
    assert checked.status == 0, checked.err
    assert f"checking for {device.arch} on vulkan (" in checked.out
    used = "on vulkan (" if adapters.choose_adapter().is_gpu else "on cpu ("
    assert used in cli("check", EXAMPLES / "row_sum.rk", "--arch", device.arch, "rows=1", "cols=3").out


@pytest.mark.parametrize(
    "facts, message",
    [
        ({"shaderFloat64": 0}, "needs shaderFloat64, for f64 arithmetic"),
        ({"shaderRoundingModeRTEFloat64": 0}, "needs shaderRoundingModeRTEFloat64"),
        ({"shaderSignedZeroInfNanPreserveFloat64": 0}, "keep -0, inf and NaN"),
        ({"subgroupSupportedOperations": 1}, "VK_SUBGROUP_FEATURE_BALLOT_BIT"),
        ({"maxComputeWorkGroupInvocations": 32}, "has 64 threads in a block, but .* allows 32"),
        ({"maxComputeWorkGroupCount": [1, 1, 1]}, "x size is 2, but .* allows 1"),
        ({"maxStorageBufferRange": 800}, "`x_in` has 128 elements, but .* allows 100"),
        ({"maxBufferSize": 2000}, "too little free memory"),
        ({"maxPerStageDescriptorStorageBuffers": 2}, "arrays, but .* allows 1"),
        ({"maxComputeSharedMemorySize": -1}, "bytes of shared memory"),
        ({"subgroupSize": 128, "subgroupSizeControl": 0}, "needs subgroups of .* has 128"),
    ],
)
def test_a_lesser_device_is_refused(device, monkeypatch, facts, message):
    real = adapters.choose_adapter()
    lesser = replace(real, facts=real.facts | facts)
    monkeypatch.setattr(adapters, "adapters", lambda: (lesser,))
    with pytest.raises(LaunchError, match=message):
        device.compile(DOUBLE).k(np.zeros(128))


def test_a_driver_that_misreports_its_subgroup_size_is_caught(device, monkeypatch):
    real, size = adapters.choose_adapter(), lanes(device) // 2 if lanes(device) > 4 else 8
    liar = replace(real, facts=real.facts | {"subgroupSize": size, "subgroupSizeControl": 0, "computeFullSubgroups": 0})
    monkeypatch.setattr(adapters, "adapters", lambda: (liar,))
    source = per_thread("let y = x;", {"x": "u32"}, {"y": "u32"}, 64)
    with pytest.raises(LaunchError, match=f"consecutive subgroups of {size} lanes"):
        device.at(f"vulkan-{size}").compile(source).k(np.zeros(64, "u4"))


@pytest.mark.parametrize("is_layered", [False, True])
def test_a_driver_over_another_api_is_asked_for_and_opened_as_such(device, monkeypatch, is_layered):
    """The real driver poses as MoltenVK, which a loader lists only with the portability flag and extension."""
    vk, asked = adapters.bindings(), {}
    enumeration, subset = "VK_KHR_portability_enumeration", "VK_KHR_portability_subset"

    def offer(function, name):
        listed = [SimpleNamespace(extensionName=name)] * is_layered
        monkeypatch.setattr(vk, function, lambda *_: listed)

    def spy(function):
        def create(*arguments, real=getattr(vk, function)):  # noqa: B008
            info = arguments[-2]
            names = [vk.ffi.string(info.ppEnabledExtensionNames[at]) for at in range(info.enabledExtensionCount)]
            asked[function] = info.flags, list(map(bytes.decode, names))
            info.flags = info.enabledExtensionCount = 0
            return real(*arguments)

        monkeypatch.setattr(vk, function, create)

    offer("vkEnumerateInstanceExtensionProperties", enumeration)
    offer("vkEnumerateDeviceExtensionProperties", subset)
    spy("vkCreateInstance")
    spy("vkCreateDevice")
    monkeypatch.setattr(adapters, "adapters", cache(adapters.adapters.__wrapped__))
    assert (device.compile(DOUBLE).k(np.ones(64)) == 2).all()
    assert asked["vkCreateInstance"] == ((1, [enumeration]) if is_layered else (0, []))
    assert asked["vkCreateDevice"] == (0, [subset] * is_layered)


def test_everything_allocated_is_freed(device, monkeypatch):
    device.compile(DOUBLE).k(np.zeros(64))
    gc.collect()
    vk, alive = adapters.bindings(), Counter()

    def count(name, kind, change):
        def counted(*arguments, real=getattr(vk, name)):  # noqa: B008
            alive[kind] += change
            return real(*arguments)

        monkeypatch.setattr(vk, name, counted)

    for kind in ("Buffer", "ShaderModule", "DescriptorSetLayout", "PipelineLayout", "DescriptorPool", "CommandPool"):
        count(f"vkCreate{kind}", kind, 1)
        count(f"vkDestroy{kind}", kind, -1)
    for make, free in (("vkAllocateMemory", "vkFreeMemory"), ("vkCreateComputePipelines", "vkDestroyPipeline")):
        count(make, make, 1)
        count(free, make, -1)
    module = device.compile(DOUBLE)
    module.k(np.zeros(64))
    assert set(+alive) == {"DescriptorSetLayout", "PipelineLayout", "vkCreateComputePipelines"}

    def lose_the_device(*arguments):
        raise vk.VkErrorDeviceLost

    monkeypatch.setattr(vk, "vkQueueSubmit", lose_the_device)
    with pytest.raises(LaunchError, match=r"could not run `k` \(VkErrorDeviceLost"):
        module.k(np.zeros(64))
    del module
    gc.collect()
    assert len(alive) == 8 and not any(alive.values())


def test_an_unknown_device_name_lists_the_devices(device, monkeypatch):
    monkeypatch.setenv("REDUCEGEN_VULKAN_DEVICE", "abacus")
    with pytest.raises(LaunchError, match="no Vulkan device is called that\nhint: the devices are"):
        reducegen.compile(DOUBLE, device="vulkan")


@pytest.mark.parametrize("name, arch", [("vulkan", "sm_80"), ("cuda", "vulkan-32")])
def test_a_device_refuses_another_vendors_code(name, arch):
    with pytest.raises(LaunchError, match=f"`{name}` cannot run {arch} code"):
        reducegen.compile(DOUBLE, arch=arch, device=name).k(np.zeros(64))


def test_with_no_driver_vulkan_is_an_error_and_auto_is_the_cpu(tmp_path):
    def check(*options):
        nowhere = dict.fromkeys(("VK_DRIVER_FILES", "VK_ICD_FILENAMES"), str(tmp_path / "none.json"))
        command = [sys.executable, "-m", "reducegen", "check", EXAMPLES / "row_sum.rk", "rows=1", "cols=3", *options]
        return subprocess.run(command, env=os.environ | nowhere, capture_output=True, text=True, check=False)

    refused = check("--device", "vulkan")
    assert refused.returncode == 1 and refused.stderr.startswith("reducegen: error: cannot use the device `vulkan`")
    assert "on cpu (the vulkan-8 program" in check("--arch", "vulkan-8").stdout
