"""The answer for a scheduler, and the history of a job that was started again."""

import json
import subprocess
import sys

import pytest

import colltrace
from colltrace.format.journal import Done, Kind, Pending
from colltrace.format.records import End, Reaped
from colltrace.record import identity
from colltrace.trace.attempts import earlier_attempts
from colltrace.trace.runs import find_runs
from colltrace.trace.trace import Trace
from support import programs as p
from support.cli import SAMPLES, started
from support.launch import DEADLINE_S, job_environment, write_script
from support.programs import MS, SECOND

ECC = "CUDA error: uncorrectable ECC error encountered"


def hung_job(hosts, absent, attempt=0, stalled=None):
    """All ranks but the absent wait on their devices for eleven minutes."""
    job = f"job-restart{attempt}" if attempt else "job"
    builders = []
    for rank, host in enumerate(hosts):
        where = {"host": host, "clock": host, "pid": 100 + rank, "name": f"{job}-r{rank}"}
        when = {"job": job, "run": job, "started_wall_ns": attempt * 700 * SECOND}
        builder = p.builder_for(rank, len(hosts), **where, **when)
        group = builder.group("default", range(len(hosts)))
        signature = builder.signature("all_reduce", group=group, queued=True, device="cuda:1")
        builder.event(Kind.STEP, 0, value=40)
        builder.event(Kind.DONE, MS, builder.call(signature, MS), detail=Done.UPPER_BOUND)
        if rank not in absent:
            call = builder.call(signature, 2 * MS)
            detail = Pending.UNREACHED if rank == stalled else Pending.REACHED
            builder.event(Kind.DONE, 2 * MS, call, detail=Done.ENQUEUED)
            builder.event(Kind.PENDING, SECOND, call, detail=detail)
            builder.event(Kind.HEARTBEAT, 660 * SECOND)
        builders.append(builder)
    return builders


def action_of(builders, **answers):
    trace = p.trace_of(builders)
    trace.host_answers = answers
    action = colltrace.analyze(trace).action
    return action.cause, action.exclude_hosts


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("healthy", "none"),
        ("even_odd", "program"),
        ("two_models", "program"),
        ("straggler", "undecided"),
    ],
)
def test_the_samples(name, cause, cli):
    action = json.loads(cli("analyze", SAMPLES / name, "--json").out)["action"]
    assert (action["cause"], action["exclude_hosts"]) == (cause, [])


def test_a_stalled_device_names_its_host_process_and_device():
    report = colltrace.analyze(p.trace_of(hung_job("aabb", [], stalled=3)))
    assert report.to_dict()["action"] == {
        "cause": "host",
        "exclude_hosts": ["b"],
        "processes": [{"rank": 3, "host": "b", "pid": 103, "device": "cuda:1"}],
    }


def test_a_host_name_that_a_shell_would_act_on_is_left_out():
    assert action_of(hung_job(["a", "a", "b;x", "b;x"], [], stalled=3)) == ("undecided", ())


def test_a_host_is_named_only_if_all_of_it_is_silent():
    assert action_of(hung_job("aabb", [2, 3])) == ("host", ("b",))
    assert action_of(hung_job("aabb", [3])) == ("undecided", ())
    assert action_of(hung_job("aabb", [2, 3]), a=True, b=True) == ("undecided", ())


def test_a_rank_alone_on_its_host_needs_the_host_to_be_silent_too():
    assert action_of(hung_job("abc", [2])) == ("undecided", ())
    assert action_of(hung_job("abc", [2]), c=False) == ("host", ("c",))


@pytest.mark.parametrize(
    ("end", "expected"),
    [
        (End(3 * MS, "exception", "ValueError", "no label"), ("program", ())),
        (End(3 * MS, "exception", "ConnectionResetError", "by peer"), ("undecided", ())),
        (End(3 * MS, "exception", "AcceleratorError", "CUDA error: illegal"), ("undecided", ())),
        (End(3 * MS, "exception", "ReadTimeout", "of a download"), ("undecided", ())),
        (End(3 * MS, "exception", "AcceleratorError", ECC), ("host", ("b",))),
        (Reaped(3 * MS, "SIGKILL"), ("undecided", ())),
        (Reaped(3 * MS, "SIGKILL", oom_kills=1), ("program", ())),
    ],
)
def test_hardware_is_blamed_only_on_evidence(end, expected):
    builders = hung_job("aabb", [3])
    builders[3].note(end)
    assert action_of(builders) == expected


def after_kills(tmp_path, *attempts):
    sources = []
    for attempt, killed in enumerate(attempts):
        builders = hung_job("aabb", killed, attempt)
        for rank in killed:
            builders[rank].note(Reaped(3 * MS, "SIGKILL"))
        sources += [builder.source() for builder in builders]
    runs = find_runs(sources)
    trace = Trace(tmp_path, runs[-1])
    trace.earlier_attempts = [Trace(tmp_path, run) for run in earlier_attempts(runs[-1], runs)]
    return colltrace.analyze(trace)


def test_failures_on_all_hosts_exclude_none(tmp_path):
    assert after_kills(tmp_path / "all", [0, 3], [0, 3]).action.exclude_hosts == ()


def test_a_host_that_fails_repeatedly_is_named(tmp_path):
    report = after_kills(tmp_path, [3], [0], [2])
    assert (report.action.cause, report.action.exclude_hosts) == ("host", ("b",))
    assert [(a.culprits, a.hosts, a.last_step, a.lost_s) for a in report.attempts] == [
        ((3,), ("b",), 40, 700),
        ((0,), ("a",), 40, 700),
    ]


@pytest.mark.parametrize(("second_job", "attempts"), [("7", ["id0"]), ("8", [])])
def test_a_requeued_job_is_known_although_its_launcher_has_a_new_id(second_job, attempts):
    environs = [{"SLURM_JOB_ID": "7"}, {"SLURM_JOB_ID": second_job, "SLURM_RESTART_COUNT": "1"}]
    sources = []
    for number, environ in enumerate(environs):
        job = identity.job_id(environ=environ | {"TORCHELASTIC_RUN_ID": f"id{number}"})
        fields = {"job": job, "run": job, "scheduler_job": identity.scheduler_job(environ)}
        sources.append(p.builder_for(0, 1, started_wall_ns=number * SECOND, **fields).source())
    runs = find_runs(sources)
    assert [run.name for run in earlier_attempts(runs[-1], runs)] == attempts


@pytest.mark.job
def test_a_job_that_crashed_and_recovered_has_a_history(tmp_path, cli):
    source = """
        import os, colltrace, torch, torch.distributed as dist
        attempt = os.environ["TORCHELASTIC_RESTART_COUNT"]
        rank = int(os.environ["RANK"])
        dist.init_process_group("gloo", f"file://{os.getcwd()}/{attempt}", rank=rank, world_size=2)
        for step in range(6):
            if (attempt, rank, step) == ("0", 1, 4):
                raise ValueError("bad batch")
            dist.all_reduce(torch.ones(1))
            colltrace.step()
        dist.destroy_process_group()
    """
    env = job_environment(tmp_path / "trace")
    command = [sys.executable, "-m", "torch.distributed.run", "--max-restarts=1"]
    command += [
        "--nproc-per-node=2",
        "--master-addr=127.0.0.1",
        f"--master-port={env['MASTER_PORT']}",
    ]
    command.append(write_script(tmp_path, source))
    (tmp_path / "trace").mkdir()
    with started("watch", tmp_path / "trace", "--json", "--ignore=straggler") as watch:
        subprocess.run(command, env=env, cwd=tmp_path, check=True, timeout=200, capture_output=True)
        last = json.loads(watch.communicate(timeout=DEADLINE_S)[0].splitlines()[-1])
    assert (watch.returncode, len(last["attempts"])) == (0, 1)
    report = colltrace.analyze(tmp_path / "trace")
    [attempt] = report.attempts
    assert (attempt.kind, attempt.cause, attempt.culprits) == ("rank_failed", "program", (1,))
    assert (attempt.last_step, attempt.lost_s > 0, report.action.cause) == (4, True, "none")
    assert "attempt 1, step 4: rank 1 raised ValueError" in cli("analyze", tmp_path / "trace").out
