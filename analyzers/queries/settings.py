"""The settings that differ between ranks, sorted by how much that matters."""

from dataclasses import dataclass

from colltrace.analyzers.evidence import Evidence
from colltrace.analyzers.model.setting_rules import Rule
from colltrace.analyzers.model.settings import differing_settings


@dataclass(frozen=True)
class SettingValues:
    """A variable, version or library, with the ranks that have each of its values."""

    name: str
    must_agree: bool
    values: list[tuple[str | None, list[int]]]  # the rarest first; None: not set


@dataclass(frozen=True)
class SettingsOverview:
    """All settings that differ between ranks."""

    suspect: list[SettingValues]  # those that must agree, and then those that no rule knows
    harmless: list[SettingValues]


def settings_overview(evidence: Evidence) -> SettingsOverview:
    """The settings that differ, apart from those that are known to be free to."""
    suspect, harmless = [], []
    for setting in evidence.derive(differing_settings):
        values = sorted(setting.values.items(), key=lambda pair: len(pair[1]))
        entry = SettingValues(setting.name, setting.rule is Rule.MUST_AGREE, values)
        if setting.rule in (Rule.MUST_AGREE, Rule.UNLISTED):
            suspect.append(entry)
        else:
            harmless.append(entry)
    suspect.sort(key=lambda entry: not entry.must_agree)
    return SettingsOverview(suspect, harmless)
