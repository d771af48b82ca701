"""`colltrace diff` on imagined runs."""

import json

import pytest

import colltrace
from colltrace.format.records import Frame, Sample
from support import programs as p
from support.cli import SAMPLES, write_sealed
from support.device_loops import DeviceLoop
from support.dumps import NcclJob
from support.loops import Loop
from support.paced import LOADER, busy_machine, training
from support.programs import MS


def compared(bad, good=None, **options):
    return colltrace.diff((good or training(seed=1)).trace(), bad.trace(), **options)


def kinds(diff, section=None):
    return [one.kind for one in diff.differences if section in (None, one.section)]


def about(milliseconds):
    return pytest.approx(milliseconds * MS, rel=0.05)


def test_two_runs_of_one_job_do_not_differ():
    diff = compared(training(steps=25))
    assert (diff.status, diff.differences, diff.unchecked) == ("same", [], [])


def test_a_busy_machine_is_noise():
    for seed in range(15):
        diff = compared(training(ranks=2, load=busy_machine(seed)), training(ranks=2))
        assert (diff.status, diff.differences) == ("same", []), seed


def test_a_slow_loader_is_found_at_its_line():
    diff = compared(training(load=118))
    assert (diff.status, diff.slowdown) == ("slower", pytest.approx(130 / 17, rel=0.03))
    [loader] = diff.differences
    assert (loader.kind, loader.good, loader.bad) == ("work", about(5), about(118))
    assert (loader.ranks, loader.stack[0].source) == ((), LOADER)
    assert compared(training(), training(load=118)).status == "faster"


def test_four_steps_show_a_large_change():
    assert kinds(compared(training(steps=4, load=300), training(steps=4))) == ["work"]


def test_pauses_in_both_runs_hide_no_steady_change():
    def pausing(load):
        return training(load=lambda step, _: load + 500 * (step % 10 == 9))

    diff = compared(pausing(25), pausing(5))
    assert (diff.status, diff.differences[0].change_ns) == ("slower", about(20))


def test_the_largest_difference_is_first():
    diff = compared(training(load=45, transfer=91))
    assert [(one.kind, one.change_ns) for one in diff.differences] == [
        ("transfer", about(90)),
        ("work", about(40)),
    ]


def test_a_slow_rank_comes_before_those_that_wait_for_it():
    diff = compared(training(load=lambda _, rank: 118 if rank == 2 else 5))
    assert [(one.kind, one.ranks) for one in diff.differences] == [
        ("work", (2,)),
        ("waiting", (0, 1, 3)),
    ]


def test_of_a_run_that_turns_slow_only_the_slow_steps_count():
    diff = compared(training(load=lambda step, _: 118 if step >= 30 else 5))
    assert (diff.bad.first_step, diff.differences[0].bad) == (30, about(118))


def broadcasts(every=1, times=1):
    def extra(loop, step):
        for _ in range(times * (step % every == 0)):
            loop.meet("broadcast", line=25, root=0, transfer=0.1)

    return extra


@pytest.mark.parametrize("marks", [True, False])
@pytest.mark.parametrize(
    ("good", "bad", "kind", "words"),
    [
        ({}, {"extra": broadcasts()}, "added", "1 call a step"),
        ({}, {"extra": broadcasts(every=5)}, "added", "1 call in 5 steps"),
        ({"extra": broadcasts()}, {}, "dropped", "broadcast at job.py:25"),
        ({}, {"nbytes": 8192}, "resized", "8.0 KiB"),
        ({"extra": broadcasts()}, {"extra": broadcasts(times=3)}, "frequency", "-> 3 calls"),
    ],
)
def test_calls_that_differ(good, bad, kind, words, marks):
    diff = compared(training(**bad, marks=marks), training(**good, marks=marks))
    [call] = diff.differences
    assert (diff.status, call.section, call.kind) == ("same", "calls", kind)
    assert words in call.summary


def test_a_call_that_a_shorter_run_had_yet_to_make_is_not_dropped():
    def checkpoint(loop, step):
        if step % 30 == 29:
            loop.meet("barrier", line=25)

    diff = compared(training(steps=20, extra=checkpoint), training(steps=100, extra=checkpoint))
    assert diff.differences == []


def test_lines_that_moved_are_the_same_calls():
    def edited(first_line, folder, work):
        loop = Loop(2)
        for _ in loop.steps(20):
            for offset, source in enumerate(["all_reduce(gradients)", "all_reduce(loss)"]):
                loop.work(work if offset else 10)
                frame = Frame(f"{folder}/job.py", first_line + offset, "main", source)
                loop.meet(frames=(frame,))
        return loop

    [work] = compared(edited(21, "/new", 90), edited(20, "/old", 10)).differences
    assert (work.kind, work.change_ns) == ("work", about(80))
    assert "between all_reduce at job.py:21 and all_reduce at job.py:22" in work.summary


def test_where_a_library_runs_the_loop_its_function_is_named():
    def inside(function, loop_line):
        loop = Frame("trainer.py", loop_line, "train", library=True)
        called = Frame("trainer.py", 500, function, library=True)
        return called, loop, Frame("job.py", 9, "<module>", "trainer.train()")

    def trainer(load):
        loop = Loop(2)
        for _ in loop.steps(20):
            for function, line, work in (("get_batch", 20, load), ("training_step", 30, 300)):
                for builder in loop.builders * (work // 100):
                    stack = builder.stack(inside(function, line))
                    builder.note(Sample(loop.ns(0) + 40 * MS, "", stack))
                loop.work(work)
            loop.meet(frames=inside("training_step", 30))
        return loop

    [work] = compared(trainer(200), trainer(5)).differences
    assert "stack samples, in get_batch (trainer.py:500)" in work.details[0]


def test_across_world_sizes():
    diff = compared(training(ranks=8, transfer=41))
    assert [(one.kind, one.bad) for one in diff.differences] == [
        ("transfer", about(41)),
        ("ranks", 8),
    ]
    assert kinds(compared(training(ranks=2))) == ["ranks"]


def test_settings_versions_and_hosts():
    def run(port, torch, host, **settings):
        settings["MASTER_PORT"] = port
        return training(settings=settings, versions={"torch": torch}, host=host)

    diff = compared(run("2", "2.9", "n2", NCCL_ALGO="Tree"), run("1", "2.8", "n1"))
    assert [(one.kind, one.summary) for one in diff.differences] == [
        ("setting", "NCCL_ALGO: not set -> Tree"),
        ("version", "torch: 2.8 -> 2.9"),
        ("hosts", "new: n2; gone: n1"),
    ]


def on_gpus(kernel=30, host=1, timed=True):
    loop = DeviceLoop(2, timed=lambda *_: timed, run_ahead=2)
    for _ in loop.steps(20):
        loop.work(host)
        loop.kernel(kernel)
        loop.all_reduce()
    return loop


@pytest.mark.parametrize(("slow", "part"), [("kernel", "device"), ("host", "host")])
def test_on_a_gpu_it_tells_the_host_from_the_device(slow, part):
    [work] = compared(on_gpus(**{slow: 120}), on_gpus()).differences
    assert (work.kind, work.extra["slow_part"]) == ("work", part)


def test_a_run_without_device_times_is_compared_by_its_hosts():
    diff = compared(on_gpus(timed=False), on_gpus())
    assert (diff.status, diff.good.step_time.basis) == ("same", "enqueue")
    assert "only when calls were enqueued" in diff.unchecked[0]


def test_flight_recorder_dumps(tmp_path):
    for name, delay_ms, width in (("good", 0, 4), ("bad", 200, 8)):
        job = NcclJob(2)
        for _ in range(20):
            job.now_ns += delay_ms * MS
            job.call(line=10, shape=(1024, width))
            job.call("broadcast", line=11)
        job.write(tmp_path / name)
    diff = colltrace.diff(tmp_path / "good", tmp_path / "bad")
    assert (diff.status, kinds(diff)) == ("slower", ["host", "resized"])
    assert diff.differences[0].change_ns == about(200)


@pytest.fixture
def stored(tmp_path):
    def store(name, **changes):
        return write_sealed(tmp_path / name, training(**changes).builders)

    return store


def test_the_command_says_that_noise_is_noise(cli, stored):
    ran = cli("diff", stored("good"), stored("bad", seed=1), "--max-slowdown", 1.05)
    assert ran.status == 0
    assert ran.out.startswith("same: the two runs differ in nothing but noise")


def test_it_fails_only_past_the_limit(cli, stored):
    runs = stored("good"), stored("bad", load=118)
    assert [cli("diff", *runs, *limit).status for limit in ([], ["--max-slowdown=9"])] == [0, 0]
    ran = cli("diff", *runs, "--max-slowdown=1.2", "--json")
    assert (ran.status, json.loads(ran.out)["status"]) == (1, "slower")
    assert "the limit is 1.2x" in ran.err
    assert f"job.py:12   {LOADER}" in cli("diff", *runs).out


def test_a_limit_holds_for_delays_that_a_busy_machine_could_cause(cli, stored):
    ran = cli("diff", stored("good"), stored("bad", load=6.3), "--max-slowdown=1.05")
    assert (ran.status, ran.out.split(":")[0]) == (1, "slower")


def test_a_run_with_an_error_or_without_steps_does_not_pass(cli, stored, tmp_path):
    failed = cli("diff", SAMPLES / "healthy", SAMPLES / "stuck_rank", "--max-slowdown=100")
    assert (failed.status, failed.out.split(":")[0]) == (1, "fault")
    short = write_sealed(tmp_path / "short", p.play([[p.all_reduce(10)]] * 4))
    ran = cli("diff", stored("good"), short, "--max-slowdown=100")
    assert (ran.status, ran.out.split(":")[0]) == (2, "undecided")


@pytest.mark.parametrize("limit", ["nan", "0.5", "20%"])
def test_a_bad_limit_is_refused(cli, limit):
    ran = cli("diff", SAMPLES / "healthy", SAMPLES / "healthy", "--max-slowdown", limit)
    assert (ran.status, ran.out) == (2, "")


def test_any_two_samples_can_be_compared():
    traces = [colltrace.load(path.parent) for path in sorted(SAMPLES.glob("*/calls"))]
    for good, bad in zip(traces, traces[1:] + traces[:1], strict=True):
        assert colltrace.diff(good, good).differences == []
        assert json.loads(json.dumps(colltrace.diff(good, bad).to_dict()))["differences"]
