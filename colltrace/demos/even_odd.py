"""Even ranks report statistics in a step in which odd ranks do not, and the job hangs."""

import torch
import torch.distributed as dist

import colltrace

dist.init_process_group("gloo")
statistics = dist.new_group(group_desc="statistics")
unreported = 0

for _ in range(10):
    unreported += 8 if dist.get_rank() % 2 else 10
    if unreported >= 40:
        dist.all_reduce(torch.tensor([unreported, 0]), group=statistics)
        unreported = 0
    gradients = torch.ones(1024)
    dist.all_reduce(gradients)
    colltrace.step()

dist.destroy_process_group()
