"""A gloo job that leaves Flight Recorder dumps in both forms: dumped.py FAULT FOLDER."""

import datetime
import os
import sys
import threading
import time
from pathlib import Path

import torch
import torch.distributed as dist
from torch._C import _distributed_c10d as c10d

fault, folder = sys.argv[1], Path(sys.argv[2])
dist.init_process_group("gloo")
rank, world = dist.get_rank(), dist.get_world_size()
left, right = dist.new_group([0, 1]), dist.new_group([0, 1])
hasty = dist.new_group(timeout=datetime.timedelta(seconds=60))


def dump():
    forms = {"pickle": c10d._dump_fr_trace(), "json": c10d._dump_fr_trace_json()}
    for form, data in forms.items():
        (folder / form).mkdir(exist_ok=True)
        (folder / form / f"trace_{rank}").write_bytes(data)
    print("dumped")


def dump_on_request():
    while not (folder / "request").exists():
        time.sleep(0.01)
    dump()


def hang_in(*calls):
    """The test asks for the dumps once all ranks have said that they are in place."""
    threading.Thread(target=dump_on_request, daemon=True).start()
    works = [call(async_op=True) for call in calls]
    print("in place")
    threading.Event().wait()
    return works


def reduce_on(group):
    return lambda **options: dist.all_reduce(torch.ones(4), group=group, **options)


def step():
    dist.all_reduce(torch.ones(4))
    dist.all_gather([torch.ones(2) for _ in range(world)], torch.ones(2))
    dist.scatter(torch.ones(3), [torch.ones(3)] * world if rank == 1 else None, src=1)
    dist.gather(torch.ones(3), [torch.ones(3) for _ in range(world)] if rank == 0 else None)
    dist.all_to_all_single(torch.ones(6), torch.ones((rank + 1) * world), [1, 2, 3], [rank + 1] * 3)
    if rank < 2:
        dist.broadcast(torch.ones(2, 3), 0, group=left)
        (dist.recv if rank else dist.send)(torch.ones(1), 1 - rank)
    dist.barrier(hasty)


for _ in range(5):
    step()

if fault == "running":
    threading.Thread(target=dump_on_request, daemon=True).start()
    print("in place")
    while True:
        step()
elif fault == "stuck":
    hang_in(*[reduce_on(None)] * (rank != 2))
elif fault == "other_call":
    hang_in(reduce_on(None) if rank != 1 else lambda **o: dist.broadcast(torch.ones(4), 0, **o))
elif fault == "deadlock":
    hang_in(*[reduce_on(right if rank else left)] * (rank < 2))
elif fault == "timeout":
    if rank == 1:
        hang_in()
    dist.distributed_c10d._set_pg_timeout(datetime.timedelta(seconds=1), hasty)
    try:
        dist.all_reduce(torch.ones(4), group=hasty)
    except RuntimeError:
        hang_in()
dump()
dist.barrier()
os._exit(0)
