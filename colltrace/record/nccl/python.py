"""The plugin in a Python process. It is loaded at the start, and idle until NCCL loads it too."""

from __future__ import annotations

import atexit
import ctypes
import os
import threading
from collections.abc import Callable

from colltrace.record import imports, nccl
from colltrace.record.config import Config, read_config
from colltrace.record.native.python import NativeRecording, PythonFrames
from colltrace.record.recording import Recording


class Plugin:
    """The loaded plugin. Its calls go to torch's journal if that began first, else to its own."""

    loaded: Plugin | None = None

    def __init__(self, config: Config, path: str) -> None:
        self._config = config
        self.library = ctypes.PyDLL(path)  # its functions never block, so they keep the GIL
        self.library.colltrace_nccl_relay.restype = ctypes.c_bool
        self._frames: PythonFrames | None = None
        self._flush: Callable[[], None] | None
        self._begin_afresh()
        os.register_at_fork(after_in_child=self._begin_afresh)
        self._listener = self._listen  # the library keeps no reference of its own
        self.library.colltrace_nccl_listen(ctypes.py_object(self._listener))
        atexit.register(self.library.colltrace_nccl_listen, None)

    def relay_to(self, flush: Callable[[], None]) -> bool:
        """Have `flush` take the calls for torch's journal. False if they go to the plugin's own."""
        if not self.library.colltrace_nccl_relay():
            return False
        self._flush = flush
        if self._turn.acquire(blocking=False):
            self._frames = self._attach()
        return True

    def _begin_afresh(self) -> None:
        """Serve no recording. A forked child must not write into its parent's."""
        self._flush = None
        self._turn = threading.Lock()  # taken for good by the first to attach Python

    def _listen(self) -> None:
        """What the plugin calls: after each call that it relays, or as its own journal begins."""
        if self._flush:
            self._flush()
        elif self._turn.acquire(blocking=False):
            imports.attempt(self._look_after_journal)

    def _look_after_journal(self) -> None:
        """Begin to add Python's part to the plugin's own journal."""
        Recording.has_begun = True
        self._frames = self._attach()
        NativeRecording(self._config, self._frames)

    def _attach(self) -> PythonFrames:
        """Have calls from Python recorded with their lines."""
        return PythonFrames(ctypes.CDLL(self.library._name), "NCCL")


def install() -> None:
    """Have NCCL load the plugin in this process and its children, if that is asked for."""
    config = read_config()
    if config and nccl.is_asked_for():
        variables = nccl.plugin_variables()
        Plugin.loaded = Plugin(config, variables[nccl.NCCL_VARIABLE])
        os.environ.update(variables)
