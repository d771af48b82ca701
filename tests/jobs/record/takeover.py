"""Trains until every rank has taken up a native build, with calls under way when it does."""

import os
import time

import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as funcol
from torch.nn.parallel import DistributedDataParallel

from colltrace.record.torch import native

dist.init_process_group("gloo")
model = DistributedDataParallel(torch.nn.Linear(2, 2))
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
work = dist.all_reduce(torch.ones(3), async_op=True)  # early handle
summed = funcol.all_reduce(torch.ones(4), "sum", dist.group.WORLD)  # early functional
steps_on_native = 0
while steps_on_native < 2:
    model(torch.ones(2)).sum().backward()  # backward
    optimizer.step()
    is_native = torch.tensor(len(native.registered))
    dist.all_reduce(is_native, dist.ReduceOp.MIN)  # vote
    steps_on_native += int(is_native)
    time.sleep(0.1)
work.wait()
assert summed.wait()[0] == dist.get_world_size()
try:
    print("child", os.wait())
except ChildProcessError:
    print("no child")
dist.destroy_process_group()
