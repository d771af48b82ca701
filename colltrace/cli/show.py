"""colltrace show"""

import re
from pathlib import Path

import click

from colltrace.analyzers.engine import judge
from colltrace.analyzers.evidence import Evidence
from colltrace.analyzers.finding import Finding, Precedence
from colltrace.analyzers.model.rank_state import RankStates, all_groups
from colltrace.analyzers.queries.alignment import align
from colltrace.analyzers.queries.listing import Listing
from colltrace.cli.common import path_argument, progress_bar, run_option
from colltrace.errors import ColltraceError
from colltrace.format.ops import Lane
from colltrace.format.records import Group
from colltrace.report.calls import aligned_table, listed_table
from colltrace.report.terminal import Trimmed, console, line
from colltrace.trace.loading import load
from colltrace.trace.log import LaneKey

_MAX_NAMES = 20


@click.command()
@path_argument
@click.option("--group", metavar="NAME", help="Align the collectives of this group.")
@click.option("--seq", type=click.IntRange(0), help="Around this call of the group.")
@click.option(
    "--context",
    default=5,
    show_default=True,
    type=click.IntRange(0, 5000),
    help="Calls on each side.",
)
@click.option("--ranks", metavar="LIST", help="Only these ranks, such as 0-3,8.")
@click.option("--op", help="List the last calls of this operation, such as send.")
@click.option("--step", type=click.IntRange(0), help="List the last calls of this step.")
@run_option
def command(
    path: Path,
    group: str | None,
    seq: int | None,
    context: int,
    ranks: str | None,
    op: str | None,
    step: int | None,
    run: str | None,
) -> None:
    """Print the ranks' calls side by side; ranks that did the same share a column.

    Opens at the first divergence, or else at each rank's last calls.
    """
    with progress_bar():
        evidence = Evidence(load(path, run=run))
        chosen, wanted = _ranks(evidence, ranks), _group(evidence, group, seq)
        listing = Listing(2 * context + 1, op, wanted.id if wanted else None, step)
        point = None if op or step is not None else _point(evidence, wanted, seq)
        if point is None:
            title = "each rank's last calls"
            table = listed_table(listing.of(evidence.trace, chosen), evidence.names)
        else:
            key, middle = point
            title = evidence.names.group(evidence.derive(all_groups)[key.group])
            first = max(0, middle - context)
            aligned = align(evidence.trace, key.group, key.lane, first, listing.count, chosen)
            table = aligned_table(aligned, evidence.names)
    console().print(line(title, "bold"))
    console().print(Trimmed(table) if table.row_count else "no call matches")


def _ranks(evidence: Evidence, text: str | None) -> list[int]:
    if text is None:
        return evidence.trace.ranks
    if not re.fullmatch(r"\d+(-\d+)?(,\d+(-\d+)?)*", text):
        raise ColltraceError(f"--ranks takes numbers and ranges, such as 0-3,8, not {text}")
    spans = [[int(bound) for bound in part.split("-")] for part in text.split(",")]
    chosen = [r for r in evidence.trace.ranks if any(s[0] <= r <= s[-1] for s in spans)]
    if not chosen:
        raise ColltraceError(f"the trace has only {evidence.names.label(evidence.trace.ranks)}")
    return chosen


def _group(evidence: Evidence, name: str | None, seq: int | None) -> Group | None:
    """--seq alone means the largest group."""
    groups = evidence.derive(all_groups)
    if name is None:
        return (
            None if seq is None else max(groups.values(), key=lambda g: len(g.ranks), default=None)
        )
    named = [groups[name]] if name in groups else [g for g in groups.values() if g.name == name]
    if len(named) != 1:
        known = ", ".join(group.id for group in list(named or groups.values())[:_MAX_NAMES])
        raise ColltraceError(f"{len(named) or 'no'} groups are named {name}. Give one of: {known}")
    return named[0]


def _point(evidence: Evidence, group: Group | None, seq: int | None) -> tuple[LaneKey, int] | None:
    if group and seq is not None:
        return LaneKey(group.id, Lane.COLLECTIVE), seq
    for finding in judge(evidence).alarms:
        if finding.group and finding.seq is not None and _is_about(finding, group):
            lane = Lane.CREATION if finding.kind == "group_mismatch" else Lane.COLLECTIVE
            return LaneKey(finding.group, lane), finding.seq
    if group is None:
        return None
    key = LaneKey(group.id, Lane.COLLECTIVE)
    reached = max(state.reached.get(key, 0) for state in evidence.survey(RankStates).values())
    return (key, reached - 1) if reached else None


def _is_about(finding: Finding, group: Group | None) -> bool:
    """A cycle runs through several groups, and shows best in the ranks' last calls."""
    return finding.group == group.id if group else finding.precedence is not Precedence.CYCLE
