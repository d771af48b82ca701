"""Data-parallel training with nothing wrong."""

import time

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

dist.init_process_group("gloo")
layers = torch.nn.Linear(256, 64), torch.nn.BatchNorm1d(64), torch.nn.Linear(64, 1)
model = DistributedDataParallel(torch.nn.Sequential(*layers))
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)

for step in range(30):
    time.sleep(0.03)  # stands for loading a batch
    loss = model(torch.randn(8, 256)).square().mean()
    optimizer.zero_grad()
    loss.backward()
    if step % 10 == 9:
        dist.all_reduce(loss.detach())
    optimizer.step()

dist.barrier()
dist.destroy_process_group()
