"""The line at which stack samples find a rank in a stretch, and the one at which it lost time."""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from colltrace.analyzers.model.pace.sites import Sighting, SourceLine
from colltrace.analyzers.model.pace.tally import StretchTally
from colltrace.format.columns import user_frames
from colltrace.format.records import Frame

_UNSEEN_NS = 30_000_000  # the watchdog takes no sample this soon after a call
# A sample may as well catch a stretch's ordinary work. So this many must agree,
_ENOUGH_SAMPLES = 3
_MOSTLY_NEW = 0.75  # unless this share of the stretch is new
_FAIR_SHARE = 0.2  # of a stretch's growth: a line with less is not where that happened


class SampledLine(NamedTuple):
    """A line of the user's at which samples found a rank."""

    frames: tuple[Frame, ...]
    inside: Frame | None  # as in `Sighting`
    hits: int
    total: int  # of all samples in the stretch


def sampled_lines(tallies: Iterable[StretchTally]) -> dict[tuple[str, ...], SampledLine]:
    """The lines that the samples of a stretch found, by their text. The commonest comes first."""
    hits = Counter[tuple[str, ...]]()
    examples: dict[tuple[str, ...], Sighting] = {}
    for tally in tallies:
        for seen, count in tally.samples.most_common():
            line = SourceLine.of(user_frames(seen.frames)[0])
            text: tuple[str, ...] = (*line.text, "" if line.source else str(line.number))
            if seen.inside is not None:
                text += SourceLine.of(seen.inside).text
            hits[text] += count
            examples.setdefault(text, seen)
    return {text: SampledLine(*examples[text], n, hits.total()) for text, n in hits.most_common()}


def slower_line(
    fast: Iterable[StretchTally], fast_ns: float, slow: Iterable[StretchTally], slow_ns: float
) -> SampledLine | None:
    """The line that takes most of a stretch's added time, if the samples show one.

    The commonest line need not be it: a forward pass of 300 ms hides a loader that grew by 100 ms.
    """
    old, grown = sampled_lines(fast), {}
    for text, line in sampled_lines(slow).items():
        was_ns = fast_ns  # for all that is known, if there is no sample of it
        if text in old:
            was_ns = _seen_ns(old[text], fast_ns) + min(fast_ns, _UNSEEN_NS)
        elif old:
            was_ns = 0
        grown[line] = _seen_ns(line, slow_ns) - was_ns
    if not grown:
        return None
    line = max(grown, key=grown.__getitem__)
    if grown[line] < _FAIR_SHARE * (slow_ns - fast_ns):
        return None
    if line.hits < _ENOUGH_SAMPLES and fast_ns > (1 - _MOSTLY_NEW) * slow_ns:
        return None
    return line


def _seen_ns(line: SampledLine, stretch_ns: float) -> float:
    """The time that samples show at a line."""
    return max(stretch_ns - _UNSEEN_NS, 0) * line.hits / line.total
