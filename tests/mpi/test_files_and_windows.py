"""Files, windows, locks, epochs, and calls that are recorded only if they last."""

import itertools

import pytest

import colltrace
from colltrace.trace.symbols import resolve_frames
from support.mpi import (
    MPICH,
    MPICH_FORTRAN,
    OPEN_MPI,
    OPEN_MPI_FORTRAN,
    STANDARD_ABI,
    MpiJob,
    assert_healthy,
    build,
    line_of,
    lines_in,
    on,
    run_mpi,
)

pytestmark = pytest.mark.job

SOURCE = "attached.c"
# The kind, the culprits, words of the finding, and the mark of a line that it shows.
FAULTS = {
    "skips_open": ("missing_call or order_mismatch", (2,), "MPI_File_open", "open"),
    "skips_write": ("missing_call", (2,), "MPI_File_write_ordered", "write"),
    "adds_resize": ("missing_call", (2,), "MPI_File_set_size", "resize"),
    "skips_fences": ("missing_call", (2,), "rank 2 skips MPI_Win_fence", "fence"),
    "skips_epoch": ("missing_call", (2,), "rank 2 skips an epoch", None),
    "keeps_lock": ("missing_call", (2,), "rank 2 took an exclusive lock on rank 0", None),
    "crossed_locks": ("deadlock", (0, 1, 2), "rank 1 took an exclusive lock on rank 1", None),
}
# These could be slow work, until the user's limit has passed.
STALLS = {
    "sleeps_with_lock": ("rank_stuck", (2,), "rank 2 took an exclusive lock on rank 0", None),
    "never_completes": ("missing_call", (2,), "rank 2 does not complete an epoch", "test"),
    "never_sends": ("call_stalled", (), "rank 2 is in a loop of MPI_Iprobe", "probe"),
    "waits_unrecorded": ("call_stalled", (), "rank 2 is in MPI_Wait", "generalized"),
}


def program(mpi):
    return build(mpi.compiler, SOURCE, "-pthread")


def check(finding, kind, culprits, words, mark):
    assert finding.kind in kind.split(" or "), finding
    assert finding.culprits == culprits, finding
    assert words in str(finding.to_dict())
    assert mark is None or line_of(SOURCE, f"@{mark} ") in lines_in(finding)


def in_turns(names):
    """Each name with one MPI, since ranks that hang use the processor."""
    pairs = zip(names, itertools.cycle([MPICH, OPEN_MPI]))
    return [pytest.param(name, mpi, id=f"{name}-{mpi.name}") for name, mpi in pairs]


@pytest.mark.parametrize(("name", "mpi"), in_turns(FAULTS))
def test_fault(mpi, name, tmp_path):
    with MpiJob(mpi, [program(mpi), name], 3, tmp_path) as job:
        job.wait_for_report()
    (finding,) = colltrace.analyze(tmp_path).alarms
    check(finding, *FAULTS[name])


@pytest.mark.parametrize(("name", "mpi"), in_turns(STALLS))
def test_stall(mpi, name, tmp_path):
    with MpiJob(mpi, [program(mpi), name], 3, tmp_path) as job:
        job.wait_for_report(stall_limit=3)
    (finding,) = colltrace.analyze(tmp_path, stall_limit=2).alarms
    check(finding, *STALLS[name])
    assert not colltrace.analyze(tmp_path, stall_limit=600).alarms


def test_of_two_ranks_the_one_that_leaves_its_habit_is_blamed(tmp_path):
    with MpiJob(MPICH, [program(MPICH), "skips_write"], 2, tmp_path) as job:
        assert job.wait_for_report().alarms[0].culprits == (1,)


@on(MPICH, OPEN_MPI, STANDARD_ABI)
def test_the_correct_program_shows_its_own_calls_only(mpi, tmp_path):
    assert_healthy(run_mpi(mpi, [program(mpi)], 3, tmp_path), tmp_path)
    log = colltrace.load(tmp_path).log(1)
    files = {resolve_frames(log.frames(s.stack))[0].file.rpartition("/")[2] for s in log.signatures}
    assert files == {SOURCE}
    calls = colltrace.load(tmp_path).calls().query("rank == 1")
    counts = calls["api"].value_counts()
    assert list(counts[["MPI_File_open", "MPI_File_close", "MPI_Win_fence"]]) == [7, 6, 10]
    assert set(calls.query("api == 'MPI_File_write_at_all_begin'")["nbytes"]) == {8}
    assert 250 < counts["MPI_Win_lock"] < 300
    if mpi is not OPEN_MPI:  # which has no large counts
        assert set(calls.query("api == 'MPI_File_write_all_c'")["nbytes"]) == {8}
        assert counts["MPI_Win_create_c"] == 1


@on(MPICH_FORTRAN, OPEN_MPI_FORTRAN)
@pytest.mark.parametrize("module", ["mpi", "mpi_f08"])
def test_fortran_shows_each_call_once_at_its_line(mpi, module, tmp_path):
    source = "attached.F90"
    ended = run_mpi(mpi, [build(mpi.compiler, source, f"-DUSE_{module}")], 2, tmp_path)
    assert_healthy(ended, tmp_path)
    calls = colltrace.load(tmp_path).calls().query("rank == 1 and op != 'other'")
    assert list(calls["op"])[1:-1] == [
        *("file_open", "file_write", "file_close"),
        *("win_create", "fence", "win_lock", "win_unlock", "win_free"),
    ]
    sites = dict(zip(calls["api"], calls["site"], strict=True))
    for api in ("MPI_File_write_all", "MPI_Win_fence", "MPI_Win_lock"):
        assert sites[api] == f"{source}:{line_of(source, api)}"
