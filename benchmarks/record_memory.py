"""A rank's memory over many calls: python benchmarks/record_memory.py [CALLS [python]]

Every call has a new shape, which is the hardest case.
"""

import sys
import tempfile

from recorded_ranks import started
from table import Row, print_rows

_PARTS, _BATCH = 20, 1000


def measure(calls=10_000_000, path="native"):
    with tempfile.TemporaryDirectory() as folder, started(("untraced", path), folder) as ranks:
        ranks["untraced"].ask("new-shape", 1000)
        base, more = ranks["untraced"].ask("resident"), []
        for _ in range(_PARTS):
            for _ in range(calls // _PARTS // _BATCH):
                ranks[path].ask("new-shape", _BATCH)
            more.append(ranks[path].ask("resident") - base)
    measured = f"{more[0]:.1f} MiB at first, {max(more):.1f} at most, {more[-1]:.1f} at the end"
    what = f"Recorder memory over {calls:,} calls of new shapes, {path} path"
    is_flat = more[-1] < more[_PARTS // 2] + 2
    return [Row(what, measured, "untraced", "flat, under 32 MiB", is_flat and max(more) < 32)]


if __name__ == "__main__":
    print_rows(measure(*map(int, sys.argv[1:2]), *sys.argv[2:]))
