"""The shapes and names that a journal declares, and its rows refer to by id."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable

from burn_telemetry._journal.frames import (
    KIND_AT,
    MALFORMED,
    NAMES,
    SHAPE,
    Shape,
    name_id,
    parse_names,
)
from burn_telemetry._journal.scan import JournalSource

# A journal of format 1 may have a shape for each row. A row names one of this many latest ones.
_SHAPE_WINDOW = 1024


class Declarations:
    """Looks all over the journal for one that it has not met: that is earlier, or damaged.

    Such a search may raise `OSError`.
    """

    def __init__(self, source: JournalSource) -> None:
        self._source = source
        self._shapes: dict[bytes, Shape] = {}
        self._not_found: set[bytes] = set()
        self._names: dict[bytes, str] = {}
        self._likely_names: Iterable[str] = ()
        self._names_searched_at = 0

    def add(self, frame: bytes) -> None:
        """Takes a frame of a shape or of names. Raises one of `MALFORMED` for nonsense."""
        if frame[KIND_AT] == SHAPE:
            shape = Shape.parse(frame)
            self._shapes[shape.prefix] = shape
        else:
            self._names.update((name_id(name), name) for name in parse_names(frame))

    def expect(self, shapes: Iterable[Shape], names: Iterable[str]) -> None:
        """Spares a reader that starts in the middle the search for these."""
        self._shapes.update((shape.prefix, shape) for shape in shapes)
        self._likely_names = names

    def latest_shapes(self) -> list[Shape]:
        return list(self._shapes.values())[-_SHAPE_WINDOW:]

    def forget_old_shapes(self) -> None:
        if len(self._shapes) > 4 * _SHAPE_WINDOW:
            self._shapes = dict(list(self._shapes.items())[-2 * _SHAPE_WINDOW :])

    def shape(self, prefix: bytes) -> Shape | None:
        """The shape of the rows that start with `prefix`."""
        if prefix not in self._shapes and prefix not in self._not_found:
            self._search_shape(prefix)
        return self._shapes.get(prefix)

    def name(self, identifier: bytes) -> str | None:
        if identifier not in self._names:
            self._names.update((name_id(name), name) for name in self._likely_names)
            self._likely_names = ()
        if identifier not in self._names:
            self._search_names()
        return self._names.get(identifier)

    def _search_shape(self, prefix: bytes) -> None:
        wanted = int.from_bytes(prefix[KIND_AT + 1 :], "little")
        for frame in self._source.declarations():
            try:
                shape = Shape.parse(frame) if frame[KIND_AT] == SHAPE else None
            except MALFORMED:
                continue
            has_room = len(self._shapes) < _SHAPE_WINDOW
            if shape and (has_room or abs(shape.number - wanted) < _SHAPE_WINDOW):
                self._shapes[shape.prefix] = shape
            # Among very many shapes it goes on, as the next rows will ask for the next ones.
            if shape and shape.prefix == prefix and has_room:
                return
        if prefix not in self._shapes:
            self._not_found.add(prefix)

    def _search_names(self) -> None:
        # Searching again only once the journal has doubled keeps the work linear.
        size = self._source.size()
        if size > 2 * self._names_searched_at:
            for frame in self._source.declarations():
                if frame[KIND_AT] == NAMES:
                    with contextlib.suppress(*MALFORMED):  # the rows that need it are reported
                        self.add(frame)
            self._names_searched_at = size
