"""What is recorded of every kind of call, under each of the three binary interfaces."""

import pytest

import colltrace
from colltrace.format.journal import Kind, Release
from colltrace.format.ops import ANY
from colltrace.trace.log import ABSENT
from colltrace.trace.symbols import resolve_frames
from support.mpi import (
    MPICH,
    MPICH_FORTRAN,
    OPEN_MPI,
    OPEN_MPI_FORTRAN,
    STANDARD_ABI,
    assert_healthy,
    build,
    line_of,
    on,
    run_mpi,
)

pytestmark = pytest.mark.job


@pytest.fixture(scope="module", params=[MPICH, OPEN_MPI, STANDARD_ABI], ids=lambda mpi: mpi.name)
def everything(request, tmp_path_factory):
    mpi, folder = request.param, tmp_path_factory.mktemp("everything")
    ended = run_mpi(mpi, [build(mpi.compiler, "everything.c")], 4, folder)
    return ended, folder


def calls(folder, rank, api=None):
    log = colltrace.load(folder).log(rank)
    return [call for call in map(log.call, range(len(log))) if api in (None, call.signature.api)]


def test_a_correct_program_is_healthy(everything):
    unchecked = assert_healthy(*everything).unchecked
    assert [line for line in unchecked if not line.startswith("stragglers")] == []


@pytest.mark.parametrize(
    ("api", "rank", "expected"),
    [
        ("Reduce", 1, {"nbytes": 36, "dtype": "float64,int32", "reduce_op": "maxloc", "root": 2}),
        ("Scan", 0, {"op": "scan", "nbytes": 8, "dtype": "uint32", "reduce_op": "bxor"}),
        ("Exscan", 0, {"op": "exscan", "dtype": "int64", "reduce_op": "product"}),
        ("Reduce_scatter", 2, {"nbytes": 40, "in_splits": (4, 8, 12, 16), "out_nbytes": 12}),
        (
            "Reduce_scatter_block",
            2,
            {"nbytes": 32, "out_nbytes": 8, "in_place": True, "uneven": False},
        ),
        ("Gather", 0, {"nbytes": 8, "out_nbytes": 32, "in_place": True, "dtype": "int32"}),
        ("Gather", 1, {"nbytes": 8, "out_nbytes": None, "in_place": False}),
        ("Gatherv", 0, {"nbytes": 4, "out_splits": (4, 8, 12, 16), "uneven": True}),
        ("Scatter", 0, {"nbytes": 32, "out_nbytes": 8}),
        ("Scatterv", 3, {"nbytes": None, "out_nbytes": 16, "in_splits": None, "uneven": True}),
        ("Allgather", 0, {"nbytes": 8, "dtype": "int32", "out_nbytes": 32, "out_dtype": "int32"}),
        ("Allgatherv", 2, {"nbytes": 6, "dtype": "int16", "out_splits": (2, 4, 6, 8)}),
        ("Alltoall", 0, {"nbytes": 128, "out_nbytes": 128, "dtype": "complex128"}),
        ("Alltoallv", 1, {"in_splits": (8, 16, 24, 32), "out_splits": (16, 16, 16, 16)}),
        ("Alltoallw", 1, {"in_splits": (8, 8, 24, 16), "out_nbytes": 32, "dtype": None}),
        ("Ibcast", 0, {"op": "broadcast", "mode": "handle", "nbytes": 5, "dtype": None, "root": 3}),
        ("Bsend", 3, {"op": "send", "peer": 0, "tag": 1, "send_mode": "buffered"}),
        ("Recv", 3, {"op": "recv", "peer": ANY, "tag": ANY, "nbytes": 72, "at_most": True}),
        ("Issend", 0, {"send_mode": "synchronous", "mode": "handle"}),
        ("Mrecv", 1, {"op": "recv", "peer": 0, "tag": 6, "nbytes": 24}),
        ("Neighbor_alltoall", 0, {"op": "neighbor_exchange", "nbytes": 16}),
    ],
)
def test_arguments_in_effect(everything, api, rank, expected):
    signature = calls(everything[1], rank, f"MPI_{api}")[0].signature
    assert {name: getattr(signature, name) for name in expected} == expected


def test_proc_null_makes_no_message(everything):
    halves = [calls(everything[1], rank, "MPI_Sendrecv_replace") for rank in (0, 1, 3)]
    assert [[(c.signature.op, c.signature.batched) for c in half] for half in halves] == [
        [("send", False)],
        [("send", True), ("recv", True)],
        [("recv", False)],
    ]


def test_each_start_is_a_call_and_all_complete(everything):
    assert len(calls(everything[1], 0, "MPI_Ssend_init")) == 3
    log = colltrace.load(everything[1]).log(0)
    releases = log.events_of(Kind.RELEASE)
    assert releases.detail.tolist() == [Release.FREED, Release.CANCELLED]
    assert log.calls.call[log.done_ns == ABSENT].tolist() == releases.call.tolist()


def test_wildcards_say_what_they_matched(everything):
    dones = colltrace.load(everything[1]).log(2).events_of(Kind.DONE)
    told = dones.value > 0
    matches = list(zip((dones.value[told] - 1).tolist(), dones.ref[told].tolist(), strict=True))
    assert matches == [(1, 1), (1, 2), (1, 6), (3, 9)]


def test_members_agree_on_groups_in_world_ranks(everything):
    trace, holders, groups = colltrace.load(everything[1]), {}, {}
    for rank in trace.ranks:
        for group in trace.log(rank).groups.values():
            holders.setdefault(group.id, set()).add(rank)
            assert groups.setdefault(group.id, group).ranks == group.ranks
    assert all(holders[key] == set(group.ranks) for key, group in groups.items())
    shapes = {(group.ranks, group.inter) for group in groups.values()}
    assert {((2, 0), False), ((2, 0, 3, 1), True), ((3, 0, 1), False)} <= shapes
    assert [call.signature.root for call in calls(everything[1], 1, "MPI_Bcast")] == [3, 0]


def test_only_the_programs_own_calls_are_recorded(everything):
    made = calls(everything[1], 0)
    assert {resolve_frames(c.frames)[0].file.rpartition("/")[2] for c in made} == {"everything.c"}
    assert [call.signature.op for call in made[-3:]] == ["win_free", "all_reduce", "finalize"]


@on(MPICH_FORTRAN, OPEN_MPI_FORTRAN)
@pytest.mark.parametrize("module", ["mpi", "mpi_f08"])
def test_fortran_shows_its_own_lines_once(mpi, module, tmp_path):
    program = build(mpi.compiler, "halo.F90", f"-DUSE_{module}")
    ended = run_mpi(mpi, [program], 2, tmp_path, env={"COLLTRACE_STACK_DEPTH": "1"})
    assert_healthy(ended, tmp_path)
    made = calls(tmp_path, 1)
    assert [c.signature.op for c in made] == ["init", "recv", "send", "all_reduce", "finalize"]
    reduction = made[3].signature
    assert (reduction.dtype, reduction.nbytes, reduction.in_place) == ("float64", 32, True)
    assert len(made[3].frames) == 1
    assert resolve_frames(made[3].frames)[0].line == line_of("halo.F90", "MPI_Allreduce")
