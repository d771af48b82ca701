"""Variables, versions and libraries that differ between ranks."""

from collections import defaultdict
from dataclasses import dataclass

from colltrace.analyzers.evidence import Evidence
from colltrace.analyzers.model.rank_state import RankStates
from colltrace.analyzers.model.setting_rules import Rule, rule_for
from colltrace.format.records import Process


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
