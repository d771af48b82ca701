"""Jobs that replay CUDA graphs, of which a device shows only the beginning and the end."""

import os
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from colltrace.analyzers.queries.stacks import shown_frames
from colltrace.format.records import Frame
from support import programs as p
from support.layouts import STEPS, layouts, places, seeded
from support.programs import KERNEL_HANGS, Queued, all_reduce, analyzed, only_alarm, replay

ELEVEN_MINUTES = 660  # no watchdog times a replay out, so such a job hangs until it is killed
few = settings(seeded, max_examples=int(os.environ.get("FUZZ_EXAMPLES", 15)))
backends = st.builds(Queued, st.sampled_from([1, 5, 1000]))
lengths = st.sampled_from([2, 3, 1000])
DEEP = Queued(1000)


def graphed(program, length):
    """The program with each run of calls cut into graphs of at most so many."""
    result, graph = [], []
    for op in [*program, p.STEP]:
        is_call = bool(op.fields) or op.op == "barrier"
        if graph and (not is_call or len(graph) == length):
            result += replay(*graph)
            graph = []
        (graph if is_call and op.op != "new_group" else result).append(op)
    return result[:-1]


def killed(programs, queued=DEEP):
    return analyzed(programs, ending=ELEVEN_MINUTES, queued=queued)


@few
@given(layouts, backends, lengths, st.integers(1, 40), st.floats(0, 4))
def test_healthy_replays_have_no_alarm_wherever_they_are(layout, queued, length, rounds, seconds):
    programs = [graphed(program, length) for program in layout.programs()]
    assert analyzed(programs, queued=queued).findings == []
    assert analyzed(programs, queued=queued, rounds=rounds, ending=seconds).alarms == []


@pytest.mark.parametrize(
    ("fault", "kind"),
    [(p.stuck(50), "rank_stuck"), (p.raises(50), "rank_failed"), (KERNEL_HANGS, "device_stalled")],
)
@few
@given(places(), st.sampled_from([5, 1000]), lengths)
def test_a_rank_that_stops_between_replays_is_the_culprit(fault, kind, place, run_ahead, length):
    layout, rank, step, at = place
    changed = layout.step(rank)
    changed.insert(at, fault)
    programs = [graphed(program, length) for program in layout.programs(rank, step, changed)]
    finding = only_alarm(killed(programs, Queued(run_ahead)))
    assert (finding.kind, finding.culprits) == (kind, (rank,))


@few
@given(places(), backends)
def test_a_kernel_that_never_ends_within_a_graph_is_put_on_no_other_rank(place, queued):
    layout, rank, step, at = place
    programs = [graphed(program, 1000) for program in layout.programs()]
    calls = [number for number, op in enumerate(programs[rank]) if op.fields.get("replayed")]
    position = calls[step * len(calls) // STEPS + at]
    programs[rank].insert(position, replace(KERNEL_HANGS, more_in_graph=True))
    alarms = killed(programs, queued).alarms
    assert alarms
    assert {culprit for alarm in alarms for culprit in alarm.culprits} <= {rank}


STEP = [*replay(all_reduce(10), all_reduce(11, size=8)), p.STEP]


def test_a_skipped_replay():
    finding = only_alarm(killed([STEP * 8, STEP * 7, STEP * 8]))
    assert (finding.kind, finding.culprits) == ("missing_call", (1,))
    assert finding.sides[0].what == "replayed all_reduce float32[4]"
    assert "replay as often" in finding.hint


def test_the_graph_of_another_batch_size():
    other = [*replay(all_reduce(10, size=2), all_reduce(11, size=8)), p.STEP]
    finding = only_alarm(killed([STEP * 8, STEP * 8, STEP * 3 + other + STEP * 4]))
    assert (finding.culprits, finding.step) == ((2,), 3)
    assert finding.summary == "rank 2 replays another graph than ranks 0,1"
    assert "Choose the graph" in finding.hint


def test_graphs_that_use_two_groups_in_opposite_order():
    one, other = all_reduce(10), all_reduce(11, group=(0, 1))
    finding = only_alarm(killed([replay(one, other, one), replay(other, one, one)]))
    assert (finding.kind, finding.culprits) == ("deadlock", (0, 1))


def test_stages_that_cut_their_work_into_different_graphs_do_not_wait_for_each_other():
    first = replay(*[p.send(10, 1), p.recv(11, 1)] * 2)
    second = [*replay(p.recv(12, 0)), *replay(p.send(13, 0))] * 2
    for rounds in range(1, 5):
        assert analyzed([first, second], queued=DEEP, rounds=rounds, ending=4).alarms == []


def test_a_group_that_is_through_with_its_part_of_a_graph_does_not_put_the_blame_there():
    left, right = all_reduce(10, group=(0, 1)), all_reduce(11, group=(1, 2))
    finding = only_alarm(killed([replay(left), replay(left, right), [p.stuck(50)]]))
    assert (finding.kind, finding.culprits) == ("rank_stuck", (2,))
    assert p.lines_of(finding) == {11, 50}


def test_a_kernel_that_never_ends_after_a_graphs_last_call():
    graph = [all_reduce(10), all_reduce(11, group=(0, 1, 2))]
    programs = [replay(*graph) * 2, replay(*graph, KERNEL_HANGS), replay(*graph) * 2]
    programs[1] += replay(*graph)
    finding = only_alarm(killed(programs))
    assert (finding.kind, finding.culprits) == ("device_stalled", (1,))


def test_the_line_of_the_replay_is_shown_however_deep_the_captured_call_is():
    stack = tuple(Frame("job.py", line, replays=line == 7) for line in range(1, 10))
    assert [shown.frame.line for shown in shown_frames(stack, [], 3)] == [1, 2, 3, 7]
