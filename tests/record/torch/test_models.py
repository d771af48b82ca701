"""Calls that DDP, FSDP, DTensor and compiled graphs make for the user, on both paths."""

import dataclasses
import re

import pytest

from colltrace.format.journal import Kind
from support.recorded import Recorded

pytestmark = pytest.mark.job


@pytest.fixture(scope="module")
def rank0(run_once, on_path):
    return Recorded(run_once("models", 2, **on_path).trace)


def has_fsdp(recorded):
    return tuple(map(int, recorded.process.versions["torch"].split(".")[:2])) >= (2, 8)


def owners(calls):
    return [(call.owner, call.owner_key, call.purpose) for call in calls]


def test_results_and_compiled_graphs_are_those_of_an_untraced_job(run_once, on_path):
    traced, untraced = run_once("models", 2, **on_path), run_once("models", 2, False)
    digests = [re.findall("digest.*", result.output) for result in (traced, untraced)]
    assert len(digests[0]) == 2
    assert digests[0] == digests[1]


def test_ddp_is_named_after_its_variable(rank0):
    assert set(owners(rank0.at("construct"))) == {("image", "0", "setup")}
    assert set(owners(rank0.at("forward"))) == {("image", "0", "buffers"), ("image", "0", "setup")}
    assert owners(rank0.at("backward")) == [("image", "0", "gradients")] * 2
    for label in ("construct", "forward", "backward"):
        assert {(c.mode, *c.story) for c in rank0.at(label)} == {("managed", "DONE UPPER_BOUND")}


def test_equal_models_at_one_line_are_told_apart(rank0):
    gradients = [call for call in rank0.at("twins") if call.purpose == "gradients"]
    assert owners(gradients) == [("Linear", "1", "gradients"), ("Linear#2", "2", "gradients")] * 2


def test_a_hooks_call_is_done_when_backward_ends(rank0):
    call = rank0.one("first stage")
    assert (call.owner, call.story) == ("hooked", ["RELEASE HANDED_OVER", "DONE UPPER_BOUND"])


def test_a_call_on_a_borrowed_thread_is_put_down_to_its_backward(rank0):
    call = rank0.one("second stage")
    assert call.thread == ""
    assert any(frame.source.endswith("# hook") for frame in call.frames)


def test_no_owner_is_guessed(rank0):
    assert set(owners(rank0.at("static"))) == {(None, None, "gradients")}
    assert owners(rank0.at("copy")) == [("copy of Linear", None, "gradients")]
    assert {call.owner for call in rank0.at("join")} == {None}
    assert not any("RELEASE DROPPED" in call.story for call in rank0.calls)


@pytest.mark.parametrize("label", ["fsdp1", "fsdp2"])
def test_fsdp_names_its_layers(rank0, label):
    if not has_fsdp(rank0):
        pytest.skip("FSDP wants a GPU in this torch")
    calls = [call for call in rank0.at(label) if call.owner]
    assert [call.owner_key for call in calls if call.purpose == "parameters"] == list("0110")
    assert [call.owner_key for call in calls if call.purpose == "gradients"] == list("10")


def test_functional_collectives_are_recorded_when_they_run_not_when_traced(rank0):
    assert rank0.one("dtensor").story == ["WAIT", "DONE OBSERVED"]
    compiled = [call for call in rank0.calls if any("compiled(" in f.source for f in call.frames)]
    assert [(c.op, *c.story) for c in compiled] == [("all_reduce", "WAIT", "DONE OBSERVED")] * 2
    assert rank0.at("compiled ddp")[-1].owner == "compiled_ddp"


def test_steps_and_passes_are_counted_once(rank0):
    assert [call.step for call in rank0.at("backward")] == [0, 1]
    counts = [rank0.count(kind) for kind in (Kind.STEP, Kind.FORWARD, Kind.BACKWARD)]
    assert counts == ([2, 13, 14] if has_fsdp(rank0) else [2, 11, 12])


@pytest.mark.parametrize(("job", "ranks"), [("calls", 3), ("models", 2)])
def test_both_paths_write_the_same_trace(run_once, native_cache, job, ranks):
    def facts(trace, rank):
        return [
            (
                *(call.index, call.seq, call.step, call.group, call.frames),
                dataclasses.replace(call.signature, ref=0, stack=0),
                [name for name in call.story if name != "POLL"],
            )
            for call in Recorded(trace, rank).calls
        ]

    python = run_once(job, ranks, COLLTRACE_NATIVE="0").trace
    native = run_once(job, ranks, COLLTRACE_CACHE=native_cache).trace
    for rank in range(ranks):
        assert facts(python, rank) == facts(native, rank)
