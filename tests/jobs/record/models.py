"""DDP, FSDP, DTensor and compiled graphs on two ranks. Prints a digest of all that it learns."""

import _thread
import copy
import hashlib
import warnings

import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as funcol
from torch import nn
from torch.distributed.algorithms import Join
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import FullyShardedDataParallel, fully_shard
from torch.distributed.fsdp.wrap import ModuleWrapPolicy
from torch.distributed.tensor import DTensor, Shard
from torch.nn.parallel import DistributedDataParallel as DDP
from torch.utils.checkpoint import checkpoint

warnings.simplefilter("ignore")
dist.init_process_group("gloo")
rank, digest = dist.get_rank(), hashlib.sha256()
torch.manual_seed(rank)


def learn(model):
    for parameter in model.parameters():
        local = parameter.grad.to_local() if isinstance(parameter, DTensor) else parameter.grad
        digest.update(local.numpy().tobytes())


def batch():
    return torch.randn(4, 4)


def layers():
    return nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4))


class Nested(torch.optim.SGD):
    def step(self):
        return super().step()


image = DDP(nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4)))  # construct
twins = [DDP(nn.Linear(4, 4)) for _ in range(2)]
torch.optim.SGD(image.parameters())  # torch hooks a class's step once it has an instance
optimizer = Nested(image.parameters(), lr=0.1)
for _ in range(2):
    loss = image(batch()).sum()  # forward
    loss.backward()  # backward
    optimizer.step()
for twin in (*twins, *twins):
    twin(batch()).square().sum().backward()  # twins
with torch.no_grad():
    image(batch())
learn(image)


def two_stage_hook(_, bucket):
    """The second call comes from a thread that `threading` did not start, as torch's own are."""

    def again(_):
        dist.all_reduce(bucket.buffer())  # second stage
        return bucket.buffer()

    dist.all_reduce(bucket.buffer(), async_op=True).get_future().wait()  # first stage
    gate = torch.futures.Future()
    second = gate.then(again)
    _thread.start_new_thread(gate.set_result, (None,))
    return second


hooked = DDP(nn.Linear(4, 4))
hooked.register_comm_hook(None, two_stage_hook)
hooked(batch()).sum().backward()  # hook
static = DDP(nn.Linear(4, 4), static_graph=True)
static(batch()).sum().backward()  # static
duplicate = copy.deepcopy(twins[0])
duplicate(batch()).sum().backward()  # copy
checkpoint(nn.Linear(4, 4), batch().requires_grad_(), use_reentrant=True).sum().backward()

joined = DDP(nn.Linear(4, 4))
with Join([joined]):  # join
    for _ in range(1 + rank):
        joined(batch()).sum().backward()

mesh = init_device_mesh("cpu", (2,))
DTensor.from_local(batch(), mesh, [Shard(0)]).full_tensor()  # dtensor
if torch.__version__ >= "2.8":  # before that, FSDP wants a GPU
    sharded = layers()
    for module in (*sharded, sharded):
        fully_shard(module, mesh=mesh)
    sharded(batch()).sum().backward()  # fsdp2
    learn(sharded)
    policy, cpu = ModuleWrapPolicy([nn.Linear]), torch.device("cpu")
    wrapped = FullyShardedDataParallel(layers(), auto_wrap_policy=policy, device_id=cpu)
    wrapped(batch()).sum().backward()  # fsdp1
    learn(wrapped)


def graph(x):
    dist.all_reduce(x)
    return funcol.all_reduce(x + 1, "max", dist.group.WORLD) * 2


compiled = torch.compile(graph, backend="aot_eager", fullgraph=True)
digest.update(compiled(batch()).numpy().tobytes())
compiled_ddp = DDP(layers())
torch.compile(compiled_ddp, backend="eager")(batch()).sum().backward()  # compiled ddp
learn(compiled_ddp)

print(
    "digest", digest.hexdigest(), "graphs", torch._dynamo.utils.counters["stats"]["unique_graphs"]
)
dist.barrier()
dist.destroy_process_group()
