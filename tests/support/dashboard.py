"""A real dashboard process, and a real browser on it."""

import http.client
import os
import shutil
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit

from playwright.sync_api import Browser, Page, Playwright

_QUIET = ["--no-sandbox", "--disable-background-networking", "--disable-component-update"]
_START_DEADLINE_S = 240
PATIENCE_MS = 60_000
# Dash listens to a figure's events only some time after Plotly has drawn it.
_IS_DRAWN = """() => window.colltrace?.isDrawn?.()
    && !document.querySelector("[data-dash-is-loading=true], .view .ag-row-loading")
    && [...document.querySelectorAll(".view .dash-graph")].every(g => g.querySelector(".plot *"+
        ":is(image, path), .nsewdrag"))
    && [...document.querySelectorAll(".view .js-plotly-plot")].every(
        g => g._ev?.listenerCount("plotly_relayout") && g._fullLayout.width == g.clientWidth)
    && (!document.querySelector(".with-detail") || document.querySelector("#grid [row-id*=':']"))"""


@contextmanager
def serving(path: Path, *arguments: str) -> Iterator[str]:
    """Gives the address that `colltrace dashboard` prints."""
    command = [sys.executable, "-m", "colltrace", "dashboard", str(path), "--port=0", *arguments]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        deadline = threading.Timer(_START_DEADLINE_S, process.kill)
        deadline.start()
        try:
            url = process.stdout.readline().strip()
            deadline.cancel()
            assert url.startswith("http://"), "the dashboard did not start"
            yield url
        finally:
            deadline.cancel()
            process.kill()


def fetch(url, path, method="GET", **headers):
    connection = http.client.HTTPConnection(urlsplit(url).netloc, timeout=60)
    try:
        connection.request(
            method, path, headers={k.replace("_", "-"): v for k, v in headers.items()}
        )
        response = connection.getresponse()
        return response.status, response.headers, response.read()
    finally:
        connection.close()


def launch_chromium(playwright: Playwright) -> Browser | None:
    """The system's, or else Playwright's own; None if there is neither."""
    path = shutil.which("chromium") or playwright.chromium.executable_path
    if not os.path.exists(path):
        return None
    return playwright.chromium.launch(executable_path=path, args=_QUIET)


class Visitor:
    """A laptop's browser tab. It notes console errors, and requests that leave `home`."""

    def __init__(self, browser: Browser, home: str, color_scheme: str = "light") -> None:
        self.home = home
        self.faults: list[str] = []
        self.context = browser.new_context(
            viewport={"width": 1366, "height": 768}, color_scheme=color_scheme
        )
        self.context.set_default_timeout(PATIENCE_MS)
        self.page: Page = self.context.new_page()
        self.page.on("pageerror", lambda error: self.faults.append(str(error)))
        self.page.on("console", self._note_message)
        self.page.on("request", self._note_request)

    def open(self, search: str = "") -> Page:
        """Loads the dashboard afresh."""
        self.page.goto(f"{self.home}&{search}")
        return self.drawn()

    def go(self, search: str) -> Page:
        """Moves as the browser's own buttons do, which is quicker."""
        if not self.page.url.startswith("http"):
            return self.open(search)
        self.page.evaluate(
            """search => {
                history.pushState(null, "", search);
                dispatchEvent(new Event("popstate"));
            }""",
            f"?{search}",
        )
        return self.drawn()

    def click(self, selector: str) -> Page:
        self.page.locator(selector).first.click()
        return self.drawn()

    def drawn(self) -> Page:
        self.page.wait_for_function(_IS_DRAWN)
        return self.page

    def _note_message(self, message) -> None:
        if message.type == "error":
            self.faults.append(message.text)

    def _note_request(self, request) -> None:
        if not request.url.startswith((self.home.partition("?")[0], "data:", "blob:")):
            self.faults.append(f"a request to {request.url}")
