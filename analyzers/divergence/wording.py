"""A dispute in words."""

from colltrace.analyzers.divergence.classify import Edit
from colltrace.analyzers.divergence.dispute import Dispute
from colltrace.analyzers.divergence.hints import hint_for, swaps_models
from colltrace.analyzers.divergence.sequence import PASSES
from colltrace.analyzers.evidence import Evidence
from colltrace.analyzers.finding import Finding, Precedence, Side
from colltrace.analyzers.model.signatures import differences
from colltrace.analyzers.model.sites import site
from colltrace.analyzers.text import plural, verb
from colltrace.analyzers.wording.calls import describe, located, place, sides_of
from colltrace.format.ops import Lane
from colltrace.format.ranks import from_ranges
from colltrace.trace.log import ABSENT, Call

_KINDS = {
    Edit.ARGUMENT: "argument_mismatch",
    Edit.SWAP: "order_mismatch",
    Edit.EARLY: "order_mismatch",
    Edit.OTHER: "order_mismatch",
}
_SUMMARIES = {
    Edit.ARGUMENT: "{who} give{s} {own.op} another {aspect} than {others}",
    Edit.SWAP: "{who} make{s} {own_calls} in another order than {others}",
    Edit.SKIP: "{who} skip{s} {their_calls} that {others} make{others_s}",
    Edit.FEWER: "{who} skip{s} {their_calls} that {others} make{others_s}",
    Edit.EXTRA: "{who} make{s} {own_calls} that {others} {others_do} not",
    Edit.MORE: "{who} make{s} {calls} more than {others}",
    Edit.EARLY: "{who} skip{s} or postpone{s} {their_call} that {others} make{others_s}",
    Edit.OTHER: "{who} call{s} {own.op} where {others} call{others_s} {theirs.op}",
    Edit.LEFT: "{who} finished without {their_call} that {others} make{others_s}",
}
_UNDECIDED_SUMMARIES = {
    Edit.ARGUMENT: "{both} disagree on the {aspect} of {their_call}",
    Edit.SWAP: "{both} make {own_calls} in opposite order",
    Edit.SKIP: "{who} make{s} {calls} fewer than {others}",
    Edit.FEWER: "{who} make{s} {calls} fewer than {others}",
}
_CREATION_SUMMARIES = {
    Edit.SWAP: "{who} create{s} groups in another order than {others}",
    Edit.SKIP: "{who} never create{s} a group that {others} create{others_s}",
    Edit.LEFT: "{who} never create{s} a group that {others} create{others_s}",
    Edit.EXTRA: "{who} create{s} a group that {others} {others_do} not",
}
_MISCOUNTS = (Edit.FEWER, Edit.MORE, Edit.SKIP, Edit.EXTRA, Edit.LEFT)


def verdict(evidence: Evidence, dispute: Dispute) -> Finding:
    creation = dispute.key.lane is Lane.CREATION
    edit, usual = dispute.diagnosis.edit, dispute.camps[0]
    # torch numbers groups as they are made, so one that some ranks never make does harm only later.
    harmless = creation and edit is Edit.LEFT and usual.call.done_ns != ABSENT
    made = (from_ranges(camp.call.signature.members or ()) for camp in dispute.camps)
    solitary = creation and all(len(members) == 1 for members in made)  # these connect to nobody
    began = dispute.drift_call or usual.call
    return Finding(
        kind="group_mismatch" if creation else _KINDS.get(edit, "missing_call"),
        severity="note" if solitary else "warning" if harmless else "error",
        summary=_summary(evidence, dispute),
        hint=hint_for(dispute),
        culprits=dispute.culprits,
        sides=_sides(dispute),
        details=(_where(evidence, dispute), *_origin(evidence, dispute)),
        group=dispute.key.group,
        seq=dispute.seq,
        lane=dispute.key.lane,
        step=began.step,
        extra={"began_at": _began_at(dispute)},
        precedence=_precedence(dispute),
        at={} if dispute.silent or harmless else _indices(dispute),
    )


def _precedence(dispute: Dispute) -> Precedence:
    if dispute.key.lane is Lane.CREATION:
        return Precedence.GROUPS
    return Precedence.ABSENCE if dispute.diagnosis.edit is Edit.LEFT else Precedence.DIVERGENCE


def _indices(dispute: Dispute) -> dict[int, int]:
    return {rank: call.index for camp in dispute.camps for rank, call in camp.calls.items()}


def _summary(evidence: Evidence, dispute: Dispute) -> str:
    usual, odd = dispute.camps[0].ranks, [r for camp in dispute.camps[1:] for r in camp.calls]
    theirs, own = (camp.call.signature for camp in dispute.camps[:2])
    count, differing = dispute.diagnosis.count, differences(theirs, own)
    aspect = "shape" if differing[:1] == ["size"] and own.shapes else "".join(differing[:1])
    return _template(dispute).format(
        who=evidence.names.subject(odd),
        s=verb(odd, "s", ""),
        others=evidence.names.subject(usual),
        others_s=verb(usual, "s", ""),
        others_do=verb(usual, "does", "do"),
        both=evidence.names.both(usual, odd),
        theirs=theirs,
        own=own,
        their_call=_article(theirs.op),
        their_calls=_article(theirs.op) if count == 1 else plural(count, "call"),
        own_calls=_article(own.op) if count == 1 else plural(count, "call"),
        calls=plural(count, f"{(own if dispute.diagnosis.edit is Edit.MORE else theirs).op} call"),
        aspect=aspect,
    )


def _template(dispute: Dispute) -> str:
    edit = dispute.diagnosis.edit
    if dispute.key.lane is Lane.CREATION:
        return _CREATION_SUMMARIES.get(edit, "{both} give new_group different members")
    if swaps_models(dispute):
        return "{both} reduce the gradients of {theirs.owner} and {own.owner} in opposite order"
    if edit is Edit.OTHER and len({camp.call.signature.op for camp in dispute.camps[:2]}) == 1:
        if dispute.culprits:
            return "{who} make{s} another {own.op} than {others}"
        return "{both} are in different {own.op} calls"
    if not dispute.culprits and edit in _UNDECIDED_SUMMARIES:
        return _UNDECIDED_SUMMARIES[edit]
    if edit is Edit.LEFT and dispute.camps[0].ranks[0] in dispute.culprits:
        return "{others} make{others_s} {their_call} that {who} finished without"
    return _SUMMARIES[edit]


def _article(noun: str) -> str:
    return f"an {noun}" if noun[:1] in "aeiou" else f"a {noun}"


def _sides(dispute: Dispute) -> tuple[Side, ...]:
    threads = {camp.call.signature.thread for camp in dispute.camps}
    reduce_ops = {camp.call.signature.reduce_op for camp in dispute.camps} - {None}
    parties = []
    for number, camp in enumerate(dispute.camps):
        following = dispute.following[number] if number < 2 else None
        for rank, call in camp.calls.items():
            what = describe(call.signature)
            if dispute.diagnosis.edit is Edit.LEFT and number:
                what = "finished" if call.signature.op == "finalize" else f"finished after {what}"
            if number and dispute.drift_call is dispute.camps[0].call:
                what += ", out of step with the others"
            if len(reduce_ops) > 1 and call.signature.reduce_op == "sum":
                what += " with sum"
            if len(threads) > 1:
                what += f" from thread {call.signature.thread or 'main'}"
            parties.append((rank, what + _then(camp.call, following), call.frames))
    return sides_of(parties)


def _then(call: Call, following: Call | None) -> str:
    if following is None:
        return ""
    if following.signature.owner not in (None, call.signature.owner):
        return f", then {following.signature.owner}"
    same = describe(following.signature) == describe(call.signature)
    return f", then the one at {site(following.frames)}" if same else f", then {located(following)}"


def _where(evidence: Evidence, dispute: Dispute) -> str:
    text = place(evidence, dispute.camps[0].call)
    if dispute.groups > 1:
        text += f", and {plural(dispute.groups - 1, 'more group')} alike"
    if dispute.agreed > 1:
        text += f"; the {dispute.agreed:,} calls before it agree"
    return text + ("; the job ran on, with wrong results" if dispute.silent else "")


def _began_at(dispute: Dispute) -> list[int]:
    """The first and the last position at which the fault can have begun."""
    if dispute.drift_call:
        return [dispute.drift_call.seq] * 2
    run = dispute.diagnosis.run if dispute.diagnosis.edit in _MISCOUNTS else 0
    return [dispute.seq - run, dispute.seq]


def _origin(evidence: Evidence, dispute: Dispute) -> list[str]:
    usual, odd = (evidence.names.subject(camp.ranks) for camp in dispute.camps[:2])
    drift, call, diagnosis = dispute.drift, dispute.drift_call, dispute.diagnosis
    if dispute.surfaced is not None:
        return [f"the calls after it look alike, so it only showed at call {dispute.surfaced:,}"]
    if drift and call:
        when = f"at step {call.step:,}, " if call.step else ""
        again = f" ({plural(drift.times, 'time')} in all)" if drift.times > 1 else ""
        return [
            f"it began {when}before call {call.seq:,}: {odd} made "
            f"{plural(drift.odd, *PASSES[drift.kind])} where {usual} made {drift.usual}{again}"
        ]
    first, last = _began_at(dispute)
    if first == last:
        return []
    more, fewer = (odd, usual) if diagnosis.edit in (Edit.MORE, Edit.EXTRA) else (usual, odd)
    return [
        f"{fewer} made {plural(diagnosis.run, 'such call')} in a row and {more} at least "
        f"{diagnosis.run + diagnosis.count:,}; as they are alike, it may have begun at any of "
        f"calls {first:,}-{last:,}"
    ]
