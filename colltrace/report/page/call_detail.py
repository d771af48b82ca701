"""One call's arguments and stack, beside those of the other side."""

from collections.abc import Sequence

from dash import html

from colltrace.analyzers.text import duration
from colltrace.format.columns import signature_row
from colltrace.report.page.blocks import Node, box, span, table
from colltrace.report.page.stacks import stack_lines
from colltrace.trace.log import ABSENT, Call
from colltrace.trace.symbols import resolve_frames

_ARGUMENTS = {
    "op": "operation",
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
_SHARED_BY_HALVES = ("dtype", "shapes", "nbytes", "tag")  # of a message; the rest rightly differs
_MAX_VALUE = 200


def call_detail(calls: Sequence[tuple[str, Call]]) -> Node:
    """One or two calls, each under its title. What differs between two is marked."""
    arguments = [_arguments(call) for _, call in calls]
    is_message = {call.signature.op for _, call in calls} == {"send", "recv"}
    rows = []
    for name, words in _ARGUMENTS.items():
        values = [each[name] for each in arguments]
        matters = name in _SHARED_BY_HALVES or not is_message
        style = "differs" if matters and len(set(values)) > 1 else ""
        if any(values):
            rows.append([span("detail", words), *(box(style, value or "none") for value in values)])
    rows.append([span("detail", "step"), *(str(call.step) for _, call in calls)])
    rows.append([span("detail", "outcome"), *(_outcome(call) for _, call in calls)])
    stacks = [resolve_frames(call.frames) for _, call in calls]
    others = stacks if is_message else stacks[::-1]
    listings = [stack_lines(*pair) for pair in zip(stacks, others, strict=True)]
    heads = ["", *(title for title, _ in calls)]
    if len(calls) == 1:
        return [table(heads, rows, "arguments"), html.H3("Stack, innermost first"), *listings]
    rows.append([span("detail", "stack, innermost first"), *listings])
    return table(heads, rows, "arguments")


def _arguments(call: Call) -> dict[str, str]:
    row = signature_row(call.signature, {}, {})
    row["is_async"] = "yes" if row["is_async"] else "no"
    texts = {name: "" if row[name] is None else str(row[name]) for name in _ARGUMENTS}
    return {
        name: text[:_MAX_VALUE] + "…" * (len(text) > _MAX_VALUE) for name, text in texts.items()
    }


def _outcome(call: Call) -> str:
    if call.failure is not None:
        return f"failed after {duration(call.failed_ns - call.issued_ns)}: {call.error}".rstrip(
            ": "
        )
    if call.done_ns == ABSENT:
        return "no completion was recorded"
    return f"done after {duration(call.done_ns - call.issued_ns)}"
