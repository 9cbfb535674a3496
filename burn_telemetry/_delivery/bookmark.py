"""A place in a run's journals, from which delivery can go on."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple


class Position(NamedTuple):
    """A place in the journals that a rank has written itself."""

    attempt: int = 0
    offset: int = 0


@dataclass(frozen=True)
class Bookmark:
    position: Position = field(default_factory=Position)
    #: The offset in each attached job's journal, by its number as an attempt.
    attached: Mapping[int, int] = field(default_factory=dict)
    #: The state of the `Rewinder`.
    rewinds: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def parse(cls, data: Mapping[str, Any]) -> Bookmark:
        return cls(
            Position(*map(int, data.get("position", ()))),
            {int(attempt): int(offset) for attempt, offset in data.get("attached", {}).items()},
            dict(data.get("rewinds", {})),
        )


def backlog(sizes: Mapping[int, int], position: Position) -> int:
    """The bytes after `position`, given each attempt's journal size."""
    ahead = sum(size for attempt, size in sizes.items() if attempt >= position.attempt)
    return max(0, ahead - (position.offset if position.attempt in sizes else 0))
