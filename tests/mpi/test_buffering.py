"""The warning for code that relies on buffering, on traces written call by call."""

import colltrace
from colltrace.analyzers.mpi import buffering
from colltrace.format.journal import Kind
from colltrace.format.ops import ANY
from colltrace.format.records import End, Process
from colltrace.trace.builder import SegmentBuilder
from colltrace.trace.writer import store


def send(peer, **fields):
    return {"op": "send", "peer": peer, "tag": 0, "send_mode": "standard", **fields}


def recv(peer, **fields):
    return {"op": "recv", "peer": peer, "tag": 0, "at_most": True, **fields}


def recv_any(source):
    return recv(ANY, source=source)


def broadcast(group):
    return {"op": "broadcast", "root": 0, "on": group}


def judge(folder, *scripts):
    """Each rank makes its calls, all of which return."""
    for rank, script in enumerate(scripts):
        builder = SegmentBuilder(Process(f"r{rank}", "mpi", "run", "job", 0, 0, rank, len(scripts)))
        for at, fields in enumerate(map(dict, script)):
            group = builder.group(fields.pop("on", "world"), range(len(scripts)))
            source = fields.pop("source", -1)
            index = builder.call(builder.signature(group=group, nbytes=8, **fields), 10 * at + 1)
            builder.event(Kind.DONE, 10 * at + 5, index, value=source + 1)
        builder.note(End(10 * len(script), "exit", code=0))
        store(builder.source(), folder)
    return colltrace.analyze(folder)


def culprits(report):
    return [(finding.severity, finding.culprits) for finding in report.alarms]


def test_pairs_that_both_send_first_are_one_finding(tmp_path):
    scripts = ([send(rank ^ 1), recv(rank ^ 1)] for rank in range(4))
    assert culprits(judge(tmp_path, *scripts)) == [("warning", (0, 1, 2, 3))]


def test_a_rank_that_only_waits_behind_the_cycle_is_not_blamed(tmp_path):
    report = judge(tmp_path, [recv(1)], [send(2), recv(2), send(0)], [send(1), recv(1)])
    assert culprits(report) == [("warning", (1, 2))]


def test_a_send_that_is_buffered_on_request_is_safe(tmp_path):
    assert not judge(tmp_path, [send(1, send_mode="buffered"), recv(1)], [send(0), recv(0)]).alarms


def test_tags_received_out_of_order(tmp_path):
    report = judge(tmp_path, [send(1), send(1, tag=1)], [recv(0, tag=1), recv(0)])
    assert culprits(report) == [("warning", (0, 1))]


def test_collectives_on_two_groups_in_opposite_orders(tmp_path):
    report = judge(tmp_path, [broadcast("a"), broadcast("b")], [broadcast("b"), broadcast("a")])
    assert "did not synchronize" in report.alarms[0].summary


def test_a_wildcard_that_could_have_matched_another_sender_is_safe(tmp_path):
    scripts = [recv_any(2), recv_any(1)], [send(0), send(2)], [recv(1), send(0)]
    assert not judge(tmp_path, *scripts).alarms


def test_sending_first_is_unsafe_before_a_wildcard_too(tmp_path):
    report = judge(tmp_path, [send(1), recv_any(1)], [send(0), recv_any(0)])
    assert culprits(report) == [("warning", (0, 1))]


def test_calls_beyond_the_limit_are_said_to_be_unchecked(tmp_path, monkeypatch):
    monkeypatch.setattr(buffering, "_MAX_CALLS_PER_RANK", 20)
    report = judge(tmp_path, [send(1)] * 31 + [recv(1)], [recv(0)] * 30 + [send(0), recv(0)])
    assert not report.alarms
    assert "first 20 calls" in str(report.unchecked)
