"""Findings as terminal text, JSON, HTML and Perfetto. Reporters only render."""
