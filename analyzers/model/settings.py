"""Variables, versions and libraries that differ between ranks."""

from collections import defaultdict
from dataclasses import dataclass

from colltrace.analyzers.evidence import Evidence
from colltrace.analyzers.model.rank_state import RankStates
from colltrace.analyzers.model.setting_rules import Rule, meaning_of, rule_for
from colltrace.format.records import Process

_Values = dict[str | None, list[int]]


@dataclass(frozen=True)
class Setting:
    """A variable such as "NCCL_ALGO", a "version:torch" or a "library:libnccl.so.2"."""

    name: str
    rule: Rule
    values: _Values  # the ranks that have each value; None: not set

    def in_words(self, value: str | None) -> str:
        """The setting with one of its values, such as "NCCL_ALGO=Ring" or "torch 2.13.0"."""
        kind, _, name = self.name.rpartition(":")
        if kind == "library":
            return f"{name} not loaded" if value is None else f"{name} loaded"
        if value is None:
            return f"{name} not set"
        if kind == "version":
            return f"{name} {value}"
        return f"{name}={value}"


def differing_settings(evidence: Evidence) -> list[Setting]:
    """Every setting in which the ranks that got as far as initializing differ, by name."""
    alike = defaultdict(list)
    for rank, state in evidence.survey(RankStates).items():
        if state.process.initialized:
            alike[settings_of(state.process)].append(rank)
    variants = [(dict(items), ranks) for items, ranks in alike.items()]
    names: set[str] = set()
    for variant, _ in variants:
        names.update(variant)
    settings = []
    for name in sorted(names):
        values = _values_of(name, variants)
        if len(values) > 1:
            settings.append(Setting(name, rule_for(name, evidence.options.must_agree), values))
    return settings


def _values_of(name: str, variants: list[tuple[dict[str, str], list[int]]]) -> _Values:
    """The ranks that have each value of a setting, in one spelling for each meaning."""
    spellings: dict[str | None, str | None] = {None: None}
    values: _Values = {}
    for variant, ranks in variants:
        value = variant.get(name)
        if value is None and name.startswith("version:"):
            continue  # a process that ended early may not have learnt it yet
        spelling = spellings.setdefault(meaning_of(name, value), value)
        values.setdefault(spelling, []).extend(ranks)
    return values


def settings_of(process: Process) -> tuple[tuple[str, str], ...]:
    """A process's variables, versions and libraries, as names and values."""
    settings = dict(process.settings)
    for name, version in process.versions.items():
        settings[f"version:{name}"] = version
    for name in process.libraries:
        settings[f"library:{name}"] = "loaded"
    return tuple(settings.items())
