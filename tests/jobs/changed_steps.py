"""A DDP loop, with the changes that its arguments name, such as `slow_from=20 extra=1`."""

import sys
import time

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

SETTINGS = {"steps": 20, "slow_from": 10**9, "delay_ms": 500, "width": 64, "extra": 0}
SETTINGS |= {name: int(value) for name, value in (word.split("=") for word in sys.argv[1:])}


def load_batch(step):
    if step >= SETTINGS["slow_from"]:
        time.sleep(SETTINGS["delay_ms"] / 1000)  # loading
    return torch.randn(4, 64)


dist.init_process_group("gloo")
model = DistributedDataParallel(torch.nn.Linear(64, SETTINGS["width"]))
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for step in range(SETTINGS["steps"]):
    loss = model(load_batch(step)).mean()
    loss.backward()
    if SETTINGS["extra"]:
        dist.broadcast(torch.ones(256), 0)  # extra
    time.sleep(0.015)  # the update
    dist.all_reduce(loss.detach())
    optimizer.step()
dist.destroy_process_group()
