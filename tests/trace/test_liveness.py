"""A process is ALIVE, GONE, or UNKNOWN: silence alone never makes it dead."""

import os
import signal
import time
from types import SimpleNamespace

import psutil
import pytest

import colltrace
from colltrace.format.journal import Kind
from colltrace.record.environment import clock_id
from colltrace.trace.liveness import Liveness
from support import programs as p
from support.cli import write_journals
from support.hosts import BAD_LOCKS, break_locks, move_to_another_host
from support.launch import Job, write_script

LOOP = """
import time, torch, torch.distributed as dist
dist.init_process_group("gloo")
print("ready")
while True:
    dist.all_reduce(torch.ones(4))
    time.sleep(0.01)
"""
NFS, NFS_WITH_LOCAL_LOCKS = ("nfs4", "rw,local_lock=none"), ("nfs", "rw,nolock,local_lock=all")


def silent_for(folder, seconds, dump="", **fields):
    builder = p.builder_for(0, 1, started_wall_ns=time.time_ns() - 999 * p.SECOND, **fields)
    builder.event(Kind.HEARTBEAT, (999 - seconds) * p.SECOND)
    write_journals(folder, [builder])
    (folder / "processes").mkdir()
    (folder / "processes/job-r0").write_text(dump)
    return colltrace.load(folder).log(0)


@pytest.mark.parametrize(
    ("mount", "seconds", "dump", "liveness", "running"),
    [
        (("gpfs", "rw"), 0, "", Liveness.ALIVE, True),
        (("gpfs", "rw"), 30, "", Liveness.UNKNOWN, True),
        (("gpfs", "rw"), 600, "", Liveness.UNKNOWN, False),
        (("gpfs", "rw"), 30, "SIGTERM's stack", Liveness.UNKNOWN, False),
        (("xfs", "rw"), 30, "", Liveness.UNKNOWN, True),  # the NFS server itself
        (("lustre", "rw,localflock"), 30, "", Liveness.UNKNOWN, True),
        (NFS_WITH_LOCAL_LOCKS, 30, "", Liveness.UNKNOWN, True),
        (NFS, 30, "", Liveness.UNKNOWN, False),
    ],
)
def test_a_process_of_another_host(tmp_path, monkeypatch, mount, seconds, dump, liveness, running):
    mounts = [SimpleNamespace(mountpoint=str(tmp_path), fstype=mount[0], opts=mount[1])]
    mounts += psutil.disk_partitions(all=True)
    monkeypatch.setattr(psutil, "disk_partitions", lambda all: mounts)
    log = silent_for(tmp_path, seconds, dump)
    assert (log.liveness, log.running, log.surely_alive) == (liveness, running, False)
    assert log.silent_ns >= seconds * p.SECOND


@pytest.mark.parametrize(("locks", "liveness"), [("working", "GONE"), ("missing", "UNKNOWN")])
def test_a_process_of_another_container(tmp_path, monkeypatch, locks, liveness):
    if locks == "missing":
        break_locks(monkeypatch, locks)
    log = silent_for(tmp_path, 30, clock=clock_id(), pid=os.getpid(), pid_namespace=1)
    assert log.liveness.name == liveness


@pytest.mark.job
def test_this_kernel_knows_its_processes_without_locks(tmp_path, monkeypatch):
    def states():
        trace = colltrace.load(job.trace)
        return [(log.liveness is Liveness.GONE, log.running) for log in map(trace.log, (0, 1))]

    with Job(write_script(tmp_path, LOOP), 2, tmp_path / "trace") as job:
        job.wait_for_output("ready")
        assert colltrace.load(job.trace).log(0).surely_alive
        job.signal(signal.SIGSTOP)
        job.signal(signal.SIGKILL, [1])
        job.wait_until(lambda: job.codes[1])
        for locks in BAD_LOCKS:
            break_locks(monkeypatch, locks)
            assert states() == [(False, True), (True, False)]


@pytest.mark.job
def test_a_killed_rank_is_blamed_from_another_host_at_once(tmp_path, monkeypatch):
    with Job(write_script(tmp_path, LOOP), 3, tmp_path / "trace") as job:
        job.wait_for_output("ready")
        job.signal(signal.SIGKILL, [1])
        job.wait()
    move_to_another_host(monkeypatch)
    log = colltrace.load(job.trace).log(1)
    monkeypatch.setattr(time, "time_ns", lambda: log.process.started_wall_ns)
    assert colltrace.load(job.trace).log(1).running
    finding = p.only_alarm(colltrace.analyze(job.trace))
    assert (finding.kind, finding.culprits) == ("rank_failed", (1,))
