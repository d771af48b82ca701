import contextlib
import errno
import os
import stat
import threading
import time

import pytest

from colltrace.format.journal import Kind
from colltrace.format.records import Cut, Process, Signature
from colltrace.format.segment import read_journal
from colltrace.record import journal as journal_module
from colltrace.record.archive import Archive
from colltrace.record.config import Config
from colltrace.record.journal import Journal
from support.kills import kill_once
from support.launch import wait_until
from support.recorded import Recorded

NAME = "job-0-r0"
MIB = 1 << 20


@pytest.fixture(params=["ext4", "nfs"])
def journal(request, tmp_path, monkeypatch):
    """With 128 KiB segments; mapped, and written by system calls."""
    monkeypatch.setattr(journal_module, "file_system", lambda _: request.param)
    monkeypatch.setattr(journal_module, "warn_once", lambda _: None)
    (tmp_path / "journal").mkdir()
    process = Process(NAME, "torch", "job-0", "job", time.time_ns(), time.monotonic_ns(), 0, 1)
    journal = Journal(Config(tmp_path, MIB), NAME, lambda: process)
    journal.define(Signature(1, "barrier"))
    yield journal
    journal.close()


def full(*_):
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def issue(journal, count, signature=1):
    for _ in range(count):
        journal.writer.issue(signature, 1)


def test_an_open_journal_reads_whole_and_starts_small(journal, tmp_path):
    issue(journal, 3)
    assert [call.seq for call in Recorded(tmp_path).calls] == [0, 1, 2]
    assert journal.paths.journal.stat().st_size < 1 << 15
    assert stat.S_IMODE(journal.paths.journal.stat().st_mode) == 0o600


def test_threads_lose_nothing_and_every_segment_stands_alone(journal, tmp_path):
    def work(first):
        for ref in range(first, first + 40):
            journal.define(Signature(ref, "all_reduce"))
            issue(journal, 100, ref)

    threads = [threading.Thread(target=work, args=(100 * n,)) for n in range(1, 5)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    journal.close()
    recorded = Recorded(tmp_path)
    assert [(call.index, call.seq) for call in recorded.calls] == [(n, n) for n in range(16000)]
    assert recorded.count(Kind.CLOSE) == len(recorded.segments) > 3


def test_retired_definitions_serve_a_while_and_then_go(journal, tmp_path):
    journal.retire_definitions()
    issue(journal, 5000)
    journal.retire_definitions()
    journal.define(Signature(2, "all_reduce"))
    issue(journal, 10000, 2)
    assert not any(b"barrier" in line for line in Recorded(tmp_path).segments[-1].lines)


def test_only_the_latest_call_can_give_its_seq_back(journal, tmp_path):
    issue(journal, 2)
    assert [journal.writer.give_back(call) for call in (0, 1, 1)] == [False, True, False]
    issue(journal, 1)
    assert [call.seq for call in Recorded(tmp_path).calls] == [0, 1, 1]


@pytest.mark.parametrize("before", [0, 3900], ids=["growing", "rotating"])
def test_a_full_disk_cuts_the_trace_and_says_so(journal, tmp_path, monkeypatch, before):
    issue(journal, before)
    monkeypatch.setattr(os, "posix_fallocate", full)
    issue(journal, 5000)
    recorded = Recorded(tmp_path)
    assert "No space left" in recorded.all(Cut)[0].reason
    assert before < len(recorded.calls) < 5000


def test_a_cut_that_cannot_be_written_reads_as_truncated(journal, monkeypatch):
    issue(journal, 10)
    monkeypatch.setattr(os, "pwrite", full)
    with contextlib.suppress(OSError):
        issue(journal, 1)
    journal.cut(OSError("no quota"))
    segment = read_journal(journal.paths.journal)
    assert segment.truncated
    assert len(segment.calls.call) >= 10


def test_the_cap_keeps_the_newest_calls(journal, tmp_path):
    archive = Archive(Config(tmp_path, MIB), NAME)
    issue(journal, 50_000)
    archive.maintain(journal.paths.number)
    assert sum(file.stat().st_size for file in tmp_path.glob("journal/*")) <= MIB + (1 << 15)
    wait_until(lambda: len(list(tmp_path.glob("journal/*"))) == 1)  # sealed while the job runs
    journal.close()
    archive.finish(journal.paths.number + 1)
    indices = [call.index for call in Recorded(tmp_path).calls]
    assert indices == list(range(indices[0], 50_000))
    assert 10_000 < indices[0] < 40_000
    assert not any(tmp_path.glob("journal/*"))


@pytest.mark.job
def test_sigkill_loses_and_repeats_nothing(tmp_path):
    assert "recording" in {kill_once(tmp_path, seed) for seed in range(12)}
