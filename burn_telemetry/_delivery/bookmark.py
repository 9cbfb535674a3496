"""A place in a run's journals, from which delivery can go on."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple


class Position(NamedTuple):
    """A place in the journals that a rank has written itself."""

    attempt: int = 0
    offset: int = 0


#: An attempt, and the first and last offset of a stretch of its journal.
Stretch = tuple[int, int, int]


@dataclass(frozen=True)
class Bookmark:
    position: Position = field(default_factory=Position)
    #: The offset in each attached job's journal, by its number as an attempt.
    attached: Mapping[int, int] = field(default_factory=dict)
    #: The notes of the `ChangeFinder` and the `Restater`.
    rewinds: Mapping[str, Any] = field(default_factory=dict)
    #: Where the definitions, parameters and shapes of rows before `position` are. None if unknown.
    declarations: Sequence[Stretch] | None = None
    #: How far the journals of other ranks are read, for the names that only they log.
    other_ranks: Mapping[int, Bookmark] = field(default_factory=dict)
    #: The notes of the `NameOwners`.
    owners: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def parse(cls, data: Mapping[str, Any]) -> Bookmark:
        stretches = data.get("declarations")
        return cls(
            Position(*map(int, data.get("position", ()))),
            {int(attempt): int(offset) for attempt, offset in data.get("attached", {}).items()},
            dict(data.get("rewinds", {})),
            None if stretches is None else [(int(a), int(b), int(c)) for a, b, c in stretches],
            {int(rank): cls.parse(mark) for rank, mark in data.get("other_ranks", {}).items()},
            dict(data.get("owners", {})),
        )


def backlog(sizes: Mapping[int, int], position: Position) -> int:
    """The bytes after `position`, given each attempt's journal size."""
    ahead = sum(size for attempt, size in sizes.items() if attempt >= position.attempt)
    return max(0, ahead - (position.offset if position.attempt in sizes else 0))
