"""Choosing the all-reduces whose results are compared, and keeping them until they are done."""

from collections import Counter
from typing import Any

from colltrace.record.torch.values.ledger import Ledger
from colltrace.record.torch.values.replicas import EARLY_ROUNDS

_EARLY_CALLS = 2 * EARLY_ROUNDS  # of each group, which are all compared
_GOLDEN = 0.6180339887498949  # its multiples pick calls in no pattern that a step could share
_RARITY = 4  # results are compared less often than parameters, in which wrong gradients end up
_MAX_HELD = 8  # a call that nobody waits for must not keep its tensor alive for long


class Results:
    """The tensors of the chosen calls that are under way, with their versions, by call."""

    def __init__(self, every: int) -> None:
        self.held: dict[int, tuple[list[Any], list[int]]] = {}
        self._share = 1 / (_RARITY * every)
        self._calls: Counter[str] = Counter()  # by group

    def picks(self, group: str) -> bool:
        """Count an all-reduce, and say whether it is one that all its ranks pick."""
        number = self._calls[group]
        self._calls[group] = number + 1
        return number < _EARLY_CALLS or number * _GOLDEN % 1 < self._share

    def give_back(self, group: str) -> None:
        """Take back the count of a call that was not made."""
        self._calls[group] -= 1

    def hold(self, call: int, tensors: list[Any]) -> None:
        """Keep a picked call's tensors."""
        self.held[call] = tensors, _versions(tensors)
        for oldest in list(self.held)[:-_MAX_HELD]:
            self.held.pop(oldest, None)

    def drop_those_in(self, tensors: list[Any]) -> None:
        """Give up the results that lie in these tensors, which another call may be changing."""
        addresses = {tensor.data_ptr() for tensor in tensors}
        for call, (held, _) in list(self.held.items()):
            if any(tensor.data_ptr() in addresses for tensor in held):
                self.held.pop(call, None)

    def digest(self, ledger: Ledger, call: int) -> None:
        """Take the digests of a call's result, unless the job has changed it since."""
        tensors, versions = self.held.pop(call, ([], []))
        if _versions(tensors) == versions:
            ledger.digest_results(call, tensors)


def _versions(tensors: list[Any]) -> list[int]:
    """How often each tensor was changed in place, which a collective does not count as."""
    return [0 if tensor.is_inference() else tensor._version for tensor in tensors]
