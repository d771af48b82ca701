"""colltrace show"""

from pathlib import Path

import click

from colltrace.analyzers.engine import judge
from colltrace.analyzers.evidence import Evidence
from colltrace.analyzers.finding import Finding
from colltrace.analyzers.queries.alignment import align
from colltrace.analyzers.queries.lanes import first_dispute, groups_by_id, lane_lengths, members
from colltrace.analyzers.queries.listing import LastCalls
from colltrace.analyzers.queries.ranks import chosen_ranks
from colltrace.cli.common import path_argument, progress_bar, run_option
from colltrace.errors import ColltraceError
from colltrace.format.ops import Lane
from colltrace.format.records import Group
from colltrace.report.calls import aligned_table, listed_table
from colltrace.report.terminal import Trimmed, console, line
from colltrace.trace.loading import load
from colltrace.trace.log import LaneKey

_MAX_NAMES = 20  # of groups, in a message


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
@click.option("--ranks", metavar="LIST", default="", help="Only these ranks, such as 0-3,8.")
@click.option("--op", help="List the last calls of this operation, such as send.")
@click.option("--step", type=click.IntRange(0), help="List the last calls of this step.")
@run_option
def command(
    path: Path,
    group: str | None,
    seq: int | None,
    context: int,
    ranks: str,
    op: str | None,
    step: int | None,
    run: str | None,
) -> None:
    """Print the ranks' calls side by side; ranks that did the same share a column.

    Opens at the first divergence, or else at each rank's last calls.
    """
    with progress_bar():
        evidence = Evidence(load(path, run=run))
        chosen = chosen_ranks(ranks, evidence.trace)
        wanted = _chosen_group(evidence, group, seq)
        count = 2 * context + 1
        middle = None
        if not op and step is None:
            middle = _middle_call(evidence, wanted, seq)
        if middle is None:
            title = "each rank's last calls"
            last_calls = LastCalls(count, op, wanted.id if wanted else None, step)
            table = listed_table(last_calls.of(evidence.trace, chosen), evidence.names)
        else:
            key, middle_seq, finding = middle
            title = evidence.names.group(groups_by_id(evidence)[key.group])
            first = max(0, middle_seq - context)
            seqs = range(first, first + count)
            recorded = set(chosen).intersection(members(evidence, key.group))
            rows = align(evidence.trace, key, seqs, recorded, finding) if recorded else []
            table = aligned_table(rows, seqs, evidence.names)
    screen = console()
    screen.print(line(title, "bold"))
    if table.row_count:
        screen.print(Trimmed(table))
    else:
        screen.print("no call matches")


def _chosen_group(evidence: Evidence, name: str | None, seq: int | None) -> Group | None:
    """The group with this id or name. --seq alone means the largest group."""
    groups = groups_by_id(evidence)
    if name is None:
        if seq is None:
            return None
        return max(groups.values(), key=lambda group: len(group.ranks), default=None)
    if name in groups:
        return groups[name]
    named = [group.id for group in groups.values() if group.name == name]
    if len(named) == 1:
        return groups[named[0]]
    if named:
        problem, choices = f"{len(named)} groups are named {name}", named
    else:
        problem, choices = f"no groups are named {name}", list(groups)
    raise ColltraceError(f"{problem}. Give one of: {', '.join(choices[:_MAX_NAMES])}")


def _middle_call(
    evidence: Evidence, group: Group | None, seq: int | None
) -> tuple[LaneKey, int, Finding | None] | None:
    """The lane and call to align around: the one asked for, the disputed one, or the group's last.

    A disputed one comes with its finding. None where the ranks' last calls say more.
    """
    if group is not None and seq is not None:
        return LaneKey(group.id, Lane.COLLECTIVE), seq, None
    finding = first_dispute(judge(evidence), group)
    if finding and finding.lane_key and finding.seq is not None:
        return finding.lane_key, finding.seq, finding
    if group is None:
        return None
    key, lengths = LaneKey(group.id, Lane.COLLECTIVE), lane_lengths(evidence)
    if key not in lengths:
        return None
    return key, lengths[key] - 1, None
