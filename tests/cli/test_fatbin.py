"""One output for several `--arch` values."""

import struct

import pytest

from reducegen.runtime.cuda import open_gpu
from reducegen.runtime.cuda.function import Function
from support import EXAMPLES, cli

PTX, CUBIN = 1, 2


def compiled(*archs, options=("--emit", "fatbin")):
    return cli("compile", EXAMPLES / "warp_sum.rk", *(word for arch in archs for word in ("--arch", arch)), *options)


def images(fatbin):
    """The kind, the compute capability and the bytes of each."""
    magic, _, at, size = struct.unpack_from("<IHHQ", fatbin)
    assert (magic, at + size) == (0xBA55ED50, len(fatbin))
    while at < len(fatbin):
        kind, head, length, capability = struct.unpack_from("<H2xIQ12xI", fatbin, at)
        yield kind, capability, fatbin[at + head : at + head + length]
        at += head + length


def test_it_holds_each_targets_own_cubin_and_the_newest_ptx(tmp_path):
    assert compiled("sm_90", "sm_75", "7.5", options=("--emit", "fatbin", "-o", tmp_path / "all")).status == 0
    found = list(images((tmp_path / "all").read_bytes()))
    assert sorted(image[:2] for image in found) == [(PTX, 90), (CUBIN, 75), (CUBIN, 90)]
    for capability, image in (image[1:] for image in found if image[0] == CUBIN):
        compiled(f"sm_{capability}", options=("--emit", "cubin", "-o", tmp_path / "one"))
        assert image.rstrip(b"\0") == (tmp_path / "one").read_bytes().rstrip(b"\0")


@pytest.mark.gpu
def test_the_driver_loads_it(tmp_path):
    compiled("sm_75", "sm_80", options=("--emit", "fatbin", "-o", tmp_path / "all"))
    assert Function(open_gpu(0), (tmp_path / "all").read_bytes(), "warp_sum", (32, 1, 1), 3).handle


@pytest.mark.parametrize(
    ("archs", "options", "status", "message"),
    [
        (("sm_75", "sm_80"), (), 2, "use `--emit fatbin`"),
        (("sm_75", "sm_80"), ("--emit", "cubin"), 2, "`--emit cubin` takes one"),
        (("sm_80", "gfx942"), ("--emit", "fatbin"), 1, "for NVIDIA alone, not for gfx942"),
        (("sm_80", "sm_8"), ("--emit", "fatbin"), 1, "unknown architecture `sm_8`"),
    ],
)
def test_what_cannot_hold_several(archs, options, status, message):
    result = compiled(*archs, options=options)
    assert result.status == status and message in result.err
