"""Imported calls whose ranks start and end a few calls apart, as a profiler's windows do."""

import itertools

import pytest

import colltrace
from support import programs as p

LENGTH = 24
PROGRAMS = {
    "one call": lambda n: ("all_reduce", 64),
    "a loop": lambda n: [("all_reduce", 64), ("all_reduce", 8), ("broadcast", 8)][n % 3],
    "runs": lambda n: ("all_gather", 64) if n % 4 == 3 else ("all_reduce", 64),
    "no repeats": lambda n: ("all_reduce", 4 * n + 4),
}
WHOLE = range(LENGTH)
WINDOWS = {
    "starts late": range(1, LENGTH),
    "ends early": range(LENGTH - 1),
    "both": range(1, LENGTH - 1),
    "shifted": range(1, LENGTH + 1),
    "starts early": range(-1, LENGTH),
    "three apart": range(3, LENGTH - 2),
}
# Each rank's clock at time 0 of the job, and whether the ranks are on separate hosts.
CLOCKS = {"one host": (0, False), "several hosts": (3_777 * p.MS, True)}
CASES = list(itertools.product(PROGRAMS, WINDOWS, CLOCKS))


def write(folder, windows, call_of, clocks="one host", unfinished=None):
    """`call_of(rank, n)` gives a rank's call number n as (op, nbytes), or None to skip it."""
    skew_ns, apart = CLOCKS[clocks]
    hosts = {rank: f"n{rank * apart}" for rank in range(len(windows))}
    with colltrace.TraceWriter(folder, len(windows), hosts=hosts) as writer:
        for rank, window in enumerate(windows):
            for n in window:
                if call := call_of(rank, n):
                    issued_ns = (n + 1) * p.MS + rank * skew_ns
                    done_ns = None if n == unfinished else issued_ns + p.MS // 4
                    times = {"issued_ns": issued_ns, "done_ns": done_ns}
                    writer.add_call(rank, call[0], nbytes=call[1], dtype="float32", **times)
    return colltrace.analyze(folder)


@pytest.mark.parametrize(("program", "window", "clocks"), CASES)
def test_healthy_windows_raise_no_alarm(tmp_path, program, window, clocks):
    windows = [WHOLE, WINDOWS[window], WHOLE]
    report = write(tmp_path, windows, lambda _, n: PROGRAMS[program](n), clocks)
    assert report.alarms == []
    assert report.calls == sum(map(len, windows))


@pytest.mark.parametrize("culprit", [1, 2])
@pytest.mark.parametrize(("program", "window", "clocks"), CASES[::5])
def test_a_mismatch_within_the_windows_is_found(tmp_path, program, window, clocks, culprit):
    def call_of(rank, n):
        op, nbytes = PROGRAMS[program](n)
        return op, nbytes + 1000 * ((rank, n) == (culprit, 12))

    finding = p.only_alarm(write(tmp_path, [WHOLE, WINDOWS[window], WHOLE], call_of, clocks))
    assert (finding.kind, finding.culprits) == ("argument_mismatch", (culprit,))


@pytest.mark.parametrize("skipped", [2, 12])
@pytest.mark.parametrize("window", [WHOLE, WINDOWS["starts late"]])
def test_a_call_that_is_skipped_within_a_window_is_found(tmp_path, window, skipped):
    def call_of(rank, n):
        return None if (rank, n) == (1, skipped) else PROGRAMS["no repeats"](n)

    assert p.only_alarm(write(tmp_path, [WHOLE, window, WHOLE], call_of)).culprits == (1,)


@pytest.mark.parametrize("length", [2, LENGTH])
def test_calls_in_opposite_order_are_not_taken_for_shifted_windows(tmp_path, length):
    def call_of(rank, n):
        return ("all_reduce", "all_gather")[(n + rank) % 2], 64

    report = write(tmp_path, [range(length)] * 2, call_of)
    assert p.only_alarm(report).kind == "order_mismatch"


@pytest.mark.parametrize("start", [0, 1])
def test_a_rank_that_left_the_others_in_a_call_is_still_blamed(tmp_path, start):
    windows = [WHOLE, range(start, LENGTH - 1), WHOLE]
    report = write(tmp_path, windows, lambda _, n: PROGRAMS["a loop"](n), unfinished=LENGTH - 1)
    finding = p.only_alarm(report)
    assert (finding.kind, finding.culprits) == ("missing_call", (1,))


def test_calls_are_numbered_alike_and_the_report_says_what_it_left_out(tmp_path):
    report = write(tmp_path, [WHOLE, WINDOWS["both"]], lambda _, n: PROGRAMS["one call"](n))
    calls = colltrace.load(tmp_path).calls()
    assert list(calls[calls["rank"] == 1].seq) == list(WINDOWS["both"])
    assert [line.partition(":")[0] for line in report.unchecked] == ["rank 1", "rank 1"]


def write_messages(folder, windows, odd=None, peer=0):
    with colltrace.TraceWriter(folder, 2) as writer:
        for rank, op in enumerate(("send", "recv")):
            for n in windows[rank]:
                nbytes = 8 << n % 3 if (rank, n) != (0, odd) else 4096
                times = {"issued_ns": (n + 1) * p.MS, "done_ns": (n + 1) * p.MS + 1000}
                writer.add_call(rank, op, peer=(1, peer)[rank], nbytes=nbytes, tag=0, **times)
    return colltrace.analyze(folder)


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("window", WINDOWS)
def test_windows_of_messages(tmp_path, window, order):
    windows = [WHOLE, WINDOWS[window]][::order]
    assert write_messages(tmp_path / "healthy", windows).alarms == []
    finding = p.only_alarm(write_messages(tmp_path / "faulty", windows, odd=12))
    assert finding.kind == "argument_mismatch"


@pytest.mark.parametrize("window", ["starts late", "ends early"])
def test_windows_of_receives_from_any_rank(tmp_path, window):
    assert write_messages(tmp_path, [WHOLE, WINDOWS[window]], peer=-1).alarms == []
