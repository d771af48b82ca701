"""A comparison of two runs for the terminal."""

from collections.abc import Iterator
from itertools import groupby

from rich.console import Group, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from colltrace.analyzers.diff.result import ComparedRun, Diff, Difference
from colltrace.analyzers.text import duration, plural
from colltrace.analyzers.wording.changes import signed
from colltrace.analyzers.wording.step_time import measured_steps
from colltrace.report.terminal import Trimmed, line, user_lines

_STATUS_STYLES = {
    "fault": "bold red",
    "slower": "bold red",
    "faster": "bold green",
    "same": "bold green",
    "undecided": "bold blue",
}
_TITLES = {
    "faults": "Faults, which `colltrace analyze` explains",
    "times": "Time a step",
    "calls": "Calls",
    "environment": "Settings, versions and hosts",
}
_MAX_ROWS = 10  # of a section, without --all


def render(diff: Diff, min_slowdown: float, *, everything: bool = False) -> RenderableType:
    """What `diff` prints."""
    status = (f"{diff.status}: ", _STATUS_STYLES[diff.status])
    parts: list[RenderableType] = [Text.assemble(status, (_headline(diff), "bold"))]
    parts += [line(f"  {text}") for text in _noise(diff, min_slowdown)]
    parts.append(Text())
    for section, differences in groupby(diff.differences, lambda one: one.section):
        table = Padding(_table(list(differences), everything), (0, 0, 0, 2), expand=False)
        parts += [Text(f"{_TITLES[section]}:", "bold"), table, Text()]
    parts += [line(_run_in_words("good", diff.good)), line(_run_in_words("bad", diff.bad))]
    parts += map(line, diff.remarks)
    parts += [Text.assemble(("not checked: ", "yellow"), line(gap)) for gap in diff.unchecked]
    return Trimmed(Group(*parts))


def _headline(diff: Diff) -> str:
    """What follows the status."""
    if diff.status == "fault":
        return "the bad run has an error that the good one lacks"
    if diff.status == "undecided":
        rest = "" if diff.differences else ", and nothing else differs"
        return f"the times of these runs cannot be compared{rest}"
    if diff.status != "same":
        return _step_times(diff)
    if diff.differences:
        count = plural(len(diff.differences), "thing differs", "things differ")
        return f"no change in the time of a step beyond noise, though {count}"
    if diff.unchecked:
        return "in what could be compared, the two runs differ in nothing but noise"
    return "the two runs differ in nothing but noise"


def _step_times(diff: Diff) -> str:
    """Such as "a step takes 130 ms, against 17 ms in the good run (7.65x)"."""
    times = diff.good.step_time, diff.bad.step_time
    good, bad = (duration(time.mean_ns) for time in times if time)
    return f"a step takes {bad}, against {good} in the good run ({diff.slowdown:.3g}x)"


def _noise(diff: Diff, min_slowdown: float) -> Iterator[str]:
    """The times that the headline does not give, and why they are the same if far apart."""
    if diff.status not in ("same", "fault") or not diff.slowdown:
        return
    yield _step_times(diff)
    if diff.status == "same" and max(diff.slowdown, 1 / diff.slowdown) >= min_slowdown:
        yield "a busy machine can cause that much; longer runs or a lower --min-delay would tell"


def _table(differences: list[Difference], everything: bool) -> Table:
    """The rows of one section."""
    table = Table.grid(padding=(0, 2))
    table.add_column(justify="right" if differences[0].section == "times" else "left", no_wrap=True)
    table.add_column(overflow="fold")
    shown = differences if everything else differences[:_MAX_ROWS]
    for difference in shown:
        table.add_row(_label(difference), line(difference.summary))
        if difference.details:
            table.add_row("", line("; ".join(difference.details)))
        if difference.section == "calls" or difference.extra.get("sampled"):
            for text in user_lines(difference.stack, 1 if difference.section == "calls" else 2):
                table.add_row("", text)
    if len(shown) < len(differences):
        table.add_row("...", f"{len(differences) - len(shown):,} more, which --all shows")
    return table


def _label(difference: Difference) -> Text:
    """What stands before a difference: its size if it is a time, and else its kind."""
    if difference.section != "times" or difference.change_ns is None:
        return Text(difference.kind, "bold")
    return Text(signed(difference.change_ns), "bold red" if difference.change_ns > 0 else "green")


def _run_in_words(name: str, run: ComparedRun) -> str:
    """Such as "good: monday, run 4711, 8 ranks, 98 steps"."""
    parts = [run.path, f"run {run.run}", plural(run.world_size, "rank")]
    if run.step_time:
        parts.append(measured_steps(run.step_time))
    return f"{name}: {', '.join(parts)}"
