"""Telling a swap, a skipped call and an extra call from a wrong argument."""

from dataclasses import dataclass
from enum import Enum, auto

from colltrace.analyzers.divergence.sequence import Sequence
from colltrace.analyzers.model.edits import (
    agreement_after,
    agreement_but_for_order,
    run_around,
    skip_length,
    swap_length,
)
from colltrace.analyzers.model.history import continuation
from colltrace.analyzers.model.signatures import differences, site_code
from colltrace.format.journal import Kind
from colltrace.format.segment import Ints
from colltrace.trace.log import Call

_SOON = 8  # calls


class Edit(Enum):
    """What the odd side did, as seen from the usual one."""

    ARGUMENT = auto()
    SWAP = auto()
    SKIP = auto()
    EXTRA = auto()
    FEWER = auto()  # of a run of equal calls
    MORE = auto()
    EARLY = auto()  # a call that is due later: a skip or a swap, and the hang hides which
    OTHER = auto()
    LEFT = auto()


@dataclass(frozen=True)
class Diagnosis:
    edit: Edit
    count: int = 1  # calls skipped, added or swapped
    run: int = 0  # equal calls that both sides made just before


def diagnose(usual: Sequence, odd: Sequence, at: int) -> Diagnosis:
    first, second = usual.call(at), odd.call(at)
    differing = differences(first.signature, second.signature)
    same_work = not {"operation", "owner"} & set(differing)
    found = _from_what_follows(usual, odd, at, same_work)
    if found is not None:
        return Diagnosis(Edit.EARLY) if _may_be_half_a_swap(usual, odd, at, found.edit) else found
    if _is_due_soon(usual, odd, at):
        return Diagnosis(Edit.EARLY)
    if same_work and _is_same_call(first, second, differing):
        return Diagnosis(Edit.ARGUMENT)
    return _from_runs(usual, odd, at) or Diagnosis(Edit.OTHER)


def _from_what_follows(
    usual: Sequence, odd: Sequence, at: int, same_work: bool
) -> Diagnosis | None:
    """Where the ranks went on, take the edit after which they agree the longest."""
    one, other = usual.tokens, odd.tokens
    candidates = []
    if same_work:
        agreed = agreement_after(one[at + 1 :], other[at + 1 :])[0]
        candidates.append((agreed and agreed + 1, Diagnosis(Edit.ARGUMENT)))
    if length := swap_length(one, other, at):
        agreed = agreement_but_for_order(one[at + length :], other[at + length :])
        if length <= _SOON or not same_work or agreed:
            # A swap that repeats in every step looks like a shift, unless the steps forbid it.
            bonus = len(one) if _in_one_step(usual, odd, at, length) else 0
            candidates.append((agreed + length + bonus, Diagnosis(Edit.SWAP, length)))
    for edit, full, lacking in ((Edit.SKIP, one, other), (Edit.EXTRA, other, one)):
        count, agreed = skip_length(full, lacking, at)
        # A wrong argument is the simpler story, and one call that fits by chance must not beat it.
        if not same_work or agreed >= max(count, 2):
            candidates.append((agreed, Diagnosis(edit, count, _run_before(full, at))))
    score, best = max(candidates, key=lambda candidate: candidate[0], default=(0, None))
    return best if score else None


def _may_be_half_a_swap(usual: Sequence, odd: Sequence, at: int, edit: Edit) -> bool:
    """A crash between two swapped calls leaves what looks like a skip of the second."""
    lacking = {Edit.SKIP: odd, Edit.EXTRA: usual}.get(edit)
    if lacking is None or not lacking.breaks_off_after(at):
        return False
    first, second = usual.call(at).signature, odd.call(at).signature
    if first.purpose == second.purpose == "gradients" and "owner" in differences(first, second):
        return _forward_passes(usual, at) == _forward_passes(odd, at)
    return _is_due_soon(usual, odd, at)


def _forward_passes(side: Sequence, at: int) -> int:
    """Those since the call before."""
    made = side.done_before(Kind.FORWARD)
    return int(made[at] - (made[at - 1] if at else 0))


def _in_one_step(usual: Sequence, odd: Sequence, at: int, length: int) -> bool:
    last = at + length - 1
    steps = {int(side.steps[n]) for side in (usual, odd) for n in (at, last)}
    return len(steps) == 1 and bool(usual.steps[-1])


def _run_before(tokens: Ints, at: int) -> int:
    return at - run_around(tokens, at).start


def _repeats(side: Sequence, at: int) -> bool:
    if not at or side.sited[at] != side.sited[at - 1]:
        return False
    return side.call(at).frames == side.call(at - 1).frames  # tokens ignore a barrier's site


def _is_due_soon(usual: Sequence, odd: Sequence, at: int) -> bool:
    expected = continuation(usual.tokens, at)[: _SOON + 1].tolist()
    is_due = expected[:1] == [usual.tokens[at]] and odd.tokens[at] in expected[1:]
    return is_due and not _repeats(usual, at)


def _is_same_call(first: Call, second: Call, differing: list[str]) -> bool:
    """Calls from two lines may be one call in two branches, or two calls."""
    if site_code(first.frames) == site_code(second.frames) or first.signature.root is not None:
        return True
    shapes = first.signature.shapes
    return "size" not in differing or bool(shapes and shapes == second.signature.shapes)


def _from_runs(usual: Sequence, odd: Sequence, at: int) -> Diagnosis | None:
    """One side is still in a loop. The other has left it, unless it has slipped in a new call."""
    for edit, side, other in ((Edit.FEWER, usual, odd), (Edit.MORE, odd, usual)):
        if _repeats(side, at):
            run = run_around(side.sited, at)
            ends_loops = (
                other.call(at).signature.op == "barrier" or other.sited[at] in other.sited[:at]
            )
            if ends_loops or run.stop - at > 1:
                return Diagnosis(edit, run.stop - at, at - run.start)
    return None
