"""How soon each view of the dashboard paints, how much it sends, and whether one odd rank shows."""

import statistics
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from playwright.sync_api import Browser, sync_playwright
from table import Row, print_rows

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from colltrace.analyzers.engine import judge
from colltrace.analyzers.evidence import Evidence
from colltrace.dashboard import export
from support.dashboard import Visitor, launch_chromium, serving
from support.mesh import Job, Slow, simulate

_VIEWS = [
    "Alignment",
    "Waits",
    "Timeline",
    "Steps",
    "Stragglers",
    "Calls",
    "Groups and settings",
    "Verdict",
]
_ROUNDS = 3
_LIMIT_S, _LIMIT_BYTES = 2.0, 2_000_000
_SLOW_RANK, _ODD_RANK, _ODD_AMONG_MANY = 777, 421, 12_345
_FETCHED = """() => performance.getEntriesByType("resource")
    .reduce((sum, entry) => sum + entry.decodedBodySize * (entry.initiatorType == "fetch")
        + entry.encodedBodySize * (entry.initiatorType != "fetch"), 0)"""
_NEXT_FRAME = "() => new Promise(done => requestAnimationFrame(() => setTimeout(done)))"


def measure() -> list[Row]:
    with tempfile.TemporaryDirectory() as folder:
        long, wide = Path(folder, "long"), Path(folder, "wide.html")
        slow = (Slow([_SLOW_RANK], 2.0),)
        simulate(Job.sized(1024, 2000, slow=slow, odd_rank=_ODD_RANK)).write(long)
        _export_many_ranks(wide)
        with sync_playwright() as playwright:
            browser = launch_chromium(playwright)
            if browser is None:
                return [Row("Dashboard", "not measured: there is no Chromium")]
            return [*_views(browser, long), _odd_rank(browser, wide)]


def _views(browser: Browser, trace: Path) -> Iterator[Row]:
    with serving(trace) as url:
        visitor = Visitor(browser, url)
        visitor.open().wait_for_selector("#warm .js-plotly-plot", state="attached")
        rounds = [[_click(visitor, view) for view in _VIEWS] for _ in range(_ROUNDS)]
        assert not visitor.faults, visitor.faults
        visitor.context.close()
    for view, clicks in zip(_VIEWS, zip(*rounds, strict=True), strict=True):
        seconds, sizes = zip(*clicks, strict=True)
        yield Row(
            f"Dashboard, 1,024 ranks x 2,000 calls: first click on {view}",
            f"{seconds[0]:.2f} s, {max(sizes) / 1e3:,.0f} kB",
            f"later clicks: {statistics.median(seconds[1:]):.2f} s",
            "under 2 s and 2 MB",
            max(seconds) < _LIMIT_S and max(sizes) < _LIMIT_BYTES,
        )


def _click(visitor: Visitor, view: str) -> tuple[float, int]:
    """Until the frame after all is drawn. A view's data counts as it is before compression."""
    visitor.page.evaluate("performance.clearResourceTimings()")
    began = time.perf_counter()
    visitor.click(f"nav a:has-text('{view}')").evaluate(_NEXT_FRAME)
    return time.perf_counter() - began, visitor.page.evaluate(_FETCHED)


def _export_many_ranks(file: Path) -> None:
    """The exported page has the dashboard's own map and table, and spares writing 32,768 files."""
    evidence = Evidence(simulate(Job(512, 8, 4, steps=1, odd_rank=_ODD_AMONG_MANY)).trace())
    file.write_text("".join(export.render(evidence, judge(evidence))), encoding="utf-8")


def _odd_rank(browser: Browser, file: Path) -> Row:
    page = Visitor(browser, file.as_uri()).page
    page.goto(file.as_uri())
    width = page.locator(".split .scatterlayer .point").bounding_box()["width"]
    is_named = page.locator(".split .annotation").text_content() == f"rank {_ODD_AMONG_MANY}"
    rows = page.locator(".alignment .who").all_inner_texts()
    has_row = f"rank {_ODD_AMONG_MANY}" in rows
    return Row(
        "The map and the alignment, as exported: one odd rank among 16,384",
        f"a mark of {width:.0f} px on the map; {int(has_row)} of {len(rows)} alignment rows",
        target="visible",
        met=width >= 8 and is_named and has_row,
    )


if __name__ == "__main__":
    print_rows(measure())
