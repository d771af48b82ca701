"""What a host and a monitor send each other over Arrow Flight: JSON, and slots as they are."""

import json
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

import pyarrow as pa

from colltrace.errors import ColltraceError
from colltrace.format.lines import from_line, to_line
from colltrace.format.records import Process, Reaped, Record, Stack
from colltrace.live.news import News, Vitals
from colltrace.trace.liveness import LockState, Probe

DEFAULT_PORT = 29555  # near torchrun's 29500, and below the ports that the kernel hands out
TOKEN_VARIABLE = "COLLTRACE_TOKEN"
TOKEN_HEADER = "authorization"
# Each message is rows of a head in JSON and a body.
SCHEMA = pa.schema([("head", pa.string()), ("body", pa.large_binary())])
# What a connection that fails can raise, or an answer from something that is no such host.
ERRORS = (OSError, pa.ArrowException, ValueError, LookupError, TypeError)

_MIN_TOKEN_LENGTH = 16
_BATCH_BYTES = 1 << 22
_MAX_PORT = 65535

Row = tuple[Any, bytes]
_R = TypeVar("_R", Process, Reaped, Stack)


@dataclass(frozen=True)
class Endpoint:
    """A host's name or number, and a port."""

    host: str
    port: int

    @classmethod
    def parse(cls, text: str) -> "Endpoint":
        """The address in HOST or HOST:PORT. An IPv6 number stands in brackets."""
        host, colon, port = text.rpartition(":")
        if not colon or text.endswith("]"):
            host, port = text, str(DEFAULT_PORT)
        is_port = port.isascii() and port.isdigit() and int(port) <= _MAX_PORT
        if not host or not is_port or {"/", "@", " "} & set(host):
            raise ColltraceError(f"{text} is no address. Give HOST or HOST:PORT.")
        return cls(host, int(port))

    @classmethod
    def to_listen_on(cls, text: str, default_host: str) -> "Endpoint":
        """The address in PORT or HOST:PORT."""
        if text.isdigit():
            return cls.parse(f"{default_host}:{text}")
        return cls.parse(text)

    @property
    def location(self) -> str:
        """The address as Flight takes it."""
        return f"grpc+tcp://{self}"

    def __str__(self) -> str:
        return f"{self.host}:{self.port}"


def job_token() -> str:
    """The job's token, from the environment. A command line would show it to other users."""
    token = os.environ.get(TOKEN_VARIABLE, "").strip()
    if len(token) < _MIN_TOKEN_LENGTH or not (token.isascii() and token.isprintable()):
        raise ColltraceError(
            f"set {TOKEN_VARIABLE} to one secret of at least {_MIN_TOKEN_LENGTH} ASCII characters, "
            f"on all hosts and for the monitor: export {TOKEN_VARIABLE}=$(openssl rand -hex 16)"
        )
    return token


def credentials(token: str) -> str:
    """The value of the header that carries a token."""
    return f"Bearer {token}"


def to_batches(rows: Iterable[Row]) -> Iterator[Any]:
    """Rows as Arrow's record batches, each of a few megabytes."""
    heads, bodies, size = [], [], 0
    for head, body in rows:
        heads.append(json.dumps(head))
        bodies.append(body)
        size += len(body)
        if size > _BATCH_BYTES:
            yield pa.record_batch([heads, bodies], SCHEMA)
            heads, bodies, size = [], [], 0
    if heads:
        yield pa.record_batch([heads, bodies], SCHEMA)


def from_batch(batch: Any) -> Iterator[Row]:
    """The rows of one record batch."""
    heads = map(json.loads, batch["head"].to_pylist())
    return zip(heads, batch["body"].to_pylist(), strict=True)


def news_row(news: News) -> Row:
    """News as it is sent."""
    head = news._asdict()
    del head["slots"]
    if news.vitals is None:
        return head, news.slots
    probe, sigterm, reaped = news.vitals
    head["vitals"] = {
        "probe": [probe.lock.name, probe.is_gone, probe.lock_reaches_all_hosts],
        "sigterm": None if sigterm is None else record_text(Stack(0, sigterm)),
        "reaped": reaped and record_text(reaped),
    }
    return head, news.slots


def row_news(row: Row) -> News:
    """The news in a row."""
    head, slots = row
    sent = head["vitals"]
    if sent is None:
        return News(**head, slots=slots)
    lock, *flags = sent["probe"]
    vitals = Vitals(Probe(LockState[lock], *flags))
    if sent["sigterm"]:
        vitals = vitals._replace(sigterm=text_record(sent["sigterm"], Stack).frames)
    if sent["reaped"]:
        vitals = vitals._replace(reaped=text_record(sent["reaped"], Reaped))
    return News(**head | {"vitals": vitals, "slots": slots})


def record_text(record: Record) -> str:
    """A record as its line of JSON."""
    return to_line(record).decode()


def text_record(text: str, cls: type[_R]) -> _R:
    """The record of a type on a line. Raises ValueError for any other line."""
    record = from_line(text.encode())
    if not isinstance(record, cls):
        raise ValueError(f"not a {cls.__name__} record")
    return record
