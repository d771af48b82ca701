"""How real ranks end: before they initialize, killed, told to stop, or inside a handler."""

import signal
import sys
import textwrap

import pytest

import colltrace
from colltrace.format.records import Handling, Signalled
from support.launch import Job, free_port, run_job, write_script
from support.recorded import Recorded

pytestmark = pytest.mark.job

START = """
import os, signal, sys, time, torch, torch.distributed as dist
rank = int(os.environ["RANK"])
"""
TORCHRUN = """
import sys, torch.distributed.run
torch.distributed.run.main(sys.argv[1:])
"""


def script(folder, body):
    return write_script(folder, START + textwrap.dedent(body))


def torchrun(folder, source, *options):
    """Two ranks under torchrun. The launcher has a rank in its own variables, as in a pod."""
    args = ["--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    args += [*options, write_script(folder, source)]
    result = run_job(write_script(folder, TORCHRUN, "launch.py"), 1, folder / "trace", args=args)
    assert result.codes == [1], result.output
    return colltrace.load(result.trace)


def verdict(trace):
    """The first finding's kind, culprits and whole text."""
    finding = colltrace.analyze(trace).findings[0]
    return finding.kind, list(finding.culprits), repr(finding)


def test_a_rank_that_raises_before_it_initializes_is_the_cause(tmp_path):
    body = """
        if rank == 1:
            raise FileNotFoundError("no shard 1")
        print("initializing")
        dist.init_process_group("gloo")
    """
    with Job(script(tmp_path, body), 2, tmp_path / "trace") as job:
        job.wait_until(lambda: job.codes[1] and len(list(job.trace.glob("*/*-r0.*"))))
        trace = colltrace.load(job.trace)
    assert (trace.ranks, len(trace.runs)) == ([0, 1], 1)
    kind, culprits, text = verdict(trace)
    assert (kind, culprits, "no shard 1" in text) == ("rank_failed", [1], True)


def test_under_torchrun_each_attempt_shows_its_own_error(tmp_path):
    source = """
        import os, time
        rank, attempt = int(os.environ["RANK"]), int(os.environ["TORCHELASTIC_RESTART_COUNT"])
        if rank == attempt:
            raise ImportError(f"in attempt {attempt}")
        time.sleep(100)
    """
    trace = torchrun(tmp_path, source, "--max-restarts=1")
    assert len(trace.runs) == 2
    for attempt, run in enumerate(trace.runs):
        kind, culprits, text = verdict(colltrace.load(trace.path, run=run))
        assert (kind, culprits, f"in attempt {attempt}" in text) == (
            "rank_failed",
            [attempt],
            True,
        )
    assert trace.run == trace.runs[-1]


def test_an_attempt_that_dies_without_a_word_hides_the_error_before_it(tmp_path):
    source = """
        import os, time
        if os.environ["TORCHELASTIC_RESTART_COUNT"] == "0":
            raise ValueError("an old error")
        if os.environ["RANK"] == "1":
            os.kill(os.getpid(), 9)
        time.sleep(100)
    """
    kind, culprits, text = verdict(torchrun(tmp_path, source, "--max-restarts=1"))
    assert (kind, culprits, "SIGKILL" in text) == ("rank_failed", [1], True)


def test_all_ranks_raise_after_an_earlier_launch_failed_otherwise(tmp_path):
    env, trace = {"MASTER_PORT": str(free_port())}, tmp_path / "trace"
    run_job(script(tmp_path, "dist.init_process_group('gloo'); 1 / 0"), 2, trace, env=env)
    run_job(script(tmp_path, "raise KeyError('config')"), 2, trace, env=env)
    kind, culprits, text = verdict(trace)
    assert (kind, culprits, "KeyError" in text) == ("rank_failed", [0, 1], True)


@pytest.mark.parametrize(
    ("body", "env"),
    [
        ("1 / 0", {"RANK": "-1"}),
        ("sys.exit(0)", {}),
        ("os.fork() or 1 / 0\nos.wait()", {}),
        ("import multiprocessing as mp; mp.Process(target=lambda: 1 / 0).start()", {}),
        (
            "del os.environ['MASTER_PORT']\n"
            "torch.multiprocessing.start_processes(lambda _: 1 / 0, start_method='fork')",
            {},
        ),
    ],
    ids=["no rank", "no error", "forked helper", "worker", "spawn for other work"],
)
def test_a_process_that_is_no_failed_rank_leaves_no_file(tmp_path, body, env):
    result = run_job(script(tmp_path, body), 2, tmp_path / "trace", rank_env={0: env, 1: env})
    assert not result.trace.exists()
    assert ("ZeroDivisionError" in result.output) == ("1 / 0" in body)


def test_a_ranks_subprocess_that_raises_leaves_no_file(tmp_path):
    source = (
        "import subprocess, sys; sys.exit(subprocess.call([sys.executable, '-c', '1 / 0']) - 1)"
    )
    env = {"TORCHELASTIC_RUN_ID": "none"}
    result = run_job(write_script(tmp_path, source), 1, tmp_path / "trace", env=env, fresh=True)
    assert (result.codes, result.trace.exists()) == ([0], False)


SPAWNING = """
    import os, sys, time, torch.distributed as dist, torch.multiprocessing as mp

    def main(rank):
        if (rank, sys.argv[1]) == (1, "raises"):
            while not os.path.exists(os.environ["COLLTRACE_DIR"] + "/journal"):
                time.sleep(0.01)
            time.sleep(0.3)
            raise OSError("no data")
        dist.init_process_group("gloo", rank=rank, world_size=2)
        hoard = []
        for step in range(4):
            dist.barrier()
            hoard.append(b"x" * (rank << 25))
            time.sleep(0.3)
        if rank == 1:
            os.kill(os.getpid(), 9)
        time.sleep(100)

    if __name__ == "__main__":
        mp.start_processes(main, nprocs=2, start_method="fork")
"""


def test_a_spawned_rank_that_raises_before_it_initializes(tmp_path):
    result = run_job(write_script(tmp_path, SPAWNING), 1, tmp_path / "trace", args=["raises"])
    assert len(colltrace.load(result.trace).runs) == 1
    kind, culprits, text = verdict(result.trace)
    assert (kind, culprits, "no data" in text) == ("rank_failed", [1], True)
    assert "colltrace/record" not in result.output or sys.version_info < (3, 11)


def test_spawn_says_what_killed_a_rank_whose_memory_grew(tmp_path):
    result = run_job(write_script(tmp_path, SPAWNING), 1, tmp_path / "trace", args=["dies"])
    trace = colltrace.load(result.trace)
    stopped, killed = trace.log(0), trace.log(1)
    assert (killed.reaped.signal, killed.reaped.by_launcher) == ("SIGKILL", False)
    assert (stopped.reaped.signal, stopped.reaped.by_launcher) == ("SIGTERM", True)
    assert killed.last_ns < killed.reaped.time_ns < stopped.reaped.time_ns
    sizes = killed.memory.value
    assert sizes[0] + (1 << 25) < sizes[-1] < killed.process.memory_limit


def test_torchrun_says_what_killed_a_rank(tmp_path):
    body = """
        dist.init_process_group("gloo")
        dist.barrier()
        if rank == 1:
            os.kill(os.getpid(), signal.SIGSEGV)
        time.sleep(100)
    """
    trace = torchrun(tmp_path, START + textwrap.dedent(body))
    assert (trace.ranks, len(trace.runs)) == ([0, 1], 1)
    kind, culprits, text = verdict(trace)
    assert (kind, culprits, "SIGSEGV" in text) == ("rank_failed", [1], True)


@pytest.mark.parametrize("warning", [signal.SIGUSR1, signal.SIGUSR2], ids=lambda s: s.name)
def test_a_rank_that_obeys_slurms_warning_was_told_to_stop(tmp_path, warning):
    body = f"""
        warned = []
        signal.signal({warning}, lambda *_: warned.append(True))
        dist.init_process_group("gloo")
        while not warned:
            dist.barrier()
            print("training")
            time.sleep(0.01)
    """
    with Job(script(tmp_path, body), 2, tmp_path / "trace") as job:
        job.wait_for_output("training")
        job.signal(warning, ranks=[1])
        job.wait()
    log = colltrace.load(job.trace).log(1)
    assert (log.end.how, log.end.name, log.end.code) == ("signal", warning.name, 0)
    assert [note.name for note in log.notes_of(Signalled)] == [warning.name]
    assert {finding.severity for finding in colltrace.analyze(job.trace).findings} <= {"note"}


def test_a_call_in_a_handler_records_the_exception(tmp_path, on_path):
    body = """
        import contextlib

        @contextlib.contextmanager
        def synchronized():
            try:
                yield
            finally:
                dist.barrier()

        def load(step):
            if step % 2:
                raise ValueError(f"record {step} is corrupt")

        dist.init_process_group("gloo")
        for step in range(5):
            with contextlib.suppress(ValueError), synchronized():
                load(step)
    """
    log = colltrace.load(run_job(script(tmp_path, body), 1, tmp_path / "t", env=on_path).trace).log(
        0
    )
    handled = [log.handled(position) for position in range(1, 6)]
    messages = [note and note.message for note in handled]
    assert messages == [None, "record 1 is corrupt", None, "record 3 is corrupt", None]
    assert (handled[1].name, len(log.notes_of(Handling))) == ("ValueError", 2)
    assert log.frames(handled[1].stack)[0].source.startswith("raise ValueError")


def test_secrets_reach_no_file(tmp_path):
    body = """
        def fetch(url, token):
            dist.barrier()
            raise OSError(f"403 for {url}")

        dist.init_process_group("gloo")
        fetch("https://data.example/a.tar?X-Amz-Signature=hunter2x", token="hunter2x")
    """
    env = {"NCCL_SOCKET_MAGIC": "hunter2x", "OMPI_MCA_plm_rsh_agent": "sshpass -p hunter2x ssh"}
    result = run_job(script(tmp_path, body), 1, tmp_path / "trace", env=env)
    text = b"".join(line for part in Recorded(result.trace).segments for line in part.lines)
    assert b"data.example" in text
    assert b"NCCL_SOCKET_MAGIC" in text
    assert b"hunter2x" not in text
