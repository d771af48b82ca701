"""Panels that the dashboard and the exported page share, as Dash's HTML components."""
