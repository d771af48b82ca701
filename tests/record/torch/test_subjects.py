"""Ranks that reduce different things at one line, and their healthy twins, on both paths."""

import functools

import pytest

import colltrace
from support.recorded import Recorded

pytestmark = pytest.mark.job

METRICS = "rank 2 reduces 'accuracy' where ranks 0,1 reduce 'loss'"
FAULTS = {
    "<module>": METRICS,
    "metrics_in_place": METRICS,
    "metrics_in_a_comprehension": METRICS,
    "metric_objects_behind_a_decorator": METRICS,
    "values_of_a_dict": METRICS,
    "objects_with_names": METRICS,
    "another_metric_against_habit": METRICS,
    "tasks_in_a_helper": "rank 2 reduces 'NORMALS' where ranks 0,1 reduce 'DEPTH'",
    "numbered_tasks": "rank 2 reduces '1' where ranks 0,1 reduce '0'",
    "private_names": "rank 2 reduces '<hidden ",
    "dropped_layers": "rank 2 ",
}


def way_of(frames):
    """The function that the top of the script had called."""
    own = [frame.function for frame in frames if frame.file.endswith("record/subjects.py")]
    return own[-2:][0]


@functools.cache
def alarms_in(trace):
    alarms = [alarm for alarm in colltrace.analyze(trace).alarms if alarm.kind != "straggler"]
    return {way_of(alarm.sides[0].stack): alarm for alarm in alarms}


@pytest.fixture(scope="module")
def trace(run_once, on_path):
    return run_once("subjects", 3, **on_path).trace


def subjects_in(trace, way):
    calls = [call for call in Recorded(trace).calls if call.op == "all_reduce"]
    return [call.subject for call in calls if way_of(call.frames) == way]


@pytest.mark.parametrize("way", FAULTS)
def test_the_rank_that_mixes_things_up_is_named_with_them(trace, way):
    if way == "dropped_layers" and not any(way_of(c.frames) == way for c in Recorded(trace).calls):
        pytest.skip("FSDP wants a GPU in this torch")
    alarm = alarms_in(trace)[way]
    assert alarm.culprits == (2,)
    assert alarm.summary.startswith(FAULTS[way])


def test_no_healthy_twin_raises_an_alarm(trace):
    assert alarms_in(trace).keys() - FAULTS.keys() == set()
    assert subjects_in(trace, "sorted_metrics") == ["accuracy", "loss"]
    assert subjects_in(trace, "own_names") == ["part0", "part1"] * 3


def test_a_site_whose_names_never_repeat_stops_reading_them(trace):
    subjects = subjects_in(trace, "names_that_never_repeat")
    assert subjects == [f"loss{step}" for step in range(256)] + [None] * 44


def test_private_names_are_not_written(trace):
    written = b"".join(line for segment in Recorded(trace).segments for line in segment.lines)
    assert b'"subject"' in written
    assert b"ada@" not in written
    assert b"a1Ba1B" not in written
