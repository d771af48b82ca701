"""Collectives inside a compiled function, under each backend that the arguments name."""

import sys

import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as funcol


def total(hidden):
    return funcol.all_reduce(hidden, "sum", dist.group.WORLD)


def layers(hidden, weight):
    hidden = total(hidden @ weight) @ weight
    dist.all_reduce(hidden)
    return hidden


dist.init_process_group("gloo")
for backend in sys.argv[1:]:
    torch.compiler.reset()
    compiled = torch.compile(layers, backend=backend, fullgraph=True)
    for _ in range(2):
        compiled(torch.ones(4, 4), torch.ones(4, 4))
dist.destroy_process_group()
