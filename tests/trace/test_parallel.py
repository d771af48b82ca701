"""All cores and a Dask cluster give the report that one process gives."""

import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

import colltrace
from colltrace.trace.cluster import connect
from support.launch import free_port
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


def test_all_cores(folder):
    program = (
        "import colltrace, sys; from colltrace.trace import folding, trace\n"
        "alone = colltrace.analyze(sys.argv[1]); trace._CALLS_WORTH_CORES = 0\n"
        "forked = []; folding.usable_cores = lambda: forked.append(1) or 2\n"
        "assert colltrace.analyze(sys.argv[1]) == alone and len(alone.alarms) == 2 and forked"
    )
    subprocess.run([sys.executable, "-c", program, folder], check=True, timeout=120)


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
