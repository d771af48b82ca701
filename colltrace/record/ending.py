"""The End record of a recording."""

import os
from collections.abc import Callable
from time import monotonic_ns
from typing import Any

from colltrace.format.records import End
from colltrace.record import exit_hooks, signals
from colltrace.record.guard import with_headroom
from colltrace.record.sink import Sink
from colltrace.record.stacks import Places, Stacks, places_of
from colltrace.record.warning import message_of


class Ending:
    """Writes one End record. `finish` is called last, and told whether there is time to seal."""

    def __init__(self, sink: Sink, stacks: Stacks, finish: Callable[[bool], None]) -> None:
        self._sink, self._stacks, self._finish = sink, stacks, finish
        self._pid = os.getpid()
        self._written = False
        exit_hooks.install()
        exit_hooks.watch_main_thread()
        signals.listen()
        exit_hooks.listeners.append(self)

    def raised(self, error: BaseException) -> None:
        """Record the exception that ends the process."""
        places = places_of(error.__traceback__)
        if isinstance(error, KeyboardInterrupt):
            self._write(places, how="signal", name="SIGINT")
            return
        self._write(places, how="exception", name=type(error).__name__, message=message_of(error))

    def exits(self, code: int | None, places: Places = (), *, seal: bool = True) -> None:
        """Record an exit, as a stop from outside if a signal asked for it, and finish."""
        if self._pid != os.getpid():
            return
        exit_hooks.listeners.remove(self)
        if stop := signals.stop_signal():
            self._write(places, how="signal", name=stop, code=code)
        else:
            self._write(places, how="exit", code=code)
        with_headroom(self._finish, seal)

    def _write(self, places: Places, **fields: Any) -> None:
        """Write the End record, unless there is one or this is a forked child."""
        if self._written or self._pid != os.getpid():
            return
        self._written = True
        stack = with_headroom(self._stacks.of_places, places)
        self._sink.note(End(monotonic_ns(), stack=stack, **fields))
