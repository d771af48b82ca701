"""One monitor on a large simulated job: what each minute costs, and how soon a fault is named.

The job's journals are real files, which grow between looks by as much as the job would have written
meanwhile. Only the monitor's work and its pauses count as time, and the pauses are skipped.
"""

import argparse
import gc
import os
import resource
import tempfile
import time
from collections import Counter
from pathlib import Path

from table import Row, print_rows

from colltrace.analyzers.options import Options
from colltrace.format import journal
from colltrace.format.journal import Kind
from colltrace.format.lines import to_line
from colltrace.format.paths import SegmentPaths, claim_path
from colltrace.format.records import Frame, Group, Process, Signature, Stack
from colltrace.live.monitor import Monitor

SECOND = 1_000_000_000
RANKS_PER_HOST = 8
TENSOR, DATA, WORLD, ODD_CALL = 1, 2, 3, 4  # the refs of groups, stacks and signatures alike
STEP = [TENSOR] * 6 + [DATA] * 3 + [WORLD]
HEARTBEAT_NS = 460_000_000
ZEROS_AHEAD = 1 << 16
GIVE_UP_S = 120


def definitions(rank: int, ranks: int, started_wall_ns: int) -> bytes:
    """The start of a rank's journal."""
    first = rank - rank % RANKS_PER_HOST
    process = Process(
        *(f"job-r{rank}", "torch", "job", "job", started_wall_ns, 0, rank, ranks),
        host=f"n{rank // RANKS_PER_HOST}",
        pid=1000 + rank,
        clock=f"boot{first}",
        meeting="job",
    )
    records = [
        process,
        Group(TENSOR, f"tensor{first}", ((first, first + RANKS_PER_HOST, 1),)),
        Group(DATA, f"data{rank - first}", ((rank - first, ranks, RANKS_PER_HOST),)),
        Group(WORLD, "default", ((0, ranks, 1),)),
    ]
    for ref in (TENSOR, DATA, WORLD, ODD_CALL):
        op = "broadcast" if ref == ODD_CALL else "all_reduce"
        records.append(Stack(ref, (Frame("train.py", 10 * ref, "main"),)))
        records.append(Signature(ref, op, min(ref, WORLD), ref, dtype="float32", nbytes=1024))
    return journal.header() + b"".join(journal.text(to_line(record)) for record in records)


class SimulatedJob:
    """Ranks in a data x tensor mesh. At `fault_s`, one makes another call and all hang."""

    def __init__(self, folder: Path, ranks: int, rate: int, fault_s: float) -> None:
        self.odd_rank = ranks * 2 // 3
        self.hung_ns: int | None = None
        self._period_ns, self._fault_ns = SECOND // rate, fault_s * SECOND
        self._calls, self._seqs, self._written, self._heard_ns = 0, Counter(), 0, 0
        self._files, self._room = [], 0
        started_wall_ns = time.time_ns() + 3600 * SECOND  # so that no rank ever counts as silent
        for rank in range(ranks):
            paths = SegmentPaths(folder, f"job-r{rank}", 0)
            head = definitions(rank, ranks, started_wall_ns)
            for path, content in ((paths.journal, head), (claim_path(folder, paths.name), b"")):
                path.parent.mkdir(exist_ok=True)
                path.write_bytes(content)
            self._files.append((str(paths.journal), len(head)))

    def grow_until(self, now_s: float) -> None:
        """Write what is new. What was read before becomes a hole, to spare the disk."""
        usual, odd = self._slots_until(int(now_s * SECOND))
        is_full = self._written + len(usual) + ZEROS_AHEAD > self._room
        if is_full:
            self._room = self._written + len(usual) + 2 * ZEROS_AHEAD
        for rank, (path, head) in enumerate(self._files):
            file = os.open(path, os.O_WRONLY)
            if is_full:
                os.ftruncate(file, head)
                os.ftruncate(file, head + self._room)
            os.pwrite(file, odd if rank == self.odd_rank else usual, head + self._written)
            os.close(file)
        self._written += len(usual)

    def _slots_until(self, now_ns: int) -> tuple[bytes, bytes]:
        """The new slots of a usual rank, and of the odd one."""
        usual = odd = b""
        while self.hung_ns is None and (at := (self._calls + 1) * self._period_ns) < now_ns:
            step, place = divmod(self._calls, len(STEP))
            ref, index = STEP[place], self._calls
            self._calls, self._heard_ns = index + 1, at
            self._seqs[ref] += 1
            if not place:
                usual += journal.event(Kind.STEP, at - 1, value=step)
            odd = usual + journal.event(Kind.CALL, at, index, self._seqs[ref], ODD_CALL)
            usual += journal.event(Kind.CALL, at, index, self._seqs[ref], ref)
            if ref == WORLD and at >= self._fault_ns:
                self.hung_ns = at
            else:
                odd = usual = usual + journal.event(Kind.DONE, at + self._period_ns // 10, index)
        while self.hung_ns and self._heard_ns + HEARTBEAT_NS < now_ns:
            self._heard_ns += HEARTBEAT_NS
            beat = journal.event(Kind.HEARTBEAT, self._heard_ns)
            usual, odd = usual + beat, odd + beat
        return usual, odd


def cpu_s() -> float:
    return sum(os.times()[:4])


class Clock:
    """The job's time, which passes while the monitor works or pauses."""

    def __init__(self, timer) -> None:
        self._timer, self._now_s, self._started_s = timer, 0.0, None

    def __call__(self) -> float:
        if self._started_s is None:
            return self._now_s
        return self._now_s + self._timer() - self._started_s

    def look(self, monitor: Monitor):
        self._started_s = self._timer()
        report = monitor.snapshot().report
        self._now_s, self._started_s = self(), None
        return report

    def skip(self, seconds: float) -> None:
        self._now_s += seconds


def measure(ranks=16_384, rate=20, minutes=10.0, timer=time.perf_counter) -> list[Row]:
    gc.set_threshold(100_000)  # as the command line does
    with tempfile.TemporaryDirectory() as folder:
        job, clock = SimulatedJob(Path(folder), ranks, rate, minutes * 60), Clock(timer)
        monitor = Monitor(Path(folder), Options(), clock=clock)
        costs, calls, longest_s, seen = Counter(), Counter(), 0.0, None
        clock.skip(1)
        while True:
            began_s = clock()
            job.grow_until(began_s)
            before_s = cpu_s()
            report = clock.look(monitor)
            if report.alarms or clock() > minutes * 60 + GIVE_UP_S:
                break
            if seen is None:
                start_s = clock() - began_s
            elif job.hung_ns is None:
                costs[began_s // 60] += cpu_s() - before_s
                calls[began_s // 60] += report.calls - seen
                longest_s = max(longest_s, clock() - began_s)
            seen = report.calls
            clock.skip(monitor.pause_s)
    found = [finding.culprits for finding in report.alarms]
    if found != [(job.odd_rank,)] or report.unchecked[1:]:
        raise SystemExit(f"not the verdict: {found}, {report.unchecked}")
    first, last = (costs[n] / calls[n] * ranks * rate * 60 for n in (min(costs), max(costs)))
    delay_s = clock() - job.hung_ns / SECOND
    peak_mib = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    what = f"`watch`, {ranks:,} ranks x {rate} calls a second"
    cost = f"{last:.1f} CPU s in minute {max(costs) + 1:.0f}; the longest look {longest_s:.1f} s"
    beside = f"{first:.1f} CPU s in the first, after {start_s:.1f} s to start"
    is_flat = last < 60 and last <= 1.25 * first
    return [
        Row(f"{what}: work", cost, beside, "keeps up, and is flat", is_flat),
        Row(f"{what}: memory", f"{peak_mib:.0f} MiB", "", "under 1 GiB", peak_mib < 1024),
        Row(f"{what}: from a fault to its rank", f"{delay_s:.1f} s", "", "15 s", delay_s <= 15),
    ]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ranks", type=int, default=16_384, help="a multiple of 8")
    parser.add_argument("--rate", type=int, default=20, help="calls a second, on each rank")
    parser.add_argument("--minutes", type=float, default=10, help="until the fault")
    parser.add_argument("--cpu", action="store_true", help="count CPU time: for a busy machine")
    given = parser.parse_args()
    timer = cpu_s if given.cpu else time.perf_counter
    print_rows(measure(given.ranks, given.rate, given.minutes, timer))
