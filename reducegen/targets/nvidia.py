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
    Feature.REDUX: 80,
    Feature.NAN_MINMAX: 80,
    Feature.CLUSTERS: 90,
}
_ONLY_ON = {
    Feature.REDUX_F32: ("100a", "100f", "103a", "103f"),
    Feature.FAST_F64_MMA: ("80", "90", "90a", "100", "100a", "100f"),
}


def capability(name: str) -> int:
    """90 for `sm_90a`."""
    return int(name.removeprefix("sm_").rstrip("af"))


def _target(suffix: str, ptx_version: tuple[int, int]) -> Target:
    features = {feature for feature, least in _FROM_CAPABILITY.items() if capability(suffix) >= least}
    features |= {feature for feature, suffixes in _ONLY_ON.items() if suffix in suffixes}
    return Target(f"sm_{suffix}", "nvptx", 32, frozenset(features), 48 * 1024, "hopper", ptx_version)


NVIDIA_TARGETS = sorted(
    (_target(suffix, version) for version, suffixes in _PTX_VERSIONS.items() for suffix in suffixes.split()),
    key=lambda target: (capability(target.name), target.name),
)


def runs_on(target: Target, gpu: int) -> bool:
    """Whether a GPU of the given capability runs the target's code: an `a` target is one chip, an `f` one a family."""
    floor = capability(target.name)
    if target.name.endswith("a"):
        return gpu == floor
    return gpu >= floor and (not target.name.endswith("f") or gpu // 10 == floor // 10)


def floor_for(gpu: int) -> Target:
    """The target that makes the most of a GPU."""
    runnable = [target for target in NVIDIA_TARGETS if runs_on(target, gpu)] or NVIDIA_TARGETS[:1]
    return max(runnable, key=lambda t: (capability(t.name), Feature.REDUX_F32 in t.features, -len(t.name)))
