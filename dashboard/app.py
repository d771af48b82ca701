"""The Dash app: one callback draws the view that the URL names."""

import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

from dash import ALL, ClientsideFunction, Dash, Input, Output, State, dcc, html, no_update

from colltrace.dashboard.frame import banner, header
from colltrace.dashboard.place import Place
from colltrace.dashboard.shelf import Analysis, Shelf
from colltrace.dashboard.views import VIEWS, calls
from colltrace.errors import ColltraceError
from colltrace.report.page.blocks import ICON, STYLE, Node, anchor, box, empty, sentence

_PULSE_MS = 1500
_INDEX = (
    '<!DOCTYPE html><html lang="en"><head>{%metas%}<title>{%title%}</title>'
    f"{ICON}<style>{STYLE}</style>"
    "{%css%}</head><body>{%app_entry%}{%config%}{%scripts%}{%renderer%}</body></html>"
)


def create_app(shelf: Shelf) -> Dash:
    app = Dash(
        __name__,
        assets_folder=str(Path(__file__).with_name("assets")),
        index_string=_INDEX,
        title="colltrace",
        update_title="",
        suppress_callback_exceptions=True,
        add_log_handler=False,
    )
    app.layout = _layout()
    _connect_views(app, shelf)
    _connect_grid(app, shelf)
    _connect_browser(app)
    return app


def _layout() -> Node:
    return box(
        "",
        html.Header(id="header"),
        html.Main(empty("Reading the trace…", "A large one takes a few seconds."), id="main"),
        html.Div("Reading the trace…", id="loading"),
        html.Div("The dashboard does not answer. Was it stopped?", id="lost"),
        # Has plotly.js fetched while the user reads the verdict.
        html.Div(dcc.Graph(figure={}, config={"displayModeBar": False}), id="warm"),
        dcc.Interval("tick", _PULSE_MS),
        [dcc.Store(name) for name in ("address", "shown", "news", "opened")],
        [dcc.Store(name, data=0) for name in ("asked", "answered")],
    )


def _connect_views(app: Dash, shelf: Shelf) -> None:
    @app.callback(
        Output("header", "children"),
        Output("main", "children"),
        Output("shown", "data"),
        Input("address", "data"),
    )
    def draw(address: dict[str, Any]) -> tuple[Node, Node, Any]:
        place = Place.parse(address["search"])
        try:
            followed = shelf.open(place.trace, place.run)
            snapshot = followed.snapshot()
        except (ColltraceError, OSError) as error:
            problem = empty("This trace cannot be read", sentence(str(error)))
            return header(shelf, place, None, ""), _visit(address, problem), None
        top = header(shelf, place, snapshot.report, followed.trouble)
        # The grid fetches its own news, and keeps the user's page and filters.
        if address["is_news"] and place.view == "calls":
            return top, no_update, followed.stamp(snapshot)
        return top, _visit(address, _view(snapshot, place)), followed.stamp(snapshot)

    @app.callback(
        Output("news", "data"),
        Output("answered", "data"),
        Input("asked", "data"),
        [State(name, "data") for name in ("address", "shown", "news")],
        prevent_initial_call=True,
    )
    def poll(asked: int, address: dict[str, Any], shown: str | None, news: str) -> tuple[Any, int]:
        place = Place.parse(address["search"])
        if shown is None or place.paused or place.trace not in ("", *shelf.names):
            return no_update, asked
        followed = shelf.open(place.trace, place.run)
        threading.Thread(target=followed.renew, daemon=True).start()
        stamp = followed.stamp()
        return no_update if stamp in (shown, news) else stamp, asked


def _visit(address: dict[str, Any], view: Node) -> Node:
    """A new id has the browser build the view afresh. News keeps it, and so what is unfolded."""
    marks = {"id": f"visit-{address['visit']}", "data-search": address["search"]}
    return box("column view", view, **marks)


def _view(snapshot: Analysis, place: Place) -> Node:
    try:
        if place.view not in VIEWS:
            raise ColltraceError(f"there is no view named {place.view}.")
        return [banner(place, snapshot.report), VIEWS[place.view].draw(snapshot, place)]
    except ColltraceError as error:
        back = place.link(view=place.view) if place.view in VIEWS else place.link()
        return empty("Nothing to show", sentence(str(error)), anchor("button", back, "Start over"))


def _connect_grid(app: Dash, shelf: Shelf) -> None:
    @app.callback(
        Output("grid", "getRowsResponse"),
        Input("grid", "getRowsRequest"),
        State("address", "data"),
    )
    def page(request: dict[str, Any] | None, address: dict[str, Any]) -> Any:
        place = Place.parse(address["search"])
        if not request or place.view != "calls":
            return no_update
        try:
            return calls.rows(shelf.open(place.trace, place.run).snapshot(), place, request)
        except ColltraceError:
            return {"rowData": [], "rowCount": 0}  # the user has moved on

    @app.callback(Output("detail", "children"), Input("opened", "data"), prevent_initial_call=True)
    def open_call(search: str) -> Node:
        place = Place.parse(search)
        return calls.detail(shelf.open(place.trace, place.run).snapshot(), place)


def _connect_browser(app: Dash) -> None:
    """Each name is a function in assets/dashboard.js."""
    wiring: list[tuple[Any, ...]] = [
        ("begin", Output("address", "data"), Input("address", "id")),
        (
            "pulse",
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
