"""Changes in a step's times and calls in words, for `colltrace diff` and the note on a slowdown."""

from colltrace.analyzers.model.pace.calls import CallChange, SiteUse
from colltrace.analyzers.model.pace.changes import Changes, TimeChange
from colltrace.analyzers.model.pace.sites import CallSite
from colltrace.analyzers.rank_names import RankNamer
from colltrace.analyzers.text import duration, plural, size
from colltrace.analyzers.wording.calls import payload
from colltrace.analyzers.wording.places import PARTS, PlaceNamer, samples_in_words
from colltrace.format.records import Frame

_SOME_GARBAGE = 0.2  # of a change: less is not worth naming
_SLOW_PARTS = {
    "device": "the kernels take longer",
    "host": "the device runs out of work, so the host is slow",
    "unclear": "no kernels are queued there, so the host or the kernels that it waits for are slow",
}


class ChangeWords:
    """Words for the parts of one comparison. Places have the later run's lines."""

    def __init__(self, changes: Changes, names: RankNamer) -> None:
        self._changes, self._names = changes, names
        dropped = [one.use.site for one in changes.calls if one.after is None]
        self._places = PlaceNamer([*changes.after.calls, *dropped])

    def part(self, change: TimeChange) -> str:
        """The key in `PARTS` of what a change's time is spent on."""
        if change.part == "work" and self._changes.after.pace.basis == "enqueue":
            return "host"
        return change.part

    def time(self, change: TimeChange) -> str:
        """Such as "own work between all_reduce at train.py:20 and the next"."""
        return f"{PARTS[self.part(change)]} {self._places.place(change.place)}"

    def time_and_ranks(self, change: TimeChange) -> str:
        """As `time`, with the ranks if it is not the change of all."""
        who = self.ranks(change.ranks)
        return f"{self.time(change)}, on {who}" if who else self.time(change)

    def ranks(self, ranks: tuple[int, ...]) -> str:
        """Such as "rank 2"; "" for all ranks."""
        after = self._changes.after
        if set(ranks) >= after.weights.keys():
            return ""
        count = round(sum(after.weights.get(rank, 0) for rank in ranks) * after.world_size)
        if len(after.weights) < after.world_size and count > len(ranks):
            return f"about {plural(count, 'rank')} ({ranks[0]:,} among them)"
        return self._names.label(ranks)

    def reasons(self, change: TimeChange) -> list[str]:
        """What else the trace shows of a change, ending with the samples if they show a line."""
        reasons = []
        if change.slow_part is not None:
            reasons.append(_SLOW_PARTS[change.slow_part])
        garbage = change.collecting_ns / change.change_ns
        if garbage >= _SOME_GARBAGE:
            reasons.append(f"{min(garbage, 1):.0%} of that is garbage collection")
        if change.line is not None:
            reasons.append(f"{samples_in_words(change.line)}:")
        return reasons

    def call(self, change: CallChange, unit: str = "step") -> str:
        """What has happened to a site's calls. `unit` is what they are counted in."""
        name, old, new = self._places.site(change.use.site), change.before, change.after
        if not change.use.site.frames:  # then its name is its size, which follows
            name = change.use.site.op
        if who := self.ranks(change.use.ranks):
            name += f" on {who}"
        if old is None or new is None:
            return f"{name}: {', '.join(filter(None, _figures(change.use, unit)))}"
        was, now = _figures(old, unit), _figures(new, unit)
        pairs = [f"{one} -> {other}" for one, other in zip(was, now, strict=True) if one != other]
        if old.members != new.members:
            pairs.append(f"among {old.members:,} -> {plural(new.members, 'rank')}")
        return f"{name}: {'; '.join(pairs)}"


def stack_of(change: TimeChange) -> tuple[Frame, ...]:
    """The stack that shows a change best: the sampled one, or else that of the call at its end."""
    if change.line is not None:
        return change.line.frames
    if isinstance(change.place, CallSite):
        return change.place.frames
    return change.place.before.site.frames


def signed(ns: float) -> str:
    """A change in time, such as "+113 ms"."""
    return f"{'-' if ns < 0 else '+'}{duration(abs(ns))}"


def _figures(use: SiteUse, unit: str) -> tuple[str, str]:
    """How large a site's calls are, and how often they come."""
    return _size(use), _rate(use.calls, unit)


def _size(use: SiteUse) -> str:
    """Such as "float32[264] (1.0 KiB)", or "25.0 MiB on average"."""
    if not use.nbytes:
        return ""
    if not use.has_one_size:
        return f"{size(use.nbytes)} on average"
    return f"{payload(use.example)} ({size(use.nbytes)})"


def _rate(calls: float, unit: str) -> str:
    """Such as "4 calls a step" or "1 call in 10 steps"."""
    if calls <= 2 / 3:
        return f"1 call in {round(1 / calls):,} {unit}s"
    count = f"{calls:,.1f}".removesuffix(".0")
    return f"{count} {'call' if count == '1' else 'calls'} a {unit}"
