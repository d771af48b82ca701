import functools
import gc
import json
import subprocess
import sys
import threading

import pytest

from colltrace.record import watchdog
from colltrace.record.stacks import Stacks


class Listening:
    def __init__(self):
        self.defined = []

    def define(self, record):
        self.defined.append(record)


def here(stacks):
    return stacks.of_frame(sys._getframe(1))


def test_a_stack_is_defined_once():
    stacks = Stacks(sink := Listening())
    refs = [(here(stacks), here(stacks)) for _ in range(3)]
    assert (set(refs), len(sink.defined)) == ({(1, 1)}, 1)
    assert here(stacks) == 2


def test_the_users_frames_are_reached_under_any_depth_of_library():
    library = {}
    source = "def descend(n, then): return descend(n - 1, then) if n else then()"
    exec(compile(source, "/env/site-packages/deep.py", "exec"), library)
    stacks = Stacks(sink := Listening())
    library["descend"](300, functools.partial(here, stacks))
    [stack] = sink.defined
    libraries = [frame.library for frame in stack.frames]
    assert stack.frames[libraries.index(False)].source.startswith('library["descend"](300')
    assert libraries[:8] == [True] * 8
    assert len(stack.frames) < 64


def test_a_trainers_outer_frames_are_kept_under_a_deep_model():
    library = {}
    source = """
def layer(n, then): return layer(n - 1, then) if n else then()
def evaluate(then): return layer(100, then)
def train(then): return evaluate(then)
"""
    exec(compile(source, "/env/site-packages/trainer.py", "exec"), library)
    stacks = Stacks(sink := Listening())
    thread = threading.Thread(target=library["train"], args=[functools.partial(here, stacks)])
    thread.start()
    thread.join()
    assert {"train", "evaluate"} <= {frame.function for frame in sink.defined[0].frames}


_TELL_LIBRARIES = """
import importlib, json, sys
from colltrace.record.packages import is_library
sys.path[:0] = sys.argv[2:]
files = {name: importlib.import_module(name).__file__ for name in sys.argv[1].split()}
print(json.dumps([name for name, file in files.items() if is_library(file)]))
"""


def libraries_among(names, script, *path):
    """Which of these packages a script at this place takes for libraries."""
    write(script, _TELL_LIBRARIES)
    return json.loads(subprocess.check_output([sys.executable, script, names, *path]))


def write(path, text=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def install_editable(project, name, site):
    """What `pip install -e` leaves, apart from the .pth file that extends sys.path."""
    write(project / "src" / name / "__init__.py")
    origin = {"url": project.as_uri(), "dir_info": {"editable": True}}
    write(site / f"{name}-1.0.dist-info" / "direct_url.json", json.dumps(origin))
    return project / "src"


@pytest.mark.parametrize("target", ["deps", "job"])
def test_what_pip_installed_into_a_target_is_a_library(tmp_path, target):
    write(tmp_path / "job" / "helpers.py")
    write(tmp_path / target / "fitter" / "__init__.py")
    write(tmp_path / target / "fitter-1.0.dist-info" / "RECORD", "fitter/__init__.py,sha256=x,0\n")
    script = tmp_path / "job" / "train.py"
    assert libraries_among("helpers fitter", script, tmp_path / target) == ["fitter"]


def test_of_editable_projects_only_those_of_the_scripts_checkout_are_the_users(tmp_path):
    site, checkout = tmp_path / "site", tmp_path / "my work"
    for folder in (checkout, checkout / "third_party" / "vendored"):
        write(folder / ".git")
    sources = [
        install_editable(checkout / "packages" / "mine", "mine", site),
        install_editable(checkout / "third_party" / "vendored", "vendored", site),
        install_editable(tmp_path / "fitter", "fitter", site),
    ]
    (tmp_path / "link").symlink_to(checkout)
    script = tmp_path / "link" / "scripts" / "train.py"
    assert libraries_among("mine vendored fitter", script, site, *sources) == ["vendored", "fitter"]


def test_a_framework_is_a_library_even_for_an_example_in_its_checkout(tmp_path):
    source = install_editable(tmp_path / "checkout", "accelerate", tmp_path / "site")
    script = tmp_path / "checkout" / "examples" / "train.py"
    assert libraries_among("accelerate", script, tmp_path / "site", source) == ["accelerate"]


def test_no_collection_starts_while_other_threads_frames_are_read(monkeypatch):
    """Before Python 3.12, one that did could make the interpreter read freed memory."""
    enabled, original = [], sys._current_frames
    monkeypatch.setattr(
        sys, "_current_frames", lambda: enabled.append(gc.isenabled()) or original()
    )
    watchdog.places_of_threads()
    assert (enabled, gc.isenabled()) == ([sys.version_info >= (3, 12)], True)
