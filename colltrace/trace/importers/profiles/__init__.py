"""Reading torch.profiler's traces, which are Kineto's JSON, as a trace. See docs/profiles.md."""

from pathlib import Path

from colltrace.trace import progress
from colltrace.trace.importers.profiles.calls import Profile, read_profile
from colltrace.trace.importers.profiles.sources import job_sources
from colltrace.trace.importers.profiles.stream import is_profile
from colltrace.trace.importers.search import Search, skipped
from colltrace.trace.sources import MemorySource
from colltrace.trace.unpacking import UnpackedTrace

_NO_PROFILE = "it is named like the profiles, but is empty or holds something else"


def find_profiles(
    path: Path, trace: UnpackedTrace | None = None
) -> tuple[list[MemorySource], list[str]]:
    """A source for each rank's profile at a path, and what had to be skipped."""
    search = Search(path, read_profile, trace, is_wanted=is_profile)
    profiles: list[Profile] = []
    for profile in search.results():
        profiles.append(profile)
        progress.report("Reading profiles", len(profiles), max(profile.world_size, len(profiles)))
    lookalikes = search.budget.named_like(profile.name for profile in profiles)
    problems = search.problems + [skipped(name, _NO_PROFILE) for name in lookalikes]
    return job_sources(profiles), problems
