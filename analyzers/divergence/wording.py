"""A dispute in words."""

from colltrace.analyzers.divergence.classify import Edit
from colltrace.analyzers.divergence.dispute import Dispute
from colltrace.analyzers.divergence.hints import hint_for, replays_another_graph, swaps_models
from colltrace.analyzers.divergence.stacks import distinct_function
from colltrace.analyzers.evidence import Evidence
from colltrace.analyzers.finding import Finding, Precedence, Severity, Side
from colltrace.analyzers.model.signatures import differences
from colltrace.analyzers.model.sites import site
from colltrace.analyzers.text import plural, verb
from colltrace.analyzers.wording.calls import describe, located, place, sides_of
from colltrace.format.journal import Kind
from colltrace.format.ops import Lane
from colltrace.format.ranks import from_ranges
from colltrace.format.records import Signature
from colltrace.trace.log import ABSENT, Call

_KINDS = {
    Edit.ARGUMENT: "argument_mismatch",
    Edit.SUBJECT: "order_mismatch",
    Edit.SWAP: "order_mismatch",
    Edit.EARLY: "order_mismatch",
    Edit.OTHER: "order_mismatch",
}
_SUMMARIES = {
    Edit.ARGUMENT: "{who} give{s} {own.exact_op} another {aspect} than {others}",
    Edit.SUBJECT: "{who} {own_verb}{s} {own.subject!r} where {others} {own_verb}{others_s} "
    "{theirs.subject!r}",
    Edit.SWAP: "{who} make{s} {own_calls} in another order than {others}",
    Edit.SKIP: "{who} skip{s} {their_calls} that {others} make{others_s}",
    Edit.FEWER: "{who} skip{s} {their_calls} that {others} make{others_s}",
    Edit.EXTRA: "{who} make{s} {own_calls} that {others} {others_do} not",
    Edit.MORE: "{who} make{s} {calls} more than {others}",
    Edit.EARLY: "{who} skip{s} or postpone{s} {their_call} that {others} make{others_s}",
    Edit.OTHER: "{who} call{s} {own.exact_op} where {others} call{others_s} {theirs.exact_op}",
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
_VERBS = {"broadcast": "broadcast", "gather": "gather", "all_gather": "gather"}  # the rest reduce
_MISCOUNTS = (Edit.FEWER, Edit.MORE, Edit.SKIP, Edit.EXTRA, Edit.LEFT)
_WORK = {
    Kind.FORWARD: ("forward pass", "forward passes"),
    Kind.BACKWARD: ("backward pass", "backward passes"),
    Kind.STEP: ("optimizer step", "optimizer steps"),
    Kind.CALL: ("call on other groups", "calls on other groups"),
}


def finding_for(evidence: Evidence, dispute: Dispute) -> Finding:
    """A dispute as a finding."""
    indices = {}
    if not dispute.silent and not _is_harmless_so_far(dispute):
        indices = {rank: call.index for rank, call in dispute.calls.items()}
    return Finding(
        kind=_kind(dispute),
        severity=_severity(dispute),
        summary=_summary(evidence, dispute),
        hint=hint_for(evidence.names, dispute),
        culprits=dispute.culprits,
        sides=_sides(dispute),
        details=(
            _where(evidence, dispute),
            *_origin(evidence, dispute),
            *_stacks(evidence, dispute),
        ),
        group=dispute.key.group,
        seq=dispute.seq,
        lane=dispute.key.lane,
        step=(dispute.began_with or dispute.usual.call).step,
        extra={"began_at": _began_at(dispute)},
        precedence=_precedence(dispute),
        call_indices=indices,
    )


def _kind(dispute: Dispute) -> str:
    """The kind of finding that a dispute makes."""
    if dispute.key.lane is Lane.CREATION:
        return "group_mismatch"
    return _KINDS.get(dispute.diagnosis.edit, "missing_call")


def _severity(dispute: Dispute) -> Severity:
    """An error, but for some ways of creating different groups."""
    if dispute.key.lane is not Lane.CREATION:
        return "error"
    sizes = {len(from_ranges(side.call.signature.members or ())) for side in dispute.sides}
    if sizes == {1}:
        return "note"  # a group of one rank connects to nobody
    if _is_harmless_so_far(dispute):
        return "warning"
    return "error"


def _is_harmless_so_far(dispute: Dispute) -> bool:
    """Whether ranks only left out a last group, which the others made without them.

    torch numbers groups as they are made, so that would do harm only with a later group.
    """
    if (dispute.key.lane, dispute.diagnosis.edit) != (Lane.CREATION, Edit.LEFT):
        return False
    return dispute.usual.call.done_ns != ABSENT


def _precedence(dispute: Dispute) -> Precedence:
    """Where a dispute stands among the causes."""
    if dispute.key.lane is Lane.CREATION:
        return Precedence.GROUPS
    if dispute.diagnosis.edit is Edit.LEFT:
        return Precedence.ABSENCE
    return Precedence.DIVERGENCE


def _summary(evidence: Evidence, dispute: Dispute) -> str:
    """The finding's first line."""
    usual = dispute.usual.ranks
    deviant = dispute.calls.keys() - usual
    if dispute.diagnosis.edit is Edit.SUBJECT:
        deviant = set(dispute.deviant.ranks)  # any others have yet other names
    theirs, own = dispute.usual.call.signature, dispute.deviant.call.signature
    count = dispute.diagnosis.count
    repeated = own if dispute.diagnosis.edit is Edit.MORE else theirs
    return _template(dispute).format(
        who=evidence.names.subject(deviant),
        s=verb(deviant, "s", ""),
        others=evidence.names.subject(usual),
        others_s=verb(usual, "s", ""),
        others_do=verb(usual, "does", "do"),
        both=evidence.names.both(usual, deviant),
        theirs=theirs,
        own=own,
        own_verb=_VERBS.get(own.op, "reduce"),
        their_call=_counted(theirs.exact_op, 1),
        their_calls=_counted(theirs.exact_op, count),
        own_calls=_counted(own.exact_op, count),
        calls=plural(count, f"{repeated.exact_op} call"),
        aspect=_aspect(theirs, own),
    )


def _template(dispute: Dispute) -> str:
    """The summary that fits a dispute, with its names still to be filled in."""
    edit = dispute.diagnosis.edit
    if dispute.key.lane is Lane.CREATION:
        return _CREATION_SUMMARIES.get(edit, "{both} give new_group different members")
    if swaps_models(dispute):
        return "{both} reduce the gradients of {theirs.owner} and {own.owner} in opposite order"
    if replays_another_graph(dispute):
        if dispute.culprits:
            return "{who} replay{s} another graph than {others}"
        return "{both} replay different graphs"
    theirs, own = dispute.usual.call.signature, dispute.deviant.call.signature
    if edit is Edit.OTHER and theirs.exact_op == own.exact_op:
        if dispute.culprits:
            return "{who} make{s} another {own.exact_op} than {others}"
        return "{both} are in different {own.exact_op} calls"
    if not dispute.culprits:
        return _UNDECIDED_SUMMARIES.get(edit, _SUMMARIES[edit])
    if edit is Edit.LEFT and dispute.usual.ranks[0] in dispute.culprits:
        return "{others} make{others_s} {their_call} that {who} finished without"
    return _SUMMARIES[edit]


def _counted(op: str, count: int) -> str:
    """Such as "an all_reduce" or "3 calls"."""
    if count != 1:
        return plural(count, "call")
    return f"an {op}" if op[:1] in "aeiou" and not op.startswith("one_") else f"a {op}"


def _aspect(theirs: Signature, own: Signature) -> str:
    """The first thing in which two calls differ."""
    aspect = next(iter(differences(theirs, own)), "")
    if aspect == "size" and own.shapes:
        return "shape"
    return aspect


def _sides(dispute: Dispute) -> tuple[Side, ...]:
    """What each rank did and where, folded into the finding's sides."""
    signatures = [side.call.signature for side in dispute.sides]
    threads = {signature.thread for signature in signatures}
    reduce_ops = {signature.reduce_op for signature in signatures} - {None}
    sides: list[Side] = []
    for number, side in enumerate(dispute.sides):
        parties, then = [], ""
        if number < len(dispute.swapped_with):
            then = _then(side.call, dispute.swapped_with[number])
        for rank, call in side.calls.items():
            what = describe(call.signature)
            if dispute.diagnosis.edit is Edit.SUBJECT:
                what += f" of {call.signature.subject!r}"
            if side is not dispute.usual:
                what = _deviation(dispute, call, what)
            if len(reduce_ops) > 1 and call.signature.reduce_op == "sum":
                what += " with sum"
            if len(threads) > 1:
                what += f" from thread {call.signature.thread or 'main'}"
            parties.append((rank, what + then, call.frames))
        sides += sides_of(parties)  # apart, since two sides may differ only in outer frames
    return tuple(sorted(sides, key=lambda side: side.ranks[0]))


def _deviation(dispute: Dispute, call: Call, what: str) -> str:
    """A deviant rank's call in words, where the call alone would not show what is wrong."""
    if dispute.diagnosis.edit is Edit.LEFT:
        return "finished" if call.signature.op == "finalize" else f"finished after {what}"
    if dispute.began_with is dispute.usual.call:
        return f"{what}, out of step with the others"
    return what


def _then(call: Call, following: Call) -> str:
    """The second call of a swap, in as few words as tell it from the first."""
    if following.signature.owner not in (None, call.signature.owner):
        return f", then {following.signature.owner}"
    if describe(following.signature) == describe(call.signature):
        return f", then the one at {site(following.frames)}"
    return f", then {located(following)}"


def _where(evidence: Evidence, dispute: Dispute) -> str:
    """The line of details that gives the group, the position and the step."""
    text = place(evidence, dispute.usual.call)
    if dispute.groups > 1:
        text += f", and {plural(dispute.groups - 1, 'more group')} alike"
    if dispute.agreed > 1:
        text += f"; the {dispute.agreed:,} calls before it agree"
    if dispute.silent:
        text += "; the job ran on, with wrong results"
    return text


def _began_at(dispute: Dispute) -> list[int]:
    """The first and the last position at which the fault can have begun."""
    if dispute.began_with:
        return [dispute.began_with.seq, dispute.began_with.seq]
    if dispute.diagnosis.edit in _MISCOUNTS:
        return [dispute.seq - dispute.diagnosis.run, dispute.seq]
    return [dispute.seq, dispute.seq]


def _origin(evidence: Evidence, dispute: Dispute) -> list[str]:
    """The line of details that says where the fault began, if that was not where it showed."""
    usual = evidence.names.subject(dispute.usual.ranks)
    deviant = evidence.names.subject(dispute.deviant.ranks)
    work, call, diagnosis = dispute.unequal_work, dispute.began_with, dispute.diagnosis
    if dispute.showed_at is not None:
        return [f"the calls after it look alike, so it only showed at call {dispute.showed_at:,}"]
    if work and call:
        when = f"at step {call.step:,}, " if call.step else ""
        again = f" ({plural(work.times, 'time')} in all)" if work.times > 1 else ""
        return [
            f"it began {when}before call {call.seq:,}: {deviant} made "
            f"{plural(work.deviant, *_WORK[work.kind])} where {usual} made {work.usual}{again}"
        ]
    first, last = _began_at(dispute)
    if first == last:
        return []
    more, fewer = usual, deviant
    if diagnosis.edit in (Edit.MORE, Edit.EXTRA):
        more, fewer = deviant, usual
    return [
        f"{fewer} made {plural(diagnosis.run, 'such call')} in a row and {more} at least "
        f"{diagnosis.run + diagnosis.count:,}; as they are alike, it may have begun at any of "
        f"calls {first:,}-{last:,}"
    ]


def _stacks(evidence: Evidence, dispute: Dispute) -> list[str]:
    """The lines of details that say what the whole stacks show and the innermost lines do not."""
    lines = []
    if dispute.from_new_stack:
        who, calls = (
            evidence.names.subject(dispute.culprits),
            verb(dispute.culprits, "calls", "call"),
        )
        lines.append(f"{who} {calls} from a stack that the job had never used")
    if dispute.diagnosis.edit in (Edit.LEFT, Edit.SWAP):
        return lines
    usual, deviant = dispute.usual, dispute.deviant
    own = distinct_function(deviant.call.frames, usual.call.frames)
    theirs = distinct_function(usual.call.frames, deviant.call.frames)
    if own is None or theirs is None:
        return lines
    lines.append(
        f"{evidence.names.subject(deviant.ranks)} {verb(deviant.ranks, 'is', 'are')} in "
        f"`{own.function}`, {evidence.names.subject(usual.ranks)} in `{theirs.function}`"
    )
    return lines
