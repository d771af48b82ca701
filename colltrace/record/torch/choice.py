"""Choosing between the native path and the Python one, and getting a build that is missing."""

import os
import shlex
import sys
from pathlib import Path
from time import sleep
from typing import Any, NamedTuple

from colltrace.record.config import is_on
from colltrace.record.guard import ignoring, is_the_jobs
from colltrace.record.threads import HiddenThread
from colltrace.record.torch import attempts, build, native, takeover
from colltrace.record.torch.device.runtime import Runtime
from colltrace.record.torch.kernels import PythonKernels
from colltrace.record.torch.session import Kernels, Session, attempt, live
from colltrace.record.unseen import run_unseen
from colltrace.record.warning import say

_BUILDING = "the native build is yet to be made, which a job has done in the background"
_CURE = "run `colltrace build-native` where it can, as when the image is made"
# A thousand ranks may be asking one file server, so they ask ever less often.
_FIRST_PAUSE_S, _PAUSE_GROWTH, _MAX_PAUSE_S = 1.0, 1.1, 60.0
_OFFER_S = 0.2  # between tries to find the job between two calls


class Choice(NamedTuple):
    """A path, and why it is taken."""

    reason: str
    module: Any = None  # the native build; None for the Python path
    missing: Path | None = None  # the build to take up if it appears
    is_trouble: bool = False  # the user has not asked for this path, and will stay on it

    @property
    def capture(self) -> str:
        """The path's name in a trace."""
        return "native" if self.module else "python"

    def kernels(self, runtime: Runtime | None) -> Kernels:
        """The kernels for a new session."""
        if self.module:
            return native.kernels_of(self.module, runtime)
        return PythonKernels(runtime)


def choose_path() -> Choice:
    """The path to take at this moment. It starts nothing, and waits for nothing."""
    if native.registered:
        return Choice("a build matches this torch", native.registered[0])
    if sys.platform != "linux":
        return Choice("the native path is for Linux")
    if not is_on("COLLTRACE_NATIVE", default=True):
        return Choice("COLLTRACE_NATIVE is off")
    try:
        return _choose_by_build(build.library_path())
    except OSError as error:
        if is_the_jobs(error):
            raise
        return Choice(f"the cache cannot be used: {error}; set COLLTRACE_CACHE", is_trouble=True)


def _choose_by_build(library: Path) -> Choice:
    """The path that follows from the state of the build."""
    if os.access(library, os.F_OK):
        try:
            return Choice("a build matches this torch", native.load(library))
        except ImportError as error:
            reason = f"the native build does not load: {error}; delete {library} to have a new one"
            return Choice(reason, is_trouble=True)
    if not is_on("COLLTRACE_BUILD", default=True):
        return Choice("there is no native build, and COLLTRACE_BUILD is off", missing=library)
    if obstacle := build.obstacle():
        return Choice(f"{obstacle}; {_CURE}", missing=library, is_trouble=True)
    if failure := attempts.failure(library):
        reason = f"{failure}; `colltrace build-native` tries again"
        return Choice(reason, missing=library, is_trouble=True)
    return Choice(_BUILDING, missing=library)


class PathKeeper:
    """Says why a session is on its path, has a missing build made, and moves the session to it."""

    has_spoken = False  # in this process

    def __init__(self, session: Session, choice: Choice, runtime: Runtime | None) -> None:
        self._session, self._choice, self._runtime = session, choice, runtime
        self._has_started_builder = False

    def start(self) -> None:
        """Explain the path, and look after a build that is missing."""
        self._explain()
        if self._choice.missing:
            # Not on the watchdog's thread: a home folder that hangs must not stop the heartbeat.
            HiddenThread(lambda: attempt(self._await_build))

    def _explain(self) -> None:
        """Tell the user of a path that they would not choose. One rank speaks for the job."""
        is_first_rank = self._session.recording.source.rank == 0
        if self._choice.is_trouble and is_first_rank and not PathKeeper.has_spoken:
            PathKeeper.has_spoken = True
            say(f"recording on the slower Python path, since {self._choice.reason}")

    def _await_build(self) -> None:
        """The thread: wait for the build, and offer it until the job has taken it up."""
        session, pause_s = self._session, _FIRST_PAUSE_S
        while self._choice.missing:
            sleep(pause_s)
            if live.session is not session:
                return
            pause_s = min(pause_s * _PAUSE_GROWTH, _MAX_PAUSE_S)
            self._choose_again()
        while self._choice.module and live.session is session and not native.registered:
            takeover.offer(session, self._choice.module, self._runtime)
            sleep(_OFFER_S)

    def _choose_again(self) -> None:
        """Look at the build's state, and act on it."""
        self._choice = choice = choose_path()
        if choice.module:
            return
        self._session.recording.set_capture(choice.capture, choice.reason)
        self._explain()
        if choice.missing and choice.reason == _BUILDING and not self._has_started_builder:
            with ignoring(OSError):  # as on a full disk; the next look tries again
                self._start_builder(choice.missing)

    def _start_builder(self, library: Path) -> None:
        """Start the builder, unless another process has."""
        attempt = attempts.begin(library)
        if attempt is None:
            return
        self._has_started_builder = True
        program = [sys.executable, "-m", "colltrace.record.torch.builder", str(attempt)]
        # Not in the job's own folder, which may hold modules that shadow others.
        run_unseen(
            f"exec </dev/null >/dev/null 2>&1; cd {shlex.quote(str(library.parent))} || exit; "
            f"unset COLLTRACE_DIR; OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 {shlex.join(program)} &"
        )
