"""Which frames are shown of a side. Stacks are written outermost first; capitals are the user's."""

import pytest

from colltrace.analyzers.queries.stacks import shown_frames
from colltrace.format.records import Frame


def stack(text):
    places = [word.split(":") for word in reversed(text.split())]
    return tuple(Frame("a.py", int(line), name, library=name.islower()) for name, line in places)


@pytest.mark.parametrize(
    ("own", "other", "shown"),
    [
        ("MAIN:1 loop:2 step:3", "MAIN:1 loop:2 step:3", "MAIN"),
        ("MAIN:1 loop:2 step:3", "MAIN:9 loop:4 test:5", "MAIN"),  # their own lines tell
        ("MAIN:1 fit:7 loop:2 step:3 sum:6", "MAIN:1 fit:7 loop:4 test:5 sum:6", "MAIN loop step"),
        ("MAIN:1 call:2 step:3 sum:6", "MAIN:1 call:2 test:5 sum:6", "MAIN step"),
        ("MAIN:1 TRAIN:2 MEAN:3", "MAIN:4 TEST:5 MEAN:3", "MAIN TRAIN MEAN"),
        ("MAIN:1 loop:2 save:3", "MAIN:1 loop:2", "MAIN save"),
        # The recorder dropped `fit` from the deeper stack.
        ("MAIN:1 fit:7 loop:2 step:3", "MAIN:1 loop:4 test:5 pad:8", "MAIN loop step"),
        ("", "MAIN:1", ""),
    ],
)
def test_a_side_shows_its_line_and_where_it_parts_from_another_at_that_line(own, other, shown):
    frames = shown_frames(stack(own), [stack(own), stack(other)], 1)
    assert " ".join(frame.function for frame, _ in reversed(frames)) == shown
