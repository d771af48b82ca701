"""The messages of torch's watchdogs, of torchrun and of NCCL, as reports on ranks."""

import re
import signal
from collections.abc import Callable

from colltrace.format.journal import Failure
from colltrace.format.ranks import MAX_RANKS
from colltrace.format.records import Reaped
from colltrace.trace.importers.job_logs import tracebacks
from colltrace.trace.importers.job_logs.lines import Line
from colltrace.trace.importers.job_logs.reports import (
    DEFAULT_GROUP,
    Counts,
    FailedCall,
    LogFile,
    Raised,
    RankReport,
)
from colltrace.trace.importers.vocabulary import split_name

_MAX_CALLS = 16  # failed ones, for each rank: one for each of its groups
_NO_NUMBER = 1 << 62  # some versions print -1 as an unsigned number
_SIGNALS = {-number: number.name for number in signal.Signals}
_STOP_SIGNALS = ("SIGTERM", "SIGINT", "SIGHUP")

# In both, the rank is that within the group.
_GROUP = re.compile(r"PG GUID (?P<group>\w+)(\([^()]*\))? Rank (?P<place>\d{1,7})\]")
_GROUP_SINCE_2_16 = re.compile(r"\[TC\]\[rank=(?P<place>\d{1,7})\]\[name=(?P<group>\w+)\]")

_WORK_TIMEOUT = re.compile(
    r"Watchdog caught collective operation timeout: WorkNCCL\(SeqNum=(?P<number>\d{1,18}), "
    r"OpType=(?P<op>\w+)(, NumelIn=(?P<elements>\d{1,18}))?.*? ran for (?P<ms>\d{1,12}) milli"
)
_TIMEOUT_SINCE_2_16 = re.compile(r"\] Operation timed out after (?P<ms>\d{1,12}) ms")
_DEVICE_ERROR = re.compile(
    r"watchdog thread terminated with exception: (?P<name>(CUDA|HIP) error): (?P<message>.*)"
)
_GAVE_UP = re.compile(r"watchdog got stuck for \d+ seconds|Aborting process on rank \d+ due to .*")
_COUNTS = re.compile(
    r"(by watchdog at work( sequence id)?: (?P<number>\d{1,18}).*?)?"
    r"[Ll]ast enqueued (NCCL )?work: (?P<enqueued>-?\d{1,20}),"
    r".*?last completed (NCCL )?work: (?P<completed>-?\d{1,20})"
)
_STACK_START = re.compile(r"Stack trace of the failed collective:")
_STACK_FRAME = re.compile(r"#(?P<depth>\d{1,4}) (?P<function>\S+) from (?P<file>.+):(\d{1,9})\s*$")
_UNRANKED_ERROR = re.compile(
    r"Received data size doesn't match expected size|op\.preamble\.length <= op\.nbytes"
    r"|Timed out waiting \d+ms for \w+ operation|Connection (closed|reset) by peer"
)
# As Python prints it. Before init_process_group, torch puts no rank before it.
_UNRANKED_EXCEPTION = re.compile(r"(?<![\w.])(?:\w+\.){0,9}(?P<error>[A-Z]\w*Error: \S.*)")

_NCCL_MEMBER = re.compile(
    r"(?<![\w.-])(?P<host>[\w.-]+):(?P<pid>\d{1,9}):\d+ \[\d+\] NCCL INFO .*?"
    r"\brank (?P<place>\d{1,7}) n[Rr]anks (?P<size>\d{1,7})"
)
_GLOO_SIZE = re.compile(r"\[Gloo\] Rank \d+ is connected to (?P<peers>\d{1,7}) peer ranks\. Exp")
_TORCH_SIZE = re.compile(r"ProcessGroupNCCL initialization options: size: (?P<size>\d{1,7})")

_TABLE_HOST = re.compile(r"\bhost +: (?P<host>[\w.-]+)")
_TABLE_RANK = re.compile(r"\brank +: (?P<rank>\d{1,7}) \(local_rank: ")
_TABLE_EXIT = re.compile(r"\bexitcode +: (?P<code>-?\d{1,9}) \(pid: (?P<pid>\d{1,9})\)")
_CLOSING = re.compile(r"Sending process (?P<pid>\d{1,9}) closing signal")
_RESTART = re.compile(r"will restart worker group")
_DEDUPLICATED = re.compile(r"\[repeated \d+x across cluster\]")

_Handler = Callable[[re.Match[str], Line], None]


class LogParser:
    """Reads one file's lines, in order, into a LogFile."""

    def __init__(self, file: LogFile) -> None:
        self.file = file
        self._tracebacks: dict[int, tracebacks.TracebackReader] = {}  # those that are unfinished
        self._stack_of: FailedCall | None = None  # the call whose frames are being printed
        self._table_host = ""
        self._table_ranks: list[tuple[int, str]] = []  # with their hosts; their status is to come
        self._closed_pids: set[int] = set()
        self._handlers: list[tuple[re.Pattern[str], _Handler]] = [
            (_WORK_TIMEOUT, self._timeout),
            (_TIMEOUT_SINCE_2_16, self._timeout),
            (_DEVICE_ERROR, self._device_error),
            (_GAVE_UP, self._gave_up),
            (_STACK_START, self._stack_start),
            (_STACK_FRAME, self._stack_frame),
            (_NCCL_MEMBER, self._nccl_member),
            (_GLOO_SIZE, self._gloo_size),
            (_TORCH_SIZE, self._torch_size),
            (_TABLE_HOST, self._host_in_table),
            (_TABLE_RANK, self._rank_in_table),
            (_TABLE_EXIT, self._exit_in_table),
            (_CLOSING, self._closing),
            (_RESTART, self._restart),
            (_COUNTS, self._counts),
            (_UNRANKED_ERROR, self._unranked_error),
            (_UNRANKED_EXCEPTION, self._unranked_exception),
        ]

    def read(self, line: Line) -> None:
        """Take the next line."""
        if _DEDUPLICATED.search(line.text):
            self.file.is_deduplicated = True
        if line.rank is not None and self._is_in_traceback(line.rank, line.text):
            return
        for pattern, handle in self._handlers:
            if match := pattern.search(line.text):
                handle(match, line)
                return

    def _is_in_traceback(self, rank: int, text: str) -> bool:
        """Hand a line to its rank's traceback, if it is part of one."""
        if text.startswith(tracebacks.START):
            self._tracebacks[rank] = tracebacks.TracebackReader(self.file.rank(rank))
            return True
        if rank not in self._tracebacks or not text.startswith(" "):
            return False
        if self._tracebacks[rank].read(text):
            del self._tracebacks[rank]
        return True

    def _speaker(self, line: Line) -> tuple[RankReport | None, str | None]:
        """The rank and the group that a watchdog's line is of, as far as it says."""
        named = _GROUP.search(line.text) or _GROUP_SINCE_2_16.search(line.text)
        rank = line.rank
        if named and named["group"] == DEFAULT_GROUP:
            rank = int(named["place"])
        if rank is None or rank >= MAX_RANKS:
            return None, None
        report = self.file.rank(rank)
        if named is None:
            return report, None
        group, place = named["group"], int(named["place"])
        report.places[group] = place
        return report, group

    def _timeout(self, match: re.Match[str], line: Line) -> None:
        """A watchdog's timeout, which torch prints several times."""
        report, group = self._speaker(line)
        if report is None:
            self._unranked_error(match, line)
            return
        message = match[0].removeprefix("] ")
        call = FailedCall(Failure.TIMEOUT, message, group=group, on_device=True)
        call.waited_ms = int(match["ms"])
        if match.re is _WORK_TIMEOUT:
            call.op, call.number = split_name(match["op"].lower()).op, int(match["number"])
            if match["elements"]:
                call.elements = int(match["elements"])
        self._add_call(report, call)

    def _device_error(self, match: re.Match[str], line: Line) -> None:
        """An error of the device's that the watchdog met before the program did."""
        report, _ = self._speaker(line)
        if report is not None and report.raised is None:
            tracebacks.add_exception(report, Raised(match["name"], match["message"], ()))

    def _gave_up(self, match: re.Match[str], line: Line) -> None:
        """torch ends a rank. That counts as a failed call, unless the rank has said why."""
        report, _ = self._speaker(line)
        if report is not None and not report.has_failed:
            report.calls.append(FailedCall(Failure.BROKEN, match[0], on_device=True))

    def _add_call(self, report: RankReport, call: FailedCall) -> None:
        """Note a failed call, unless it is the same one again or its group has failed before."""
        for earlier in report.calls:
            is_known = earlier.group == call.group
            if call.group is None:
                is_known = earlier.message == call.message
            if is_known:
                return
        if len(report.calls) < _MAX_CALLS:
            report.calls.append(call)

    def _counts(self, match: re.Match[str], line: Line) -> None:
        """How far a rank had come in a group. Before torch 2.14 only this names a call's group."""
        report, group = self._speaker(line)
        if report is None or group is None:
            return
        report.counts[group] = Counts(_count(match["enqueued"]), _count(match["completed"]))
        if match["number"] is None:
            return
        number = int(match["number"])
        # A group fails once, so another call of it is from another attempt.
        if any(call.group == group and call.number != number for call in report.calls):
            self.file.has_restarts = True
        for call in report.calls:
            if call.number == number and call.group in (None, group):
                call.group = group
                return
        message = "NCCL's watchdog found an error"
        failed = FailedCall(Failure.BROKEN, message, group=group, number=number, on_device=True)
        self._add_call(report, failed)

    def _stack_start(self, _: re.Match[str], line: Line) -> None:
        """The head of a failed call's stack. It names no call, so only one may be without."""
        self._stack_of = None
        if line.rank is None:
            return
        lacking = [call for call in self.file.rank(line.rank).calls if not call.frames]
        if len(lacking) == 1:
            self._stack_of = lacking[0]

    def _stack_frame(self, match: re.Match[str], _: Line) -> None:
        """A frame of that stack. It names no rank, so one that is out of turn ends the stack."""
        call = self._stack_of
        if call is None:
            return
        if int(match["depth"]) != len(call.frames) or len(call.frames) == tracebacks.MAX_FRAMES:
            self._stack_of = None
            return
        call.frames += (tracebacks.frame_of(match["file"], int(match[4]), match["function"]),)

    def _unranked_error(self, match: re.Match[str], line: Line) -> None:
        """An error of gloo's or a watchdog's that cannot be put down to a rank."""
        if match.re is _UNRANKED_ERROR and "gloo" not in line.text:
            return
        if not self.file.unranked_error:
            self.file.unranked_error = line.text[match.start() :].strip()

    def _unranked_exception(self, match: re.Match[str], line: Line) -> None:
        """An exception that may be a rank's, if none has been found dead yet."""
        if line.rank is None and not (self._closed_pids or self.file.ranks):
            self.file.unranked_exception = match["error"].strip()

    def _nccl_member(self, match: re.Match[str], _: Line) -> None:
        """NCCL's line on a new communicator, with NCCL_DEBUG=INFO."""
        size = int(match["size"])
        self._note_size(size)
        members = self.file.members.setdefault(size, {})
        members.setdefault(int(match["place"]), (match["host"], int(match["pid"])))

    def _gloo_size(self, match: re.Match[str], _: Line) -> None:
        """gloo's line on a new group."""
        self._note_size(int(match["peers"]) + 1)

    def _torch_size(self, match: re.Match[str], _: Line) -> None:
        """torch's line on a new NCCL group, with TORCH_CPP_LOG_LEVEL=INFO."""
        self._note_size(int(match["size"]))

    def _note_size(self, size: int) -> None:
        """Note that the job has a group of this size."""
        if size <= MAX_RANKS:
            self.file.world_size = max(self.file.world_size, size)

    def _host_in_table(self, match: re.Match[str], _: Line) -> None:
        """The host of an entry in torchrun's table of failures."""
        self._table_host = match["host"]

    def _rank_in_table(self, match: re.Match[str], _: Line) -> None:
        """The global rank of that entry."""
        self._table_ranks.append((int(match["rank"]), self._table_host))

    def _exit_in_table(self, match: re.Match[str], _: Line) -> None:
        """The status of that entry. Where two hosts' tables run into each other, it is nobody's."""
        waiting, self._table_ranks = self._table_ranks, []
        if len(waiting) != 1 or waiting[0][0] >= MAX_RANKS:
            return
        [(rank, host)] = waiting
        report, code = self.file.rank(rank), int(match["code"])
        report.host, report.pid = host, int(match["pid"])
        name = _SIGNALS.get(code, "")
        stopped = report.pid in self._closed_pids or name in _STOP_SIGNALS
        report.reaped = Reaped(0, name, None if name else code, by_launcher=stopped)

    def _closing(self, match: re.Match[str], _: Line) -> None:
        """torchrun stops a rank that was still alive."""
        self._closed_pids.add(int(match["pid"]))

    def _restart(self, _match: re.Match[str], _line: Line) -> None:
        """torchrun starts the ranks again."""
        self.file.has_restarts = True


def _count(printed: str) -> int:
    """A watchdog's number of a call, with 0 for none."""
    number = int(printed)
    return number if 0 <= number < _NO_NUMBER else 0
