"""A DDP job on gloo that leaves a profile for each rank: profiled.py FOLDER SLOW_RANK.

Each rank's profile starts and ends at other calls than its neighbour's.
"""

import sys
import time

import torch
import torch.distributed as dist
from torch.profiler import profile

folder, slow_rank = sys.argv[1], int(sys.argv[2])
dist.init_process_group("gloo")
rank = dist.get_rank()
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(8, 8))
profiler = profile(record_shapes=True)


def train():
    time.sleep(0.15 if rank == slow_rank else 0.01)
    model(torch.ones(2, 8)).sum().backward()


def gather():
    dist.all_gather([torch.zeros(3) for _ in range(dist.get_world_size())], torch.ones(3))


def share():
    dist.broadcast(torch.ones(5, dtype=torch.int64), 0)


parts = [train, gather, share] * 20
first, last = 6 + rank, len(parts) - 1 - (rank * 3) % 4
for number, part in enumerate(parts):
    if number == first:
        profiler.start()
    part()
    if number == last:
        profiler.stop()
profiler.export_chrome_trace(f"{folder}/rank{rank}.json.gz")
dist.destroy_process_group()
