"""Faults in programs that call NCCL themselves."""

import contextlib
import subprocess

import pytest
from nccl.plugin_jobs import (
    DRIVER,
    PROGRAMS,
    faults,
    nccl_library,
    shown_lines,
    start,
    variables,
    wait_for_report,
)

import colltrace
from colltrace.record.nccl import plugin_path
from support.launch import DEADLINE_S, job_environment
from support.mpi import build, line_of, lines_in

pytestmark = pytest.mark.job

STEPS = """
    comm = Communicator("all", size, (rank + 1) % size, pynccl.new_stream())
    with comm.capture() as replay:
        comm.all_gather()
    for step in range(8):
        is_odd_one = rank == 1 and step == 5
        {}
        comm.synchronize()
    stay()
"""
DEVICE = {"COLLTRACE_NCCL_PLUGIN": "device"}
OTHER_SIZE = "comm.all_reduce(16 if is_odd_one else 8)"
FAULTS = {
    "size": (OTHER_SIZE, "argument_mismatch", {}),
    "size in version 4": (OTHER_SIZE, "argument_mismatch", {"FAKE_NCCL_INTERFACE": "4"}),
    "size beside torch": (OTHER_SIZE, "argument_mismatch", {"torch": True}),
    "root": ("comm.broadcast(root=int(is_odd_one))", "argument_mismatch", {}),
    "operation": ("(comm.all_gather if is_odd_one else comm.all_reduce)()", "order_mismatch", {}),
    "absent": ("stay() if is_odd_one else comm.all_reduce()", "rank_stuck", {}),
    "absent from a replay": ("stay() if is_odd_one else replay()", "rank_stuck", DEVICE),
    "stuck kernel": (
        "comm.compute(600 * is_odd_one), comm.all_reduce()",
        "device_stalled",
        DEVICE,
    ),
}


@pytest.mark.parametrize(("line", "kind", "options"), FAULTS.values(), ids=FAULTS)
def test_a_fault_is_found_with_its_rank_and_line(tmp_path, line, kind, options):
    def has_settled(report):
        return report.alarms and report.alarms[0].kind == kind and report.alarms[0].culprits

    with start(tmp_path, 3, STEPS.format(line), **options) as job:
        finding = wait_for_report(job, has_settled).alarms[0]
    assert list(finding.culprits) == [1]
    assert line in shown_lines(finding)


@pytest.mark.parametrize("before", ["pass", "library.fake_hang_in_connecting()"])
def test_two_sends_that_wait_for_each_other_are_a_deadlock(tmp_path, before):
    source = f"""
        comm = Communicator("all", size, rank)
        {before}
        comm.send(1 - rank)
        comm.recv(1 - rank)
        comm.synchronize()
    """
    with start(tmp_path, 2, source) as job:
        report = wait_for_report(job, lambda r: r.alarms and r.alarms[0].kind == "deadlock")
    assert "comm.send(1 - rank)" in shown_lines(report.alarms[0])


def test_a_send_to_an_unknown_peer_that_hangs_in_connecting_is_not_called_healthy(tmp_path):
    source = """
        comm = Communicator("all", size, rank)
        comm.all_reduce()
        library.fake_hang_in_connecting()
        comm.send((rank + 1) % size)
    """

    def is_explained(report):
        return report.alarms and any("to connect" in line for line in report.unchecked)

    with start(tmp_path, 3, source) as job:
        finding = wait_for_report(job, is_explained).alarms[0]
    assert not finding.culprits
    assert "comm.send((rank + 1) % size)" in shown_lines(finding)


def run_in_c(folder, odd_rank):
    """The report on three ranks of a program without Python, as srun would start them."""
    library = nccl_library()
    flags = (f"-I{DRIVER}", library, f"-Wl,-rpath,{library.parent}")
    program = build("cc", PROGRAMS / "solver.c", *flags)
    env = variables(folder, NCCL_PROFILER_PLUGIN=str(plugin_path()), COLLTRACE_NCCL_PLUGIN="")
    env |= {"SLURM_JOB_ID": "7", "SLURM_STEP_ID": "0", "SLURM_STEP_NUM_TASKS": "3"}
    with contextlib.ExitStack() as stack:
        ranks = []
        for rank in range(3):
            own = job_environment(folder / "trace", **env, SLURM_PROCID=str(rank))
            ranks.append(stack.enter_context(subprocess.Popen([program, str(odd_rank)], env=own)))
            stack.callback(ranks[-1].kill)
        assert [rank.wait(DEADLINE_S) for rank in ranks] == [0] * 3
    return colltrace.analyze(folder / "trace")


def test_a_program_in_c_is_given_its_rank_and_line(tmp_path):
    (finding,) = faults(run_in_c(tmp_path, odd_rank=2))
    assert (finding.kind, list(finding.culprits)) == ("argument_mismatch", [2])
    assert line_of(PROGRAMS / "solver.c", "ncclAllReduce(") in lines_in(finding)


def test_its_healthy_twin_gives_nothing(tmp_path):
    report = run_in_c(tmp_path, odd_rank=-1)
    assert (faults(report), report.calls) == ([], 18)
