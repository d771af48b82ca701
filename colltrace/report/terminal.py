"""A report for the terminal. All text goes in as `Text`, so none of it is read as markup."""

import os
import sys
from collections.abc import Iterator
from dataclasses import dataclass, replace

from rich.console import Console, ConsoleOptions, Group, RenderableType, RenderResult
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from colltrace.analyzers.finding import Finding, Report, Side
from colltrace.analyzers.rank_names import RankNamer
from colltrace.analyzers.text import plural, verb
from colltrace.format.columns import location, user_frames
from colltrace.format.records import Frame
from colltrace.report.text import plain

_COLOURS = {"error": "bold red", "warning": "bold yellow", "note": "bold blue"}
_PIPE_WIDTH = 120
_MAX_FINDINGS = 5
_MAX_SIDES = 6
_MAX_FRAMES = 3


def console(*, stderr: bool = False) -> Console:
    """A log file gets lines wide enough to search."""
    stream = sys.stderr if stderr else sys.stdout
    width = None if stream.isatty() or "COLUMNS" in os.environ else _PIPE_WIDTH
    return Console(stderr=stderr, width=width, highlight=False)


def render(report: Report, names: RankNamer, *, everything: bool = False) -> RenderableType:
    findings = report.findings if everything else report.findings[:_MAX_FINDINGS]
    parts: list[RenderableType] = []
    if not report.alarms:
        parts += [_all_clear(report), Text()]
    for finding in findings:
        parts += [*_finding(finding, names, everything), Text()]
    if everything and report.consequences:
        parts += [Text("What follows from the above:", "bold"), Text()]
        for finding in report.consequences:  # their hints would lead away from the cause
            parts += [*_finding(replace(finding, hint=""), names, everything), Text()]
    footer = _footer(report, len(report.findings) - len(findings), everything)
    return Trimmed(Group(*parts, *footer))


@dataclass(frozen=True)
class Trimmed:
    """Without the spaces that pad lines out, which would follow them into logs and reports."""

    content: RenderableType

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        for segments in console.render_lines(self.content, options, pad=False):
            text = Text.assemble(*((part.text, part.style or "") for part in segments))
            text.rstrip()
            yield text


def line(text: str, style: str = "") -> Text:
    return Text(plain(text), style)


def _all_clear(report: Report) -> Text:
    if any(finding.kind == "rank_late" for finding in report.findings):
        return Text.assemble(
            ("undecided: ", "bold blue"), ("ranks wait, but no fault is proven", "bold")
        )
    so_far = " so far" if report.running else ""
    scope = " in what could be checked" if report.unchecked else ""
    return Text.assemble(("ok: ", "bold green"), (f"no fault found{scope}{so_far}", "bold"))


def _finding(finding: Finding, names: RankNamer, everything: bool) -> Iterator[RenderableType]:
    yield Text.assemble(
        (f"{finding.severity}: ", _COLOURS[finding.severity]),
        line(finding.summary, "bold"),
        line(f"   [{finding.kind}]", "dim"),
    )
    body: list[RenderableType] = [line(detail) for detail in finding.details]
    if finding.sides:
        body += [*[Text()][: len(body)], _sides(finding, names, everything), Text()]
    if finding.blocked:
        wait = verb(finding.blocked, "waits", "wait")
        body.append(line(f"{names.label(finding.blocked)} {wait} as a result"))
    if finding.hint:
        body.append(Text.assemble(("hint: ", "bold cyan"), line(finding.hint)))
    yield Padding(Group(*body), (0, 0, 0, 2), expand=False)


def _sides(finding: Finding, names: RankNamer, everything: bool) -> Table:
    table = Table.grid(padding=(0, 2))
    table.add_column(max_width=40)
    table.add_column(overflow="fold")
    culprits = set(finding.culprits)
    sides = finding.sides if everything else _most_telling(finding.sides, culprits)
    for side, after in zip(sides, (*sides[1:], None), strict=True):
        style = "bold red" if culprits.issuperset(side.ranks) else "bold"
        table.add_row(line(names.label(side.ranks), style), line(side.what))
        frames = _shown(side.stack, everything)
        if after is None or _shown(after.stack, everything) != frames:  # else the next shows it
            for text, source in frames:
                table.add_row("", Text.assemble(line(text, "cyan"), "   ", line(source, "dim")))
    if len(sides) < len(finding.sides):
        table.add_row("...", plural(len(finding.sides) - len(sides), "more side"))
    return table


def _most_telling(sides: tuple[Side, ...], culprits: set[int]) -> tuple[Side, ...]:
    ranked = sorted(sides, key=lambda side: (culprits.isdisjoint(side.ranks), -len(side.ranks)))
    kept = {*ranked[: _MAX_SIDES - 1], max(sides, key=lambda side: len(side.ranks))}
    return sides if len(sides) <= _MAX_SIDES else tuple(side for side in sides if side in kept)


def _shown(stack: tuple[Frame, ...], everything: bool) -> list[tuple[str, str]]:
    frames = stack if everything else user_frames(stack)[:_MAX_FRAMES]
    return [(location(frame), frame.source or _function(frame)) for frame in frames]


def _function(frame: Frame) -> str:
    return f"in {frame.function}" if frame.file and frame.function else ""


def _footer(report: Report, unshown: int, everything: bool) -> Iterator[Text]:
    checked = f"{plural(report.world_size, 'rank')}, {plural(report.calls, 'call')} checked"
    if not report.alarms and not report.unchecked:
        checked += " for order, arguments, waits, requests, settings and stragglers"
    hidden = [plural(unshown, "more finding")] if unshown else []
    if report.consequences and not everything:
        hidden.append(plural(len(report.consequences), "consequence"))
    parts = [checked]
    parts += [f"--all shows {' and '.join(hidden)}"] if hidden else []
    parts += [f"{report.silenced:,} silenced"] if report.silenced else []
    parts += ["the job is still running"] if report.running else []
    yield line("; ".join(parts) + ".")
    for gap in report.unchecked:
        yield Text.assemble(("not checked: ", "yellow"), line(gap))
    if len(report.runs) > 1:
        which = "the newest" if report.run == report.runs[-1] else "one"
        others = ", ".join([name for name in report.runs if name != report.run][-_MAX_FINDINGS:])
        yield line(
            f"This is {report.run}, {which} of {len(report.runs)} runs here. "
            f"--run takes another: {others}"
        )
