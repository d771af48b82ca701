"""Telling finished, stalled and unknowable calls apart by their markers."""

import itertools
from concurrent.futures import Future

import pytest

from colltrace.format.journal import Failure, Pending
from colltrace.record.torch.device.markers import Marker, Point
from colltrace.record.torch.device.progress import GroupProgress, QueuedCall
from colltrace.record.torch.flags import BLOCKING, INDEX_SHIFT

SECOND = 10**9
LANE, OTHER_LANE = 1, 2


class ResultFuture(Future):
    value = Future.result


class Device:
    """A stream whose events are numbered from 1, and have passed up to `passed`."""

    def __init__(self):
        self.passed = self.queries = 0
        self.progress = GroupProgress(self)
        self._events, self._indices = itertools.count(1), itertools.count()

    def has_passed(self, event):
        self.queries += 1
        return event <= self.passed

    def call(self, *points, lane=LANE, flags=0, future=None):
        call_id = next(self._indices) << INDEX_SHIFT | flags
        call = QueuedCall(Marker(Point.BEFORE_CALL, call_id, lane, next(self._events), None, 0))
        self.progress.add(call)
        for point in points:
            event = 0 if point == Point.LAUNCHED else next(self._events)
            call.add(Marker(point, call_id, 0, event, future, 0))
        return call

    def finished(self, now=0):
        lanes = self.progress.remove_finished(self.progress.count_finished(), now)
        return [call.index for calls in lanes for call in calls]

    def stalled(self, now):
        return [(call.index, state) for call, state in self.progress.stalled(now, at_once=False)]


@pytest.mark.parametrize("done", [0, 1, 500, 999, 1000])
def test_the_finished_calls_of_a_long_queue_take_few_queries(done):
    device = Device()
    for _ in range(1000):
        device.call(Point.AFTER_CALL)
    device.passed = 2 * done
    assert device.finished() == list(range(done))
    assert device.queries < 13


def test_a_stall_is_reported_when_it_begins_changes_or_lasts():
    device = Device()
    device.call(Point.AFTER_CALL)
    device.call(Point.AFTER_CALL)
    assert device.stalled(SECOND) == []
    assert device.stalled(2 * SECOND) == [(0, Pending.UNREACHED)]
    assert device.stalled(3 * SECOND) == []
    device.passed = 1
    assert device.stalled(3 * SECOND) == [(0, Pending.REACHED)]
    assert device.stalled(6 * SECOND) == [(0, Pending.REACHED)]


def test_a_device_that_is_far_behind_but_moves_has_no_stall():
    device = Device()
    for _ in range(3):
        device.call(Point.AFTER_CALL)
    device.passed = 2
    assert device.finished(now=60 * SECOND) == [0]
    assert device.stalled(61 * SECOND) == []


def test_lanes_finish_and_fail_apart():
    device, futures = Device(), [ResultFuture(), ResultFuture()]
    device.call(Point.LAUNCHED, future=futures[0])
    device.call(Point.LAUNCHED, future=futures[1], lane=OTHER_LANE)
    futures[1].set_result(0)
    assert (device.finished(), device.progress.failure()) == ([1], None)
    futures[0].set_result(1)
    assert (device.finished(), device.progress.failure()) == ([], Failure.TIMEOUT)


@pytest.mark.parametrize(
    ("points", "flags", "is_pending"),
    [
        ((), 0, True),
        ((Point.LAUNCHED,), BLOCKING, True),
        ((Point.LAUNCHED,), 0, False),
        ((Point.LAUNCHED, Point.AFTER_WAIT), 0, False),  # other work may hold up the wait's stream
    ],
)
def test_a_reached_call_without_a_future_is_pending_only_if_that_is_sure(points, flags, is_pending):
    device = Device()
    device.call(*points, flags=flags)
    device.passed = 1
    assert bool(device.stalled(2 * SECOND)) == is_pending


def test_a_call_whose_end_nothing_will_show_is_given_up():
    device = Device()
    silent = device.call(Point.LAUNCHED)
    device.call(Point.AFTER_CALL)
    device.passed = 1
    assert device.progress.unknowable(5 * SECOND) == []
    assert device.progress.unknowable(11 * SECOND) == [silent]
