"""Which of the ranks that share a cache may start a compiler, and when."""

import os
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from colltrace.record.torch import attempts


@pytest.fixture
def library(tmp_path):
    return tmp_path / "cache" / "torch-2.13.0-1f2e.so"


def age(folder, minutes):
    os.utime(folder, (time.time() - 60 * minutes,) * 2)


def begun_by_many(library):
    with ThreadPoolExecutor(16) as ranks:
        return list(filter(None, ranks.map(attempts.begin, [library] * 200)))


def test_one_rank_begins_and_one_follows_a_killed_builder(library):
    [first] = begun_by_many(library)
    age(first, 5)
    [second] = begun_by_many(library)
    assert second != first


def test_builders_that_keep_being_killed_are_not_followed_for_an_hour(library):
    for _ in range(3):
        age(attempts.begin(library), 5)
    assert attempts.begin(library) is None
    for folder in library.parent.iterdir():
        age(folder, 61)
    latest = attempts.begin(library)
    attempts.remove_old(library)
    assert list(library.parent.iterdir()) == [latest]


def test_a_failure_is_known_to_all_for_an_hour(library):
    attempt = attempts.begin(library)
    attempts.fail(attempt, "no such header")
    age(attempt, 30)
    assert (attempts.failure(library), attempts.begin(library)) == ("no such header", None)
    age(attempt, 61)
    assert attempts.failure(library) is None
    assert attempts.begin(library)
