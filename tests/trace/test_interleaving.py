"""A writer, sealers, copies and readers in any order never lose a call.

Each of them may be interrupted at any step on the file system, while others take their turns.
For a longer run, set FUZZ_EXAMPLES.
"""

import builtins
import errno
import fcntl
import os
import random
import socket
import subprocess
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import pyarrow.parquet as pq
import pytest

import colltrace
from colltrace.format import journal
from colltrace.format.journal import Kind
from colltrace.format.lines import to_line
from colltrace.format.paths import SegmentPaths, claim_path
from colltrace.format.records import End, Process, Signature
from colltrace.format.seal import seal_segment
from colltrace.live.folder import FolderFeed
from colltrace.live.following import FollowedJob
from colltrace.record.environment import clock_id
from colltrace.trace.sealing import seal_folder
from support.hosts import break_locks

SEEDS = range(int(os.environ.get("FUZZ_EXAMPLES", "12")))
NAME = "job-0-r0"
MAX_NESTING = 2


class Killed(BaseException):
    """Ends a sealer in the middle of its work."""


class Writer:
    """Writes as a recorder does. A child process lends it a pid that can end."""

    def __init__(self, folder, is_local):
        self.child = subprocess.Popen(["cat"], stdin=subprocess.PIPE)
        host = {"host": socket.gethostname(), "clock": clock_id()} if is_local else {"clock": "far"}
        start = time.time_ns(), 0
        self.process = Process(
            NAME, "torch", "job", "job", *start, 0, 1, pid=self.child.pid, **host
        )
        self.folder, self.calls, self.finished, self.alive = folder, 0, [], True
        for part in ("processes", "journal"):
            (folder / part).mkdir(parents=True)
        claim_path(folder, NAME).touch()
        self._open(0)

    def _open(self, number):
        self.paths = SegmentPaths(self.folder, NAME, number)
        self.fd, self.position = os.open(self.paths.journal, os.O_RDWR | os.O_CREAT, 0o600), 0
        lines = map(to_line, (self.process, Signature(1, "barrier")))
        self._write(journal.header() + b"".join(map(journal.text, lines)))

    def _write(self, slots):
        os.pwrite(self.fd, slots + bytes(64), self.position)
        self.position += len(slots)

    def _close(self):
        self._write(journal.event(Kind.CLOSE, self.calls))
        os.close(self.fd)
        self.finished.append(self.paths)

    def call(self):
        self._write(journal.event(Kind.CALL, self.calls, self.calls, self.calls + 1, 1))
        self._write(journal.event(Kind.DONE, self.calls, self.calls))
        self.calls += 1

    def rotate(self):
        self._close()
        self._open(self.paths.number + 1)

    def exit(self):
        self._write(journal.text(to_line(End(self.calls, "exit"))))
        self._close()
        self.reap()

    def die(self):
        os.close(self.fd)
        self.reap()

    def reap(self):
        self.alive = False
        self.child.communicate()


class World:
    """A trace and a copy of it, and all who work on them."""

    def __init__(self, root, seed, monkeypatch, locks):
        self.random = random.Random(seed)
        self.source, self.copy = root / "trace", root / "copy"
        self.writer = Writer(self.source, is_local=seed % 2)
        self.follower = FollowedJob(FolderFeed(self.source), self.source, None)
        self.nesting, self.quiet, self.may_kill = 0, True, False
        self.actions = {
            self.write: 6,
            self.rotate: 1,
            self.end: 0.3,
            self.seal_own: 2,
            self.seal: 3,
            self.read: 2,
        }
        break_locks(monkeypatch, locks)
        if locks == "working":
            monkeypatch.setattr(fcntl, "flock", self._flock)
        for owner, name in ((builtins, "open"), (os, "open"), (os, "replace"), (os, "unlink")):
            monkeypatch.setattr(owner, name, self._interruptible(getattr(owner, name)))

    def _flock(self, _, operation):
        if operation & fcntl.LOCK_NB and self.writer.alive:
            raise BlockingIOError(errno.EAGAIN, "locked")

    def _interruptible(self, function):
        def interruptible(*args, **kwargs):
            if self.may_kill and self.random.random() < 0.01:
                raise Killed
            if not self.quiet and self.nesting < MAX_NESTING and self.random.random() < 0.08:
                self.nesting += 1
                self.act(self.random.randint(1, 4))
                self.nesting -= 1
            return function(*args, **kwargs)

        return interruptible

    @contextmanager
    def mode(self, *, quiet, may_kill=False):
        before = self.quiet, self.may_kill
        self.quiet, self.may_kill = quiet, may_kill
        try:
            with suppress(Killed):
                yield
        finally:
            self.quiet, self.may_kill = before

    def act(self, count):
        for action in self.random.choices(list(self.actions), list(self.actions.values()), k=count):
            with self.mode(quiet=True):
                action()

    def write(self):
        if self.writer.alive:
            self.writer.call()

    def rotate(self):
        if self.writer.alive:
            self.writer.rotate()
            if self.random.random() < 0.7:
                self.seal_own()

    def end(self):
        if self.writer.alive:
            self.random.choice([self.writer.exit, self.writer.die])()

    def seal_own(self):
        if self.writer.finished:
            with self.mode(quiet=False, may_kill=True), suppress(FileNotFoundError):
                seal_segment(self.writer.finished.pop())

    def seal(self):
        with self.mode(quiet=False, may_kill=True):
            assert seal_folder(self.source).problems == []

    def read(self):
        written = self.writer.calls
        with self.mode(quiet=self.random.random() < 0.5):
            self.follower.look()
            logs = colltrace.load(self.source).log(0), self.follower.windows().log(0)
        for log in logs:
            assert log.complete
            assert len(log) >= written

    def rsync(self, *, disturbed):
        """As `rsync -a` copies: the list comes first, and nothing is deleted."""
        for path in sorted(filter(Path.is_file, self.source.rglob("*"))):
            self.act(self.random.randint(0, 2) * disturbed)
            target = self.copy / path.relative_to(self.source)
            target.parent.mkdir(parents=True, exist_ok=True)
            with suppress(FileNotFoundError):
                target.write_bytes(path.read_bytes())

    def seal_copy(self):
        before = calls_in(self.copy), rows_in(self.copy)
        seal_folder(self.copy)
        assert calls_in(self.copy) >= before[0]
        assert rows_in(self.copy) >= before[1]


def calls_in(folder):
    try:
        return len(colltrace.load(folder).log(0))
    except colltrace.ColltraceError:
        return 0


def rows_in(folder):
    return sum(pq.read_metadata(path).num_rows for path in folder.glob("calls/[!.]*"))


@pytest.mark.parametrize("locks", ["working", "missing", "lying"])
@pytest.mark.parametrize("seed", SEEDS)
def test_no_call_is_lost(tmp_path, monkeypatch, seed, locks):
    monkeypatch.setattr(os, "fsync", lambda _: None)
    world = World(tmp_path, seed, monkeypatch, locks)
    try:
        for _ in range(3):
            world.act(6)
            assert calls_in(world.source) == world.writer.calls
            world.rsync(disturbed=True)
            if world.random.random() < 0.5:
                world.seal_copy()
    finally:
        world.end()
    world.act(3)
    seal_folder(world.source)
    world.rsync(disturbed=False)
    assert calls_in(world.copy) == world.writer.calls
    world.seal_copy()
    for folder in (world.source, world.copy):
        assert calls_in(folder) == rows_in(folder) == world.writer.calls


@pytest.mark.parametrize("step", range(3))
def test_a_slow_sealer_cannot_put_less_in_place_of_the_writers_own(tmp_path, monkeypatch, step):
    """The sealer has read the open journal, and stalls at one of the steps that publish it."""
    break_locks(monkeypatch, "lying")
    writer = Writer(tmp_path, is_local=False)
    writer.call()
    steps = iter(range(99))

    def stalling(function):
        def stall(*args):
            if next(steps) == step:
                writer.call()
                writer.exit()
                seal_segment(writer.paths)
            return function(*args)

        return stall

    for name in ("fsync", "replace"):
        monkeypatch.setattr(os, name, stalling(getattr(os, name)))
    seal_folder(tmp_path)
    log = colltrace.load(tmp_path).log(0)
    assert (len(log), log.end.how, log.problems) == (2, "exit", [])
    assert os.listdir(tmp_path / "journal") == []
