"""One call's arguments and stack, alone or beside those of the other side."""

from collections.abc import Sequence

from dash import html

from colltrace.analyzers.queries.calls import group_name
from colltrace.analyzers.text import duration
from colltrace.dashboard.parts.blocks import Node, box, span, table
from colltrace.dashboard.parts.excerpts import excerpt
from colltrace.dashboard.parts.stacks import stack_lines
from colltrace.format.columns import signature_row
from colltrace.trace.log import ABSENT, Call
from colltrace.trace.symbols import resolve_frames

_ARGUMENTS = {
    "op": "operation",
    "group": "group",
    "api": "called as",
    "dtype": "type",
    "shapes": "shapes",
    "nbytes": "input bytes",
    "out_nbytes": "output bytes",
    "reduce_op": "reduction",
    "root": "root",
    "peer": "peer",
    "tag": "tag",
    "in_splits": "bytes to each",
    "out_splits": "bytes from each",
    "members": "members",
    "owner": "made for",
    "is_async": "asynchronous",
    "thread": "thread",
}
_SHARED_BY_SEND_AND_RECV = ("dtype", "shapes", "nbytes", "tag")  # the rest rightly differs


def call_detail(titled_calls: Sequence[tuple[str, Call]]) -> Node:
    """A table of one or two calls, each under its title. What differs between two is marked."""
    titles, calls = zip(*titled_calls, strict=True)
    is_message = {call.signature.op for call in calls} == {"send", "recv"}
    rows = _argument_rows(calls, is_message)
    rows.append([span("detail", "step"), *(str(call.step) for call in calls)])
    rows.append([span("detail", "outcome"), *map(_outcome, calls)])
    stacks = [resolve_frames(call.frames) for call in calls]
    if len(calls) == 1:
        arguments = table(["", *titles], rows, "arguments")
        return [arguments, html.H3("Stack, innermost first"), stack_lines(stacks[0])]
    if is_message:
        listings = map(stack_lines, stacks)
    else:
        listings = map(stack_lines, stacks, reversed(stacks))
    rows.append([span("detail", "stack, innermost first"), *listings])
    return table(["", *titles], rows, "arguments")


def _argument_rows(calls: Sequence[Call], is_message: bool) -> list[list[Node]]:
    """A row for each argument that one of the calls has."""
    arguments = list(map(_arguments, calls))
    rows = []
    for name, heading in _ARGUMENTS.items():
        values = [own[name] for own in arguments]
        if not any(values):
            continue
        may_differ = is_message and name not in _SHARED_BY_SEND_AND_RECV
        style = ""
        if len(set(values)) > 1 and not may_differ:
            style = "differs"
        cells = [box(style, excerpt(value, values) or "none") for value in values]
        rows.append([span("detail", heading), *cells])
    return rows


def _arguments(call: Call) -> dict[str, str]:
    """The text of each argument of a call; "" where it has none."""
    row = signature_row(call.signature, {}, {})
    row["is_async"] = "yes" if row["is_async"] else "no"
    row["group"] = group_name(call.group)
    return {name: "" if row[name] is None else str(row[name]) for name in _ARGUMENTS}


def _outcome(call: Call) -> Node:
    """How and when a call ended. An error's message keeps its lines."""
    if call.failure is not None:
        text = f"failed after {duration(call.failed_ns - call.issued_ns)}"
        if call.error:
            text += f": {call.error}"
        return [box("", line) for line in text.split("\n")]
    if call.done_ns == ABSENT:
        return "no completion was recorded"
    return f"done after {duration(call.done_ns - call.issued_ns)}"
