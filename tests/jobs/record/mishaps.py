"""One rank trains through the mishap named in its argument, and prints what it has learned."""

import faulthandler
import os
import resource
import shutil
import signal
import sys
import threading

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader


def flood():
    """Enough calls to fill a small segment."""
    tensor = torch.ones(1)
    for _ in range(2500):
        dist.all_reduce(tensor)


def full_disk():
    resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 15, 1 << 15))
    flood()


def deleted_folder():
    shutil.rmtree(os.environ["COLLTRACE_DIR"])
    flood()


def recorder_error():
    sys.modules["colltrace.record.torch.sites"].facts_of = None


def workers():
    options = {"multiprocessing_context": "fork", "generator": torch.Generator()}
    assert len(list(DataLoader(range(4), num_workers=2, **options))) == 4


def threads():
    def work(group):
        for size in range(300):
            dist.all_reduce(torch.ones(size), group=group, async_op=True).wait()

    pool = [threading.Thread(target=work, args=(dist.new_group(),)) for _ in range(6)]
    for thread in pool:
        thread.start()
    for thread in pool:
        thread.join()


def own_handlers():
    os.kill(os.getpid(), signal.SIGTERM)
    with torch.profiler.profile() as profile:
        dist.barrier()
    assert any("barrier" in event.name for event in profile.events())


def subclasses():
    """pybind11 must not take the recorder's patches for overrides."""

    class Group(dist.ProcessGroup):
        def barrier(self, opts=None):
            return Plain()

    class Plain(dist.Work):
        def is_completed(self):
            return super().is_completed()

    assert not Group(0, 1).barrier().is_completed()
    assert Plain.wait.__name__ == "wait"
    assert not hasattr(Plain.wait, "__wrapped__")


def nothing():
    pass


mishap = globals()[sys.argv[1]]
if mishap is own_handlers:
    signal.signal(signal.SIGTERM, lambda *_: print("handled"))
    faulthandler.register(signal.SIGTERM, chain=True)
torch.manual_seed(0)
network = torch.nn.Linear(4, 4)
for phase in range(2):
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    model = DistributedDataParallel(network)
    if phase == 0:
        mishap()
    model(torch.randn(4)).square().sum().backward()
    torch.optim.SGD(model.parameters(), lr=0.1).step()
    del model
    dist.destroy_process_group()
print("learned", network.weight.detach().numpy().tobytes().hex())
