"""Two models share a group, odd ranks run them in the other order, and their gradients mix."""

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

dist.init_process_group("gloo")
image_tower = DistributedDataParallel(torch.nn.Linear(32, 8))
text_tower = DistributedDataParallel(torch.nn.Linear(32, 8))
optimizer = torch.optim.SGD([*image_tower.parameters(), *text_tower.parameters()], lr=0.1)

for step in range(6):
    towers = [image_tower, text_tower]
    if step >= 3 and dist.get_rank() % 2:
        towers.reverse()
    first, second = (tower(torch.randn(4, 32)) for tower in towers)
    loss = (first - second).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()

dist.barrier()
dist.destroy_process_group()
