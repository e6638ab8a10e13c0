"""The floors that a header tells apart."""

from __future__ import annotations

from dataclasses import replace

from reducegen.targets import Feature, Target, find_target

# A header's FP8 conversions are written out, and it has no matrix product, which pays only on some chips of a floor.
_UNUSED = {Feature.FP8, Feature.FAST_F64_MMA}
_FAMILY = "defined(__CUDA_ARCH_FEAT_SM100_ALL) || __CUDA_ARCH_FAMILY_SPECIFIC__ / 100 == 10"
_CONDITIONS = {"sm_100f": _FAMILY} | {f"sm_{n}": f"__CUDA_ARCH__ >= {n}0" for n in (90, 80, 70, 60, 50)}


def floors() -> list[tuple[str, Target]]:
    """The newest first. Each has the preprocessor's condition for it."""
    targets = ((condition, find_target(name)) for name, condition in _CONDITIONS.items())
    return [(condition, replace(target, features=target.features - _UNUSED)) for condition, target in targets]
