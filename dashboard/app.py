"""The Dash app: one callback draws the page that the URL names.

assets/navigation.js copies the URL into the store "visit", as a dict: `search` is the query string,
`number` counts the user's moves, and `keeps_grid` says that only the trace behind the grid changed.
The store "shown" holds what was drawn: its `version`, and its settled query string as `search`.
"""

import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

from dash import ALL, ClientsideFunction, Dash, Input, Output, State, dcc, html, no_update

from colltrace.dashboard.address import Address
from colltrace.dashboard.page import draw_page, run_key, version
from colltrace.dashboard.parts.blocks import ICON, STYLE, Node, box, empty, spell_out
from colltrace.dashboard.tabs import calls
from colltrace.dashboard.traces import FollowedRun, TraceCache
from colltrace.errors import ColltraceError

_Data = dict[str, Any]  # of a store

_POLL_MS = 1500
_INDEX = (
    '<!DOCTYPE html><html lang="en"><head>{%metas%}<title>{%title%}</title>'
    f"{ICON}<style>{STYLE}</style>"
    "{%css%}</head><body>{%app_entry%}{%config%}{%scripts%}{%renderer%}</body></html>"
)


def create_app(traces: TraceCache, prefix: str = "/") -> Dash:
    """The app that shows these traces, under the path `prefix`. It has no access control."""
    app = Dash(
        __name__,
        assets_folder=str(Path(__file__).with_name("assets")),
        index_string=_INDEX,
        title="colltrace",
        update_title="",
        routes_pathname_prefix="/",
        requests_pathname_prefix=prefix,
        compress=True,  # the browser is often at the far end of an SSH tunnel
        suppress_callback_exceptions=True,
        add_log_handler=False,
    )
    app.layout = _layout()
    _connect_drawing(app, traces)
    _connect_polling(app, traces)
    _connect_grid(app, traces)
    _connect_browser(app)
    return app


def _layout() -> Node:
    """The page before any trace is read."""
    tab = html.Div(empty("Reading the trace…", "A large one takes a few seconds."), id="tab")
    return box(
        "",
        html.Header(id="header"),
        html.Main([html.Div(id="notices", className="column"), tab]),
        html.Div("Reading the trace…", id="loading"),
        html.Div("The dashboard does not answer. Was it stopped?", id="lost", role="alert"),
        # Has plotly.js fetched while the user reads the verdict.
        html.Div(dcc.Graph(figure={}, config={"displayModeBar": False}), id="warm"),
        dcc.Interval("tick", _POLL_MS),
        dcc.Store("visit"),
        dcc.Store("shown"),
        dcc.Store("opened"),  # the URL of the call that was opened in the grid
        dcc.Store("asked"),  # the number of a poll
        dcc.Store("answer"),  # that number, which falls behind if the server is gone, and a version
    )


def _connect_drawing(app: Dash, traces: TraceCache) -> None:
    """Have each visit draw the page."""

    @app.callback(
        Output("header", "children"),
        Output("notices", "children"),
        Output("tab", "children"),
        Output("shown", "data"),
        Input("visit", "data"),
    )
    def draw(visit: _Data) -> tuple[Node, Node, Node, _Data]:
        """The parts of the page, and what they show."""
        page = draw_page(traces, Address.parse(visit["search"]))
        search = page.address.href()
        shown = {"version": page.version, "search": search}
        if visit["keeps_grid"]:  # it fetches its own news, and keeps the user's page and filters
            return page.header, page.notices, no_update, shown
        # A new id rebuilds the tab. News keeps the id, and so what is unfolded.
        marks = {"id": f"visit-{visit['number']}", "data-search": search.rstrip("?")}
        tab = box("column view", page.tab, tabIndex=-1, **marks)
        return page.header, page.notices, tab, shown | {"visited": visit["search"]}


def _connect_polling(app: Dash, traces: TraceCache) -> None:
    """Have each poll look for news in the background, and tell of what has been found."""

    def refresh(followed: FollowedRun) -> None:
        """Look for new traces, and for news of a run."""
        traces.folder.refresh()
        followed.refresh()

    @app.callback(
        Output("answer", "data"),
        Input("asked", "data"),
        State("shown", "data"),
        prevent_initial_call=True,
    )
    def poll(number: int, shown: _Data | None) -> _Data:
        """The poll's number, and the newest version of the page unless that is paused."""
        if shown is None:
            return {"number": number}
        address = Address.parse(shown["search"])
        if address.paused:
            return {"number": number}
        try:
            followed = traces.followed(run_key(address))
        except ColltraceError:  # a trace of that name may be yet to come
            traces.folder.refresh()
            return {"number": number}
        threading.Thread(target=refresh, args=[followed], daemon=True).start()
        return {"number": number, "version": version(traces, followed)}


def _connect_grid(app: Dash, traces: TraceCache) -> None:
    """Serve the rows of the Calls tab, and the call that is opened there."""

    @app.callback(
        Output("grid", "getRowsResponse"),
        Output("filter-problems", "data"),
        Input("grid", "getRowsRequest"),
        State("shown", "data"),
    )
    def page(request: _Data | None, shown: _Data) -> tuple[Any, Any]:
        """The rows that the grid asks for, and what is wrong with its filters."""
        address = Address.parse(shown["search"])
        if not request or address.view != "calls":
            return no_update, no_update
        try:
            return calls.rows(traces.followed(run_key(address)).analysis(), address, request)
        except (ColltraceError, OSError) as error:
            return {"rowData": [], "rowCount": 0}, {"": spell_out(str(error))}

    @app.callback(Output("detail", "children"), Input("opened", "data"), prevent_initial_call=True)
    def open_call(opened: _Data) -> Node:
        """The card of the call that was opened; None once it is closed."""
        address = Address.parse(opened["search"])
        return spell_out(calls.opened_call(traces.followed(run_key(address)).analysis(), address))


def _connect_browser(app: Dash) -> None:
    """Wire up the callbacks that run in the browser. Each is a function in assets/dashboard.js."""
    wiring: list[tuple[Any, ...]] = [
        ("begin", Output("visit", "data"), Input("visit", "id")),
        ("settle", Input("shown", "data")),
        ("poll", Output("asked", "data"), Input("tick", "n_intervals"), State("answer", "data")),
        ("showNews", Input("answer", "data"), State("shown", "data")),
        ("choose", Input({"choice": ALL}, "value")),
        ("openRank", Input("rank-map", "clickData"), State("rank-map", "figure")),
        ("openStep", Input("delay-map", "clickData"), State("delay-map", "figure")),
        ("zoom", Input("timeline", "relayoutData")),
        ("rememberGrid", Input("grid", "getRowsRequest")),
        ("rememberPage", Input("grid", "paginationInfo")),
        ("markFilters", Output("filter-problem", "children"), Input("filter-problems", "data")),
        ("openCall", Input("grid", "cellClicked")),
    ]
    connect: Callable[..., Any] = app.clientside_callback
    for name, *wires in wiring:
        connect(ClientsideFunction("colltrace", name), *wires, prevent_initial_call=name != "begin")
