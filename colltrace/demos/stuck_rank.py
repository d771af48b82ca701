"""In a 2 x 2 mesh one rank waits for a batch that never comes, and all others wait behind it."""

import queue

import torch
import torch.distributed as dist

import colltrace

dist.init_process_group("gloo")
tensor_group, _ = dist.new_subgroups_by_enumeration([[0, 1], [2, 3]], group_desc="tensor")
data_group, _ = dist.new_subgroups_by_enumeration([[0, 2], [1, 3]], group_desc="data")
batches: queue.Queue[torch.Tensor] = queue.Queue()
for _ in range(5 if dist.get_rank() == 3 else 10):
    batches.put(torch.ones(4, 16))

for _ in range(10):
    activations = batches.get()
    dist.all_reduce(activations, group=tensor_group)
    dist.all_reduce(activations.sum(dim=0), group=data_group)
    colltrace.step()

dist.destroy_process_group()
