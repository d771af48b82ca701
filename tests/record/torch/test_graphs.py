"""What is recorded of graphs, as far as that needs no device. tests/gpu has CUDA's own."""

import pytest

from support.recorded import Recorded

pytestmark = pytest.mark.job


@pytest.fixture(scope="module")
def rank0(run_once, on_path):
    return Recorded(run_once("graphs", 1, **on_path).trace)


def labels(call):
    return [frame.source.rpartition("# ")[2] for frame in call.frames if not frame.library]


def test_only_calls_that_run_are_numbered(rank0):
    calls = [call for call in rank0.calls if call.op == "all_reduce"]
    graph = ["layer"] * 20 + ["tail"]
    assert [labels(call)[0] for call in calls] == ["warm", "warm", *graph * 3, "last"]
    assert [call.seq for call in calls] == list(range(len(calls)))
    assert [call.replayed for call in calls] == [False, *[True] * (len(calls) - 2), False]


def test_a_stack_goes_from_the_captured_call_to_the_replay(rank0):
    stacks = [labels(call) for call in rank0.at("tail")]
    assert stacks == [["tail", "again"], ["tail", "again"], ["tail", "elsewhere"]]
    call = rank0.at("layer")[0]
    assert labels(call) == ["layer", "layer()", "again"]
    assert [frame.source for frame in call.frames if frame.replays] == ["graph.replay()  # again"]


def test_a_replayed_call_has_its_arguments_and_is_only_enqueued(rank0):
    layer, tail = rank0.at("layer")[-1], rank0.at("tail")[-1]
    assert (layer.shapes, layer.mode, layer.story) == (((4,),), "blocking", ["DONE ENQUEUED"])
    assert (tail.shapes, tail.mode, tail.story) == (((2,),), "managed", ["DONE ENQUEUED"])


def test_a_captured_step_ends_at_each_replay(rank0):
    assert [call.step for call in rank0.at("layer")] == [0] * 20 + [1] * 20 + [2] * 20
    assert [call.step for call in rank0.at("tail")] == [1, 2, 3]


def test_the_trace_says_that_replays_were_not_followed_without_events(rank0):
    assert any("replays of CUDA graphs" in limit for limit in rank0.process.limits)
