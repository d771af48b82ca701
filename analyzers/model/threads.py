"""Where a rank's threads were last seen, by the recorder's samples of their stacks."""

from dataclasses import dataclass, replace

from colltrace.analyzers.model.open_calls import last_position
from colltrace.format.columns import location, user_frames
from colltrace.format.records import Frame, Sample, Signature
from colltrace.trace.log import ABSENT, Call, RankLog
from colltrace.trace.symbols import resolve_sample

MAIN = ""


@dataclass(frozen=True)
class Thread:
    """A thread that had not ended when the log did."""

    communicates: bool = False  # it has made a call
    stack: tuple[Frame, ...] = ()  # where it was seen since then, if it was
    moved_ns: int = 0  # when it last went from one of the user's lines to another
    inside: Call | None = None  # an open call that does not say whom it waits for

    @property
    def may_call(self) -> bool:
        """Whether it has made calls, or runs the user's code and so might."""
        return self.communicates or not all(frame.library for frame in self.stack)

    @property
    def awaits_threads(self) -> bool:
        """Whether it waits for another thread to end, as far as is known."""
        if self.stack and self.stack[0].module:
            return True  # native code has many ways to, such as OpenMP's barriers
        functions = {frame.function for frame in self.stack if frame.library}
        return not self.stack or not functions.isdisjoint({"join", "result"})

    @property
    def is_parked(self) -> bool:
        """Whether it waits on a queue or an event that only a thread of its process can serve."""
        places = [(frame.file.rpartition("/")[2], frame.function) for frame in self.stack]
        return places[:1] == [("threading.py", "wait")]


def find_threads(log: RankLog) -> dict[str, Thread]:
    """A rank's threads by name. The main thread is always among them."""
    threads = {MAIN: Thread()}
    called_ns = {}
    samples = log.notes_of(Sample)
    for name in {signature.thread for signature in log.signatures}:
        threads[name] = Thread(communicates=True)
        if samples:
            own = log.per_call([signature.thread == name for signature in log.signatures])
            called_ns[name] = log.calls.issued_ns[own].max(initial=0)
    for sample in samples:
        if sample.time_ns < called_ns.get(sample.thread, 0):
            continue
        name, stack = sample.thread, resolve_sample(log.frames(sample.stack))
        before = threads.get(name, Thread())
        moved_ns = before.moved_ns
        if before.stack and _lines(before.stack) != _lines(stack):
            moved_ns = sample.time_ns
        threads[name] = Thread(before.communicates, stack, moved_ns)
        if not stack and name != MAIN:
            del threads[name]
    for call in _opaque_open_calls(log):
        if call.signature.thread in threads:
            threads[call.signature.thread] = replace(threads[call.signature.thread], inside=call)
    return threads


def _lines(stack: tuple[Frame, ...]) -> list[tuple[str, str]]:
    """The user's lines in a stack. A line of native code has many addresses."""
    return [(frame.file, location(frame)) for frame in user_frames(stack)]


def _opaque_open_calls(log: RankLog) -> list[Call]:
    """The calls that threads are in, and that analysis cannot match with any peer's."""
    names = {signature.thread for signature in log.signatures if _is_opaque(signature)}
    positions = {last_position(log, name) for name in names} - {ABSENT}
    calls = [log.call(position) for position in positions if log.done_ns[position] == ABSENT]
    return [call for call in calls if _is_opaque(call.signature) and call.failure is None]


def _is_opaque(signature: Signature) -> bool:
    """Whether a call may wait for other ranks without saying for which."""
    return signature.op == "other" or signature.api == "MPI_Comm_free"


def stack_between(log: RankLog, thread: str, since_ns: int, until_ns: int) -> tuple[Frame, ...]:
    """Where a thread was last seen in a span of time."""
    for sample in reversed(log.notes_of(Sample)):
        if sample.thread == thread and since_ns <= sample.time_ns <= until_ns:
            return resolve_sample(log.frames(sample.stack))
    return ()
