"""The findings on what must be equal on all ranks of a group, and is not."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from colltrace.analyzers.evidence import Evidence
from colltrace.analyzers.finding import Finding, Precedence, Side
from colltrace.analyzers.model.majority import minority
from colltrace.analyzers.model.rank_state import all_groups
from colltrace.analyzers.text import plural
from colltrace.analyzers.values.digests import (
    Camps,
    DigestComparisons,
    Digests,
    digests_of,
    side_by_side,
)
from colltrace.analyzers.values.flags import health
from colltrace.analyzers.values.wording import listed, when
from colltrace.analyzers.wording.calls import describe, place
from colltrace.format.journal import Digested, Health
from colltrace.format.records import ParameterNames
from colltrace.format.segment import Mask
from colltrace.trace.log import Call, LaneKey, RankLog

_MAX_GROUPS = 16  # that are looked at closely, for each kind
_MAX_FINDINGS = 3  # of each kind; a fault in a mesh shows in many of its groups
_ROUNDS_TO_AVERAGE = 2  # local SGD averages right before or after it reduces gradients again
_LOCAL_HINT = "Leave no_sync() before the last backward pass of a step, and then step once."
_RATES_HINT = (
    "Give the scheduler the same input on all ranks: all-reduce a loss before "
    "ReduceLROnPlateau.step(), and step it on every rank."
)
_START_HINT = (
    "Give all ranks the same seed or checkpoint, and change no weights after wrapping them."
)
_DRIFT_HINT = (
    "Look for an update that depends on the rank's own data: a step that one rank skips, "
    "gradients changed after their reduction, a write to the weights, or an "
    "optimizer's state that one rank alone has loaded."
)
_RESULT_HINT = (
    "An all-reduce gives every rank the same bits. Look for another stream or thread that writes "
    "to the tensor meanwhile; if there is none, suspect the device or its link."
)


@dataclass(frozen=True)
class _Dispute:
    """The first call of a lane at which some digests differ."""

    key: LaneKey
    camps: list[list[int]]  # the ranks that agree with each other, the most first
    call: Call
    logs: tuple[RankLog, RankLog]  # of a rank of each of the first two camps
    model: ParameterNames | None  # of which the first parameter to differ is

    def pair(self, of: Digested) -> tuple[Digests, Digests] | None:
        """Those two ranks' digests of one kind, where both have them."""
        one, other = (digests_of(log, of).get(self.key) for log in self.logs)
        return side_by_side(one, other) if one and other else None

    def has_seen(self, seen: Health) -> bool:
        """Whether one of those two ranks says this of the model."""
        if self.model is None:
            return False
        for log in self.logs:
            for ref in health(log, seen).ref.tolist():
                if ref in log.parameter_names and _is_same(log.parameter_names[ref], self.model):
                    return True
        return False

    def step_of(self, digests: Digests, row: int) -> int:
        """The step of one of the first rank's digests."""
        return int(self.logs[0].calls.step[digests.position[row]])


class _Rates(NamedTuple):
    """Since when two ranks' learning rates differ."""

    step: int
    changed: int | None  # the camp whose rates changed then, if the other's did not


def find_drift(evidence: Evidence) -> Iterator[Finding]:
    """The results and the parameters that differ, from the earliest on."""
    for of, describe_dispute in ((Digested.RESULT, _of_result), (Digested.PARAMETER, _of_replicas)):
        places = evidence.survey(DigestComparisons).disputes(of)
        earliest = sorted(places, key=places.__getitem__)[:_MAX_GROUPS]
        disputes = [one for key in earliest if (one := _dispute(evidence, of, key, places[key]))]
        disputes.sort(key=lambda one: one.call.step)
        yield from (describe_dispute(evidence, one) for one in disputes[:_MAX_FINDINGS])
        left_out = len(disputes[_MAX_FINDINGS:]) + len(places) - len(earliest)
        if disputes and left_out:
            more = plural(left_out, "more group")
            evidence.unchecked.append(f"who is at fault in {more} whose {of.name.lower()}s differ")


def _dispute(evidence: Evidence, of: Digested, key: LaneKey, at: int) -> _Dispute | None:
    """The ranks' sides at a place. None under local SGD, or if the trace has changed since."""
    members = evidence.derive(all_groups)[key.group].ranks
    camps = sorted(evidence.trace.fold(Camps(of, key, at), members).values(), key=len, reverse=True)
    if len(camps) < 2:
        return None
    logs = evidence.trace.log(camps[0][0]), evidence.trace.log(camps[1][0])
    own = digests_of(logs[0], of)[key]
    row = int(own.place.searchsorted(at))
    model = _model_with(logs[0], int(own.ref[row]))
    dispute = _Dispute(key, camps, logs[0].call(int(own.position[row])), logs, model)
    return None if _may_be_local_sgd(dispute) else dispute


def _may_be_local_sgd(dispute: _Dispute) -> bool:
    """Whether the job averages replicas that it has let differ, or may be about to."""
    if dispute.has_seen(Health.AVERAGED):
        return True
    pair = dispute.pair(Digested.PARAMETER)
    if pair and dispute.logs[0].running and dispute.has_seen(Health.LOCAL_STEP):
        return len(np.unique(pair[0].seq[pair[0].seq > dispute.call.seq])) < _ROUNDS_TO_AVERAGE
    return False


def _is_same(one: ParameterNames, other: ParameterNames) -> bool:
    """Whether two records, of any ranks, are of one model."""
    return (one.owner, one.names) == (other.owner, other.names)


def _model_with(log: RankLog, ref: int) -> ParameterNames | None:
    """The names among which a parameter's is."""
    for model in log.parameter_names.values():
        if model.ref <= ref < model.ref + len(model.names):
            return model
    return None


def _of_result(evidence: Evidence, dispute: _Dispute) -> Finding:
    """The finding on an all-reduce that gave its ranks different results."""
    call, culprits = dispute.call, minority(dispute.camps)
    who = f"{evidence.names.subject(culprits)} another result than the others"
    if not culprits:
        who = "its ranks different results"
    return Finding(
        kind="result_mismatch",
        severity="error",
        summary=f"an all_reduce gives {who}, {when(evidence, call)}",
        hint=_RESULT_HINT,
        culprits=culprits,
        sides=_sides(dispute, "result"),
        details=(place(evidence, call),),
        group=dispute.key.group,
        seq=call.seq,
        step=call.step,
        precedence=Precedence.DIVERGENCE,
    )


def _of_replicas(evidence: Evidence, dispute: _Dispute) -> Finding:
    """The finding on replicas that have come apart."""
    call, pair = dispute.call, dispute.pair(Digested.PARAMETER)
    assert pair is not None
    own, differs = pair[0], pair[0].digest != pair[1].digest
    owner, names, total = _differing_names(dispute, own, differs)
    agreed = _last_agreed_step(dispute, own, differs)
    rates = _rates(dispute)
    culprits = minority(dispute.camps)
    if len(dispute.camps) == 2 and not culprits and rates and rates.changed is not None:
        culprits = tuple(dispute.camps[rates.changed])
    details = [f"{place(evidence, call)}; {_history(call, agreed)}"]
    details.append(f"{len(names):,} of {plural(total, 'parameter')}: {listed(names)}")
    hint = _START_HINT if agreed is None and not call.step else _DRIFT_HINT
    if dispute.has_seen(Health.LOCAL_STEP):
        details.append("the optimizer has stepped without a reduction of the gradients")
        hint = _LOCAL_HINT
    if rates:
        details.append(f"the learning rates differ from step {rates.step:,} on")
        hint = _RATES_HINT
    has_healed = _has_healed(own, differs)
    if has_healed:
        details.append("they are equal again by now")
    summary = f"the replicas of {owner} differ"
    if culprits:
        summary = f"the parameters of {owner} drift on {evidence.names.subject(culprits)}"
    return Finding(
        kind="replica_drift",
        severity="warning" if has_healed else "error",
        summary=f"{summary}, first {when(evidence, call)}",
        hint=hint,
        culprits=culprits,
        sides=_sides(dispute, "parameters"),
        details=tuple(details),
        group=dispute.key.group,
        seq=call.seq,
        step=call.step,
        extra={
            "parameters": names,
            "last_equal_step": agreed,
            "rates_differ_from_step": rates.step if rates else None,
        },
        precedence=Precedence.DIVERGENCE,
    )


def _history(call: Call, agreed: int | None) -> str:
    """When the parameters were last equal, in words."""
    if agreed is None:
        return "they may have differed earlier" if call.step else "they never were equal"
    if agreed == call.step:
        return "they were equal at an earlier call"
    return f"they were equal in step {agreed:,}"


def _sides(dispute: _Dispute, noun: str) -> tuple[Side, ...]:
    """A side for each camp, the largest first."""
    call = dispute.call
    what = [f"{noun} as read at {describe(call.signature)}", f"{noun} with other bits"]
    what += [f"{noun} with yet other bits"] * len(dispute.camps)
    return tuple(
        Side(tuple(camp), words, call.frames)
        for camp, words in zip(dispute.camps, what, strict=False)
    )


def _differing_names(dispute: _Dispute, own: Digests, differs: Mask) -> tuple[str, list[str], int]:
    """The model, its parameters that differ when all are next compared, and how many it has."""
    model = dispute.model
    if model is None:
        return "a model", [], 0
    numbers = own.ref - model.ref
    since = (own.seq >= dispute.call.seq) & (numbers >= 0) & (numbers < len(model.names))
    seqs, counts = np.unique(own.seq[since], return_counts=True)
    until = since & differs & (own.seq <= seqs[counts.argmax()])
    return model.owner, [model.names[n] for n in np.unique(numbers[until])], len(model.names)


def _last_agreed_step(dispute: _Dispute, own: Digests, differs: Mask) -> int | None:
    """The last step in which one of the parameters that are the first to differ did not."""
    tags = own.tag[differs & (own.seq == dispute.call.seq)]
    rows = np.flatnonzero(np.isin(own.tag, tags) & (own.seq < dispute.call.seq))
    return dispute.step_of(own, rows[-1]) if len(rows) else None


def _has_healed(own: Digests, differs: Mask) -> bool:
    """Whether the newest digests of all parameters agree."""
    _, from_the_end = np.unique(own.tag[::-1], return_index=True)
    return not differs[::-1][from_the_end].any()


def _rates(dispute: _Dispute) -> _Rates | None:
    """Since when the learning rates differ, if they did before the parameters."""
    pair = dispute.pair(Digested.RATES)
    if pair is None:
        return None
    one, other = pair
    rows = np.flatnonzero((one.digest != other.digest) & (one.seq < dispute.call.seq))
    if not len(rows):
        return None
    row = rows[0]
    earlier = np.flatnonzero(one.tag[:row] == one.tag[row])[-1:]
    changed = [
        camp for camp in (0, 1) if (pair[camp].digest[earlier] != pair[camp].digest[row]).any()
    ]
    return _Rates(dispute.step_of(one, row), changed[0] if len(changed) == 1 else None)
