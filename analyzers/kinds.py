"""The kinds of finding, and all that is known of each. docs/findings.md describes them."""

from dataclasses import dataclass
from typing import Literal

# Where a fault lies. "program": a restart will fail again. "host": restart without that host.
Cause = Literal["program", "host", "undecided", "none"]

# What an analysis looks for, as a healthy report lists it.
CHECKS = ("order", "arguments", "waits", "requests", "settings", "stragglers")


@dataclass(frozen=True)
class FindingKind:
    """How findings of one kind are treated, whichever check made them."""

    cause: Cause = "undecided"  # unless the finding knows better
    view: str | None = None  # the dashboard's tab for its evidence; None: wherever it points
    undecided: bool = False  # it may or may not be a fault, so the report cannot say "ok"
    only_alone: bool = False  # beside a real cause it would only distract, and is left out


KINDS = {
    "order_mismatch": FindingKind("program"),
    "missing_call": FindingKind("program"),
    "argument_mismatch": FindingKind("program"),
    "group_mismatch": FindingKind("program"),
    "crossed_order": FindingKind(only_alone=True),
    "invalid_request": FindingKind("program", view="calls"),
    "deadlock": FindingKind("program", view="waits"),
    "rank_failed": FindingKind(view="waits"),
    "rank_stuck": FindingKind(view="waits"),
    "device_stalled": FindingKind("host", view="waits"),
    "host_lost": FindingKind("host", view="waits"),
    "host_silent": FindingKind(),
    "call_stalled": FindingKind(view="waits"),
    "rank_late": FindingKind(view="waits", undecided=True, only_alone=True),
    "standstill": FindingKind(view="waits", undecided=True, only_alone=True),
    "interrupted": FindingKind(only_alone=True),
    "restarted": FindingKind(),
    "straggler": FindingKind(view="stragglers"),
    "slowdown": FindingKind(view="steps"),
    "not_finite": FindingKind(view="calls"),
    "replica_drift": FindingKind("program", view="calls"),
    "result_mismatch": FindingKind(view="calls"),
    "config_mismatch": FindingKind("program", view="settings"),
}
