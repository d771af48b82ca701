"""One rank's signal handler raises once at each place of the recorder's where Python could run it.

interrupted_everywhere.py FRAMEWORK

Python runs a handler as a function begins, and as a built-in one returns. A profiler hears of both.
It prints each place at which the exception did not reach the job, and then how many it tried.
"""

import gc
import inspect
import os
import signal
import sys
import sysconfig

import colltrace

OWN = os.path.dirname(colltrace.__file__)
STANDARD = (sysconfig.get_path("stdlib"), "<frozen", "<string>")
tried, raised = set(), []


class Alarm(TimeoutError, ValueError, TypeError, RuntimeError):
    """What any `except` for a usual error would catch."""


def on_alarm(*_):
    raise Alarm("the step took too long")


def is_standard(file):
    return file.startswith(STANDARD) and "-packages" not in file


def way_from_the_recorder(frame):
    """The places from a frame out to the recorder's nearest; none if other code lies between."""
    way = []
    while frame:
        file = frame.f_code.co_filename
        way.append((file, frame.f_lineno, frame.f_lasti))
        if file.startswith(OWN):
            return way
        if not is_standard(file):
            break
        frame = frame.f_back
    return []


def interrupt_at_a_new_place(frame, event, _):
    if event not in ("call", "c_return") or raised:
        return
    if event == "call" and frame.f_code.co_flags & inspect.CO_GENERATOR:
        return  # it may only be closing, and then no handler runs
    way = way_from_the_recorder(frame)
    if way and (place := frozenset(way)) not in tried:
        tried.add(place)
        raised.append(way)
        signal.raise_signal(signal.SIGALRM)


def interrupt_everywhere(act):
    """Repeat an act until it passes no new place."""
    while True:
        raised.clear()
        try:
            sys.setprofile(interrupt_at_a_new_place)
            act()
        except Alarm:
            continue
        finally:
            sys.setprofile(None)
        if not raised:
            return
        print("lost in", *(f"{os.path.basename(file)}:{line}" for file, line, _ in raised[0]))


if sys.argv[1] == "torch":
    import torch
    import torch.distributed as dist

    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    metrics = {"loss": torch.ones(1), "accuracy": torch.ones(1)}
    optimizer = torch.optim.SGD([torch.ones(1, requires_grad=True)])
    optimizer.step()

    def call():
        dist.all_reduce(metrics["loss"])

    def calls_of_other_kinds():
        for name in metrics:
            dist.all_reduce(metrics[name], async_op=True).wait()
        for size in range(1, 40):
            dist.broadcast(torch.ones(size), 0)
        optimizer.step()
else:
    from mpi4py import MPI

    def call():
        MPI.COMM_WORLD.Barrier()

    def calls_of_other_kinds():
        MPI.COMM_WORLD.Ibarrier().Wait()
        colltrace.step()


def calls_while_handling():
    try:
        raise KeyError("batch")
    except KeyError:
        call()


def fills_a_segment():
    for _ in range(1000):
        call()


signal.signal(signal.SIGALRM, on_alarm)
for act in (call, calls_of_other_kinds, calls_while_handling, gc.collect, *[fills_a_segment] * 3):
    interrupt_everywhere(act)
call()
print("tried", len(tried))
