"""One process's recording, from reserving its name to sealing its last segment."""

from __future__ import annotations

import os
import socket
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from colltrace.format.journal import Kind
from colltrace.format.records import Process
from colltrace.record import environment, identity, steps
from colltrace.record.archive import Archive
from colltrace.record.claim import ProcessFile, reserve_name
from colltrace.record.config import Config
from colltrace.record.ending import Ending
from colltrace.record.handling import HandledExceptions
from colltrace.record.journal import Journal
from colltrace.record.stacks import Stacks
from colltrace.record.unrecorded import Lookout
from colltrace.record.watchdog import Watchdog
from colltrace.record.writer import MakeRoom, PythonWriter, SlotWriter

_STEP = int(Kind.STEP)
_PUBLISH_NS = 2_000_000_000  # each time costs a network file system or an object store a request


@dataclass(frozen=True)
class RankInfo:
    """What a framework says of the process."""

    framework: str
    capture: str
    job: str
    rank: int
    world_size: int
    versions: dict[str, str] = field(default_factory=dict)
    rendezvous: str = ""  # torch's `init_method`
    capture_reason: str = ""


def new_process(config: Config, job: str, name_rank: int, **fields: Any) -> Process:
    """The Process record of a recording that begins now on this host, under a new name."""
    name, attempt = reserve_name(config, job, name_rank)
    return Process(
        name=name,
        run=f"{job}-{attempt}",
        job=job,
        started_wall_ns=time.time_ns(),
        started_ns=time.monotonic_ns(),
        host=socket.gethostname(),
        scheduler_host=os.environ.get("SLURMD_NODENAME", ""),
        scheduler_job=identity.scheduler_job(),
        clock=environment.clock_id(),
        pid_namespace=environment.pid_namespace(),
        memory_limit=environment.memory_limit(),
        **fields,
    )


class Recording:
    """The journal of one rank, with all that writes to it or looks after it.

    The watchdog runs `tasks` at each tick. `before_close` runs while the journal is still open.
    """

    has_begun = False  # in this process, or in one that it was forked from

    def __init__(
        self,
        config: Config,
        source: RankInfo,
        make_writer: Callable[[MakeRoom, threading.RLock], SlotWriter] = PythonWriter,
    ) -> None:
        Recording.has_begun = True
        self.source = source
        self.tasks: list[Callable[[], None]] = [self._maintain_files]
        self.before_close: list[Callable[[], None]] = []
        self._published_ns = 0
        self._process = _rank_process(config, source)
        self._process_file = ProcessFile(config, self._process.name)
        steps.number = 0
        self.journal = Journal(config, self._process.name, self._current_process, make_writer)
        self.stacks = Stacks(self.journal, self.journal.lock)
        self.handled = HandledExceptions(self.journal, self.stacks)
        self._archive = Archive(config, self._process.name)
        self._watchdog = Watchdog(
            self.journal, self.stacks, lambda: self.writer.last_call_ns, self._fail, self.tasks
        )
        self._ending = Ending(self.journal, self.stacks, self._finish)
        lookout = Lookout(lambda names: self._update_process(unrecorded=names))
        lookout.look()
        self.tasks.append(lookout.look)
        self.before_close.append(lambda: lookout.look(is_last=True))
        steps.listeners.append(self._mark_step)
        self._watchdog.start()

    @property
    def writer(self) -> SlotWriter:
        """The journal's present writer."""
        return self.journal.writer

    def look_at_libraries(self) -> None:
        """Record the libraries that a backend has loaded as it started."""
        self._update_process(libraries=environment.libraries())

    def add_limit(self, limit: str) -> None:
        """Say in the trace, once, what this recording cannot show."""
        if limit not in self._process.limits:
            self._update_process(limits=(*self._process.limits, limit))

    def add_version(self, name: str, version: str) -> None:
        """Record the version of something that the job has loaded meanwhile."""
        self._update_process(versions=self._process.versions | {name: version})

    def note_places(self) -> None:
        """Say that groups may follow of which the process knows only its own place."""
        self._update_process(has_places=True)

    def set_capture(self, capture: str, reason: str) -> None:
        """Record by what means calls are captured from here on, and why."""
        self._update_process(capture=capture, capture_reason=reason)

    def note_value_checks(self) -> None:
        """Record that this rank checks values."""
        self._update_process(checks_values=True)

    @property
    def has_met(self) -> bool:
        """Whether the process knows which initialization it is in."""
        return bool(self._process.meeting)

    def set_meeting(self, meeting: str, job: str) -> None:
        """Record the id of the initialization, and take the job's name that its ranks share."""
        attempt = self._process.run.rpartition("-")[2]
        self._update_process(meeting=meeting, job=job, run=f"{job}-{attempt}")

    def end(self) -> None:
        """End as this rank, to go on as another."""
        self._ending.exits(None)
        self._process_file.release()

    def abandon(self) -> None:
        """Leave the files to the parent. A forked child must take no lock: its holder is gone."""
        self._leave_steps()
        self._watchdog.abandon()
        self._process_file.release()

    def _update_process(self, **changes: Any) -> None:
        """Write a new Process record, if these fields change it."""
        with self.journal.lock:
            process = replace(self._process, **changes)
            if process != self._process:
                self._process = process
                self.journal.note(self._current_process())

    def _current_process(self) -> Process:
        """The Process record as of this step."""
        return replace(self._process, step=steps.number)

    def _maintain_files(self) -> None:
        """Publish the journal when that is due, and look after the finished segments."""
        if time.monotonic_ns() - self._published_ns > _PUBLISH_NS:
            self.journal.publish()
            self._published_ns = time.monotonic_ns()
        self._archive.maintain(self.journal.finished_segments)

    def _fail(self, error: Exception) -> None:
        """Stop recording after an error that ends the watchdog."""
        self.journal.cut(error)
        self.journal.publish()

    def _mark_step(self, number: int) -> None:
        """Write that a step begins."""
        self.journal.writer.mark(_STEP, 0, number)

    def _leave_steps(self) -> None:
        """Have no more steps written to this journal."""
        if self._mark_step in steps.listeners:
            steps.listeners.remove(self._mark_step)

    def _finish(self, seal: bool) -> None:
        """Close the journal, and seal it if there is time."""
        for action in self.before_close:
            action()
        self._leave_steps()
        if seal:
            self._watchdog.stop()
        else:
            self._watchdog.write_signals()
        self.journal.close()
        if seal:
            self.journal.publish()
            self._archive.finish(self.journal.finished_segments + 1)


def _rank_process(config: Config, source: RankInfo) -> Process:
    """The first Process record of a rank."""
    return new_process(
        config,
        source.job,
        source.rank,
        framework=source.framework,
        capture=source.capture,
        capture_reason=source.capture_reason,
        rank=source.rank,
        world_size=source.world_size,
        pid=os.getpid(),
        versions=environment.versions() | source.versions,
        libraries=environment.libraries(),
        settings=environment.settings(),
        **identity.origin_fields(identity.ancestry(os.getpid()), source.rendezvous),
    )
