"""Moving what NCCL's plugin records into torch's journal, so that a rank has one trace.

The plugin writes the slots of a journal into memory. They are taken after each call that Python
made, and at each of the watchdog's ticks, and written again under torch's indices and seqs.
"""

from __future__ import annotations

import ctypes
import json
from collections import deque
from dataclasses import replace

from colltrace.format.journal import SLOT, SLOT_SIZE, TEXT_SIZE, Kind, event
from colltrace.format.lines import from_line
from colltrace.format.records import Group, Handling, Signature, Stack
from colltrace.record.nccl.python import Plugin
from colltrace.record.recording import Recording
from colltrace.record.sink import Definition
from colltrace.record.torch.graphs import captures
from colltrace.record.torch.groups import counter_of
from colltrace.record.torch.session import attempt, attempt_shallow

_FIRST_REF = 1 << 30  # added to the plugin's refs; torch's own stay below
_SLOTS_AT_ONCE = 1 << 10
_MAX_DEFINITIONS = 1 << 13
_MAX_TASKS = 1 << 15  # as in nccl/src/tasks.h: the plugin says no more of an older call
_CALL, _TEXT = int(Kind.CALL), int(Kind.TEXT)
_Definitions = dict[tuple[type, int], Definition]


class PluginCalls:
    """The way from the plugin to the present recording of torch."""

    present: PluginCalls | None = None

    def __init__(self, library: ctypes.PyDLL, recording: Recording) -> None:
        self._library, self._recording = library, recording
        self._buffer = ctypes.create_string_buffer(_SLOTS_AT_ONCE * SLOT_SIZE)
        self._slots: deque[bytes] = deque()  # taken, and not yet written
        self._text = b""  # the start of a line
        self._definitions: _Definitions = {}
        self._older: _Definitions = {}  # slots that are under way may still use these
        self._groups: list[Group] = []
        self._facts: list[dict[str, str]] = []  # for the Process record
        self._indices: dict[int, int] = {}  # torch's, by the plugin's
        self._issued_ns = 0
        self._is_moving = False

    def serve(self, recording: Recording) -> None:
        """Write into this recording from now on. A process may go on as another rank."""
        self._recording, self._indices = recording, {}
        recording.note_places()
        for facts in self._facts:
            self._note_facts(facts)
        recording.tasks.append(self._tick)
        recording.before_close.append(lambda: attempt(self._tick))

    def flush(self) -> None:
        """Write what the plugin holds. For the job's threads."""
        attempt_shallow(self._move)
        if capture := captures.current():
            attempt(self._add_to_graph, capture)

    def _add_to_graph(self, capture: captures.Capture) -> None:
        """Keep the call that this thread is capturing, if there is one, for the graph's replays."""
        if ref := self._library.colltrace_nccl_take_captured():
            captures.add_unwatched(capture, *self._signature_and_group(_moved(ref)))

    def _tick(self) -> None:
        """Have the plugin report stalls, write what it holds, and keep the groups defined."""
        with self._recording.journal.lock:
            is_crowded = len(self._definitions) > _MAX_DEFINITIONS
            if is_crowded:
                self._older, self._definitions, self._groups = self._definitions, {}, []
            self._library.colltrace_nccl_tick(is_crowded)
            self._move()
            for group in self._groups:
                self._recording.journal.define(group)

    def _move(self) -> None:
        """Write the plugin's slots in their order."""
        with self._recording.journal.lock:
            if self._is_moving:  # a signal handler or a finalizer has made a call
                return
            self._is_moving = True
            try:
                while self._slots or self._take():
                    self._write(self._slots[0])
                    self._slots.popleft()
            finally:
                self._is_moving = False

    def _take(self) -> bool:
        """Fetch some of the slots that wait, and say whether there were any."""
        count = self._library.colltrace_nccl_take(self._buffer, _SLOTS_AT_ONCE)
        if count < 0:  # a trace that lacked its calls from here on would blame this rank
            self._recording.journal.cut(RuntimeError("NCCL's plugin has stopped recording"))
        taken = ctypes.string_at(self._buffer, max(count, 0) * SLOT_SIZE)
        self._slots += [taken[at : at + SLOT_SIZE] for at in range(0, len(taken), SLOT_SIZE)]
        return bool(self._slots)

    def _write(self, slot: bytes) -> None:
        """Write one slot."""
        time_ns, call, _, ref, detail, kind, _ = SLOT.unpack(slot)
        if kind == _CALL:
            self._issue(call, ref + _FIRST_REF)
        elif kind == _TEXT:
            *lines, rest = (self._text + slot[:TEXT_SIZE]).split(b"\n")
            for line in filter(None, lines):
                self._take_line(line)
            self._text = rest
        elif call in self._indices:
            # The call itself bears the time at which it came here.
            time_ns = max(time_ns, self._issued_ns)
            self._recording.journal.append(event(kind, time_ns, self._indices[call], 0, 0, detail))

    def _issue(self, call: int, ref: int) -> None:
        """Write a call, after all that it refers to."""
        signature, group = self._signature_and_group(ref)
        journal = self._recording.journal
        journal.define(group)
        self._define_stack(signature.stack)
        journal.define(signature)
        counter = counter_of(group, signature.op, signature.peer)
        self._indices[call] = journal.writer.issue(ref, counter)
        self._indices.pop(call - _MAX_TASKS, None)
        self._issued_ns = journal.writer.last_call_ns

    def _take_line(self, line: bytes) -> None:
        """Keep a definition under a ref that torch does not use, or write a note."""
        record = from_line(line)
        if isinstance(record, Signature):
            record = replace(record, group=_moved(record.group), stack=_moved(record.stack))
        if isinstance(record, Definition):
            record = replace(record, ref=_moved(record.ref))
            self._definitions[type(record), record.ref] = record
        if isinstance(record, Group):
            self._groups.append(record)
            self._recording.journal.define(record)
        elif isinstance(record, Handling):
            self._define_stack(_moved(record.stack))
            self._recording.journal.note(replace(record, stack=_moved(record.stack)))
        elif record is None:
            self._facts.append(json.loads(line))
            self._note_facts(self._facts[-1])

    def _note_facts(self, facts: dict[str, str]) -> None:
        """Put what the plugin says of itself into the Process record."""
        if "version" in facts:
            self._recording.add_version("nccl_plugin", facts["version"])
        if "limit" in facts:
            self._recording.add_limit(facts["limit"])

    def _define_stack(self, ref: int) -> None:
        """Have the journal define one of the plugin's stacks, unless that is unknown."""
        if stack := self._find(Stack, ref):
            self._recording.journal.define(stack)

    def _signature_and_group(self, ref: int) -> tuple[Signature, Group]:
        """A signature that the plugin has defined, and its group."""
        signature = self._find(Signature, ref)
        assert isinstance(signature, Signature)
        group = self._find(Group, signature.group)
        assert isinstance(group, Group)
        return signature, group

    def _find(self, cls: type, ref: int) -> Definition | None:
        """One of the plugin's definitions."""
        return self._definitions.get((cls, ref)) or self._older.get((cls, ref))


def _moved(ref: int) -> int:
    """One of the plugin's refs as it is in torch's journal; 0 stays none."""
    return ref + _FIRST_REF if ref else 0


def relay_into(recording: Recording) -> None:
    """Have the plugin's calls written into a recording of torch, which is just beginning."""
    plugin = Plugin.loaded
    if plugin is None:
        return
    calls = PluginCalls.present or PluginCalls(plugin.library, recording)
    if plugin.relay_to(calls.flush):
        PluginCalls.present = calls
        calls.serve(recording)
