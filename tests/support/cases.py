"""Small real gloo jobs, each with the verdict that it must get."""

import textwrap
import time
from dataclasses import dataclass

import colltrace
from support.launch import Job, wait_until, write_script

TIMEOUT_S = 4
_AT_ONCE = 4
_PRELUDE = f"""
import os, queue, signal, sys, threading, time
from datetime import timedelta
import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.distributed_c10d import _set_pg_timeout
from torch.nn.parallel import DistributedDataParallel as DDP

def group_of(*ranks, **options):
    return dist.new_group(ranks or None, timeout=timedelta(seconds={TIMEOUT_S}), **options)

def ready():
    dist.barrier()
    _set_pg_timeout(timedelta(seconds={TIMEOUT_S}))

def trained(module):
    model = DDP(module)
    return model, torch.optim.SGD(model.parameters(), lr=0.1)

dist.init_process_group("gloo")
rank, size, x = dist.get_rank(), dist.get_world_size(), torch.ones(4)
"""


@dataclass(frozen=True)
class Case:
    """The first finding must show a line that ends in `# here`. No kind: the job is healthy."""

    ranks: int
    source: str
    kind: str | None = None
    culprits: tuple = ()
    says: str = ""  # anywhere in the finding
    also: tuple = ()  # the kind and culprits of each further alarm

    @property
    def script(self):
        end = "dist.destroy_process_group()\n"
        return _PRELUDE.lstrip() + textwrap.dedent(self.source) + end


class Batch:
    """Runs the next few cases beside the one asked for, since hung jobs mostly sleep."""

    def __init__(self, cases, folder):
        self._cases, self._folder, self._jobs = cases, folder, {}

    def report(self, name):
        names = list(self._cases)
        for ahead in names[names.index(name) :][: _AT_ONCE if self._cases[name].kind else 1]:
            self._start(ahead)
        job, failed_at = self._jobs[name], []

        def is_over():
            if any(job.codes) and not failed_at:
                failed_at.append(time.monotonic())
            outlived = failed_at and time.monotonic() - failed_at[0] > TIMEOUT_S + 2
            return None not in job.codes or outlived

        job.wait_until(is_over)
        return job.kill(), colltrace.analyze(job.trace)

    def close(self):
        for job in self._jobs.values():
            job.__exit__()

    def _start(self, name):
        if name not in self._jobs:
            script = write_script(self._folder, self._cases[name].script, f"{name}.py")
            trace = self._folder / name
            job = self._jobs[name] = Job(script, self._cases[name].ranks, trace)
            # One start-up at a time, so that they do not eat into each other's timeouts.
            wait_until(lambda: len(list(trace.glob("processes/*"))) == len(job.pids))


def check(case, result, report):
    alarms = [alarm for alarm in report.alarms if alarm.kind != "straggler"]  # the machine is busy
    told = "\n".join(str(finding.to_dict() | {"sides": None}) for finding in alarms)
    if case.kind is None:
        assert (result.codes, told) == ([0] * case.ranks, ""), result.output
        assert report.calls > case.ranks
        return
    found = [(finding.kind, finding.culprits) for finding in alarms]
    assert found == [(case.kind, case.culprits), *case.also], told or result.output
    first = alarms[0]
    assert any(frame.source.endswith("# here") for s in first.sides for frame in s.stack), told
    assert case.says in str(first.to_dict()), told
    assert first.parties.isdisjoint(first.blocked)
