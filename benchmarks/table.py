"""The rows that benchmarks report, and their table."""

from collections.abc import Iterable
from typing import NamedTuple


class Row(NamedTuple):
    what: str
    measured: str
    beside: str = ""
    target: str = ""
    met: bool | None = None


def print_rows(rows: Iterable[Row]) -> None:
    """Print Markdown, a row as soon as it is known."""
    print("| What | Measured | Beside | Target | Met |\n| --- | --- | --- | --- | --- |")
    for *cells, met in rows:
        verdict = "" if met is None else "yes" if met else "no"
        print("|", " | ".join([*cells, verdict]), "|", flush=True)
