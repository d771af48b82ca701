"""Getting numbers from a GPU without waiting for it, or even asking it.

The device copies them into pinned memory, where any thread sees them arrive. No driver is called
to look, so neither a hung device nor another thread's graph capture is in the way.
"""

import ctypes
import threading
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import torch

_CELLS = 1 << 16  # many steps' worth, which is further than a host runs ahead of its device
_EMPTY = -(2.0**62)  # below every norm and checksum

Receiver = Callable[[list[float]], None]


@dataclass
class _Letter:
    """Numbers on their way. `start` counts all cells that were ever taken."""

    start: int
    count: int
    receiver: Receiver | None  # None once they are delivered


class Mailbox:
    """A ring of cells that the device fills."""

    def __init__(self) -> None:
        with torch.inference_mode(False):
            self._tensor = torch.empty(_CELLS, dtype=torch.float64, device="cpu", pin_memory=True)
        self._cells = (ctypes.c_double * _CELLS).from_address(self._tensor.data_ptr())
        self._letters: deque[_Letter] = deque()
        self._end = 0
        self._lock = threading.RLock()  # never held while the driver is called

    def send(self, numbers: Any, receiver: Receiver) -> bool:
        """Queue the copy of a vector on the device. False if there is no room for it."""
        count = numbers.numel()
        at = self._reserve(count, receiver)
        if at is None:
            self.deliver()
            at = self._reserve(count, receiver)
        if at is None:
            return False
        self._tensor[at : at + count].copy_(numbers.double(), non_blocking=True)
        return True

    def deliver(self) -> None:
        """Give all that has arrived to its receivers."""
        arrived = []
        with self._lock:
            for letter in list(self._letters):
                at = letter.start % _CELLS
                numbers = self._cells[at : at + letter.count]
                if letter.receiver and _EMPTY not in numbers:
                    arrived.append((letter.receiver, numbers))
                    letter.receiver = None
            while self._letters and self._letters[0].receiver is None:
                self._letters.popleft()
        for receiver, numbers in arrived:
            receiver(numbers)

    def _reserve(self, count: int, receiver: Receiver) -> int | None:
        """Take so many cells in a row, and give the position of the first."""
        with self._lock:
            start = self._end
            if start % _CELLS + count > _CELLS:
                start += -start % _CELLS
            oldest = self._letters[0].start if self._letters else start
            if start + count - oldest > _CELLS:
                return None
            at = start % _CELLS
            self._cells[at : at + count] = [_EMPTY] * count
            self._letters.append(_Letter(start, count, receiver))
            self._end = start + count
            return at


@cache
def process_mailbox() -> Mailbox:
    """The one mailbox. It is never freed, since a device may still be about to write there."""
    return Mailbox()
