"""Three ranks reduce named things in many ways, each way on a group of its own.

In the functions of FAULTS, rank 2 mixes things up. In those of HEALTHY, no rank does.
"""

import enum
import weakref
from types import SimpleNamespace

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import DeviceMesh
from torch.nn.parallel import DistributedDataParallel
from torch.utils.checkpoint import checkpoint

dist.init_process_group("gloo")
rank = dist.get_rank()
Task = enum.Enum("Task", "DEPTH NORMALS")
values = {"loss": 1.0, "accuracy": 2.0}


def own_order(things):
    return list(things)[:: -1 if rank == 2 else 1]


def mean(value, group):
    tensor = torch.tensor(float(value))
    dist.all_reduce(tensor, group=group)
    return tensor.item() / 3


def average_gradients(module, group):
    for parameter in module.parameters():
        dist.all_reduce(parameter.grad, group=group)


def sharded_layers(group):
    from torch.distributed.fsdp import fully_shard

    mesh = DeviceMesh.from_group(group, "cpu")
    layers = [nn.Linear(6, 6) for _ in range(3)]
    return [fully_shard(layer, mesh=mesh, reshard_after_forward=True) for layer in layers]


def metrics_in_place(group):
    metrics = {name: torch.ones(1) for name in own_order(values)}
    for name, tensor in metrics.items():  # noqa: B007
        dist.all_reduce(tensor, group=group)


def metrics_in_a_comprehension(group):
    return {name: mean(len(name), group) for name in own_order(values)}


def tasks_in_a_helper(group):
    heads = {task: nn.Linear(2, 2) for task in Task}

    def train(task):
        heads[task](torch.ones(2)).sum().backward()
        average_gradients(heads[task], group)

    for step in range(4):
        for one in own_order(Task) if step == 3 else Task:
            train(one)


def metric_objects_behind_a_decorator(group):
    def wrapped(method):
        return lambda *args: method(*args)

    class Meter:
        @wrapped
        def update(self, value):
            self.latest = mean(value, group)

    meters = {name: Meter() for name in values}
    for name in own_order(meters):
        meters[name].update(1)


def values_of_a_dict(group):
    class Meter:
        def synchronize(self):
            self.total = mean(1, group)

    class Logger:
        def __init__(self):
            self.meters = {name: Meter() for name in own_order(values)}

        def synchronize(self):
            for meter in self.meters.values():
                meter.synchronize()

    Logger().synchronize()


def objects_with_names(group):
    results = {}
    for metric in [SimpleNamespace(name=name, value=1) for name in own_order(values)]:
        results[metric.name] = mean(metric.value, group)


def numbered_tasks(group):
    losses = [1.0, 2.0]
    for task in own_order([0, 1]):
        print(task, mean(losses[task], group))


def another_metric_against_habit(group):
    for step in range(5):
        name = "accuracy" if (rank, step) == (2, 4) else "loss"
        mean(values[name], group)


def private_names(group):
    counts = {"ada@example.org": 1, "hf_" + "a1B" * 8: 2}
    for name in own_order(counts):
        counts[name] = mean(counts[name], group)


def dropped_layers(group):
    x = torch.ones(6)
    for index, layer in enumerate(sharded_layers(group)):
        if index != (0 if rank == 2 else 1):
            x = layer(x)
    x.sum().backward()


def sorted_metrics(group):
    for name in sorted(own_order(values)):
        mean(values[name], group)


def shuffled_shards(group):
    sizes = {"wiki": 1, "books": 2}
    for shard in own_order(sizes):
        mean(sizes[shard], group)


def shuffled_files(group):
    sizes = {"a.tar": 1, "b.tar": 2}
    for name in own_order(sizes):
        mean(sizes[name], group)


def own_names(group):
    sizes = {f"part{rank}": 1, f"part{rank + 1}": 2}
    for name in [*sizes] * 3:
        mean(sizes[name], group)


def values_that_are_one_object(group):
    for step in range(5):
        counts = {"hits": 0, "misses": 0 if (rank, step) == (2, 4) else 1}
        for count in counts.values():
            mean(count, group)


def peers_in_a_ring(group):
    inbox = [1, 2, 3]
    for peer in [(rank + hop) % 3 for hop in range(3)]:
        mean(inbox[peer], group)


def one_sum_of_all(group):
    total = 0
    for name in own_order(values):
        total += mean(values[name], group)


def one_model_on_tasks_in_any_order(group):
    def train(model, batch):
        loss = model(batch).sum()
        loss.backward()
        average_gradients(model, group)
        mean(loss.item(), group)

    model = DistributedDataParallel(nn.Linear(2, 2), process_group=group)
    batches = {"depth": torch.ones(2), "normals": torch.zeros(2)}
    for task in own_order(batches):
        train(model, batches[task])


def name_left_by_an_earlier_loop(group):
    for step in range(2):
        for name in own_order(values)[:: -1 if step else 1]:
            value = values[name]
        mean(value, group)


def names_that_never_repeat(group):
    for step in range(300):
        name = f"loss{step}"
        counts = {name: 1}
        mean(counts[name], group)


def layers_dropped_and_recomputed_alike(group):
    first, _, last = sharded_layers(group)
    checkpoint(last, first(torch.ones(6)), use_reentrant=False).sum().backward()


def variables_are_left_alone(group):
    saved, activation = locals(), torch.ones(1)
    alive = weakref.ref(activation)
    for name in values:
        mean(values[name], group)
    del activation
    assert alive() is None
    assert "name" not in saved


FAULTS = [
    metrics_in_place,
    metrics_in_a_comprehension,
    tasks_in_a_helper,
    metric_objects_behind_a_decorator,
    values_of_a_dict,
    objects_with_names,
    numbered_tasks,
    another_metric_against_habit,
    private_names,
]
HEALTHY = [
    sorted_metrics,
    shuffled_shards,
    shuffled_files,
    own_names,
    values_that_are_one_object,
    peers_in_a_ring,
    one_sum_of_all,
    one_model_on_tasks_in_any_order,
    name_left_by_an_earlier_loop,
    names_that_never_repeat,
    variables_are_left_alone,
]
if torch.__version__ >= (2, 8):  # before, FSDP wants a GPU
    FAULTS.append(dropped_layers)
    HEALTHY.append(layers_dropped_and_recomputed_alike)
for way in FAULTS + HEALTHY:
    way(dist.new_group())
for metric in own_order(values):
    reduced = torch.tensor(values[metric])
    dist.all_reduce(reduced)  # at the top of the script
dist.destroy_process_group()
