"""A rank's memory over many calls: python benchmarks/record_memory.py [CALLS [python]]"""

import sys
import tempfile

from recorded_ranks import started
from table import Row, print_rows

_PARTS = 20


def measure(calls=10_000_000, path="native"):
    with tempfile.TemporaryDirectory() as folder, started(("untraced", path), folder) as ranks:
        ranks["untraced"].ask("calls", 1000)
        base, more = ranks["untraced"].ask("resident"), []
        for _ in range(_PARTS):
            ranks[path].ask("calls", calls // _PARTS)
            more.append(ranks[path].ask("resident") - base)
    measured = f"{more[0]:.1f} MiB at first, {max(more):.1f} at most, {more[-1]:.1f} at the end"
    what = f"Recorder memory over {calls:,} calls, {path} path"
    is_flat = more[-1] < more[_PARTS // 2] + 2
    return [Row(what, measured, "untraced", "flat, under 32 MiB", is_flat and max(more) < 32)]


if __name__ == "__main__":
    print_rows(measure(*map(int, sys.argv[1:2]), *sys.argv[2:]))
