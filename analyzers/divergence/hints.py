"""What to try, for each way in which ranks can differ at a position."""

from colltrace.analyzers.divergence.classify import Edit
from colltrace.analyzers.divergence.dispute import Dispute
from colltrace.analyzers.model.signatures import differences
from colltrace.analyzers.wording.hints import CONDITION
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
_PASSES = (
    "Every rank must run the same backward passes, and synchronize on the same ones. Decide "
    "together whether to skip a batch (all_reduce the flag), and keep accumulation equal."
)
_BATCHES = (
    "If the ranks have different numbers of batches, pad or drop the last ones, or use Join. If "
    "they have the same, look for a backward pass that was skipped or left a parameter unused."
)
_ORDER = (
    "All ranks must make these calls in one order. Look for a branch, a set or a dict that differs."
)
_LOOP = (
    "Every rank must make this call equally often. Base the loop's bounds, and any condition "
    "inside it, on values that all ranks share."
)


def swaps_models(dispute: Dispute) -> bool:
    theirs, own = dispute.usual.call.signature, dispute.deviant.call.signature
    return (
        dispute.diagnosis.edit in (Edit.SWAP, Edit.EARLY, Edit.OTHER)
        and "owner" in differences(theirs, own)
        and theirs.op == own.op == "all_reduce"
        and theirs.purpose == own.purpose == "gradients"
    )


def hint_for(dispute: Dispute) -> str:
    theirs, own = dispute.usual.call.signature, dispute.deviant.call.signature
    edit, differing = dispute.diagnosis.edit, differences(theirs, own)
    sharded = {theirs.op, own.op} & {"all_gather", "reduce_scatter"} and theirs.owner and own.owner
    in_training = "gradients" in (theirs.purpose, own.purpose)
    cases = [
        (dispute.key.lane is Lane.CREATION, _GROUPS),
        (theirs.thread != own.thread and edit is not Edit.LEFT, _THREADS),
        (edit is Edit.ARGUMENT, _BY_ARGUMENT.get("".join(differing[:1]), CONDITION)),
        (sharded and edit is not Edit.LEFT, _LAYERS),
        (swaps_models(dispute) or ("owner" in differing and edit is Edit.SWAP), _TWO_MODELS),
        (dispute.unequal_work and dispute.unequal_work.kind is not Kind.CALL, _PASSES),
        (edit is Edit.SWAP, _ORDER),
        (in_training and edit is Edit.OTHER, f"{CONDITION} {_BATCHES}"),
        (in_training, _BATCHES),
        (dispute.diagnosis.run > 1, _LOOP),
    ]
    return next((hint for applies, hint in cases if applies), CONDITION)
