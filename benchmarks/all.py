"""Every benchmark, as one table. Name some to run only those."""

import importlib
import sys

from table import print_rows

BENCHMARKS = [
    "record_cost",
    "record_memory",
    "value_checks",
    "mpi_latency",
    "command_start",
    "against_torchfrtrace",
    "analysis_scale",
    "analysis_shapes",
    "profile_memory",
    "time_to_verdict",
    "live_monitor",
    "dashboard_views",
]

if __name__ == "__main__":
    names = sys.argv[1:] or BENCHMARKS
    print_rows(row for name in names for row in importlib.import_module(name).measure())
