"""NVIDIA's FP8 conversions, which take two numbers at once. Neighbours in a vector share one."""

from __future__ import annotations

from collections.abc import Sequence

from reducegen.backends.llvm.text import FunctionWriter, Typed
from reducegen.ir.types import F8E4M3FN, F8E5M2, U16, U32, Scalar

_PAIR_NAMES = {F8E4M3FN: "e4m3x2", F8E5M2: "e5m2x2"}
_LEAST_PTX = 8, 1  # for sm_89, whose other code gets by with an older driver


def ptx_version(llvm_ir: str, otherwise: tuple[int, int]) -> tuple[int, int]:
    converts = any(f".{name}." in llvm_ir for name in _PAIR_NAMES.values())
    return max(otherwise, _LEAST_PTX) if converts else otherwise


def word_of(count: int) -> Scalar:
    """The type in which a vector of that many moves."""
    return U16 if count == 2 else U32


class Conversions:
    def __init__(self, writer: FunctionWriter) -> None:
        self.w = writer
        self.loaded: dict[Typed, tuple[Typed, int]] = {}  # the pair that a byte came from, and its place in it
        self.narrowed: dict[Typed, tuple[Typed, Scalar]] = {}  # the float that a byte came from, and its own type

    def widen(self, byte: Typed, type: Scalar) -> Typed:
        w = self.w
        pair, place = self.loaded.get(byte) or (w.cast("zext", byte, "i16"), 0)
        halves = w.pure_call("<2 x half>", f"llvm.nvvm.{_PAIR_NAMES[type]}.to.f16x2.rn", pair)
        return w.cast("fpext", w.pure("half", f"extractelement {halves}, i32 {place}"), "float")

    def narrow(self, value: Typed, type: Scalar) -> Typed:
        """Alone. If only a vector's store needs it, `join` converts it again and LLVM drops this."""
        byte = self.w.cast("trunc", self._narrow_both(value, Typed("float", "0.0"), type), "i8")
        self.narrowed[byte] = value, type
        return byte

    def split(self, words: Sequence[Typed]) -> list[Typed]:
        values = []
        for pair in (pair for word in words for pair in (self._halves(word, 16) if word.type == "i32" else [word])):
            for place, byte in enumerate(self._halves(pair, 8)):
                self.loaded[byte] = pair, place
                values.append(byte)
        return values

    def join(self, values: Sequence[Typed]) -> list[Typed]:
        pairs = list(map(self._pair, values[::2], values[1::2]))
        return [self._whole(*both, 16) for both in zip(pairs[::2], pairs[1::2], strict=False)] or pairs

    def _pair(self, low: Typed, high: Typed) -> Typed:
        first, second = self.narrowed.get(low), self.narrowed.get(high)
        if first and second and first[1] is second[1]:
            return self._narrow_both(first[0], *second)
        pair, place = self.loaded.get(low, (low, 1))
        return pair if place == 0 and self.loaded.get(high) == (pair, 1) else self._whole(low, high, 8)

    def _narrow_both(self, low: Typed, high: Typed, type: Scalar) -> Typed:
        return self.w.pure_call("i16", f"llvm.nvvm.ff.to.{_PAIR_NAMES[type]}.rn", high, low)

    def _halves(self, whole: Typed, bits: int) -> list[Typed]:
        return [self.w.cast("trunc", part, f"i{bits}") for part in (whole, self.w.binary("lshr", whole, bits))]

    def _whole(self, low: Typed, high: Typed, bits: int) -> Typed:
        w, type = self.w, f"i{2 * bits}"
        return w.binary("or", w.cast("zext", low, type), w.binary("shl", w.cast("zext", high, type), bits))
