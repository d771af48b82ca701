"""A CPU backend that behaves as NCCL does: a call returns once it is on the device's queue.

The device is a thread that works through the queue with gloo. Rank 1 skips the last all_reduce,
so that rank 0's device never finishes it and its host blocks later, as in an `.item()`.
"""

import json
import queue
import sys
import threading
import time

import torch
import torch.distributed as dist
from torch._C import _distributed_c10d as c10d

stream = queue.Queue()
status = {"last_enqueued_collective": "-1", "last_completed_collective": "-1"}


def device():
    while True:
        stream.get()()
        stream.task_done()


def all_reduce(tensors, group, op, sparse_indices, async_op=True, timeout=-1):
    number = str(max(int(status["last_enqueued_collective"]), 0) + 1)
    status["last_enqueued_collective"] = number

    def run():
        time.sleep(0.05)
        gloo.allreduce(tensors).wait()
        status["last_completed_collective"] = number

    stream.put(run)
    if not async_op:
        return tensors, dist.Work.boxed(None)  # NCCL has no Work for a synchronous call
    done = torch.futures.Future()
    done.set_result(tensors)
    return tensors, c10d._create_work_from_future(done).boxed()


def dump(includeCollectives=True):
    assert not includeCollectives, "that would query events, which breaks a graph's capture"
    return json.dumps({"pg_status": {"0": status}})


class Event:
    def __init__(self, enable_timing):
        self.passed_ns = None

    def record(self, on):
        on(lambda: setattr(self, "passed_ns", time.monotonic_ns()))

    def query(self):
        return self.passed_ns is not None

    def elapsed_time(self, later):
        return (later.passed_ns - self.passed_ns) / 1e6


torch.cpu.Event = Event
torch.cpu.current_stream = lambda device: stream.put
torch.cpu.Stream = lambda device: lambda action: action()
c10d._dump_nccl_trace_json = dump
dist.ProcessGroupGloo.uid = 0
dist.Backend.register_backend("latenccl", dist.ProcessGroupGloo, devices=["cpu"])
library = torch.library.Library("c10d", "IMPL")
library.impl("allreduce_", all_reduce, "CPU")

dist.init_process_group("latenccl")
gloo = dist.group.WORLD._get_backend(torch.device("cpu"))
threading.Thread(target=device, daemon=True).start()
rank, x = dist.get_rank(), torch.ones(4)

if sys.argv[1:] == ["p2p"]:
    (dist.send if rank else dist.recv)(x, 1 - rank, tag=7)  # p2p
    dist.barrier()  # barrier
    dist.destroy_process_group()
    sys.exit()

dist.all_reduce(x)  # first
dist.all_reduce(x, async_op=True).wait()  # second
stream.join()
dist.all_reduce(x)  # third
if rank == 0:
    dist.all_reduce(x)  # stuck
stream.join()
threading.Event().wait()
