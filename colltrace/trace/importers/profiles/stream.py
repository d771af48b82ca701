"""A profile's JSON as a stream of events, in memory that does not grow with the file."""

import codecs
import re
from collections.abc import Iterator
from types import ModuleType
from typing import Any

from colltrace.errors import DamagedFileError
from colltrace.trace.importers.search import FoundFile, PeekedStream

MAX_EVENT_BYTES = 16 << 20  # also of all that precedes the first event

_MAX_DEPTH = 2_000  # the parser's memory grows with the square of the depth
_BLOCK_BYTES = 1 << 20
_MARKED_WITHIN = 1 << 16
_JSON = re.compile(rb"(\xef\xbb\xbf|\xff\xfe|\xfe\xff)?[\s\0]*\{")
_MARK = re.compile(rb'"(distributedInfo|deviceProperties)"')
_NOT_A_NUMBER = re.compile(rb": ?-?(NaN|nan|Infinity|inf)\b")  # as C++ and Python print them
_EVENT_START = re.compile(rb'\{\s*"ph"')  # as Kineto writes it; no string can hold a bare quote
_BASE_TIME = re.compile(rb'"baseTimeNanoseconds"\s*:\s*"?(\d{1,19})\b')
_HOST = re.compile(rb'"host_name"\s*:\s*"([\w.-]{1,255})"')


def is_profile(file: FoundFile) -> bool:
    """Whether a file begins as Kineto's do."""
    if not _JSON.match(file.stream.head):
        return False
    return _MARK.search(file.stream.peek(_MARKED_WITHIN).replace(b"\0", b"")) is not None


class EventStream:
    """The events of one profile. Its other fields are known once all events have been read.

    ProfileEvents in whose text `wanted` finds nothing may be left out.
    """

    def __init__(self, stream: PeekedStream, wanted: re.Pattern[bytes]) -> None:
        self.distributed_info: Any = None
        self.base_ns = 0  # the date from which its times count
        self.host = ""
        self._stream, self._wanted = stream, wanted

    def __iter__(self) -> Iterator[Any]:
        import ijson  # late, so that other commands start without it

        try:
            yield from self._events(ijson)
        except ijson.JSONError as error:
            reason = str(error).partition("\n")[0]
            raise DamagedFileError(f"its JSON is cut short or damaged: {reason}") from None

    def _events(self, ijson: ModuleType) -> Iterator[Any]:
        """Feed each block to the parsers, and give what they have completed."""
        events, infos = ijson.sendable_list(), ijson.sendable_list()
        # Not `use_float`, with which the parser refuses torch's unsigned ids of 64 bits.
        event_parser = ijson.items_coro(events, "traceEvents.item")
        info_parser = ijson.items_coro(infos, "distributedInfo")
        pending_bytes = depth = 0  # since the last event
        for block in self._blocks():
            pending_bytes += len(block)
            depth += _depth_gained(block)
            _check_limits(pending_bytes, depth)
            if not infos:
                info_parser.send(block)
            event_parser.send(block)
            if events:
                pending_bytes = depth = 0
            yield from events
            events.clear()
        event_parser.close()
        self.distributed_info = next(iter(infos), None)

    def _blocks(self) -> Iterator[bytes]:
        """The file as strict JSON, which lacks NaN, and names that are not valid UTF-8."""
        if b"\0" in self._stream.head[:8]:
            raise DamagedFileError("it is UTF-16; save it as UTF-8")
        raw = iter(lambda: self._stream.read(_BLOCK_BYTES), b"")
        block = b""
        for number, text in enumerate(codecs.iterdecode(raw, "utf-8-sig", "replace")):
            block = _NOT_A_NUMBER.sub(b": null", self._thinned(text.encode()))
            if number == 0:
                self._read_scalars(block)
            yield block
        self._read_scalars(block)  # some versions write them after the events

    def _thinned(self, block: bytes) -> bytes:
        """A block without the unwanted events that lie wholly within it: parsing is the cost."""
        pieces = _EVENT_START.split(block)
        pieces[1:-1] = filter(self._wanted.search, pieces[1:-1])
        return b'{"ph"'.join(pieces)

    def _read_scalars(self, block: bytes) -> None:
        """Note the base time and the host, if they lie in this block."""
        if base := _BASE_TIME.search(block):
            self.base_ns = int(base[1])
        if host := _HOST.search(block):
            self.host = host[1].decode()


def _depth_gained(block: bytes) -> int:
    """How many more brackets a block opens than it closes."""
    return block.count(b"[") + block.count(b"{") - block.count(b"]") - block.count(b"}")


def _check_limits(pending_bytes: int, depth: int) -> None:
    """Raise if what has been read since the last event cannot be one."""
    if pending_bytes > MAX_EVENT_BYTES:
        raise DamagedFileError(f"it has no event within {MAX_EVENT_BYTES >> 20} MiB")
    if depth > _MAX_DEPTH:
        raise DamagedFileError(f"it is nested more than {_MAX_DEPTH:,} deep")
