"""A result whose length a kernel decides, through the stand-in driver."""

import numpy as np
import pytest

from reducegen import LaunchError, ops

X = np.arange(40, dtype="f4")


@pytest.fixture
def compress():
    """Afresh, since it holds the kernels that it has loaded."""
    return type(ops.compress)(ops.compress.__wrapped__, ops.compress._definition)


def test_only_a_large_result_is_a_view(gpu, compress):
    for count in (0, 9, 10, 40):
        kept = compress(gpu.cupy.wrap(np.less(X, count)), gpu.cupy.wrap(X))
        assert kept.host.tolist() == list(range(count))
        assert (kept.host.base is not None) == (count >= 10)
    assert gpu.fetch(compress(gpu.array(X > 9), gpu.array(X))).tolist() == list(range(10, 40))


def test_it_waits_once_on_the_chosen_stream_and_refuses_a_capture(gpu, compress, monkeypatch):
    monkeypatch.setattr(gpu, "cuStreamSynchronize", lambda stream: gpu.log.append(f"wait for {stream}"))
    mask, x = gpu.cupy.wrap(X > 37), gpu.cupy.wrap(X)
    kept = compress(mask, x, stream=7)
    assert (kept.host.tolist(), kept.made_on) == ([38, 39], 7)
    with (
        gpu.capturing(7),
        gpu.cupy.on_stream(7),
        pytest.raises(LaunchError, match="cannot be captured in a CUDA graph"),
    ):
        compress(mask, x)
    assert gpu.log == ["launch on 7", "launch on 7", "wait for 7"]
    assert not gpu.is_capture_ruined
