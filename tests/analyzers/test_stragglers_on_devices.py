"""Verdicts from times that were taken on simulated GPUs, whose hosts run ahead."""

from functools import partial

import numpy as np
import pytest

from colltrace.analyzers.engine import judge
from colltrace.analyzers.evidence import Evidence
from colltrace.analyzers.model.timing import survey
from colltrace.analyzers.stragglers import find as stragglers
from colltrace.format.journal import Done, Kind
from support.device_loops import DeviceLoop
from support.loops import Loop, slowness_in


def blocking(loop, factor):
    for _ in range(10):
        loop.kernel(3, r2=3 * factor)
    loop.all_reduce()


def overlapped(loop, factor):
    work = loop.begin()
    loop.kernel(30, r2=30 * factor)
    loop.wait(work)
    loop.all_reduce(line=11, nbytes=4)


def buckets(loop, factor):
    calls = []
    for line in range(3):
        loop.kernel(10, r2=10 * factor)
        calls.append(loop.begin(line, mode="managed", purpose="gradients"))
    loop.end_backward(calls)


def beside_gloo(loop, factor):
    loop.kernel(30, r2=30 * factor)
    loop.all_reduce()
    loop.meet("barrier", 20, transfer=0.1)


def sharded(loop, factor, layers=32, timed_waits=False, host_ms=0):
    """As FSDP: gathers run a layer ahead on one side stream, and reductions behind on another."""
    loop.wait_stream(1, loop.streams[0])
    reductions = []
    for cost in (5, 10):
        freed = loop.streams[0]
        for _ in range(layers):
            loop.wait_stream(1, freed)
            gathered = loop.all_reduce(line=cost, stream=1, owner="layer")
            freed = loop.streams[0]
            loop.wait_for_side(gathered, timed_waits)
            loop.work(0, r2=host_ms)
            loop.kernel(cost, r2=cost * factor)
            if cost == 10:
                loop.wait_stream(2, loop.streams[0])
                reductions.append(loop.all_reduce(line=30, stream=2, owner="layer"))
    for reduction in reductions:
        loop.wait_for_side(reduction, timed_waits)


def run(step_of, factor=1, load_ms=0, item_every=10, steps=30, **fields):
    """The loop, with rank 2's kernels slower by a factor, and its host by `load_ms` a step."""
    loop = DeviceLoop(4, **fields)
    for step in loop.steps(steps):
        loop.work(1, r2=1 + load_ms)
        step_of(loop, factor)
        if (step + 1) % item_every == 0:
            loop.item()
    return loop


def report_on(loop):
    return judge(Evidence(loop.trace()), [stragglers.ANALYZER])


def true_slowdown(loop, healthy):
    return loop.streams[0].max() / healthy.streams[0].max()


@pytest.mark.parametrize("item_every", [1, 10, 1000])
@pytest.mark.parametrize("step_of", [blocking, overlapped, buckets, beside_gloo])
@pytest.mark.parametrize(("fault", "part"), [({"factor": 3}, "device"), ({"load_ms": 90}, "host")])
def test_a_slow_device_is_told_from_a_slow_host(fault, part, step_of, item_every):
    loop, healthy = (
        run(step_of, **fault, item_every=item_every),
        run(step_of, item_every=item_every),
    )
    [finding] = slowness_in(loop.trace())
    assert (finding.severity, finding.culprits) == ("warning", (2,))
    assert finding.to_dict()["slow_part"] == part
    assert finding.summary.endswith(f"step after step: its {part} is slow")
    assert ("nvidia-smi" in finding.hint) == (part == "device")
    assert finding.extra["slowdown"] == pytest.approx(true_slowdown(loop, healthy), rel=0.1)
    assert slowness_in(healthy.trace()) == []


def test_a_host_that_a_full_queue_holds_back_is_not_the_slow_part():
    [finding] = slowness_in(run(blocking, factor=3, run_ahead=2).trace())
    assert (finding.culprits, finding.extra["slow_part"]) == ((2,), "device")


@pytest.mark.parametrize("fault", [{"factor": 3}, {"load_ms": 60}])
def test_hosts_that_wait_for_their_devices_before_each_call_hide_the_slow_part(fault):
    def synchronized(loop, factor):
        loop.kernel(30, r2=30 * factor)
        loop.item()
        loop.all_reduce()

    [finding] = slowness_in(run(synchronized, **fault).trace())
    assert (finding.culprits, finding.extra["slow_part"]) == ((2,), "unclear")
    assert finding.summary.endswith("its host enqueues late")


def test_a_slow_host_that_still_keeps_ahead_of_its_device_costs_nothing():
    report = report_on(run(blocking, load_ms=25, item_every=1000))
    assert (report.findings, report.unchecked) == ([], [])


def test_a_slow_device_is_shown_at_its_call_and_not_where_its_host_is():
    loop = DeviceLoop(3)
    for _ in loop.steps(20):
        loop.kernel(30, r2=300)
        loop.all_reduce(line=10)
        loop.sample(2, 12, "loss.item()")
        loop.item()
    assert slowness_in(loop.trace())[0].sides[0].stack[0].line == 10


def test_a_rank_that_is_always_behind_but_never_awaited_costs_nothing():
    loop = DeviceLoop(4)
    loop.kernel(0, r2=60)
    for _ in loop.steps(40):
        work = loop.begin()
        loop.kernel(100)
        loop.wait(work)
    assert slowness_in(loop.trace()) == []


def test_a_loose_bound_on_a_call_does_not_replace_its_time():
    loop = DeviceLoop(3)
    for step in loop.steps(20):
        work = loop.begin()
        loop.builders[0].event(Kind.DONE, (step + 5) * 10**9, work[0][0], detail=Done.UPPER_BOUND)
        loop.kernel(30, r2=90)
        loop.wait(work)
        loop.all_reduce(line=11)
    [finding] = slowness_in(loop.trace())
    assert finding.extra["slowdown"] == pytest.approx(91 / 31, rel=0.02)


@pytest.mark.parametrize("factor", [1.01, 1.03, 1.06])
def test_a_slightly_slower_device_is_no_alarm_where_calls_overlap_work(factor):
    assert slowness_in(run(sharded, factor, steps=12).trace()) == []


@pytest.mark.parametrize("factor", [1.3, 2, 3])
def test_a_slow_device_is_found_where_calls_overlap_work(factor):
    [finding] = slowness_in(run(sharded, factor, steps=12).trace())
    assert (finding.culprits, finding.extra["slow_part"]) == ((2,), "device")
    assert factor / 2 < finding.extra["slowdown"] < factor * 1.1
    assert "these figures are rough" in finding.details[1]


def test_slow_loading_is_found_where_calls_overlap_work():
    loop = run(sharded, load_ms=500, item_every=1, steps=12)
    [finding] = slowness_in(loop.trace())
    assert (finding.culprits, finding.extra["slow_part"]) == ((2,), "host")
    assert finding.extra["slowdown"] == pytest.approx(2, rel=0.1)


@pytest.mark.parametrize(
    ("factor", "host_ms", "part"), [(1.3, 0, "device"), (3, 0, "device"), (1, 25, "host")]
)
@pytest.mark.parametrize("transfer_ms", [1, 4, 8])
def test_timed_waits_for_side_streams_give_the_true_cost(
    monkeypatch, factor, host_ms, part, transfer_ms
):
    monkeypatch.setattr("support.device_loops.TRANSFER_MS", transfer_ms)
    step_of = partial(sharded, timed_waits=True)
    loop, healthy = run(partial(step_of, host_ms=host_ms), factor, steps=12), run(step_of, steps=12)
    [finding] = slowness_in(loop.trace())
    assert (finding.culprits, finding.extra["slow_part"]) == ((2,), part)
    assert finding.extra["slowdown"] == pytest.approx(true_slowdown(loop, healthy), rel=0.02)
    assert "rough" not in " ".join(finding.details)
    assert slowness_in(healthy.trace()) == []


def test_a_wait_after_the_host_has_waited_for_the_side_stream_hides_no_straggler():
    def on_own_stream(loop, factor):
        loop.kernel(30, r2=30 * factor)
        loop.wait_stream(1, loop.streams[0])
        call = loop.all_reduce(stream=1)
        loop.now = (loop.streams[1] + 0.01).tolist()
        loop.wait_for_side(call, timed=True)

    [finding] = slowness_in(run(on_own_stream, factor=3).trace())
    assert finding.culprits == (2,)
    assert finding.extra["slowdown"] == pytest.approx(92 / 32, rel=0.02)


def in_windows(rank, step):
    return step < 20 or step % 61 < 7


@pytest.mark.parametrize("step_of", [blocking, beside_gloo])
@pytest.mark.parametrize("columns", [1 << 14, 64])
def test_windows_of_timed_steps_are_enough(monkeypatch, columns, step_of):
    monkeypatch.setattr(survey, "_MAX_COLUMNS", columns)
    monkeypatch.setattr(survey, "_MAX_RANK_CALLS", 16)
    report = report_on(run(step_of, factor=3, steps=500, timed=in_windows))
    [finding] = report.findings
    assert (finding.culprits, finding.extra["pattern"]) == ((2,), "persistent")
    assert finding.extra["slowdown"] == pytest.approx(91 / 31, rel=0.05)
    [line] = report.unchecked
    assert "steps are timed on all ranks" in line
    assert report_on(run(step_of, steps=500, timed=in_windows)).findings == []


def test_a_rank_that_is_timed_for_fewer_steps_is_still_slow_in_all():
    loop = run(blocking, factor=3, steps=60, timed=lambda rank, step: rank != 2 or step < 20)
    report = report_on(loop)
    assert report.findings[0].extra["pattern"] == "persistent"
    assert report.unchecked[0].startswith("stragglers: only 19 of 58 steps are timed")


@pytest.mark.parametrize(("untimed", "culprits"), [(0, [(2,)]), (2, [])])
def test_a_rank_without_times_is_named_and_the_rest_are_compared(untimed, culprits):
    report = report_on(run(blocking, factor=3, timed=lambda rank, step: rank != untimed))
    assert [finding.culprits for finding in report.alarms] == culprits
    assert report.unchecked == [
        f"stragglers: the trace has no times of completion for rank {untimed}"
    ]


def test_without_any_times_nobody_is_blamed():
    report = report_on(run(blocking, factor=3, timed=lambda rank, step: False))
    assert report.alarms == []
    assert "only when calls were enqueued" in report.unchecked[0]


@pytest.mark.parametrize(
    ("framework", "variable"),
    [("torch", "COLLTRACE_DEVICE_TIMING=1"), ("flight_recorder", "TORCH_NCCL_ENABLE_TIMING=1")],
)
def test_the_advice_on_missing_times_fits_the_source(framework, variable):
    loop = Loop(2, framework=framework)
    for _ in range(10):
        loop.work(10)
        loop.meet(style="enqueued")
    [line] = judge(Evidence(loop.trace()), [stragglers.ANALYZER]).unchecked
    assert variable in line


def test_kernels_that_vary_at_random_blame_nobody():
    for step_of in (blocking, overlapped, buckets, sharded, partial(sharded, timed_waits=True)):
        dice, loop = np.random.default_rng(0), DeviceLoop(4)
        for _ in loop.steps(20):
            loop.kernel(0, **{f"r{rank}": dice.exponential(5) for rank in loop.ranks})
            step_of(loop, dice.lognormal(0, 0.03))
        assert report_on(loop).alarms == []
