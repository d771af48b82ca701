"""What all Plotly figures share. Their ink comes from the style sheet, so one fits both themes."""

import base64
from html import escape
from typing import Any

import numpy as np
from dash import dcc
from numpy.typing import NDArray

from colltrace.dashboard.parts.blocks import Node
from colltrace.report.text import plain

# Okabe and Ito's colours, which stay apart for the colour-blind.
BLUE, ORANGE, GREEN, PINK = "#0072b2", "#e69f00", "#009e73", "#cc79a7"
SKY, VERMILION, YELLOW, GREY = "#56b4e9", "#d55e00", "#c9bd1f", "#8b93a1"
SERIES = (BLUE, ORANGE, GREEN, PINK, SKY, VERMILION, YELLOW, GREY)

_RULE = "rgba(139,147,161,0.22)"
_CLEAR = "rgba(0,0,0,0)"
_FONT = {"family": "system-ui, sans-serif", "size": 12, "color": GREY}


def label(text: str) -> str:
    """Text from a trace as a label, which Plotly reads as HTML. It must not go into a template."""
    return escape(plain(text), quote=False)


def packed(values: NDArray[Any], dtype: str) -> dict[str, str]:
    """An array as plotly.js reads it fastest. `dtype` is such as "u1" or "f4"."""
    data = base64.b64encode(np.ascontiguousarray(values, f"<{dtype}").tobytes()).decode()
    return {"dtype": dtype, "bdata": data, "shape": ",".join(map(str, values.shape))}


def axis(title: str, **settings: Any) -> dict[str, Any]:
    """The layout of an axis that cannot be zoomed, unless `settings` say otherwise."""
    common = {
        "gridcolor": _RULE,
        "zeroline": False,
        "automargin": True,
        "ticks": "outside",
        "tickcolor": _CLEAR,
        "fixedrange": True,
    }
    return common | {"title": {"text": title, "standoff": 8}} | settings


def plot(name: str, height: int, data: list[dict[str, Any]], **layout: Any) -> Node:
    """A figure of Plotly's traces `data`, with the id `name` and a height in pixels."""
    common = {
        "height": height,
        "font": _FONT,
        "paper_bgcolor": _CLEAR,
        "plot_bgcolor": _CLEAR,
        "margin": {"l": 8, "r": 8, "t": 8, "b": 8},
        "showlegend": False,
        "legend": {"orientation": "h", "y": 1, "yanchor": "bottom"},
        "hovermode": "closest",
        "hoverlabel": {"bgcolor": "#20242c", "font": _FONT | {"color": "#ffffff"}},
    }
    # The mode bar holds a button that uploads the chart.
    config: Any = {"displayModeBar": False, "showTips": False, "doubleClick": False}
    figure = {"data": data, "layout": common | layout}
    return dcc.Graph(name, figure=figure, config=config, responsive=True, style={"height": height})
