"""What `compile` does with several `--arch` values."""

from __future__ import annotations

from dataclasses import replace

from reducegen import pipeline
from reducegen.cli.options import Shared, UsageError, selected_kernels
from reducegen.errors import CompileError
from reducegen.module import Unit
from reducegen.targets import find_target


def for_first_arch(shared: Shared, archs: list[str], emit: str | None) -> Shared:
    """Only a fat binary and a header hold code for more."""
    first = archs[0] if archs else None
    others = [arch for arch in archs if find_target(arch) != find_target(archs[0])]
    if emit == "cuda":  # it serves every floor, so only another vendor's target matters: that is refused
        first = next((arch for arch in archs if find_target(arch).backend != "nvptx"), first)
    elif others and emit != "fatbin":
        kind = f"`--emit {emit}`" if emit else "the target's own code"
        raise UsageError(
            f"argument --arch: given as both `{first}` and `{others[0]}`, but {kind} takes one; "
            "use `--emit fatbin`, or run the command once for each"
        )
    return replace(shared, arch=first)


def fat_binary(unit: Unit, names: list[str], archs: list[str]) -> bytes:
    """The unit's kernels, compiled for each target with that target's own recipes."""
    from reducegen.backends.nvptx.ptxas import to_fatbin

    first = unit.options.target
    targets = dict.fromkeys([first, *map(find_target, archs)])
    for target in (target for target in targets if target.backend != "nvptx"):
        raise CompileError(f"a fat binary holds code for NVIDIA alone, not for {target.name}")
    kernels = {first: selected_kernels(unit, names)}
    for target in list(targets)[1:]:
        other = Unit(unit.source, replace(unit.options, target=target), unit.params, unit.device_name)
        kernels[target] = [compiled for each in kernels[first] for compiled in other.kernels(each.written.name)]
    return to_fatbin({target: str(pipeline.emit("ptx", each)) for target, each in kernels.items()})
