"""One rank on one core. For each line on standard input it does that work and prints a figure."""

import functools
import itertools
import os
import random
import sys
import time

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

STACK_DEPTH = 8
LAYERS, WIDTH = 8, 512
STEPS_IN_A_TURN = 3
BUILD_DEADLINE_S = 900
TENSOR = torch.ones(16)
functional = torch.ops._c10d_functional
numbers = itertools.count()
kept = []


def pass_through(operator):
    """The least that a Python kernel can do."""
    later = torch._C._dispatch_keyset_full_after(torch._C.DispatchKey.BackendSelect)
    redispatch = operator.default._handle.redispatch_boxed
    library = torch.library.Library(operator.default.namespace, "IMPL")
    library.impl(
        operator.__name__,
        lambda keys, *args: redispatch(keys & later, *args),
        "BackendSelect",
        with_keyset=True,
    )
    return library


def blocking(tensor):
    dist.all_reduce(tensor)


def asynchronous(tensor):
    dist.all_reduce(tensor, async_op=True).wait()


def functional_call(tensor):
    functional.wait_tensor(functional.all_reduce(tensor, "sum", group_name))


def same_shapes(count):
    return [TENSOR] * count


def new_shapes(count):
    """Tensors of shapes that no earlier one had. They are empty, so that all take as long."""
    return [torch.empty(0, next(numbers)) for _ in range(count)]


def calls(call, make_tensors, count, depth=STACK_DEPTH):
    """CPU seconds a call."""
    if depth:
        return calls(call, make_tensors, count, depth - 1)
    tensors, start = make_tensors(count), time.process_time()
    for tensor in tensors:
        call(tensor)
    return (time.process_time() - start) / count


def until_native(_):
    """Make calls until the recorder is on the native path. Seconds since the initialization."""
    native = sys.modules["colltrace.record.torch.native"]
    while True:
        is_native = torch.tensor(len(native.registered))
        dist.all_reduce(is_native, dist.ReduceOp.MIN)
        waited_s = time.monotonic() - initialized
        if is_native:
            return waited_s
        assert waited_s < BUILD_DEADLINE_S, "no native build came"
        time.sleep(0.1)


def steps(rows):
    """CPU seconds a step, after one that brings back what other jobs have put out of the caches."""
    step(rows)
    return sum(step(rows) for _ in range(STEPS_IN_A_TURN)) / STEPS_IN_A_TURN


def step(rows):
    """CPU seconds for a training step."""
    batch, start = torch.ones(rows, WIDTH), time.process_time()
    optimizer.zero_grad()
    model(batch).square().mean().backward()
    optimizer.step()
    return time.process_time() - start


def resident(_):
    """MiB of memory."""
    with open("/proc/self/statm") as file:
        return int(file.read().split()[1]) * os.sysconf("SC_PAGESIZE") / 2**20


def own_threads(_):
    """CPU seconds that the recorder's threads have used."""
    threads = sys.modules["colltrace.record.threads"]
    idents = filter(threads.is_own_thread, sys._current_frames())
    return sum(time.clock_gettime(time.pthread_getcpuclockid(ident)) for ident in idents)


def new_model(_):
    """Go on with a new model, elsewhere in memory: where its tensors lie changes a step's time."""
    global model, optimizer
    kept.append(torch.empty(random.randrange(WIDTH * WIDTH)))
    model = make_model()
    optimizer = torch.optim.SGD(model.parameters(), lr=0)
    kept.append(model)
    return len(kept)


def make_model():
    torch.manual_seed(0)
    layers = nn.Sequential(*(nn.Linear(WIDTH, WIDTH, bias=False) for _ in range(LAYERS)))
    if "--ddp" in sys.argv:
        return DistributedDataParallel(layers, bucket_cap_mb=1)
    from torch.distributed.fsdp import fully_shard

    mesh = dist.init_device_mesh("cpu", (size,))
    for module in (*layers, layers):
        fully_shard(module, mesh=mesh)
    return layers


TASKS = {
    "blocking": functools.partial(calls, blocking, same_shapes),
    "asynchronous": functools.partial(calls, asynchronous, same_shapes),
    "functional": functools.partial(calls, functional_call, same_shapes),
    "new-shape": functools.partial(calls, blocking, new_shapes),
    "until_native": until_native,
    "new_model": new_model,
    "step": step,
    "steps": steps,
    "own_threads": own_threads,
    "resident": resident,
}
rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
cores = sorted(os.sched_getaffinity(0), reverse=True)
os.sched_setaffinity(0, {cores[rank % len(cores)]})  # the threads of gloo inherit it
if "--pass-through" in sys.argv:
    kept += map(pass_through, (torch.ops.c10d.allreduce_, functional.wait_tensor))
dist.init_process_group("gloo", store=dist.FileStore(sys.argv[1], size), rank=rank, world_size=size)
initialized, group_name = time.monotonic(), dist.group.WORLD.group_name
if "--ddp" in sys.argv or "--fsdp2" in sys.argv:
    new_model(0)
for line in sys.stdin:
    task, amount = line.split()
    print(TASKS[task](int(amount)), flush=True)
dist.destroy_process_group()
