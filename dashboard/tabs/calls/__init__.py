"""The Calls tab: every call in a grid, paged on the server."""

import json
from dataclasses import replace
from typing import Any, NamedTuple

from dash import dcc, html
from dash_ag_grid import AgGrid

from colltrace.analyzers.evidence import Evidence
from colltrace.analyzers.finding import Finding
from colltrace.analyzers.queries.calls import disputed_calls, flat_calls
from colltrace.analyzers.rank_names import compact
from colltrace.dashboard.address import Address
from colltrace.dashboard.parts.blocks import Node, box, card, span
from colltrace.dashboard.parts.call_detail import call_detail
from colltrace.dashboard.parts.controls import close_button, rank_choice
from colltrace.dashboard.tabs.calls.table import DECIMALS, GridRows
from colltrace.dashboard.traces import Analysis

_MAX_CALLS = 2_500_000  # as many as a trace keeps in memory
_PAGE_ROWS = 100
_CALLS_BEFORE_FINDING = 5
_ABOUT = (
    "Type under a heading to filter: a part of a text, or 12, >100 or 2-5. Click a heading to "
    "sort, and a call to see its stack. The arrow keys and Enter do the same."
)


class _Column(NamedTuple):
    """A column of the grid."""

    heading: str
    width_px: int
    meaning: str


_COLUMNS = {
    "rank": _Column("Rank", 72, "Global rank"),
    "call": _Column("Index", 76, "Counts all of this rank's calls"),
    "step": _Column("Step", 70, "Training step"),
    "group": _Column("Group", 130, "Its id in colltrace stats and pandas, and its name"),
    "seq": _Column("Call", 70, "The call's number in its group, as findings give it"),
    "op": _Column("Operation", 112, "Operation"),
    "payload": _Column("Data", 125, "Type and shape"),
    "site": _Column("Site", 200, "The line of your code that made the call"),
    "outcome": _Column("Outcome", 100, "unfinished: no completion was recorded"),
    "owner": _Column("Made for", 110, "The model or layer"),
    "nbytes": _Column("Bytes", 84, "This rank's input"),
    "peer": _Column("Peer/root", 104, "The other rank, or the root; -1 is any"),
    "issued": _Column("Issued, s", 102, "Since the start, on corrected clocks"),
    "took": _Column("Took, ms", 102, "From issue to completion"),
}


def settle(analysis: Analysis, address: Address) -> Address:
    """The address; without ranks, on its finding's first culprit, from just before that begins."""
    finding = address.finding_in(analysis.report)
    if finding is None or address.ranks:
        return address
    recorded = analysis.evidence.trace.processes.keys()
    ranks = recorded & finding.culprits or recorded & finding.parties
    if not ranks:
        return address
    address = replace(address, ranks=str(min(ranks)))
    first = finding.call_indices.get(min(ranks), 0) - _CALLS_BEFORE_FINDING
    if address.filter or first <= 0:
        return address
    return replace(address, filter=json.dumps({"call": f">={first}"}))


def draw(analysis: Analysis, address: Address) -> Node:
    """The tab: a finding's calls if one is chosen, the grid, and the call that is open."""
    wanted, field = rank_choice(address.ranks, analysis.evidence.trace, ["page", "finding"])
    table = _table(analysis, wanted)
    controls = [field]
    if len(table.ranks) < len(wanted):
        limit = f"The grid holds about {_MAX_CALLS:,} calls at once"
        note = f"{limit}, now those of ranks {compact(table.ranks)}. Name others here."
        controls.append(span("detail", note))
    problem = html.Div(id="filter-problem", className="problem", role="alert")
    passing = table.page(_filters(address), _order(address), 0, 0).passing
    parts = [box("controls", controls), problem, dcc.Store("filter-problems")]
    grid = card("Calls", _ABOUT, parts, _grid(address, passing))
    opened = html.Div(opened_call(analysis, address), id="detail")
    disputed = disputed_panel(analysis.evidence, address.finding_in(analysis.report))
    return [disputed, box("with-detail", grid, opened)]


def rows(
    analysis: Analysis, address: Address, request: dict[str, Any]
) -> tuple[dict[str, Any], dict[str, str]]:
    """The answer to one of AG Grid's requests for a page, and by heading, any filter's problem."""
    table = _table(analysis, rank_choice(address.ranks, analysis.evidence.trace).ranks)
    start = max(int(request["startRow"]), 0)
    sort = [key for key in request["sortModel"] if key["colId"] in _COLUMNS]
    filters = {field: str(model["filter"]) for field, model in request["filterModel"].items()}
    page = table.page(filters, sort, start, start + _PAGE_ROWS)
    problems = {}
    for field, problem in page.problems.items():
        heading = _COLUMNS[field].heading
        problems[heading] = f"{heading}: {problem} That filter is left out."
    return {"rowData": page.rows, "rowCount": page.passing}, problems


def opened_call(analysis: Analysis, address: Address) -> Node:
    """The card of the call that the address names, if the trace holds it."""
    trace = analysis.evidence.trace
    if address.rank not in trace.processes or address.call is None:
        return None
    call = trace.log(address.rank).call_by_index(address.call)
    if call is None:
        return None
    title = f"Rank {address.rank}, index {address.call}"
    return card(title, "", call_detail([("", call)]), corner=close_button(None))


def disputed_panel(evidence: Evidence, finding: Finding | None) -> Node:
    """The card of the call at which a finding begins, for up to two of its sides; else None."""
    if finding is None:
        return None
    calls = disputed_calls(evidence.trace, finding, 2)
    if not calls:
        return None
    titled = [(f"rank {call.rank}, index {call.index}", call) for call in calls]
    return card("The call at the fault, or last before it", "", call_detail(titled), style="opened")


def _table(analysis: Analysis, ranks: list[int]) -> GridRows:
    """The table of these ranks' calls. That of all ranks, and of the last choice, are cached."""
    slot = "all calls" if ranks == analysis.evidence.trace.ranks else "some calls"
    table: GridRows
    cached_ranks, table = analysis.cache.get(slot, (None, None))
    if cached_ranks != ranks:
        table = GridRows(flat_calls(analysis.evidence, ranks, _MAX_CALLS))
        analysis.cache[slot] = ranks, table
    return table


def _grid(address: Address, row_count: int) -> Node:
    """The empty grid, with the address's filters, order and page. It asks for its rows itself."""
    models = {}
    for field, typed in _filters(address).items():
        models[field] = {"filterType": "text", "type": "contains", "filter": typed}
    last_page = max(row_count - 1, 0) // _PAGE_ROWS
    state = {
        "filter": {"filterModel": models},
        "sort": {"sortModel": _order(address)},
        "pagination": {"page": min(max(address.page - 1, 0), last_page)},
    }
    leave_grid = {"function": "false"}  # or Tab would stop at each of a page's cells
    options = {
        "pagination": True,
        "paginationPageSize": _PAGE_ROWS,
        "paginationPageSizeSelector": False,
        "cacheBlockSize": _PAGE_ROWS,
        "maxBlocksInCache": 2,
        "maxConcurrentDatasourceRequests": 1,
        "suppressColumnVirtualisation": True,  # so that a filter out of sight can be marked
        "animateRows": False,
        "enableBrowserTooltips": True,
        "initialState": state,
        "infiniteInitialRowCount": max(row_count, 1),
        "tabToNextCell": leave_grid,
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


def _filters(address: Address) -> dict[str, str]:
    """The text under each heading, from the address, without what makes no sense."""
    try:
        given = json.loads(address.filter).items()
    except (ValueError, AttributeError, RecursionError):
        return {}
    filters = {}
    for field, typed in given:
        if field in _COLUMNS and isinstance(typed, str):
            filters[field] = typed
    return filters


def _order(address: Address) -> list[dict[str, str]]:
    """AG Grid's sort model from the address, which writes it like "op:asc,rank:desc"."""
    order = []
    for part in address.sort.split(","):
        field, _, direction = part.partition(":")
        if field in _COLUMNS and direction in ("asc", "desc"):
            order.append({"colId": field, "sort": direction})
    return order


def _column_definition(field: str) -> dict[str, Any]:
    """AG Grid's definition of a column. Every filter is a text, which the server reads."""
    column = _COLUMNS[field]
    definition = {
        "field": field,
        "headerName": column.heading,
        "headerTooltip": column.meaning,
        "width": column.width_px,
        "suppressFloatingFilterButton": True,
        "suppressHeaderFilterButton": True,
        "sortable": True,
        "filter": "agTextColumnFilter",
        "floatingFilter": True,
        "filterParams": {"filterOptions": ["contains"], "maxNumConditions": 1},
    }
    if field in DECIMALS:
        rounded = f"params.value == null ? '' : params.value.toFixed({DECIMALS[field]})"
        definition["valueFormatter"] = {"function": rounded}
    return definition
