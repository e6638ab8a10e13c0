"""Every recipe, forced by name, gives the definition's bits in every lane."""

import numpy as np
import pytest

import oracle
from oracle import DTYPES, FLOATS, INTEGERS, assert_same, hard_values, operators
from reducegen.passes.catalogue import recipes
from reducegen.passes.recipes import EMITTERS
from support import Runner, per_thread

MINMAX = ("min", "max", "nanmin", "nanmax")
NUMBERS = ("i32", "u64", "f32", "f64")
REDUCTIONS = {
    "vote": [("bool", operators("bool"))],
    "redux": [(type, ("add", "min", "max", "and", "or", "xor")) for type in INTEGERS[:6]] + [("bool", ("and", "xor"))],
    "redux-words": [("u64", ("and", "or", "xor"))],
    "redux-limbs": [("u64", ["add"]), ("i64", ["add"])],
    "redux-high-low": [("u64", ("min", "max")), ("i64", ("min", "max"))],
    "redux-key": [(type, MINMAX) for type in FLOATS],
    "redux-signs": [(type, MINMAX) for type in FLOATS[:3]],
    "tree": [(type, operators(type)) for type in ("bool", "u8", *NUMBERS)],
    "tree-radix-4": [(type, operators(type)) for type in NUMBERS],
    "tree-radix-8": [(type, operators(type)) for type in ("i32", "f32")],
}
BLOCK_SIZES = {
    "block-lanes": (64, 96, 1024),
    "block-pairs": (128, 192, 160),
    "block-quads": (256, 384, 1024),
    "block-redux": (64, 224, 1024),
    "block-gather": (33, 180, 256),
    "block-rake": (128, 256, 512),
}


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def lowered(request):
    return Runner(request.param, "sm_90")


def used(module):
    return {entry["recipe"] for entry in module.explain()}


def widths(recipe):
    least = next(entry.sizes[0] for entry in recipes() if entry.name == recipe)
    return range(max(least, 1), 6)


def check_forced(runner, recipe, type, cases, threads=128, scope="subgroup"):
    """`cases` are (kind, operator, log2 size)."""
    x = hard_values(type, threads * max(4, 2048 // threads))
    body = "".join(
        f"let y{at} = {scope}.{kind}_{operator}(x{f', {log2}' * (scope == 'subgroup')});"
        for at, (kind, operator, log2) in enumerate(cases)
    )
    module = runner.preferring(
        recipe, per_thread(body, {"x": type}, {f"y{at}": type for at in range(len(cases))}, threads)
    )
    results = module.k(x) if len(cases) > 1 else [module.k(x)]
    for result, (kind, operator, log2) in zip(results, cases, strict=True):
        assert_same(result, oracle.collective(kind, operator, type, x, threads, 1 << log2), f"{kind}_{operator} {log2}")
    assert used(module) == {recipe}
    assert module.prove(results=False).ok


def test_the_catalogue_and_the_code_name_the_same_recipes():
    assert {recipe.name for recipe in recipes()} == set(EMITTERS)


@pytest.mark.parametrize(
    "recipe, type, names", [(recipe, *case) for recipe, cases in REDUCTIONS.items() for case in cases]
)
def test_subgroup_reductions(lowered, recipe, type, names):
    log2_sizes = [log2 for log2 in widths(recipe) if log2 != 2 or "redux" not in recipe]
    check_forced(lowered, recipe, type, [("reduce_all", name, log2) for name in names for log2 in log2_sizes])
    if "radix" not in recipe:
        check_forced(
            lowered, recipe, type, [("reduce_all", name, log2) for name in names for log2 in (4, 5)], threads=45
        )


def test_native_f32_redux():
    check_forced(
        Runner("cpu", "sm_100a"), "redux-f32", "f32", [("reduce_all", name, n) for name in MINMAX for n in (4, 5)]
    )


@pytest.mark.parametrize("type", ["f32", "f64"])
def test_matrix_sum_needs_fast_math_and_is_close(lowered, type):
    source = per_thread("let y = subgroup.reduce_all_add(x);", {"x": type}, {"y": type})
    module = lowered.preferring("mma", source, fast_math=True)
    x = np.random.default_rng(0).standard_normal(512).astype(DTYPES[type])
    expected = np.repeat(x.reshape(-1, 32).sum(axis=1, dtype=np.float64), 32)
    np.testing.assert_allclose(module.k(x), expected, atol=32 * np.finfo(x.dtype).eps, rtol=0)
    assert used(module) == {"mma"} != used(lowered.preferring("mma", source))
    assert module.prove(results=False).ok


@pytest.mark.parametrize("recipe", ["redux-arg", "tree-arg", "tree"])
@pytest.mark.parametrize(
    "type, index_type", [(type, "i32") for type in DTYPES] + [("f32", "u64"), ("f64", "i64"), ("u64", "u8")]
)
@pytest.mark.parametrize("threads", [128, 45])
def test_argmin_and_argmax(lowered, recipe, type, index_type, threads):
    x, limits = hard_values(type, threads * 16), np.iinfo(DTYPES[index_type])
    pool = np.unique(np.append(hard_values(index_type, 4096), np.array([limits.min, limits.max], limits.dtype)))
    random = np.random.default_rng(2)
    index = np.concatenate([random.permutation([*pool[:20], *pool[-12:]]) for _ in range(x.size)])
    index = index.reshape(16, -1)[:, :threads].reshape(-1)
    cases = [(name, log2) for name in ("argmin", "argmax") for log2 in (3, 5)]
    body = "".join(
        f"let (v{at}, i{at}) = subgroup.reduce_all_{name}(x, index, {n});" for at, (name, n) in enumerate(cases)
    )
    outputs = {f"{part}{at}": kind for at in range(4) for part, kind in (("v", type), ("i", index_type))}
    module = lowered.preferring(recipe, per_thread(body, {"x": type, "index": index_type}, outputs, threads))
    results = iter(module.k(x, index))
    for name, log2 in cases:
        for expected in oracle.arg(name, x, index, threads, 1 << log2):
            assert_same(next(results), expected, f"{name} {log2}")
    assert used(module) == {recipe}
    assert module.prove(results=False).ok


@pytest.mark.parametrize("type", NUMBERS)
@pytest.mark.parametrize("count, log2", [(2, 1), (2, 5), (4, 3), (4, 5), (8, 5)])
def test_transposing_tree(lowered, type, count, log2):
    inputs = {f"x{at}": hard_values(type, 1024, seed=at) for at in range(count)}
    body = "".join(f"let y{name} = subgroup.reduce_all_add({name}, {log2});" for name in inputs)
    module = lowered.preferring(
        "transpose", per_thread(body, dict.fromkeys(inputs, type), {f"y{n}": type for n in inputs})
    )
    for result, x in zip(module.k(*inputs.values()), inputs.values(), strict=True):
        assert_same(result, oracle.collective("reduce_all", "add", type, x, 128, 1 << log2))
    assert used(module) == {"transpose"}
    assert module.prove(results=False).ok


@pytest.mark.parametrize(
    "recipe, type",
    [("vote", "bool"), *(("scan", type) for type in DTYPES), *(("scan-radix-4", type) for type in NUMBERS)],
)
def test_subgroup_scans(lowered, recipe, type):
    cases = [(kind, name, log2) for kind in ("inclusive", "exclusive") for name in operators(type) for log2 in (2, 5)]
    check_forced(lowered, recipe, type, cases, threads=77)


@pytest.mark.parametrize("type", ["u8", "i32", "u64", "f32"])
@pytest.mark.parametrize("threads", [128, 45])
def test_sums_of_flags(lowered, type, threads):
    flag = hard_values("bool", threads * 16)
    cases = [(kind, log2) for kind in ("reduce_all", "inclusive", "exclusive") for log2 in (2, 5)]
    body = "".join(f"let y{at} = subgroup.{kind}_add({type}(flag), {log2});" for at, (kind, log2) in enumerate(cases))
    module = lowered.preferring(
        "vote-count", per_thread(body, {"flag": "bool"}, {f"y{at}": type for at in range(6)}, threads)
    )
    for result, (kind, log2) in zip(module.k(flag), cases, strict=True):
        assert_same(result, oracle.collective(kind, "add", type, flag.astype(DTYPES[type]), threads, 1 << log2))
    assert used(module) == {"vote-count"}
    assert module.prove(results=False).ok


@pytest.mark.parametrize("recipe, threads", [(recipe, size) for recipe, sizes in BLOCK_SIZES.items() for size in sizes])
@pytest.mark.parametrize("type", ["bool", "i16", "u64", "f32"])
def test_block_reductions(lowered, recipe, threads, type):
    names = MINMAX if recipe == "block-redux" and type == "f32" else [name for name in operators(type) if name != "mul"]
    check_forced(lowered, recipe, type, [("reduce_all", name, 10) for name in names], threads, "block")


@pytest.mark.parametrize("recipe, threads", [("block-rake", 128), ("block-rake", 512), ("block-rake-totals", 256)])
@pytest.mark.parametrize("type", ["i8", "f32"])
def test_raking_argmax_in_a_loop(lowered, recipe, threads, type):
    x, index = hard_values(type, threads * 4), np.arange(threads * 4, dtype="i4")[::-1]
    body = """var (v, i, first) = (x, index, 0);
        for round in range(n / (n / 3)) {
            let (_, lowest) = block.reduce_argmin(x, index + i32(round));
            if rank == 0 { first += lowest; }
            if round != 1 { (v, i) = block.reduce_all_argmax(x, index + i32(round)); }
        }"""
    source = per_thread(body, {"x": type, "index": "i32"}, {"v": type, "i": "i32", "first": "i32"}, threads)
    module = lowered.preferring(recipe, source)
    (v, i, first), (top, at) = module.k(x, index), oracle.arg("argmax", x, index, threads, 1024)
    assert_same(v, top)
    assert_same(i, at + 2)
    assert_same(first[::threads], 3 * oracle.arg("argmin", x, index, threads, 1024)[1][::threads] + 3)
    assert used(module) == {recipe}
    assert module.prove().ok


def test_raking_takes_flags_beside_other_values(lowered):
    x, body = hard_values("f32", 512), "let y = block.reduce_all_add(x); let z = block.reduce_all_add(i32(x > 0));"
    module = lowered.preferring("block-rake", per_thread(body, {"x": "f32"}, {"y": "f32", "z": "i32"}, 256))
    for result, type, terms in zip(module.k(x), ("f32", "i32"), (x, (x > 0).astype("i4")), strict=True):
        assert_same(result, oracle.collective("reduce_all", "add", type, terms, 256, 1024))
    assert used(module) == {"block-rake"}


@pytest.mark.parametrize("words, threads, rakes", [(256, 256, True), (4096, 256, False), (256, 192, False)])
def test_raking_needs_spare_shared_memory_and_a_power_of_two(words, threads, rakes):
    body = f"shared own: f32[{words}]; own[rank] = x; let y = block.reduce_all_add(own[rank]);"
    module = Runner("cpu", "sm_90").preferring("block-rake", per_thread(body, {"x": "f32"}, {"y": "f32"}, threads))
    assert ("block-rake" in used(module)) == rakes


@pytest.mark.parametrize("type", ["bool", "i16", "u64", "f32"])
@pytest.mark.parametrize(
    "recipe, threads", [*(("block-scan", n) for n in (33, 180, 1024)), *(("block-scan-redux", n) for n in (96, 1024))]
)
def test_block_scans(lowered, recipe, threads, type):
    names = (
        MINMAX
        if recipe == "block-scan-redux" and type == "f32"
        else [name for name in operators(type) if name != "mul"]
    )
    cases = [(kind, name, 10) for kind in ("inclusive", "exclusive") for name in names[-3:]]
    check_forced(lowered, recipe, type, [*cases, ("exclusive", names[0], 10)], threads, "block")
