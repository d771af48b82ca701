"""Unusual but legal programs give the same output, files and status with recording off and on."""

import functools
import os
import random
import re
import subprocess
import tempfile
from pathlib import Path

import pytest

import colltrace
from colltrace.format.journal import Failure
from colltrace.format.records import Cut
from colltrace.record import sealer
from support.launch import run_job
from support.mpi import MPICH

pytestmark = pytest.mark.job

ACTS = (
    *("closes_the_usual_range", "closes_everything", "reuses_every_number"),
    *("terminates_a_forked_helper", "joins_every_thread", "waits_for_any_child"),
    *("pickles_functions", "times_out_by_alarm", "calls_near_the_recursion_limit"),
)
ENDINGS = ("returns", "exits_with_a_status", "exits_at_once", "raises", "execs", "is_terminated")


def run(framework, acts, trace, env=None, file_system="ext4"):
    """All that a user can see of a job: its status, its output and its files."""
    env = MPICH.env | {"COLLTRACE_MAX_MB": "1"} | (env or {})
    fresh = trace is None or framework == "mpi"  # the fork server has the recorder's hooks in it
    with tempfile.TemporaryDirectory() as folder:
        args = [framework, folder, file_system, *acts]
        options = {"env": env, "rank_env": {0: {"RANK": ""}}, "fresh": fresh, "timeout": 90}
        result = run_job("record/unusual.py", 1, trace, args=args, **options)
        files = {path.name: path.read_bytes() for path in Path(folder).iterdir()}
    lines = result.output.splitlines()
    return result.codes, [line for line in lines if not _is_of_the_fork_server(line)], files


def _is_of_the_fork_server(line):
    return "forkserver.py" in line or "become(serve())" in line


unrecorded = functools.cache(lambda framework, acts: run(framework, acts, None))


def program(seed):
    chance = random.Random(seed)
    return (*chance.sample(ACTS, len(ACTS)), chance.choice(ENDINGS))


def check_trace(trace):
    """The recording lasted to the last act, and blames no call."""
    log = colltrace.load(trace).log(0)
    assert (log.notes_of(Cut), log.problems) == ([], [])
    assert set(log.failure.tolist()) <= {-1, Failure.WITHDRAWN}
    for positions in log.lanes.values():
        seqs = log.seq[positions].tolist()
        assert seqs == list(range(seqs[0], seqs[0] + len(seqs)))
    last = max(n for n in range(len(log) - 2, len(log)) if log.call(n).signature.op != "finalize")
    assert [frame.source for frame in log.call(last).frames if frame.source][-1] == "call()"


@pytest.mark.parametrize(("seed", "file_system"), [(1, "ext4"), (2, "nfs")])
def test_a_torch_program(tmp_path, on_path, seed, file_system):
    acts = program(seed)
    assert run("torch", acts, tmp_path, on_path, file_system) == unrecorded("torch", acts)
    check_trace(tmp_path)


@pytest.mark.parametrize("seed", [3])
def test_an_mpi4py_program(tmp_path, seed):
    acts = program(seed)
    assert run("mpi", acts, tmp_path) == unrecorded("mpi", acts)
    check_trace(tmp_path)


@pytest.mark.parametrize("ending", ENDINGS)
def test_each_way_to_end(tmp_path, ending):
    assert run("mpi", (ending,), tmp_path) == unrecorded("mpi", (ending,))
    check_trace(tmp_path)


def test_a_sigterm_handler_still_interrupts_a_blocked_read(tmp_path):
    codes, output, _ = run("torch", ("is_woken_by_its_sigterm_handler", "returns"), tmp_path)
    assert (codes, output[1]) == ([0], "woken")


def check_interrupted_everywhere(framework, trace, env):
    env = MPICH.env | {"COLLTRACE_MAX_MB": "1"} | env
    options = {"env": env, "rank_env": {0: {"RANK": ""}}, "fresh": True, "timeout": 150}
    result = run_job("record/interrupted_everywhere.py", 1, trace, args=[framework], **options)
    tried = re.fullmatch(r"tried (\d+)\n", result.output)
    assert tried, result.output
    assert int(tried[1]) > 50
    check_trace(trace)


def test_a_handlers_exception_reaches_a_torch_job_from_anywhere(tmp_path, on_path):
    check_interrupted_everywhere("torch", tmp_path, on_path)


def test_a_handlers_exception_reaches_an_mpi4py_job_from_anywhere(tmp_path):
    check_interrupted_everywhere("mpi", tmp_path, {})


@pytest.mark.parametrize("reuses", [False, True])
def test_a_job_that_closes_the_sealers_pipes_as_it_starts_hears_nothing(
    tmp_path, monkeypatch, capfd, reuses
):
    own = tmp_path / "own"
    own.write_text("0 0\n")

    def start_after_closing(command):
        numbers = list(map(int, re.findall(r"/fd/(\d+)", command)))
        with open(own) as file:
            for number in numbers:
                os.dup2(file.fileno(), number) if reuses else os.close(number)
        subprocess.run(["timeout", "30", "sh", "-c", f"{command} wait"])  # ends the helper too
        for number in numbers if reuses else ():
            os.close(number)

    monkeypatch.setattr(sealer, "run_unseen", start_after_closing)
    sealer.Sealer(tmp_path, "job").close()
    assert (own.read_text(), capfd.readouterr().err) == ("0 0\n", "")
