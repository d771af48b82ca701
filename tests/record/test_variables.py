"""Reading a running frame's variables."""

import sys

from colltrace.record.variables import reader_of


def read(name):
    frame = sys._getframe(1)
    return reader_of(frame.f_code, name)(frame)


def test_every_kind_of_variable_is_read():
    free = "free"

    def function(argument, shared):
        plain, cell, deleted = "plain", "cell", "deleted"
        del deleted
        names = ("argument", "shared", "plain", "cell", "free", "deleted")
        return list(map(read, names)), lambda: (shared, cell, free), plain

    assert function("argument", "shared")[0] == [
        "argument",
        "shared",
        "plain",
        "cell",
        "free",
        None,
    ]


def test_a_generators_variable_is_read():
    assert list(read("name") for name in "ab") == ["a", "b"]  # noqa: C400


def test_a_name_that_a_function_lacks_has_no_reader():
    assert reader_of(read.__code__, "other") is None
