"""A report for the terminal. All text goes in as `Text`, so none of it is read as markup."""

import os
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from rich.console import Console, ConsoleOptions, Group, RenderableType, RenderResult
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from colltrace.analyzers.finding import Finding, Report, Side
from colltrace.analyzers.queries.findings import main_sides
from colltrace.analyzers.queries.stacks import Frames, ShownFrame, shown_frames
from colltrace.analyzers.rank_names import RankNamer
from colltrace.analyzers.text import plural, verb
from colltrace.analyzers.wording.step_time import step_time_in_words
from colltrace.format.columns import location
from colltrace.report.text import plain
from colltrace.report.verdict import checks_in_words, headline, restart_advice

_SEVERITY_STYLES = {"error": "bold red", "warning": "bold yellow", "note": "bold blue"}
_STATUS_STYLES = {"ok": "bold green", "undecided": "bold blue"}
_PIPE_WIDTH = 120  # a log file gets lines wide enough to search
# Without --all, a report should fit on a screen.
_MAX_FINDINGS = 5
_MAX_SIDES = 6
_MAX_FRAMES = 3
_MAX_RUNS = 5


def console(*, stderr: bool = False) -> Console:
    """A console on standard output or error, as wide as its terminal or COLUMNS says."""
    stream = sys.stderr if stderr else sys.stdout
    if stream.isatty() or "COLUMNS" in os.environ:
        return Console(stderr=stderr, highlight=False)
    return Console(stderr=stderr, width=_PIPE_WIDTH, highlight=False)


def line(text: str, style: str = "") -> Text:
    """One line of text that may come from a trace, made safe to print."""
    return Text(plain(text), style)


@dataclass(frozen=True)
class Trimmed:
    """Content without the spaces that pad its lines, which would follow it into logs."""

    content: RenderableType

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        """The content's lines, each stripped on the right."""
        for segments in console.render_lines(self.content, options, pad=False):
            text = Text()
            for segment in segments:
                text.append(segment.text, segment.style)
            text.rstrip()
            yield text


def render(report: Report, names: RankNamer, *, everything: bool = False) -> RenderableType:
    """What `analyze` prints. `everything` adds all findings, consequences and whole stacks."""
    findings = report.findings
    if not everything:
        findings = findings[:_MAX_FINDINGS]
    parts: list[RenderableType] = []
    if report.status != "fault":
        status = (f"{report.status}: ", _STATUS_STYLES[report.status])
        parts += [Text.assemble(status, (headline(report), "bold")), Text()]
    for finding in findings:
        parts += _finding(finding, names, everything)
    if everything and report.consequences:
        parts += [Text("What follows from the above:", "bold"), Text()]
        for finding in report.consequences:  # their hints would lead away from the cause
            parts += _finding(replace(finding, hint=""), names, everything)
    return Trimmed(Group(*parts, *_footer(report, everything)))


def _finding(finding: Finding, names: RankNamer, everything: bool) -> list[RenderableType]:
    """A finding's title, its indented evidence and hint, and an empty line."""
    title = Text.assemble(
        (f"{finding.severity}: ", _SEVERITY_STYLES[finding.severity]),
        line(finding.summary, "bold"),
        line(f"   [{finding.kind}]", "dim"),
    )
    body: list[RenderableType] = list(map(line, finding.details))
    if finding.sides:
        if body:
            body.append(Text())
        body += [_sides_table(finding, names, everything), Text()]
    if finding.blocked:
        wait = verb(finding.blocked, "waits", "wait")
        body.append(line(f"{names.label(finding.blocked)} {wait} as a result"))
    if finding.hint:
        body.append(Text.assemble(("hint: ", "bold cyan"), line(finding.hint)))
    return [title, Padding(Group(*body), (0, 0, 0, 2), expand=False), Text()]


def _sides_table(finding: Finding, names: RankNamer, everything: bool) -> Table:
    """Each side's ranks, what they did and where. Neighbours with the same frames share them."""
    table = Table.grid(padding=(0, 2))
    table.add_column(max_width=40)
    table.add_column(overflow="fold")
    culprits = set(finding.culprits)
    sides = finding.sides
    if not everything:
        sides = main_sides(finding, _MAX_SIDES)
    stacks = [_stack_lines(side, sides, everything) for side in sides]
    for side, stack, next_stack in zip(sides, stacks, [*stacks[1:], None], strict=True):
        style = "bold red" if culprits.issuperset(side.ranks) else "bold"
        table.add_row(line(names.label(side.ranks), style), line(side.what))
        if stack != next_stack:
            for text in stack:
                table.add_row("", text)
    if len(sides) < len(finding.sides):
        table.add_row("...", plural(len(finding.sides) - len(sides), "more side"))
    return table


def _stack_lines(side: Side, sides: Sequence[Side], everything: bool) -> list[Text]:
    """A line for each frame that is shown of a side, innermost first."""
    if everything:
        return [_frame_line(ShownFrame(frame)) for frame in side.stack]
    others = [other.stack for other in sides]
    return list(map(_frame_line, shown_frames(side.stack, others, _MAX_FRAMES)))


def user_lines(stack: Frames, count: int) -> list[Text]:
    """A line for each of the user's innermost frames in a stack."""
    return list(map(_frame_line, shown_frames(stack, [], count)))


def _frame_line(shown: ShownFrame) -> Text:
    """A frame's place and source. Its function is named where there is no source, or sides part."""
    frame = shown.frame
    text = line(location(frame), "cyan")
    if frame.file and frame.function:  # else the location is the function
        if shown.is_parting:
            text += line(f"   in {frame.function}", "bold")
        elif not frame.source:
            text += line(f"   in {frame.function}", "dim")
    if frame.source:
        text += line(f"   {frame.source}", "dim")
    if frame.replays:
        text += line("   (the replay)", "bold")
    return text


def _footer(report: Report, everything: bool) -> Iterator[Text]:
    """What was checked and what was not, and which run this is."""
    checked = f"{plural(report.world_size, 'rank')}, {plural(report.calls, 'call')} checked"
    if report.status != "fault" and not report.unchecked:
        checked += f" for {checks_in_words(report)}"
    parts = [checked]
    if not everything:
        parts += _left_out(report)
    if report.silenced:
        parts.append(f"{report.silenced:,} silenced")
    if report.running:
        parts.append("the job is still running")
    yield line("; ".join(parts) + ".")
    if report.step_time:
        yield line(f"{step_time_in_words(report.step_time)}.")
    advice = restart_advice(report)
    if advice:
        words, command = advice
        yield Text.assemble((f"{words}: ", "bold"), line(command))
    for gap in report.unchecked:
        yield Text.assemble(("not checked: ", "yellow"), line(gap))
    if len(report.runs) > 1:
        yield _other_runs(report)


def _left_out(report: Report) -> list[str]:
    """A phrase that says what --all would add, if it would add anything."""
    hidden = []
    if len(report.findings) > _MAX_FINDINGS:
        hidden.append(plural(len(report.findings) - _MAX_FINDINGS, "more finding"))
    if report.consequences:
        hidden.append(plural(len(report.consequences), "consequence"))
    if not hidden:
        return []
    return [f"--all shows {' and '.join(hidden)}"]


def _other_runs(report: Report) -> Text:
    """A line that names this run and the newest others in its folder."""
    which = "the newest" if report.run == report.runs[-1] else "one"
    others = [name for name in report.runs if name != report.run]
    return line(
        f"This is {report.run}, {which} of {len(report.runs)} runs here. "
        f"--run takes another: {', '.join(others[-_MAX_RUNS:])}"
    )
