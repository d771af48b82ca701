"""Asking the hosts of a job, each of which serves the trace on its own disk."""

import json
import re
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from colltrace.errors import ColltraceError
from colltrace.format.files import MAX_FILE_BYTES
from colltrace.format.records import Process
from colltrace.live import wire
from colltrace.live.copying import write_rows
from colltrace.live.lanes import Lanes
from colltrace.live.news import Cursor, News, Roster
from colltrace.live.tail import Tail
from colltrace.trace.log import RankLog

_LOOK_WAIT_S = 2  # for the answers of one look; a later one is taken by a later look
_ANSWER_TIMEOUT_S = 60  # a whole log comes in one answer
_SHORT_TIMEOUT_S = 15  # a host gives its workers 5 s between the two signals
_GATHER_TIMEOUT_S = 3600
_AT_ONCE = 64  # hosts that are copied from or told to end their workers
_CHANNEL_OPTIONS = [
    ("grpc.enable_http_proxy", 0),  # or the token would go to whatever http_proxy names
    ("grpc.initial_reconnect_backoff_ms", 200),
    ("grpc.max_reconnect_backoff_ms", 1000),  # gRPC's own would miss a host's return for minutes
]


class WrongTokenError(ColltraceError):
    """A host has refused the token."""


@dataclass(frozen=True)
class Hosts:
    """The addresses at which a job's hosts serve, and the job's token."""

    addresses: tuple[wire.Endpoint, ...]
    token: str = field(repr=False)

    @classmethod
    def parse(cls, text: str) -> "Hosts":
        """The hosts in a list that commas or white space divide, with the environment's token."""
        if re.search(r"\w\[", text):
            raise ColltraceError(
                'name each host; under Slurm: --hosts "$(scontrol show hostnames)"'
            )
        names = text.replace(",", " ").split()
        if not names:
            raise ColltraceError("the list of hosts is empty.")
        return cls(tuple(dict.fromkeys(map(wire.Endpoint.parse, names))), wire.job_token())

    def __str__(self) -> str:
        first, *others = self.addresses
        if others:
            return f"{first.host} and {len(others):,} more"
        return first.host


class _Connection:
    """The way to one host."""

    def __init__(self, address: wire.Endpoint, token: str) -> None:
        self.address, self._token = address, token
        self._client: Any = None

    def ask(self, question: dict[str, Any], timeout_s: float) -> Iterator[wire.Row]:
        """The rows of the host's answer. Raises WrongTokenError, or one of wire.ERRORS."""
        from pyarrow import flight  # it takes a while to load, and a folder's monitor needs none

        if self._client is None:
            self._client = flight.connect(self.address.location, generic_options=_CHANNEL_OPTIONS)
        header = wire.TOKEN_HEADER.encode(), wire.credentials(self._token).encode()
        options = flight.FlightCallOptions(timeout=timeout_s, headers=[header])
        try:
            for chunk in self._client.do_get(flight.Ticket(json.dumps(question)), options):
                yield from wire.from_batch(chunk.data)
        except flight.FlightUnauthenticatedError:
            raise WrongTokenError(
                f"{self.address} refuses the token. {wire.TOKEN_VARIABLE} must be the job's."
            ) from None
        except flight.FlightError as error:
            raise ConnectionError(str(error)) from None

    def news(
        self, cursors: Mapping[str, Cursor], limit: int, roster: str = ""
    ) -> tuple[dict[str, Any], list[News]]:
        """What the host says of itself, and the news of these processes."""
        question = {"ask": "news", "cursors": cursors, "limit": limit, "roster": roster}
        timeout_s = _ANSWER_TIMEOUT_S if cursors else _SHORT_TIMEOUT_S
        (head, _), *rows = self.ask(question, timeout_s)
        return head, list(map(wire.row_news, rows))


@dataclass(frozen=True)
class _RemoteSource:
    """A process whose whole log is fetched when it is read."""

    process: Process
    key: str  # its host's name for it
    connection: _Connection
    is_silent: Callable[[], bool]

    def read(self) -> RankLog:
        """The log; as much as came, which says so, if the host does not answer."""
        tail, unheard_ns = Tail(self.process, Lanes()), 1
        if not self.is_silent():
            with suppress(WrongTokenError, *wire.ERRORS):
                self._fetch_into(tail)
                unheard_ns = 0
        return tail.window(unheard_ns).read()

    def _fetch_into(self, tail: Tail) -> None:
        """Advance a tail to the log's end."""
        is_behind = True
        while is_behind:
            _, answers = self.connection.news({self.key: tail.cursor}, MAX_FILE_BYTES)
            for news in answers:
                tail.advance(news)
            is_behind = any(news.is_cut for news in answers)


class _Host:
    """What a monitor knows of one host, and the question that it has yet to answer."""

    def __init__(self, connection: _Connection) -> None:
        self.connection = connection
        self.name = connection.address.host  # its own name for itself, once it has answered
        self.roster = Roster()
        self.is_launching = False
        self.silent_since_s: float | None = None
        self.answer: Future[tuple[dict[str, Any], list[News]]] | None = None
        self._roster_version = ""
        self._asked: Mapping[str, Cursor] = {}

    def ask(self, cursors: Mapping[str, Cursor], limit: int) -> Future[Any]:
        """Put a question, in a thread that a frozen host cannot keep from exiting."""
        answer = self.answer = Future()
        self._asked = cursors
        self.silent_since_s = self.silent_since_s or time.monotonic()

        def fetch() -> None:
            """Fill in the answer."""
            try:
                answer.set_result(self.connection.news(cursors, limit, self._roster_version))
            except Exception as error:
                answer.set_exception(error)

        threading.Thread(target=fetch, daemon=True).start()
        return answer

    def take_answer(self, cursors: Mapping[str, Cursor]) -> list[News]:
        """The news that has come and still follows these cursors."""
        answer = self.answer
        if answer is None or not answer.done():
            return []
        self.answer = None
        try:
            head, news = answer.result()
            self._learn(head)
        except WrongTokenError:
            if not self._roster_version:
                raise
            return []  # another job has taken the port
        except wire.ERRORS:
            return []
        self.silent_since_s = None
        return [one for one in news if cursors.get(one.key) == self._asked.get(one.key, ())]

    def is_silent(self) -> bool:
        """Whether it has left a question unanswered."""
        return self.silent_since_s is not None

    def _learn(self, head: dict[str, Any]) -> None:
        """Take in what the host says of itself."""
        if "processes" in head:
            sent = head["processes"].items()
            processes = {key: wire.text_record(text, Process) for key, text in sent}
            self.roster = Roster(processes, head["problems"], self.roster.version + 1)
        self.name, self.is_launching = head["host"], head["launching"]
        self._roster_version = head["roster"]


class HostsFeed:
    """The processes on all hosts. Each is named by its host's number and its key there."""

    def __init__(self, hosts: Hosts) -> None:
        self._hosts = [_Host(_Connection(address, hosts.token)) for address in hosts.addresses]
        self._roster = Roster()

    @property
    def is_launching(self) -> bool:
        """Whether a host that answers says that its launcher runs."""
        return any(host.is_launching and not host.is_silent() for host in self._hosts)

    def roster(self) -> Roster:
        """The processes that the hosts have told of."""
        if not self._roster.processes:
            list(self.news({}, limit=0))
        version = sum(host.roster.version for host in self._hosts)
        if version != self._roster.version:
            self._roster = Roster(version=version)
            for number, host in enumerate(self._hosts):
                for key, process in host.roster.processes.items():
                    self._roster.processes[f"{number}:{key}"] = process
                self._roster.problems += [f"{host.name}: {text}" for text in host.roster.problems]
        return self._roster

    def news(self, cursors: Mapping[str, Cursor], limit: int) -> Iterator[News]:
        """What has come within a look's time. A host that owes an answer is not asked again."""
        by_host: list[dict[str, Cursor]] = [{} for _ in self._hosts]
        for name, cursor in cursors.items():
            number, key = _split(name)
            by_host[number][key] = cursor
        pairs = list(zip(self._hosts, by_host, strict=True))
        owing = {host for host in self._hosts if host.answer is not None}
        wait([host.ask(own, limit) for host, own in pairs if host not in owing], _LOOK_WAIT_S)
        for number, (host, own) in enumerate(pairs):
            for news in host.take_answer(own):
                yield news._replace(key=f"{number}:{news.key}")
            if host in owing and not host.is_silent():  # what it has said may be long out of date
                host.silent_since_s = time.monotonic()

    def whole(self, key: str) -> _RemoteSource:
        """A process's whole log, to be fetched on demand."""
        number, own_key = _split(key)
        host = self._hosts[number]
        process = host.roster.processes[own_key]
        return _RemoteSource(process, own_key, host.connection, host.is_silent)

    def silences(self) -> dict[str, float]:
        """The seconds for which each host has owed an answer, by the names that its ranks use."""
        now_s = time.monotonic()
        silences: dict[str, float] = {}
        for host in self._hosts:
            names = {process.host for process in host.roster.processes.values()}
            for name in names or {host.name}:
                silences[name] = max(silences.get(name, 0), now_s - (host.silent_since_s or now_s))
        return silences

    def end_workers(self, keys: list[str]) -> int:
        """Have each host that answers end its share of these processes."""
        shares: list[list[str]] = [[] for _ in self._hosts]
        for number, key in map(_split, keys):
            shares[number].append(key)
        with ThreadPoolExecutor(_AT_ONCE) as pool:
            return sum(pool.map(_end_on, self._hosts, shares))


def _split(name: str) -> tuple[int, str]:
    """The host's number and the key in a process's name."""
    number, _, key = name.partition(":")
    return int(number), key


def _end_on(host: _Host, keys: list[str]) -> int:
    """End some processes of one host, and give their number."""
    if host.is_silent():
        return 0
    try:
        [(count, _)] = host.connection.ask({"ask": "end", "keys": keys}, _SHORT_TIMEOUT_S)
    except (WrongTokenError, *wire.ERRORS):
        return 0
    return int(count)


def gather(hosts: Hosts, folder: Path) -> dict[wire.Endpoint, int | str]:
    """Copy each host's trace into a subfolder. Gives its number of files, or what went wrong."""
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)

    def copy(address: wire.Endpoint) -> int | str:
        """Copy one host's files."""
        connection = _Connection(address, hosts.token)
        try:
            connection.news({}, limit=0)  # a frozen host must not take the copy's time
            rows = connection.ask({"ask": "files"}, _GATHER_TIMEOUT_S)
            return write_rows(rows, folder / re.sub(r"[^\w-]", "_", str(address)))
        except ConnectionError:
            return "it does not answer"
        except (ColltraceError, *wire.ERRORS) as error:
            return str(error)

    with ThreadPoolExecutor(_AT_ONCE) as pool:
        return dict(zip(hosts.addresses, pool.map(copy, hosts.addresses), strict=True))
