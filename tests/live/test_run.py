import signal
import sys

import psutil
import pytest

import colltrace
from colltrace.analyzers.hangs.should_kill import is_hopeless
from colltrace.analyzers.model.rank_state import RankStates
from colltrace.analyzers.options import Options
from colltrace.live.monitor import Monitor
from support.cli import started
from support.launch import DEADLINE_S, Job, free_port, wait_until, write_script

pytestmark = pytest.mark.job

START = """
import contextlib, os, signal, sys, threading, time, torch, torch.distributed as dist
dist.init_process_group("gloo")
rank, x = dist.get_rank(), torch.ones(4)
dist.all_reduce(x)
os.write(1, f"pid {os.getpid()} ".encode())  # in one write: torchrun's ranks share the pipe
"""
SUSPICIOUS = {
    "an old fault": """
with contextlib.suppress(RuntimeError, ValueError):
    dist.all_gather([x], x)
dist.barrier() if rank else signal.pause()
""",
    "a thread that has yet to call": """
side = dist.new_group()
def save():
    threading.Event().wait()
    dist.barrier(side)
dist.barrier(side) if rank else threading.Thread(target=save).start()
dist.all_reduce(x)
""",
}


def test_a_desynced_torchrun_job_ends_with_its_verdict_and_leaves_no_process(tmp_path):
    script = write_script(tmp_path, START + "dist.barrier() if rank else dist.all_reduce(x)\n")
    torchrun = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--nproc-per-node",
        2,
        "--master-port",
        free_port(),
    ]
    with started(
        "run", "--dir", tmp_path / "trace", "--kill-on-hang", "--", *torchrun, script
    ) as run:
        out, err = run.communicate(timeout=DEADLINE_S)
    pids = [int(word) for word in out.replace("pid", " ").split()]
    assert (run.returncode, len(pids)) == (1, 2), err
    assert "[order_mismatch]" in err
    assert not any(map(psutil.pid_exists, pids))
    assert not list(tmp_path.glob("trace/journal/*"))


def test_output_and_exit_status_are_passed_on(tmp_path):
    with started(
        "run", "--dir", tmp_path, "--", "sh", "-c", "echo out; echo err >&2; exit 7"
    ) as run:
        out, err = run.communicate(timeout=DEADLINE_S)
    assert (run.returncode, out, err.splitlines()[0]) == (7, "out\n", "err")
    assert "nothing was recorded" in err


def test_signals_are_passed_on(tmp_path):
    program = "import signal; print(flush=True); signal.pause()"
    with started("run", "--dir", tmp_path, "--", sys.executable, "-c", program) as run:
        run.stdout.readline()
        run.terminate()
        assert run.wait(DEADLINE_S) == 128 + signal.SIGTERM


def test_a_command_that_does_not_exist(tmp_path):
    with started("run", "--dir", tmp_path, "--", "no-such-program") as run:
        assert "cannot run no-such-program" in run.communicate(timeout=DEADLINE_S)[1]


def after_a_wait_of_3_s(job):
    job.wait_for_output("pid")
    monitor = Monitor(job.trace, Options())

    def has_waited():
        snapshot = monitor.snapshot()
        states = snapshot.evidence.survey(RankStates).values()
        return any(wait.age_ns > 3e9 for state in states for wait in state.waits) and snapshot

    return job.wait_until(has_waited)


def test_a_late_rank_is_waited_for_until_the_users_limit(tmp_path):
    script = write_script(tmp_path, START + "dist.barrier() if rank else signal.pause()\n")
    trace = tmp_path / "trace"
    with Job(script, 2, trace) as job:
        snapshot = after_a_wait_of_3_s(job)
        assert [(f.kind, f.severity) for f in snapshot.report.findings] == [("rank_late", "note")]
        assert not is_hopeless(snapshot.evidence, snapshot.report)
        strict = Monitor(trace, Options(stall_limit=2))
        job.wait_until(lambda: is_hopeless((last := strict.snapshot()).evidence, last.report))


def test_a_silent_fault_does_not_make_a_running_job_hopeless(tmp_path):
    source = (
        START
        + "op = dist.ReduceOp.MAX if rank else dist.ReduceOp.MIN\n"
        + "while True: dist.all_reduce(x, op); time.sleep(0.05)\n"
    )
    with Job(write_script(tmp_path, source), 2, tmp_path / "trace") as job:
        job.wait_for_output("pid")
        monitor = Monitor(job.trace, Options(stall_limit=0.1))
        snapshot = job.wait_until(lambda: (last := monitor.snapshot()).report.calls > 120 and last)
        assert snapshot.report.alarms[0].kind == "argument_mismatch"
        assert not is_hopeless(snapshot.evidence, snapshot.report)


def test_a_rank_that_is_late_between_two_initializations_is_not_given_up(tmp_path):
    again = 'dist.init_process_group("gloo", f"file://{sys.argv[1]}", rank=rank, world_size=2)'
    source = START + f"dist.destroy_process_group()\n{again} if rank else signal.pause()\n"
    with Job(
        write_script(tmp_path, source), 2, tmp_path / "trace", args=[tmp_path / "store"]
    ) as job:
        snapshot = after_a_wait_of_3_s(job)
        assert snapshot.report.alarms == []


def test_watch_follows_a_job_to_its_end(tmp_path):
    script = write_script(tmp_path, START + "dist.barrier() if rank else dist.all_reduce(x)\n")
    (tmp_path / "trace").mkdir()
    with started("watch", tmp_path / "trace") as watch:
        assert "waiting for a job" in watch.stderr.readline()
        with Job(script, 2, tmp_path / "trace"):
            assert any("[order_mismatch]" in line for line in watch.stdout)
        assert watch.wait(DEADLINE_S) == 1


@pytest.mark.parametrize("signum", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
@pytest.mark.parametrize("calls", [20, 157, 611])
def test_a_healthy_job_that_is_stopped_has_no_culprit(tmp_path, signum, calls):
    source = (
        START
        + """
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 4))
while True:
    model(x).sum().backward()
    dist.isend(x, (rank + 1) % 3).wait() if rank == 0 else None
    dist.recv(x.clone(), 0) if rank == 1 else None
    dist.all_gather_object([None] * 3, rank)
"""
    )
    with Job(write_script(tmp_path, source), 3, tmp_path / "trace") as job:
        job.wait_for_output("pid")
        wait_until(lambda: len(colltrace.load(job.trace).log(0)) > calls)
        # All stop first, so that a busy machine cannot let one rank outlive the others.
        for number in (signal.SIGSTOP, signum, signal.SIGCONT):
            job.signal(number)
        job.wait()
    alarms = colltrace.analyze(job.trace).alarms
    assert [finding.summary for finding in alarms if finding.kind != "straggler"] == []


@pytest.mark.parametrize("signum", [signal.SIGINT, signal.SIGTERM])
def test_a_job_that_handles_its_stop_signal_has_no_culprit(tmp_path, signum):
    source = f"""
signal.signal({signum.value}, lambda *_: sys.exit(0))
print("ready")
try:
    dist.barrier() if rank else signal.pause()
finally:
    dist.destroy_process_group()
"""
    with Job(write_script(tmp_path, START + source), 3, tmp_path / "trace") as job:
        job.wait_for_output("ready")
        job.signal(signum)
        job.wait()
    assert colltrace.analyze(job.trace).alarms == []


def test_a_rank_that_is_killed_before_the_launcher_stops_the_others(tmp_path):
    with Job(write_script(tmp_path, START + "signal.pause()"), 3, tmp_path / "trace") as job:
        job.wait_for_output("pid")
        job.signal(signal.SIGKILL, [1])
        job.wait_until(lambda: job.codes[1])
        job.signal(signal.SIGTERM)
        job.wait()
    [finding] = colltrace.analyze(job.trace).alarms
    assert (finding.kind, finding.culprits) == ("rank_failed", (1,))


@pytest.mark.parametrize("name", SUSPICIOUS)
def test_a_wait_that_may_yet_end_is_not_hopeless(tmp_path, name):
    with Job(write_script(tmp_path, START + SUSPICIOUS[name]), 2, tmp_path / "trace") as job:
        snapshot = after_a_wait_of_3_s(job)
        assert not is_hopeless(snapshot.evidence, snapshot.report)


def test_the_demo(tmp_path):
    with started("demo", "--dir", tmp_path) as demo:
        out, err = demo.communicate(timeout=DEADLINE_S)
    assert demo.returncode == 0, err
    assert "error: even and odd ranks wait for each other" in out
    assert "even_odd.py:15" in out
