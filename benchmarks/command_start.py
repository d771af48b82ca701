"""How soon the command line answers."""

import statistics

from commands import COLLTRACE, ROOT, cost_of
from table import Row, print_rows


def measure() -> list[Row]:
    cases = [
        ("`colltrace --help`", ["--help"], 0.3),
        ("`colltrace analyze` of a sample", ["analyze", ROOT / "sample_traces/two_models"], 1.0),
    ]
    rows = []
    for what, arguments, target in cases:
        seconds = statistics.median(cost_of(COLLTRACE, *arguments).wall_s for _ in range(9))
        rows.append(Row(what, f"{seconds:.2f} s", "", f"{target:g} s", seconds <= target))
    return rows


if __name__ == "__main__":
    print_rows(measure())
