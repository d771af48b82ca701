"""Traces of loops on GPUs: hosts enqueue kernels and calls and run ahead, and streams run them."""

from collections import defaultdict, deque

import numpy as np

from colltrace.format.journal import Done, Kind, Reached
from support.loops import TRANSFER_MS, Loop
from support.programs import MS


class DeviceLoop(Loop):
    """`now` is each host's time and `streams` each stream's, in milliseconds.

    `timed(rank, step)` says where the recorder times the device. A host stops while `run_ahead`
    kernels are unfinished, as CUDA makes it.
    """

    def __init__(self, ranks, timed=lambda rank, step: True, run_ahead=1024):
        super().__init__(ranks)
        self.streams = defaultdict(lambda: np.zeros(ranks))
        self._timed, self._kernels = timed, deque(maxlen=run_ahead)

    def kernel(self, usual, **by_rank):
        """Enqueue one on the main stream, such as `kernel(30, r2=90)`."""
        if len(self._kernels) == self._kernels.maxlen:
            self.now = np.maximum(self.now, self._kernels[0]).tolist()
        lengths = [by_rank.get(f"r{rank}", usual) for rank in self.ranks]
        self.streams[0] = self._reached(0) + lengths
        self._kernels.append(self.streams[0])

    def item(self):
        """Hosts wait for their main stream."""
        self.now = self._reached(0).tolist()

    def all_reduce(self, line=10, stream=0, **fields):
        """The caller's stream goes on when the call has ended. Returns the calls and that time."""
        calls, end = self._enqueue(line, stream, **fields)
        self.streams[stream] = np.full(len(self.ranks), end)
        self._on_device(Kind.DONE, calls, self.streams[stream], Done.DEVICE)
        self._host_goes_on(calls)
        return calls, end

    def wait_for_side(self, work, timed):
        """The main stream stops for a side stream's call, which the recorder sees if `timed`."""
        calls, end = work
        if timed:
            self._on_device(Kind.DEVICE_START, calls, self._reached(0), Reached.WAIT, self.now)
        self.wait_stream(0, end)

    def begin(self, line=10, **fields):
        """An asynchronous call, for `wait` or `end_backward`."""
        return self._enqueue(line, 0, **{"mode": "handle"} | fields)

    def wait(self, work):
        calls, end = work
        for rank in self.ranks:
            self.event(rank, Kind.WAIT, calls[rank])
        self._on_device(Kind.DEVICE_START, calls, self._reached(0), Reached.WAIT)
        self.wait_stream(0, end)
        self._on_device(Kind.DONE, calls, self.streams[0], Done.UPPER_BOUND)
        self._host_goes_on(calls)

    def end_backward(self, buckets):
        """DDP waits for its buckets where the recorder does not see it."""
        self.wait_stream(0, max(end for _, end in buckets))
        for calls, _ in buckets:
            self._on_device(Kind.DONE, calls, self.streams[0], Done.UPPER_BOUND)
            self._host_goes_on(calls)
        for rank in self.ranks:
            self.event(rank, Kind.BACKWARD)
        self.work(0.01)

    def wait_stream(self, stream, until):
        self.streams[stream] = np.maximum(self._reached(stream), until)

    def _reached(self, stream):
        return np.maximum(self.streams[stream], self.now)

    def _enqueue(self, line, stream, **fields):
        self.work(0.01)
        fields |= {"queued": True, "stream": stream}
        calls = [self.issue(rank, "all_reduce", line, **fields) for rank in self.ranks]
        reached = self._reached(stream)
        self._on_device(Kind.DEVICE_START, calls, reached, Reached.CALL)
        return calls, reached.max() + TRANSFER_MS

    def _host_goes_on(self, calls):
        for rank in self.ranks:
            self.event(rank, Kind.DONE, calls[rank], detail=Done.ENQUEUED)

    def _on_device(self, kind, calls, times, detail, enqueued=None):
        for rank, builder in enumerate(self.builders):
            if self._timed(rank, builder.step):
                value = round(enqueued[rank] * MS) if enqueued else 0
                builder.event(kind, round(times[rank] * MS), calls[rank], value, detail=detail)
