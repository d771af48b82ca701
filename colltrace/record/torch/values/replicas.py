"""Parameters of which several ranks hold a copy, and when to take their digests."""

import weakref
from collections.abc import Callable, Sequence
from typing import Any

from colltrace.format.journal import Health
from colltrace.record.torch.values.ledger import Ledger, Names

EARLY_ROUNDS = 64  # all are compared in full: most drift begins at once, and trial runs are short
_SAMPLE_ELEMENTS = 1 << 12  # so few cost no more to read than the call itself


class Selection:
    """Some of the parameters that a model or an optimizer lists, fetched anew for each use.

    Holding them could keep the owner alive through their hooks, and torch cannot swap a tensor
    that has a weak reference.
    """

    def __init__(
        self, owner: Any, lister: Callable[[Any], list[Any]], chosen: Sequence[Any]
    ) -> None:
        self.sizes = [parameter.numel() for parameter in chosen]
        self._owner, self._lister = weakref.ref(owner), lister
        positions = {id(parameter): at for at, parameter in enumerate(lister(owner))}
        self._places = [(positions[id(parameter)], id(parameter)) for parameter in chosen]

    def fetch(self, part: slice) -> list[Any]:
        """These of the chosen parameters; none if the owner has replaced any."""
        owner, places = self._owner(), self._places[part]
        listed = [] if owner is None else self._lister(owner)
        found = [listed[at] for at, key in places if at < len(listed) and id(listed[at]) == key]
        return found if len(found) == len(places) else []


class Replicas:
    """One set of parameters that must be equal on all members of a group.

    A *round* is one reduction of their gradients, and its first call is the `anchor` at which
    ranks' digests meet. Every so many rounds all parameters are read. In the others only the last
    small one is, which dates a drift of the whole model to the step.
    """

    def __init__(self, key: str, names: Names, parameters: Selection, every: int) -> None:
        self.anchor: int | None = None  # a call's index
        self.rounds = 0
        self._key, self._names, self._every = key, names, every
        self._parameters = parameters
        sizes = parameters.sizes
        self._sizes = {*sizes, sum(sizes)} - {1}  # one element is far more often a loss
        self._sample = min(reversed(range(len(sizes))), key=lambda at: _cost(sizes[at]))
        self._stepped_at: dict[int, int] = {}  # each optimizer's last anchor, by its id
        self._steps_since_anchor = 0
        self._has_local_step = False
        self._is_local_sgd = False

    def begin_round(self, ledger: Ledger, anchor: int) -> None:
        """Take the digests that are due."""
        self.anchor, self._steps_since_anchor = anchor, 0
        number, self.rounds = self.rounds, self.rounds + 1
        if self._is_local_sgd:
            return
        sample, part = None, slice(None)
        if number >= EARLY_ROUNDS and number % self._every:
            sample, part = self._sample, slice(self._sample, self._sample + 1)
        parameters = self._parameters.fetch(part)
        ledger.digest_parameters(anchor, self._key, self._names, parameters, sample)

    def note_step(self, ledger: Ledger, optimizer: int, rates: tuple[float, ...]) -> None:
        """Note that an optimizer has updated some of the parameters."""
        if self.anchor is None or self._stepped_at.get(optimizer) == self.anchor:
            if not self._has_local_step:
                self._has_local_step = True
                ledger.health_of(self._names, Health.LOCAL_STEP)
            return
        self._stepped_at[optimizer] = self.anchor
        ledger.digest_rates(self.anchor, self._steps_since_anchor, rates)
        self._steps_since_anchor += 1

    @property
    def may_be_local_sgd(self) -> bool:
        """Whether ranks have stepped on gradients of their own, and it is not yet known why."""
        return self._has_local_step and not self._is_local_sgd

    def note_exchange(self, ledger: Ledger, elements: int) -> None:
        """Note a sum or broadcast after such a step. One of the parameters' size averages them."""
        if elements in self._sizes and not self._is_local_sgd:
            self._is_local_sgd = True
            ledger.health_of(self._names, Health.AVERAGED)


def _cost(elements: int) -> int:
    """A sort key under which all small parameters are alike, and empty ones come last."""
    return max(elements, _SAMPLE_ELEMENTS) if elements else 1 << 62
