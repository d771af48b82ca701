"""Recording on a mount where a file is written once, in order, and never renamed."""

import errno
import os
import time
from pathlib import Path

import pytest

import colltrace
from colltrace.format.records import Process, Signature
from colltrace.record import journal as journal_module
from colltrace.record.config import Config
from colltrace.record.journal import Journal
from support.launch import Job, run_job, write_script

STRICT_STORE = """
    import errno, os, sys, time, torch, torch.distributed as dist

    def refuse(*_, **__):
        raise OSError(errno.ENOSYS, os.strerror(errno.ENOSYS))

    os.rename = os.replace = os.link = os.pwrite = os.posix_fallocate = refuse
    dist.init_process_group("gloo")
    for _ in range(int(sys.argv[1])):
        dist.all_reduce(torch.ones(1))
    if sys.argv[2] == "hangs":
        dist.recv(torch.ones(1), 1 - dist.get_rank())
"""


@pytest.mark.job
def test_a_job_is_recorded_and_sealed_without_rename_or_rewrite(tmp_path, on_path):
    path, env = write_script(tmp_path, STRICT_STORE), on_path | {"COLLTRACE_MAX_MB": "2"}
    result = run_job(path, 1, tmp_path / "trace", args=[6000, "ends"], env=env)
    assert (result.codes, result.output) == ([0], "")
    log = colltrace.load(result.trace).log(0)
    assert (len(log), log.complete, log.problems, log.end.code) == (6001, True, [], 0)
    assert len(list(result.trace.glob("calls/*"))) > 1
    assert not any(result.trace.glob("journal/*"))


@pytest.mark.job
def test_a_hang_is_seen_there_and_survives_the_kill(tmp_path):
    def kinds():
        if len(list(job.trace.glob("journal/*.pieces/*"))) < 2:
            return []
        return [finding.kind for finding in colltrace.analyze(job.trace).findings]

    with Job(write_script(tmp_path, STRICT_STORE), 2, tmp_path / "trace", args=[3, "hangs"]) as job:
        job.wait_until(lambda: "deadlock" in kinds(), 30)
    assert kinds()[0] == "deadlock"


@pytest.fixture
def journal(tmp_path, monkeypatch):
    """On a mount that would take anything, and upload a whole file at each sync."""
    monkeypatch.setattr(journal_module, "file_system", lambda _: "fuse.gcsfuse")
    (tmp_path / "journal").mkdir()
    process = Process(
        "job-0-r0", "torch", "job-0", "job", time.time_ns(), time.monotonic_ns(), 0, 1
    )
    journal = Journal(Config(tmp_path), process.name, lambda: process)
    journal.define(Signature(1, "barrier"))
    yield journal
    journal.close()


def test_each_byte_is_uploaded_a_few_times_and_few_files_stay(journal, tmp_path):
    uploaded = {}
    for _ in range(300):
        for _ in range(10):
            journal.writer.issue(1, 1)
        journal.publish()
        for path in tmp_path.rglob("*"):
            if path.is_file():
                assert uploaded.setdefault(path, path.stat().st_size) == path.stat().st_size
    assert sum(uploaded.values()) < 3.1 * 3000 * 32
    assert len(list(tmp_path.glob("journal/*.pieces/*"))) < 16
    assert colltrace.load(tmp_path).log(0).seq.tolist() == list(range(3000))


def test_what_the_store_refused_is_offered_again(journal, tmp_path, monkeypatch):
    def unreachable(path, *_):
        Path(path).write_bytes(b"")
        raise OSError(errno.EIO, os.strerror(errno.EIO))

    journal.writer.issue(1, 1)
    with monkeypatch.context() as outage:
        outage.setattr(os, "open", unreachable)
        journal.publish()
    journal.writer.issue(1, 1)
    journal.publish()
    assert colltrace.load(tmp_path).log(0).seq.tolist() == [0, 1]
