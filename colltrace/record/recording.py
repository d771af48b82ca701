"""One process's recording, from claiming its name to sealing its last segment."""

from __future__ import annotations

import os
import socket
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from colltrace.format.records import Process
from colltrace.record import environment, steps
from colltrace.record.archive import Archive
from colltrace.record.config import Config
from colltrace.record.ending import Ending
from colltrace.record.handling import HandledExceptions
from colltrace.record.identity import Claim
from colltrace.record.journal import Journal
from colltrace.record.sink import slots_of
from colltrace.record.stacks import Stacks
from colltrace.record.watchdog import Watchdog
from colltrace.record.writer import MakeRoom, PythonWriter, SlotWriter

_SYNC_NS = 2_000_000_000


@dataclass(frozen=True)
class RankInfo:
    """What a framework says of the process."""

    framework: str
    capture: str
    job: str
    rank: int
    world_size: int
    versions: dict[str, str] = field(default_factory=dict)


class Recording:
    def __init__(
        self,
        config: Config,
        source: RankInfo,
        make_writer: Callable[[MakeRoom, threading.RLock], SlotWriter] = PythonWriter,
    ) -> None:
        self.source = source
        self.chores: list[Callable[[], None]] = [self._tend]
        self._started_wall_ns, self._started_ns = time.time_ns(), time.monotonic_ns()
        self.before_close: list[Callable[[], None]] = []
        self._limits: tuple[str, ...] = ()
        self._synced_ns = 0
        self._settings, self._libraries = environment.settings(), environment.libraries()
        self._clock = environment.clock_id()
        self._claim = Claim(config, source.job, source.rank)
        steps.number = 0
        self.journal = Journal(config, self._claim.name, self._process, make_writer)
        self.writer = self.journal.writer
        self.stacks = Stacks(self.journal, self.journal.lock)
        self.handled = HandledExceptions(self.journal, self.stacks)
        self._archive = Archive(config, self._claim.name)
        self._watchdog = Watchdog(
            self.journal,
            self.stacks,
            lambda: self.writer.last_call_ns,
            self.journal.cut,
            self.chores,
        )
        self._ending = Ending(self.journal, self.stacks, self._finish)
        steps.sinks.append(self.journal)
        self._watchdog.start()

    def look_at_libraries(self) -> None:
        """A backend loads its libraries as it starts."""
        libraries = environment.libraries()
        if libraries != self._libraries:
            self._libraries = libraries
            self.journal.append(slots_of(self._process()))

    def add_limit(self, limit: str) -> None:
        """Say in the trace, once, what this recording cannot show."""
        if limit not in self._limits:
            self._limits += (limit,)
            self.journal.note(self._process())

    def end(self) -> None:
        """End as this rank, to go on as another."""
        self._ending.exits(None)
        self._claim.release()

    def abandon(self) -> None:
        """Leave the files to the parent. A forked child must take no lock: its holder is gone."""
        self._leave_steps()
        self._watchdog.abandon()
        self._claim.release()

    def _process(self) -> Process:
        source = self.source
        return Process(
            name=self._claim.name,
            framework=source.framework,
            run=self._claim.run,
            job=source.job,
            started_wall_ns=self._started_wall_ns,
            started_ns=self._started_ns,
            rank=source.rank,
            world_size=source.world_size,
            host=socket.gethostname(),
            pid=os.getpid(),
            clock=self._clock,
            capture=source.capture,
            step=steps.number,
            versions=environment.versions() | source.versions,
            libraries=self._libraries,
            settings=self._settings,
            limits=self._limits,
            pid_namespace=environment.pid_namespace(),
        )

    def _tend(self) -> None:
        self._archive.tend(self.journal.paths.number)
        if time.monotonic_ns() - self._synced_ns > _SYNC_NS:
            self.journal.sync()
            self._synced_ns = time.monotonic_ns()

    def _leave_steps(self) -> None:
        steps.sinks[:] = [sink for sink in steps.sinks if sink is not self.journal]

    def _finish(self, seal: bool) -> None:
        for action in self.before_close:
            action()
        self._leave_steps()
        if seal:
            self._watchdog.stop()
        self.journal.close()
        if seal:
            self._archive.finish(self.journal.paths.number + 1)
