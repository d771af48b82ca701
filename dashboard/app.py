"""The Dash app: one callback draws the tab that the URL names.

assets/dashboard.js copies the URL into the store "visit", as a dict: `search` is the query string,
`number` counts the user's moves, and `is_news` says that only the trace has changed.
"""

import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

from dash import ALL, ClientsideFunction, Dash, Input, Output, State, dcc, html, no_update

from colltrace.dashboard.address import Address
from colltrace.dashboard.header import banner, header
from colltrace.dashboard.parts.blocks import (
    ICON,
    STYLE,
    Node,
    anchor,
    box,
    empty,
    sentence,
    spell_out,
)
from colltrace.dashboard.tabs import TABS, calls
from colltrace.dashboard.traces import Analysis, TraceCache
from colltrace.errors import ColltraceError

_Visit = dict[str, Any]

_POLL_MS = 1500
_INDEX = (
    '<!DOCTYPE html><html lang="en"><head>{%metas%}<title>{%title%}</title>'
    f"{ICON}<style>{STYLE}</style>"
    "{%css%}</head><body>{%app_entry%}{%config%}{%scripts%}{%renderer%}</body></html>"
)


def create_app(traces: TraceCache) -> Dash:
    """The app that shows these traces. It has no access control of its own."""
    app = Dash(
        __name__,
        assets_folder=str(Path(__file__).with_name("assets")),
        index_string=_INDEX,
        title="colltrace",
        update_title="",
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
    return box(
        "",
        html.Header(id="header"),
        html.Main(empty("Reading the trace…", "A large one takes a few seconds."), id="main"),
        html.Div("Reading the trace…", id="loading"),
        html.Div("The dashboard does not answer. Was it stopped?", id="lost"),
        # Has plotly.js fetched while the user reads the verdict.
        html.Div(dcc.Graph(figure={}, config={"displayModeBar": False}), id="warm"),
        dcc.Interval("tick", _POLL_MS),
        dcc.Store("visit"),
        dcc.Store("shown"),  # the version of the analysis on the page
        dcc.Store("news"),  # a newer version
        dcc.Store("opened"),  # the URL of the call that was clicked in the grid
        dcc.Store("asked", data=0),  # counts of polls: they drift apart if the server is gone
        dcc.Store("answered", data=0),
    )


def _connect_drawing(app: Dash, traces: TraceCache) -> None:
    """Have each visit draw the header and a tab."""

    @app.callback(
        Output("header", "children"),
        Output("main", "children"),
        Output("shown", "data"),
        Input("visit", "data"),
    )
    def draw(visit: _Visit) -> tuple[Node, Node, Any]:
        """The header, the tab, and the version of the analysis that they show."""
        address = Address.parse(visit["search"])
        try:
            run = traces.open(address.trace, address.run)
            analysis = run.analysis()
        except (ColltraceError, OSError) as error:
            top = spell_out(header(traces.names, address, None, ""))
            problem = empty("This trace cannot be read", sentence(str(error)))
            return top, _main(visit, problem), None
        top = spell_out(header(traces.names, address, analysis.report, run.error))
        # The grid fetches its own news, and keeps the user's page and filters.
        if visit["is_news"] and address.view == "calls":
            return top, no_update, run.version(analysis)
        return top, _main(visit, _tab(analysis, address)), run.version(analysis)


def _main(visit: _Visit, content: Node) -> Node:
    """The box around a tab. A new id rebuilds it; news keeps the id, and so what is unfolded."""
    marks = {"id": f"visit-{visit['number']}", "data-search": visit["search"]}
    return box("column view", spell_out(content), **marks)


def _tab(analysis: Analysis, address: Address) -> Node:
    """The tab that an address names, or why it cannot be shown."""
    if address.view not in TABS:
        return _nothing_to_show(f"there is no view named {address.view}.", address.fresh_href())
    try:
        return [banner(address, analysis.report), TABS[address.view].draw(analysis, address)]
    except ColltraceError as error:
        return _nothing_to_show(str(error), address.fresh_href(view=address.view))


def _nothing_to_show(why: str, way_back: str) -> Node:
    """A card in place of a tab whose address is wrong."""
    return empty("Nothing to show", sentence(why), anchor("button", way_back, "Start over"))


def _connect_polling(app: Dash, traces: TraceCache) -> None:
    """Have each poll refresh the run in the background, and tell of a newer analysis."""

    @app.callback(
        Output("news", "data"),
        Output("answered", "data"),
        Input("asked", "data"),
        State("visit", "data"),
        State("shown", "data"),
        State("news", "data"),
        prevent_initial_call=True,
    )
    def poll(asked: int, visit: _Visit, shown: str | None, news: str) -> tuple[Any, int]:
        """A version that the page has not heard of, if there is one, and the poll's number."""
        address = Address.parse(visit["search"])
        if shown is None or address.paused:
            return no_update, asked
        if address.trace not in ("", *traces.names):
            return no_update, asked
        run = traces.open(address.trace, address.run)
        threading.Thread(target=run.refresh, daemon=True).start()
        version = run.version()
        if version in (shown, news):
            return no_update, asked
        return version, asked


def _connect_grid(app: Dash, traces: TraceCache) -> None:
    """Serve the rows of the Calls tab, and the call that is clicked there."""

    @app.callback(
        Output("grid", "getRowsResponse"),
        Input("grid", "getRowsRequest"),
        State("visit", "data"),
    )
    def page(request: dict[str, Any] | None, visit: _Visit) -> Any:
        """The rows that the grid asks for."""
        address = Address.parse(visit["search"])
        if not request or address.view != "calls":
            return no_update
        try:
            return calls.rows(traces.open(address.trace, address.run).analysis(), address, request)
        except ColltraceError:
            return {"rowData": [], "rowCount": 0}  # the user has moved on

    @app.callback(Output("detail", "children"), Input("opened", "data"), prevent_initial_call=True)
    def open_call(search: str) -> Node:
        """The card of the call that was clicked."""
        address = Address.parse(search)
        analysis = traces.open(address.trace, address.run).analysis()
        return spell_out(calls.opened_call(analysis, address))


def _connect_browser(app: Dash) -> None:
    """Wire up the callbacks that run in the browser. Each is a function in assets/dashboard.js."""
    wiring: list[tuple[Any, ...]] = [
        ("begin", Output("visit", "data"), Input("visit", "id")),
        (
            "poll",
            Output("asked", "data"),
            Input("tick", "n_intervals"),
            State("asked", "data"),
            State("answered", "data"),
        ),
        ("choose", Input({"choice": ALL}, "value")),
        ("openRank", Input("rank-map", "clickData"), State("rank-map", "figure")),
        ("zoom", Input("timeline", "relayoutData"), State("timeline", "figure")),
        ("rememberGrid", Input("grid", "getRowsRequest")),
        ("openCall", Output("opened", "data"), Input("grid", "cellClicked")),
        ("showNews", Input("news", "data")),
    ]
    connect: Callable[..., Any] = app.clientside_callback
    for name, *wires in wiring:
        connect(ClientsideFunction("colltrace", name), *wires, prevent_initial_call=name != "begin")
