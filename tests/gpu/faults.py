"""Running a faulty job on NCCL, and checking its verdict."""

import signal
import time
from dataclasses import dataclass

from gpu.nccl_jobs import start

import colltrace

GRACE_S = 3  # for which ranks may outlive the first that fails
STALL_LIMIT_S = 3


@dataclass(frozen=True)
class Fault:
    """The first finding must show a line that ends in `# here`."""

    ranks: int
    source: str
    kinds: tuple
    culprits: tuple | None  # None: either side may be blamed
    ends: str = "by a timeout"  # or "killed" once it stands still, or "stopped" by its launcher
    says: str = ""


def verdict_of(job, ends):
    """Let a faulty job come to its end, and analyze it."""
    job.wait_for_output("ready")
    if ends == "killed":
        job.wait_until(lambda: alarms_after_a_pause(job.trace))
        job.kill()
        return colltrace.analyze(job.trace, stall_limit=STALL_LIMIT_S)
    job.wait_until(lambda: any(job.codes))
    deadline = time.monotonic() + GRACE_S
    job.wait_until(lambda: None not in job.codes or time.monotonic() > deadline)
    if ends == "stopped":
        job.signal(signal.SIGTERM)
        job.wait()
    job.kill()
    return colltrace.analyze(job.trace)


def alarms_after_a_pause(trace):
    time.sleep(1)
    return colltrace.analyze(trace, stall_limit=STALL_LIMIT_S).alarms


def check_fault(folder, fault, **options):
    """The first alarm of a faulty job, which must be the right one."""
    with start(folder, fault.ranks, fault.source, **options) as job:
        report = verdict_of(job, fault.ends)
        (folder / "job.log").write_text("".join(job.outputs))
    assert report.alarms, report.to_dict()
    first = report.alarms[0]
    told = str(first.to_dict())
    assert first.kind in fault.kinds, told
    assert fault.culprits in (None, first.culprits), told
    lines = [frame.source for side in first.sides for frame in side.stack]
    assert any(line.endswith("# here") for line in lines), told
    assert fault.says in told
    return first
