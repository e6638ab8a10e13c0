"""A hand-written kernel takes its place among the generated ones."""

import numpy as np
import pytest

import reducegen
from reducegen import LaunchError
from reducegen.fusion import routines
from reducegen.fusion.graph.nodes import Buffer
from reducegen.fusion.graph.sizes import ceil_div
from reducegen.fusion.trace.stages import refuse_on_the_host

KERNEL = """import "twice.rk";

// A comment.
kernel doubled<T, const THREADS: i32, const ADDS: bool>(
    x: T[x_size], y: out T[y_size], first: i64, step: i64, count: i64, more: f32, blocks: i64,
) grid(blocks) block(THREADS) {
    let at = i64(block_id.x) * THREADS + thread_id.x;
    if at < count { y[at] = twice(x[first + at * step]) + if ADDS { T(more) } else { 0 }; }
}
"""


@pytest.fixture
def doubled(tmp_path):
    (tmp_path / "twice.rk").write_text("fn twice<T>(v: T) -> T { return v + v; }\n")
    (file := tmp_path / "doubled.rk").write_text(KERNEL)

    def function(x, more=0.0):
        refuse_on_the_host(x < 0, "`x` is negative")
        (buffer, first, (step,)), (count,) = routines.strided(x), x.sizes
        y, params = Buffer("y", x.type, count), {"T": x.type, "THREADS": 32, "ADDS": True}
        numbers = {"first": first, "step": step, "count": count, "more": more, "blocks": ceil_div(count, 32)}
        routines.launch(file, "doubled", "to test", 0, params, x=buffer, y=y, **numbers)
        return routines.read(y, x.sizes)

    return function


def check(doubled, options):
    alone = reducegen.fuse(doubled, **options)
    between = reducegen.fuse(lambda x: doubled(doubled(x + 1))[::2].sum(), **options)
    for x in (np.arange(70, dtype="f4"), np.arange(100, dtype="f2")[::-3], np.zeros(0, "f4")):
        np.testing.assert_array_equal(alone(x, 0.5), 2 * x + 0.5, strict=True)
        assert between(x) == (4 * (x + 1))[::2].sum()
    x = np.ones(9, "f4")
    assert len(alone.explain(x)) == 1
    assert [launch["schedule"] for launch in between.explain(x)] == ["map", "doubled", "doubled", "rows"]
    reducegen.compile(between.source(x), arch=options["arch"]).explain()
    out = np.zeros(9, "f4")
    with pytest.raises(LaunchError, match="`x` is negative"):
        alone(-x, out=out)
    assert not out.any()


def test_on_nvidia(doubled, nvidia):
    check(doubled, nvidia)


def test_on_other_vendors(doubled, other_vendor):
    check(doubled, other_vendor)
