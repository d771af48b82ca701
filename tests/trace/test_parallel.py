"""All cores and a Dask cluster give the report that one process gives."""

import os
import subprocess
import sys
from dataclasses import dataclass, replace
from pathlib import Path

import pytest

import colltrace
from colltrace.format import journal
from colltrace.trace.catalog import find_segments, read_catalog
from colltrace.trace.cluster import connect
from colltrace.trace.folding import Together
from colltrace.trace.segments import SegmentReader
from colltrace.trace.workers import fold_on_cores
from support import programs as p
from support.cli import write_journals
from support.launch import free_port, write_script
from support.mesh import Job, Slow, simulate

pytestmark = pytest.mark.job


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("mesh")
    job = Job(data=4, tensor=2, pipeline=2, steps=30, slow=(Slow([5], 2.0),), odd_rank=9)
    simulate(job).write(path)
    return path


@pytest.fixture(scope="module")
def cluster():
    from distributed import LocalCluster

    loopback = {
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
        "worker_dashboard_address": "127.0.0.1:0",
    }
    with LocalCluster(n_workers=2, threads_per_worker=1, **loopback) as cluster:
        yield cluster


def test_workers_end_with_a_parent_that_is_killed(tmp_path):
    source = """
        import os, threading
        from colltrace.trace import workers

        class Stuck:
            def read(self):
                print(os.getpid(), flush=True)
                threading.Event().wait(100)

        class Fold:
            map = merge = None

        workers.worker_count = lambda: 2
        workers.fold_on_cores(Fold(), [Stuck(), Stuck()])
    """
    command = [sys.executable, write_script(tmp_path, source)]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as parent:
        parent.stdout.readline()
        parent.kill()
        parent.communicate(timeout=30)  # each worker holds the pipe open for as long as it lives


@pytest.mark.parametrize("threads", [0, 1])
def test_all_cores(folder, tmp_path, threads):
    """A script that has no `__main__` guard runs once, and its threads cost it no cores."""
    source = """
        import sys, threading, colltrace, psutil
        from colltrace.trace import cores, trace
        print("started")
        for _ in range(int(sys.argv[2])):
            threading.Thread(target=threading.Event().wait, daemon=True).start()
        alone = colltrace.analyze(sys.argv[1])
        assert not psutil.Process().cpu_times().children_user
        trace._CALLS_WORTH_CORES, cores.usable_cores = 0, lambda: 2
        assert colltrace.analyze(sys.argv[1]) == alone and len(alone.alarms) == 2
        assert psutil.Process().cpu_times().children_user and not psutil.Process().children()
    """
    command = [sys.executable, write_script(tmp_path, source), folder, str(threads)]
    assert subprocess.check_output(command, timeout=120) == b"started\n"


@pytest.mark.parametrize("threads", [1, 2])
def test_a_workers_error_reaches_the_caller(tmp_path, monkeypatch, threads):
    monkeypatch.setattr("threading.active_count", lambda: threads)
    path = write_journals(tmp_path, p.play([[p.barrier()]] * 2))[1]
    sources = read_catalog(find_segments(tmp_path), SegmentReader()).sources
    path.write_bytes(journal.HEADER.pack(journal.MAGIC, journal.VERSION + 1))
    with pytest.raises(colltrace.ColltraceError, match="Upgrade colltrace"):
        fold_on_cores(Together([]), sources)


class Processes:
    def map(self, log):
        return [log.process, replace(log.process, host="other")]

    def merge(self, left, right):
        return left + right


def test_forked_workers_send_no_copy_of_a_record_that_the_parent_has(tmp_path, monkeypatch):
    monkeypatch.setattr("threading.active_count", lambda: 1)
    write_journals(tmp_path, p.play([[p.barrier()]] * 2))
    sources = read_catalog(find_segments(tmp_path), SegmentReader()).sources
    own, changed, *_ = fold_on_cores(Processes(), sources)
    assert own is sources[0].process
    assert changed == replace(own, host="other")


def test_a_cluster(folder, cluster):
    report = colltrace.analyze(folder, scheduler=cluster.scheduler_address)
    assert [finding.culprits for finding in report.alarms] == [(9,), (5,)]
    assert report.to_dict() == colltrace.analyze(folder).to_dict()


def test_a_cluster_that_loses_a_worker(folder, cluster, tmp_path):
    @dataclass
    class RanksThatKillAWorker:
        mark: Path

        def map(self, log):
            if log.rank == 7 and not self.mark.exists():
                self.mark.touch()
                os._exit(1)
            return [log.rank]

        def merge(self, left, right):
            return left + right

    trace = colltrace.load(folder)
    with connect(cluster.scheduler_address) as trace.runner:
        assert trace.fold(RanksThatKillAWorker(tmp_path / "killed")) == list(range(16))
    assert (tmp_path / "killed").exists()


def test_an_unreachable_scheduler(folder):
    with pytest.raises(colltrace.ColltraceError, match="no Dask scheduler answers"):
        colltrace.analyze(folder, scheduler=f"tcp://127.0.0.1:{free_port()}")
