"""The batch scripts of the docs, under a real Slurm. `tests/slurm/run` gives them namespaces."""

import os
import re
import socket
import subprocess
import sys
from pathlib import Path

import pytest

import colltrace
from support.cli import ROOT
from support.launch import wait_until

NODES = ("n1", "n2", "n3")
TORCH_SCRIPT, MPI_SCRIPT = re.findall(
    r"```bash\n(.*?)```", (ROOT / "docs/slurm.md").read_text(), re.S
)
CONFIG = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmUser=root
AuthType=auth/none
CredType=cred/none
AuthInfo=cred_expire=5
CommunicationParameters=NoAddrCache
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SchedulerParameters=sched_interval=1,batch_sched_delay=0
SlurmdParameters=config_overrides
StateSaveLocation={folder}/state
SlurmctldPidFile={folder}/controller.pid
SlurmctldLogFile={folder}/controller.log
SlurmdSpoolDir={folder}/spool-%n
TmpFS={folder}/tmp-%n
SlurmdPidFile={folder}/%n.pid
SlurmdLogFile={folder}/%n.log
NodeName=n[1-3] NodeHostname=n[1-3] NodeAddr=127.0.0.[11-13] Port=[7001-7003] CPUs=2
PartitionName=all Nodes=ALL Default=YES
"""
TRAIN = """
import os, colltrace, torch, torch.distributed as dist
dist.init_process_group("gloo")
for step in range(8):
    if (os.environ["SLURMD_NODENAME"], os.environ["LOCAL_RANK"], step) == ("n2", "1", 5):
        raise RuntimeError({error!r})
    dist.all_reduce(torch.ones(4))
    colltrace.step()
dist.destroy_process_group()
"""
IMPORTS_MPI4PY = """
from mpi4py import MPI
import torch.distributed as dist
dist.init_process_group("gloo")
for _ in range(20):
    MPI.COMM_WORLD.Barrier()
assert MPI.COMM_WORLD.size == 1
dist.barrier()
dist.destroy_process_group()
"""
SOLVER = """#include <mpi.h>
int main(void) {
    int rank, x = 0;
    MPI_Init(0, 0);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Recv(&x, 1, MPI_INT, 1 - rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    MPI_Finalize();
}
"""


class Cluster:
    def __init__(self, folder):
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        self.env = os.environ | {
            "PATH": path,
            "SLURM_CONF": str(folder / "slurm.conf"),
            "GLOO_SOCKET_IFNAME": "lo",
            "FI_PROVIDER": "shm,tcp",
            "FI_TCP_IFACE": "lo",
            "UCX_TLS": "self,sm",
            "OMPI_MCA_btl": "self,tcp",
            "OMPI_MCA_btl_tcp_if_include": "lo",
            "OMPI_MCA_mpi_yield_when_idle": "1",
            "PMIX_MCA_gds": "hash",  # the nodes share /tmp
        }

    def run(self, *command, **options):
        return subprocess.run(
            command, env=self.env, capture_output=True, text=True, timeout=60, **options
        ).stdout

    def submit(self, script, folder):
        """Run a batch script to its end, and give the job's fields and its trace."""
        (folder / "job.sh").write_text(script)
        job = self.run("sbatch", "--parsable", "job.sh", cwd=folder, check=True).strip()

        def fields_at_end():
            fields = dict(re.findall(r"(\w+)=(\S*)", self.run("scontrol", "show", "job", job)))
            return fields if fields["JobState"] in ("COMPLETED", "FAILED") else None

        return wait_until(fields_at_end, 280), folder / f"trace-{job}"


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    assert os.getppid() <= 1, "this changes /etc/hosts, so start it through tests/slurm/run"
    folder, host = tmp_path_factory.mktemp("slurm"), socket.gethostname()
    (folder / "slurm.conf").write_text(CONFIG.format(folder=folder, host=host))
    names = "".join(f"127.0.0.{number} {node}\n" for number, node in enumerate(NODES, 11))
    (folder / "hosts").write_text(f"127.0.0.1 localhost {host}\n{names}")
    subprocess.run(["mount", "--bind", folder / "hosts", "/etc/hosts"], check=True)
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    # Slurm looks addresses up in a way that needs one which is not the loopback's.
    subprocess.run(["ip", "address", "add", "192.0.2.1/32", "dev", "lo"], check=True)
    cluster = Cluster(folder)
    commands = [["slurmctld", "-D"]]
    for node in NODES:
        (folder / f"tmp-{node}").mkdir()
        commands.append(
            ["unshare", "--uts", "sh", "-c", f"hostname {node}; exec slurmd -D -N {node}"]
        )
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    daemons = [subprocess.Popen(command, env=cluster.env, **quiet) for command in commands]
    try:
        wait_until(lambda: cluster.run("sinfo", "-h", "-o", "%t %D").strip() == "idle 3")
        yield cluster
    finally:
        for daemon in daemons:
            daemon.kill()
            daemon.wait()


def test_a_job_is_requeued_without_the_host_that_was_named(cluster, tmp_path):
    error = "CUDA error: uncorrectable ECC error encountered"
    (tmp_path / "train.py").write_text(TRAIN.format(error=error))
    job, trace = cluster.submit(TORCH_SCRIPT, tmp_path)
    assert (job["JobState"], job["Restarts"], job["ExcNodeList"]) == ("COMPLETED", "1", "n2")
    assert job["NodeList"] == "n[1,3]"
    report = colltrace.analyze(trace)
    assert (report.world_size, report.action.cause) == (4, "none")
    assert [(a.cause, a.hosts, a.last_step) for a in report.attempts] == [("host", ("n2",), 5)]


def test_a_fault_of_the_program_is_not_requeued(cluster, tmp_path):
    (tmp_path / "train.py").write_text(TRAIN.format(error="bad batch"))
    job, trace = cluster.submit(TORCH_SCRIPT, tmp_path)
    assert (job["JobState"], job["Restarts"]) == ("FAILED", "0")
    assert colltrace.analyze(trace).action.cause == "program"


def test_mpi4py_in_the_ranks_of_torchrun_leaves_no_run_of_its_own(cluster, tmp_path):
    (tmp_path / "train.py").write_text(IMPORTS_MPI4PY)
    job, trace = cluster.submit(TORCH_SCRIPT, tmp_path)
    assert job["JobState"] == "COMPLETED", Path(job["StdOut"]).read_text()
    loaded = colltrace.load(trace)
    assert (len(loaded.runs), loaded.world_size) == (1, 4)
    assert {process.framework for process in loaded.processes.values()} == {"torch"}


def test_a_deadlocked_mpi_job_is_ended_with_its_verdict(cluster, tmp_path):
    (tmp_path / "solver.c").write_text(SOLVER)
    cluster.run("mpicc.openmpi", "-g", "-o", "solver", "solver.c", cwd=tmp_path, check=True)
    job, trace = cluster.submit(MPI_SCRIPT, tmp_path)
    [finding] = colltrace.analyze(trace).alarms
    assert (job["JobState"], finding.kind, finding.culprits) == ("FAILED", "deadlock", (0, 1))
    assert "solver.c:6" in Path(job["StdOut"]).read_text()
    assert {process.scheduler_host for process in colltrace.load(trace).processes.values()} == {
        "n1",
        "n2",
    }
