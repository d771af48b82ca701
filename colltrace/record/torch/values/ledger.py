"""Writing flags and digests into the journal."""

import itertools
from collections.abc import Sequence
from functools import lru_cache
from hashlib import blake2b
from typing import Any, NamedTuple

from colltrace.format.journal import DIGEST_BITS, Digested, Health, Kind, NotFinite
from colltrace.format.records import ParameterNames
from colltrace.record.torch.session import Session
from colltrace.record.torch.values.reader import Reader

_DIGEST, _RESULT = int(Kind.DIGEST), int(Digested.RESULT)
_PARAMETER, _RATES = int(Digested.PARAMETER), int(Digested.RATES)
_HASH_BYTES = 4


class Names(NamedTuple):
    """Some parameters of one model."""

    owner: str
    names: tuple[str, ...]


class Ledger:
    """Has tensors read, and writes what is found.

    Digests are keyed with a `secret` that the ranks share and no trace holds. Without one, trying
    all numbers would give away a tensor of one element, such as a loss.
    """

    def __init__(self, session: Session, secret: bytes) -> None:
        self.reader = Reader(session.recording.add_limit)
        self.last_call = 0  # the index of the newest call that was checked
        self.scaler_update = 0  # the number of the next one; 0 while no GradScaler is in use
        self._session, self._secret = session, secret
        self._tag = lru_cache(maxsize=1 << 14)(self._new_tag)
        self._rates = lru_cache(maxsize=1 << 4)(self._value)

    def not_finite(self, call: int, found: NotFinite, update: int, names: Names | None) -> None:
        """Write that a call's input was not finite."""
        ref = self._first_ref(names) if names else 0
        self._session.mark(Kind.NOT_FINITE, call, update, ref, found)

    def health(self, call: int, health: Health, update: int) -> None:
        """Write what was seen after a call."""
        self._session.mark(Kind.HEALTH, call, update, 0, health)

    def health_of(self, names: Names, health: Health) -> None:
        """Write what has happened to some parameters, at the newest call."""
        ref = self._first_ref(names)
        self._session.mark(Kind.HEALTH, self.last_call, self.scaler_update, ref, health)

    def look_at_parameters(self, parameters: Sequence[Any]) -> None:
        """Write whether some parameters are finite by now."""
        call, update = self.last_call, self.scaler_update

        def write(found: NotFinite | None) -> None:
            health = Health.FINITE_PARAMETERS if found is None else Health.BROKEN_PARAMETERS
            self.health(call, health, update)

        self.reader.finiteness(parameters, write)

    def digest_results(self, call: int, tensors: Sequence[Any]) -> None:
        """Write the digests of an all-reduce's results."""
        labels = [("result", at, tensor.numel(), tensor.dtype) for at, tensor in enumerate(tensors)]

        def write(at: int, method: int, checksum: int) -> None:
            value = self._value((*labels[at], method), checksum)
            self._session.mark(_DIGEST, call, value, 0, _RESULT)

        self.reader.checksums(tensors, write, whole=True)

    def digest_parameters(
        self, call: int, key: str, names: Names, tensors: Sequence[Any], sample: int | None
    ) -> None:
        """Write the digests of all the named parameters, or of the one at position `sample`.

        `key` tells this set of parameters from the others of the call's group.
        """
        first = sample or 0

        def write(at: int, method: int, checksum: int) -> None:
            value = self._value((key, names.names[first + at], method), checksum)
            ref = self._first_ref(names) + first + at
            self._session.mark(_DIGEST, call, value, ref, _PARAMETER)

        self.reader.checksums(tensors, write, whole=sample is None)

    def digest_rates(self, call: int, optimizer: int, rates: tuple[float, ...]) -> None:
        """Write the digest of an optimizer's rates. Those that step after one call are numbered."""
        label = "rates", optimizer, len(rates)
        self._session.mark(_DIGEST, call, self._rates(label, rates), 0, _RATES)

    def _value(self, label: tuple[object, ...], content: object) -> int:
        """The `value` of a DIGEST slot."""
        tag = self._tag(label)
        return tag | self._hash(f"{tag} {content}") >> 1

    def _new_tag(self, label: tuple[object, ...]) -> int:
        """The high bits of a digest. Ranks with different secrets have no tag in common."""
        return self._hash(repr(label)) << DIGEST_BITS

    def _hash(self, text: str) -> int:
        """32 bits that only a holder of the secret can work out."""
        digest = blake2b(self._secret + text.encode(), digest_size=_HASH_BYTES).digest()
        return int.from_bytes(digest, "little")

    def _first_ref(self, names: Names) -> int:
        """The ref of the first of some names, which are defined if they have not been."""
        known: tuple[Names, int] | None = self._session.interned.get(("names", id(names)))
        if known is not None:
            return known[1]
        with self._session.journal.lock:
            ref, *_ = itertools.islice(_refs, len(names.names))
            self._session.journal.define(ParameterNames(ref, *names))
            self._session.interned["names", id(names)] = names, ref  # keeps the id taken
        return ref


_refs = itertools.count(1)
