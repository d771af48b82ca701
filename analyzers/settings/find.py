"""Variables, versions and libraries that differ between ranks."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace

from colltrace.analyzers.describe import describe, sides_of
from colltrace.analyzers.evidence import Analyzer, Evidence
from colltrace.analyzers.finding import Finding, Precedence, Side
from colltrace.analyzers.majority import minority
from colltrace.analyzers.setting_rules import Rule, rule_for
from colltrace.analyzers.states import RankStates
from colltrace.analyzers.unexplained import fatal_waits, stalled_waits
from colltrace.analyzers.waiting import longest, outcome, place
from colltrace.format.records import Process

_MAX_NOTES = 8


@dataclass(frozen=True)
class Setting:
    name: str
    rule: Rule
    values: dict[str | None, list[int]]  # the ranks that have each value; None: not set

    def told(self, value: str | None) -> str:
        kind, _, name = self.name.rpartition(":")
        if kind == "library":
            return f"{name} {'not ' * (value is None)}loaded"
        return f"{name} not set" if value is None else f"{name}{' ' if kind else '='}{value}"


def differing_settings(evidence: Evidence) -> list[Setting]:
    alike = defaultdict(list)
    for rank, state in evidence.survey(RankStates).items():
        alike[_settings_of(state.process)].append(rank)
    variants = [(dict(items), ranks) for items, ranks in alike.items()]
    settings = []
    for name in sorted({name for variant, _ in variants for name in variant}):
        values: defaultdict[str | None, list[int]] = defaultdict(list)
        for variant, ranks in variants:
            # A process that ended early may not have learnt a version yet.
            if name in variant or not name.startswith("version:"):
                values[variant.get(name)] += ranks
        if len(values) > 1:
            settings.append(Setting(name, rule_for(name, evidence.options.must_agree), values))
    return settings


def _settings_of(process: Process) -> tuple[tuple[str, str], ...]:
    versions = ((f"version:{name}", value) for name, value in process.versions.items())
    libraries = ((f"library:{name}", "loaded") for name in process.libraries)
    return *process.settings.items(), *versions, *libraries


def find(evidence: Evidence) -> Iterator[Finding]:
    settings = evidence.derive(differing_settings)
    yield from (_finding(evidence, s) for s in settings if s.rule is Rule.MUST_AGREE)
    unlisted = [setting for setting in settings if setting.rule is Rule.UNLISTED]
    yield from (_finding(evidence, setting) for setting in unlisted[:_MAX_NOTES])


def _finding(evidence: Evidence, setting: Setting) -> Finding:
    binding = setting.rule is Rule.MUST_AGREE
    odd = minority(list(setting.values.values()))
    kind, _, name = setting.name.rpartition(":")
    subject = f"the {name} version" if kind == "version" else name
    where = f"on {evidence.names.subject(odd)}" if odd else "between ranks"
    summary = f"{subject} differs {where}"
    if kind == "library":
        summary = f"{name} is loaded on only some ranks"
    sides = tuple(Side(tuple(sorted(r)), setting.told(v)) for v, r in setting.values.items())
    hint = (
        "All ranks must share this. Set it in one place, in the launcher, and check that every "
        "host has the same environment."
        if binding
        else f"This may be harmless. If all ranks must share it, pass --must-agree {setting.name}."
    )
    finding = Finding(
        "config_mismatch", "warning" if binding else "note", summary, hint, odd * binding, sides
    )
    return _as_cause(evidence, setting, finding) if binding else finding


def _as_cause(evidence: Evidence, setting: Setting, finding: Finding) -> Finding:
    """Where all calls agree and one still hangs among ranks that differ in it."""
    waits = evidence.derive(stalled_waits) or evidence.derive(fatal_waits)
    groups = {wait.key.group: wait.call.group for wait in waits.values()}
    involved = {rank for group in groups.values() if group for rank in group.ranks}
    if sum(not involved.isdisjoint(ranks) for ranks in setting.values.values()) < 2:
        return finding
    call = longest(waits).call
    sides = sides_of(
        (rank, setting.told(value), call.frames if rank in involved else ())
        for value, ranks in setting.values.items()
        for rank in ranks
    )
    return replace(
        finding,
        severity="error",
        summary=f"{finding.summary}, and {describe(call.signature)} does not complete",
        sides=sides,
        details=(f"{place(evidence, call)}; all ranks agree on the call", outcome(evidence, waits)),
        group=call.group.id if call.group else None,
        seq=call.seq,
        step=call.step,
        precedence=Precedence.SETTINGS,
        at={rank: wait.call.index for rank, wait in waits.items()},
    )


ANALYZER = Analyzer(find)
