"""One rank on one core. For each line on standard input it does that work and prints a figure."""

import os
import sys
import time

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

STACK_DEPTH = 8
BUCKETS, WIDTH = 8, 512


def pass_through():
    """The least that a Python kernel can do."""
    later = torch._C._dispatch_keyset_full_after(torch._C.DispatchKey.BackendSelect)
    redispatch = torch.ops.c10d.allreduce_.default._handle.redispatch_boxed
    library = torch.library.Library("c10d", "IMPL")
    library.impl(
        "allreduce_",
        lambda keys, *args: redispatch(keys & later, *args),
        "BackendSelect",
        with_keyset=True,
    )
    return library


def calls(count, depth=STACK_DEPTH):
    """CPU seconds a call."""
    if depth:
        return calls(count, depth - 1)
    tensor, start = torch.ones(16), time.process_time()
    for _ in range(count):
        dist.all_reduce(tensor)
    return (time.process_time() - start) / count


def steps(rows):
    """CPU seconds for a training step."""
    batch, start = torch.ones(rows, WIDTH), time.process_time()
    optimizer.zero_grad()
    model(batch).square().mean().backward()
    optimizer.step()
    return time.process_time() - start


def resident(_):
    """MiB of memory."""
    with open("/proc/self/statm") as file:
        return int(file.read().split()[1]) * os.sysconf("SC_PAGESIZE") / 2**20


os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})  # the threads of gloo inherit it
kernel = pass_through() if "--pass-through" in sys.argv else None
dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
if "--model" in sys.argv:
    torch.manual_seed(0)
    layers = nn.Sequential(*(nn.Linear(WIDTH, WIDTH, bias=False) for _ in range(BUCKETS)))
    model = DistributedDataParallel(layers, bucket_cap_mb=1)
    optimizer = torch.optim.SGD(model.parameters(), lr=0)
for line in sys.stdin:
    task, amount = line.split()
    print({"calls": calls, "steps": steps, "resident": resident}[task](int(amount)), flush=True)
dist.destroy_process_group()
