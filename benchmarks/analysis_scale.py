"""`colltrace analyze` on large simulated jobs, beside only reading their files."""

import json
import statistics
import subprocess
import sys
import tempfile

from commands import COLLTRACE, ROOT, Cost, cost_of
from table import Row, print_rows

SIZES = [(1024, 2000), (1024, 20_000), (16_384, 2000)]
SLOW_RANK, ODD_RANK = 777, 424
WRITE = f"""
import pathlib, sys
sys.path.insert(0, {str(ROOT / "tests")!r})
from support.mesh import Job, Slow, simulate
ranks, calls = map(int, sys.argv[2:])
job = Job.sized(ranks, calls, slow=(Slow([{SLOW_RANK}], 2.0),), odd_rank={ODD_RANK})
simulate(job).write(pathlib.Path(sys.argv[1]))
"""
READ = """
import pathlib, sys, pyarrow.parquet as pq
for path in pathlib.Path(sys.argv[1]).glob("*/*.parquet"):
    pq.ParquetFile(path).read(use_threads=False)
"""


def analysis_and_reading(ranks: int, calls: int) -> tuple[Cost, float]:
    """Medians of three interleaved runs: single runs of one job differ by half."""
    with tempfile.TemporaryDirectory() as folder:
        # In a process of its own, or its peak memory would count for those forked after it.
        subprocess.run([sys.executable, "-c", WRITE, folder, str(ranks), str(calls)], check=True)
        runs = [
            (
                cost_of(COLLTRACE, "analyze", folder, "--json", status=1),
                cost_of(sys.executable, "-c", READ, folder),
            )
            for _ in range(3)
        ]
    analysis = sorted((run[0] for run in runs), key=lambda cost: cost.cpu_s)[len(runs) // 2]
    found = [finding["culprits"] for finding in json.loads(analysis.output)["findings"]]
    if found[:2] != [[ODD_RANK], [SLOW_RANK]]:
        raise SystemExit(f"{ranks} x {calls}: the wrong ranks were named: {found}")
    return analysis, statistics.median(run[1].cpu_s for run in runs)


def measure() -> list[Row]:
    rows, per_call = [], []
    for ranks, calls in SIZES:
        cost, reading_s = analysis_and_reading(ranks, calls)
        ratio = cost.cpu_s / reading_s
        per_call.append(cost.cpu_s / (ranks * calls))
        measured = (
            f"{cost.cpu_s:.1f} CPU s ({ratio:.1f}x), {cost.wall_s:.1f} s, {cost.peak_mib:.0f} MiB"
        )
        rows.append(
            Row(
                f"`analyze`, {ranks:,} ranks x {calls:,} calls, one fault and one straggler",
                measured,
                f"only reading: {reading_s:.1f} CPU s",
                "at most 5x, under 1 GiB",
                ratio <= 5 and cost.peak_mib < 1024,
            )
        )
    growth = [cost / per_call[0] for cost in per_call[1:]]
    told = f"{growth[0]:.2f}x with 10x the calls, {growth[1]:.2f}x with 16x the ranks"
    return [
        *rows,
        Row("`analyze`, CPU per call", told, "the first size", "linear", max(growth) < 1.25),
    ]


if __name__ == "__main__":
    print_rows(measure())
