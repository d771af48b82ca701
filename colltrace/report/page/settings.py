"""Settings that differ between ranks."""

from dash import html

from colltrace.analyzers.evidence import Evidence
from colltrace.analyzers.model.setting_rules import Rule
from colltrace.analyzers.model.settings import Setting, differing_settings
from colltrace.report.page.blocks import Node, box, card, folded, more, span, table

_MAX_SETTINGS, _MAX_VALUES, _MAX_LENGTH = 30, 5, 300
_HEADS = ["Setting", "Values"]


def settings_panel(evidence: Evidence) -> Node:
    settings = evidence.derive(differing_settings)
    binding = [setting for setting in settings if setting.rule is Rule.MUST_AGREE]
    suspect = binding + [setting for setting in settings if setting.rule is Rule.UNLISTED]
    harmless = [s for s in settings if s.rule not in (Rule.MUST_AGREE, Rule.UNLISTED)]
    about = "Variables, versions and libraries, the rarest value first."
    if not suspect:
        about = "None that matters: the ranks share every recorded variable, version and library"
        about += ", but for those below." if harmless else "."
    return card(
        "Settings that differ between ranks",
        about,
        _table(evidence, suspect) if suspect else None,
        folded(f"{len(harmless):,} that may differ", _table(evidence, harmless))
        if harmless
        else None,
    )


def _table(evidence: Evidence, settings: list[Setting]) -> Node:
    rows = [_row(evidence, setting) for setting in settings[:_MAX_SETTINGS]]
    return [table(_HEADS, rows, "settings"), more(len(settings) - _MAX_SETTINGS, "settings")]


def _row(evidence: Evidence, setting: Setting) -> list[Node]:
    values = sorted(setting.values.items(), key=lambda pair: len(pair[1]))
    lines = [
        box(
            "frame",
            html.Code("not set" if value is None else value[:_MAX_LENGTH] or '""'),
            evidence.names.label(ranks),
        )
        for value, ranks in values[:_MAX_VALUES]
    ]
    tag = span("tag culprit", "must agree") if setting.rule is Rule.MUST_AGREE else None
    return [
        box("who", setting.name, tag),
        box("", lines, more(len(values) - _MAX_VALUES, "values")),
    ]
