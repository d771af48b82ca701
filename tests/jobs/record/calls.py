"""Every kind of call, handle, group and refusal, on three ranks. Comments label the lines."""

import contextlib
import threading
import warnings
import weakref

import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as funcol
from torch.distributed import all_reduce as imported_early
from torch.overrides import TorchFunctionMode

import colltrace

warnings.simplefilter("ignore")
dist.init_process_group("gloo")  # init
rank, world = dist.get_rank(), dist.group.WORLD
x, wide, three = torch.ones(2, 3), torch.ones(6, 3), [torch.ones(2, 3) for _ in range(3)]
right, left = (rank + 1) % 3, (rank - 1) % 3

imported_early(x.clone(), dist.ReduceOp.MAX)  # all_reduce
dist.broadcast(x.double(), 2)  # broadcast
dist.reduce(x.clone(), 1)  # reduce
dist.all_gather(three, x)  # all_gather
dist.all_gather_into_tensor(wide, x)  # all_gather_into_tensor
dist.gather(x, three if rank == 1 else None, 1)  # gather
dist.scatter(x, three if rank == 1 else None, 1)  # scatter
dist.reduce_scatter_tensor(x.clone(), wide)  # reduce_scatter
dist.all_to_all_single(wide.clone(), wide)  # even all_to_all
received = torch.ones(3 * (rank + 1), 3)
dist.all_to_all_single(received, wide, [rank + 1] * 3, [1, 2, 3])  # uneven all_to_all
dist.all_reduce(torch.eye(4)[:, :3].triu(rank).to_sparse())  # sparse
dist.all_gather_object([None] * 3, "x" * rank)  # object
dist.monitored_barrier()  # monitored_barrier
world.allreduce([x.clone()]).wait()  # method
funcol.wait_tensor(funcol.all_reduce(x, "sum", world))  # functional
with dist._coalescing_manager():  # coalesced
    dist.all_reduce(x.clone())
    dist.all_reduce(wide.clone())
with torch.inference_mode():
    dist.all_reduce(torch.ones(1))  # inference
for op, size, async_op in (("SUM", 1, 0), ("MIN", 1, 0), ("MIN", 2, 0), ("MIN", 2, 1)):
    reduce_op = getattr(dist.ReduceOp, op)
    work = dist.all_reduce(torch.ones(size), reduce_op, async_op=bool(async_op))  # loop
work.wait()
colltrace.step()

dist.all_reduce(x.clone(), async_op=True).wait()  # waited
dist.all_reduce(x.clone(), async_op=True).get_future().wait()  # handed over
dist.all_reduce(x.clone(), async_op=True)  # dropped
if rank != 0:
    dist.recv(torch.ones(1), 0, tag=9)
work = dist.all_reduce(x.clone(), async_op=True)  # polled
if rank == 0:
    assert not any(work.is_completed() for _ in range(1000))
    for peer in (1, 2):
        dist.send(torch.ones(1), peer, tag=9)
while not work.is_completed():
    pass

if rank == 0:
    dist.send(x, 2, tag=5)  # send
elif rank == 2:
    dist.recv(x, tag=5)  # any source
ring = [dist.P2POp(dist.isend, x, right), dist.P2POp(dist.irecv, x.clone(), left)]
for work in dist.batch_isend_irecv(ring):  # batch
    work.wait()

neighbours = [1] if rank == 1 else [0, 2]
local = dist.new_group(neighbours, use_local_synchronization=True)  # local group
dist.barrier(local)  # on local group
pair = dist.new_group([2, 1], group_desc="pair")  # new_group
dist.broadcast(x, 2, pair)  # subgroup
dist.destroy_process_group(pair)  # destroy

with contextlib.suppress(TypeError):
    dist.all_reduce([x])  # refused in Python
with contextlib.suppress(RuntimeError, ValueError):
    dist.all_gather(three[:2], x)  # refused by the backend
with contextlib.suppress(TypeError):
    dist.isend("text", right)  # refused send
with contextlib.suppress(TypeError):
    dist.gather_object(threading.Lock(), [None] * 3 if rank == 0 else None)  # unpicklable
if rank != 0:
    with contextlib.suppress(ValueError, TypeError):
        dist.broadcast(x, 2, group=pair)  # destroyed
dist.barrier()  # after refusals


def from_thread():
    dist.all_reduce(x.clone())  # thread


worker = threading.Thread(target=from_thread, name="metrics")
worker.start()
worker.join()


class Listing(TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        seen.append(function.__name__)
        return function(*args, **(kwargs or {}))


seen = []
with Listing():
    world.allreduce([x]).wait()
print("torch functions:", seen)

short_lived = torch.ones(5)
watcher = weakref.ref(short_lived)
dist.all_reduce(short_lived, async_op=True).wait()
del short_lived
while watcher() is not None:  # gloo's thread lets go of it a moment later
    pass
dist.barrier()
dist.destroy_process_group()  # finalize
