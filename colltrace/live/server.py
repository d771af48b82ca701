"""Serving one host's trace to monitors that know the job's token.

The server only reads the files that ranks write anyway, so no rank ever waits for it.
"""

import hmac
import json
import socket
import threading
import time
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pyarrow import flight

from colltrace.errors import ColltraceError
from colltrace.live import wire
from colltrace.live.copying import file_rows
from colltrace.live.folder import FolderFeed
from colltrace.live.news import Cursor

_FOLLOWED_WITHIN_S = 30  # a monitor that has not asked for so long has probably gone
_LAST_LOOK_S = 5  # for which an ended job waits for its monitor to see the end
_QUIET_S = 1  # after which a monitor that has seen the end is taken to want no whole logs
_SHUTDOWN_S = 5  # for answers that are under way


class _TokenCheck(flight.ServerMiddlewareFactory):  # type: ignore[misc]
    """Refuses every call that does not carry the token."""

    def __init__(self, token: str) -> None:
        super().__init__()
        self._expected = wire.credentials(token).encode()

    def start_call(self, info: object, headers: dict[str, list[str]]) -> None:
        """Raise unless the call's header is right."""
        given = "".join(headers.get(wire.TOKEN_HEADER, ()))
        if not hmac.compare_digest(given.encode(), self._expected):
            raise flight.FlightUnauthenticatedError("wrong token")


class HostServer(flight.FlightServerBase):  # type: ignore[misc]
    """Answers, from the moment it is made, the questions `news`, `files` and `end`."""

    def __init__(
        self, folder: Path, address: wire.Endpoint, token: str, *, is_launching: bool
    ) -> None:
        self._folder, self._feed = folder, FolderFeed(folder)
        self._id = uuid.uuid4().hex  # so that a later server's rosters are not taken for this one's
        self._listing = threading.Lock()
        self._asked_s: float | None = None
        self._end_was_seen = threading.Event()
        self._gathered = threading.Event()
        self.is_launching = is_launching  # the command that starts the ranks may restart them
        try:
            super().__init__(address.location, middleware={"token": _TokenCheck(token)})
        except wire.ERRORS:
            raise ColltraceError(
                f"cannot listen on {address}: the port is taken, or the address is not this host's."
            ) from None

    def do_get(self, context: object, ticket: Any) -> Any:
        """The answer to the question in a ticket."""
        question = json.loads(ticket.ticket)
        answer = {"news": self._news, "files": self._files, "end": self._end}[question["ask"]]
        return flight.GeneratorStream(wire.SCHEMA, wire.to_batches(answer(question)))

    def outlast_job(self, linger_s: float) -> None:
        """Serve until a monitor has seen the job's end, and for a while until it is gathered."""
        self.is_launching = False
        if self._asked_s is not None and time.monotonic() - self._asked_s < _FOLLOWED_WITHIN_S:
            deadline_s = time.monotonic() + _LAST_LOOK_S
            self._end_was_seen.wait(_LAST_LOOK_S)
            while (left_s := min(self._asked_s + _QUIET_S, deadline_s) - time.monotonic()) > 0:
                time.sleep(left_s)
        self._gathered.wait(linger_s)

    def stop(self) -> None:
        """Stop listening. A client that has stopped reading cannot hold this up."""
        stopping = threading.Thread(target=self.shutdown, daemon=True)
        stopping.start()
        stopping.join(_SHUTDOWN_S)

    def _news(self, question: dict[str, Any]) -> Iterator[wire.Row]:
        """A row about this host, with its processes if those have changed, and then their news."""
        self._asked_s, is_launching = time.monotonic(), self.is_launching
        with self._listing:
            roster = self._feed.roster()
        version = f"{self._id}.{roster.version}"
        head: dict[str, Any] = {
            "host": socket.gethostname(),
            "launching": is_launching,
            "roster": version,
        }
        if question["roster"] != version:
            processes = {key: wire.record_text(one) for key, one in roster.processes.items()}
            head |= {"processes": processes, "problems": roster.problems}
        yield head, b""
        cursors = {key: Cursor(*cursor) for key, cursor in question["cursors"].items()}
        yield from map(wire.news_row, self._feed.news(cursors, question["limit"]))
        if not is_launching and question["roster"] == version:
            self._end_was_seen.set()

    def _files(self, question: dict[str, Any]) -> Iterator[wire.Row]:
        """The trace's files."""
        has_ended = not self.is_launching
        yield from file_rows(self._folder)
        if has_ended:
            self._gathered.set()

    def _end(self, question: dict[str, Any]) -> Iterator[wire.Row]:
        """End some of the recorded processes, and say how many there were."""
        yield self._feed.end_workers(question["keys"]), b""
