"""Looking at the job's files from the job's own thread.

linecache, glob and os.path take any OSError for a missing file, even the TimeoutError that a signal
handler raises while they wait for a slow disk. These functions let that pass.
"""

import ast
import linecache
import os
import re
import tokenize
from collections.abc import Sequence
from functools import lru_cache

from colltrace.record.guard import ignoring

_MAX_SOURCE_FILES = 256
_MAX_TREES = 8  # a tree is large, and is needed only for a line's first call
# The parser warns of an invalid escape, on the job's standard error. Nothing here depends on one.
_ESCAPE = re.compile(r"\\[^\n{}]")


def source_lines(file: str) -> Sequence[str]:
    """The lines of a Python file, or of a notebook's cell or generated code by its name."""
    if file in linecache.cache:
        return linecache.getlines(file)
    return _lines_on_disk(file)


def line_of(file: str, number: int) -> str:
    """One whole line of a Python file, or "" if it has no such line."""
    lines = source_lines(file)
    return lines[number - 1] if 0 < number <= len(lines) else ""


@lru_cache(maxsize=_MAX_SOURCE_FILES)
def _lines_on_disk(file: str) -> Sequence[str]:
    """The lines of a Python file; none if it cannot be read."""
    with ignoring(OSError, SyntaxError, ValueError), tokenize.open(file) as source:
        return source.readlines()
    return ()


@lru_cache(maxsize=_MAX_TREES)
def syntax_tree(file: str) -> ast.Module | None:
    """A Python file's tree; None if it has no source that parses."""
    # SystemError: Python 3.11's parser, when two threads use it at once.
    with ignoring(SyntaxError, ValueError, RecursionError, SystemError):
        return ast.parse(_ESCAPE.sub("__", "".join(source_lines(file))))
    return None


def read_text(path: str) -> str:
    """A file's text; "" if it cannot be read."""
    with ignoring(OSError), open(path, errors="replace") as file:
        return file.read()
    return ""


def names_in(folder: str) -> list[str]:
    """The names in a folder; none if it cannot be listed."""
    with ignoring(OSError):
        return os.listdir(folder)
    return []


def real_path(path: str) -> str:
    """A path without symbolic links, if it exists; else just absolute."""
    with ignoring(OSError):
        return os.path.realpath(path, strict=True)
    return os.path.abspath(path)
