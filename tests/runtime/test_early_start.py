"""A fused kernel may start before the stream's previous one has ended, so it must touch nothing until it has waited."""

import re

import numpy as np
import pytest

from reducegen import fuse
from reducegen.fusion import places


@pytest.mark.parametrize(
    ("capability", "version", "is_early"), [(90, 12030, True), (90, 12020, False), (89, 13000, False)]
)
def test_only_a_kernel_that_waits_first_is_started_early(install, capability, version, is_early):
    places._unit.cache_clear()
    gpu, x = install(capabilities=(capability,), version=version), np.arange(70_000, dtype="f4") % 7
    assert fuse(lambda x: x.sum(), device="cuda")(x) == 210_000
    assert gpu.attributes == [[(6, 1)] * is_early] * 2
    for launch in gpu.launches:
        first = re.search(r"^\t[a-z].*", launch.ptx, re.MULTILINE)[0]
        assert (first == "\tgriddepcontrol.wait;") == (capability == 90) == (".nc." not in launch.ptx)


@pytest.mark.gpu
@pytest.mark.parametrize("size", [1000, 3_000_001])
def test_each_launch_sees_all_that_the_last_wrote_in_a_stream_and_in_a_graph(torch, size):
    step, start = fuse(lambda x: (x[::-1] + x.max() % 3 + 1) % 1009), np.arange(size, dtype="i4") % 1000

    def run(function, x):
        for at in range(60):
            x = function(x) + 1 if at % 7 == 0 else function(x)
        return x

    expected, x, graph = run(step.__wrapped__, start), torch.from_numpy(start).cuda(), torch.cuda.CUDAGraph()
    run(step, x)
    torch.cuda._sleep(50_000_000)  # so that all are queued before the first starts
    np.testing.assert_array_equal(run(step, x).cpu(), expected)
    with torch.cuda.graph(graph):
        y = run(step, x)
    for _ in range(3):
        graph.replay()
        np.testing.assert_array_equal(y.cpu(), expected)
