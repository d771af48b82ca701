"""One rank loads its batches slowly, and every step of every rank waits for it."""

import time

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

dist.init_process_group("gloo")
model = DistributedDataParallel(torch.nn.Linear(256, 64))
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)


def load_batch() -> torch.Tensor:
    time.sleep(0.12 if dist.get_rank() == 2 else 0.03)
    return torch.randn(8, 256)


for _ in range(40):
    model(load_batch()).square().mean().backward()
    optimizer.step()
    optimizer.zero_grad()

dist.barrier()
dist.destroy_process_group()
