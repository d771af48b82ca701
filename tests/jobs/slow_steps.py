"""A DDP loop, or a pipeline, that loses time in the way that its argument names."""

import gc
import sys
import time

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

DELAY_S = 0.25


class Cycle:
    """Garbage that is slow to collect, whatever the machine."""

    def __init__(self):
        self.itself = self

    def __del__(self):
        time.sleep(2 * DELAY_S)


def logits_head(is_slow):
    time.sleep(DELAY_S * is_slow)


def checkpoint(block, *inputs):
    """As activation checkpointing, which is ordinary work."""
    return block(*inputs)


def data_parallel(how):
    model = DistributedDataParallel(nn.Linear(16, 1))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    gc.freeze()
    for step in range(16 if how != "loading" else 10):
        if how == "loading" and rank == 2:
            time.sleep(DELAY_S)  # loading
        if how == "garbage" and rank == 1 and step % 3 == 2:
            Cycle()
            gc.collect()
        if how == "words":
            checkpoint(logits_head, rank == 1 and step % 3 == 2)
        if how == "rank 0" and rank == 0 and step % 4 == 2:
            time.sleep(2 * DELAY_S)
        model(torch.randn(4, 16)).sum().backward()
        optimizer.step()
        if how == "checkpoint" and step % 3 == 2:
            time.sleep(DELAY_S * (rank == 0))
            dist.barrier()


def pipeline():
    activations, last = torch.ones(16), dist.get_world_size() - 1
    for _ in range(7):
        for way in (1, 1, -1, -1):
            if 0 <= rank - way <= last:
                dist.recv(activations, rank - way)
            time.sleep(DELAY_S / 2 if rank == 1 and way == 1 else 0.002)  # stage
            if 0 <= rank + way <= last:
                dist.send(activations, rank + way)


def replicated_pipeline():
    """Two stages on two replicas each. The second works 1.8 times as long."""
    replicas, _ = dist.new_subgroups_by_enumeration([[0, 1], [2, 3]])
    activations, stage = torch.ones(64), rank // 2
    for _ in range(8):
        for _ in range(2):
            if stage == 1:
                dist.recv(activations, rank - 2)
            time.sleep((0.1, 0.18)[stage])
            if stage == 0:
                dist.send(activations, rank + 2)
        dist.all_reduce(activations, group=replicas)


dist.init_process_group("gloo")
rank = dist.get_rank()
if sys.argv[1] == "pipeline":
    pipeline()
elif sys.argv[1] == "stage":
    replicated_pipeline()
else:
    data_parallel(sys.argv[1])
dist.barrier()
dist.destroy_process_group()
