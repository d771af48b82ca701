"""The few functions of the CUDA runtime that the recorder calls. None of them synchronizes.

They are called through ctypes, which gives up the GIL. torch's own `Event` keeps it, and a driver
may block in any call, as when a hung stream's launch queue is full.
"""

import ctypes
from typing import Any

import torch

_NOT_READY = 600  # cudaErrorNotReady
_DISABLE_TIMING = 2  # cudaEventDisableTiming
_NON_BLOCKING = 1  # cudaStreamNonBlocking
_RELAXED = 2  # cudaStreamCaptureModeRelaxed
_HANDLE = ctypes.c_void_p


class DeviceError(Exception):
    """The runtime reported an error, as it does for every call after a kernel has faulted."""


class Runtime:
    """The CUDA or HIP runtime that torch has loaded. Events and streams are plain addresses."""

    def __init__(self) -> None:
        """Raises AttributeError if torch has no runtime, or has it linked statically."""
        self._prefix = "hip" if torch.version.hip else "cuda"
        self._create = self.function("EventCreateWithFlags", _HANDLE, ctypes.c_uint)
        self._record = self.function("EventRecord", _HANDLE, _HANDLE)
        self._query = self.function("EventQuery", _HANDLE)
        with_gil = ctypes.PyDLL(None)
        self._quick_query = self.function("EventQuery", _HANDLE, library=with_gil)
        self._elapsed = self.function("EventElapsedTime", *[_HANDLE] * 3, library=with_gil)
        self._is_capturing = self.function("StreamIsCapturing", _HANDLE, _HANDLE)
        self._new_stream = self.function("StreamCreateWithFlags", _HANDLE, ctypes.c_uint)
        self._exchange_mode = self.function("ThreadExchangeStreamCaptureMode", _HANDLE)
        self._set_device = self.function("SetDevice", ctypes.c_int)
        self._clear_error = self.function("GetLastError")
        self._error_text = self.function("GetErrorString", ctypes.c_int)
        self._error_text.restype = ctypes.c_char_p
        self.current_stream = torch._C._cuda_getCurrentRawStream
        self.enter_device = torch._C._cuda_exchangeDevice
        self.leave_device = torch._C._cuda_maybeExchangeDevice

    def function(self, name: str, *argument_types: Any, library: Any = None) -> Any:
        """A function of the runtime, by its name without the vendor's prefix."""
        function = getattr(library or ctypes.CDLL(None), self._prefix + name)
        function.argtypes = argument_types
        return function

    def new_event(self, timed: bool) -> int:
        """An event on this thread's device."""
        event = _HANDLE()
        self._check(self._create(ctypes.byref(event), 0 if timed else _DISABLE_TIMING))
        return event.value or 0

    def new_stream(self) -> int:
        """A stream on this thread's device that waits for no other."""
        stream = _HANDLE()
        self._check(self._new_stream(ctypes.byref(stream), _NON_BLOCKING))
        return stream.value or 0

    def record(self, event: int, stream: int) -> None:
        """Put an event at the end of a stream's queue."""
        self._check(self._record(event, stream))

    def is_capturing(self, stream: int) -> bool:
        """Whether work on a stream goes into a graph, and not to the device."""
        status = ctypes.c_int()
        self._check(self._is_capturing(stream, ctypes.byref(status)))
        return status.value != 0

    def has_passed(self, event: int) -> bool:
        """Whether all that was before an event on its stream is done."""
        status = self._query(event)
        if status == _NOT_READY:
            return False
        self._check(status)
        return True

    def elapsed_ns(self, start: int, end: int) -> int | None:
        """The device's time from a timed event that has passed to another, once that has passed.

        This alone keeps the GIL: it is called for thousands of events in a row, and handing the
        GIL over costs the job more than the call. Ask `has_passed` first, to see the driver answer.
        """
        if self._quick_query(end) == _NOT_READY:
            return None
        milliseconds = ctypes.c_float()
        self._check(self._elapsed(ctypes.byref(milliseconds), start, end))
        return int(milliseconds.value * 1e6)

    def adopt_thread(self, device: int) -> None:
        """Make this thread, one of the recorder's own, fit to ask about a device's events.

        In any other capture mode, a query would spoil a graph that another thread is capturing.
        With no device set, it would make a context on device 0.
        """
        self._check(self._set_device(device))
        self._check(self._exchange_mode(ctypes.byref(ctypes.c_int(_RELAXED))))

    def _check(self, status: int) -> None:
        """Raise an error, and clear it, so that torch does not take it for its next kernel's."""
        if status:
            self._clear_error()
            raise DeviceError(self._error_text(status).decode(errors="replace"))
