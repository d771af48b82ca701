"""The tracebacks that torch prints, with a rank before each line, when an exception ends a rank."""

import re
from collections import deque

from colltrace.format.journal import Failure
from colltrace.format.libraries import is_library_file
from colltrace.format.records import Frame
from colltrace.trace.importers.job_logs.reports import FailedCall, Raised, RankReport
from colltrace.trace.importers.vocabulary import split_name

MAX_FRAMES = 64

# The space after the rank is torch's own. A launcher's prefix, on a caught exception, has none.
START = " Traceback (most recent call last):"
_FRAME = re.compile(r'\s+File \\?"(?P<file>.*?)\\?", line (?P<line>\d{1,9}), in (?P<function>\S+)')
_EXCEPTION = re.compile(r" (?:\w+\.)*(?P<name>[A-Za-z_]\w*)(?:: (?P<message>.*)|\s*$)")
_STOPS = ("KeyboardInterrupt", "SignalException", "SystemExit")
_STOPPED_WORKER = re.compile(r"is killed by signal: (Terminated|Interrupt|Hangup)")  # a loader's
_TIMEOUT = re.compile(
    r"Timed out waiting (?P<ms>\d{1,12})ms|collective operation timeout|[Oo]peration timed out"
    r"|wait timeout after|Socket Timeout|Timed out after|in monitoredBarrier|pass monitoredBarrier"
)
_OF_COMMUNICATION = re.compile(
    r"^Dist\w*Error|gloo/|NCCL|nccl[A-Z]\w+Error|timeout caused pair closure|[Cc]ommunicator"
    r"|Detected mismatch between collectives|DDP expects same model|across (all )?(ranks|processes)"
    r"|NVLink|peer GPU memory"  # a GPU that fails takes those with it that read its memory
)
_C10D = "torch/distributed/distributed_c10d.py"
_RECORDER = "/colltrace/record/"  # its frames lie on the stacks of a job that was also recorded


def frame_of(file: str, line: int, function: str) -> Frame:
    """A frame of a stack that a log prints."""
    return Frame(file, line, function, library=_RECORDER in file or is_library_file(file))


class TracebackReader:
    """Reads one traceback of a rank, line by line, into its report."""

    def __init__(self, report: RankReport) -> None:
        self._report = report
        self._frames: deque[Frame] = deque(maxlen=MAX_FRAMES)  # innermost first

    def read(self, text: str) -> bool:
        """Take the rank's next line, and say whether that ended the traceback."""
        if frame := _FRAME.match(text):
            self._frames.appendleft(frame_of(frame["file"], int(frame["line"]), frame["function"]))
            return False
        exception = _EXCEPTION.match(text)
        if exception is None:
            return False
        raised = Raised(exception["name"], exception["message"] or "", tuple(self._frames))
        add_exception(self._report, raised)
        return True


def add_exception(report: RankReport, raised: Raised) -> None:
    """Note a rank's exception. All that follows a failed call or a stop is a consequence."""
    if raised.name in _STOPS or _STOPPED_WORKER.search(raised.message):
        report.was_told_to_stop = True
    if report.was_told_to_stop or report.calls:
        return
    if _is_of_communication(raised):
        report.calls.append(_failed_call(raised))
    else:
        report.raised = raised


def _is_of_communication(raised: Raised) -> bool:
    """Whether other ranks may have caused an exception, as they may any inside a call."""
    if _OF_COMMUNICATION.search(f"{raised.name}: {raised.message}"):
        return True
    return any(frame.file.endswith(_C10D) for frame in raised.frames)


def _failed_call(raised: Raised) -> FailedCall:
    """The call that an exception came out of."""
    call = FailedCall(Failure.BROKEN, f"{raised.name}: {raised.message}", frames=raised.frames)
    if timeout := _TIMEOUT.search(raised.message):
        call.failure, call.waited_ms = Failure.TIMEOUT, int(timeout["ms"] or 0)
    for frame in raised.frames:
        if frame.file.endswith(_C10D):  # the outermost is the one that the program called
            call.op = split_name(frame.function).op
    return call
