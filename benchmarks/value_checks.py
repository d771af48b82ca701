"""What COLLTRACE_VALUES=1 adds to a recorded DDP step, on the CPU."""

import tempfile
from pathlib import Path
from statistics import mean, median

from record_cost import batch_rows, percent
from recorded_ranks import started, take_turns
from table import Row, print_rows

_LIMIT = 0.03
_LAUNCHES = 4
_EARLY_STEPS, _PERIOD = 64, 16  # all early steps are compared in full, and then one in a period
_PERIODS = 4


def launch(folder, path):
    """The step of one launch, and the shares that the checks add in early steps and in later ones.

    Only a mean sees the later steps that cost more, so one is taken over each period.
    """
    checked = f"{path} with values"
    with started((path, checked), folder, "--ddp", ranks=2) as jobs:
        rows = batch_rows(jobs[path])
        for job in jobs.values():
            job.ask("new_model")
        figures = take_turns(jobs, _EARLY_STEPS + _PERIODS * _PERIOD, "steps", rows, warm_up=0)
    more = [a - b for a, b in zip(figures[checked], figures[path], strict=True)]
    periods = [more[at : at + _PERIOD] for at in range(_EARLY_STEPS, len(more), _PERIOD)]
    step = median(figures[path])
    return step, median(more[:_EARLY_STEPS]) / step, median(map(mean, periods)) / step


def rows_of(folder, path, launches=_LAUNCHES):
    results = [launch(folder / str(number), path) for number in range(launches)]
    steps, early, later = zip(*results, strict=True)
    yield Row(
        f"Value checks in a DDP step with 8 buckets on 2 ranks, {path} path",
        percent(later),
        f"recorded without them: {median(steps) * 1e3:.1f} ms",
        f"under {_LIMIT:.0%} more",
        mean(later) < _LIMIT,
    )
    yield Row(f"The same in the first {_EARLY_STEPS} steps, all compared in full", percent(early))


def measure():
    with tempfile.TemporaryDirectory() as name:
        return [row for path in ("native", "python") for row in rows_of(Path(name, path), path)]


if __name__ == "__main__":
    print_rows(measure())
