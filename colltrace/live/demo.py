"""Running one of the demonstration jobs on this host."""

import importlib.util
import os
import shutil
import socket
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import IO

from colltrace.analyzers.options import Options
from colltrace.errors import ColltraceError
from colltrace.live.ending import HangHandler, HangPolicy
from colltrace.live.environment import recording_environment
from colltrace.live.job import Job
from colltrace.live.snapshot import Snapshot
from colltrace.live.supervisor import Supervisor
from colltrace.record.mpi import library_path
from colltrace.trace.sealing import seal_folder

RANKS = 4
DEMOS = {
    "even_odd": "even and odd ranks hang in different all-reduces",
    "two_models": "two DDP models are reduced in opposite order, and the job trains on",
    "stuck_rank": "one rank waits for a batch, and a 2 x 2 mesh waits behind it",
    "straggler": "one rank slows every step",
    "healthy": "nothing is wrong",
    "mpi_weights": "odd ranks skip some of 128 MPI_Iallreduce calls (needs mpicc and mpiexec)",
}
_STALL_LIMIT_S = {"stuck_rank": 6.0}
_ON_THIS_HOST = {
    "MASTER_ADDR": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
    "HYDRA_IFACE": "lo",
    "FI_TCP_IFACE": "lo",
    "UCX_TLS": "self,sm",
    "OMP_NUM_THREADS": "1",
    "MPIR_CVAR_CH4_PROGRESS_THROTTLE": "1",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
}


def run_demo(name: str, folder: Path) -> tuple[Snapshot, bool]:
    """Run a demo to its end. Gives the last snapshot, and whether the job hung and was ended."""
    job, supervisor = Job(), Supervisor(folder, Options(stall_limit=_STALL_LIMIT_S.get(name)))
    env = recording_environment(folder) | _ON_THIS_HOST
    with tempfile.TemporaryDirectory() as scratch, tempfile.TemporaryFile() as output:
        # Out of the package, so that its lines count as the user's own.
        source = next((Path(__file__).parent.parent / "demos").glob(f"{name}.*"))
        program = Path(shutil.copy(source, scratch))
        try:
            with job.passing_on_signals():
                if program.suffix == ".c":
                    _start_mpi(job, program, env, output)
                else:
                    _start_torch(job, program, env, output)
                outcome = supervisor.supervise(
                    job, HangHandler(HangPolicy(), print), lambda _: None
                )
        finally:
            job.end()
        snapshot = outcome.hung or supervisor.snapshot(whole=True)
        if snapshot is None:
            output.seek(0)
            said = output.read().decode(errors="replace").strip().rpartition("\n")[2]
            raise ColltraceError(f"the job recorded nothing. Run `colltrace doctor`. {said}")
        seal_folder(folder)
    return snapshot, outcome.hung is not None


def _start_torch(job: Job, program: Path, env: dict[str, str], output: IO[bytes]) -> None:
    """Start each rank of a torch program, with a rendezvous on loopback."""
    if importlib.util.find_spec("torch") is None:
        raise ColltraceError("this demo needs torch 2.6 or later: pip install torch")
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        env = env | {"MASTER_PORT": str(probe.getsockname()[1]), "WORLD_SIZE": str(RANKS)}
    for rank in range(RANKS):
        job.start([sys.executable, str(program)], env | {"RANK": str(rank)}, output)


def _start_mpi(job: Job, program: Path, env: dict[str, str], output: IO[bytes]) -> None:
    """Compile a C program and start it under mpiexec."""
    library_path()
    search = os.pathsep.join([str(Path(sys.executable).parent), env.get("PATH", "")])
    compiler, launcher = shutil.which("mpicc", path=search), shutil.which("mpiexec", path=search)
    if compiler is None or launcher is None:
        raise ColltraceError("this demo needs mpicc and mpiexec: pip install mpich")
    binary = str(program.with_suffix(""))
    built = subprocess.run([compiler, "-g", "-o", binary, program], capture_output=True, text=True)
    if built.returncode:
        raise ColltraceError(f"mpicc failed: {built.stderr.strip()}")
    job.start([launcher, "-n", str(RANKS), binary], env, output)
