"""Reducing tensors to a number each, where they lie.

The host's are read at once. A GPU's are read in the order of the current stream, and the answer
comes later, on some other thread. No tensor is copied or changed.
"""

import ctypes
import math
import zlib
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch

from colltrace.format.journal import NotFinite
from colltrace.record.torch.values.mailbox import Mailbox, Receiver, process_mailbox

FLOATS = (torch.float32, torch.bfloat16, torch.float16, torch.float64)
_INTEGERS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}  # by their bytes
_MODULUS = (1 << 31) - 1  # makes a sum of 64 bits fit a float64
_FEW_BYTES = 1 << 14  # of the host's, which a CRC reads faster than torch starts an operator
_PLAIN_TYPES = (torch.Tensor, torch.nn.Parameter)
_BEHIND = "some values: the device was too far behind its host"

# Is given a tensor's position, how many of its bytes a CRC is of (0: it is a sum), and the number.
ChecksumReport = Callable[[int, int, int], None]


def readable(tensor: Any) -> Any:
    """The dense tensor that holds this rank's elements of another. None if there is none."""
    if type(tensor) not in _PLAIN_TYPES:
        tensor = getattr(tensor, "_local_tensor", tensor)  # a DTensor's
        if type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
            return None
    if tensor.layout is not torch.strided or tensor.is_quantized or tensor.is_nested:
        return None
    if not (tensor.is_cpu or tensor.is_cuda) or not tensor.numel():
        return None
    if not tensor.untyped_storage().nbytes():  # FSDP frees a tensor's memory and keeps its shape
        return None
    return tensor


def is_finite_on_host(tensor: Any) -> bool:
    """Whether a tensor's sum is finite, and so every term. It is much faster than a norm."""
    return math.isfinite(tensor.detach().sum().item())


class Reader:
    """Reads tensors. `add_limit` is told what could not be read."""

    def __init__(self, add_limit: Callable[[str], None]) -> None:
        self._add_limit = add_limit
        self._mailbox: Mailbox | None = None

    def finiteness(
        self, tensors: Iterable[Any], report: Callable[[NotFinite | None], None]
    ) -> None:
        """Report the worst that some tensors hold, once for each device that they are on."""
        floats = [t for t in map(readable, tensors) if t is not None and t.dtype in FLOATS]
        for device, own in _by_device(floats).items():
            if device < 0:
                doubtful = [tensor for tensor in own if not is_finite_on_host(tensor)]
                report(_worst([_largest(tensor).item() for tensor in doubtful]))
            else:
                self._send(own, _largest, lambda norms: report(_worst(norms)))

    def checksums(self, tensors: Sequence[Any], report: ChecksumReport, *, whole: bool) -> None:
        """Report a number that depends on each tensor's bits; unless `whole`, perhaps the first."""
        held: dict[int, dict[int, Any]] = {}
        for position, tensor in enumerate(map(readable, tensors)):
            if tensor is None or tensor.element_size() not in _INTEGERS:
                continue
            if not tensor.is_cpu:
                held.setdefault(tensor.get_device(), {})[position] = tensor
            elif tensor.is_contiguous() and (tensor.nbytes <= _FEW_BYTES or not whole):
                size = min(tensor.nbytes, _FEW_BYTES)
                report(position, size, zlib.crc32(ctypes.string_at(tensor.data_ptr(), size)))
            else:
                report(position, 0, _checksum(tensor).item())
        for own in held.values():
            self._send(list(own.values()), _checksum, _reporting_each(list(own), report))

    def any_set(self, flags: Sequence[Any], report: Callable[[bool], None]) -> None:
        """Report whether some tensors of one element hold anything but zero."""
        for device, own in _by_device(flags).items():
            if device < 0:
                report(any(flag.item() for flag in own))
            else:
                self._send(own, _largest, lambda norms: report(any(norms)))

    def deliver(self) -> None:
        """Make the reports for which the device has answered."""
        if self._mailbox:
            self._mailbox.deliver()

    def _send(self, tensors: list[Any], reduce: Callable[[Any], Any], receiver: Receiver) -> None:
        """Queue the reduction of each of one GPU's tensors, and the copy of the answers."""
        if torch._C._cuda_isCurrentStreamCapturing():
            return  # each replay would write to cells that have long been given to others
        self._mailbox = process_mailbox()
        numbers = list(map(reduce, tensors))
        vector = numbers[0].view(1) if len(numbers) == 1 else torch.stack(numbers)
        if not self._mailbox.send(vector, receiver):
            self._add_limit(_BEHIND)


def _by_device(tensors: Iterable[Any]) -> dict[int, list[Any]]:
    """Tensors by the index of their GPU; -1 is the host."""
    found: dict[int, list[Any]] = {}
    for tensor in tensors:
        found.setdefault(tensor.get_device(), []).append(tensor)
    return found


def _largest(tensor: Any) -> Any:
    """The largest magnitude, or NaN if there is one. It needs no temporary tensor."""
    return torch.linalg.vector_norm(tensor.detach(), math.inf)


def _worst(norms: list[float]) -> NotFinite | None:
    """What tensors with these largest magnitudes hold that is not finite."""
    if any(map(math.isnan, norms)):
        return NotFinite.NAN
    return NotFinite.INFINITY if math.inf in norms else None


def _checksum(tensor: Any) -> Any:
    """The wrapping sum of the elements' bits, which is the same in any order of adding."""
    integer = _INTEGERS[tensor.element_size()]
    total = tensor.detach().view(integer).sum(dtype=integer)  # a wider sum would copy the tensor
    return total % _MODULUS if integer is torch.int64 else total


def _reporting_each(positions: list[int], report: ChecksumReport) -> Receiver:
    """The receiver of the checksums of the tensors at these positions."""

    def receive(checksums: list[float]) -> None:
        for position, checksum in zip(positions, checksums, strict=True):
            report(position, 0, int(checksum))

    return receive
