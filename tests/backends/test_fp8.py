"""FP8 in the language, against ml_dtypes, on each way that a target converts it."""

import math

import ml_dtypes
import numpy as np
import pytest

import reducegen
from oracle import FP8, assert_same
from reducegen import CompileError, LaunchError
from reducegen.backends.nvptx.ptxas import to_cubin
from reducegen.ir.fold import convert
from reducegen.ir.ops import Const
from reducegen.ir.types import F32, F64, SCALARS
from reducegen.targets import find_target
from support import Runner, cli, per_thread
from vendors import ON_VULKAN, emitted, runner

each_type = pytest.mark.parametrize("type", FP8)
CONVERSIONS = """
kernel k<T>(
    codes: T[256], x: f32[n], d: f64[n], by: T,
    wide: out f32[256], rounded: out T[n], saturated: out T[n], from_f64: out T[n], scaled: out T[256],
) grid(ceil_div(n, 128)) block(32) {
    let at = 4 * global_id.x;
    wide.store(at, f32(codes.load<4>(at)));
    rounded.store(at, T(x.load<4>(at)));
    saturated.store(at, saturate(x.load<4>(at), T));
    from_f64.store(at, T(d.load<4>(at)));
    scaled.store(at, codes.load<4>(at) * by);
}"""


@pytest.fixture(
    params=[
        *("reference:sm_80", "cpu:sm_80", "cpu:sm_89"),
        *(pytest.param(f"cuda:{arch}", marks=pytest.mark.gpu) for arch in ("sm_75", "sm_89", "sm_90")),
        *ON_VULKAN,
    ]
)
def anywhere(request):
    return Runner(*request.param.split(":")) if ":" in request.param else runner(request.param)


def codes(dtype):
    return np.arange(256, dtype=np.uint8).view(dtype)


def boundaries(dtype, wide):
    """Every number, every tie and the start of overflow, each with its neighbours in the wide type."""
    numbers = codes(dtype)[:128].astype(wide)
    numbers = numbers[np.isfinite(numbers)]
    numbers = np.append(numbers, 2 * numbers[-1] - numbers[-2])
    points = np.concatenate([numbers, (numbers[1:] + numbers[:-1]) / 2, np.array([1e-40, 1e-30, 3e38], wide)])
    points = np.concatenate([points, np.nextafter(points, -1), np.nextafter(points, np.inf), [np.inf, np.nan]])
    return np.concatenate([points, -points]).astype(wide)


def nearest(x, dtype):
    """Of f64. Some versions of ml_dtypes round that twice, so it gets only numbers that it need not round."""
    limits = ml_dtypes.finfo(dtype)
    step = 2.0 ** (np.maximum(np.frexp(x)[1] - 1, limits.minexp) - limits.nmant)
    return (np.rint(x / step) * step).astype(dtype)


def bits(x):
    return np.where(np.isnan(x), 0x7F, x.view(np.uint8)).tolist()


@each_type
@np.errstate(all="ignore")
def test_conversions_have_the_same_bits_everywhere(type, anywhere):
    dtype, top = FP8[type], float(ml_dtypes.finfo(FP8[type]).max)
    x, d = boundaries(dtype, np.float32), boundaries(dtype, np.float64)
    wide, *narrow = anywhere.compile(CONVERSIONS).k(codes(dtype), x, d, -1.5)
    assert_same(wide, codes(dtype).astype(np.float32))
    expected = x.astype(dtype), x.clip(-top, top).astype(dtype), nearest(d, dtype), (wide * -1.5).astype(dtype)
    assert [each.view(np.uint8).tolist() for each in narrow] == list(map(bits, expected))


@each_type
@np.errstate(all="ignore")
def test_constants_fold_to_those_bits(type):
    dtype, scalar = FP8[type], SCALARS[type]
    widened = [convert(Const(scalar, code), F32).number for code in range(256)]
    assert_same(np.array(widened, np.float32), codes(dtype).astype(np.float32))
    d = boundaries(dtype, np.float64)
    assert [convert(Const.of(F64, number), scalar).bits for number in d.tolist()] == bits(nearest(d, dtype))


@each_type
def test_functions_and_collectives(type, on):
    dtype, x = FP8[type], np.random.default_rng(0).permutation(codes(FP8[type]))
    body = f"""let (finite, whole, back) = (isfinite(x), i32(x), {type}(i));
        let (total, lead) = (subgroup.reduce_all_add(x, 1), subgroup.exclusive_max(x, 1));"""
    outputs = {"finite": "bool", "whole": "i32", "back": type, "total": type, "lead": type}
    source = per_thread(body, {"x": type, "i": "i64"}, outputs)
    i, wide = (np.arange(256) - 128) ** 3, x.astype(np.float32)
    finite, whole, back, total, lead = on.compile(source).k(x, i)
    assert finite.tolist() == np.isfinite(wide).tolist()
    assert whole[finite].tolist() == wide[finite].astype(np.int32).tolist()
    with np.errstate(all="ignore"):
        assert_same(back, i.astype(np.float32).astype(dtype))
        assert_same(total, (wide[::2] + wide[1::2]).repeat(2).astype(dtype))
    assert_same(lead[::2], np.full(128, -448 if type == "f8e4m3fn" else -math.inf, dtype))
    assert_same(lead[1::2], x[::2])


def test_neighbours_share_an_instruction_where_the_floor_has_one():
    source = """kernel k(x: f8e4m3fn[n, 8], y: out f8e5m2[n, 8]) grid(n) block(1) {
        y.store(block_id.x, 0, saturate(x.load<8>(block_id.x, 0), f8e5m2));
    }"""
    ptx = reducegen.compile(source, arch="sm_89").k.specialise(np.zeros((4, 8), FP8["f8e4m3fn"])).ptx
    parts = "cvt.rn.f16x2.e4m3x2", "cvt.rn.satfinite.e5m2x2.f32", "max.NaN", ".version 8.1"
    assert list(map(ptx.count, parts)) == [4, 4, 0, 1]
    assert to_cubin(ptx, find_target("sm_89"))
    for arch in ("sm_80", "gfx942"):
        assert "e5m2x2" not in emitted(reducegen.compile(source, arch=arch), None)


def test_a_kernel_with_it_is_proved():
    source = per_thread("let y = f8e5m2(block.reduce_all_max(x));", {"x": "f8e4m3fn"}, {"y": "f8e5m2"}, 64)
    assert reducegen.compile(source, arch="sm_89").prove(strict=True).ok


@pytest.mark.parametrize("number", ["465", "-inf"])
def test_a_number_that_would_become_nan_is_refused(number):
    source = "kernel k(by: f8e4m3fn, y: out f8e4m3fn[1]) grid(1) block(1) { y[0] = %s; }"
    with pytest.raises(CompileError, match=r"does not fit in f8e4m3fn, which holds -448\.0 to 448\.0"):
        reducegen.compile(source % number)
    with pytest.raises(LaunchError, match=r"`by` is .*, which does not fit in f8e4m3fn"):
        reducegen.compile(source % "by", device="cpu").k(float(number))


@each_type
def test_the_command_reads_and_writes_it(type, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "k.rk").write_text(
        "kernel k<T>(x: T[n], y: out T[n]) grid(n) block(1) { y[block_id.x] = x[block_id.x]; }"
    )
    np.save("x.npy", codes(FP8[type]))
    for given, written in (("x.npy", "y.npy"), ("y.npy", "z.npy")):
        assert not cli("run", "k.rk", "--device", "cpu", "-D", f"T={type}", f"x={given}", f"y={written}").status
    assert np.load("z.npy").tobytes() == bytes(range(256))
    assert "-D T=f8e4m3fn" in cli("run", "k.rk", "--device", "cpu", "x=y.npy").err
