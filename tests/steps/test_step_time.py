"""The time of a step in `analyze`, and its parts in `stats`."""

import json

import pytest

import colltrace
from colltrace.analyzers.evidence import Evidence
from colltrace.analyzers.queries.step_parts import step_parts, step_periods
from colltrace.format.records import Frame
from support.cli import SAMPLES, write_sealed
from support.device_loops import DeviceLoop
from support.loops import Loop
from support.mesh import Job, Slow, simulate
from support.paced import LOADER, training
from support.programs import MS


def about(milliseconds, rel=0.03):
    return pytest.approx(milliseconds * MS, rel=rel)


def parts_of(loop):
    return step_parts(Evidence(loop.trace()))


@pytest.mark.parametrize("marks", [True, False])
def test_the_report_has_the_time_of_a_step(marks):
    time = colltrace.analyze(training(marks=marks).trace()).to_dict()["step_time"]
    assert (time["mean_ns"], time["median_ns"]) == (about(17), about(17))
    assert (time["steps"], time["marked"], time["basis"]) == (38, marks, "host")


@pytest.mark.parametrize("slow_steps", [{0}, {20}, {7, 31}, {0, 1, 2, 3, 4}])
def test_start_up_and_a_checkpoint_or_two_are_left_out(slow_steps):
    loop = training(load=lambda step, _: 5000 if step in slow_steps else 5)
    assert colltrace.analyze(loop.trace()).step_time.mean_ns == about(17)
    parts = parts_of(loop)
    assert sum(place.time_ns for place in parts.places) == about(17)


def test_regular_pauses_count():
    loop = training(steps=42, load=lambda step, _: 405 if step % 10 == 5 else 5)
    time = colltrace.analyze(loop.trace()).step_time
    assert (time.mean_ns, time.median_ns) == (about(57), about(17))


def test_calls_that_do_not_repeat_have_no_step_time(cli, tmp_path):
    loop = Loop(2)
    loop.meet()
    write_sealed(tmp_path, loop.builders)
    assert "A step takes" not in cli("analyze", tmp_path).out
    assert "too few times" in cli("stats", tmp_path).out
    assert json.loads(cli("stats", tmp_path, "--json").out)["step"] is None


@pytest.mark.parametrize("sample", ["mpi_weights", "even_odd"])
def test_neither_a_burst_of_calls_nor_a_step_that_hung_is_timed(sample):
    time = colltrace.analyze(SAMPLES / sample).step_time
    assert (time and time.steps) == {"mpi_weights": None, "even_odd": 2}[sample]


def test_a_step_is_split_into_work_waiting_and_transfer():
    parts = parts_of(training(load=lambda _, rank: 85 if rank == 2 else 5, transfer=8))
    assert parts.parts == {
        "work": about(35),
        "waiting": about(60),
        "transfer": about(9),
        "blocked": pytest.approx(0, abs=1),
    }
    assert [(place.part, place.where, place.time_ns) for place in parts.places[:4]] == [
        ("waiting", "in all_reduce at job.py:20", about(60)),
        ("work", "between all_reduce at job.py:30 and all_reduce at job.py:20", about(25)),
        ("work", "between all_reduce at job.py:20 and all_reduce at job.py:30", about(10)),
        ("transfer", "in all_reduce at job.py:20", about(8)),
    ]
    loading = parts.places[1]
    assert loading.slowest == (2, about(85))
    assert [line.frames[0].source for line in loading.lines] == [LOADER]


@pytest.mark.parametrize("style", ["waited", "polled", "managed", "device", "device_bucket"])
def test_every_style_of_call_is_split_alike(style):
    loop = Loop(2)
    for _ in loop.steps(12):
        loop.work(10, r1=30)
        loop.meet(style=style, transfer=4)
    parts = parts_of(loop)
    assert sum(parts.parts.values()) == about(34)
    assert sum(place.time_ns for place in parts.places) == about(34)
    assert parts.parts["work"] == about(20)


def test_calls_from_one_line_are_told_apart_by_the_librarys_function():
    loop = Loop(2)
    for _ in loop.steps(8):
        for function in ("pre_forward", "pre_backward"):
            loop.work(10)
            loop.meet(frames=(Frame("fsdp.py", 1, function, library=True), Frame("job.py", 9, "f")))
    assert {place.where for place in parts_of(loop).places if place.part == "transfer"} == {
        "in all_reduce at job.py:9 (pre_forward)",
        "in all_reduce at job.py:9 (pre_backward)",
    }


def test_on_a_gpu_the_time_is_the_devices():
    loop = DeviceLoop(2, timed=lambda _, step: step < 10 or step >= 20)
    for _ in loop.steps(30):
        loop.kernel(40)
        loop.all_reduce()
    parts = parts_of(loop)
    assert (parts.time.basis, parts.time.mean_ns) == ("device", about(41))
    assert parts.places[0].queued_ns == about(40)
    assert any("lack of times" in remark for remark in parts.remarks)


def test_times_of_enqueueing_are_not_called_work():
    loop = DeviceLoop(2, timed=lambda *_: False)
    for _ in loop.steps(12):
        loop.kernel(40)
        loop.all_reduce()
        loop.item()
    parts = parts_of(loop)
    assert (parts.time.basis, parts.parts) == ("enqueue", {"host": about(41)})


def test_a_few_ranks_stand_for_a_large_job_and_the_straggler_is_among_them():
    simulation = simulate(Job(32, 2, 2, steps=10, slow=[Slow([77], 3.0)]))
    parts = step_parts(Evidence(simulation.trace()))
    assert parts.time.mean_ns == pytest.approx(simulation.step_ns, rel=0.05)
    assert sum(p.time_ns for p in parts.places) == pytest.approx(parts.time.mean_ns, rel=0.1)
    assert 77 in {place.slowest[0] for place in parts.places if place.slowest}
    assert "Places come from 32 of 128 ranks." in parts.remarks


def test_no_period_spans_the_start_of_a_slowdown():
    loop = training(load=lambda step, _: 105 if step >= 23 else 5)
    for period in step_periods(Evidence(loop.trace()), 8):
        assert period.step_ns == about(117 if period.first_step >= 23 else 17)


def test_the_commands_print_it(cli, tmp_path):
    write_sealed(tmp_path, training(load=118).builders)
    assert "A step takes 131 ms (over 38 steps)." in cli("analyze", tmp_path).out
    table = cli("stats", tmp_path).out
    assert "own work 128 ms (98%)" in table
    assert f"job.py:12   {LOADER}" in table
    step = json.loads(cli("stats", tmp_path, "--json").out)["step"]
    assert step["places"][0]["lines"][0]["stack"][0]["source"] == LOADER
    assert [period["step_ns"] for period in step["over_time"]] == [about(131)] * 38
