"""NVIDIA's targets, and which GPUs run code built for each."""

from __future__ import annotations

from reducegen.targets.record import Feature, Target

# The least PTX version for each name: a lower one aborts LLVM, and a higher one needs a newer driver.
_PTX_VERSIONS = {
    (7, 0): "50 52 53 60 61 62 70 72 75 80",
    (7, 1): "86",
    (7, 4): "87",
    (7, 8): "89",
    (8, 1): "90 90a",  # for `st.async`
    (8, 6): "100 100a 101 101a",
    (8, 7): "120 120a",
    (8, 8): "100f 101f 103 103a 103f 120f 121 121a 121f",
    (9, 0): "88 110 110a 110f",
}
_FROM_CAPABILITY = {
    Feature.ATOMIC_F64: 60,
    Feature.SCOPED_FENCE: 70,
    Feature.MATCH: 70,
    Feature.REDUX: 80,
    Feature.NAN_MINMAX: 80,
    Feature.FP8: 89,
    Feature.CLUSTERS: 90,
    Feature.EARLY_START: 90,
}
_ONLY_ON = {
    Feature.REDUX_F32: ("100a", "100f", "103a", "103f"),
    Feature.FAST_F64_MMA: ("80", "90", "90a", "100", "100a", "100f"),
}
# For each architecture, its compute capabilities and the KiB of shared memory that a block may ask for.
_ARCHITECTURES = {
    "maxwell": {50: 48, 52: 48, 53: 48},
    "pascal": {60: 48, 61: 48, 62: 48},
    "volta": {70: 96, 72: 96},
    "turing": {75: 64},
    "ampere": {80: 163},
    "ampere-graphics": {86: 99, 87: 163, 88: 99},
    "ada": {89: 99},
    "hopper": {90: 227},
    "blackwell": {100: 227},
    "blackwell-ultra": {103: 227},
    "thor": {101: 227, 110: 227},
    "blackwell-graphics": {120: 99, 121: 99},
}
_STATIC_SHARED_BYTES = 48 * 1024
_RENAMED = {101: 110}  # since PTX 9.0; the chip was never of the family of sm_100


def capability(name: str) -> int:
    """90 for `sm_90a`."""
    return int(name.removeprefix("sm_").rstrip("af"))


def architecture(gpu: int) -> str | None:
    """Of a GPU with the given capability, if it is known."""
    return next((name for name, capabilities in _ARCHITECTURES.items() if gpu in capabilities), None)


def _chip(gpu: int) -> int:
    return _RENAMED.get(gpu, gpu)


def _target(suffix: str, ptx_version: tuple[int, int]) -> Target:
    number = capability(suffix)
    features = {feature for feature, least in _FROM_CAPABILITY.items() if number >= least}
    features |= {feature for feature, suffixes in _ONLY_ON.items() if suffix in suffixes}
    name = architecture(number)
    assert name
    return Target(
        f"sm_{suffix}",
        "nvptx",
        32,
        frozenset(features),
        1024 * _ARCHITECTURES[name][number],
        name,
        ptx_version,
        static_shared_bytes=_STATIC_SHARED_BYTES,
        exact_member_masks=number < 70,
    )


NVIDIA_TARGETS = sorted(
    (_target(suffix, version) for version, suffixes in _PTX_VERSIONS.items() for suffix in suffixes.split()),
    key=lambda target: (_chip(capability(target.name)), target.name),
)


def runs_on(target: Target, gpu: int) -> bool:
    """Whether a GPU of the given capability runs the target's code: an `a` target is one chip, an `f` one a family."""
    floor = capability(target.name)
    if target.name.endswith("a"):
        return gpu >= floor and _chip(gpu) == _chip(floor)
    return gpu >= floor and (not target.name.endswith("f") or _chip(gpu) // 10 == _chip(floor) // 10)


def floor_for(gpu: int) -> Target:
    """The target that makes the most of a GPU."""
    runnable = [target for target in NVIDIA_TARGETS if runs_on(target, gpu)] or NVIDIA_TARGETS[:1]
    return max(runnable, key=lambda t: (capability(t.name), Feature.REDUX_F32 in t.features, -len(t.name)))
