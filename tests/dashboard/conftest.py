import os
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

from support import screens, staged
from support.dashboard import PATIENCE_MS, Visitor, launch_chromium, serving
from support.mesh import Job, Slow, simulate

SAMPLES = Path(__file__).parents[2] / "sample_traces"


@pytest.fixture(scope="session")
def traces(tmp_path_factory):
    """The samples, and beside them some cases that no small real job gives."""
    folder = tmp_path_factory.mktemp("dashboard") / "traces"
    shutil.copytree(SAMPLES, folder)
    staged.markup_everywhere(folder / "markup")
    staged.crossed_groups(folder / "ring")
    staged.skipped_call(folder / "skip")
    screens.text_everywhere(folder / f"text {screens.CONTROLS}", screens.CONTROLS)
    screens.with_secrets(folder / "secrets")
    screens.late_rank(folder / "late")
    screens.parted_in_a_library(folder / "trainer")
    simulate(Job(32, 2, 2, steps=20, slow=(Slow([77], 3.0),), odd_rank=101)).write(folder / "wide")
    for part in ("calls", "events"):
        (folder / "ruined" / part).mkdir(parents=True)
        (folder / "ruined" / part / "r0.0.parquet").write_text("not Parquet")
    return folder


@pytest.fixture(scope="session")
def url(traces):
    with serving(traces) as address:
        yield address


@pytest.fixture(scope="module")
def chromium():
    with sync_playwright() as playwright:
        browser = launch_chromium(playwright)
        if browser is None:
            give_up = pytest.fail if os.environ.get("CI") else pytest.skip
            give_up("browser tests need Chromium: install it, or run `playwright install chromium`")
        expect.set_options(timeout=PATIENCE_MS)
        yield browser
        browser.close()


@pytest.fixture(scope="module")
def _tab(chromium, url):
    return Visitor(chromium, url)


@pytest.fixture
def visitor(_tab):
    """One tab serves a whole module, since loading the scripts takes most of a test's time."""
    _tab.faults.clear()
    yield _tab
    assert _tab.faults == []
