"""The profiles of a job as its ranks' sources, each with what a profile cannot show."""

import math
from collections import defaultdict, deque
from collections.abc import Iterator
from typing import NamedTuple

from colltrace.format.journal import Done, Kind, Reached
from colltrace.format.records import Capabilities, Process
from colltrace.trace.builder import SegmentBuilder
from colltrace.trace.importers.profiles.calls import ListedGroup, Profile, ProfiledCall
from colltrace.trace.importers.profiles.events import BATCH, Arguments
from colltrace.trace.sources import MemorySource

_NAME = "profile"
_CAPABILITIES = Capabilities(
    heartbeats=False,
    waits=False,
    ending=False,
    numbered=False,
    noun="profile",
    timing_remedy="profile with ProfilerActivity.CUDA too; batched messages have no times",
)
_GLOO = "gloo"  # in place of the name of a group, which gloo's events lack
_MESSAGES = ("send", "recv", BATCH)
_CLOCK_SLACK_NS = 1_000_000_000  # hosts' dates are taken to agree this well


class _Shared(NamedTuple):
    """What only all the profiles of one window together can say."""

    gloo_is_placed: bool  # each rank's calls on gloo can be of only one set of ranks
    unnumbered: set[str]  # the groups whose collectives lack torch's numbers, or repeat them
    split: set[str]  # the names that several groups share, as the parts of a split one may


def job_sources(profiles: list[Profile]) -> list[MemorySource]:
    """A source for each profile. Each window of a profiler's schedule is a run."""
    sources = []
    for number, window in enumerate(_windows(profiles), 1):
        shared = _Shared(_can_place_gloo(window), _unnumbered_groups(window), _split_names(window))
        for profile in window:
            process = _process(f"{_NAME}-{number}", profile, shared)
            sources.append(_RankBuilder(process, profile, shared).source())
    return sources


def _windows(profiles: list[Profile]) -> list[list[Profile]]:
    """The profiles in sets that were taken together, oldest first, without copies."""
    distinct = {(profile.start_ns, profile.rank): profile for profile in profiles}
    windows: list[dict[int, Profile]] = []
    end_ns = -math.inf
    for (start_ns, rank), profile in sorted(distinct.items()):
        is_later = start_ns > end_ns + _CLOCK_SLACK_NS
        if is_later or rank in windows[-1]:
            windows.append({})
        windows[-1][rank] = profile
        end_ns = max(end_ns, profile.end_ns)
    return [list(window.values()) for window in windows]


def _can_place_gloo(window: list[Profile]) -> bool:
    """Whether all of each rank's groups on gloo have the same members. No event names one."""
    for profile in window:
        if len({group.ranks for group in profile.groups.values() if group.has_gloo}) > 1:
            return False
    return True


def _unnumbered_groups(window: list[Profile]) -> set[str]:
    """The groups in which some rank's collectives do not have rising numbers."""
    unnumbered = set()
    for profile in window:
        last: dict[str, int] = {}
        for call in profile.calls:
            group, number = call.arguments.group, call.number or 0
            if group is None or call.arguments.op in _MESSAGES:
                continue
            if number <= last.get(group, 0):
                unnumbered.add(group)
            last[group] = number
    return unnumbered


def _split_names(window: list[Profile]) -> set[str]:
    """The names under which ranks list different members."""
    members = defaultdict(set)
    for profile in window:
        for key, group in profile.groups.items():
            members[key].add(group.ranks)
            if group.has_gloo:
                members[_GLOO].add(group.ranks)
    return {key for key, lists in members.items() if len(lists) > 1}


def _process(run: str, profile: Profile, shared: _Shared) -> Process:
    """The process that a profile is of."""
    name = f"{run}-r{profile.rank}"
    return Process(
        name=name,
        framework=_NAME,
        run=run,
        job=run,
        started_wall_ns=profile.start_ns,
        started_ns=profile.start_ns,  # a profile's times are dates
        rank=profile.rank,
        world_size=profile.world_size,
        host=profile.host,
        clock=profile.host or name,
        capture=_NAME,
        capabilities=_CAPABILITIES,
        limits=tuple(_limits(profile, shared)),
    )


def _limits(profile: Profile, shared: _Shared) -> Iterator[str]:
    """What one rank's profile cannot show."""
    yield (
        "a profile shows no hang, nothing outside its window, and no source lines, reduce ops, "
        "roots, settings or handles (to see those, set COLLTRACE_DIR)"
    )
    on_gloo = [call.arguments for call in profile.calls if not call.on_device]
    if on_gloo:
        yield from _gloo_limits(on_gloo, shared)
    for arguments in dict.fromkeys(call.arguments for call in profile.calls):
        sizes = arguments.sizes
        if "dtype" in sizes and sizes["nbytes"] is None:
            yield f"the width of the type {sizes['dtype']} is not known, so its bytes are not given"
            break
    if profile.has_other_kernels:
        yield "some NCCL kernels belong to no single call, as those of CUDA graphs and batches do"


def _gloo_limits(on_gloo: list[Arguments], shared: _Shared) -> Iterator[str]:
    """What a profile cannot show of its calls on gloo."""
    if not shared.gloo_is_placed:
        yield (
            "calls on gloo are not compared, and show no straggler: the job has several groups, "
            "and no event names one"
        )
    if all(arguments.dtype is None for arguments in on_gloo):
        yield "sizes and peers on gloo are not compared (profile with record_shapes=True)"


class _RankBuilder:
    """Turns one profile into the segment that a recorder would have written."""

    def __init__(self, process: Process, profile: Profile, shared: _Shared) -> None:
        self._builder, self._profile, self._shared = SegmentBuilder(process), profile, shared
        self._end_ns = profile.end_ns
        self._signatures: dict[tuple[Arguments, bool], int] = {}

    def source(self) -> MemorySource:
        """All calls, with the steps between them."""
        steps, base_ns = deque(self._profile.steps), self._profile.base_ns
        for index, call in enumerate(self._profile.calls, 1):  # from 1: earlier calls are lacking
            while steps and steps[0][0] <= call.issued_ns:
                start_ns, step = steps.popleft()
                self._builder.event(Kind.STEP, base_ns + start_ns, value=step)
            issued_ns = base_ns + call.issued_ns
            self._builder.call(self._signature(call), issued_ns, seq=self._seq(call), index=index)
            self._add_times(call, index)
        return self._builder.source()

    def _seq(self, call: ProfiledCall) -> int | None:
        """A collective's seq, where torch's numbers can be used. Others are counted."""
        if call.number is None or call.arguments.op in _MESSAGES:
            return None
        if call.arguments.group in self._shared.unnumbered:
            return None
        return call.number - 1

    def _add_times(self, call: ProfiledCall, index: int) -> None:
        """Add a call's start and end. One without a kernel is taken to end with the profile."""
        event, base_ns = self._builder.event, self._profile.base_ns
        if call.on_device:
            event(Kind.DONE, base_ns + call.returned_ns, index, detail=Done.ENQUEUED)
        if call.ran_ns is None:
            event(Kind.DONE, self._end_ns, index, detail=Done.UPPER_BOUND)
        elif call.on_device:
            event(Kind.DEVICE_START, base_ns + call.ran_ns[0], index, detail=Reached.CALL)
            event(Kind.DONE, base_ns + call.ran_ns[1], index, detail=Done.DEVICE)
        else:
            event(Kind.DONE, base_ns + call.ran_ns[1], index)

    def _signature(self, call: ProfiledCall) -> int:
        """The ref of a call's signature."""
        arguments = call.arguments
        key = arguments, call.on_device
        if key not in self._signatures:
            group, peer = self._group_and_peer(arguments)
            mode, backend = "blocking", "gloo"  # no event shows its wait, so all its time is one
            if call.on_device:
                mode, backend = "managed" if arguments.is_async else "blocking", "nccl"
            self._signatures[key] = self._builder.signature(
                arguments.op,
                group=group,
                mode=mode,
                queued=call.on_device,
                backend=backend,
                peer=peer,
                batched=arguments.op in _MESSAGES,  # it may have been, for all that is known
                **arguments.sizes,
            )
        return self._signatures[key]

    def _group_and_peer(self, arguments: Arguments) -> tuple[int, int | None]:
        """The ref of a call's group, or 0 if the call cannot be placed; and its global peer."""
        key, group = self._listed_group(arguments)
        if group is None:
            return 0, None
        peer = None
        if arguments.op in _MESSAGES:
            if arguments.peer is None or arguments.peer >= len(group.ranks):
                return 0, None
            peer = group.ranks[arguments.peer]
        if key in self._shared.split:
            key = f"{key}@{group.ranks[0]}"
        return self._builder.group(key, group.ranks, name=group.name), peer

    def _listed_group(self, arguments: Arguments) -> tuple[str, ListedGroup | None]:
        """The group that a call is on, with a key for it. gloo's calls are counted apart."""
        groups = self._profile.groups
        if arguments.group is not None:
            return arguments.group, groups.get(arguments.group)
        if not self._shared.gloo_is_placed:
            return "", None
        return _GLOO, next((group for group in groups.values() if group.has_gloo), None)
