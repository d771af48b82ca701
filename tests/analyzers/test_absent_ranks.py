"""Slow against stuck, jobs that stand still as a whole, and which of several ranks ended first."""

from dataclasses import replace

import pytest

import colltrace
from colltrace.analyzers.engine import judge
from colltrace.analyzers.evidence import Evidence
from colltrace.analyzers.model.rank_state import RankStates
from colltrace.format.journal import Done, Kind, Pending
from colltrace.format.ranks import to_ranges
from colltrace.format.records import Cut, End, Frame, Reaped, Sample
from colltrace.trace.liveness import Liveness
from support import programs as p
from support.programs import MS, SECOND, only_alarm

GIB = 1 << 30
PARKED = (Frame("/usr/lib/threading.py", 327, "wait", library=True), *p.frames_at(5))


class Rank:
    """A rank that has completed five all_reduces in its first five milliseconds."""

    def __init__(self, rank, size, queued=False, **process):
        self.builder = builder = p.builder_for(rank, size, **process)
        self.group = builder.group("default", range(size))
        self.queued = queued
        for number in range(5):
            builder.event(Kind.DONE, number * MS, self.call(number * MS), detail=Done.UPPER_BOUND)

    def call(self, time_ns=5 * MS, op="all_reduce", line=7, **fields):
        stack = self.builder.stack(p.frames_at(line))
        queued = self.queued and op in ("all_reduce", "broadcast")
        signature = self.builder.signature(
            op, group=self.group, stack=stack, queued=queued, **fields
        )
        index = self.builder.call(signature, time_ns)
        if queued:
            self.builder.event(Kind.DONE, time_ns, index, detail=Done.ENQUEUED)
        return index

    def seen_at(self, frames, seconds=1, thread=""):
        self.builder.note(Sample(int(seconds * SECOND), thread, self.builder.stack(frames)))

    def lives(self, seconds):
        self.builder.event(Kind.HEARTBEAT, int(seconds * SECOND))


def report_of(ranks, **options):
    return colltrace.analyze(p.trace_of([rank.builder for rank in ranks]), **options)


def waited_for(seconds, queued=False):
    """Ranks 1 and 2 wait for rank 0 until the job is killed."""
    ranks = [Rank(rank, 3, queued) for rank in range(3)]
    for rank in ranks[1:]:
        rank.call()
    for rank in ranks:
        rank.lives(seconds)
    return ranks


@pytest.mark.parametrize("queued", [False, True])
@pytest.mark.parametrize(
    ("seconds", "status"), [(8, "undecided"), (100, "undecided"), (130, "fault")]
)
def test_a_job_that_is_killed_in_its_first_checkpoint_is_undecided(seconds, status, queued):
    ranks = waited_for(seconds, queued)
    ranks[0].seen_at(p.frames_at(5))
    report = report_of(ranks)
    assert report.status == status
    assert p.sides_of(report.findings[0]) == [[0], [1, 2]]


@pytest.mark.parametrize(
    ("lives", "words"), [(True, "s late, and"), (False, "stopped giving signs of life")]
)
def test_a_rank_that_fell_silent_is_not_called_late(lives, words):
    ranks = [Rank(rank, 3, queued=True, clock="one host") for rank in range(3)]
    for rank in ranks[1:]:
        rank.call()
    for rank in ranks if lives else ranks[1:]:
        rank.lives(8)
    report = report_of(ranks)
    assert (report.status, report.findings[0].culprits) == ("undecided", ())
    assert words in report.findings[0].summary


@pytest.mark.parametrize(("seconds", "status"), [(300, "undecided"), (700, "fault")])
def test_a_rank_that_goes_from_line_to_line_is_given_longer(seconds, status):
    ranks = waited_for(seconds)
    for second in range(1, seconds, 20):
        ranks[0].seen_at(p.frames_at(5 + second % 3), second)
    assert report_of(ranks).status == status


@pytest.mark.parametrize(("helper", "status"), [(False, "fault"), (True, "undecided")])
def test_a_thread_that_no_other_can_wake_is_stuck_at_once(helper, status):
    ranks = waited_for(8)
    ranks[0].seen_at(PARKED)
    if helper:
        ranks[0].seen_at(p.frames_at(30), thread="loader")
    assert report_of(ranks).status == status


@pytest.mark.parametrize(("thread", "status"), [("", "undecided"), ("listener", "ok")])
def test_a_rank_that_keeps_making_other_calls_is_not_stuck(thread, status):
    ranks = [Rank(rank, 2) for rank in range(2)]
    ranks[1].call(op="recv", peer=0, tag=0, thread=thread)
    ranks[0].group = ranks[0].builder.group("own", [0])
    for second in range(1, 700):
        ranks[0].builder.event(Kind.DONE, second * SECOND, ranks[0].call(second * SECOND))
    ranks[1].lives(700)
    assert report_of(ranks).status == status
    assert bool(report_of(ranks, stall_limit=60).alarms) == (not thread)


def test_a_message_that_is_still_on_its_way_is_no_deadlock():
    ranks = [Rank(rank, 2) for rank in range(2)]
    ranks[0].builder.event(Kind.DONE, 6 * MS, ranks[0].call(op="send", peer=1, tag=0))
    ranks[0].call(7 * MS, "barrier")
    ranks[1].call(op="recv", peer=0, tag=0)
    for rank in ranks:
        rank.lives(4)
    assert report_of(ranks).alarms == []


@pytest.mark.parametrize("stalled", [2, 6])
def test_a_device_that_never_reached_a_broadcast_is_blamed_without_those_after_it(stalled):
    ranks = [Rank(rank, 8, queued=True) for rank in range(8)]
    for number, rank in enumerate(ranks):
        call = rank.call(op="broadcast", root=0)
        if number < stalled:
            rank.builder.event(Kind.DONE, 6 * MS, call, detail=Done.UPPER_BOUND)
        else:
            detail = Pending.UNREACHED if number == stalled else Pending.REACHED
            rank.builder.event(Kind.PENDING, SECOND, call, detail=detail)
        rank.lives(200)
    assert only_alarm(report_of(ranks)).culprits == (stalled,)


def all_idle(seconds):
    ranks = [Rank(rank, 3) for rank in range(3)]
    for rank in ranks:
        rank.seen_at(p.frames_at(5))
        rank.lives(seconds)
    return ranks


def test_ranks_that_are_all_stuck_outside_any_call():
    assert report_of(all_idle(3)).status == "ok"
    assert report_of(all_idle(30)).status == "undecided"
    for report in (report_of(all_idle(660)), report_of(all_idle(30), stall_limit=10)):
        finding = only_alarm(report)
        assert (finding.kind, finding.culprits) == ("rank_stuck", ())
        assert finding.summary == "all 3 ranks are stuck at job.py:5"


def test_neither_a_busy_side_thread_nor_a_cut_log_makes_a_standstill_ok():
    ranks = all_idle(7200)
    for second in range(100, 7200, 100):
        ranks[0].seen_at(p.frames_at(second), second, "metrics")
    assert report_of(ranks).status == "undecided"
    ranks = all_idle(7200)
    ranks[2].builder.note(Cut(6 * MS, "the disk is full"))
    assert report_of(ranks).status == "undecided"


def test_ranks_that_all_work_without_communicating_are_healthy():
    ranks = all_idle(3600)
    for rank in ranks:
        rank.seen_at(p.frames_at(6), 3500)
    assert report_of(ranks).status == "ok"


@pytest.mark.parametrize("left_open", [False, True])
def test_ranks_that_all_hang_in_destroy_process_group(left_open):
    ranks = [Rank(rank, 2) for rank in range(2)]
    for rank in ranks:
        if left_open:
            rank.call(line=8, mode="managed")
        rank.call(6 * MS, "finalize", 9, api="destroy_process_group")
        rank.lives(30)
    finding = only_alarm(report_of(ranks))
    assert finding.summary == "destroy_process_group does not return on both ranks"
    assert ("job.py:8" in finding.details[0]) == left_open


def test_ranks_may_wait_in_finalize_for_one_that_still_works():
    ranks = [Rank(rank, 2) for rank in range(2)]
    ranks[1].call(op="finalize")
    for rank in ranks:
        rank.lives(300)
    assert report_of(ranks).alarms == []


def test_a_non_member_that_never_comes_to_new_group():
    ranks = [Rank(rank, 3) for rank in range(3)]
    for rank in ranks[:2]:
        rank.call(op="new_group", members=to_ranges([0, 1]))
    for rank in ranks:
        rank.lives(660)
    finding = only_alarm(report_of(ranks))
    assert (finding.kind, finding.culprits) == ("rank_stuck", (2,))
    assert "every rank has to" in finding.hint


def two_hosts():
    """Host a's ranks 0-3 are to end early, while host b's wait for them on their devices."""
    hosts = "aaaabbbb"
    ranks = [
        Rank(n, 8, True, host=host, clock=host, memory_limit=64 * GIB)
        for n, host in enumerate(hosts)
    ]
    for rank in ranks[4:]:
        rank.call()
        rank.lives(660)
    return ranks


@pytest.mark.parametrize("neighbours", ["exit", "vanish", "reaped"])
def test_the_rank_that_ended_first_is_blamed_and_not_its_host(neighbours):
    ranks = two_hosts()
    for rank in (ranks[0], ranks[1], ranks[3]):
        if neighbours == "exit":
            rank.builder.note(End(3 * SECOND, "signal", "SIGTERM"))
        elif neighbours == "vanish":
            rank.lives(3)
        else:
            rank.builder.note(Reaped(20 * MS, "SIGTERM", by_launcher=True))
    if neighbours == "reaped":
        ranks[2].builder.note(Reaped(10 * MS, "SIGKILL"))
    assert only_alarm(report_of(ranks)).culprits == (2,)


def test_a_host_that_is_lost_at_once_is_blamed_whole():
    assert only_alarm(report_of(two_hosts())).culprits == (0, 1, 2, 3)


def test_a_killed_rank_is_shown_with_its_signal_and_its_memory():
    ranks = two_hosts()
    for step in range(1, 21):
        ranks[2].builder.event(Kind.MEMORY, step, value=3 * step * GIB)
        ranks[2].builder.event(Kind.STEP, step, value=step)
    ranks[2].builder.note(Reaped(10 * MS, "SIGKILL", oom_kills=1))
    for rank in (ranks[0], ranks[1], ranks[3]):
        rank.builder.note(Reaped(20 * MS, "SIGTERM", by_launcher=True))
    finding = only_alarm(report_of(ranks))
    assert finding.summary == "rank 2 was killed by SIGKILL while the others ran on"
    assert finding.details[1:] == (
        "its host killed 1 process for want of memory while the job ran",
        "rank 2 grew from 33.0 GiB to 60.0 GiB in its last 10 steps; "
        "its host allows 64.0 GiB for all ranks",
    )


@pytest.mark.parametrize("name", ["SIGUSR1", "SIGUSR2", "SIGTERM"])
def test_a_rank_that_obeys_the_schedulers_signal_is_no_culprit(name):
    ranks = [Rank(rank, 3) for rank in range(3)]
    ranks[0].builder.note(End(2 * SECOND, "signal", name, code=0))
    for rank in ranks[1:]:
        rank.call()
        rank.lives(200)
    assert report_of(ranks).alarms == []


@pytest.mark.parametrize(
    ("device", "frames", "may_be_the_device"),
    [("cuda:0", p.frames_at(5), True), ("cuda:0", PARKED, False), ("", p.frames_at(5), False)],
)
def test_a_rank_at_a_line_may_wait_for_its_own_device(device, frames, may_be_the_device):
    ranks = waited_for(130, queued=True)
    ranks[0].builder.signature("all_reduce", group=ranks[0].group, device=device)
    ranks[0].seen_at(frames)
    assert ("nvidia-smi" in only_alarm(report_of(ranks)).hint) == may_be_the_device


@pytest.mark.parametrize(("seconds", "culprits"), [(30, []), (130, [(1,)])])
def test_a_rank_that_its_launcher_stopped_before_init_never_joined(seconds, culprits):
    builders = [p.builder_for(rank, 3, initialized=rank != 1) for rank in range(3)]
    for builder in builders[::2]:
        group = builder.group("default", range(3))
        builder.call(builder.signature("init", group=group), 0)
        builder.event(Kind.HEARTBEAT, seconds * SECOND)
    builders[1].note(End(seconds * SECOND, "signal", "SIGTERM"))
    alarms = colltrace.analyze(p.trace_of(builders)).alarms
    assert [alarm.culprits for alarm in alarms if "never joined" in alarm.summary] == culprits
    assert len(alarms) == len(culprits)


@pytest.mark.parametrize("queued", [False, True])
def test_an_exception_comes_before_the_call_that_its_rank_makes_at_exit(queued):
    ranks = waited_for(8, queued)
    stack = ranks[0].builder.stack(p.frames_at(3))
    ranks[0].builder.note(End(6 * MS, "exception", "KeyError", "label", stack=stack))
    ranks[0].call(7 * MS, op="broadcast", line=9, root=0)
    for rank in ranks if queued else ():
        rank.builder.event(Kind.PENDING, SECOND, 5, detail=Pending.REACHED)
    finding = only_alarm(report_of(ranks))
    assert (finding.kind, finding.culprits) == ("rank_failed", (0,))
    assert "raised KeyError" in finding.summary


@pytest.mark.parametrize(("gone_at", "status"), [(30, "undecided"), (28, "fault")])
def test_the_first_rank_to_be_stopped_has_not_died_while_the_others_ran_on(gone_at, status):
    ranks = [Rank(rank, 3) for rank in range(3)]
    ranks[0].lives(gone_at)
    for rank in ranks[1:]:
        rank.call()
        rank.lives(30.2)
    evidence = Evidence(p.trace_of([rank.builder for rank in ranks]))
    states = evidence.survey(RankStates)
    for rank in (1, 2):
        states[rank] = replace(states[rank], running=True, liveness=Liveness.ALIVE)
    assert judge(evidence).status == status
