"""A journal segment on an object store, where a file can be written only once.

journal/NAME.N.journal              the segment's first bytes
journal/NAME.N.pieces/START-END     its bytes from START to END

Pieces may overlap, since the writer merges small ones into a large one before it removes them.
"""

import contextlib
import os
import re
from pathlib import Path

from colltrace.format.files import MAX_FILE_BYTES, open_stored
from colltrace.format.journal import SLOT_SIZE
from colltrace.format.paths import uncompressed_name

_PIECE = re.compile(r"([0-9]{1,10})-([0-9]{1,10})")
_MAX_LISTINGS = 3  # the writer merges far too seldom to outrun that many


def pieces_folder(journal: Path) -> Path:
    """The folder that holds a journal's later bytes."""
    return journal.with_suffix(".pieces")


def piece_path(journal: Path, start: int, end: int) -> Path:
    """The file that holds a range of a journal's bytes."""
    return pieces_folder(journal) / f"{start}-{end}"


def has_pieces(journal: Path) -> bool:
    """Whether a journal was uploaded in pieces, so that a killed writer's last slots are lost."""
    return pieces_folder(journal).is_dir()


def later_bytes(journal: Path, offset: int) -> bytes:
    """A journal's bytes from an offset at or past the end of its own file, up to the first gap.

    One empty slot follows them, as in any journal that has not lost its end. A journal that is not
    in pieces has no later bytes.
    """
    data = bytearray()
    for _ in range(_MAX_LISTINGS):
        try:
            names = os.listdir(pieces_folder(journal))
        except (FileNotFoundError, NotADirectoryError):
            return b""
        with contextlib.suppress(FileNotFoundError):  # merged since the listing
            _extend(data, offset, journal, names)
            break
    return bytes(data) + bytes(SLOT_SIZE)


def _extend(data: bytearray, offset: int, journal: Path, names: list[str]) -> None:
    """Add each piece that continues `data`, which begins at `offset`."""
    matches = filter(None, map(_PIECE.fullmatch, map(uncompressed_name, names)))
    ranges = [(int(match[1]), int(match[2])) for match in matches]
    for start, end in sorted(ranges, key=lambda piece: (piece[0], -piece[1])):
        position = offset + len(data)
        if start <= position < end <= MAX_FILE_BYTES:
            with open_stored(piece_path(journal, start, end)) as file:
                file.seek(position - start)
                added = file.read(end - position)
            data += added[: len(added) - len(added) % SLOT_SIZE]


def remove_pieces(journal: Path) -> None:
    """Remove a journal's pieces, as far as the file system allows."""
    folder = pieces_folder(journal)
    with contextlib.suppress(OSError):
        for name in os.listdir(folder):
            (folder / name).unlink(missing_ok=True)
        folder.rmdir()
