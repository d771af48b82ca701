"""Building and launching real MPI jobs on loopback, with a deadline."""

import atexit
import contextlib
import functools
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path

import psutil
import pytest

import colltrace
from colltrace.errors import ColltraceError
from colltrace.record.mpi import library_path
from support.launch import DEADLINE_S, JOBS, job_environment, wait_until

PROGRAMS = JOBS / "mpi"
_VENV = Path(sys.executable).parent
_HYDRA = {
    "HYDRA_IFACE": "lo",
    "HYDRA_LAUNCHER": "fork",
    "FI_PROVIDER": "shm,tcp",
    "FI_TCP_IFACE": "lo",
    "UCX_TLS": "self,sm",
    "UCX_NET_DEVICES": "lo",
    "MPIR_CVAR_CH4_PROGRESS_THROTTLE": "1",
    "MPIR_CVAR_CH4_PROGRESS_THROTTLE_NO_PROGRESS_COUNT": "4",
}
_OPEN_MPI = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "OMPI_MCA_hwloc_base_binding_policy": "none",
    "OMPI_MCA_mpi_yield_when_idle": "1",
    "OMPI_MCA_odls_base_sigkill_timeout": "0",
    "OMPI_MCA_oob_tcp_if_include": "lo",
    "OMPI_MCA_plm_rsh_agent": "false",
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "self,vader",
    "OMPI_MCA_osc": "sm,pt2pt",
    "MPI4PY_MPIABI": "openmpi",
}


@dataclass(frozen=True)
class Mpi:
    name: str
    compiler: str
    launcher: str
    env: dict[str, str] = field(compare=False)


MPICH = Mpi("mpich", str(_VENV / "mpicc"), str(_VENV / "mpiexec"), _HYDRA)
STANDARD_ABI = Mpi("abi", str(_VENV / "mpicc_abi"), str(_VENV / "mpiexec"), _HYDRA)
OPEN_MPI = Mpi("openmpi", "mpicc.openmpi", "mpiexec.openmpi", _OPEN_MPI)
MPICH_FORTRAN = Mpi("mpich", "mpif90.mpich", "mpiexec.mpich", _HYDRA)
OPEN_MPI_FORTRAN = Mpi("openmpi", "mpif90.openmpi", "mpiexec.openmpi", _OPEN_MPI)


def on(*mpis):
    """Runs a test with each as its `mpi`."""
    return pytest.mark.parametrize("mpi", mpis, ids=lambda mpi: mpi.name)


def require(tool):
    if not shutil.which(tool):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{tool} is not installed")


@functools.cache
def _scratch():
    folder = tempfile.mkdtemp(prefix="colltrace-mpi-")
    atexit.register(shutil.rmtree, folder)
    return folder


@functools.cache
def build(compiler, source, *flags, name="program"):
    """`source` is a path, or a name in tests/jobs/mpi."""
    require(compiler)
    binary = Path(tempfile.mkdtemp(dir=_scratch()), name)
    command = [compiler, "-g", "-o", binary, PROGRAMS / source, *flags]
    subprocess.run(command, check=True, cwd=binary.parent, timeout=DEADLINE_S)
    return binary


def stand_in(macro, *flags, name="libstand_in.so"):
    """One of the libraries of stand_ins.c."""
    return build("cc", "stand_ins.c", f"-D{macro}", *flags, "-shared", "-fPIC", name=name)


def mounted(kind):
    """The libraries to preload, so that a folder named `trace` acts as a kind of mount."""
    nfs, fuse = "-DMAGIC=0x6969", "-DMAGIC=0x65735546"
    flags = {
        "nfs": ("NETWORK_FILE_SYSTEM", nfs),
        "strict_store": ("STRICT_STORE", nfs),  # which only its refusals give away
        "uploading_store": ("UPLOADING_STORE", fuse),
    }
    return [] if kind == "local" else [stand_in(*flags[kind])]


def run_alone(command, trace, *, preload=(), cwd=None, stderr=subprocess.PIPE, **variables):
    """Run a program with no launcher. Without a `trace` the library is not even loaded."""
    libraries = [library_path(), *preload] if trace else preload
    variables = MPICH.env | {"LD_PRELOAD": " ".join(map(str, libraries))} | variables
    return subprocess.run(
        command,
        env=job_environment(trace, **variables),
        cwd=cwd,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=stderr,
        text=True,
        timeout=DEADLINE_S,
    )


def line_of(source, mark):
    """The number of the only line that holds `mark`."""
    lines = (PROGRAMS / source).read_text().splitlines()
    (number,) = (number for number, line in enumerate(lines, 1) if mark in line)
    return number


@dataclass(frozen=True)
class Ended:
    code: int
    output: str


def _is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1
    except psutil.NoSuchProcess:
        return False


class MpiJob:
    """Leaving its `with` block ends whatever is left of it."""

    def __init__(self, mpi, command, ranks, trace, *, env=None, rank_env=None, preload=()):
        """A command that starts with a .py file is run by Python, with nothing preloaded."""
        require(mpi.launcher)
        self.trace = trace
        self._log = Path(tempfile.mkdtemp(dir=_scratch()), "log")
        if str(command[0]).endswith(".py"):
            command = [sys.executable, PROGRAMS / command[0], *command[1:]]
        else:
            preload = [library_path(), *preload]
        shared = {"LD_PRELOAD": " ".join(map(str, preload))}
        arguments = []
        for rank in range(ranks):
            own = [f"{k}={v}" for k, v in (shared | (rank_env or {}).get(rank, {})).items()]
            arguments += [":", "-n", "1", "env", *own, *map(str, command)]
        with open(self._log, "wb") as log:
            self._launcher = subprocess.Popen(
                [mpi.launcher, *arguments[1:]],
                env=job_environment(trace, **mpi.env | (env or {})),
                cwd=self._log.parent,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        running = self._launcher.poll() is None
        ranks = psutil.Process(self._launcher.pid).children(recursive=True) if running else []
        self._launcher.send_signal(signal.SIGTERM)
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._launcher.wait(20)
        self._launcher.kill()
        self._launcher.wait()
        for rank in ranks:  # Open MPI's launcher may end before they have
            with contextlib.suppress(psutil.NoSuchProcess):
                rank.kill()
        wait_until(lambda: not any(map(_is_alive, ranks)))

    @property
    def output(self):
        return self._log.read_text(errors="replace")

    def wait_until(self, condition):
        return wait_until(condition, explain=lambda: self.output)

    def wait(self):
        self.wait_until(lambda: self._launcher.poll() is not None)
        return Ended(self._launcher.returncode, self.output)

    def wait_for_report(self, condition=lambda report: report.alarms, **options):
        """The first report on the running job that meets the condition."""

        def look():
            time.sleep(0.2)  # leave the ranks some of the processor
            with contextlib.suppress(ColltraceError):
                report = colltrace.analyze(self.trace, **options)
                return report if condition(report) else None

        return self.wait_until(look)


def run_mpi(mpi, command, ranks, trace, **options):
    """Run to the end. Takes the options of MpiJob."""
    with MpiJob(mpi, command, ranks, trace, **options) as job:
        return job.wait()


def lines_in(finding):
    return {frame.line for side in finding.sides for frame in side.stack}


def assert_healthy(ended, trace):
    assert ended.code == 0, ended.output
    assert "colltrace" not in ended.output
    report = colltrace.analyze(trace)
    # Ranks that outnumber the cores do wait for each other.
    alarms = [alarm for alarm in report.alarms if alarm.kind != "straggler"]
    assert not alarms, alarms
    assert report.calls > 0
    return report
