"""Hosts that run ahead of their devices, as on NCCL, get the verdicts of hosts that block."""

import os

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import colltrace
from colltrace.format.journal import Done, Failure, Kind, Pending
from colltrace.format.records import End, Error, Sample
from support import programs as p
from support.layouts import layouts, places, seeded
from support.programs import KERNEL_HANGS, SECOND, Queued, all_reduce, analyzed, only_alarm

ELEVEN_MINUTES = 660
few = settings(seeded, max_examples=int(os.environ.get("FUZZ_EXAMPLES", 15)))
backends = st.builds(Queued, st.sampled_from([1, 2, 5, 1000]), st.booleans())
endings = st.sampled_from(["timeout", ELEVEN_MINUTES])
FAULTS = {
    "stuck": lambda calls, at: calls.insert(at, p.stuck(50)),
    "raises": lambda calls, at: calls.insert(at, p.raises(50)),
    "dies": lambda calls, at: calls.insert(at, p.DIES),
    "extra": lambda calls, at: calls.insert(at, all_reduce(50, size=1, group=calls[at].group)),
    "size": lambda calls, at: calls.insert(at, calls.pop(at).but(nbytes=4, shapes=((1,),))),
    "skip": lambda calls, at: calls.pop(at),
}


@few
@given(layouts, backends, st.integers(1, 40), st.floats(0, 0.9))
def test_a_healthy_program_has_no_alarm_wherever_it_is_killed(layout, queued, rounds, seconds):
    assert analyzed(layout.programs(), queued=queued).findings == []
    assert analyzed(layout.programs(), queued=queued, rounds=rounds, ending=seconds).alarms == []


@pytest.mark.parametrize("fault", FAULTS)
@few
@given(places(), backends, endings)
def test_the_culprit_is_the_same_whether_the_backend_blocks_or_queues(fault, place, queued, ending):
    layout, rank, step, at = place
    changed = layout.step(rank)
    FAULTS[fault](changed, at)
    programs = layout.programs(rank, step, changed)
    blocking = only_alarm(analyzed(programs, ending=ending))
    queueing = only_alarm(analyzed(programs, ending=ending, queued=queued))
    if blocking.kind == "deadlock" and queueing.kind != "deadlock":
        # The calls that a host enqueued after a skip single it out; a blocked one made none.
        assert rank in blocking.culprits
        assert queueing.culprits == (rank,)
    else:
        assert queueing.culprits == blocking.culprits
        assert rank in queueing.culprits


@few
@given(places(), st.sampled_from([2, 5, 1000]), endings)
def test_a_kernel_that_never_ends_is_its_devices_fault(place, run_ahead, ending):
    layout, rank, step, at = place
    changed = layout.step(rank)
    changed.insert(at, KERNEL_HANGS)
    programs = layout.programs(rank, step, changed)
    finding = only_alarm(analyzed(programs, ending=ending, queued=Queued(run_ahead)))
    assert (finding.kind, finding.culprits) == ("device_stalled", (rank,))


def pipeline(stages, steps=6):
    def step(rank):
        forward = [p.recv(10, rank - 1)] * (rank > 0) + [p.send(11, rank + 1)] * (rank < stages - 1)
        back = [p.recv(12, rank + 1)] * (rank < stages - 1) + [p.send(13, rank - 1)] * (rank > 0)
        return forward + back

    return [[step(rank) for _ in range(steps)] for rank in range(stages)]


def flat(programs):
    return [[call for step in steps for call in step] for steps in programs]


BACKENDS = [None, Queued(1), Queued(3), Queued(1000), Queued(1000, asks_device=False)]


@pytest.mark.parametrize("queued", [*BACKENDS, Queued(3, asks_device=False, completions=False)])
@pytest.mark.parametrize("stage", range(4))
def test_a_stuck_stage_of_a_pipeline(stage, queued):
    programs = pipeline(4)
    programs[stage][3].insert(1, p.stuck(50))
    finding = only_alarm(analyzed(flat(programs), ending=ELEVEN_MINUTES, queued=queued))
    assert (finding.kind, finding.culprits) == ("rank_stuck", (stage,))


@pytest.mark.parametrize("queued", BACKENDS[:4])
@pytest.mark.parametrize(("stage", "at"), [(0, 0), (1, 1), (2, 0), (2, 3), (3, 1)])
def test_a_skipped_message_is_its_ranks_fault_and_no_cycle(stage, at, queued):
    programs = pipeline(4)
    skipped = programs[stage][3].pop(at)
    finding = only_alarm(analyzed(flat(programs), queued=queued))
    assert (finding.kind, finding.culprits) == ("missing_call", (stage,))
    assert f"job.py:{skipped.line}" in finding.details[-1]


@pytest.mark.parametrize("queued", BACKENDS[:4])
def test_groups_in_opposite_orders_are_a_deadlock(queued):
    usual = [all_reduce(10), all_reduce(11, group=(0, 1, 2, 3))]
    crossed = [all_reduce(20, group=(0, 1, 2, 3)), all_reduce(21)]
    programs = [usual * 3 + (crossed if rank % 2 else usual) + usual * 2 for rank in range(4)]
    finding = only_alarm(analyzed(programs, queued=queued))
    assert (finding.kind, p.sides_of(finding)) == ("deadlock", [[0, 2], [1, 3]])


@pytest.mark.parametrize("queued", BACKENDS[:4])
def test_sends_that_come_first_on_both_sides_are_a_deadlock(queued):
    programs = [[p.send(10, 1 - rank), p.recv(11, 1 - rank)] for rank in range(2)]
    finding = only_alarm(analyzed(programs, queued=queued))
    assert (finding.kind, finding.culprits, p.lines_of(finding)) == ("deadlock", (0, 1), {10})


def stalled_in_call_5(lives_s, *, asks_device=True):
    """Every rank enqueues six calls, of which its device finishes five."""
    builders = [p.builder_for(rank, len(lives_s)) for rank in range(len(lives_s))]
    for builder, life_s in zip(builders, lives_s, strict=True):
        group, stack = builder.group("default", range(len(lives_s))), builder.stack(p.frames_at(7))
        signature = builder.signature("all_reduce", group=group, stack=stack, queued=True)
        for time_ns in range(6):
            builder.event(
                Kind.DONE, time_ns, builder.call(signature, time_ns), detail=Done.ENQUEUED
            )
        builder.event(Kind.DONE, SECOND, 4, detail=Done.UPPER_BOUND)
        if asks_device:
            builder.event(Kind.PENDING, SECOND, 5, detail=Pending.REACHED)
        builder.event(Kind.HEARTBEAT, life_s * SECOND)
    return builders


@pytest.mark.parametrize("asks_device", [False, True])
@pytest.mark.parametrize("word", ["none", "signal", "timeout"])
@pytest.mark.parametrize("others_s", [601, 3600])
def test_a_watchdogs_abort_is_a_consequence(word, others_s, asks_device):
    builders = stalled_in_call_5([others_s, 600, others_s], asks_device=asks_device)
    if word == "signal":
        builders[1].note(End(600 * SECOND, "signal", "SIGABRT"))
    if word == "timeout":
        builders[1].event(Kind.FAILED, 600 * SECOND, 5, detail=Failure.TIMEOUT)
        builders[1].note(Error(600 * SECOND, 5, "Watchdog caught collective operation timeout"))
    finding = only_alarm(colltrace.analyze(p.trace_of(builders)))
    assert (finding.kind, finding.culprits) == ("call_stalled", ())
    assert (finding.group, finding.seq) == ("default", 5)
    assert ("Watchdog caught" in finding.details[0]) == (word == "timeout")


def test_a_call_that_has_not_stalled_for_long_is_undecided_while_the_limit_is_higher():
    trace = p.trace_of(stalled_in_call_5([30, 30]))
    assert colltrace.analyze(trace, stall_limit=60).status == "undecided"


def test_a_habitual_wait_that_preemption_cuts_short_is_no_fault():
    builders = [p.builder_for(rank, 3) for rank in range(3)]
    for rank, builder in enumerate(builders):
        signature = builder.signature(
            "all_reduce", group=builder.group("default", range(3)), queued=True
        )
        for turn in range(4 if rank else 3):  # rank 0 comes 200 s late each time
            time_ns = 200 * (turn + (rank == 0)) * SECOND
            builder.event(
                Kind.DONE, time_ns, builder.call(signature, time_ns), detail=Done.ENQUEUED
            )
        builder.event(Kind.DONE, 601 * SECOND, 2, detail=Done.UPPER_BOUND)
        if rank:
            builder.event(Kind.PENDING, 601 * SECOND, 3, detail=Pending.REACHED)
        builder.note(Sample(601 * SECOND, "", builder.stack(p.frames_at(9))))
        builder.event(Kind.HEARTBEAT, 790 * SECOND)
    assert colltrace.analyze(p.trace_of(builders)).alarms == []
