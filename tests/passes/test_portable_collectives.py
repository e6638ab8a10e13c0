"""The collectives for AMD and Vulkan: on the CPU executor, and through a Vulkan driver."""

import numpy as np
import pytest

import oracle
import reducegen
from oracle import DTYPES, WIDE, assert_same, hard_values, operators
from reducegen.passes.catalogue import recipes
from support import Runner, per_thread
from vendors import ON_VULKAN, lanes, runner

SIMULATED = ["vulkan-4", "vulkan-64", "gfx942", "gfx1100"]


@pytest.fixture(params=[*SIMULATED, *ON_VULKAN])
def anywhere(request):
    return runner(request.param)


def check(on, type, cases, threads, **options):
    """`cases` are (kind, operator, log2 size), where no size stands for the block."""
    x = hard_values(type, threads * max(2, 1024 // threads))
    body = "".join(
        f"let y{at} = {'block' if log2 is None else 'subgroup'}.{kind}_{name}(x{'' if log2 is None else f', {log2}'});"
        for at, (kind, name, log2) in enumerate(cases)
    )
    outputs = {f"y{at}": type for at in range(len(cases))}
    module = on.compile(per_thread(body, {"x": type}, outputs, threads), **options)
    for result, (kind, name, log2) in zip(module.k(x), cases, strict=True):
        expected = oracle.collective(kind, name, type, x, threads, threads if log2 is None else 1 << log2)
        assert_same(result, expected, f"{kind}_{name} {log2}")
    assert module.prove().all_problems == []


@pytest.mark.parametrize("type", [*WIDE, "bool", "i8", "f16"])
def test_subgroup_reductions_and_scans(anywhere, type):
    whole, names = lanes(anywhere).bit_length() - 1, operators(type)
    cases = [("reduce_all", name, whole) for name in names]
    cases += [("reduce_all", names[0], log2) for log2 in range(whole)]
    check(anywhere, type, [*cases, ("inclusive", names[0], whole), ("exclusive", names[2], whole - 1)], 128)


@pytest.mark.parametrize(
    "type, threads", [("f32", 45), ("u64", 17), ("i32", 103), ("f64", 96), ("f32", 80), ("bool", 3)]
)
def test_a_block_with_a_tail(anywhere, type, threads):
    whole, name = lanes(anywhere).bit_length() - 1, "xor" if type == "bool" else "add"
    cases = [("reduce_all", name, whole), ("reduce_all", "max", 2), ("reduce_all", name, None)]
    check(anywhere, type, [*cases, ("exclusive", name, None)], threads)


@pytest.mark.parametrize("type, threads", [("f32", 1024), ("f64", 192), ("i64", 256), ("u32", 1024)])
def test_block_reductions(anywhere, type, threads):
    check(anywhere, type, [("reduce_all", "add", None), ("reduce_all", "min", None)], threads)


def test_block_scans_of_the_largest_block(anywhere):
    check(anywhere, "u32", [("inclusive", "add", None), ("exclusive", "max", None)], 1024)


@pytest.mark.parametrize("threads", [128, 45])
def test_first_lane_results_segments_and_winners(anywhere, threads):
    size, x = lanes(anywhere), hard_values("f32", threads * 8)
    index, head = np.arange(x.size, dtype="i4")[::-1].copy(), np.random.default_rng(0).random(x.size) < 0.1
    body = """let first = subgroup.shuffle(subgroup.reduce_add(x, strategy=shuffle), 0);
              let (best, winner) = subgroup.reduce_all_argmax(x, index);
              let run = subgroup.segmented_add(index, head);"""
    outputs = {"first": "f32", "best": "f32", "winner": "i32", "run": "i32"}
    source = per_thread(body, {"x": "f32", "index": "i32", "head": "bool"}, outputs, threads)
    first, best, winner, run = anywhere.compile(source).k(x, index, head)
    assert_same(first, oracle.collective("reduce_all", "add", "f32", x, threads, size))
    for result, expected in zip((best, winner), oracle.arg("argmax", x, index, threads, size), strict=True):
        assert_same(result, expected)
    expected = index.copy()
    for at in range(x.size):
        expected[at] += 0 if head[at] or at % threads % size == 0 else expected[at - 1]
    assert_same(run, expected)


@pytest.mark.parametrize("threads", [128, 96, (5, 3, 3)])
def test_an_operator_that_does_not_commute(anywhere, threads):
    count = int(np.prod(threads))
    a, b = np.random.default_rng(0).integers(0, 2**32, (2, count * 2), "u4") | 1
    prelude = "fn compose(f: (u32, u32), g: (u32, u32)) -> (u32, u32) { return (g.0 * f.0, g.0 * f.1 + g.1); }"
    body = """let total = block.reduce_all((a, b), compose, (1, 0)).1;
              let prefix = block.inclusive_scan((a, b), compose, (1, 0)).1;"""
    source = per_thread(body, {"a": "u32", "b": "u32"}, {"total": "u32", "prefix": "u32"}, threads, prelude)
    total, prefix = anywhere.compile(source).k(a, b)
    expected = []
    for at in range(a.size):
        expected.append((int(a[at]) * (expected[-1] if at % count else 0) + int(b[at])) % 2**32)
    assert prefix.tolist() == expected
    assert total.tolist() == np.repeat(expected[count - 1 :: count], count).tolist()


@pytest.mark.parametrize("threads", [128, 77])
def test_raw_shuffles_and_votes(anywhere, threads):
    size, x = lanes(anywhere), hard_values("u64", threads * 4)
    k = np.random.default_rng(1).integers(-1, size + 2, x.size).astype("i4")
    rank = np.arange(x.size) % threads
    lane, ballot = rank % size, "u64" if size == 64 else "u32"
    sources = {"shuffle": k % size, "shuffle_xor": lane ^ k % size}
    sources |= {"shuffle_down": lane + k.clip(0), "shuffle_up": lane - k.clip(0)}
    body = "".join(f"let {name} = subgroup.{name}(x, k);" for name in sources)
    body += "let mask = subgroup.ballot(k > 1); let some = subgroup.any(k == 0); let every = subgroup.all(k != 1);"
    outputs = {**dict.fromkeys(sources, "u64"), "mask": ballot, "some": "bool", "every": "bool"}
    module = anywhere.compile(per_thread(body, {"x": "u64", "k": "i32"}, outputs, threads))
    *moved, mask, some, every = module.k(x, k)
    for result, (name, other) in zip(moved, sources.items(), strict=True):
        exists = (other >= 0) & (other < size) & (rank - lane + other < threads)
        assert_same(result, x[np.arange(x.size) + np.where(exists, other - lane, 0)], name)
    bits = (k > 1).astype(DTYPES[ballot]) << lane.astype(DTYPES[ballot])
    assert_same(mask, oracle.collective("reduce_all", "or", ballot, bits, threads, size))
    assert_same(some, oracle.collective("reduce_all", "or", "bool", k == 0, threads, size))
    assert_same(every, oracle.collective("reduce_all", "and", "bool", k != 1, threads, size))
    assert module.prove().all_problems == []


def test_scratch_is_reused_safely_in_a_loop(anywhere):
    source = """kernel k(y: out i32[rounds, 1024]) grid(1) block(1024) {
        for k in range(i32(rounds)) { y[k, thread_id.x] = block.reduce_all_add(thread_id.x + k); }
    }"""
    assert (anywhere.compile(source).k(rounds=9) == 523776 + 1024 * np.arange(9)[:, None]).all()


def test_grid_reduction(anywhere):
    source = """kernel k(x: u64[n], total: out u64[1]) grid(ceil_div(n, 96)) block(96) {
        total[0] = grid.reduce_add(if global_id.x < n { x[global_id.x] } else { 0 });
    }"""
    module, x = anywhere.compile(source), hard_values("u64", 30_000)
    for size in (30_000, 1, 97):
        assert module.k(x[:size]) == x[:size].sum()


@pytest.mark.parametrize("arch", ["vulkan-4", "vulkan-64"])
@pytest.mark.parametrize("recipe", [recipe.name for recipe in recipes()])
def test_no_recipe_is_legal_at_a_subgroup_size_where_it_is_wrong(recipe, arch):
    on, cases = Runner("cpu", arch), [("reduce_all", "add"), ("reduce_all", "max"), ("inclusive", "add")]
    scope = "block" if recipe.startswith("block") else "subgroup"
    body = "".join(f"let y{at} = {scope}.{kind}_{name}(x);" for at, (kind, name) in enumerate(cases))
    for type in ("i32",) if scope == "block" else ("i64", "f32"):
        x = hard_values(type, 1024)
        module = on.preferring(recipe, per_thread(body, {"x": type}, dict.fromkeys(["y0", "y1", "y2"], type)))
        for result, (kind, name) in zip(module.k(x), cases, strict=True):
            assert_same(result, oracle.collective(kind, name, type, x, 128, 128 if scope == "block" else lanes(on)))


BLOCK_SUM = per_thread("let y = block.reduce_all_add(x);", {"x": "f32"}, {"y": "f32"}, 256)


def order_sensitive_floats():
    random = np.random.default_rng(3)
    x = (random.standard_normal((16, 256)) * 10.0 ** random.integers(-3, 4, (16, 256))).astype("f4")
    x[-1] *= np.float32(1e-42)
    return x.reshape(-1)


@pytest.mark.parametrize("name", ["sm_75", "sm_90", "gfx942", "gfx1100", "vulkan-8", *ON_VULKAN])
def test_a_block_sum_has_the_same_bits_on_every_vendor(name):
    x = order_sensitive_floats()
    expected = oracle.collective("reduce_all", "add", "f32", x, 256, 256)
    assert (expected[::256] != np.cumsum(x.reshape(16, 256), axis=1)[:, -1]).sum() > 8, "the order must matter"
    assert_same(runner(name).compile(BLOCK_SUM).k(x), expected)


@pytest.mark.gpu
def test_vulkan_and_cuda_give_the_same_bits_on_one_gpu():
    body = """let sum = block.reduce_all_add(x); let scan = block.inclusive_add(x);
              let mixed = exp(x / sum) * sqrt(abs(x)) + log(abs(scan));"""
    source = per_thread(body, {"x": "f32"}, dict.fromkeys(["sum", "scan", "mixed"], "f32"), 256)
    x, vulkan = np.concatenate([order_sensitive_floats(), hard_values("f32", 4096)]), runner("nvidia-vulkan")
    assert vulkan.arch == "vulkan-32"
    for ours, theirs in zip(vulkan.compile(source).k(x), Runner("cuda", "sm_80").compile(source).k(x), strict=True):
        assert_same(ours, theirs)


@pytest.mark.parametrize("arch, log2", [("vulkan-4", 3), ("vulkan-32", 6), ("gfx1100", 6), ("gfx942", 7)])
def test_a_group_wider_than_the_subgroup_is_refused(arch, log2):
    source = per_thread(f"let y = subgroup.reduce_all_add(x, {log2});", {"x": "u32"}, {"y": "u32"})
    with pytest.raises(reducegen.CompileError, match=f"lanes on {arch}"):
        reducegen.compile(source, arch=arch)
