"""Call sites and the stretches between them in words."""

from collections import defaultdict
from collections.abc import Iterable

from colltrace.analyzers.model.pace.samples import SampledLine
from colltrace.analyzers.model.pace.sites import CallSite, Stretch
from colltrace.analyzers.text import plural
from colltrace.analyzers.wording.calls import payload
from colltrace.format.columns import location, site_of, user_frames

# What a step's time is spent on. Times that show only enqueueing cannot tell work from waiting.
PARTS = {
    "work": "own work",
    "waiting": "waiting for peers",
    "transfer": "transfer",
    "blocked": "waiting or transfer",
    "host": "the host's time",
}


class PlaceNamer:
    """Names one run's sites as briefly as keeps them apart."""

    def __init__(self, sites: Iterable[CallSite]) -> None:
        alike = defaultdict(list)
        for site in sites:
            alike[_plain_name(site)].append(site)
        self._names: dict[CallSite, str] = {}
        for name, namesakes in alike.items():
            for site, detail in zip(namesakes, _details(namesakes), strict=True):
                self._names[site] = name + detail

    def site(self, site: CallSite) -> str:
        """Such as "all_reduce at train.py:20"."""
        return self._names.get(site) or _plain_name(site)

    def place(self, place: Stretch | CallSite) -> str:
        """Such as "in barrier at train.py:9", or "between barrier at train.py:9 and the next"."""
        if isinstance(place, CallSite):
            return f"in {self.site(place)}"
        (first, after_wait), (second, until_wait) = place
        after, before = self.site(first), self.site(second)
        if until_wait and first == second and not after_wait:
            return f"between {after} and the wait for it"
        if until_wait:
            before = f"the wait for {before}"
        elif first == second:
            before = "the next"
        if not after_wait and first.example.mode != "blocking":
            after = f"the start of {after}"
        return f"between {after} and {before}"


def samples_in_words(line: SampledLine) -> str:
    """Such as "7 of 9 stack samples", with the library's function if that tells more."""
    text = f"{line.hits:,} of {plural(line.total, 'stack sample')}"
    if line.inside is not None:
        text += f", in {line.inside.function} ({location(line.inside)})"
    return text


def _plain_name(site: CallSite) -> str:
    """A site's operation and line; its size, where it has no line."""
    if not site.frames:
        return f"{site.op} {payload(site.example)}".strip()
    return f"{site.op} at {site_of(site.frames)}"


def _details(namesakes: list[CallSite]) -> list[str]:
    """For sites of one name, the ends to it that tell most of them apart."""
    candidates = [[""] * len(namesakes)]
    for depth in range(1, max(len(site.lines) for site in namesakes)):
        candidates.append([_caller(site, depth) for site in namesakes])
    candidates.append([_in_brackets(site.purpose) for site in namesakes])
    candidates.append([_in_brackets(_own_function(site, namesakes)) for site in namesakes])
    candidates.append([_in_brackets(payload(site.example)) for site in namesakes])
    return max(candidates, key=lambda details: len(set(details)))


def _caller(site: CallSite, depth: int) -> str:
    """The user's line that is so many frames out from a site, as the end of its name."""
    frames = user_frames(site.frames)
    if depth >= len(frames):
        return ""
    return f" from {location(frames[depth])}"


def _own_function(site: CallSite, namesakes: list[CallSite]) -> str | None:
    """A library's function that only this site's calls go through, such as "pre_backward"."""
    others = {function for other in namesakes if other != site for function in other.through}
    return next((function for function in site.through if function not in others), None)


def _in_brackets(text: str | None) -> str:
    """A text as the end of a name, if there is one."""
    return f" ({text})" if text else ""
