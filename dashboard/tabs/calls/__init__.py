"""The Calls tab: every call in a grid, paged on the server."""

import json
from dataclasses import replace
from typing import Any, NamedTuple

from dash import html
from dash_ag_grid import AgGrid

from colltrace.analyzers.finding import Report
from colltrace.analyzers.queries.calls import disputed_calls, flat_calls
from colltrace.analyzers.queries.ranks import chosen_ranks
from colltrace.analyzers.rank_names import compact
from colltrace.dashboard.address import Address
from colltrace.dashboard.parts.blocks import Node, box, card, span
from colltrace.dashboard.parts.call_detail import call_detail
from colltrace.dashboard.parts.controls import ranks_entry
from colltrace.dashboard.tabs.calls.table import NUMBER_FILTERS, TEXT_FILTERS, GridRows
from colltrace.dashboard.traces import Analysis

_MAX_CALLS = 2_500_000  # as many as a trace keeps in memory
_PAGE_ROWS = 100
_CALLS_BEFORE_FINDING = 5


class _Column(NamedTuple):
    """A column of the grid."""

    heading: str
    width_px: int
    holds: type
    meaning: str
    decimals: int = 0


_COLUMNS = {
    "rank": _Column("Rank", 72, int, "Global rank"),
    "call": _Column("Index", 76, int, "Counts all of this rank's calls"),
    "step": _Column("Step", 70, int, "Training step"),
    "group": _Column("Group", 92, str, "Process group or communicator"),
    "seq": _Column("Call", 70, int, "The call's number in its group, as findings give it"),
    "op": _Column("Operation", 112, str, "Operation"),
    "payload": _Column("Data", 125, str, "Type and shape"),
    "site": _Column("Site", 200, str, "The line of your code that made the call"),
    "outcome": _Column("Outcome", 100, str, "unfinished: no completion was recorded"),
    "owner": _Column("Made for", 110, str, "The model or layer"),
    "nbytes": _Column("Bytes", 84, int, "This rank's input"),
    "peer": _Column("Peer/root", 104, int, "The other rank, or the root; -1 is any"),
    "issued": _Column("Issued, s", 102, float, "Since the start, on corrected clocks", decimals=4),
    "took": _Column("Took, ms", 102, float, "From issue to completion", decimals=3),
}


def draw(analysis: Analysis, address: Address) -> Node:
    """The tab: a finding's calls if one is chosen, the grid, and the call that is open."""
    address = _narrowed_to_finding(address, analysis.report)
    wanted = chosen_ranks(address.ranks, analysis.evidence.trace.ranks)
    held = _table(analysis, wanted).ranks
    controls = [ranks_entry(address.ranks, address.fresh_href(view="calls"))]
    if len(held) < len(wanted):
        limit = f"The grid holds about {_MAX_CALLS:,} calls at once"
        note = f"{limit}, now those of ranks {compact(held)}. Name others here."
        controls.append(span("detail", note))
    about = "Type under a heading to filter, click it to sort, and click a call to see its stack."
    grid = card("Calls", about, box("controls", controls), _grid(address))
    opened = html.Div(opened_call(analysis, address), id="detail")
    return [_disputed_card(analysis, address), box("with-detail", grid, opened)]


def rows(analysis: Analysis, address: Address, request: dict[str, Any]) -> dict[str, Any]:
    """The answer to one of AG Grid's requests for a page."""
    address = _narrowed_to_finding(address, analysis.report)
    table = _table(analysis, chosen_ranks(address.ranks, analysis.evidence.trace.ranks))
    start = max(int(request["startRow"]), 0)
    sort = [key for key in request["sortModel"] if key["colId"] in _COLUMNS]
    data, count = table.page(request["filterModel"], sort, start, start + _PAGE_ROWS)
    return {"rowData": data, "rowCount": count}


def opened_call(analysis: Analysis, address: Address) -> Node:
    """The card of the call that the address names, if the trace holds it."""
    trace = analysis.evidence.trace
    if address.rank not in trace.processes or address.call is None:
        return None
    call = trace.log(address.rank).call_by_index(address.call)
    if call is None:
        return None
    return card(f"Rank {address.rank}, index {address.call}", "", call_detail([("", call)]))


def _disputed_card(analysis: Analysis, address: Address) -> Node:
    """The card of the call at which the chosen finding begins, for up to two of its sides."""
    finding = address.finding_in(analysis.report)
    if finding is None:
        return None
    calls = disputed_calls(analysis.evidence.trace, finding, 2)
    if not calls:
        return None
    titled = [(f"rank {call.rank}, index {call.index}", call) for call in calls]
    return card("The call at the fault, or last before it", "", call_detail(titled), style="opened")


def _narrowed_to_finding(address: Address, report: Report) -> Address:
    """The address of a finding's evidence: its first culprit's calls, from just before it begins.

    Ranks or filters that the user has chosen stay.
    """
    finding = address.finding_in(report)
    if finding is None or not finding.parties:
        return address
    if address.ranks:
        return address
    rank = min(finding.culprits or finding.parties)
    address = replace(address, ranks=str(rank))
    first = finding.at.get(rank, 0) - _CALLS_BEFORE_FINDING
    if address.filter or first <= 0:
        return address
    near = {"call": {"filterType": "number", "type": "greaterThanOrEqual", "filter": first}}
    return replace(address, filter=json.dumps(near))


def _table(analysis: Analysis, ranks: list[int]) -> GridRows:
    """The table of these ranks' calls. That of all ranks, and of the last choice, are cached."""
    slot = "all calls" if ranks == analysis.evidence.trace.ranks else "some calls"
    table: GridRows
    cached_ranks, table = analysis.cache.get(slot, (None, None))
    if cached_ranks != ranks:
        table = GridRows(flat_calls(analysis.evidence, ranks, _MAX_CALLS))
        analysis.cache[slot] = ranks, table
    return table


def _grid(address: Address) -> Node:
    """The empty grid, with the address's filters and order. It asks for its rows itself."""
    state = {"filter": {"filterModel": _filters(address)}, "sort": {"sortModel": _order(address)}}
    options = {
        "pagination": True,
        "paginationPageSize": _PAGE_ROWS,
        "paginationPageSizeSelector": False,
        "cacheBlockSize": _PAGE_ROWS,
        "maxBlocksInCache": 2,
        "maxConcurrentDatasourceRequests": 1,
        "animateRows": False,
        "enableBrowserTooltips": True,
        "initialState": state,
    }
    return AgGrid(
        id="grid",
        rowModelType="infinite",
        columnDefs=list(map(_column_definition, _COLUMNS)),
        getRowId="params.data.rank + ':' + params.data.call",
        rowClassRules={
            "troubled": "params.data && ['failed', 'unfinished'].includes(params.data.outcome)"
        },
        dashGridOptions=options,
        style={"height": None},
    )


def _filters(address: Address) -> dict[str, Any]:
    """AG Grid's filter model from the address, without what makes no sense."""
    try:
        given = json.loads(address.filter).items()
    except (ValueError, AttributeError, RecursionError):
        return {}
    filters = {}
    for field, condition in given:
        if field in _COLUMNS and isinstance(condition, dict):
            filters[field] = condition
    return filters


def _order(address: Address) -> list[dict[str, str]]:
    """AG Grid's sort model from the address, which writes it like "op:asc,rank:desc"."""
    order = []
    for part in address.sort.split(","):
        field, _, direction = part.partition(":")
        if direction in ("asc", "desc"):
            order.append({"colId": field, "sort": direction})
    return order


def _column_definition(field: str) -> dict[str, Any]:
    """AG Grid's definition of a column."""
    column = _COLUMNS[field]
    if column.holds is str:
        kind, tests = "agTextColumnFilter", TEXT_FILTERS
    else:
        kind, tests = "agNumberColumnFilter", NUMBER_FILTERS
    definition = {
        "field": field,
        "headerName": column.heading,
        "headerTooltip": column.meaning,
        "width": column.width_px,
        "suppressFloatingFilterButton": True,
        "sortable": True,
        "filter": kind,
        "floatingFilter": True,
        "filterParams": {"filterOptions": tests, "maxNumConditions": 1, "inRangeInclusive": True},
    }
    if column.holds is float:
        rounded = f"params.value == null ? '' : params.value.toFixed({column.decimals})"
        definition["valueFormatter"] = {"function": rounded}
    return definition
