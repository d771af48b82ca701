"""The differences in a step's times and calls."""

from collections.abc import Iterator
from typing import Any

from colltrace.analyzers.diff.result import Difference
from colltrace.analyzers.evidence import Evidence
from colltrace.analyzers.model.pace.calls import SiteUse
from colltrace.analyzers.model.pace.changes import Changes
from colltrace.analyzers.model.pace.sites import CallSite, Stretch
from colltrace.analyzers.text import duration
from colltrace.analyzers.wording.changes import ChangeWords, signed, stack_of
from colltrace.format.columns import site_of


def time_differences(changes: Changes, bad: Evidence) -> Iterator[Difference]:
    """A difference for each part of a step whose time has changed."""
    words = ChangeWords(changes, bad.names)
    for change in changes.times:
        who, where = words.ranks(change.ranks), words.time_and_ranks(change)
        yield Difference(
            "times",
            words.part(change),
            f"{where}: {duration(change.before_ns)} -> {duration(change.after_ns)}",
            good=round(change.before_ns),
            bad=round(change.after_ns),
            change_ns=round(change.change_ns),
            ranks=change.ranks if who else (),
            stack=stack_of(change),
            details=tuple(words.reasons(change)),
            extra={
                "sampled": change.line is not None,
                "slow_part": change.slow_part,
                **_place(change.place),
            },
        )


def call_differences(changes: Changes, bad: Evidence, unit: str) -> Iterator[Difference]:
    """A difference for each site whose calls have changed, in a `unit`: a "step" or a "run"."""
    words = ChangeWords(changes, bad.names)
    for change in changes.calls:
        use, summary, change_ns = change.use, words.call(change, unit), None
        if unit == "step" and changes.after.pace.basis != "enqueue":
            change_ns = round(change.change_ns)
            summary += f"; {signed(change_ns)} a step"
        yield Difference(
            "calls",
            change.kind,
            summary,
            good=_use(change.before),
            bad=_use(change.after),
            change_ns=change_ns,
            ranks=use.ranks if words.ranks(use.ranks) else (),
            stack=use.site.frames,
            extra=_place(use.site),
        )


def _place(place: Stretch | CallSite) -> dict[str, Any]:
    """The JSON fields for a call, or for the two calls around a stretch."""
    if isinstance(place, CallSite):
        return {"op": place.op, "site": site_of(place.frames)}
    return {"after": _place(place.after.site), "before": _place(place.before.site)}


def _use(use: SiteUse | None) -> dict[str, Any] | None:
    """What a run does at a site, as it stands in the JSON."""
    if use is None:
        return None
    return {
        "calls": round(use.calls, 4),
        "nbytes": round(use.nbytes),
        "dtype": use.example.dtype,
        "group_size": use.members,
        "site": site_of(use.site.frames),
    }
