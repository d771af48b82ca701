"""The note on a whole job that turns slow, and the runs that must not get it."""

import numpy as np
import pytest

from support.device_loops import DeviceLoop
from support.loops import slowness_in
from support.mesh import Job, Slow, simulate
from support.paced import LOADER, busy_machine, training


def slowdowns(loop, **options):
    return [found for found in slowness_in(loop.trace(), **options) if found.kind == "slowdown"]


def slow_in(steps, load=118):
    return lambda step, _: load if step in steps else 5


@pytest.mark.parametrize("marks", [True, False])
def test_a_loader_that_slows_on_every_rank(marks):
    [note] = slowness_in(training(load=slow_in(range(23, 40)), marks=marks).trace())
    assert (note.kind, note.severity, note.step, note.culprits) == ("slowdown", "note", 23, ())
    assert note.extra["slowdown"] == pytest.approx(130 / 17, rel=0.03)
    [side] = note.sides
    assert (side.ranks, side.stack[0].source) == ((0, 1, 2, 3), LOADER)
    assert "between all_reduce at job.py:30 and all_reduce at job.py:20" in side.what


def test_a_slowdown_that_ends():
    [note] = slowdowns(training(load=slow_in(range(12, 25))))
    assert (note.step, note.extra["last_step"]) == (12, 24)


def test_a_slowdown_in_two_stages_begins_with_the_first():
    [note] = slowdowns(training(steps=90, load=lambda step, _: 5 + step // 30 * 100))
    assert note.step == 30


def test_a_long_start_up_hides_no_slowdown():
    [note] = slowdowns(training(steps=90, load=lambda step, _: (300, 5, 118)[step // 30]))
    assert note.step == 60


@pytest.mark.parametrize("pause", [500, 3000])
def test_regular_pauses_hide_no_slowdown(pause):
    def load(step, _):
        return (118 if step >= 43 else 5) + pause * (step % 10 == 9)

    [note] = slowdowns(training(steps=80, load=load))
    assert note.step == 43


def test_a_slowdown_that_creeps():
    [note] = slowdowns(training(steps=200, load=lambda step, _: 5 + step / 2))
    assert (note.extra["gradual"], note.extra["part"]) == (True, "work")


def test_a_slowdown_of_every_fourth_step():
    [note] = slowdowns(training(steps=80, load=slow_in(range(40, 80, 4), 405)))
    assert note.step == 40


def test_a_few_milliseconds_count_once_they_add_up():
    [note] = slowdowns(training(ranks=2, steps=4000, load=slow_in(range(1000, 4000), 9)))
    assert note.step == 1000


def test_a_transfer_that_slows():
    [note] = slowdowns(training(transfer=lambda step: 55 if step >= 20 else 25))
    assert (note.step, note.extra["part"], note.sides[0].stack[0].line) == (20, "transfer", 20)


def test_a_call_that_joins_the_loop():
    def extra(loop, step):
        if step >= 20:
            loop.meet("broadcast", line=25, transfer=80, root=0)

    for marks in (True, False):
        [note] = slowdowns(training(extra=extra, marks=marks))
        assert (note.step, note.sides[0].stack[0].line) == (20, 25)
        assert any(detail.startswith("added: broadcast") for detail in note.details)


@pytest.mark.parametrize("part", ["device", "host"])
def test_on_a_gpu_it_tells_the_host_from_the_device(part):
    loop = DeviceLoop(2, run_ahead=2)
    for step in loop.steps(40):
        loop.work(120 if step >= 20 and part == "host" else 1)
        loop.kernel(120 if step >= 20 and part == "device" else 30)
        loop.all_reduce()
    [note] = slowdowns(loop)
    assert (note.step, note.extra["slow_part"]) == (20, part)


def test_a_slow_majority_is_named():
    [note] = slowdowns(training(load=lambda step, rank: 118 if step >= 20 and rank else 5))
    assert note.sides[0].ranks == (1, 2, 3)


def test_a_straggler_is_not_told_twice():
    loop = training(load=lambda step, rank: 118 if step >= 20 and rank == 2 else 5)
    assert [found.kind for found in slowness_in(loop.trace())] == ["straggler"]


def test_a_large_pipeline():
    job = Job(16, 2, 2, steps=24, slow=[Slow(range(64), 1.5, range(14, 24))])
    [note] = slowness_in(simulate(job).trace())
    assert (note.kind, note.step) == ("slowdown", 14)


HEALTHY = {
    "steady": 5,
    "slow throughout": 118,
    "warm-up": slow_in(range(8)),
    "second compilation": slow_in({0, 1, 6, 7}, 3000),
    "checkpoints": slow_in(range(9, 40, 10), 2000),
    "frequent checkpoints": slow_in(range(4, 40, 5), 2000),
    "one pause": slow_in({30}, 9000),
    "last steps": slow_in(range(37, 40)),
    "a time slice": slow_in(range(20, 40), 10),
    "a burst": slow_in(range(15, 25), 35),
}


@pytest.mark.parametrize("name", HEALTHY)
def test_healthy_runs_get_no_note(name):
    assert slowdowns(training(load=HEALTHY[name])) == []


def test_a_busy_machine_gets_no_note():
    for seed in range(25):
        assert slowdowns(training(ranks=2, load=busy_machine(seed))) == [], seed


@pytest.mark.parametrize("shape", ["uneven inputs", "pauses"])
def test_long_steps_that_vary_by_chance_get_no_note(shape):
    random = np.random.default_rng(0)
    for _ in range(20):
        load = 1000 * random.lognormal(0, 0.5, 40)
        if shape == "pauses":
            load = np.where(random.random(40) < 0.1, 10_000, 1000)
        assert slowdowns(training(ranks=1, load=lambda step, _, load=load: load[step])) == []


def test_a_host_that_fills_its_devices_queue_is_not_slowing_down():
    loop = DeviceLoop(2, timed=lambda *_: False, run_ahead=20)
    for _ in loop.steps(60):
        loop.kernel(100)
        loop.all_reduce()
    assert slowdowns(loop) == []


def test_the_thresholds_apply():
    loop = training(load=slow_in(range(20, 40), 10))
    assert [note.step for note in slowdowns(loop, min_delay=0.001)] == [20]
    assert slowdowns(loop, min_delay=0.001, min_slowdown=1.5) == []
