"""Running a script as the ranks of a real gloo job on loopback, with a deadline."""

import atexit
import contextlib
import functools
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import textwrap
import time
from dataclasses import dataclass
from pathlib import Path

JOBS = Path(__file__).parents[1] / "jobs"
DEADLINE_S = 120
_QUIET = {
    "COLLTRACE_BUILD": "0",
    "GLOO_SOCKET_IFNAME": "lo",
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "PYTHONUNBUFFERED": "1",
}


@dataclass(frozen=True)
class Result:
    trace: Path
    codes: list[int]  # negative for a signal
    outputs: list[str]  # standard output and error together

    @property
    def output(self):
        return "".join(self.outputs)


def wait_until(condition, timeout=DEADLINE_S, explain=lambda: ""):
    """The condition's first true value."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"still waiting after {timeout} s\n{explain()}")
        time.sleep(0.01)
    return value


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def job_environment(trace, **variables):
    """For a job on loopback, recorded into `trace` unless that is None."""
    inherited = {k: v for k, v in os.environ.items() if not k.startswith("COLLTRACE_")}
    recorded = {"COLLTRACE_DIR": str(trace)} if trace else {}
    rendezvous = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port())}
    return inherited | _QUIET | rendezvous | recorded | variables


def write_script(folder, source, name="job.py"):
    path = Path(folder) / name
    path.write_text(textwrap.dedent(source).lstrip("\n"))
    return path


@functools.cache
def _server():
    server = subprocess.Popen(
        [sys.executable, Path(__file__).with_name("forkserver.py")],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=job_environment(None),
        text=True,
        start_new_session=True,
    )
    atexit.register(server.communicate)
    return server


class _Forked:
    """As much of Popen as Job needs."""

    def __init__(self, argv, env, cwd, log):
        self._status = log.with_suffix(".status")
        request = {"argv": argv, "env": env, "cwd": cwd, "log": log, "status": self._status}
        server = _server()
        print(json.dumps(request, default=str), file=server.stdin, flush=True)
        self.pid = int(server.stdout.readline())

    def poll(self):
        text = self._status.read_text() if self._status.exists() else ""
        return int(text) if text.endswith("\n") else None


def _fresh(argv, env, cwd, log):
    with open(log, "ab") as file:
        return subprocess.Popen(
            [sys.executable, *argv],
            env=env,
            cwd=cwd,
            stdin=subprocess.DEVNULL,
            stdout=file,
            stderr=file,
            start_new_session=True,
        )


class Job:
    """Running ranks. Leaving its `with` block kills whatever is left of them."""

    def __init__(self, script, ranks, trace, *, args=(), env=None, rank_env=None, fresh=False):
        """`script` is a path, or a name in tests/jobs. `rank_env` maps a rank to more variables.

        With `fresh`, each rank is a new interpreter, and `script` may be an option such as "-m".
        """
        self.trace = trace
        self._scratch = tempfile.TemporaryDirectory(prefix="colltrace-job-")
        self._logs = [Path(self._scratch.name, f"{rank}.log") for rank in range(ranks)]
        self._ranks = []
        argv = [str(script if str(script).startswith("-") else JOBS / script), *map(str, args)]
        shared = job_environment(trace, WORLD_SIZE=str(ranks), **(env or {}))
        for rank, log in enumerate(self._logs):
            log.touch()
            own = shared | {"RANK": str(rank)} | (rank_env or {}).get(rank, {})
            self._ranks.append((_fresh if fresh else _Forked)(argv, own, log.parent, log))
        self.pids = [rank.pid for rank in self._ranks]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()
        self._scratch.cleanup()

    @property
    def codes(self):
        """None for a rank that still runs."""
        return [rank.poll() for rank in self._ranks]

    @property
    def outputs(self):
        return [log.read_text(errors="replace") for log in self._logs]

    def signal(self, number, ranks=None):
        for rank, code in enumerate(self.codes):
            if code is None and (ranks is None or rank in ranks):
                with contextlib.suppress(ProcessLookupError):
                    os.kill(self.pids[rank], number)

    def wait_until(self, condition, timeout=DEADLINE_S):
        return wait_until(condition, timeout, lambda: "\n".join(self.outputs))

    def wait_for_output(self, text, ranks=None):
        wanted = range(len(self.pids)) if ranks is None else ranks
        self.wait_until(lambda: all(text in self.outputs[rank] for rank in wanted))

    def wait(self, timeout=DEADLINE_S):
        self.wait_until(lambda: None not in self.codes, timeout)
        return Result(self.trace, self.codes, self.outputs)

    def kill(self):
        """SIGKILL to every rank and its children. All stop first, so that none sees another die."""
        self.signal(signal.SIGSTOP)
        for pid in self.pids:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(pid, signal.SIGKILL)
        return self.wait()


def run_job(script, ranks, trace, *, timeout=DEADLINE_S, **options):
    """Run to the end. Takes the options of Job."""
    with Job(script, ranks, trace, **options) as job:
        return job.wait(timeout)
