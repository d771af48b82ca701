"""Every call in a grid, paged on the server."""

import json
from dataclasses import replace
from typing import Any

import numpy as np
from dash import html
from dash_ag_grid import AgGrid

from colltrace.analyzers.finding import Report
from colltrace.analyzers.rank_names import compact
from colltrace.dashboard.call_index import MAX_CALLS, NUMBER_FILTERS, TEXT_FILTERS, CallIndex
from colltrace.dashboard.controls import chosen_ranks, entry
from colltrace.dashboard.place import Place
from colltrace.dashboard.shelf import Analysis
from colltrace.report.page.blocks import Node, box, card, span
from colltrace.report.page.call_detail import call_detail
from colltrace.report.places import position_of_finding
from colltrace.trace.log import ABSENT

_PAGE_ROWS = 100
_CALLS_BEFORE = 5
# Field, heading, width, whether it holds numbers, and what it means.
_COLUMNS = [
    ("rank", "Rank", 72, True, "Global rank"),
    ("call", "Index", 76, True, "Counts all of this rank's calls"),
    ("step", "Step", 70, True, "Training step"),
    ("group", "Group", 92, False, "Process group or communicator"),
    ("seq", "Call", 70, True, "The call's number in its group, as findings give it"),
    ("op", "Operation", 112, False, "Operation"),
    ("payload", "Data", 125, False, "Type and shape"),
    ("site", "Site", 200, False, "The line of your code that made the call"),
    ("outcome", "Outcome", 100, False, "unfinished: no completion was recorded"),
    ("owner", "Made for", 110, False, "The model or layer"),
    ("nbytes", "Bytes", 84, True, "This rank's input"),
    ("peer", "Peer/root", 104, True, "The other rank, or the root; -1 is any"),
    ("issued", "Issued, s", 102, True, "Since the start, on corrected clocks"),
    ("took", "Took, ms", 102, True, "From issue to completion"),
]
_DECIMALS = {"issued": 4, "took": 3}
_FIELDS = [field for field, *_ in _COLUMNS]


def draw(snapshot: Analysis, place: Place) -> Node:
    place = _at_finding(place, snapshot.report)
    wanted = chosen_ranks(place.ranks, snapshot.evidence.trace.ranks)
    held = _index(snapshot, wanted).ranks
    limit = f"The grid holds about {MAX_CALLS:,} calls at once, now those of ranks {compact(held)}."
    controls = box(
        "controls",
        entry("Ranks", "ranks", place.ranks, place.link(view="calls"), "all, or 0-3,8"),
        span("detail", f"{limit} Name others here.") if len(held) < len(wanted) else None,
    )
    about = "Type under a heading to filter, click it to sort, and click a call to see its stack."
    grid = card("Calls", about, controls, _grid(place))
    opened = html.Div(detail(snapshot, place), id="detail")
    return [_disputed_calls(snapshot, place), box("with-detail", grid, opened)]


def rows(snapshot: Analysis, place: Place, request: dict[str, Any]) -> dict[str, Any]:
    """The answer to one of AG Grid's requests."""
    ranks = chosen_ranks(_at_finding(place, snapshot.report).ranks, snapshot.evidence.trace.ranks)
    start = max(int(request["startRow"]), 0)
    sort = [by for by in request["sortModel"] if by["colId"] in _FIELDS]
    data, count = _index(snapshot, ranks).page(
        request["filterModel"], sort, start, start + _PAGE_ROWS
    )
    return {"rowData": data, "rowCount": count}


def detail(snapshot: Analysis, place: Place) -> Node:
    trace = snapshot.evidence.trace
    if place.rank is None or place.call is None or place.rank not in trace.processes:
        return None
    log = trace.log(place.rank)
    position = int(log.positions_of(np.array([place.call]))[0])
    if position == ABSENT:
        return None
    return card(
        f"Rank {place.rank}, index {place.call}", "", call_detail([("", log.call(position))])
    )


def _disputed_calls(snapshot: Analysis, place: Place) -> Node:
    """The call at which the finding begins, for up to two of its sides."""
    finding, trace = place.finding_in(snapshot.report), snapshot.evidence.trace
    if finding is None:
        return None
    ranks = dict.fromkeys(rank for side in finding.sides for rank in side.ranks[:1])
    logs = [trace.log(rank) for rank in ranks if rank in trace.processes][:2]
    found = [(log, position_of_finding(finding, log)) for log in logs]
    calls = [log.call(position) for log, position in found if position is not None]
    titled = [(f"rank {call.rank}, index {call.index}", call) for call in calls]
    return (
        card("The call at the fault, or last before it", "", call_detail(titled), style="opened")
        if calls
        else None
    )


def _at_finding(place: Place, report: Report) -> Place:
    """A finding's evidence is its first culprit's calls, from just before the one that it names."""
    finding = place.finding_in(report)
    if finding is None or place.ranks or not finding.parties:
        return place
    rank = min(finding.culprits or finding.parties)
    place = replace(place, ranks=str(rank))
    if rank not in finding.at:
        return place
    first = finding.at[rank] - _CALLS_BEFORE
    near = {"call": {"filterType": "number", "type": "greaterThanOrEqual", "filter": first}}
    return replace(place, filter=place.filter or (json.dumps(near) if first > 0 else ""))


def _index(snapshot: Analysis, ranks: list[int]) -> CallIndex:
    """Keeps the index of all ranks, and that of the last choice among them."""
    slot = "all calls" if ranks == snapshot.evidence.trace.ranks else "some calls"
    kept: tuple[list[int], CallIndex] | None = snapshot.memo.get(slot)
    if kept is None or kept[0] != ranks:
        kept = snapshot.memo[slot] = ranks, CallIndex(snapshot.evidence, ranks)
    return kept[1]


def _grid(place: Place) -> Node:
    sort = [part.partition(":") for part in place.sort.split(",")]
    order = [{"colId": name, "sort": way} for name, _, way in sort if way in ("asc", "desc")]
    options = {
        "pagination": True,
        "paginationPageSize": _PAGE_ROWS,
        "paginationPageSizeSelector": False,
        "cacheBlockSize": _PAGE_ROWS,
        "maxBlocksInCache": 2,
        "maxConcurrentDatasourceRequests": 1,
        "animateRows": False,
        "enableBrowserTooltips": True,
        "initialState": {"filter": {"filterModel": _filters(place)}, "sort": {"sortModel": order}},
    }
    return AgGrid(
        id="grid",
        rowModelType="infinite",
        columnDefs=[_column(*column) for column in _COLUMNS],
        getRowId="params.data.rank + ':' + params.data.call",
        rowClassRules={
            "troubled": "params.data && ['failed', 'unfinished'].includes(params.data.outcome)"
        },
        dashGridOptions=options,
        style={"height": None},
    )


def _filters(place: Place) -> dict[str, Any]:
    try:
        given = json.loads(place.filter).items()
    except (ValueError, AttributeError, RecursionError):
        return {}
    return {name: one for name, one in given if name in _FIELDS and isinstance(one, dict)}


def _column(field: str, heading: str, width: int, is_number: bool, meaning: str) -> dict[str, Any]:
    tests = NUMBER_FILTERS if is_number else TEXT_FILTERS
    column = {
        "field": field,
        "headerName": heading,
        "headerTooltip": meaning,
        "width": width,
        "suppressFloatingFilterButton": True,
        "sortable": True,
        "filter": "agNumberColumnFilter" if is_number else "agTextColumnFilter",
        "floatingFilter": True,
        "filterParams": {"filterOptions": tests, "maxNumConditions": 1, "inRangeInclusive": True},
    }
    if field in _DECIMALS:
        rounded = f"params.value == null ? '' : params.value.toFixed({_DECIMALS[field]})"
        column["valueFormatter"] = {"function": rounded}
    return column
