"""Calls one by one: those that a finding points at, and all of them as columns."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from colltrace.analyzers.evidence import Evidence
from colltrace.analyzers.finding import Finding
from colltrace.analyzers.model.sites import site
from colltrace.analyzers.model.timing.clocks import corrected_clocks
from colltrace.analyzers.model.waits.graph import wait_graph
from colltrace.analyzers.queries.findings import main_sides
from colltrace.analyzers.wording.calls import payload
from colltrace.format.records import Group, Signature
from colltrace.format.segment import Ints
from colltrace.trace.log import ABSENT, Call, RankLog
from colltrace.trace.trace import Trace

OUTCOMES = ("done", "failed", "enqueued", "unfinished")


def group_name(group: Group | None) -> str:
    """What screens call a group: its id, as in `stats` and pandas, and the name that findings use.

    Such as "2:2,3 (tensor)", or just "default". A call on no valid group has "".
    """
    if group is None:
        return ""
    if group.name in ("", group.id, group.id.partition(":")[0]):
        return group.id
    return f"{group.id} ({group.name})"


def position_of_finding(finding: Finding, log: RankLog) -> int | None:
    """Where in a rank's log the call is at which a finding begins, if the log holds it."""
    if log.rank in finding.call_indices:
        position = int(log.positions_of(np.array([finding.call_indices[log.rank]]))[0])
        if position == ABSENT:
            return None
        return position
    if finding.lane_key is None or finding.seq is None:
        return None
    return log.position_of(finding.lane_key, finding.seq)


def open_positions(evidence: Evidence, log: RankLog) -> Ints:
    """The calls at which the wait-for graph has a rank's threads and devices."""
    indices = []
    for executor in evidence.derive(wait_graph).executors[log.rank]:
        indices += [wait.call.index for wait in executor.heads]
    positions = log.positions_of(np.array(indices, np.int64))
    positions = positions[positions != ABSENT]
    still_open: Ints = positions[log.done_ns[positions] == ABSENT]  # a live log may be newer
    return still_open


def disputed_calls(trace: Trace, finding: Finding, limit: int) -> list[Call]:
    """The call at which a finding begins, on the first rank of each of its `limit` main sides."""
    ranks: list[int] = []
    for side in main_sides(finding, limit):
        ranks += side.ranks[:1]
    recorded = [rank for rank in dict.fromkeys(ranks) if rank in trace.processes]
    calls = []
    for log in map(trace.log, recorded[:limit]):
        position = position_of_finding(finding, log)
        if position is not None:
            calls.append(log.call(position))
    return calls


class CallDescription(NamedTuple):
    """What all calls of one signature share, in the words of the table of calls."""

    group: str
    op: str
    payload: str
    owner: str
    site: str
    nbytes: int | None
    peer: int | None  # or the root


@dataclass(frozen=True)
class FlatCalls:
    """Some ranks' calls as columns, rank after rank. What repeats is kept once."""

    ranks: list[int]
    descriptions: list[CallDescription]
    description: NDArray[np.int32]  # for each call, a position in `descriptions`
    outcome: NDArray[np.int8]  # for each call, a position in OUTCOMES
    # rank, call (its index), step, seq, issued (seconds) and took (milliseconds). NaN is unknown.
    numbers: dict[str, NDArray[Any]]


def flat_calls(evidence: Evidence, ranks: Sequence[int], max_calls: int) -> FlatCalls:
    """The calls of these ranks. No further rank is read once there are `max_calls`."""
    clocks = evidence.derive(corrected_clocks)
    descriptions: dict[CallDescription, int] = {}
    held, parts, count = [], [], 0
    for rank in ranks:
        if count >= max_calls:
            break
        log = evidence.trace.log(rank).spelt_out()
        codes = []
        for signature in log.signatures:
            codes.append(descriptions.setdefault(_description(log, signature), len(descriptions)))
        columns = _columns(log, open_positions(evidence, log))
        columns["description"] = np.array(codes, np.int32)[log.calls.signature]
        columns["issued"] = clocks.shared(rank, log.calls.issued_ns) / 1e9
        parts.append(columns)
        held.append(rank)
        count += len(log)
    joined = {}
    for name in list(parts[0]):  # popping frees each column's parts once they are joined
        joined[name] = np.concatenate([part.pop(name) for part in parts])
    description, outcome = joined.pop("description"), joined.pop("outcome")
    return FlatCalls(held, list(descriptions), description, outcome, joined)


def _description(log: RankLog, signature: Signature) -> CallDescription:
    """A signature in words."""
    peer = signature.peer
    if peer is None:
        peer = signature.root
    return CallDescription(
        group=group_name(log.groups.get(signature.group)),
        op=signature.op,
        payload=payload(signature),
        owner=signature.owner or "",
        site=site(log.frames(signature.stack)),
        nbytes=signature.nbytes,
        peer=peer,
    )


def _columns(log: RankLog, held: Ints) -> dict[str, NDArray[Any]]:
    """The columns of a rank's log. Calls at the positions `held` count as unfinished."""
    is_done, is_enqueued = log.done_ns != ABSENT, log.returned_ns != ABSENT
    is_enqueued[held] = False
    outcomes = [is_done, log.failed_ns != ABSENT, is_enqueued]  # as in OUTCOMES
    return {
        "outcome": np.select(outcomes, [0, 1, 2], 3).astype(np.int8),
        "rank": np.full(len(log), log.rank, np.int32),
        "call": log.calls.call,
        "step": log.calls.step,
        "seq": np.where(log.seq == ABSENT, np.nan, log.seq),
        "took": np.where(is_done, (log.done_ns - log.calls.issued_ns) / 1e6, np.nan),
    }
