"""Findings and calls as terminal text, CSV and Perfetto's JSON. Nothing here analyzes."""
