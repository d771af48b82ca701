"""A CPU backend that returns at enqueue, as NCCL does, and never says what it has finished."""

import torch
import torch.distributed as dist
from torch._C import _distributed_c10d as c10d


def all_reduce(tensors, group, op, sparse_indices, async_op=True, timeout=-1):
    done = torch.futures.Future()
    done.set_result(tensors)
    return tensors, c10d._create_work_from_future(done).boxed()


dist.Backend.register_backend("latenccl", dist.ProcessGroupGloo, devices=["cpu"])
library = torch.library.Library("c10d", "IMPL")
library.impl("allreduce_", all_reduce, "CPU")

dist.init_process_group("latenccl")
rank, x = dist.get_rank(), torch.ones(4)
dist.all_reduce(x)  # blocking
dist.all_reduce(x, async_op=True).wait()  # awaited
(dist.send if rank else dist.recv)(x, 1 - rank, tag=7)  # p2p
dist.barrier()  # barrier
dist.destroy_process_group()
