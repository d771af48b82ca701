"""Small trainings whose values may go wrong.

`NAME RANK STEP` runs one, with its fault on that rank in that step. `healthy NAME...` runs some
without a fault, and those that are named in no fault have none to make.
"""

import contextlib
import copy
import gc
import math
import os
import signal
import sys
import time
import weakref

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.fsdp import fully_shard
from torch.nn.parallel import DistributedDataParallel as DDP

WIDTH, STEPS = 8, int(os.environ.get("STEPS", "6"))


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.body, self.head = nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, WIDTH)

    def forward(self, x):
        return self.head(self.body(x))


def net(seed=0):
    torch.manual_seed(seed)
    return Net()


def sgd(model):
    return torch.optim.SGD(model.parameters(), lr=0.01)


def is_now(step):
    return (rank, step) == fault


def batch(step, bad=False):
    x = torch.randn(4, WIDTH, generator=torch.Generator().manual_seed(step * size + rank))
    if bad:
        x[0, 0] = math.nan
    return x


def backward(model, x):
    model.zero_grad()
    loss = model(x).square().mean()
    loss.backward()  # gradients
    return loss.detach()


def train(model, optimizer=None, bad_sample=False):
    """Yields each step's number and loss between its backward pass and its update."""
    optimizer = optimizer or sgd(model)
    for step in range(STEPS):
        yield step, backward(model, batch(step, bad_sample and is_now(step)))
        optimizer.step()


def nudge(parameter):
    """Flip the lowest bit of one element."""
    local = getattr(parameter, "_local_tensor", parameter).detach()
    local.view(-1)[:1].view(torch.int32).bitwise_xor_(1)


def bad_sample():
    model = DDP(net())
    for _, loss in train(model, bad_sample=True):
        dist.all_reduce(loss)


def bad_layer():
    """Only the second bucket is not finite."""
    model = DDP(net(), bucket_cap_mb=1e-4)
    for step, _ in train(model):
        if is_now(step + 1):
            model.module.body.weight.register_hook(lambda gradient: gradient * math.inf)


def bad_sample_in_fsdp():
    model = net()
    for module in (model.body, model.head, model):
        fully_shard(module, mesh=dist.init_device_mesh("cpu", (size,)))
    for _ in train(model, bad_sample=True):
        pass


def bad_stage():
    """A pipeline, in which a NaN goes forward and then comes back."""
    stage = net(rank)
    optimizer = sgd(stage)
    for step in range(STEPS):
        x = batch(step)
        if rank:
            dist.recv(x, rank - 1)
        y = stage(x.requires_grad_()) * (math.nan if is_now(step) else 1)
        gradient = y.detach() / 100
        if rank < size - 1:
            dist.send(y.detach(), rank + 1)  # activations
            dist.recv(gradient, rank + 1)
        optimizer.zero_grad()
        y.backward(gradient)
        if rank:
            dist.send(x.grad, rank - 1)
        optimizer.step()


def bad_metric():
    for step, _ in train(DDP(net())):
        accuracy = torch.zeros(1) / (0 if is_now(step) else 1)
        dist.all_reduce(accuracy)  # metric


def bad_sum():
    """No model, and no steps."""
    total = torch.ones(4)
    for step in range(STEPS):
        total[0] = math.inf if is_now(step) else total[0]
        dist.all_reduce(total)  # sum


def skipped_sample():
    model = DDP(net())
    optimizer = sgd(model)
    for step in range(STEPS):
        dist.all_reduce(loss := backward(model, batch(step, is_now(step))))
        if loss.isfinite():
            optimizer.step()


def with_scaler(steps, is_bad, fused=False):
    """The scale is so large that the first steps overflow, and it soon grows back."""
    model = DDP(net())
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, fused=fused)
    scaler = torch.amp.GradScaler("cpu", 2.0**127, backoff_factor=2.0**-4, growth_interval=1)
    scales = []
    for step in range(steps):
        optimizer.zero_grad()
        loss = model(batch(step, is_bad(step)) * (1 + 9 * rank)).square().mean()
        scaler.scale(loss).backward()  # gradients
        scaler.unscale_(optimizer)
        norm = nn.utils.clip_grad_norm_(model.parameters(), 1)
        scaler.step(optimizer)
        scaler.update()
        dist.all_reduce(norm)
        scales.append(scaler.get_scale())
    assert scales[0] < 2.0**127


def overflows():
    with_scaler(12, lambda step: False)
    with_scaler(12, lambda step: False, fused=True)


def bad_sample_under_scaler():
    with_scaler(8, is_now)


def stuck_scaler():
    with_scaler(18, lambda step: rank == fault[0] and step >= fault[1])


def step_past_scaler():
    model, scaler = DDP(net()), torch.amp.GradScaler("cpu")
    optimizer = sgd(model)
    for step in range(STEPS):
        scaler.scale(model(batch(step, is_now(step))).mean()).backward()  # gradients
        optimizer.step()


def local_scheduler():
    model = DDP(net())
    optimizer = sgd(model)
    scheduler = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, patience=0)
    for step, _ in train(model, optimizer):
        scheduler.step(100 if is_now(step) else 1 / (1 + step))


def flipped_bit():
    model = DDP(net())
    for step, _ in train(model):
        if is_now(step):
            nudge(model.module.body.weight)


def flipped_bit_when_compiled():
    model = DDP(net())
    for step, _ in train(torch.compile(model, backend="eager")):
        if is_now(step):
            nudge(model.module.body.weight)
    assert torch._dynamo.utils.counters["stats"]["unique_graphs"] == 1


def flipped_bit_in_hsdp():
    mesh, model = dist.init_device_mesh("cpu", (2, 2), mesh_dim_names=("copy", "shard")), net()
    for module in (model.body, model.head, model):
        fully_shard(module, mesh=mesh)
    for step, _ in train(model):
        if is_now(step):
            nudge(model.head.weight)


def flipped_bit_without_ddp():
    model = net()
    for step, _ in train(model):
        for parameter in model.parameters():
            dist.all_reduce(parameter.grad)  # gradients
        if is_now(step):
            nudge(model.head.bias)


def step_without_sync():
    """Each rank steps on its own gradients, and the copies are never averaged."""
    model = DDP(net())
    optimizer = sgd(model)
    for step in range(8):
        with model.no_sync() if step == fault[1] else contextlib.nullcontext():
            backward(model, batch(step))
        optimizer.step()


def wrong_result():
    """Something that torch does not know of writes to the tensor."""
    for step, _ in train(DDP(net())):
        total = torch.ones(4)
        work = dist.all_reduce(total, async_op=True)  # sum
        dist.barrier()
        if is_now(step):
            total.numpy()[1] += 1
        work.wait()


def legal_values():
    """Infinities that start a search or mask a sum, NaN as padding, and results that are used."""
    model = net()
    model.register_buffer("lowest", torch.tensor([math.inf, math.nan]))
    for step, _ in train(DDP(model)):
        best, mask = torch.tensor([math.inf if rank else step + 0.5]), torch.tensor([0, -math.inf])
        dist.all_reduce(best, dist.ReduceOp.MIN)
        dist.all_reduce(-torch.tensor([math.inf]), dist.ReduceOp.MAX)
        dist.all_reduce(mask)
        dist.all_gather(list(torch.empty(size, 1)), torch.tensor([math.nan if rank else 1.0]))
        dist.broadcast(torch.tensor([math.nan if rank else 1.0]), 0)
        work = dist.all_reduce(used := torch.ones(4), async_op=True)
        dist.barrier()
        used += rank
        work.wait()
        dist.all_reduce(torch.eye(2).to_sparse())


def local_state():
    """Buffers, ignored and frozen parameters, and a hook that sums over another group."""
    pairs, _ = dist.new_subgroups_by_enumeration([[0, 1], [2, 3]])
    copies, _ = dist.new_subgroups_by_enumeration([[0, 2], [1, 3]])
    model = nn.Sequential(net(rank % 2), nn.BatchNorm1d(WIDTH), net(rank))
    model[2].head.requires_grad_(False)
    model[1].bias.register_post_accumulate_grad_hook(lambda p: dist.all_reduce(p.grad, group=pairs))
    DDP._set_params_and_buffers_to_ignore_for_model(model, ["2.body.weight", "2.body.bias"])
    wrapped = DDP(model, process_group=copies, broadcast_buffers=False)
    model[2].head.bias.add_(rank)
    for _ in train(wrapped):
        pass


def local_sgd():
    from torch.distributed.algorithms.ddp_comm_hooks import post_localSGD_hook as hooks
    from torch.distributed.algorithms.model_averaging.averagers import PeriodicModelAverager

    pairs, _ = dist.new_subgroups(2)
    model, averager = DDP(net()), PeriodicModelAverager(period=3, warmup_steps=2)
    model.register_comm_hook(hooks.PostLocalSGDState(None, pairs, 2), hooks.post_localSGD_hook)
    optimizer = sgd(model)
    for step in range(8):
        backward(model, batch(step))
        optimizer.step()
        averager.average_parameters(model.parameters())
    model = DDP(net())
    optimizer = sgd(model)
    for step in range(14):
        with contextlib.nullcontext() if step % 2 else model.no_sync():
            backward(model, batch(step))
        optimizer.step()
        for parameter in model.parameters() if step == 9 else ():
            dist.all_reduce(parameter.data.div_(size))


def zero():
    from torch.distributed.optim import ZeroRedundancyOptimizer

    model = DDP(net(), gradient_as_bucket_view=True, find_unused_parameters=True)
    for _ in train(model, ZeroRedundancyOptimizer(model.parameters(), torch.optim.Adam)):
        pass


def tensor_parallel():
    from torch.distributed.tensor import parallel

    mesh, model = dist.init_device_mesh("cpu", (size,)), net()
    plan = {"body": parallel.ColwiseParallel(), "head": parallel.RowwiseParallel()}
    optimizer = sgd(parallel.parallelize_module(model, mesh, plan))
    for step in range(STEPS):
        backward(model, torch.ones(4, WIDTH))
        if is_now(step):
            nudge(model.head.bias)
        optimizer.step()


def fsdp1():
    from torch.distributed.fsdp import FullyShardedDataParallel, ShardingStrategy

    shards, _ = dist.new_subgroups_by_enumeration([[0, 1], [2, 3]])
    copies, _ = dist.new_subgroups_by_enumeration([[0, 2], [1, 3]])
    for original in (False, True):
        model = FullyShardedDataParallel(
            net(),
            process_group=(shards, copies),
            sharding_strategy=ShardingStrategy.HYBRID_SHARD,
            device_id=torch.device("cpu"),
            use_orig_params=original,
        )
        for step, _ in train(model):
            if is_now(step) and original:
                nudge(model._flat_param._local_shard)


def uneven_inputs():
    model = DDP(net())
    optimizer = sgd(model)
    for _ in range(2):
        with model.join():
            for step in range(2 + rank):
                backward(model, batch(step))
                optimizer.step()


def hooks_and_closures():
    """Compressed gradients, accumulation, recomputation, and a step that runs its own passes."""
    from torch.distributed.algorithms.ddp_comm_hooks import default_hooks
    from torch.utils.checkpoint import checkpoint

    model = DDP(net())
    model.register_comm_hook(None, default_hooks.fp16_compress_hook)
    optimizer = torch.optim.Adam(model.parameters())

    def closure():
        with model.no_sync():
            backward(model, batch(0))
        model(checkpoint(torch.sin, batch(1).requires_grad_(), use_reentrant=True)).sum().backward()

    for _ in range(STEPS):
        optimizer.step(closure)


def sharded_overflows():
    from torch.distributed.fsdp import FullyShardedDataParallel
    from torch.distributed.fsdp.sharded_grad_scaler import ShardedGradScaler

    model = FullyShardedDataParallel(net(), device_id=torch.device("cpu"))
    optimizer, scaler = sgd(model), ShardedGradScaler("cpu", 2.0**127, backoff_factor=2.0**-4)
    for step in range(STEPS):
        optimizer.zero_grad()
        scaler.scale(model(batch(step) * (1 + 9 * rank)).square().mean()).backward()
        scaler.step(optimizer)
        scaler.update()
    assert scaler.get_scale() < 2.0**127


def pipeline_of_replicas():
    from torch.distributed.pipelining import PipelineStage, Schedule1F1B

    mesh = dist.init_device_mesh("cpu", (2, 2), mesh_dim_names=("copy", "stage"))
    place, stages = mesh.get_local_rank("stage"), mesh.get_group("stage")
    model = DDP(net(place), process_group=mesh.get_group("copy"))
    x, y = (torch.ones(2, WIDTH, requires_grad=needs) for needs in (bool(place), True))
    stage = PipelineStage(model, place, 2, torch.device("cpu"), x, y, group=stages)
    schedule, optimizer = Schedule1F1B(stage, 2, nn.functional.mse_loss), sgd(model)
    for step in range(STEPS):
        optimizer.zero_grad()
        x = batch(step, is_now(step))
        schedule.step(target=x) if place else schedule.step(x)
        optimizer.step()


def broken_checks():
    """The checks meet an error, and the job and its recording go on."""
    optimizer = sgd(net())
    optimizer.param_groups[0]["lr"] = torch.ones(2)
    optimizer.step()
    bad_sum()


def interrupted_check():
    """A signal handler raises while an input is read, and the job makes the call again."""
    inspector = sys.modules["colltrace.record.torch.values.inspector"].Inspector
    check = inspector._follow_replicas
    signal.signal(signal.SIGALRM, lambda number, frame: 1 / 0)
    if rank == 1:
        inspector._follow_replicas = lambda *_: signal.raise_signal(signal.SIGALRM)
    for _ in range(2):
        with contextlib.suppress(ZeroDivisionError):
            dist.all_reduce(torch.ones(3))
            break
        inspector._follow_replicas = check


def freed_models():
    """The checks keep nothing alive, even an optimizer to which its parameter refers."""

    def trained():
        wrapped, plain = DDP(net()), net()
        optimizer = plain.head.bias.optimizer = sgd(plain)
        for _ in zip(train(wrapped), train(plain, optimizer), strict=True):
            pass
        return list(map(weakref.ref, (wrapped, wrapped.module.head.bias, optimizer)))

    references = trained()
    gc.collect()
    assert [reference() for reference in references] == [None] * 3


def static_and_copied():
    for _ in train(DDP(net(), static_graph=True)):
        pass
    for _ in train(copy.deepcopy(DDP(net()))):
        pass
    with torch.inference_mode():
        dist.all_reduce(torch.ones(2))


dist.init_process_group("gloo")
rank, size = dist.get_rank(), dist.get_world_size()
if sys.argv[1] == "healthy":
    names, fault = sys.argv[2:], (None, None)
else:
    names, fault = sys.argv[1:2], tuple(map(int, sys.argv[2:]))
for name in names:
    globals()[name]()
if os.environ.get("GO_ON"):
    print("trained")
    while True:
        dist.barrier()
        time.sleep(0.05)
dist.destroy_process_group()
