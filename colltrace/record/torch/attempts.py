"""Attempts to make a native build, by which the ranks that share a cache start only one.

An attempt is a numbered folder beside the build, such as `.torch-2.13.0-1f2e.so.3`. Whoever makes
the next one runs the compiler. Making a folder is atomic on every file system, which locks are not.
The builder touches its folder while it lives, and leaves a file there if it fails.
"""

import os
import shutil
import time
from pathlib import Path

from colltrace.record.guard import ignoring

TOUCH_S = 10
_SILENT_S = 180  # untouched for so long, its builder is dead; allows for NFS's caches and for skew
_RETRY_S = 3600  # after a failure, or after too many builders were killed
_MAX_KILLED = 3  # within that time; the out-of-memory killer may be the cause
_FAILURE = "failure"


def begin(library: Path) -> Path | None:
    """A new attempt's folder, or None if one is under way or it is too soon for another."""
    earlier = _folders(library)
    recent = [folder for folder in earlier if _age_s(folder) < _RETRY_S]
    if len(recent) >= _MAX_KILLED or failure(library):
        return None
    if recent and _age_s(recent[-1]) < _SILENT_S:
        return None
    number = _number(earlier[-1]) + 1 if earlier else 1
    folder = library.with_name(f".{library.name}.{number}")
    library.parent.mkdir(parents=True, exist_ok=True)
    try:
        folder.mkdir()
    except FileExistsError:
        return None
    return folder


def fail(folder: Path, reason: str) -> None:
    """Say why an attempt has failed."""
    (folder / _FAILURE).write_text(reason, errors="replace")


def failure(library: Path) -> str | None:
    """Why the latest attempt failed, if it did so lately."""
    for folder in _folders(library)[-1:]:
        with ignoring(OSError):
            if _age_s(folder) < _RETRY_S:
                return (folder / _FAILURE).read_text(errors="replace")
    return None


def remove_old(library: Path) -> None:
    """Remove the attempts that no longer count, with what their killed builders left."""
    for folder in _folders(library):
        if _age_s(folder) >= _RETRY_S:
            shutil.rmtree(folder, ignore_errors=True)


def remove_all(library: Path) -> None:
    """Remove all attempts, once the build is there."""
    for folder in _folders(library):
        shutil.rmtree(folder, ignore_errors=True)


def _folders(library: Path) -> list[Path]:
    """The folders of a build's attempts, the oldest first."""
    found = library.parent.glob(f".{library.name}.*")
    return sorted((folder for folder in found if folder.suffix[1:].isdecimal()), key=_number)


def _number(folder: Path) -> int:
    """An attempt's number."""
    return int(folder.suffix[1:])


def _age_s(folder: Path) -> float:
    """How long ago an attempt's builder last touched it. 0 for one that has just been removed."""
    with ignoring(FileNotFoundError):
        return time.time() - os.stat(folder).st_mtime
    return 0
