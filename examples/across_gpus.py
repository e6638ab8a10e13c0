"""Column sums of rows that are spread over ranks, with the same bits however many ranks there are.

    torchrun --standalone --nproc-per-node=3 examples/across_gpus.py

With a GPU for each rank it uses NCCL, and otherwise gloo and tensors on the host.
"""

import os

import torch
import torch.distributed as dist

from reducegen import ops


def sum_over_ranks(shard, axis=None):
    """Integers add to the same in any order, so it does not matter how `all_reduce` goes about it."""
    parts = ops.exact_parts(shard, axis)
    dist.all_reduce(parts)
    return ops.exact_total(parts, shard.dtype)


def main():
    has_gpus = torch.cuda.device_count() >= int(os.environ["LOCAL_WORLD_SIZE"])
    if has_gpus:
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    dist.init_process_group("nccl" if has_gpus else "gloo")
    rank, ranks = dist.get_rank(), dist.get_world_size()

    rows = torch.randn(1000, 3, generator=torch.Generator().manual_seed(0))
    shard = rows[len(rows) * rank**2 // ranks**2 : len(rows) * (rank + 1) ** 2 // ranks**2]  # uneven
    totals = sum_over_ranks(shard.to("cuda" if has_gpus else "cpu"), axis=0)
    if rank == 0:
        print(*(total.hex() for total in totals.tolist()))
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
