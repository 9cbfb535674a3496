"""What is known about each metric, from definitions by name and by glob."""

from __future__ import annotations

from collections.abc import Iterable
from fnmatch import fnmatchcase

from burn_telemetry._model.records import ConfiguredDefinition, Definition


def is_glob(name: str) -> bool:
    return any(mark in name for mark in "*?[")


def matches(name: str, glob: str) -> bool:
    """A name such as `loss[0]` also matches itself."""
    return name == glob or fnmatchcase(name, glob)


class Definitions:
    """Field by field, code wins over the config, a name over a glob, and later over earlier."""

    def __init__(self, records: Iterable[Definition] = ()) -> None:
        self._records: dict[tuple[bool, str], Definition] = {}
        self._globs: dict[tuple[bool, str], Definition] = {}
        for record in records:
            self.add(record)

    def add(self, record: Definition) -> None:
        key = (not isinstance(record, ConfiguredDefinition), record.name)
        self._records[key] = record
        if is_glob(record.name):
            self._globs.pop(key, None)
            self._globs[key] = record

    def of(self, name: str) -> Definition | None:
        found: list[Definition] = []
        for in_code in (False, True):
            globs = self._globs.items()
            found += [r for (code, glob), r in globs if code == in_code and matches(name, glob)]
            if exact := self._records.get((in_code, name)):
                found.append(exact)
        if not found:
            return None
        fields = list(zip(*reversed(found), strict=True))[2:]
        given = [next((value for value in values if value is not None), None) for values in fields]
        return Definition(found[-1].time, name, *given)

    def by_name(self, logged: Iterable[str]) -> dict[str, Definition]:
        """The names defined outright, and those among `logged` that a glob describes."""
        names = [name for _, name in self._records if not is_glob(name)]
        if self._globs:
            names += logged
        return {name: found for name in names if (found := self.of(name))}
