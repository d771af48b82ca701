"""The differences in what two runs were given: settings, versions, ranks and hosts."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from colltrace.analyzers.diff.result import Difference
from colltrace.analyzers.evidence import Evidence
from colltrace.analyzers.model.setting_rules import Rule, meaning_of, names_a_launch, rule_for
from colltrace.analyzers.model.settings import settings_of
from colltrace.analyzers.text import plural
from colltrace.trace.trace import Trace

_MAX_NAMED = 4  # of a setting's values, and of hosts
_ABSENT = {"library": "not loaded", "version": "none"}
_Variants = list[tuple[dict[str, str], list[int]]]  # each set of settings, with its ranks
_Values = dict[str | None, list[int]]


def records_settings(trace: Trace) -> bool:
    """Whether a trace says what was set and loaded. Only one that watched the job does."""
    return trace.processes[trace.ranks[0]].shows.heartbeats


def environment_differences(good: Evidence, bad: Evidence) -> Iterator[Difference]:
    """All of them: the job's size, the settings that steer calls, the other ones, the hosts."""
    old, new = good.trace.world_size, bad.trace.world_size
    if old != new:
        yield Difference("environment", "ranks", f"{old:,} -> {plural(new, 'rank')}", old, new)
    yield from _settings(good, bad)
    yield from _hosts(good.trace, bad.trace)


def _settings(good: Evidence, bad: Evidence) -> Iterator[Difference]:
    """The variables, versions and libraries that differ."""
    old, new = _variants(good.trace), _variants(bad.trace)
    old_names, new_names = _names(old), _names(new)
    names = old_names & new_names
    if records_settings(good.trace) and records_settings(bad.trace):
        names = old_names | new_names
    resized = good.trace.world_size != bad.trace.world_size
    for name in sorted(names, key=lambda name: (rule_for(name) is not Rule.MUST_AGREE, name)):
        was, now = _values(name, old), _values(name, new)
        if names_a_launch(name) or _mean_the_same(name, was, now, resized):
            continue
        kind, _, short = name.rpartition(":")
        summary = f"{short}: {_in_words(kind, was, good)} -> {_in_words(kind, now, bad)}"
        extra = {"name": short}
        yield Difference("environment", kind or "setting", summary, [*was], [*now], extra=extra)


def _variants(trace: Trace) -> _Variants:
    """The settings of the ranks that got as far as initializing."""
    alike = defaultdict(list)
    for rank, process in trace.processes.items():
        if process.initialized:
            alike[settings_of(process)].append(rank)
    return [(dict(items), ranks) for items, ranks in alike.items()]


def _names(variants: _Variants) -> set[str]:
    """The settings that any rank has."""
    return {name for settings, _ in variants for name in settings}


def _values(name: str, variants: _Variants) -> _Values:
    """The ranks that have each value of a setting, the commonest first. None: not set."""
    values: _Values = defaultdict(list)
    for settings, ranks in variants:
        values[settings.get(name)] += ranks
    if name.startswith("version:") and len(values) > 1:
        values.pop(None, None)  # a process that ended early may not have learnt it yet
    return dict(sorted(values.items(), key=lambda pair: -len(pair[1])))


def _mean_the_same(name: str, was: _Values, now: _Values, resized: bool) -> bool:
    """Whether two runs have the same values. With more ranks, one for each rank has more."""
    old, new = ({meaning_of(name, value) for value in values} for values in (was, now))
    if resized and min(len(old), len(new)) > 1:
        return old <= new or new <= old
    return old == new


def _in_words(kind: str, values: _Values, evidence: Evidence) -> str:
    """A setting's values, with the ranks of each if there are several."""
    absent, texts = _ABSENT.get(kind, "not set"), []
    for value, ranks in values.items():
        text = absent if value is None else value or '""'
        if len(values) > 1:
            text += f" on {evidence.names.label(ranks)}"
        texts.append(text)
    return _some_of(texts)


def _hosts(good: Trace, bad: Trace) -> Iterator[Difference]:
    """The hosts that only one of the runs used, and how many ranks share one."""
    old, new = _ranks_by_host(good), _ranks_by_host(bad)
    if not old or not new:
        return
    parts = []
    if len(old) != len(new) or good.world_size == bad.world_size:
        was, now = _layout(old), _layout(new)
        parts += [f"{was} -> {now}"] * (was != now)
    for words, hosts in (("new", new.keys() - old.keys()), ("gone", old.keys() - new.keys())):
        if hosts:
            parts.append(f"{words}: {_some_of(sorted(hosts))}")
    if parts:
        yield Difference("environment", "hosts", "; ".join(parts), sorted(old), sorted(new))


def _ranks_by_host(trace: Trace) -> Counter[str]:
    """How many ranks each named host has."""
    return Counter(process.host for process in trace.processes.values() if process.host)


def _layout(hosts: Counter[str]) -> str:
    """Such as "4 hosts of 8 ranks"."""
    least, most = min(hosts.values()), max(hosts.values())
    ranks = plural(most, "rank") if least == most else f"{least:,} to {most:,} ranks"
    return f"{plural(len(hosts), 'host')} of {ranks}"


def _some_of(texts: Sequence[str]) -> str:
    """The first few texts, and how many more there are."""
    listed = ", ".join(texts[:_MAX_NAMED])
    if len(texts) > _MAX_NAMED:
        return f"{listed} and {len(texts) - _MAX_NAMED:,} more"
    return listed
