"""Which records one destination gets, and in what form."""

from __future__ import annotations

import difflib
import functools
import typing
from collections.abc import Callable
from fnmatch import fnmatchcase
from itertools import compress
from typing import Any, cast

from burn_telemetry._destinations.base import Destination
from burn_telemetry._model.notices import Once
from burn_telemetry._model.records import (
    EVENTS,
    Alias,
    Artifact,
    ConfiguredDefinition,
    Definition,
    Entry,
    Level,
    Media,
    Record,
    Scalars,
    ScalarTable,
)

_MOST_SEEN = 2000
#: For the names of a row: those that are taken, and whether each is.
_Subsets = Callable[[tuple[str, ...]], tuple[tuple[str, ...], list[bool]]]


class Selection:
    """A destination's `level`, `include`, `exclude`, `kinds` and `also_takes`."""

    def __init__(self, key: str, destination: Destination) -> None:
        self._key = key
        self._destination = destination
        self._level = Level(cast("Any", destination.level))
        #: What it wants beyond the usual.
        self.extras = {*destination.also_takes}
        if "all" in self.extras:
            self.extras |= set(EVENTS.values())
        self._asked = {*typing.get_args(Record), *destination.kinds, *self.extras}
        self._kinds = {kind.__name__.lower() for kind in self._asked if isinstance(kind, type)}
        self._by_name = bool(destination.include or destination.exclude)
        self._subset = _subsets(self._takes)
        #: The globs of `include` that no name has matched yet, and some of the names meanwhile.
        self._unmatched = set(destination.include)
        self._seen: set[str] = set()
        self._once = Once()

    def apply(self, records: list[Entry]) -> list[Entry]:
        plain = self._level is Level.BATCH and not self._by_name
        kept = (r if plain and type(r) is Scalars else self._select(r) for r in records)
        return [record for record in kept if record is not None]

    def warn_of_idle_globs(self) -> None:
        """Call it only once the whole run has passed through."""
        for glob in sorted(self._unmatched) if self._seen else ():
            close = difflib.get_close_matches(glob, self._seen, n=1)
            hint = f" Did you mean {close[0]!r}?" if close else ""
            message = f"logger.{self._key}.include: {glob!r} matched nothing that was logged.{hint}"
            self._once.warn(("include", glob), message)

    def _select(self, record: Entry) -> Entry | None:
        if type(record) is ConfiguredDefinition and ConfiguredDefinition not in self._asked:
            record = Definition._make(record)  # where it was made matters only to the journal
        if type(record) not in self._asked:
            return None
        if isinstance(record, Scalars | ScalarTable | Media) and record.level > self._level:
            if self._unmatched:  # its names still count as logged
                self._subset((record.name,) if isinstance(record, Media) else record.names)
            return None
        if isinstance(record, Scalars | ScalarTable):
            return _narrowed(record, self._subset)
        if isinstance(record, Media | Definition | Artifact) and not self._takes(record.name):
            return None
        if isinstance(record, Alias) and not self._takes(record.existing):
            return None
        if isinstance(record, Definition) and ConfiguredDefinition not in self._asked:
            # A glob's definition comes again under each name that it matches.
            return None if "*" in record.name or "?" in record.name else record
        return None if isinstance(record, Media) and not self._shows(record) else record

    def _shows(self, media: Media) -> bool:
        kind = cast("dict[str, Any]", media.value).get("kind")
        if kind not in self._kinds:
            self._once.warn(
                kind,
                f"{self._key} cannot show {kind} values such as {media.name!r}; "
                "they are kept in the run's journal.",
            )
        return kind in self._kinds

    def _takes(self, name: str) -> bool:
        if self._unmatched:
            self._unmatched = {glob for glob in self._unmatched if not fnmatchcase(name, glob)}
            if len(self._seen) < _MOST_SEEN:
                self._seen.add(name)
        include, exclude = self._destination.include, self._destination.exclude
        wanted = not include or any(fnmatchcase(name, glob) for glob in include)
        return wanted and not any(fnmatchcase(name, glob) for glob in exclude)


def only_names(entries: list[Entry], takes: Callable[[str], bool]) -> list[Entry]:
    """The points among `entries`, with only the names that it `takes`."""
    subset = _subsets(takes)
    points: list[Entry] = []
    for entry in entries:
        if isinstance(entry, Media) and takes(entry.name):
            points.append(entry)
        elif isinstance(entry, Scalars | ScalarTable):
            points += filter(None, [_narrowed(entry, subset)])
    return points


def _subsets(takes: Callable[[str], bool]) -> _Subsets:
    @functools.lru_cache(1024)
    def subset(names: tuple[str, ...]) -> tuple[tuple[str, ...], list[bool]]:
        mask = list(map(takes, names))
        return tuple(compress(names, mask)), mask

    return subset


def _narrowed(record: Scalars | ScalarTable, subset: _Subsets) -> Entry | None:
    names, mask = subset(record.names)
    if len(names) in (0, len(record.names)):
        return record if names else None
    if isinstance(record, ScalarTable):
        return record._replace(names=names, values=record.values[:, mask])
    return record._replace(names=names, values=tuple(compress(record.values, mask)))
