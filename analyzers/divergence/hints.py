"""What to try about a dispute. Each hint has a test for the evidence that it rests on."""

from colltrace.analyzers.divergence.classify import Edit
from colltrace.analyzers.divergence.dispute import Dispute, DisputeSide
from colltrace.analyzers.divergence.stacks import (
    Condition,
    are_alternatives,
    is_made_by_optimizer,
    is_made_in_forward,
    own_conditions,
)
from colltrace.analyzers.model.signatures import differences
from colltrace.analyzers.rank_names import RankNamer
from colltrace.analyzers.text import verb
from colltrace.format.journal import Kind
from colltrace.format.ops import Lane

_BY_ARGUMENT = {
    "dtype": "Convert the data to one dtype on all ranks before the call.",
    "size": "Every rank must pass the same size. Pad to a common one, or exchange the sizes first "
    "and use a form that allows them to differ.",
    "shape": "The sizes agree, so elements are silently mixed up. Look for a transpose or a "
    "reshape that only some ranks make.",
    "reduce op": "Every rank must pass the same reduce op. Look for a setting that differs.",
    "root": "Every rank must name the same root. Check for a global rank used in place of a rank "
    "in the group, or the reverse.",
}
_GROUPS = (
    "Every rank must call new_group with the same members, in the same order, even for groups "
    "that it is not in. To involve members only, pass use_local_synchronization=True."
)
_TWO_MODELS = (
    "Two DistributedDataParallel models share this group. Run them in one order on all ranks, or "
    "give each a group of its own with new_group()."
)
_THREADS = (
    "Two threads use this group, and nothing keeps their calls in one order on all ranks. Give "
    "each thread a group of its own."
)
_LAYERS = (
    "A sharded layer needs all ranks each time that it runs. Run the same layers in the same "
    "order everywhere, on an empty or dummy input if need be."
)
_ORDER = (
    "All ranks must make these calls in one order. Look for a branch, a set or a dict that differs."
)
_SUBJECTS = (
    "Calls meet by their order, so each rank gets a mix of both. All ranks must go through the "
    "same names in one order: sort them. A set of strings has another order in each process, and "
    "a dict the order in which it was filled."
)
_LOOP = (
    "Every rank must make this call equally often. Base the loop's bounds, and any condition "
    "inside it, on values that all ranks share."
)
_GRAPHS = (
    "Ranks must replay graphs that hold the same calls. Choose the graph by a value that all ranks "
    "share, such as the largest of their batch sizes, and capture it alike on all."
)
_REPLAYS = (
    "A replay makes all the calls in its graph, so every rank must replay as often as the others. "
    "One with nothing to do can replay on a dummy batch."
)
_UNKNOWN_CAUSE = (
    "Every rank of a group must make the same calls in the same order. The trace does not show "
    "why these ranks differ; compare how each side came to its line."
)
_MISSING = (Edit.SKIP, Edit.FEWER, Edit.EARLY, Edit.LEFT)  # the usual side's call is at issue
_ADDED = (Edit.EXTRA, Edit.MORE)  # the deviant side's is


def hint_for(names: RankNamer, dispute: Dispute) -> str:
    """The first hint whose evidence is there; else one that claims no cause."""
    for advice in (
        _groups,
        _threads,
        _subjects,
        _other_graph,
        _argument,
        _rank_condition,
        _owners,
        _optimizer_step,
        _unequal_passes,
        _unfinished_batch,
        _order,
        _condition,
        _new_stack,
        _replay,
        _loop,
    ):
        hint = advice(names, dispute)
        if hint is not None:
            return hint
    return _UNKNOWN_CAUSE


def swaps_models(dispute: Dispute) -> bool:
    """Whether the sides reduce the gradients of two DDP models in opposite order."""
    theirs, own = dispute.usual.call.signature, dispute.deviant.call.signature
    if dispute.diagnosis.edit not in (Edit.SWAP, Edit.EARLY, Edit.OTHER):
        return False
    if {(theirs.op, theirs.purpose), (own.op, own.purpose)} != {("all_reduce", "gradients")}:
        return False
    return "owner" in differences(theirs, own)


def replays_another_graph(dispute: Dispute) -> bool:
    """Whether the sides are in replays of different graphs, of which a round has only one."""
    theirs, own = dispute.usual.call, dispute.deviant.call
    if not (theirs.signature.replayed and own.signature.replayed):
        return False
    if dispute.diagnosis.edit in (Edit.ARGUMENT, Edit.OTHER):
        return True
    return dispute.diagnosis.edit is not Edit.SWAP and are_alternatives(theirs.frames, own.frames)


def _groups(names: RankNamer, dispute: Dispute) -> str | None:
    """For calls that create groups."""
    return _GROUPS if dispute.key.lane is Lane.CREATION else None


def _threads(names: RankNamer, dispute: Dispute) -> str | None:
    """For calls that meet from different threads."""
    if dispute.diagnosis.edit is Edit.LEFT:
        return None
    if dispute.usual.call.signature.thread == dispute.deviant.call.signature.thread:
        return None
    return _THREADS


def _subjects(names: RankNamer, dispute: Dispute) -> str | None:
    """For one call with data of different names."""
    return _SUBJECTS if dispute.diagnosis.edit is Edit.SUBJECT else None


def _other_graph(names: RankNamer, dispute: Dispute) -> str | None:
    """For different graphs, unless a condition shows how the sides chose them."""
    if not replays_another_graph(dispute):
        return None
    return _condition(names, dispute) or _GRAPHS


def _argument(names: RankNamer, dispute: Dispute) -> str | None:
    """For one call with arguments that differ."""
    if dispute.diagnosis.edit is not Edit.ARGUMENT:
        return None
    aspects = differences(dispute.usual.call.signature, dispute.deviant.call.signature)
    for side in (dispute.deviant, dispute.usual):
        if "size" in aspects and side.call.signature.nbytes == 0:
            return (
                f"The data of {names.subject(side.ranks)} is empty. A rank with nothing to give, "
                "as after an empty batch, must still pass the common size: pad with zeros."
            )
    return _BY_ARGUMENT.get(next(iter(aspects), ""))


def _rank_condition(names: RankNamer, dispute: Dispute) -> str | None:
    """For a call that the program makes only on some ranks, by testing the rank."""
    for side, other in _sides_at_issue(dispute):
        if other.ranks[0] in dispute.culprits:
            continue
        for condition in own_conditions(side.call.frames, other.call.frames):
            if condition.tests_rank and not condition.other_arm:
                return (
                    f"{_under(names, side, condition)}, and the call needs every rank of its "
                    "group. Have all ranks make it, and keep only the printing or writing of its "
                    "result under the condition."
                )
    return None


def _owners(names: RankNamer, dispute: Dispute) -> str | None:
    """For calls that are made for different layers or models."""
    theirs, own = dispute.usual.call.signature, dispute.deviant.call.signature
    if dispute.diagnosis.edit is Edit.LEFT or None in (theirs.owner, own.owner):
        return None
    if {theirs.op, own.op} & {"all_gather", "reduce_scatter"}:
        return _LAYERS
    if dispute.diagnosis.edit is Edit.SWAP and "owner" in differences(theirs, own):
        return _TWO_MODELS
    return _TWO_MODELS if swaps_models(dispute) else None


def _optimizer_step(names: RankNamer, dispute: Dispute) -> str | None:
    """For a side that ran a backward pass, and then not the optimizer's step that communicates."""
    call = dispute.began_with or dispute.usual.call
    if dispute.diagnosis.edit not in (*_MISSING, Edit.OTHER):
        return None
    if not dispute.work_done or not is_made_by_optimizer(call.frames):
        return None
    theirs, own = dispute.work_done[Kind.BACKWARD]
    # Where the two sides' calls still met, the deviant one had run the next batch as well.
    needed = theirs + 1 if dispute.began_with else max(theirs, 1)
    if own < needed:
        return None
    advice = "Decide together whether to step (all_reduce the flag)."
    if any(frame.file.endswith("grad_scaler.py") for frame in call.frames):
        advice = (
            "GradScaler skips it on a rank whose own gradients overflow: reduce the gradients "
            "before scaler.step(), or use ShardedGradScaler, so that all ranks skip it together."
        )
    who = _capitalized(names.subject(dispute.deviant.ranks))
    fact = f"{who} ran a backward pass and left out optimizer.step(), which makes this call."
    return f"{fact} {advice}"


def _unequal_passes(names: RankNamer, dispute: Dispute) -> str | None:
    """For sides that came to one call by different numbers of passes or steps."""
    if dispute.unequal_work is None or not dispute.work_done:
        return None
    for kind in (Kind.BACKWARD, Kind.FORWARD, Kind.STEP):
        theirs, own = dispute.work_done[kind]
        if theirs == own:
            continue
        more, fewer = dispute.usual, dispute.deviant
        if own > theirs:
            more, fewer = fewer, more
        if kind is Kind.BACKWARD:
            return _backward_without_call(names, more)
        if kind is Kind.FORWARD:
            return _forward_without_backward(names, more)
        return (
            f"{_capitalized(names.subject(fewer.ranks))} left out an optimizer step. Decide "
            "together whether to step (all_reduce the flag)."
        )
    return None


def _unfinished_batch(names: RankNamer, dispute: Dispute) -> str | None:
    """For a side that lacks a model's call, by how far it got in the others' batch."""
    if not dispute.work_done:
        return None
    for side, other in _sides_at_issue(dispute):
        if side.call.signature.purpose not in ("gradients", "buffers", "parameters"):
            continue
        order = 1 if side is dispute.usual else -1
        forwards, other_forwards = dispute.work_done[Kind.FORWARD][::order]
        backwards, other_backwards = dispute.work_done[Kind.BACKWARD][::order]
        if other_forwards < forwards and _has_left_the_loop(dispute, other):
            return (
                f"{_capitalized(names.subject(other.ranks))} ran fewer batches. Pad or drop the "
                "last ones so that all ranks have equally many, or use Join; skip a batch only on "
                "all ranks together."
            )
        if side.call.signature.purpose != "gradients":
            continue
        if other_backwards > backwards:
            return _backward_without_call(names, other)
        if other_forwards >= max(forwards, 1) and _has_left_the_loop(dispute, other):
            return _forward_without_backward(names, other)
    return None


def _has_left_the_loop(dispute: Dispute, side: DisputeSide) -> bool:
    """Whether a side has gone past the others' call, and is not at an added one before it."""
    if dispute.diagnosis.edit is not Edit.OTHER:
        return True
    return side.call.signature.op == "barrier"


def _backward_without_call(names: RankNamer, side: DisputeSide) -> str:
    """The hint for a side that did not reduce a pass's gradients."""
    return (
        f"{_capitalized(names.subject(side.ranks))} finished a backward pass without this call, as "
        "under no_sync() or when the pass left a parameter unused. Keep accumulation equal "
        "on all ranks, and use every parameter or pass find_unused_parameters=True."
    )


def _forward_without_backward(names: RankNamer, side: DisputeSide) -> str:
    """The hint for a side that gave up a batch halfway."""
    return (
        f"{_capitalized(names.subject(side.ranks))} ran a forward pass without its backward pass. "
        "Decide together whether to skip a batch (all_reduce the flag), or run backward on a loss "
        "of zero."
    )


def _order(names: RankNamer, dispute: Dispute) -> str | None:
    """For the same calls in another order."""
    return _ORDER if dispute.diagnosis.edit is Edit.SWAP else None


def _condition(names: RankNamer, dispute: Dispute) -> str | None:
    """For a call that is under a condition which the other side's is not under."""
    for side, other in _sides_at_issue(dispute):
        conditions = own_conditions(side.call.frames, other.call.frames)
        if not conditions:
            continue
        fact = _under(names, side, conditions[0])
        if conditions[0].other_arm:
            return f"{fact}, and the others take another arm. Each arm must make the same calls."
        if _loop(names, dispute):
            return f"{fact}. {_LOOP}"
        if is_made_in_forward(side.call.frames):
            return (
                f"{fact}, inside a forward pass. Run that part on every rank: one with an empty "
                "batch can run it on an empty or dummy input."
            )
        return (
            f"{fact}. If that can differ between ranks, have them agree on it first (all_reduce "
            "the flag), or move the call out of the condition."
        )
    return None


def _new_stack(names: RankNamer, dispute: Dispute) -> str | None:
    """For culprits who have left the job's habit, by a decision that the trace does not hold."""
    if not dispute.from_new_stack:
        return None
    return (
        f"Only {names.subject(dispute.culprits)} came this way, and the call needs every rank of "
        "its group. What decides on it, where the stacks part, must be the same on all ranks."
    )


def _replay(names: RankNamer, dispute: Dispute) -> str | None:
    """For a replay's call that the other side lacks."""
    for side, _ in _sides_at_issue(dispute):
        if side.call.signature.replayed:
            return _REPLAYS
    return None


def _loop(names: RankNamer, dispute: Dispute) -> str | None:
    """For a call that both sides had just made several times."""
    return _LOOP if dispute.diagnosis.run > 1 else None


def _sides_at_issue(dispute: Dispute) -> list[tuple[DisputeSide, DisputeSide]]:
    """Each side whose call the other may lack, with that other; the likelier first."""
    usual, deviant = dispute.usual, dispute.deviant
    if dispute.diagnosis.edit in _MISSING:
        return [(usual, deviant)]
    if dispute.diagnosis.edit in _ADDED:
        return [(deviant, usual)]
    if dispute.diagnosis.edit is Edit.OTHER:
        return [(deviant, usual), (usual, deviant)]
    return []


def _under(names: RankNamer, side: DisputeSide, condition: Condition) -> str:
    """Such as "Rank 0 gets to its call under `rank == 0` (train.py:23)"."""
    who = _capitalized(names.subject(side.ranks))
    gets = verb(side.ranks, "gets to its", "get to their")
    return f"{who} {gets} call under `{condition.text}` ({condition.place})"


def _capitalized(text: str) -> str:
    return text[:1].upper() + text[1:]
