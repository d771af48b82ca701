"""How soon the command line answers."""

import statistics

from commands import COLLTRACE, ROOT, cost_of
from table import Row, print_rows


def measure() -> list[Row]:
    sample = ROOT / "sample_traces/two_models"
    cases = [
        ("`colltrace --help`", ["--help"], 0, 0.3),
        ("`colltrace analyze` of a sample", ["analyze", sample], 1, 1.0),
    ]
    rows = []
    for what, arguments, status, target in cases:
        runs = [cost_of(COLLTRACE, *arguments, status=status) for _ in range(9)]
        seconds = statistics.median(run.wall_s for run in runs)
        rows.append(Row(what, f"{seconds:.2f} s", "", f"{target:g} s", seconds <= target))
    return rows


if __name__ == "__main__":
    print_rows(measure())
