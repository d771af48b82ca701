"""One monitor on a large job: what each minute costs, and how soon faults are named.

The monitor is `colltrace watch --json`, in a process of its own and in real time. Only the ranks
are simulated: this process writes their journals twice a second. The job's last minute is compared
with the first after the monitor has caught up. Between them one rank is stuck until it has been
named, and at the end it makes a wrong call.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path

import psutil
from growing_job import SECOND, GrowingJob
from table import Row, print_rows

TICK_S = 0.5
STALL_LIMIT_S = 10
CAUGHT_UP_S = 8  # a look's own time, and a pause
GIVE_UP_S = 300
TARGET_S = 15
LEFT_TO_ANALYZE = "`colltrace analyze`"  # in the lines of `unchecked` that stay
FLAT = 1.2  # minutes differ by this much on a quiet machine


def _alarms(report: dict) -> list[tuple[str, list[int]]]:
    """The kinds and culprits of a report's errors and warnings."""
    found = report["findings"]
    return [(one["kind"], one["culprits"]) for one in found if one["severity"] != "note"]


class Watched:
    """A job that grows in real time, and what its monitor prints and costs."""

    def __init__(self, job: GrowingJob, monitor: psutil.Popen, output, calls_per_s: int) -> None:
        self.job, self._monitor, self._output = job, monitor, output
        self._calls_per_s, self._unread = calls_per_s, ""
        self.reports: list[dict] = []
        self.peak_bytes = 0

    def job_s(self, date_s: float | None = None) -> float:
        """The job's time at a date, or now."""
        return (date_s or time.time()) - self.job.started_wall_ns / SECOND

    def cpu_s(self) -> float:
        """What the monitor and its ended workers have taken so far."""
        return sum(self._monitor.cpu_times()[:4])

    def run_until(self, what: str, is_there: Callable[[], object], limit_s=GIVE_UP_S) -> None:
        deadline_s = self.job_s() + limit_s
        while not is_there():
            if self.job_s() > deadline_s or self._monitor.poll() is not None:
                raise SystemExit(f"waited in vain for {what}: {str(self.reports[-1:])[:2000]}")
            time.sleep(TICK_S - self.job_s() % TICK_S)
            self.job.grow_until(int(self.job_s() * SECOND))
            self._observe()

    def lag_s(self, report: dict) -> float:
        """How far behind the job a report was, if the job has not hung since."""
        hung_s = self.job_s() - self.job.program.calls / self.job.rate
        return self.job_s(report["time"]) - hung_s - report["calls"] / self._calls_per_s

    def has_caught_up(self) -> bool:
        """Whether the last report is of a healthy job, and recent."""
        last = self.reports[-1]
        return not _alarms(last) and self.lag_s(last) < CAUGHT_UP_S

    def run_healthy(self, seconds: float) -> tuple[float, float]:
        """Gives the monitor's CPU seconds a minute, and the most that its reports were behind."""
        began_s, cpu_s, first = self.job_s(), self.cpu_s(), len(self.reports)
        self.run_until("time", lambda: self.job_s() > began_s + seconds, seconds + 1)
        lags = [0.0]
        for report in self.reports[first:]:
            if report["status"] != "ok":
                raise SystemExit(f"a false alarm: {str(report)[:2000]}")
            lags.append(self.lag_s(report))
        return (self.cpu_s() - cpu_s) * 60 / (self.job_s() - began_s), max(lags)

    def run_fault(self, fault: str, kind: str, decidable_s: float = 0) -> tuple[float, float]:
        """Gives the seconds until the odd rank is named, and until all ranks have been judged."""
        program = self.job.program
        program.fault = fault
        self.run_until("the hang", lambda: program.hung_ns)
        since_s, first = program.hung_ns / SECOND + decidable_s, len(self.reports)
        self.run_until(f"the verdict on all ranks ({fault})", self.has_whole_verdict)
        told = [report for report in self.reports[first:] if _alarms(report)]
        for report in told:
            if _alarms(report) != [(kind, [self.job.odd_rank])]:
                raise SystemExit(f"the wrong verdict ({fault}): {str(report)[:2000]}")
        return self.job_s(told[0]["time"]) - since_s, self.job_s(told[-1]["time"]) - since_s

    def has_whole_verdict(self) -> bool:
        """Whether the last report has an alarm, and promises no closer look."""
        report = self.reports[-1]
        gaps = [line for line in report["unchecked"] if LEFT_TO_ANALYZE not in line]
        return bool(_alarms(report)) and not gaps

    def _observe(self) -> None:
        *lines, self._unread = (self._unread + self._output.read()).split("\n")
        self.reports += map(json.loads, lines)
        held = self._monitor.memory_info().rss
        for worker in self._monitor.children():
            with suppress(psutil.NoSuchProcess):
                held += worker.memory_full_info().uss
        self.peak_bytes = max(self.peak_bytes, held)


def _rows(watched: Watched, minutes: float, what: str) -> list[Row]:
    watched.run_until("the first report", lambda: watched.reports)
    start_s = watched.job_s()
    watched.run_until("a recent report", watched.has_caught_up)
    span_s = 60 * min(1, minutes / 2)
    spans = [watched.run_healthy(span_s)]
    stuck_s, all_stuck_s = watched.run_fault("stuck", "rank_stuck", STALL_LIMIT_S)
    watched.job.program.release(int(watched.job_s() * SECOND))
    watched.run_until("the all-clear", watched.has_caught_up)
    if (between_s := 60 * minutes - span_s - watched.job_s()) > 0:
        spans.append(watched.run_healthy(between_s))
    spans.append(watched.run_healthy(span_s))
    (first, _), (last, _), lag_s = spans[0], spans[-1], max(lag for _, lag in spans)
    last_minute = round(watched.job_s() / 60)
    desync_s, all_desync_s = watched.run_fault("desync", "order_mismatch")
    peak_mib = watched.peak_bytes / (1 << 20)
    return [
        Row(
            f"{what}: work",
            f"{last:.1f} CPU s in minute {last_minute}",
            f"{first:.1f} in the first",
            "the same",
            last <= FLAT * first,
        ),
        Row(
            f"{what}: behind the job",
            f"at most {lag_s:.1f} s",
            f"the first report after {start_s:.0f} s",
            "keeps up",
            lag_s < TARGET_S,
        ),
        Row(f"{what}: memory", f"{peak_mib:.0f} MiB", "with workers", "1 GiB", peak_mib < 1024),
        Row(
            f"{what}: from a wrong call to its rank",
            f"{desync_s:.1f} s",
            f"all ranks judged after {all_desync_s:.1f} s",
            f"{TARGET_S} s",
            desync_s <= TARGET_S,
        ),
        Row(
            f"{what}: from `--stall-limit` to a stuck rank",
            f"{stuck_s:.1f} s",
            f"all ranks judged after {all_stuck_s:.1f} s",
            f"{TARGET_S} s",
            stuck_s <= TARGET_S,
        ),
    ]


def measure(ranks=16_384, rate=20, minutes=10.0) -> list[Row]:
    with tempfile.TemporaryDirectory() as folder:
        trace, lines = Path(folder, "trace"), Path(folder, "reports")
        command = [sys.executable, "-m", "colltrace", "watch", trace, "--json"]
        command += ["--stall-limit", str(STALL_LIMIT_S)]
        with (
            closing(GrowingJob(trace, ranks, rate)) as job,
            open(lines, "w") as written,
            open(lines) as output,
            psutil.Popen(command, stdin=subprocess.DEVNULL, stdout=written) as monitor,
        ):
            try:
                what = f"`watch`, {ranks:,} ranks x {rate} calls a second"
                return _rows(Watched(job, monitor, output, ranks * rate), minutes, what)
            finally:
                with suppress(psutil.NoSuchProcess):
                    for process in [*monitor.children(), monitor]:
                        process.kill()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ranks", type=int, default=16_384, help="a multiple of 8")
    parser.add_argument("--rate", type=int, default=20, help="calls a second, on each rank")
    parser.add_argument("--minutes", type=float, default=10, help="until the wrong call")
    given = parser.parse_args()
    print_rows(measure(given.ranks, given.rate, given.minutes))
