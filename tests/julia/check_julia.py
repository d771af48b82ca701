"""Real MPI.jl jobs, with the `julia` on the PATH and its own MPI. Run by `make test-julia`."""

import os
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest

import colltrace
from colltrace.trace.symbols import resolve_frames
from support.launch import JOBS
from support.mpi import (
    MPICH,
    OPEN_MPI,
    Mpi,
    MpiJob,
    assert_healthy,
    line_of,
    lines_in,
    run_mpi,
    stand_in,
)

PRECOMPILE_S = 900
SOLVER = JOBS / "julia" / "solver.jl"
JULIA = ["julia", "--startup-file=no"]
ASK = """
using MPI
launcher = MPI.mpiexec()
println(MPI.Libdl.dlpath(MPI.API.libmpi), "\n", MPI.MPIPreferences.abi, "\n", launcher.exec[1])
println(join(Base.load_path(), ":"), "\n", join(DEPOT_PATH, ":"))
is_needed = contains(r"^(PATH|LD_LIBRARY_PATH|OPAL_PREFIX)=")
foreach(println, filter(is_needed, something(launcher.env, [])))
"""
ENABLED = {"MPICH_GPU_SUPPORT_ENABLED": "1"}

pytestmark = [pytest.mark.job, pytest.mark.timeout(2 * PRECOMPILE_S)]


@dataclass(frozen=True)
class Installed:
    mpi: Mpi
    library: Path
    abi: str
    load_path: str
    depots: str


def ask_julia(**variables):
    """Also precompiles MPI.jl, which the ranks of a job must not all do at once."""
    assert shutil.which("julia"), "there is no `julia` on the PATH"
    env = os.environ | variables
    answer = subprocess.check_output([*JULIA, "-e", ASK], env=env, text=True, timeout=PRECOMPILE_S)
    library, abi, launcher, load_path, depots, *settings = answer.splitlines()
    beside_library = Path(library).parents[1] / "bin"
    launcher = shutil.which(launcher, path=beside_library) or launcher
    own = dict(setting.split("=", 1) for setting in settings)
    mpi = Mpi("julia", "cc", launcher, MPICH.env | OPEN_MPI.env | own)
    return Installed(mpi, Path(library), abi, load_path, depots)


@pytest.fixture(scope="module")
def julia():
    return ask_julia()


def lines_of(*marks):
    return tuple(line_of(SOLVER, f"# @{mark}") for mark in marks)


def test_a_healthy_job_runs_as_it_would_and_shows_every_line(julia, tmp_path):
    command = [*JULIA, "--threads=2", SOLVER]
    ended = run_mpi(julia.mpi, command, 2, tmp_path)
    assert_healthy(ended, tmp_path)
    assert ended == run_mpi(julia.mpi, command, 2, None)
    log = colltrace.load(tmp_path).log(1)
    stacks = [resolve_frames(log.call(at).frames) for at in range(len(log))]
    assert {frame.file for stack in stacks for frame in stack} == {str(SOLVER)}
    assert stacks[0][0].source.startswith("MPI.Init(")
    lines = [tuple(frame.line for frame in stack) for stack in stacks]
    assert lines.count(lines_of("bcast", "solve")) == 5
    totals = [outer for inner, *outer in filter(None, lines) if (inner,) == lines_of("total")]
    expected = lines_of("first", "second", "loop", "loop", "loop", "task")
    assert tuple(outer[0] for outer in totals[:6]) == expected


def test_a_collective_on_one_rank_is_shown_at_its_lines(julia, tmp_path):
    with MpiJob(julia.mpi, [*JULIA, SOLVER, "logs_alone"], 3, tmp_path) as job:
        job.wait_for_report(lambda report: any(alarm.culprits for alarm in report.alarms))
    finding = colltrace.analyze(tmp_path).alarms[0]
    assert finding.culprits == (0,)
    assert set(lines_of("total", "logs", "bcast")) < lines_in(finding)


def test_a_rank_that_throws_is_shown_at_that_line(julia, tmp_path):
    assert run_mpi(julia.mpi, [*JULIA, SOLVER, "throws"], 2, tmp_path).code
    finding = colltrace.analyze(tmp_path).alarms[0]
    assert (finding.kind, finding.culprits) == ("rank_failed", (0,))
    assert f"raised ErrorException at solver.jl:{lines_of('throws')[0]}" in finding.summary


def test_a_changed_file_is_not_quoted(julia, tmp_path):
    script = Path(shutil.copy(SOLVER, tmp_path))
    run_mpi(julia.mpi, [*JULIA, script], 1, tmp_path / "trace")
    script.write_text("\n" + script.read_text())
    (frame,) = resolve_frames(colltrace.load(tmp_path / "trace").log(0).call(0).frames)
    assert (frame.line, frame.source) == (*lines_of("init"), "")


@pytest.fixture(scope="module")
def cray(julia):
    """Stands in front of Julia's MPICH, and aborts as Cray's does without the GTL library."""
    if julia.abi != "MPICH":
        pytest.skip("Cray's MPI is an MPICH, and this MPI.jl has another")
    linked = ("-Wl,--no-as-needed", str(julia.library), f"-Wl,-rpath,{julia.library.parent}")
    return stand_in("CRAY_MPICH", *linked)


def test_cray_without_preloads_is_told_of_them(julia, cray, tmp_path):
    assert run_mpi(julia.mpi, [*JULIA, SOLVER], 2, tmp_path, env=ENABLED, preload=[cray]).code
    finding = colltrace.analyze(tmp_path).alarms[0]
    assert (finding.kind, lines_in(finding)) == ("config_mismatch", set(lines_of("init")))
    assert "preloads" in finding.hint
    assert 'use_system_binary(vendor="cray"' in finding.hint


def test_cray_with_preloads_is_healthy(julia, cray, tmp_path):
    """The preferences are those that the hint's command writes."""
    gtl = stand_in("GTL", name="libmpi_gtl_cuda.so")
    (tmp_path / "Project.toml").write_text(
        '[extras]\nMPIPreferences = "3da0fdf6-3ccc-4f1b-acd9-58baa6c99267"\n'
    )
    (tmp_path / "LocalPreferences.toml").write_text(
        f'[MPIPreferences]\n_format = "1.1"\npreloads = ["{gtl}"]\n'
        'preloads_env_switch = "MPICH_GPU_SUPPORT_ENABLED"\n'
    )
    env = ENABLED | {
        "JULIA_LOAD_PATH": f"{tmp_path}:{julia.load_path}",
        "JULIA_DEPOT_PATH": f"{tmp_path / 'depot'}:{julia.depots}",
    }
    ask_julia(**env)
    trace = tmp_path / "trace"
    assert_healthy(run_mpi(julia.mpi, [*JULIA, SOLVER], 2, trace, env=env, preload=[cray]), trace)
