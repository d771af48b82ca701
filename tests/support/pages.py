"""The dashboard's pages as the server draws them, with no browser."""

import base64
from dataclasses import replace

import numpy as np

from colltrace.analyzers.engine import judge
from colltrace.analyzers.evidence import Evidence
from colltrace.analyzers.options import Options
from colltrace.dashboard.address import Address
from colltrace.dashboard.tabs import TABS
from colltrace.dashboard.traces import Analysis


def analysis_of(trace, **options):
    evidence = Evidence(trace, Options(**options))
    return Analysis(evidence, judge(evidence))


def tab(analysis, view, address=None, **fields):
    address = replace(address or Address(), view=view, **fields)
    return TABS[view].draw(analysis, TABS[view].settle(analysis, address))


def components(node):
    if isinstance(node, list):
        for child in node:
            yield from components(child)
    elif hasattr(node, "to_plotly_json"):
        yield node
        yield from components(getattr(node, "children", None))


def having(node, classes):
    """The components that have all of these CSS classes, given as in HTML."""
    wanted = set(classes.split())
    return [c for c in components(node) if wanted <= set(getattr(c, "className", "").split())]


def text(node):
    if isinstance(node, list):
        return "".join(map(text, node))
    if hasattr(node, "to_plotly_json"):
        return text(getattr(node, "children", None))
    return node or ""


def texts(node, classes):
    return list(map(text, having(node, classes)))


def figure(node, name):
    return next((c.figure for c in components(node) if getattr(c, "id", "") == name), None)


def unpacked(array):
    shape = list(map(int, array["shape"].split(",")))
    return np.frombuffer(base64.b64decode(array["bdata"]), array["dtype"]).reshape(shape)
