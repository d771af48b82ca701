"""What is recorded of each kind of call, on both paths."""

import pytest

from colltrace.format.ops import ANY
from colltrace.format.records import Error
from support.recorded import Recorded

pytestmark = pytest.mark.job
BLOCKED = ["DONE OBSERVED"]
AWAITED = ["WAIT", "DONE OBSERVED"]


@pytest.fixture(scope="module")
def ranks(run_once, on_path):
    trace = run_once("calls", 3, **on_path).trace
    return [Recorded(trace, rank) for rank in range(3)]


def fields(call, expected):
    return {name: getattr(call, name) for name in expected}


def test_the_trace_says_which_path_wrote_it(ranks, capture):
    assert {rank.process.capture for rank in ranks} == {capture}


@pytest.mark.parametrize(
    ("label", "rank", "expected"),
    [
        ("all_reduce", 0, {"op": "all_reduce", "reduce_op": "max", "shapes": ((2, 3),), "seq": 0}),
        ("broadcast", 0, {"op": "broadcast", "root": 2, "dtype": "float64", "nbytes": 48}),
        ("reduce", 0, {"op": "reduce", "root": 1, "reduce_op": "sum", "out_nbytes": None}),
        ("all_gather", 0, {"nbytes": 24, "out_nbytes": 72, "uneven": False, "out_splits": None}),
        ("all_gather_into_tensor", 0, {"op": "all_gather", "out_shapes": ((6, 3),)}),
        ("gather", 0, {"op": "gather", "root": 1, "nbytes": 24, "out_nbytes": None}),
        ("gather", 1, {"nbytes": 24, "out_nbytes": 72}),
        ("scatter", 0, {"op": "scatter", "nbytes": None, "out_nbytes": 24}),
        ("scatter", 1, {"nbytes": 72, "out_nbytes": 24}),
        ("reduce_scatter", 0, {"op": "reduce_scatter", "nbytes": 72, "out_nbytes": 24}),
        ("even all_to_all", 0, {"op": "all_to_all", "in_splits": None, "uneven": False}),
        ("uneven all_to_all", 1, {"in_splits": (12, 24, 36), "out_splits": (24, 24, 24)}),
        ("monitored_barrier", 0, {"op": "barrier", "nbytes": None}),
        ("inference", 0, {"op": "all_reduce"}),
        ("send", 0, {"op": "send", "peer": 2, "tag": 5, "seq": 1}),
        ("any source", 2, {"op": "recv", "peer": ANY, "seq": -1}),
        ("subgroup", 1, {"root": 2, "seq": 0}),
        ("thread", 0, {"thread": "metrics"}),
        ("init", 0, {"op": "init", "seq": 0, "thread": ""}),
        ("new_group", 0, {"op": "new_group", "seq": 1, "members": ((1, 3, 1),)}),
        ("local group", 2, {"op": "new_group", "seq": 0, "members": ((0, 3, 2),)}),
        ("destroy", 1, {"op": "destroy", "seq": -1}),
        ("finalize", 0, {"op": "finalize", "step": 1}),
    ],
)
def test_a_blocking_call(ranks, label, rank, expected):
    call = ranks[rank].one(label)
    assert fields(call, expected) == expected
    assert (call.mode, call.story, call.queued) == ("blocking", BLOCKED, False)


@pytest.mark.parametrize(
    ("label", "mode", "story"),
    [
        ("waited", "handle", AWAITED),
        ("method", "handle", AWAITED),
        ("handed over", "handle", ["RELEASE HANDED_OVER"]),
        ("dropped", "handle", ["RELEASE DROPPED"]),
        ("functional", "managed", AWAITED),
        ("coalesced", "managed", AWAITED),
    ],
)
def test_what_becomes_of_a_handle(ranks, label, mode, story):
    call = ranks[0].one(label)
    assert (call.mode, call.story) == (mode, story)


def test_polls_are_folded(ranks):
    *polls, (last, _, _) = ranks[0].one("polled").events
    assert last == "DONE UPPER_BOUND"
    assert sum(count for _, _, count in polls) >= 1000 > 10 * len(polls)


def test_calls_from_one_line_are_told_apart(ranks):
    assert [(call.reduce_op, call.nbytes, call.mode) for call in ranks[0].at("loop")] == [
        ("sum", 4, "blocking"),
        ("min", 4, "blocking"),
        ("min", 8, "blocking"),
        ("min", 8, "handle"),
    ]


def test_a_receive_from_any_source_learns_its_source(ranks):
    [(_, _, source_plus_one)] = ranks[2].one("any source").events
    assert source_plus_one == 0 + 1


def test_a_batch(ranks):
    assert [(c.op, c.peer, c.batched, c.story) for c in ranks[0].at("batch")] == [
        ("send", 1, True, AWAITED),
        ("recv", 2, True, AWAITED),
    ]


def test_sparse_tensors_look_alike(ranks):
    assert {(rank.one("sparse").shapes, rank.one("sparse").nbytes) for rank in ranks} == {
        (((4, 3),), 48)
    }


def test_object_collectives_say_so(ranks):
    assert {(c.api, c.purpose) for c in ranks[0].at("object")} == {("all_gather_object", "object")}


def test_members_agree_on_their_groups(ranks):
    pair, other = (ranks[rank].one("subgroup").group for rank in (1, 2))
    assert (pair.id, pair.ranks, pair.name, pair.backend) == (other.id, (1, 2), "pair", "gloo")
    labels = ("local group", "on local group")
    assert {ranks[r].one(label).group.id for r in (0, 2) for label in labels} == {"local1:0,2"}
    assert ranks[0].one("new_group").group.id == "default"


@pytest.mark.parametrize(
    ("label", "rank", "op", "says"),
    [
        ("refused in Python", 0, "all_reduce", "torch.Tensor"),
        ("refused by the backend", 0, "all_gather", "invalid output tensor list"),
        ("refused send", 0, "send", "torch.Tensor"),
        ("unpicklable", 0, "gather", "pickle"),
        ("destroyed", 1, "broadcast", "not registered"),
        ("subgroup", 0, "broadcast", "does not belong"),
    ],
)
def test_a_refused_call(ranks, label, rank, op, says):
    call = ranks[rank].one(label)
    assert (call.op, call.story) == (op, ["FAILED REFUSED"])
    [error] = [error for error in ranks[rank].all(Error) if error.call == call.index]
    assert says in error.message


def test_a_refused_call_gives_its_seq_back(ranks):
    assert ranks[0].one("after refusals").seq == ranks[0].one("polled").seq + 1


def test_a_stack_runs_from_torch_out_to_the_user(ranks):
    frames = ranks[0].one("send").frames
    assert (frames[0].function, frames[0].library, frames[0].source) == ("isend", True, "")
    [user] = [frame for frame in frames if not frame.library]
    assert (user.branches[0].statement, user.branches[0].arm) == (user.line - 1, user.line - 1)
    assert not any("/colltrace/record/" in frame.file for frame in frames)


def test_the_job_sees_none_of_the_recorders_tensor_calls(run_once, on_path):
    for result in (run_once("calls", 3, **on_path), run_once("calls", 3, False)):
        assert result.output.count("torch functions: []") == 3
