import pickle

import pytest

import colltrace
from colltrace.analyzers.evidence import Evidence
from colltrace.analyzers.model import near_misses
from colltrace.analyzers.model.channels import Channel, channel_ends
from colltrace.analyzers.model.messages import Matching
from colltrace.format.journal import Kind, Release
from colltrace.format.ops import ANY
from colltrace.format.records import End
from support import programs as p
from support.mesh import Job, simulate
from support.programs import analyzed, only_alarm, recv, send


def test_any_source_receives_are_matched_by_what_they_received():
    master = [recv(10, ANY, tag=ANY)] * 4
    assert analyzed([master, [send(20, 0, tag=1)] * 3, [send(20, 0, tag=2)]]).findings == []


def test_sizes_that_differ_name_both_sides_and_blame_neither():
    finding = only_alarm(analyzed([[send(10, 1, size=8)], [recv(20, 0, size=6)], []]))
    assert finding.summary == "rank 0 sends float32[8] to rank 1, which expects float32[6]"
    assert (finding.culprits, p.lines_of(finding)) == ((), {10, 20})


def test_a_receive_that_may_be_larger_still_needs_the_dtype():
    roomy = recv(20, 0, size=100, at_most=True)
    assert analyzed([[send(10, 1)], [roomy]]).findings == []
    assert (
        only_alarm(analyzed([[send(10, 1)], [roomy.but(dtype="int32")]])).kind
        == "argument_mismatch"
    )


def test_a_ring_of_sends_is_a_cycle():
    ring = [[send(10, (rank + 1) % 3), recv(11, (rank - 1) % 3)] for rank in range(3)]
    finding = only_alarm(analyzed(ring))
    assert (finding.kind, finding.culprits) == ("deadlock", (0, 1, 2))


def test_a_wrong_tag_shows_the_nearest_candidate():
    finding = only_alarm(analyzed([[send(10, 1, tag=1)], [recv(20, 0, tag=2)]]))
    assert "nearest candidate, with another tag: rank 1's recv" in finding.details[-1]


def test_a_sender_that_finishes_early_is_to_blame():
    finding = only_alarm(analyzed([[send(10, 1)] * 2, [recv(20, 0)] * 3]))
    assert (finding.kind, finding.culprits) == ("missing_call", (0,))


def test_a_send_to_the_wrong_rank_does_not_blame_that_rank():
    report = analyzed([[], [send(10, 0)], [recv(20, 1)]])
    finding = only_alarm(report)
    assert finding.culprits == ()
    assert "another peer: rank 2's recv" in finding.details[-1]


@pytest.mark.parametrize("tags", [[0, 0, 0, 0], [0, 1, 2, 3]])
@pytest.mark.parametrize("leaver", [1, 2, 3])
def test_the_next_message_of_a_gather_is_no_candidate_for_one_that_never_came(leaver, tags):
    root = [recv(10, peer, tag=tag) for tag in tags for peer in (1, 2, 3)]
    workers = [[send(20, 0, tag=tag) for tag in tags[: 4 - (r == leaver)]] for r in (1, 2, 3)]
    finding = only_alarm(analyzed([root, *workers]))
    assert (finding.kind, finding.culprits) == ("missing_call", (leaver,))


def test_a_receive_that_strays_to_another_known_peer_does_not_blame_that_peer():
    root = [recv(10, peer) for peer in (1, 2, 1, 2, 1, 2, 1, 1)]
    finding = only_alarm(analyzed([root, [send(20, 0)] * 4, [send(20, 0)] * 4]))
    assert (finding.kind, finding.culprits) == ("argument_mismatch", ())


def test_an_any_source_receive_waits_for_the_one_rank_that_could_still_send():
    finding = only_alarm(analyzed([[recv(10, ANY)], [p.stuck(5)], []]))
    assert (finding.kind, finding.culprits) == ("rank_stuck", (1,))


def test_a_wait_for_any_source_is_no_deadlock_while_some_rank_is_free():
    finding = only_alarm(analyzed([[recv(10, ANY)], [recv(20, 0)], [p.stuck(5)]]))
    assert (finding.kind, finding.culprits) == ("rank_stuck", (2,))


def test_a_finished_rank_is_no_way_out_of_a_wait_for_any_source():
    finding = only_alarm(analyzed([[recv(10, ANY)], [recv(20, 0)], []]))
    assert (finding.kind, finding.culprits) == ("deadlock", (0, 1))


@pytest.mark.parametrize("steps", [0, 3])
def test_a_worker_that_left_is_the_cause_of_a_cycle_through_any_source(steps):
    master, worker = [*[recv(10, ANY)] * 3, p.barrier()], [send(20, 0), p.barrier()]
    programs = [master * 5, worker * steps, worker * 5, worker * 5]
    finding = only_alarm(analyzed([[p.barrier(1), *program] for program in programs]))
    assert (finding.kind, finding.culprits) == ("missing_call", (1,))


def test_all_ranks_wait_for_any_source():
    assert only_alarm(analyzed([[recv(10, ANY)]] * 5)).culprits == tuple(range(5))


def test_ends_that_await_the_next_stage_take_under_a_byte_a_message():
    trace = simulate(Job(data=2, tensor=1, pipeline=2, steps=1000)).trace()
    messages = len(trace.calls().query("rank < 2 and op in ('send', 'recv')"))
    held = trace.fold(Matching(Evidence(trace)), [0, 1])
    assert len(held.sends) == len(held.recvs) == 2
    assert len(pickle.dumps(held)) < messages


def ends_of(trace, rank):
    ends = channel_ends(trace.log(rank))
    return {end.channel: (end.tags.tolist(), end.ordinals.tolist()) for end in ends}


def test_a_message_is_numbered_by_its_tag_and_a_wildcard_by_what_it_matched():
    sender = [send(10, 1, tag=tag) for tag in (7, 7, 9, 7)]
    receiver = [recv(20, 0, tag=7), recv(21, ANY, tag=7), recv(22, 0, tag=ANY)]
    never_matched = recv(23, ANY, tag=8)
    trace = p.trace_of(p.play([sender, [*receiver, never_matched]]))
    assert ends_of(trace, 0) == {Channel("default", 0, 1): ([7, 7, 9, 7], [0, 1, 0, 2])}
    assert ends_of(trace, 1) == {Channel("default", 0, 1): ([7, 7, 9], [0, 1, 0])}


def messages_of(rank, op, outcomes, *, dropped=0):
    """A finished rank of two, whose messages each complete or are cancelled."""
    builder = p.builder_for(rank, 2)
    signature = builder.signature(op, group=builder.group("default", [0, 1]), peer=1 - rank, tag=0)
    for number, outcome in list(enumerate(outcomes))[dropped:]:
        builder.call(signature, 10 * number + 1, seq=number, index=number)
        if outcome == "cancelled":
            builder.event(Kind.RELEASE, 10 * number + 2, number, detail=Release.CANCELLED)
        else:
            builder.event(Kind.DONE, 10 * number + 2, number)
    builder.note(End(1000, "exit"))
    return builder


@pytest.mark.parametrize("dropped_by", ["nobody", "sender", "receiver"])
def test_a_cancelled_receive_takes_no_message(dropped_by):
    sender = messages_of(0, "send", ["done"] * 4, dropped=dropped_by == "sender")
    outcomes = ["done", "done", "cancelled", "done", "done"]
    receiver = messages_of(1, "recv", outcomes, dropped=dropped_by == "receiver")
    report = colltrace.analyze(p.trace_of([sender, receiver]))
    assert report.alarms == []
    assert ("not matched" in str(report.unchecked)) == (dropped_by == "receiver")


@pytest.mark.parametrize("cap", [1, 2])
def test_channels_beyond_the_cap_are_said_to_be_unchecked(cap, monkeypatch):
    monkeypatch.setattr(near_misses, "_MAX_CHANNELS", cap)
    report = analyzed([[], [send(10, 0)], [recv(20, 1)]])
    assert ("first 1 of 2 pairs of ranks" in str(report.unchecked)) == (cap == 1)
