"""Calls as a pandas table."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from colltrace.format.columns import SIGNATURE_COLUMNS, signature_row, site_of
from colltrace.format.journal import Done
from colltrace.format.layouts import SIZE_FIELDS
from colltrace.format.segment import Ints
from colltrace.format.sizes import readable_column
from colltrace.trace.log import ABSENT, RankLog
from colltrace.trace.symbols import resolve_frames

_DTYPES = {str: "string", int: "Int64", bool: "bool"}
_COMPLETIONS = [how.name.lower() for how in Done]


def calls_table(logs: Iterable[RankLog]) -> pd.DataFrame:
    """A row for each call in these logs."""
    rows: list[dict[str, Any]] = []
    sizes: dict[str, list[Any]] = {name: [] for name in SIZE_FIELDS if name in SIGNATURE_COLUMNS}
    parts = []
    for log in logs:
        parts.append(_call_columns(log, len(rows), first_variant=len(sizes["nbytes"])))
        own = [_signature_row(log, position) for position in range(len(log.signatures))]
        rows += own
        for name, values in sizes.items():
            values.extend(_variant_values(log, own, name))
    columns = {}
    for name in parts[0]:
        columns[name] = np.concatenate([part[name] for part in parts])
    described = pd.DataFrame(rows, columns=list(SIGNATURE_COLUMNS), dtype=object)
    described = described.astype({name: _DTYPES[kind] for name, kind in SIGNATURE_COLUMNS.items()})
    table = described.take(columns.pop("row")).reset_index(drop=True)
    variants = columns.pop("variant")
    for name, values in sizes.items():
        table[name] = pd.Series(values, dtype=table[name].dtype).array.take(variants)
    table.insert(0, "rank", columns.pop("rank"))
    table.insert(2, "seq", columns.pop("seq"))
    how = columns.pop("completion")
    for name, column in columns.items():
        if name in ("wait_ns", "done_ns"):
            table[name] = pd.arrays.IntegerArray(column, column == ABSENT)
        else:
            table[name] = column
    table["completion"] = pd.Categorical.from_codes(how, pd.Index(_COMPLETIONS))
    return table


def _signature_row(log: RankLog, position: int) -> dict[str, Any]:
    """The readable columns of one signature."""
    signature = log.signatures[position]
    site = site_of(resolve_frames(log.frames(signature.stack)))
    return signature_row(signature, log.groups, log.stacks) | {"site": site}


def _variant_values(log: RankLog, rows: list[dict[str, Any]], name: str) -> list[Any]:
    """One readable size for each of a log's variants, given the rows of its signatures."""
    values = [row[name] for row in rows]
    for number, table in log.sizes.items():
        values += readable_column(table, name, values[number])
    return values


def _call_columns(log: RankLog, first_row: int, first_variant: int) -> dict[str, Ints]:
    """What differs from call to call. Signatures and variants are numbered on from the firsts."""
    only_enqueued = (log.done_ns == ABSENT) & (log.returned_ns != ABSENT)
    how = np.where(only_enqueued, Done.ENQUEUED, log.done_how)
    return {
        "row": log.calls.signature + first_row,
        "variant": log.variants + first_variant,
        "rank": np.full(len(log), log.rank),
        "seq": log.seq,
        "call": log.calls.call,
        "step": log.calls.step,
        "issued_ns": log.calls.issued_ns,
        "wait_ns": log.wait_ns,
        "done_ns": log.done_ns,
        "completion": np.where((how < 0) | (how >= len(Done)), ABSENT, how),
    }
