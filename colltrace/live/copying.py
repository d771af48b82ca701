"""A trace's files as rows that a host sends, and writing such rows into a folder."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

from colltrace.errors import ColltraceError
from colltrace.format.files import MAX_FILE_BYTES
from colltrace.format.paths import CALLS, EVENTS, EXITS, JOURNAL, PARTS, PROCESSES
from colltrace.live.wire import Row
from colltrace.trace.catalog import trace_folders

# A journal goes before its Parquet, so that a segment which is being sealed is sent in some form.
_ORDER = (PROCESSES, JOURNAL, EVENTS, CALLS, EXITS)
_PRIVATE_FILE, _PRIVATE_FOLDER = 0o600, 0o700


def file_rows(root: Path) -> Iterator[Row]:
    """The path and bytes of each file of the traces under a folder. Links are not followed."""
    for folder in trace_folders(root):
        for part in _ORDER:
            for path in _files_in(folder / part):
                with suppress(FileNotFoundError), open(path, "rb") as file:
                    yield str(path.relative_to(root)), file.read(MAX_FILE_BYTES)


def _files_in(folder: Path) -> Iterator[Path]:
    """The plain files under a folder, without the hidden ones that a sealer is writing."""
    if folder.is_symlink():
        return
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith(".")]
        for name in names:
            path = Path(parent, name)
            if path.is_file() and not path.is_symlink() and not name.startswith("."):
                yield path


def write_rows(rows: Iterable[Row], root: Path) -> int:
    """Write the files of one host under a folder, and give their number."""
    count = 0
    for name, content in rows:
        path = root / _checked(name)
        path.parent.mkdir(_PRIVATE_FOLDER, parents=True, exist_ok=True)
        draft = path.with_name(f".{path.name}.part")
        draft.touch(_PRIVATE_FILE)
        draft.write_bytes(content)
        draft.replace(path)
        count += 1
    for folder in trace_folders(root):  # a reader takes a missing one for a partial copy
        for part in (JOURNAL, CALLS, EVENTS):
            (folder / part).mkdir(_PRIVATE_FOLDER, exist_ok=True)
    return count


def _checked(name: str) -> PurePosixPath:
    """The path that a host gave for a file, if it stays inside a trace's folder."""
    path = PurePosixPath(name)
    if path.is_absolute() or ".." in path.parts or set(path.parts[:-1]).isdisjoint(PARTS):
        raise ColltraceError(f"it sent a file that is no part of a trace: {name}")
    return path
