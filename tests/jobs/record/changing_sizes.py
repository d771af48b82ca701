"""Calls whose sizes never repeat, on two ranks. Comments label the lines."""

import contextlib

import torch
import torch.distributed as dist

dist.init_process_group("gloo")
rank = dist.get_rank()
for n in range(1, 41):
    dist.all_reduce(torch.ones(n, 3), async_op=n % 2 == 0)  # plain
    dist.all_gather([torch.ones(n), torch.ones(n)], torch.ones(n))  # listed
    sent, received = [n, 2 * n], [(rank + 1) * n] * 2
    outputs, inputs = torch.ones(sum(received), 2).double(), torch.ones(3 * n, 2).double()
    dist.all_to_all_single(outputs, inputs, received, sent)  # routed
    with contextlib.suppress(RuntimeError):
        dist.all_to_all_single(outputs, inputs, received, [n - 30, 1])  # refused
dist.destroy_process_group()
