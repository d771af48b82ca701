"""What a GradScaler is given and what it decides, which tells an overflow from a fault."""

from typing import Any

import torch

from colltrace.format.journal import Health, NotFinite
from colltrace.record.torch.values.ledger import Ledger


def before_scale(ledger: Ledger, loss: Any) -> None:
    """Check a loss. One that is not finite before it is scaled is no overflow of the scale's."""
    update = ledger.scaler_update = max(ledger.scaler_update, 1)
    call = ledger.last_call

    def report(found: NotFinite | None) -> None:
        if found is not None:
            ledger.health(call, Health.BROKEN_LOSS, update)

    if isinstance(loss, torch.Tensor):
        ledger.reader.finiteness([loss], report)


def before_update(ledger: Ledger, scaler: Any) -> None:
    """Write whether a scaler has found an overflow since its last update."""
    update, call = max(ledger.scaler_update, 1), ledger.last_call
    ledger.scaler_update = update + 1
    states = scaler._per_optimizer_states.values()
    flags = [flag for state in states for flag in state["found_inf_per_device"].values()]

    def report(has_overflow: bool) -> None:
        ledger.health(call, Health.SKIPPED if has_overflow else Health.STEPPED, update)

    ledger.reader.any_set(flags, report)
