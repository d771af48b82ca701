"""Which processes are one run, whatever their variables say."""

import os
import signal
import subprocess
import sys
from datetime import timedelta

import pytest

import colltrace
from colltrace.record import meeting
from support.launch import Job, free_port, run_job, write_script

pytestmark = pytest.mark.job

COUNTING = """
    import os, sys, time, torch, torch.distributed as dist
    while not os.path.exists(os.environ.get("AFTER", "/")):
        time.sleep(0.01)
    dist.init_process_group("gloo")
    dist.all_reduce(torch.ones(int(sys.argv[1])))
    dist.destroy_process_group()
"""


def runs_in(folder):
    return [colltrace.load(folder, run=run) for run in colltrace.load(folder).runs]


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ({}, {"MASTER_ADDR": "localhost"}),
        ({"SLURM_JOB_ID": "7", "SLURM_STEP_ID": "0"}, {"SLURM_JOB_ID": "7", "SLURM_STEP_ID": "1"}),
    ],
    ids=["address", "a step for each host"],
)
def test_ranks_that_met_are_one_run(tmp_path, first, second):
    path = write_script(tmp_path, COUNTING)
    result = run_job(path, 2, tmp_path / "trace", args=[1], rank_env={0: first, 1: second})
    [trace] = runs_in(result.trace)
    assert trace.ranks == [0, 1]
    assert trace.processes[0].run == trace.processes[1].run


def test_ranks_that_wait_to_meet_are_one_run(tmp_path):
    path, spelling = write_script(tmp_path, COUNTING), {1: {"MASTER_ADDR": "localhost"}}
    absent = {2: {"AFTER": str(tmp_path / "never")}}
    with Job(path, 3, tmp_path / "trace", args=[1], rank_env=spelling | absent) as job:
        job.wait_until(lambda: len(list(job.trace.glob("journal/[!.]*"))) == 2)
    assert [trace.ranks for trace in runs_in(job.trace)] == [[0, 1]]


def test_two_steps_of_one_slurm_job_are_two_runs_however_they_interleave(tmp_path):
    path, trace = write_script(tmp_path, COUNTING), tmp_path / "trace"
    env, late = {"SLURM_JOB_ID": "7"}, {"AFTER": str(tmp_path / "go")}
    with (
        Job(path, 2, trace, args=[1], env=env, rank_env={1: late}) as one,
        Job(path, 2, trace, args=[2], env=env, rank_env={0: late}) as other,
    ):
        one.wait_until(lambda: len(list(trace.glob("journal/[!.]*"))) == 2)
        (tmp_path / "go").touch()
        assert one.wait().codes + other.wait().codes == [0] * 4
    ranks = sorted(sorted(run.processes[rank].pid for rank in run.ranks) for run in runs_in(trace))
    assert ranks == sorted([sorted(one.pids), sorted(other.pids)])


def test_a_store_that_does_not_answer_does_not_hold_the_job_up(monkeypatch):
    import torch.distributed as dist

    port = free_port()
    serve = (
        f"import torch; s = torch.distributed.TCPStore('127.0.0.1', {port}, None, True); input()"
    )
    monkeypatch.setattr(meeting, "_DEADLINE_S", 0.2)
    with subprocess.Popen([sys.executable, "-c", serve], stdin=subprocess.PIPE) as server:
        try:
            store = dist.TCPStore("127.0.0.1", port, timeout=timedelta(seconds=100))
            server.send_signal(signal.SIGSTOP)
            os.waitpid(server.pid, os.WUNTRACED)
            assert meeting.first_proposal(store, "key", "first") is None
            server.send_signal(signal.SIGCONT)
            monkeypatch.setattr(meeting, "_DEADLINE_S", 100)
            assert meeting.first_proposal(store, "key", "second") == "first"
        finally:
            server.kill()


def test_checkpoint_helpers_are_not_judged_in_place_of_their_job(tmp_path):
    source = """
        import sys, torch, torch.distributed as dist, torch.distributed.checkpoint as dcp
        from torch.distributed.checkpoint.state_dict_saver import AsyncCheckpointerType as Kind

        if __name__ == "__main__":
            dist.init_process_group("gloo")
            state = {"weight": torch.ones(4)}
            saving = dcp.async_save(
                state, checkpoint_id=sys.argv[1], async_checkpointer_type=Kind.PROCESS
            )
            saving.result()
            print("saved")
            dist.recv(torch.ones(1), 1 - dist.get_rank())
    """
    args = [tmp_path / "checkpoint"]
    with Job(write_script(tmp_path, source), 2, tmp_path / "trace", args=args) as job:
        job.wait_for_output("saved")
        job.wait_until(lambda: any(f.kind == "deadlock" for f in findings(job.trace)), 30)
    trace = colltrace.load(job.trace)
    assert [process.pid for process in trace.processes.values()] == job.pids
    assert len(trace.runs) == 2


def findings(folder):
    return colltrace.analyze(folder).findings


@pytest.mark.parametrize(
    ("finishes", "size", "is_helper"), [(False, 1, True), (True, 1, False), (False, 2, False)]
)
def test_the_job_that_a_lone_or_finished_driver_starts_is_no_helper(
    tmp_path, finishes, size, is_helper
):
    source = f"""
        import sys, torch.distributed as dist, torch.multiprocessing as mp

        def main(rank):
            dist.distributed_c10d._update_default_pg(None)  # the fork brought the driver's along
            dist.distributed_c10d._unregister_all_process_groups()
            dist.distributed_c10d._world.pg_names.clear()
            store = dist.FileStore(sys.argv[1], {size})
            dist.init_process_group("gloo", store=store, rank=rank, world_size={size})

        dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
        if {finishes}:
            dist.destroy_process_group()
        mp.start_processes(main, nprocs={size}, start_method="fork")
    """
    result = run_job(
        write_script(tmp_path, source), 1, tmp_path / "trace", args=[tmp_path / "store"]
    )
    assert result.codes == [0], result.output
    trace = colltrace.load(result.trace)
    driver, started = trace.runs
    assert trace.run == (driver if is_helper else started)
