"""Recognising secrets in text without holding them, for a redactor that travels in a pickle."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from typing import Any

# 44 bits are left: too few to hold a secret, and enough that ordinary text does not match.
_DROPPED_BITS = 20


class Fingerprints:
    """Each secret's length and a polynomial hash, which can be slid over a text in linear time."""

    def __init__(self, base: int | None = None, known: Iterable[Iterable[int]] = ()) -> None:
        self.base = base or int.from_bytes(os.urandom(8), "little") | 1
        self.known = [tuple(pair) for pair in known]

    def including(self, secrets: Iterable[str]) -> Fingerprints:
        new = {(len(s), int(self._hashes(self._sums(s), len(s))[0])) for s in secrets}
        return Fingerprints(self.base, sorted(new.union(self.known)))

    def found_in(self, text: str) -> Iterator[str]:
        if not (lengths := {length for length, _ in self.known if length <= len(text)}):
            return
        import numpy as np

        sums = self._sums(text)
        for length in lengths:
            hashes = self._hashes(sums, length)
            for wanted in (np.uint64(digest) for size, digest in self.known if size == length):
                yield from {text[at : at + length] for at in np.flatnonzero(hashes == wanted)}

    def _sums(self, text: str) -> tuple[Any, ...]:
        """The running sums of the characters' terms, and the inverse powers, all modulo 2**64."""
        import numpy as np  # composing a config must not load it

        codes = np.frombuffer(text.encode("utf-32-le", "surrogatepass"), np.uint32)
        powers = np.full(len(text), self.base, np.uint64).cumprod()
        inverses = np.full(len(text) + 1, pow(self.base, -1, 1 << 64), np.uint64)
        inverses[0] = 1
        return np.concatenate(
            [np.zeros(1, np.uint64), (codes * powers).cumsum()]
        ), inverses.cumprod()

    @staticmethod
    def _hashes(prepared: tuple[Any, ...], length: int) -> Any:
        sums, inverses = prepared
        return ((sums[length:] - sums[:-length]) * inverses[:-length]) >> _DROPPED_BITS
