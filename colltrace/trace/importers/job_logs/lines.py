"""A log's bytes as plain lines, each with the rank that torch put before it."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from colltrace.format.ranks import MAX_RANKS
from colltrace.trace.importers.search import PeekedStream

MAX_LINE_BYTES = 1 << 16  # of a longer line, the middle may be passed over

_BLOCK_BYTES = 1 << 22
_MAX_TEXT = 2_000  # characters after a rank: all that is read of a message lies within them
_NO_BREAK_SPACE = b"\xc2\xa0"  # in a log that was copied from a web page
_COLOUR = re.compile(rb"\x1b\[[0-9;]{0,20}[A-Za-z]")
# Every line that parsing.py reads has one of these. Most lines of a log have none.
_MARK = re.compile(
    rb"\[rank|Rank |NCCL|[Gg]loo|#\d+ \S+ from |\(pid: |local_rank|host +:|closing signal"
    rb"|worker group|across cluster|Error: "
)
# torchrun's `--role rank` puts the local rank, in the same form, before torch's global one.
_RANK = re.compile(r"(?:\[rank\d{1,7}\]:){0,1}\[rank(\d{1,7})\]:")


class Line(NamedTuple):
    """One message: `3: [rank25]: KeyError` is (25, " KeyError"), whatever came before the rank."""

    rank: int | None
    text: str


def read_blocks(stream: PeekedStream) -> Iterator[tuple[int, Iterator[Line]]]:
    """Each block's size, and its lines that may tell of torch.distributed."""
    rest = b""
    while block := stream.read(_BLOCK_BYTES):
        # Zeros fill the holes that hosts leave when they append to one file, and pad UTF-16.
        text = rest + block.replace(b"\0", b"").replace(b"\r", b"\n")
        whole, _, rest = text.rpartition(b"\n")
        rest = rest[:MAX_LINE_BYTES]
        yield len(block), _lines(whole)
    yield 0, _lines(rest)


def _lines(text: bytes) -> Iterator[Line]:
    """The lines that have a mark, without colours. Messages that ran together are parted."""
    plain = _COLOUR.sub(b"", text).replace(_NO_BREAK_SPACE, b" ")
    for raw in filter(_MARK.search, plain.split(b"\n")):
        unranked, *ranked = _RANK.split(raw.decode(errors="replace"))
        if unranked:
            yield Line(None, unranked[:_MAX_TEXT])
        for rank, message in zip(ranked[::2], ranked[1::2], strict=True):
            if int(rank) < MAX_RANKS:
                yield Line(int(rank), message[:_MAX_TEXT])
