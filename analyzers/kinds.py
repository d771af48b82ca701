"""The kinds of finding, and all that is known of each. docs/findings.md describes them."""

from dataclasses import dataclass

# What an analysis looks for, as a healthy report lists it.
CHECKS = ("order", "arguments", "waits", "requests", "settings", "stragglers")


@dataclass(frozen=True)
class FindingKind:
    """How findings of one kind are treated, whichever check made them."""

    view: str | None = None  # the dashboard's tab for its evidence; None: wherever it points
    undecided: bool = False  # it may or may not be a fault, so the report cannot say "ok"
    only_alone: bool = False  # beside a real cause it would only distract, and is left out


KINDS = {
    "order_mismatch": FindingKind(),
    "missing_call": FindingKind(),
    "argument_mismatch": FindingKind(),
    "group_mismatch": FindingKind(),
    "crossed_order": FindingKind(only_alone=True),
    "invalid_request": FindingKind(view="calls"),
    "deadlock": FindingKind(view="waits"),
    "rank_failed": FindingKind(view="waits"),
    "rank_stuck": FindingKind(view="waits"),
    "device_stalled": FindingKind(view="waits"),
    "call_stalled": FindingKind(view="waits"),
    "rank_late": FindingKind(undecided=True, only_alone=True),
    "standstill": FindingKind(view="waits", undecided=True, only_alone=True),
    "interrupted": FindingKind(only_alone=True),
    "straggler": FindingKind(view="stragglers"),
    "config_mismatch": FindingKind(view="settings"),
}
