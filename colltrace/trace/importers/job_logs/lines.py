"""A log's bytes as plain lines, each with the rank that torch put before it."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from colltrace.format.ranks import MAX_RANKS
from colltrace.trace.importers.search import PeekedStream

MAX_LINE_BYTES = 1 << 16  # of a longer line, only the ends may be read

_BLOCK_BYTES = 1 << 22
_MAX_TEXT = 2_000  # characters after a rank: all that is read of a message lies within them
_COLOUR = re.compile(rb"\x1b\[[0-9;]{0,20}[A-Za-z]")
# Every line that parsing.py reads has one of these. Most lines of a log have none.
_MARK = re.compile(
    rb"\[rank|Rank |NCCL|[Gg]loo|#\d+ \S+ from |\(pid: |local_rank|host +:|closing signal"
    rb"|worker group|across cluster"
)
# torchrun's `--role rank` puts the local rank, in the same form, before torch's global one.
_RANK = re.compile(r"(?:\[rank\d{1,7}\]:){0,1}\[rank(\d{1,7})\]:")


class Line(NamedTuple):
    """One message: `3: [rank25]: KeyError` is (25, " KeyError"), whatever came before the rank."""

    rank: int | None
    text: str


def read_lines(stream: PeekedStream) -> Iterator[Line]:
    """The lines that may tell of torch.distributed. Messages that ran together are parted."""
    for raw in _marked_lines(stream):
        unranked, *ranked = _RANK.split(raw.decode(errors="replace"))
        if unranked:
            yield Line(None, unranked[:_MAX_TEXT])
        for rank, text in zip(ranked[::2], ranked[1::2], strict=True):
            if int(rank) < MAX_RANKS:
                yield Line(int(rank), text[:_MAX_TEXT])


def _marked_lines(stream: PeekedStream) -> Iterator[bytes]:
    """The lines that have a mark, without colours. A carriage return ends a line too."""
    rest = b""
    while block := stream.read(_BLOCK_BYTES):
        # Zeros fill the holes that hosts leave when they append to one file, and pad UTF-16.
        block = rest + block.replace(b"\0", b"").replace(b"\r", b"\n")
        whole, _, rest = block.rpartition(b"\n")
        rest = rest[:MAX_LINE_BYTES]
        yield from filter(_MARK.search, _COLOUR.sub(b"", whole).split(b"\n"))
    yield _COLOUR.sub(b"", rest)
