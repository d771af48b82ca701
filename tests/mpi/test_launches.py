"""Which processes are one run, under launchers that are stood in for by their variables.

Slurm's are those that its slurmstepd and its PMI plugins set. A stand-in MPI, whose MPI_Init has
nobody to meet, lets each rank be started by itself and in any order.
"""

import os

import pytest

import colltrace
from colltrace.record import environment, identity
from support.mpi import build, run_alone, stand_in

pytestmark = pytest.mark.job


def step(number, rank, **more):
    """The variables of one task of `srun`, in job 70."""
    variables = {"SLURM_JOB_ID": 70, "SLURM_STEP_ID": number, "SLURM_STEP_NUM_TASKS": 2}
    return variables | {"SLURM_PROCID": rank} | more


def with_pmix(number, rank):
    return step(number, rank, PMIX_RANK=rank, PMIX_NAMESPACE=f"slurm.pmix.70.{number}")


def with_pmi2(number, rank):
    return step(number, rank, PMI_RANK=rank, PMI_SIZE=2)


def named(launch, rank):
    return with_pmix(launch, rank) | {"COLLTRACE_RUN": "nightly"}


def from_an_interactive_step(launch, rank):
    return with_pmix(9, 0) | with_pmi2(launch, rank)


def requeued(launch, rank):
    return with_pmix(0, rank) | {"SLURM_RESTART_COUNT": launch}


def by_intels_mpiexec(launch, rank):
    """Rank 0's proxy is started by the batch script, and rank 1's by a step with PMIx."""
    proxy = with_pmix(launch, 0) if rank else {"SLURM_JOB_ID": 70, "SLURM_PROCID": 0}
    hydra = {"PMI_RANK": rank, "PMI_SIZE": 2, "MPI_LOCALRANKID": 0}
    return proxy | hydra | {"I_MPI_HYDRA_UUID": f"9d260000-7c26-e807-8fb4-05000043000{launch}"}


@pytest.mark.parametrize(
    "variables_of",
    [step, with_pmix, with_pmi2, named, from_an_interactive_step, requeued, by_intels_mpiexec],
)
def test_two_launches_whose_ranks_start_in_turns_are_two_runs(variables_of, tmp_path):
    program = build("cc", "stand_ins.c", "-DUSES_LONE_MPI", stand_in("LONE_MPI"))
    for launch, rank in [(0, 0), (1, 1), (1, 0), (0, 1)]:
        variables = variables_of(launch, rank) | {"STAND_IN_RANK": rank, "NCCL_LAUNCH": launch}
        ended = run_alone([program], tmp_path, **{k: str(v) for k, v in variables.items()})
        assert (ended.returncode, ended.stderr) == (0, "")
    launches = []
    for run in colltrace.load(tmp_path).runs:
        processes = colltrace.load(tmp_path, run=run).processes
        launches.append({rank: own.settings["NCCL_LAUNCH"] for rank, own in processes.items()})
    assert launches == [{0: "0", 1: "0"}, {0: "1", 1: "1"}]


@pytest.mark.parametrize(
    ("task", "ranks_in_task", "is_recorded"),
    [(step(0, 0), 1, False), (with_pmix(0, 0), 2, False), (with_pmix(0, 0), 1, True)],
)
def test_mpi_under_srun_and_torchrun_is_recorded_only_if_it_spans_the_job(
    task, ranks_in_task, is_recorded, tmp_path
):
    program = build("cc", "stand_ins.c", "-DUSES_LONE_MPI", stand_in("LONE_MPI"))
    variables = task | {"STAND_IN_RANK": 0, "TORCHELASTIC_RUN_ID": "none", "RANK": 0}
    variables |= {"WORLD_SIZE": 2 * ranks_in_task, "LOCAL_WORLD_SIZE": ranks_in_task}
    ended = run_alone([program], tmp_path, **{k: str(v) for k, v in variables.items()})
    assert (ended.returncode, ended.stderr) == (0, "")
    assert any(tmp_path.glob("journal/*")) == is_recorded


def test_a_rank_knows_its_place_on_its_host_as_the_python_recorder_does(tmp_path):
    program = build("cc", "stand_ins.c", "-DUSES_LONE_MPI", stand_in("LONE_MPI"))
    slurm = {"SLURMD_NODENAME": "gpu-7", "SLURM_JOB_ID": "70", "SLURM_RESTART_COUNT": "2"}
    run_alone([program], tmp_path, STAND_IN_RANK="0", **slurm)
    process = colltrace.load(tmp_path).processes[0]
    assert (process.scheduler_host, process.pid_namespace) == ("gpu-7", environment.pid_namespace())
    assert process.scheduler_job == identity.scheduler_job(slurm) == "70-requeue2"
    assert process.lineage[0].startswith(f"{process.pid}.")
    assert process.lineage[1] == identity.ancestry(os.getpid())[0].id
