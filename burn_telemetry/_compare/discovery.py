"""The runs and planned jobs below some folders, read in time that does not grow with length."""

from __future__ import annotations

import itertools
import os
from collections.abc import Sequence
from pathlib import Path

from burn_telemetry._compare.entry import UNREADABLE, Entry, by_sweep, grouped
from burn_telemetry._compare.fields import asks_for_size, table_of
from burn_telemetry._compare.index import Index, Stamps
from burn_telemetry._compare.keys import (
    adopt_parameters,
    number_hidden_values,
    settings_that_differ,
)
from burn_telemetry._compare.planned import Unfinished, planned_jobs, unfinished
from burn_telemetry._compare.points import PointReader
from burn_telemetry._compare.progress import track
from burn_telemetry._compare.where import Condition, select
from burn_telemetry._journal.fetched import FetchError, shown
from burn_telemetry._journal.files import read_json
from burn_telemetry._journal.frames import FORMAT_VERSION
from burn_telemetry._journal.layout import RunFolder
from burn_telemetry._model.errors import TelemetryError
from burn_telemetry._model.notices import Once
from burn_telemetry._read.state import find_runs, holds_run, read_state, walk
from burn_telemetry._read.summary import Follower
from burn_telemetry._read.sweep_plan import PLAN_FILE, SweepPlan, read_plan
from burn_telemetry._remote.fetch.urls import Folder
from burn_telemetry._remote.heads import HEADS, head_keys


class NoRuns(TelemetryError):
    """A folder holds no run, or not yet."""


def existing_folder(given: str | os.PathLike[str]) -> Path:
    return Folder(given).refresh()


def one_run(path: Path) -> Path:
    """`path` if it holds a run, or else the only run below it."""
    if holds_run(path):
        return path
    below = list(itertools.islice(find_runs(path), 2))
    if len(below) > 1:
        raise TelemetryError(f"{path} holds several runs: name one, such as {below[0]}")
    if not below:
        raise NoRuns(f"there is no run in {shown(path)}")
    return below[0]


class Finder:
    """Reads what is below `roots` and meets every filter of `where`.

    Asked again, it reads only what is new in each journal. If it `follows` the runs, that holds
    for their curves too, at the price of keeping those in memory.
    """

    def __init__(
        self,
        *roots: str | os.PathLike[str],
        where: Sequence[str] = (),
        indexed: bool = True,
        follows: bool = False,
    ) -> None:
        self._conditions = [Condition(text) for text in where]
        folders = [Folder(root) for root in roots]
        self._at_urls = [folder for folder in folders if folder.is_remote]
        self.roots = [folder.path if folder.is_remote else folder.refresh() for folder in folders]
        #: After a read, the sweeps that have jobs left to run, whatever the filter.
        self.unfinished: list[Unfinished] = []
        self._indexed = indexed
        self._followers: dict[tuple[Path, str], Follower] = {}
        self._follows = follows
        self._point_readers: dict[tuple[str | None, str | None], PointReader] = {}
        self._once = Once()

    def read(self, quiet: bool = False) -> list[Entry]:
        """Raises `TelemetryError` if there is nothing that can be read."""
        for folder in self._at_urls:
            folder.refresh(quiet=quiet)
        entries = self._matching(quiet)
        for entry in entries if self._follows else ():
            entry.points = self._point_readers.setdefault((entry.path, entry.id), PointReader(True))
        return entries

    def _matching(self, quiet: bool) -> list[Entry]:
        keys = [key for condition in self._conditions for key in condition.keys]
        with Index(self.roots if self._indexed else ()) as index:
            entries = None if asks_for_size(keys) else index.answer(self._conditions, self._entry)
            if entries is not None:
                self.unfinished = index.unfinished
                return entries
            entries = self._scan(index, quiet)
        if not self._conditions:
            return entries
        rows = select(self._conditions, table_of(entries, keys), len(entries))
        # One that cannot be read might have matched.
        for entry in entries:
            if entry.status == UNREADABLE:
                self._once.warn(entry.path, f"the filter cannot see into a run: {entry.cause}")
        return [entries[row] for row in rows]

    def _scan(self, index: Index, quiet: bool) -> list[Entry]:
        stamps, plans, runs = Stamps(), dict[Path, SweepPlan](), dict[Path, str]()
        empty = [root for root in self.roots if not self._walk(root, stamps, plans, runs)]
        will_store = not empty and index.takes(len(runs))

        def entry_at(path: Path, where: str) -> Entry:
            if entry := index.unchanged(path, where, stamps):
                return entry
            if will_store:
                stamps.add_run(path)
            return self._entry(path, where)

        entries = [entry_at(*run) for run in track(runs.items(), "reading runs", quiet=quiet)]
        entries += planned_jobs(plans, entries, entry_at, stamps.add)
        if not entries:
            raise NoRuns(f"there are no runs in {', '.join(map(shown, self.roots))}")
        if all(entry.status == UNREADABLE for entry in entries):
            raise TelemetryError(entries[0].problems[0])
        for root in empty:
            self._once.warn(root, f"there are no runs in {shown(root)}")
        _link_copies(entries)
        _link_children(entries)
        adopt_parameters(entries)
        number_hidden_values(entries)
        _name_starts([entry for entry in entries if "start" in entry.child])
        entries = [entry for jobs in by_sweep(entries) for entry in jobs]
        self.unfinished = unfinished(plans, entries)
        if will_store:
            index.store(entries, stamps, self.unfinished)
        return entries

    def _walk(
        self, root: Path, stamps: Stamps, plans: dict[Path, SweepPlan], runs: dict[Path, str]
    ) -> bool:
        """Returns whether it found anything."""
        base, found, mirrored = root.resolve(), False, set[Path]()
        for path, is_run, files in walk(base, lambda _: stamps.spoil()):
            stamps.add(path)
            if is_run:
                below = str(path)[len(str(base)) :].lstrip(os.sep)
                runs[path] = below if len(self.roots) == 1 and below else shown(root / below)
            if PLAN_FILE in files:
                stamps.add(path / PLAN_FILE)
                if plan := read_plan(path):
                    plans[path] = plan
                else:
                    why = "so jobs without a run are not listed"
                    self._once.warn(path, f"{shown(path / PLAN_FILE)} is damaged, {why}")
                    stamps.spoil()
            if (
                path.name == "heads"
                and path.match(HEADS)
                and head_keys(f"{HEADS}/{n}" for n in files)
            ):
                mirrored.add(path.parent.parent)
            found = found or is_run or path in plans
        if mirrored:
            # Their sweeps would be listed as if the folders of all jobs were gone.
            for folder in {run.parent for run in mirrored}:
                plans.pop(folder, None)
            advice = f"{root} holds runs as telemetry.remote stores them: read file://{base}"
            if not any(run.is_relative_to(base) for run in runs):
                raise TelemetryError(advice)
            self._once.warn(base, f"{advice} to have them too")
            stamps.spoil()
        return found

    def _entry(self, path: Path, where: str) -> Entry:
        try:
            state = read_state(path)
            follower = self._followers.get((path, state.info.id)) or Follower(state.folder)
            entry = Entry.of(state, follower.summary(state.segments), where)
        except FetchError:  # the run is no less readable than the others
            raise
        except (TelemetryError, OSError) as error:
            version = (read_json(RunFolder(path).identity) or {}).get("format")
            too_new = isinstance(version, int) and version > FORMAT_VERSION
            problems = [shown(str(error))]
            return Entry(where, UNREADABLE, str(path), where, problems=problems, too_new=too_new)
        self._followers[path, state.info.id] = follower
        state.info.environment = {}  # most of a run's weight in memory
        return entry


def _link_copies(entries: Sequence[Entry]) -> None:
    for twins in grouped(entries, lambda entry: entry.id or entry):
        for entry in twins if len(twins) > 1 else ():
            entry.copies = [other.where for other in twins[:10] if other is not entry]
            entry.linked = True


def _link_children(entries: Sequence[Entry]) -> None:
    """Makes `parent` the job's first run, and gives each child what the job returned."""
    parents = {entry.id: entry.parent for entry in entries if entry.id and entry.parent}
    for entry in entries:
        seen = set()
        while entry.parent in parents and entry.parent not in seen:
            seen.add(entry.parent)
            entry.parent = parents[str(entry.parent)]
    for runs in grouped(entries, lambda entry: entry.parent or entry.id or entry):
        if any(run.child for run in runs):
            result = next((run.result for run in runs if run.result), ())
            # The first `bt.start` of a job is a sibling of the later ones.
            first = {"start": 0} if any("start" in run.child for run in runs) else {}
            for run in runs:
                run.child, run.result, run.linked = {**first, **run.child}, result, True


def _name_starts(runs: Sequence[Entry]) -> None:
    """A key that every job sets alike for each of its starts, as `fold`, tells them apart too."""
    settings = [{**run.params, **run.config} for run in runs]
    keys = [*settings_that_differ(runs), *(runs[0].params if runs else ())]
    for key in keys:
        if all(key in own for own in settings):
            pairs = zip(runs, settings, strict=True)
            by_start = {(repr(run.child["start"]), repr(own[key])) for run, own in pairs}
            starts, values = map(set, zip(*by_start, strict=True))
            if len(by_start) == len(starts) and len(values) > 1:
                for run, own in zip(runs, settings, strict=True):
                    run.child = {**run.child, key: own[key]}
