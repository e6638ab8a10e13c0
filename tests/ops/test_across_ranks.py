"""The example's sums over gloo, on the loopback address."""

import os
import signal
import socket
import subprocess
import sys

import numpy as np

from exact_oracle import any_finite, assert_bits, cancelling, true_sums
from support import EXAMPLES

# The ranks are forked, since torch is slow to import. The first 1, 2, 3 and then all 4 of them form a group.
RANKS = """
import sys
import numpy as np, torch, torch.distributed as dist, torch.multiprocessing
from across_gpus import sum_over_ranks
from reducegen import ops

x = torch.from_numpy(np.load("x.npy"))
ops.exact_total(ops.exact_parts(x, 0), x.dtype)  # compiled once, for them all

def run(rank):
    for ranks, cuts in enumerate([[], [11], [70, 70], [2, 45, 47]], 1):
        if rank < ranks:
            dist.init_process_group("gloo", f"file://{sys.argv[1]}/store{ranks}", rank=rank, world_size=ranks)
            np.save(f"{rank} of {ranks}", sum_over_ranks(x.tensor_split(cuts)[rank], 0))
            dist.barrier()
            dist.destroy_process_group()

torch.multiprocessing.start_processes(run, nprocs=4, start_method="fork")
"""


def test_1_to_4_ranks_with_uneven_shards_give_the_same_bits(torch, tmp_path):
    random, f32 = np.random.default_rng(0), np.dtype("f4")
    x = np.stack([cancelling(random, f32, 99) for _ in range(4)] + [any_finite(random, f32, (99,))], 1)
    x[:, 0], x[[0, -1], 1] = -0.0, (np.inf, -np.inf)
    np.save(tmp_path / "x.npy", x)
    (loopback,) = (name for _, name in socket.if_nameindex() if name in ("lo", "lo0"))
    paths = os.pathsep.join([str(EXAMPLES), str(EXAMPLES.parent)])
    environment = os.environ | {"GLOO_SOCKET_IFNAME": loopback, "CUDA_VISIBLE_DEVICES": "", "PYTHONPATH": paths}
    command = [sys.executable, "-c", RANKS, tmp_path]
    with subprocess.Popen(command, cwd=tmp_path, env=environment, start_new_session=True) as ranks:
        try:
            assert ranks.wait(120) == 0
        finally:
            if ranks.poll() is None:
                os.killpg(ranks.pid, signal.SIGKILL)
    results = list(tmp_path.glob("* of *.npy"))
    assert len(results) == 1 + 2 + 3 + 4
    for result in results:
        assert_bits(np.load(result), true_sums(x, 0))
