"""The finding on the first input that was not finite."""

from colltrace.analyzers.evidence import Evidence
from colltrace.analyzers.finding import Finding, Precedence, Severity, Side
from colltrace.analyzers.model.rank_state import RankStates
from colltrace.analyzers.text import verb
from colltrace.analyzers.values.flags import MAX_SKIPS, Outcome, Trouble, Troubles
from colltrace.analyzers.values.origin import FiniteAt, Suspect, SuspectsOf, first_ranks
from colltrace.analyzers.values.wording import listed, when
from colltrace.analyzers.wording.calls import describe, place, sides_of
from colltrace.format.journal import NotFinite
from colltrace.format.ops import lane_of
from colltrace.trace.log import Call

_WORDS = {NotFinite.NAN: "a NaN", NotFinite.INFINITY: "an infinity"}
_OUTCOMES: dict[Outcome, tuple[Severity, str]] = {
    Outcome.BROKEN: ("error", "the optimizer then wrote it into the parameters"),
    Outcome.STUCK: ("error", "the GradScaler then skipped {count:,} steps in a row"),
    Outcome.SPREAD: ("error", "so the call's result is not finite either"),
    Outcome.WRONG_SUM: ("warning", "so the call's result is not finite; the parameters still are"),
    Outcome.SKIPPED: ("note", "the job got over it: the parameters stayed finite"),
    Outcome.SKIPPED_LOSS: ("note", "the GradScaler skipped the step"),
}
_OWN_HINT = (
    "Look at the batch that {who} had in that step. To find the operation, run the step under "
    "torch.autograd.detect_anomaly(). If other data fails on the same device, suspect the device."
)
_SHARED_HINT = (
    "No rank was first, so look at what they share: the learning rate, the optimizer's state, or "
    "a layer that is unstable in this precision."
)
_SUM_HINT = "Look at how {who} computed this value: a mean over no samples is 0/0."


def find_not_finite(evidence: Evidence) -> Finding | None:
    """The worst trouble of any rank, traced to the ranks that began it."""
    troubles = evidence.survey(Troubles)
    if not troubles:
        return None
    trouble = min(troubles.values())
    suspects = evidence.trace.fold(SuspectsOf(trouble))
    if not suspects and trouble.outcome is Outcome.BROKEN:  # a scaler did not skip its overflow
        suspects = evidence.trace.fold(SuspectsOf(trouble, excuses_overflows=False))
    if any(suspect.has_broken_loss for suspect in suspects.values()):
        suspects = {rank: one for rank, one in suspects.items() if not _may_be_overflow(one)}
    if not suspects:
        return _of_loss_alone(evidence, troubles, trouble)
    first = {rank: suspects[rank] for rank in first_ranks(suspects)}
    return _finding(evidence, trouble, first)


def _may_be_overflow(suspect: Suspect) -> bool:
    """Whether a rank's scaled gradients were not finite, though its loss was."""
    return suspect.call.signature.purpose == "gradients" and not suspect.has_broken_loss


def _finding(evidence: Evidence, trouble: Trouble, first: dict[int, Suspect]) -> Finding:
    """The finding on the ranks that were first."""
    example = first[min(first)]
    call, bucket, who = example.call, example.bucket, evidence.names.subject(first)
    finite = _finite_members(evidence, call, first)
    severity, outcome = _OUTCOMES[trouble.outcome]
    details = [f"{place(evidence, call)}; {outcome.format(count=trouble.skips)}"]
    if example.has_broken_loss:
        details.append("the loss was not finite before it was scaled")
    if bucket:
        details.append(f"the bucket holds {listed(bucket.names)}")
    culprits, hint = tuple(first), _OWN_HINT
    if trouble.outcome is Outcome.WRONG_SUM:
        hint = _SUM_HINT
    if len(first) == evidence.trace.world_size > 1:
        culprits, hint = (), _SHARED_HINT
    elif not finite and len(_checking_ranks(evidence)) < evidence.trace.world_size:
        details.append("it may have come from a rank whose values were not checked")
        culprits = ()
    sides = sides_of((rank, _what(one), one.call.frames) for rank, one in first.items())
    if finite:
        sides += (Side(finite, f"{describe(call.signature)}: finite", sides[0].stack),)
    brings = verb(first, "is the first to bring", "are the first to bring")
    if not culprits:
        brings = verb(first, "brings", "bring")
    deed = f"{who} {brings} {_WORDS[example.found]} to {_target(call)}"
    return Finding(
        kind="not_finite",
        severity=severity,
        summary=f"{deed}, {when(evidence, call)}",
        hint=hint.format(who=who),
        culprits=culprits,
        sides=sides,
        details=tuple(details),
        group=call.group.id if call.group else None,
        seq=call.seq,
        lane=lane_of(call.signature.op),
        step=call.step,
        extra=_extra(trouble, bucket.names if bucket else ()),
        precedence=Precedence.DIVERGENCE,
    )


def _of_loss_alone(evidence: Evidence, troubles: dict[int, Trouble], trouble: Trouble) -> Finding:
    """The finding on trouble that shows in no call, as where gradients are not reduced."""
    ranks = tuple(sorted(rank for rank, own in troubles.items() if own[:3] == trouble[:3]))
    who = evidence.names.subject(ranks)
    severity, outcome = _OUTCOMES[trouble.outcome]
    is_loss = trouble.update and trouble.skips < MAX_SKIPS
    is_shared = len(ranks) == evidence.trace.world_size > 1
    return Finding(
        kind="not_finite",
        severity=severity,
        summary=f"{'the loss' if is_loss else 'a value'} of {who} is not finite, "
        f"in step {trouble.step:,}",
        hint=_SHARED_HINT if is_shared else _OWN_HINT.format(who=who),
        culprits=ranks if is_loss and not is_shared else (),
        details=(outcome.format(count=trouble.skips),),
        step=trouble.step,
        extra=_extra(trouble, ()),
        precedence=Precedence.DIVERGENCE,
    )


def _extra(trouble: Trouble, parameters: tuple[str, ...]) -> dict[str, object]:
    """The finding's further fields in the JSON."""
    return {"outcome": trouble.outcome.name.lower(), "parameters": list(parameters)}


def _what(suspect: Suspect) -> str:
    """A side's call, and what its input held."""
    return f"{describe(suspect.call.signature)}: holds {_WORDS[suspect.found]}"


def _target(call: Call) -> str:
    """Such as "the gradients of model", or "an all_reduce of 'loss'"."""
    signature = call.signature
    if signature.owner and signature.purpose in ("gradients", "parameters"):
        return f"the {signature.purpose} of {signature.owner}"
    article = "an" if signature.op.startswith("a") else "a"
    return f"{article} {signature.op}" + (f" of '{signature.subject}'" if signature.subject else "")


def _finite_members(evidence: Evidence, call: Call, first: dict[int, Suspect]) -> tuple[int, ...]:
    """The ranks that made the same call, and are known to have had a finite input."""
    key = evidence.trace.log(call.rank).lane_key(call.signature)
    if call.group is None or key is None or call.signature.op in ("send", "broadcast", "scatter"):
        return ()
    others = _checking_ranks(evidence).intersection(call.group.ranks) - first.keys()
    return tuple(sorted(evidence.trace.fold(FiniteAt(key, call.seq), others))) if others else ()


def _checking_ranks(evidence: Evidence) -> set[int]:
    """The ranks whose values were checked."""
    states = evidence.survey(RankStates)
    return {rank for rank, state in states.items() if state.process.checks_values}
