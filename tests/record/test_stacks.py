import gc
import sys

from colltrace.record import watchdog
from colltrace.record.stacks import Stacks


class Listening:
    def __init__(self):
        self.defined = []

    def define(self, record):
        self.defined.append(record)


def test_a_stack_is_defined_once():
    stacks = Stacks(sink := Listening())
    refs = [(stacks.here(), stacks.here()) for _ in range(3)]
    assert (set(refs), len(sink.defined)) == ({(1, 1)}, 1)
    assert stacks.here() == 2


def test_the_users_frames_are_reached_under_any_depth_of_library():
    library = {}
    source = "def descend(n, then): return descend(n - 1, then) if n else then()"
    exec(compile(source, "/env/site-packages/deep.py", "exec"), library)
    library["descend"](300, Stacks(sink := Listening()).here)
    [stack] = sink.defined
    assert [frame.library for frame in stack.frames[:9]] == [True] * 8 + [False]
    assert stack.frames[8].source.startswith('library["descend"](300')


def test_no_collection_starts_while_other_threads_frames_are_read(monkeypatch):
    """Before Python 3.12, one that did could make the interpreter read freed memory."""
    enabled, original = [], sys._current_frames
    monkeypatch.setattr(
        sys, "_current_frames", lambda: enabled.append(gc.isenabled()) or original()
    )
    watchdog._other_threads()
    assert (enabled, gc.isenabled()) == ([sys.version_info >= (3, 12)], True)
