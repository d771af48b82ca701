"""The peer, tag and ordinal of each of one rank's messages, by channel."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from colltrace.format.journal import Kind, Release
from colltrace.format.ops import ANY, Lane
from colltrace.format.records import Signature
from colltrace.format.segment import Ints
from colltrace.trace.log import ABSENT, RankLog


class Channel(NamedTuple):
    """The messages from one rank to another on one group."""

    group: str
    sender: int
    receiver: int


class ChannelEnd(NamedTuple):
    """One rank's sends, or its receives, on one channel, in the order in which they are matched.

    A send meets the receive that has the same channel, tag and ordinal. If rank 0 sends tags 7, 7
    and 9 to rank 1, which takes them as 9, 7 and 7, then the two ends hold

        sends     tags 7 7 9   ordinals 0 1 0
        receives  tags 9 7 7   ordinals 0 0 1

    A wildcard receive is listed under the source and tag that it matched, and nowhere until then.
    The receive of a message that a probe has claimed is listed in that probe's place.
    Calls that were refused or cancelled, or came after the rank's first failure, are left out.

    Where the rank's first calls were dropped, an ordinal counts the messages of all tags, and is
    ABSENT if even that is not known.
    """

    channel: Channel
    lane: Lane  # SEND or RECV
    positions: Ints  # in the rank's log
    tags: Ints
    ordinals: Ints  # how many messages with this tag came before


def channel_ends(log: RankLog) -> list[ChannelEnd]:
    """All sends and receives of a rank, by channel."""
    if not any(key.lane in (Lane.SEND, Lane.RECV) for key in log.lanes):
        return []
    peers, tags = _addresses(log)
    releases = log.events_of(Kind.RELEASE)
    cancelled = log.column(releases, releases.call, releases.detail == Release.CANCELLED) != ABSENT
    turns, unreceived = _claims(log)
    unnumbered = _groups_with_unnumbered_takers(log)
    ends = []
    for (channel, lane), posted in _positions_by_channel(log, peers, unreceived).items():
        positions = posted[~cancelled[posted] & (tags[posted] != ANY)]
        if turns is not None:
            positions = positions[np.argsort(turns[positions], kind="stable")]
        if log.complete:
            ordinals = _count_earlier_equals(tags[positions])
        elif cancelled[posted].any() or (lane is Lane.RECV and channel.group in unnumbered):
            # A cancelled call uses up a `seq`, and a wildcard or a probe takes a message without
            # one. Those in the dropped history cannot be counted.
            ordinals = np.full(len(positions), ABSENT)
        else:
            ordinals = np.sort(log.seq[positions])
        if len(unreceived):
            is_call = ~np.isin(positions, unreceived)
            positions, ordinals = positions[is_call], ordinals[is_call]
        ends.append(ChannelEnd(channel, lane, positions, tags[positions], ordinals))
    return ends


def takes_unnumbered(signature: Signature) -> bool:
    """Whether a call takes a message out of a channel, and has no `seq` in that channel."""
    return signature.claims or (signature.op == "recv" and signature.peer == ANY)


def _groups_with_unnumbered_takers(log: RankLog) -> set[str]:
    """The ids of the groups on which a rank makes such calls."""
    refs = {signature.group for signature in log.signatures if takes_unnumbered(signature)}
    return {log.groups[ref].id for ref in refs & log.groups.keys()}


def _claims(log: RankLog) -> tuple[Ints | None, Ints]:
    """Where each call takes its turn, and the probes whose message has yet to be received.

    A matched probe takes a message out of the queue, so its receive's turn is the probe's position.
    A log without such probes has no turns.
    """
    claims = log.per_call([signature.claims for signature in log.signatures])
    if not claims.any():
        return None, np.empty(0, np.int64)
    events = log.events_of(Kind.CLAIM)
    probes, receives = log.positions_of(events.call), log.positions_of(events.value)
    probes, receives = probes[receives != ABSENT], receives[receives != ABSENT]
    turns = np.arange(len(log))
    turns[receives] = probes
    claims[probes[probes != ABSENT]] = False
    return turns, np.flatnonzero(claims & (log.done_ns != ABSENT))


def _addresses(log: RankLog) -> tuple[Ints, Ints]:
    """The peer and the tag of each call. A wildcard has those that it matched, or else ANY."""
    table = np.array([(s.peer or 0, s.tag or 0) for s in log.signatures], np.int64)
    peers, tags = table[:, 0][log.calls.signature], table[:, 1][log.calls.signature]
    if not (table == ANY).any():
        return peers, tags
    dones = log.events_of(Kind.DONE)
    names_source = dones.value > 0  # which is stored plus one
    sources = log.column(dones, dones.value - 1, names_source)
    matched_tags = log.column(dones, dones.ref, names_source)
    matched = sources != ABSENT
    return (
        np.where(matched & (peers == ANY), sources, peers),
        np.where(matched & (tags == ANY), matched_tags, tags),
    )


def _positions_by_channel(
    log: RankLog, peers: Ints, probes: Ints
) -> dict[tuple[Channel, Lane], Ints]:
    """Where a rank's sends and receives on each channel are, with these probes, in rising order."""
    parts: defaultdict[tuple[Channel, Lane], list[Ints]] = defaultdict(list)
    for position in probes.tolist():
        if probed := log.groups.get(log.signature_at(position).group):
            channel = Channel(probed.id, int(peers[position]), log.rank)
            parts[channel, Lane.RECV].append(np.array([position]))
    for (group, lane, peer), positions in log.lanes.items():
        if peer is None:
            continue
        if lane is Lane.SEND:
            parts[Channel(group, log.rank, peer), lane].append(positions)
        elif peer != ANY:
            parts[Channel(group, peer, log.rank), lane].append(positions)
        else:
            sources = peers[positions]
            for source in np.unique(sources[sources != ANY]).tolist():
                parts[Channel(group, source, log.rank), lane].append(positions[sources == source])
    return {key: np.sort(np.concatenate(found), kind="stable") for key, found in parts.items()}


def _count_earlier_equals(values: Ints) -> Ints:
    """For each value, how often it came before: 7 7 9 7 gives 0 1 0 2."""
    counts = np.arange(len(values))
    if (values != values[:1]).any():
        order = np.argsort(values, kind="stable")
        counts[order] = counts - np.searchsorted(values[order], values[order])
    return counts
