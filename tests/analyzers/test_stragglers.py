"""Verdicts on small loops whose every time is known."""

import random

import pytest

from colltrace.analyzers.engine import judge
from colltrace.analyzers.evidence import Evidence
from colltrace.format.journal import Kind
from colltrace.format.ops import ANY
from support.loops import Loop, slowness_in
from support.programs import MS


def plain_loop(delay_of, steps=40, ranks=4, style="blocking"):
    """`delay_of(step)` gives the further work of some ranks."""
    loop = Loop(ranks)
    for step in loop.steps(steps):
        loop.work(10)
        loop.work(0, **delay_of(step))
        loop.meet(style=style)
    return loop.trace()


def alarms_in(trace):
    return [finding for finding in slowness_in(trace) if finding.severity != "note"]


@pytest.mark.parametrize(
    "style", ["blocking", "waited", "polled", "managed", "device", "device_bucket"]
)
def test_every_style_of_waiting_gives_the_same_verdict(style):
    [finding] = slowness_in(plain_loop(lambda _: {"r2": 99}, style=style))
    assert (finding.kind, finding.severity, finding.culprits) == ("straggler", "warning", (2,))
    assert finding.extra["slowdown"] == pytest.approx(10)
    assert finding.details[0].startswith("steps take 110 ms; 11 ms without rank 2's delay")
    assert [side.ranks for side in finding.sides] == [(2,), (0, 1, 3)]


def test_slow_loading_costs_in_full_where_all_calls_come_from_one_line():
    loop = Loop(4)
    for _ in loop.steps(40):
        loop.work(0, r2=66)
        for _ in range(3):
            loop.work(10)
            loop.meet()
    [finding] = slowness_in(loop.trace())
    assert finding.extra["slowdown"] == pytest.approx(99 / 33, rel=0.01)


@pytest.mark.parametrize("style", ["enqueued", "future"])
def test_enqueue_times_convict_nobody(style):
    report = judge(Evidence(plain_loop(lambda _: {"r2": 99}, style=style)))
    [note] = [finding for finding in report.findings if finding.kind == "straggler"]
    assert (note.severity, note.culprits, note.extra["slowdown"]) == ("note", (), None)
    assert note.summary.startswith("rank 2 enqueues calls")
    assert any("only when calls were enqueued" in line for line in report.unchecked)


@pytest.mark.parametrize(
    "delay_of",
    [
        pytest.param(lambda step: {"r1": 9000} if step < 3 else {}, id="compilation"),
        pytest.param(lambda step: {"r1": 900} if step < 6 else {}, id="warm-up"),
        pytest.param(lambda step: {"r1": {9: 7000, 20: 40, 31: 30}.get(step, 0)}, id="checkpoint"),
        pytest.param(lambda step: {"r0": 900} if step % 20 == 15 else {}, id="rank 0 saves twice"),
        pytest.param(lambda step: {"r1": 120} if step % 13 == 6 else {}, id="three short stalls"),
        pytest.param(lambda step: {"r0": 4}, id="rank 0 logs"),
    ],
)
def test_ordinary_delays_are_no_alarm(delay_of):
    assert alarms_in(plain_loop(delay_of)) == []


@pytest.mark.parametrize("ranks", [2, 3, 4, 64])
def test_scheduler_noise_is_no_alarm(ranks):
    for seed in range(40 if ranks < 64 else 3):
        noise = random.Random(seed)

        def stalls(_, noise=noise):
            return {
                f"r{r}": noise.expovariate(1 / 12) for r in range(ranks) if noise.random() < 0.3
            }

        assert alarms_in(plain_loop(stalls, ranks=ranks)) == []


@pytest.mark.parametrize("rank", [0, 1])
@pytest.mark.parametrize(("pause_ms", "is_alarm"), [(500, True), (100, False)])
def test_a_regular_pause_is_judged_by_its_cost_whoever_makes_it(rank, pause_ms, is_alarm):
    loop = Loop(4)
    for step in loop.steps(100):
        loop.work(200)
        loop.work(0, **{f"r{rank}": pause_ms * (step % 10 == 9)})
        loop.meet()
    assert [finding.culprits for finding in alarms_in(loop.trace())] == [(rank,)] * is_alarm


def test_a_long_pause_is_a_note():
    [note] = slowness_in(plain_loop(lambda step: {"r0": 7000} if step == 9 else {}))
    assert (note.severity, note.culprits) == ("note", ())
    assert note.summary == "rank 0 kept the others waiting for 7 s in step 9"


def test_a_checkpoint_does_not_hide_a_straggler_or_join_it():
    [finding] = slowness_in(plain_loop(lambda step: {"r2": 33, "r0": 600_000 * (step == 9)}))
    assert finding.culprits == (2,)
    assert finding.extra["slowdown"] == pytest.approx(4, rel=0.1)


def test_a_delay_that_goes_round_the_ranks_is_imbalance():
    [finding] = slowness_in(plain_loop(lambda step: {f"r{step % 4}": 200}))
    assert (finding.severity, finding.extra["pattern"]) == ("warning", "imbalance")
    assert finding.culprits == ()


def test_thresholds_can_be_set():
    slight = plain_loop(lambda _: {"r2": 4})
    assert slowness_in(slight) == []
    assert slowness_in(slight, min_delay=0.001)[0].culprits == (2,)
    assert slowness_in(slight, min_delay=0.001, min_slowdown=1.5) == []


def test_a_short_delay_counts_once_it_has_lasted():
    [finding] = slowness_in(plain_loop(lambda _: {"r2": 4}, steps=2600, ranks=3))
    assert finding.culprits == (2,)


@pytest.mark.parametrize("marks", [True, False])
@pytest.mark.parametrize(
    ("meeting", "source", "severity"),
    [
        ("barrier", "next(batches)", "note"),
        ("broadcast", "next(batches)", "note"),
        (None, "next(batches)", "warning"),
        (None, "checkpoint(block, x)", "warning"),
        (None, "torch.save(state, path)", "warning"),
    ],
)
def test_only_a_meeting_for_the_occasion_makes_a_pause_planned(meeting, source, severity, marks):
    loop = Loop(3)
    for step in loop.steps(60) if marks else range(60):
        loop.work(10)
        loop.meet(nbytes=4096 if meeting == "broadcast" else 8)
        if step % 8 == 7:
            loop.sample(0, 30, source)
            loop.work(0, r0=500)
            if meeting:
                loop.meet(meeting, 31, nbytes=8)
    [finding] = slowness_in(loop.trace())
    assert (finding.severity, finding.extra["period"]) == (severity, 8)
    assert finding.culprits == ((0,) if severity == "warning" else ())


def test_a_call_in_every_second_step_is_no_meeting_for_a_rarer_pause():
    loop = Loop(3)
    for step in loop.steps(100):
        loop.work(10, r1=500 if step % 10 == 5 else 10)
        loop.meet(line=10 + step % 2)
    assert alarms_in(loop.trace())[0].culprits == (1,)


@pytest.mark.parametrize("checkpoint_ms", [600, 20_000])
@pytest.mark.parametrize("slow", [0, 2])
def test_regular_checkpoints_do_not_hide_a_straggler_or_join_it(slow, checkpoint_ms):
    loop = Loop(4)
    for step in loop.steps(60):
        loop.work(10, **{f"r{slow}": 76})
        loop.meet()
        if step % 8 == 7:
            loop.work(0, r0=checkpoint_ms)
            loop.meet("barrier", 31)
    straggler, checkpoints = slowness_in(loop.trace())
    assert (straggler.culprits, straggler.extra["pattern"]) == ((slow,), "persistent")
    assert straggler.extra["slowdown"] == pytest.approx(7, rel=0.01)
    assert (checkpoints.severity, checkpoints.sides[0].ranks) == ("note", (0,))


@pytest.mark.parametrize(
    ("steps", "delay_ms", "is_alarm"),
    [(4, 1000, False), (5, 1000, False), (6, 1000, True), (6, 40, False), (4, 30_000, True)],
)
def test_a_claim_needs_enough_steps_and_enough_time(steps, delay_ms, is_alarm):
    trace = plain_loop(lambda _: {"r1": delay_ms}, steps=steps, ranks=2)
    assert bool(alarms_in(trace)) == is_alarm


def test_a_ratio_that_is_mostly_error_is_not_spelled_out():
    [finding] = slowness_in(plain_loop(lambda _: {"r1": 9000}))
    assert finding.summary == "rank 1 slows the job more than 100x, step after step"


@pytest.mark.parametrize(("receiver_ms", "culprits"), [(0.01, []), (50, [(1,)])])
def test_a_rank_that_only_waits_for_messages_is_not_slowed(receiver_ms, culprits):
    loop = Loop(2)
    for _ in range(20):
        loop.work(receiver_ms, r1=1000)
        loop.event(1, Kind.DONE, loop.issue(1, "send", 5, peer=0, send_mode="standard"))
        call = loop.issue(0, "recv", 6, peer=1)
        loop.now[0] = loop.now[1]
        loop.event(0, Kind.DONE, call)
    assert [finding.culprits for finding in alarms_in(loop.trace())] == culprits


def test_the_gap_and_its_stack_are_named():
    loop = Loop(3)
    for _ in loop.steps(12):
        loop.sample(1, 8, "forward()")
        loop.work(300)
        loop.meet(line=10)
        loop.sample(1, 15, "augment(batch)")
        loop.work(10, r1=200)
        loop.meet(line=20)
    culprit, others = slowness_in(loop.trace())[0].sides
    assert (
        "190 ms a step between all_reduce at job.py:10 and all_reduce at job.py:20" in culprit.what
    )
    assert (culprit.stack[0].line, others.stack[0].line) == (15, 20)


def test_garbage_collection_is_named():
    loop = Loop(3)
    for step in loop.steps(40):
        if step % 10 == 5:
            loop.work(0, r0=300)
            loop.event(0, Kind.PAUSE, value=290 * MS)
        loop.work(10)
        loop.meet()
    [finding] = slowness_in(loop.trace())
    assert (finding.severity, finding.culprits) == ("warning", (0,))
    assert "97% is garbage collection" in finding.sides[0].what


def test_work_between_buckets_that_are_awaited_together():
    loop = Loop(3)
    for _ in loop.steps(20):
        calls = []
        for line, slow in ((10, 10), (11, 70)):
            loop.work(10, r1=slow)
            calls.append([loop.issue(r, "all_reduce", line, mode="handle") for r in loop.ranks])
        end = max(loop.now) + 2
        for kind in (Kind.WAIT, Kind.DONE):
            for rank in loop.ranks:
                for call in calls:
                    loop.event(rank, kind, call[rank])
            loop.now = [end] * 3
    [finding] = slowness_in(loop.trace())
    assert finding.culprits == (1,)
    assert finding.extra["slowdown"] == pytest.approx(82 / 22, rel=0.01)


@pytest.mark.parametrize("receive", [{}, {"tag": ANY}, {"peer": ANY, "tag": ANY}])
def test_delay_is_followed_through_eager_messages_that_overtake(receive):
    """Rank 1 holds up rank 0 by a message, and so ranks 2 and 3 in the collective."""
    loop = Loop(4)
    for _ in loop.steps(20):
        loop.work(10, r1=110)
        for sender, receiver in ((1, 0), (3, 2)):
            for tag in (7, 8):
                call = loop.issue(sender, "send", 5, peer=receiver, tag=tag, send_mode="standard")
                loop.event(sender, Kind.DONE, call)
            for tag in (7, 8) if receive else (8, 7):
                call = loop.issue(receiver, "recv", 6, **{"peer": sender, "tag": tag} | receive)
                loop.now[receiver] = max(loop.now[receiver], loop.now[sender])
                loop.event(receiver, Kind.DONE, call, value=sender + 1, ref=tag)
        loop.meet()
    [finding] = slowness_in(loop.trace())
    assert finding.culprits == (1,)
    assert finding.extra["slowdown"] == pytest.approx(111 / 11, rel=0.01)
    assert (finding.sides[1].ranks, finding.blocked) == ((0,), (2, 3))


def test_a_slow_root_holds_a_broadcast_that_it_leaves_at_once():
    loop = Loop(3)
    for _ in loop.steps(20):
        loop.work(10, r0=60)
        for rank in loop.ranks:
            call = loop.issue(rank, "broadcast", 5, root=0)
            loop.now[rank] = max(loop.now[rank], loop.now[0])
            loop.event(rank, Kind.DONE, call)
    [finding] = slowness_in(loop.trace())
    assert finding.culprits == (0,)
    assert finding.extra["slowdown"] == pytest.approx(6, rel=0.01)


def test_the_pace_is_the_culprits_where_others_run_ahead():
    """Ranks 0 and 1 never wait, and only rank 3 waits for rank 2."""
    loop = Loop(4)
    for _ in loop.steps(20):
        loop.work(10, r2=60)
        for rank in loop.ranks:
            op, peer = ("recv", rank - 1) if rank % 2 else ("send", rank + 1)
            call = loop.issue(rank, op, 5, peer=peer, send_mode="standard")
            loop.now[rank] = max(loop.now[rank], loop.now[rank - rank % 2])
            loop.event(rank, Kind.DONE, call)
    [finding] = slowness_in(loop.trace())
    assert finding.details[0].startswith("steps take 60 ms; 10 ms without rank 2's delay")


def test_a_job_that_mostly_transfers_gets_a_note():
    loop = Loop(3)
    for _ in loop.steps(20):
        loop.work(20)
        loop.meet(transfer=80)
    [note] = slowness_in(loop.trace())
    assert note.severity == "note"
    assert note.summary == "transfer takes 80% of each step, with nobody late"


def test_too_few_steps_are_reported_as_unchecked():
    loop = Loop(2)
    for line in range(6):
        loop.work(10, r1=5000)
        loop.meet(line=line)
    report = judge(Evidence(loop.trace()))
    assert report.alarms == []
    assert "stragglers: the calls repeat too few times to compare steps" in report.unchecked


@pytest.mark.parametrize("callers", [[], [0], [1]])
def test_ranks_without_calls_are_no_obstacle(callers):
    loop = Loop(4)
    for rank in callers:
        loop.issue(rank, "barrier", 1)
    assert slowness_in(loop.trace()) == []
