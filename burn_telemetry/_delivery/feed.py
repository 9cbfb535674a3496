"""The order in which one destination gets a run: its rank, attached jobs, then other ranks."""

from __future__ import annotations

from collections.abc import Container, Iterable, Iterator, Mapping
from itertools import chain

from burn_telemetry._delivery.batcher import Batcher
from burn_telemetry._delivery.bookmark import Bookmark, Position
from burn_telemetry._delivery.changes import ChangeFinder
from burn_telemetry._delivery.lenders import Lenders
from burn_telemetry._delivery.restating import Restater, without
from burn_telemetry._delivery.run_curves import RunCurves
from burn_telemetry._delivery.selection import Selection, only_names
from burn_telemetry._delivery.sources import FolderSource
from burn_telemetry._delivery.track import Track
from burn_telemetry._destinations.base import Destination, RunInfo
from burn_telemetry._journal.blocks import GOING_BACK
from burn_telemetry._journal.layout import ATTACHED, RunFolder
from burn_telemetry._journal.reader import Reader
from burn_telemetry._journal.scan import JournalSource
from burn_telemetry._model.notices import Once
from burn_telemetry._model.records import (
    Alias,
    Artifact,
    CurveSummary,
    Definition,
    End,
    Entry,
    Media,
    Resumed,
    Retract,
    Rewind,
    Rollback,
    Scalars,
    ScalarTable,
    Start,
)
from burn_telemetry._read.rule import FIRST_STEP, LAST_STEP, Change

_FROM_ATTACHED = (Scalars, ScalarTable, Media, Definition, Artifact, Alias)
# What the rule needs of another rank, besides its points. Each is the last of its batch.
_OF_THE_RULE = (End, *GOING_BACK)
# A restart's first steps are read together, as one step alone may be an evaluation at start-up.
_FIRST_OF_A_RESTART = 64

#: Records, and the bookmark after them. It is None where delivery could not go on from there.
Batch = tuple[list[Entry], Bookmark | None]


class Feed:
    """Reads on from `start`. Without `restates`, it gives the points as logged and nothing more.

    After an `OSError` it is of no further use, and a new one starts from the cursor.
    """

    def __init__(
        self,
        run: RunInfo,
        destination: Destination,
        selection: Selection,
        sources: Mapping[int, JournalSource],
        folder: RunFolder,
        start: Bookmark,
        *,
        restates: bool = True,
    ) -> None:
        run.attached_job = run.from_rank = None
        self.batcher = Batcher(run, selection, folder)
        self._run, self._destination, self._folder = run, destination, folder
        self._mirrors = "all" in selection.extras
        self._tables = ScalarTable in selection.extras
        self._once = Once()
        self._attached: dict[int, Track] = {}
        track = self._track(sources, start, is_own=True)
        own = ChangeFinder(folder, run.rank, track, start.rewinds, dict(start.attached))
        self._lenders = Lenders(folder, own, start, self._track)
        self._curves = RunCurves(own, self._lenders)
        # One that takes `Rollback` and drops no points applies the rule itself.
        takes, follows = selection.extras, destination.follows_rewinds
        wants_notices = takes & {Rewind, Retract, CurveSummary} and Rollback not in takes
        self.restater: Restater | None = None
        if restates and (follows or wants_notices):
            self.restater = Restater(self._curves, follows, takes, start.rewinds)
        self._unwanted: tuple[type, ...] = () if restates and Rewind in takes else (Rewind,)

    @property
    def bookmark(self) -> Bookmark:
        own, owed = self._curves.own, self.restater.stored() if self.restater else {}
        return Bookmark(
            own.track.position,
            dict(own.attached),
            own.stored() | owed,
            list(own.track.declarations),
            self._lenders.bookmarks(),
            self._lenders.owners.stored(),
        )

    def batches(
        self, *, last: bool = False, awaited: bool = False, until: Bookmark | None = None
    ) -> Iterator[Batch]:
        """What the journals hold now, or up to `until`.

        With `last`, the run is over. With `awaited`, someone waits for this round.
        """
        own, restater = self._curves.own, self.restater
        end = until.position if until else own.track.end
        other_ends: dict[int, Position] = {}
        if until is not None:
            other_ends = self._lenders.as_at(until)
        elif self._takes_other_ranks:
            other_ends, taken_over = self._lenders.look(end, last=last, awaited=awaited)
            yield from self._serve(self._hand_over(taken_over))
        yield from self._read_rank(own, end)
        yield from self._read_attached(until)
        for rank, other_end in sorted(other_ends.items()):
            self._run.from_rank = rank
            yield from self._read_rank(self._lenders.finders[rank], other_end)
            self._run.from_rank = None
        owed: Iterable[Entry] = ()
        if restater and (last or not any(f.reach.redoing for f in self._curves.finders)):
            owed = chain(restater.settle(), restater.summary())
        yield from self._serve(owed)

    def survivors(self) -> Iterator[list[Entry]]:
        """The whole run less its void points: first the other records, then the curves."""
        own = self._curves.own.track
        for track in (own, *self._attached.values()):
            for attempt in sorted(track.sources):
                reader = Reader(self._folder.now(), track.sources[attempt])
                for frames in reader.scanner:
                    events = reader.events(frames)
                    taken = (e for e in events if track is own or isinstance(e, _FROM_ATTACHED))
                    others = [e for e in taken if not isinstance(e, (Media, *GOING_BACK))]
                    yield from self.batcher.batches(_with_resumed(others))
        yield from self.batcher.batches(self._curves.records())

    @property
    def _takes_other_ranks(self) -> bool:
        return not self._run.rank and self._run.world_size > 1 and self._destination.ranks != "all"

    def _read_rank(self, finder: ChangeFinder, end: Position) -> Iterator[Batch]:
        track, is_own = finder.track, finder is self._curves.own
        while track.position < end:
            most = self.batcher.most
            if self.restater and finder.is_before_first_point_of_restart:
                most = max(most, _FIRST_OF_A_RESTART)
            entries = track.read(most, end, tables=self._tables)
            if entries is not None:
                if is_own and (taken_over := self._lenders.owners.take_back(entries)):
                    # No bookmark holds here, as `entries` are read but not yet served.
                    for batch in self.batcher.batches(self._hand_over(taken_over)):
                        yield batch, None
                yield from self._serve(self._prepared(finder, entries))
            elif track.position.attempt >= end.attempt:
                break
            else:
                if self.restater and is_own:
                    yield from self._serve(self.restater.settle())
                    self.restater.next_attempt()
                finder.next_attempt()

    def _prepared(self, finder: ChangeFinder, entries: list[Entry]) -> Iterable[Entry]:
        is_own = finder is self._curves.own
        entries = _with_resumed(entries) if is_own else self._of_other_rank(entries)
        prepared: Iterable[Entry]
        if self.restater is not None:
            prepared = self.restater.follow(finder, entries)
        else:
            finder.pass_over(entries)
            unwanted = self._unwanted if is_own or self._mirrors else _OF_THE_RULE
            prepared = [entry for entry in entries if not isinstance(entry, unwanted)]
        if self._destination.follows_rewinds or self._mirrors:
            return prepared
        # It keeps every point, so it must not get a step again from a name's new owner.
        owners = self._lenders.owners
        repeated = owners.sent_before(entries)
        if not is_own:
            owners.note_sent(entries)
        if repeated and self.restater:
            self.restater.doubt_summary()
        return without(prepared, repeated) if repeated else prepared

    def _read_attached(self, until: Bookmark | None) -> Iterator[Batch]:
        own = self._curves.own
        for segment in [] if self._run.rank else self._folder.attached():
            number = segment.attempt
            if number not in self._attached:
                sources = {number: FolderSource(self._folder, 0, number)}
                start = Bookmark(Position(number, own.attached.get(number, 0)))
                self._attached[number] = self._track(sources, start)
            track = self._attached[number]
            end = Position(number, until.attached.get(number, 0)) if until else track.end
            while (entries := track.read(self.batcher.most, end, tables=self._tables)) is not None:
                own.attached[number] = track.position.offset  # which all ranks share
                taken: list[Entry] = [e for e in entries if isinstance(e, _FROM_ATTACHED)]
                self._run.attached_job = number - ATTACHED
                if self.restater is None:
                    for finder in self._curves.finders:
                        finder.pass_over(taken, attached=True)
                    yield from self._serve(taken)
                else:
                    yield from self._serve(self.restater.follow_attached(taken))
                self._run.attached_job = None

    def _hand_over(self, taken_over: set[str]) -> Iterable[Entry]:
        """For names whose curves now come from another rank than before."""
        self._lenders.owners.hand_over(taken_over)
        if not taken_over or self.restater is None:
            return ()
        return self.restater.restate([Change(frozenset(taken_over), FIRST_STEP, LAST_STEP)])

    def _of_other_rank(self, entries: list[Entry]) -> list[Entry]:
        """Its points under the names that it owns, and what is needed to make sense of them."""
        rank, ranks = self._run.from_rank, self._lenders.owners.ranks
        # One that applies the rule itself needs every name, to see which steps were trained again.
        points = only_names(entries, lambda name: self._mirrors or ranks.get(name) == rank)
        opening = [entry for entry in entries[:1] if self._mirrors and isinstance(entry, Start)]
        ending = [entry for entry in entries[-1:] if isinstance(entry, _OF_THE_RULE)]
        return [*opening, *self._new_definitions(entries, ranks), *points, *ending]

    def _track(
        self, sources: Mapping[int, JournalSource], start: Bookmark, *, is_own: bool = False
    ) -> Track:
        """Of the journals of another rank or an attached job, only new definitions are recalled."""
        track = Track(self._folder, sources, self._on_damage, start.position, start.declarations)
        earlier = track.earlier_descriptions()
        self.batcher.recall(earlier if is_own else map(self._new_definitions, earlier))
        return track

    def _new_definitions(self, entries: list[Entry], lent: Container[str] = ()) -> list[Entry]:
        """Those for names that have none so far, and for the names in `lent`."""
        definitions = (entry for entry in entries if isinstance(entry, Definition))
        return [d for d in definitions if d.name in lent or d.name not in self._run.definitions]

    def _on_damage(self) -> None:
        message = f"{self._run.key} misses records that are damaged in {self._run.dir}."
        self._once.warn("damage", message, loss=True)

    def _serve(self, entries: Iterable[Entry]) -> Iterator[Batch]:
        """Only the last batch has a bookmark, since the notes in it hold for all the entries."""
        batches = self.batcher.batches(entries)
        held = next(batches, [])
        for batch in batches:
            yield held, None
            held = batch
        yield held, self.bookmark


def _with_resumed(entries: list[Entry]) -> list[Entry]:
    first = entries[0] if entries else None
    if isinstance(first, Start) and first.attempt:
        return [first, Resumed(first.time, first.attempt), *entries[1:]]
    return entries
