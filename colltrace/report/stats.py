"""The rows of `colltrace stats` as a table, CSV or JSON."""

import csv
import io
import json
from collections.abc import Callable, Sequence
from dataclasses import fields
from typing import Any

from rich.console import Group, RenderableType
from rich.table import Table

from colltrace.analyzers.finding import SCHEMA
from colltrace.analyzers.queries.delays import SampledSteps
from colltrace.analyzers.queries.statistics import LatencyRow
from colltrace.analyzers.text import duration, plural
from colltrace.report.terminal import Trimmed, line
from colltrace.report.text import plain

_MAX_ROWS = 40
_FORMULA_STARTS = ("=", "+", "-", "@")
_TEXT_COLUMNS = ("group", "op", "site")
_SPARE_COLUMNS = ("bytes", "algbw", "p99")  # dropped in this order from a table that is too wide
_COLUMN_GAP = 2
_UNITS = ("B", "KiB", "MiB", "GiB", "TiB", "PiB")


def as_json(rows: Sequence[LatencyRow], steps: SampledSteps, step: dict[str, Any] | None) -> str:
    """All rows in one JSON object, with the size of the sample and the parts of a step."""
    head = {"schema": SCHEMA, "steps": steps.total, "sampled_steps": steps.sampled}
    return json.dumps({**head, "step": step, "rows": list(map(vars, rows))})


def as_csv(rows: Sequence[LatencyRow]) -> str:
    """All rows as CSV, under the names of their fields."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(field.name for field in fields(LatencyRow))
    for row in rows:
        writer.writerow(map(_csv_cell, vars(row).values()))
    return text.getvalue()


def _csv_cell(value: object) -> object:
    """A value that a spreadsheet only shows. It would run text that begins like a formula."""
    if not isinstance(value, str):
        return value
    text = plain(value)
    if text.lstrip().startswith(_FORMULA_STARTS):
        return f"'{text}"
    return text


def as_table(rows: Sequence[LatencyRow], steps: SampledSteps, width: int) -> RenderableType:
    """The rows that took most time, for a terminal of this width, with notes below."""
    if not rows:
        return line("The trace holds no calls.")
    texts = list(map(_texts, rows[:_MAX_ROWS]))
    dropped = _columns_to_drop(texts, width)
    headings = [name for name in texts[0] if name not in dropped]
    table = Table(box=None, pad_edge=False, padding=(0, 1), header_style="bold")
    for name in headings:
        if name in _TEXT_COLUMNS:
            table.add_column(name, overflow="fold")
        else:
            table.add_column(name, justify="right", no_wrap=True)
    for row in texts:
        table.add_row(*(line(row[name]) for name in headings))
    notes = [line(note, "dim") for note in _notes(rows, steps, dropped)]
    return Trimmed(Group(table, line(""), *notes))


def _columns_to_drop(texts: list[dict[str, str]], width: int) -> list[str]:
    """The spare columns that do not fit. Fewer numbers read better than names that are folded."""
    widths = {name: len(name) for name in texts[0]}
    for row in texts:
        for name, text in row.items():
            widths[name] = max(widths[name], len(plain(text)))
    needed = sum(widths.values()) + _COLUMN_GAP * (len(widths) - 1)
    dropped = []
    for name in _SPARE_COLUMNS:
        if needed > width:
            needed -= widths[name] + _COLUMN_GAP
            dropped.append(name)
    return dropped


def _texts(row: LatencyRow) -> dict[str, str]:
    """A row's text under each heading of the table."""
    return {
        "group": row.group,
        "op": row.op,
        "site": row.site,
        "size": _size(row.size_class),
        "calls": f"{row.calls:,}",
        "bytes": _size(row.bytes),
        "p50": _if_known(row.p50_ns, duration),
        "p99": _if_known(row.p99_ns, duration),
        "waiting": _if_known(row.waiting_share, "{:.0%}".format),
        "algbw": _if_known(row.algbw_gb_s, "{:.3g}".format),
        "busbw": _if_known(row.busbw_gb_s, "{:.3g}".format),
    }


def _if_known(value: float | None, write: Callable[[float], str]) -> str:
    """A number as `write` gives it, or a dash for None."""
    if value is None:
        return "-"
    return write(value)


def _size(nbytes: int) -> str:
    """A number of bytes such as "1.5 MiB", or a dash for none."""
    if not nbytes:
        return "-"
    power = min((nbytes.bit_length() - 1) // 10, len(_UNITS) - 1)
    return f"{nbytes / 1024**power:.4g} {_UNITS[power]}"


def _notes(rows: Sequence[LatencyRow], steps: SampledSteps, dropped: list[str]) -> list[str]:
    """Sentences on how to read the table, and on what it leaves out."""
    notes = [
        "Sizes are upper bounds. Bandwidths are in GB/s, over the transfer without the waiting."
    ]
    if steps.sampled < steps.total:
        total = plural(steps.total, "step" if steps.periodic else "part")
        notes.append(f"Waiting and bandwidth come from a sample: {steps.sampled:,} of {total}.")
    if any(row.p50_ns is None for row in rows[:_MAX_ROWS]):
        notes.append("Rows without times never ended, or show only when they were enqueued.")
    if len(rows) > _MAX_ROWS:
        notes.append(f"These took most time; --csv and --json give all {len(rows):,} rows.")
    if dropped:
        notes.append(f"A wider terminal, --csv or --json also gives: {', '.join(dropped)}.")
    return notes
