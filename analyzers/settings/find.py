"""Variables, versions and libraries that differ between ranks."""

from collections.abc import Iterator
from dataclasses import replace

from colltrace.analyzers.evidence import Analyzer, Evidence
from colltrace.analyzers.finding import Finding, Precedence, Side
from colltrace.analyzers.model.majority import minority
from colltrace.analyzers.model.setting_rules import Rule
from colltrace.analyzers.model.settings import Setting, differing_settings
from colltrace.analyzers.model.stalls import fatal_waits, stalled_waits
from colltrace.analyzers.wording.calls import describe, place, sides_of
from colltrace.analyzers.wording.waits import longest, outcome

_MAX_NOTES = 8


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
