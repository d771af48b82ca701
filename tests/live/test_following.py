"""A monitor that keeps only a few calls of each rank says what `analyze` says of them all."""

import random
from dataclasses import replace

import pytest

import colltrace
from colltrace.analyzers.engine import judge
from colltrace.analyzers.evidence import Analyzer
from colltrace.analyzers.finding import Finding, Precedence
from colltrace.analyzers.options import Options
from colltrace.format import journal
from colltrace.format.journal import Kind
from colltrace.format.lines import from_line, to_line
from colltrace.format.ops import ANY
from colltrace.format.paths import SegmentPaths
from colltrace.format.records import ParameterNames, WindowLock, WindowSync
from colltrace.format.seal import seal_segment
from colltrace.live import folder, following, judging, rereading, sampling, schedule, tail
from colltrace.live.monitor import Monitor
from colltrace.live.news import Cursor
from colltrace.live.notes import Notes
from support import programs as p
from support.cli import SAMPLES
from support.growing import GrowingTrace
from support.replaying import followed

WINDOW, STEPS = 16, 60
OPTIONS = {"stall_limit": 5, "ignore": ["straggler"]}


@pytest.fixture(autouse=True)
def _small_windows_and_no_routine(monkeypatch):
    """The checks then run only when the tails call for them, and only on what those hold."""
    monkeypatch.setattr(following, "MIN_WINDOW", WINDOW)
    monkeypatch.setattr(following, "MAX_WINDOW", WINDOW)
    monkeypatch.setattr(tail, "MIN_GROWTH_BYTES", 0)
    monkeypatch.setattr(folder, "_ALWAYS_PROBED", 4)
    monkeypatch.setattr(schedule, "MAX_ROUTINE_S", 0)
    monkeypatch.setattr(rereading, "MAX_CALLS", 0)


def one_step(rank):
    pair = (rank - rank % 2, rank - rank % 2 + 1)
    message = p.recv(13, pair[0]) if rank % 2 else p.send(12, pair[1])
    return [p.STEP, p.all_reduce(10, 8), p.all_reduce(11, 16, pair), message, p.all_reduce(14, 32)]


def _everywhere_after(ops, at):
    ops[at:] = [op.but(reduce_op="max") if op.line == 10 else op for op in ops[at:]]


# Each is given one rank's calls, and the place of a step's first call among them.
FAULTS = {
    "none": lambda ops, at: None,
    "another operation": lambda ops, at: ops.__setitem__(at, p.barrier(20)),
    "another size": lambda ops, at: ops.__setitem__(at, p.all_reduce(10, 9)),
    "a skipped call": lambda ops, at: ops.pop(at),
    "a skipped message": lambda ops, at: ops.pop(at + 2),
    "a silent mismatch": lambda ops, at: ops.__setitem__(at, ops[at].but(reduce_op="max")),
    "a silent mismatch in every step": _everywhere_after,
    "a cycle": lambda ops, at: ops.insert(at, ops.pop(at + 1)),
    "a stuck rank": lambda ops, at: ops.insert(at, p.stuck(30)),
    "an exception": lambda ops, at: ops.insert(at, p.raises(31)),
}


def played(fault, chance, queued=None):
    size = chance.choice([4, 6])
    seldom = [p.barrier(5, group=tuple(range(size)))]  # a group that start-up alone uses
    programs = [seldom + one_step(rank) * STEPS + [p.stuck(40)] for rank in range(size)]
    FAULTS[fault](chance.choice(programs), 2 + 5 * chance.randrange(20, STEPS - 20))
    return p.play(programs, ending=20, queued=queued)


def verdict(report):
    told = [(f.kind, f.culprits, f.group, f.seq, f.step, f.sides) for f in report.alarms]
    return report.status, report.action, report.calls, told


def is_true_gap(line):
    return not line.startswith(rereading.OLD_CALLS)


def follow(trace, chance, **options):
    """The last snapshot of a monitor that looks each time the trace has grown a little."""
    watcher = Monitor(trace.folder, Options(**OPTIONS | options), clock=lambda: 0)
    while trace.grow(chance.randint(1, 12) * p.MS):
        watcher.snapshot()
    return watcher.snapshot()


@pytest.mark.parametrize("queued", [None, p.Queued()], ids=["blocking", "queued"])
@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("seed", range(2))
def test_the_verdict_is_that_of_analyze(tmp_path, fault, queued, seed):
    chance = random.Random(f"{fault}{seed}")
    snapshot = follow(GrowingTrace(tmp_path, played(fault, chance, queued)), chance)
    whole = colltrace.analyze(tmp_path, **OPTIONS)
    assert verdict(snapshot.report) == verdict(whole)
    assert [*filter(is_true_gap, snapshot.report.unchecked)] == whole.unchecked
    assert whole.alarms[0].kind != "standstill" or fault == "none"
    assert len(snapshot.evidence.trace.log(0)) < len(snapshot.whole.trace.log(0))


@pytest.mark.parametrize(
    "fault", [[p.stuck(30)], [p.KERNEL_HANGS], [], p.replay(p.barrier(20), p.barrier(21))]
)
def test_replays_that_are_longer_than_the_window(tmp_path, fault):
    def graph(rank):
        pair = (rank - rank % 2, rank - rank % 2 + 1)
        return p.replay(*[p.all_reduce(10, 8), p.all_reduce(11, 16, pair)] * WINDOW)

    programs = [[p.STEP, *graph(rank)] * 5 for rank in range(4)]
    for rank, ops in enumerate(programs):
        ops += [*(fault if rank == 1 else []), *graph(rank), p.stuck(40)]
    builders = p.play(programs, ending=20, queued=p.Queued(100))
    report = follow(GrowingTrace(tmp_path, builders), random.Random(0)).report
    assert verdict(report) == verdict(colltrace.analyze(tmp_path, **OPTIONS))
    assert bool(report.alarms[0].culprits) == bool(fault)


def with_an_early_skip():
    """Rank 1 skips one of many like calls, which shows only when the job hangs at its end."""
    programs = [[p.STEP, p.all_reduce(10), p.all_reduce(10)] * STEPS for _ in range(3)]
    del programs[1][31]
    return p.play([[*ops, p.barrier(20)] for ops in programs], ending=20)


@pytest.mark.parametrize("at_once", [0, 1000], ids=["afterwards", "at once"])
def test_a_fault_that_began_in_dropped_calls_is_traced_back(tmp_path, monkeypatch, at_once):
    monkeypatch.setattr(rereading, "MAX_CALLS", 1000)
    monkeypatch.setattr(rereading, "MAX_CALLS_AT_ONCE", at_once)
    report = follow(GrowingTrace(tmp_path, with_an_early_skip()), random.Random(0)).report
    assert verdict(report) == verdict(colltrace.analyze(tmp_path, **OPTIONS))
    assert not any(line.startswith(rereading.OLD_CALLS) for line in report.unchecked)
    assert p.only_alarm(report).culprits == (1,)


def test_a_job_too_long_to_read_again_says_so(tmp_path):
    report = follow(GrowingTrace(tmp_path, with_an_early_skip()), random.Random(0)).report
    assert p.only_alarm(report).culprits == (1,)
    assert "`colltrace analyze` reads them all" in report.unchecked[-1]


def test_a_kind_that_no_table_names_is_judged_at_once_and_kept_with_its_call(tmp_path):
    builders = p.play([[*[p.all_reduce(10)] * 200, p.stuck(30)]] * 2, ending=0.1)
    builders[1].event(200, 30 * p.MS, 25, value=7)
    trace, judged = GrowingTrace(tmp_path, builders), []
    watcher = Monitor(tmp_path, Options(), clock=lambda: 0)
    while trace.grow(10 * p.MS):
        judged.append(watcher.snapshot().evidence)
    log = watcher._job.windows().log(1)
    assert len(set(map(id, judged))) == 2
    assert log.events.value[log.events.kind == 200].tolist() == [7]
    assert {24, 25, 26} & set(log.calls.call.tolist()) == {25}


def test_definitions_of_any_type_outlast_their_segment(tmp_path):
    builders = p.play([[p.all_reduce(10)] * 100])
    names = ParameterNames(1, "model", ("weight", "bias"))
    builders[0].note(names)
    trace, watcher = GrowingTrace(tmp_path, builders), Monitor(tmp_path, Options())
    while trace.grow(30 * p.MS):
        trace.rotate(0)
        watcher.snapshot()
    assert watcher._job.windows().log(0).parameter_names == {1: names}


def test_a_wildcard_among_dropped_calls_does_not_shift_the_matching(tmp_path):
    builders = [p.builder_for(rank, 2) for rank in range(2)]
    for number in range(200):
        size, at_ns = 4 + number % 2, (number + 1) * p.MS
        for builder, op, peer in zip(builders, ("send", "recv"), (1, 0), strict=True):
            peer = ANY if (op, number) == ("recv", 0) else peer
            fields = {"peer": peer, "tag": 0, "dtype": "uint8", "nbytes": size}
            signature = builder.signature(op, group=builder.group("default", (0, 1)), **fields)
            builder.event(Kind.DONE, at_ns + 1, builder.call(signature, at_ns), value=peer == ANY)
    builders[0].event(Kind.HEARTBEAT, 3 * p.SECOND)
    report = follow(GrowingTrace(tmp_path, builders), random.Random(0)).report
    assert report.alarms == colltrace.analyze(tmp_path, **OPTIONS).alarms == []


def test_the_newest_state_of_each_window_stays_with_its_stacks():
    notes = Notes()
    held = [WindowSync(at, group, (WindowLock(0, stack=at),)) for at, group in [(1, 1), (2, 2)]]
    for note in [*held, *(WindowSync(at, 2) for at in range(3, 99))]:
        assert not notes.add(note, to_line(note))
    notes.drop_old(1)
    assert list(map(from_line, notes.lines())) == [held[0], WindowSync(98, 2)]
    assert notes.stacks() - {0} == {1}


@pytest.mark.parametrize("sample", ["even_odd", "mpi_weights", "stuck_rank", "two_models"])
def test_a_real_job_s_trace_gives_the_verdict_of_analyze(sample):
    report = followed(SAMPLES / sample, Options(**OPTIONS))
    assert verdict(report) == verdict(colltrace.analyze(SAMPLES / sample, **OPTIONS))


def test_a_healthy_job_is_judged_once_and_takes_no_more_memory_with_age(tmp_path, monkeypatch):
    judged = []
    monkeypatch.setattr(judging, "judge", lambda *args: judged.append(1) or judge(*args))
    trace = GrowingTrace(tmp_path, p.play([one_step(rank) * 300 for rank in range(4)]))
    watcher, sizes = Monitor(tmp_path, Options()), []
    for _ in range(100):
        trace.grow(10 * p.MS)
        report = watcher.snapshot().report
        sizes.append(sum(one.size for one in watcher._job.tails.values()))
    assert (report.status, len(judged)) == ("ok", 1)
    assert report.calls > 3900
    assert max(sizes[50:]) <= 1.2 * max(sizes[:20])


@pytest.mark.parametrize("fault", ["another operation", "a stuck rank"])
def test_a_large_job_is_first_judged_on_a_sample_and_then_in_parts(tmp_path, monkeypatch, fault):
    for name, value in {"MIN_RANKS": 8, "SAMPLED_RANKS": 4, "MAX_ALIKE": 2}.items():
        monkeypatch.setattr(sampling, name, value)
    for name in ("_MAX_KEPT_LOGS", "_RANKS_WORTH_CORES", "_RANKS_FOR_FORKS"):
        monkeypatch.setattr(following, name, 8)
    programs = [one_step(rank) * 3 for rank in range(16)]
    FAULTS[fault](programs[11], 11)
    trace = GrowingTrace(tmp_path, p.play(programs, ending=20))
    trace.grow(4 * p.MS)
    watcher = Monitor(tmp_path, Options(**OPTIONS), clock=lambda: 0)
    assert watcher.snapshot().report.status == "ok"
    trace.grow(60 * p.SECOND)
    first, second = watcher.snapshot().report, watcher.snapshot().report
    assert p.only_alarm(first).culprits == (11,)
    assert "a sample of the others" in first.unchecked[0]
    assert verdict(second) == verdict(colltrace.analyze(tmp_path, **OPTIONS))


def test_a_large_jobs_snapshot_holds_no_windows(tmp_path, monkeypatch):
    monkeypatch.setattr(sampling, "MIN_RANKS", 1)
    chance = random.Random(0)
    snapshot = follow(GrowingTrace(tmp_path, played("none", chance)), chance)
    assert snapshot.evidence is snapshot.whole
    assert snapshot.evidence.trace.log(0).dropped_calls == 0


def test_each_kept_call_has_its_own_step(tmp_path):
    trace = GrowingTrace(tmp_path, played("none", random.Random(0)))
    watcher = Monitor(tmp_path, Options(), clock=lambda: 0)
    while trace.grow(7 * p.MS):
        watcher.snapshot()
        kept, whole = watcher._job.windows().log(0), watcher._job.whole().log(0)
        assert kept.calls.step.tolist() == whole.calls.step[kept.calls.call].tolist()


def test_a_warning_that_only_windows_show_is_not_told(tmp_path, monkeypatch):
    def find(evidence):
        if not evidence.trace.log(0).complete:
            yield Finding("not_finite", "warning", "", "", precedence=Precedence.DIVERGENCE)

    monkeypatch.setattr(judging, "ANALYZERS", [*judging.ANALYZERS, Analyzer(find)])
    monkeypatch.setattr(schedule, "MAX_ROUTINE_S", 1)
    monkeypatch.setattr(rereading, "MAX_CALLS", 1000)
    trace = GrowingTrace(tmp_path, p.play([[*[p.all_reduce(10)] * 200, p.stuck(30)]] * 2, ending=1))
    watcher, reread = Monitor(tmp_path, Options(), clock=lambda: 0), []
    monkeypatch.setattr(rereading, "judge", lambda *args: reread.append(1) or judge(*args))
    while trace.grow(20 * p.MS):
        assert watcher.snapshot().report.alarms == []
    assert len(reread) == 1


def test_dropped_calls_do_not_count_as_a_pause_that_lengthens_the_limit(tmp_path):
    programs = [[p.barrier(5, group=(0, 1))] + [p.all_reduce(10)] * 200 for _ in range(2)]
    programs[0].append(p.stuck(30))
    programs[1].append(p.all_reduce(10))
    trace = GrowingTrace(tmp_path, p.play(programs, ending=0.15), slowed=1000)  # a call a second
    watcher = Monitor(tmp_path, Options(), clock=lambda: 0)
    while trace.grow(10 * p.SECOND):
        watcher.snapshot()
    assert p.only_alarm(watcher.snapshot().report).kind == "rank_stuck"


def test_a_monitor_that_starts_late_finds_an_old_fault_and_keeps_it(tmp_path, monkeypatch):
    monkeypatch.setattr(following, "MAX_HELD_BYTES", 0)
    chance = random.Random(0)
    trace = GrowingTrace(tmp_path, played("a silent mismatch", chance))
    trace.grow(4 * (STEPS - 8) * p.MS)
    found = follow(trace, chance).report
    assert verdict(found) == verdict(colltrace.analyze(tmp_path, **OPTIONS))
    assert found.alarms[0].kind == "argument_mismatch"


@pytest.mark.parametrize("seed", range(3))
def test_segments_that_are_sealed_between_two_looks_lose_and_repeat_nothing(tmp_path, seed):
    chance = random.Random(seed)
    trace = GrowingTrace(tmp_path, played("another size", chance), shares_sizes=bool(seed))
    watcher = Monitor(tmp_path, Options(**OPTIONS), clock=lambda: 0)
    while trace.grow(chance.randint(1, 12) * p.MS):
        if chance.random() < 0.3:
            seal_segment(trace.rotate(chance.randrange(4)), ended=False)
        else:
            watcher.snapshot()
    assert verdict(watcher.snapshot().report) == verdict(colltrace.analyze(tmp_path, **OPTIONS))


def test_a_healthy_backlog_is_trimmed_as_it_is_read(tmp_path, monkeypatch):
    monkeypatch.setattr(following, "BYTES_IN_A_ROUND", 0)
    monkeypatch.setattr(following, "_MIN_BYTES_IN_A_ROUND", 4096)
    monkeypatch.setattr(following, "MAX_HELD_BYTES", 1 << 16)
    GrowingTrace(tmp_path, p.play([one_step(rank) * 300 for rank in range(4)])).grow(p.SECOND)
    watcher = Monitor(tmp_path, Options())
    assert watcher.snapshot().report.calls > 3900
    assert watcher._job.skipped_calls == 0


def test_a_backlog_of_sealed_segments_comes_a_segment_at_a_time(tmp_path, monkeypatch):
    monkeypatch.setattr(following, "BYTES_IN_A_ROUND", 0)
    monkeypatch.setattr(following, "_MIN_BYTES_IN_A_ROUND", 1024)
    trace = GrowingTrace(tmp_path, played("another size", random.Random(0)))
    while trace.grow(30 * p.MS) and len(list(tmp_path.glob("calls/*"))) < 3:
        seal_segment(trace.rotate(0), ended=False)
    trace.grow(60 * p.SECOND)
    feed = folder.FolderFeed(tmp_path)
    [news] = feed.news({min(feed.roster().processes): Cursor()}, limit=1024)
    assert (news.sealed, news.is_cut) == (True, True)
    report = Monitor(tmp_path, Options(**OPTIONS)).snapshot().report
    assert verdict(report) == verdict(colltrace.analyze(tmp_path, **OPTIONS))


def test_calls_that_share_a_signature_are_compared_by_their_own_sizes(tmp_path):
    programs = [[p.all_reduce(10, 8 + call, mode="managed") for call in range(200)] for _ in "abc"]
    programs[1][90] = p.all_reduce(10, 7, mode="managed")
    paced = [[op for call in calls for op in (call, p.barrier())] for calls in programs]
    builders = p.play([[*ops, p.stuck(40)] for ops in paced], ending=0.1)
    report = follow(GrowingTrace(tmp_path, builders, shares_sizes=True), random.Random(0)).report
    finding = p.only_alarm(report)
    assert (finding.kind, finding.culprits, finding.seq) == ("argument_mismatch", (1,), 180)
    assert "float32[7]" in finding.sides[-1].what


def test_a_slot_is_not_taken_until_it_is_whole(tmp_path):
    trace = GrowingTrace(tmp_path, p.play([[p.barrier()] * 20]))
    trace.grow(5 * p.MS)
    watcher = Monitor(tmp_path, Options())
    calls = watcher.snapshot().report.calls
    path = SegmentPaths(tmp_path, "job-r0", 0).journal
    before = path.read_bytes()
    torn = bytes(8) + journal.event(Kind.CALL, 77, calls, calls + 1, 3)[8:]
    end = -(-len(before.rstrip(b"\0")) // 32) * 32
    path.write_bytes(before[:end] + torn + bytes(64))
    assert watcher.snapshot().report.calls == calls
    trace.grow(5 * p.MS)
    report = watcher.snapshot().report
    assert (report.calls, report.unchecked) == (colltrace.analyze(tmp_path).calls, [])


def test_a_restart_is_followed_without_the_faults_of_the_attempt_before(tmp_path):
    chance = random.Random(0)
    first = GrowingTrace(tmp_path, played("a silent mismatch", chance))
    watcher = Monitor(tmp_path, Options(**OPTIONS), clock=lambda: 0)
    while first.grow(10 * p.MS):
        old = watcher.snapshot().report
    again = p.play([[p.barrier()] * 20] * 4)
    for builder in again:
        builder.process = replace(builder.process, name=f"again-{builder.process.rank}", run="b")
    GrowingTrace(tmp_path, again).grow(5 * p.MS)
    new = watcher.snapshot().report
    assert (old.status, new.status, new.run) == ("fault", "ok", "b")
