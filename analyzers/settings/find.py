"""Variables, versions and libraries that differ between ranks."""

from collections.abc import Iterator
from dataclasses import replace

from colltrace.analyzers.evidence import Analyzer, Evidence
from colltrace.analyzers.finding import Finding, Precedence, Side
from colltrace.analyzers.model.majority import minority
from colltrace.analyzers.model.setting_rules import Rule
from colltrace.analyzers.model.settings import Setting, differing_settings
from colltrace.analyzers.model.waits.stalls import fatal_waits, stalled_waits
from colltrace.analyzers.wording.calls import describe, place, sides_of
from colltrace.analyzers.wording.waits import longest, outcome

_MAX_NOTES = 8  # hosts of two kinds may differ in dozens of harmless variables


def find(evidence: Evidence) -> Iterator[Finding]:
    """A warning for each setting that must agree and does not, and a note for each unknown one."""
    unlisted = []
    for setting in evidence.derive(differing_settings):
        if setting.rule is Rule.MUST_AGREE:
            yield _as_cause(evidence, setting, _warning(evidence, setting))
        elif setting.rule is Rule.UNLISTED:
            unlisted.append(setting)
    for setting in unlisted[:_MAX_NOTES]:
        yield _note(evidence, setting)
    if len(unlisted) > _MAX_NOTES:
        evidence.unchecked.append(
            f"{len(unlisted):,} settings that no rule knows differ between ranks, and only "
            f"{_MAX_NOTES} are listed; the dashboard's settings tab has all"
        )


def _warning(evidence: Evidence, setting: Setting) -> Finding:
    """The finding for a setting that must agree."""
    hint = (
        "All ranks must share this. Set it in one place, in the launcher, and check that every "
        "host has the same environment."
    )
    culprits = minority(list(setting.values.values()))
    return replace(_note(evidence, setting), severity="warning", hint=hint, culprits=culprits)


def _note(evidence: Evidence, setting: Setting) -> Finding:
    """The finding for a setting that differs, which may be no fault."""
    sides = []
    for value, ranks in setting.values.items():
        sides.append(Side(tuple(sorted(ranks)), setting.in_words(value)))
    return Finding(
        kind="config_mismatch",
        severity="note",
        summary=_summary(evidence, setting),
        hint=f"This may be harmless. If all ranks must share it, pass --must-agree {setting.name}.",
        sides=tuple(sides),
    )


def _summary(evidence: Evidence, setting: Setting) -> str:
    """Such as "NCCL_PROTO differs on rank 2"."""
    kind, _, name = setting.name.rpartition(":")
    if kind == "library":
        return f"{name} is loaded on only some ranks"
    if kind == "version":
        name = f"the {name} version"
    outvoted = minority(list(setting.values.values()))
    if not outvoted:
        return f"{name} differs between ranks"
    return f"{name} differs on {evidence.names.subject(outvoted)}"


def _as_cause(evidence: Evidence, setting: Setting, warning: Finding) -> Finding:
    """The warning as an error, if all calls agree and one hangs among ranks that differ in it."""
    waits = evidence.derive(stalled_waits) or evidence.derive(fatal_waits)
    groups = {wait.key.group: wait.call.group for wait in waits.values()}
    involved: set[int] = set()
    for group in filter(None, groups.values()):
        involved.update(group.ranks)
    met = [ranks for ranks in setting.values.values() if not involved.isdisjoint(ranks)]
    if len(met) < 2:
        return warning
    call = longest(waits).call
    parties = []
    for value, ranks in setting.values.items():
        for rank in ranks:
            frames = call.frames if rank in involved else ()
            parties.append((rank, setting.in_words(value), frames))
    return replace(
        warning,
        severity="error",
        summary=f"{warning.summary}, and {describe(call.signature)} does not complete",
        sides=sides_of(parties),
        details=(f"{place(evidence, call)}; all ranks agree on the call", outcome(evidence, waits)),
        group=call.group.id if call.group else None,
        seq=call.seq,
        step=call.step,
        precedence=Precedence.SETTINGS,
        call_indices={rank: wait.call.index for rank, wait in waits.items()},
    )


ANALYZER = Analyzer(find)
