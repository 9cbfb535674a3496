"""The batches that one destination is given: what is in them, and how large they are."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any, cast

from burn_telemetry._delivery.selection import Selection
from burn_telemetry._destinations.base import RunInfo
from burn_telemetry._journal.frames import MALFORMED
from burn_telemetry._journal.layout import RunFolder
from burn_telemetry._journal.media import MediaStore
from burn_telemetry._model.notices import Once
from burn_telemetry._model.records import Definition, Entry, Media, Params, Scalars

# Media are read into memory a batch at a time, and one video can be large.
_MEDIA_BYTES = 32 << 20
_SMALL, _LARGEST, _FASTEST_GROWTH = 2, 8192, 8


class BatchSize:
    """Keeps each batch well within `patience`, so that a slow destination is seen to make progress.

    Only the time that grows with the batch counts against it. A distant server takes as long for
    one record as for a thousand, and would never catch up on small batches.
    """

    def __init__(self, patience: float) -> None:
        self.size = _SMALL
        self._patience = max(patience, 0.1)
        self._latency = 0.0

    def note(self, count: int, took: float) -> None:
        if count <= _SMALL:
            self._latency = took
        limit = max(self._patience, 2 * self._latency)
        growth = min(
            _FASTEST_GROWTH,
            0.7 * limit / max(took, 1e-6),  # fits even if there was no latency in it
            0.4 * (limit - self._latency) / max(took - self._latency, 1e-6),
        )
        size = int(count * growth) if growth < 1 else max(self.size, round(count * growth))
        self.size = min(max(size, _SMALL), _LARGEST)


class Batcher:
    """Selects records, reads their media, and keeps `run`'s definitions and parameters current."""

    def __init__(self, run: RunInfo, selection: Selection, folder: RunFolder) -> None:
        #: The most records in a batch.
        self.most = _LARGEST
        self._run, self._selection = run, selection
        self._media = MediaStore(folder)
        self._once = Once()

    def batches(self, entries: Iterable[Entry]) -> Iterator[list[Entry]]:
        remaining = iter(entries)
        while some := list(islice(remaining, self.most)):
            yield from self._loaded(self._selection.apply(some))

    def recall(self, descriptions: Iterable[list[Entry]]) -> None:
        """Takes in definitions and parameters that were delivered before."""
        for entries in descriptions:
            self._run.progress()
            for record in self._selection.apply(entries):
                self._note(record)

    def _loaded(self, records: list[Entry]) -> Iterator[list[Entry]]:
        """`records` with their media read, in one batch or as many as memory needs."""
        batch: list[Entry] = []
        room = _MEDIA_BYTES
        for record in records:
            if type(record) is not Scalars:
                if room <= 0:
                    yield batch
                    batch, room = [], _MEDIA_BYTES
                self._note(record)
                if isinstance(record, Media):
                    try:
                        value = self._media.get(cast("dict[str, Any]", record.value))
                    except MALFORMED as error:
                        message = f"cannot read {record.name!r} back: {error}"
                        self._once.warn("media", message, loss=True)
                        continue
                    record = record._replace(value=value)
                    room -= getattr(getattr(value, "data", None), "nbytes", 0)
            batch.append(record)
        yield batch

    def _note(self, record: Entry) -> None:
        if isinstance(record, Definition):
            self._run.definitions[record.name] = record
        elif isinstance(record, Params):
            self._run.params.update(record.values)
