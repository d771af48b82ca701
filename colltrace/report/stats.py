"""The rows of `colltrace stats` as a table, CSV or JSON."""

import csv
import io
import json
from collections.abc import Sequence
from dataclasses import fields

from rich.console import Group, RenderableType
from rich.table import Table

from colltrace.analyzers.finding import SCHEMA
from colltrace.analyzers.model.timing.survey import Plan
from colltrace.analyzers.queries.statistics import LatencyRow
from colltrace.analyzers.text import duration, plural
from colltrace.report.terminal import Trimmed, line
from colltrace.report.text import plain

_MAX_ROWS = 40
_FORMULA_STARTS = ("=", "+", "-", "@")
_TEXTS = ("group", "op", "site")
_NUMBERS = ("size", "calls", "bytes", "p50", "p99", "waiting", "algbw", "busbw")
_SPARE = ("bytes", "algbw", "p99")


def as_json(rows: Sequence[LatencyRow], plan: Plan) -> str:
    steps = {"steps": len(plan.steps), "sampled_steps": len(plan.sample)}
    return json.dumps({"schema": SCHEMA, **steps, "rows": [vars(row) for row in rows]})


def as_csv(rows: Sequence[LatencyRow]) -> str:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(field.name for field in fields(LatencyRow))
    writer.writerows(map(_cell, vars(row).values()) for row in rows)
    return text.getvalue()


def _cell(value: object) -> object:
    """A spreadsheet runs a cell that begins like a formula, even in quotes."""
    if not isinstance(value, str):
        return value
    text = plain(value)
    return f"'{text}" if text.lstrip().startswith(_FORMULA_STARTS) else text


def as_table(rows: Sequence[LatencyRow], plan: Plan, width: int) -> RenderableType:
    if not rows:
        return line("The trace holds no calls.")
    columns = zip(*map(_texts, rows[:_MAX_ROWS]), strict=True)
    shown = dict(zip((*_TEXTS, *_NUMBERS), columns, strict=True))
    notes = _notes(rows, plan)
    if dropped := _drop_to_fit(shown, width):
        notes.append(f"A wider terminal, --csv or --json also gives: {', '.join(dropped)}.")
    table = Table(box=None, pad_edge=False, padding=(0, 1), header_style="bold")
    for name in shown:
        if name in _TEXTS:
            table.add_column(name, overflow="fold")
        else:
            table.add_column(name, justify="right", no_wrap=True)
    for cells in zip(*shown.values(), strict=True):
        table.add_row(*map(line, cells))
    return Trimmed(Group(table, line(""), *(line(note, "dim") for note in notes)))


def _drop_to_fit(columns: dict[str, tuple[str, ...]], width: int) -> list[str]:
    """Fewer numbers read better than names that are folded in mid-word."""
    widths = {name: max(len(plain(t)) for t in (name, *texts)) for name, texts in columns.items()}
    dropped = []
    for name in _SPARE:
        if sum(widths[kept] + 2 for kept in columns) - 2 > width:
            del columns[name]
            dropped.append(name)
    return dropped


def _texts(row: LatencyRow) -> list[str]:
    return [
        *(row.group, row.op, row.site),
        *(_size(row.size_class), f"{row.calls:,}", _size(row.bytes)),
        *("-" if ns is None else duration(ns) for ns in (row.p50_ns, row.p99_ns)),
        "-" if row.waiting_share is None else f"{row.waiting_share:.0%}",
        *("-" if speed is None else f"{speed:.3g}" for speed in (row.algbw_gb_s, row.busbw_gb_s)),
    ]


def _size(nbytes: int) -> str:
    power = min(max(nbytes.bit_length() - 1, 0) // 10, 5)
    unit = ("B", "KiB", "MiB", "GiB", "TiB", "PiB")[power]
    return f"{nbytes / 1024**power:.4g} {unit}" if nbytes else "-"


def _notes(rows: Sequence[LatencyRow], plan: Plan) -> list[str]:
    notes = [
        "Sizes are upper bounds. Bandwidths are in GB/s, over the transfer without the waiting."
    ]
    if len(plan.sample) < len(plan.steps):
        total = plural(len(plan.steps), "step" if plan.steps.periodic else "part")
        notes.append(f"Waiting and bandwidth come from a sample: {len(plan.sample):,} of {total}.")
    if any(row.p50_ns is None for row in rows[:_MAX_ROWS]):
        notes.append("Rows without times never ended, or show only when they were enqueued.")
    if len(rows) > _MAX_ROWS:
        notes.append(f"These took most time; --csv and --json give all {len(rows):,} rows.")
    return notes
