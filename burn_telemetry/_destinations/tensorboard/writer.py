"""One rank's records into its event files, exactly once."""

from __future__ import annotations

import contextlib
import copy
import math
import time
from array import array
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import cast

from burn_telemetry._destinations.base import RunInfo
from burn_telemetry._destinations.encoding import markdown_block, utf8
from burn_telemetry._destinations.output_files import metadata, staged
from burn_telemetry._destinations.tensorboard import notes, summaries
from burn_telemetry._destinations.tensorboard.events import (
    EventFile,
    ScalarRow,
    Slot,
    Stored,
    start_record,
    summary_record,
)
from burn_telemetry._destinations.tensorboard.folder import file_name, link, own_folder
from burn_telemetry._destinations.tensorboard.order import FEW_TAGS, HighestSteps, add_in_order
from burn_telemetry._model.naming import path_part
from burn_telemetry._model.notices import Once
from burn_telemetry._model.records import Entry, Level
from burn_telemetry._model.values import Text
from burn_telemetry.records import (
    Alert,
    Definition,
    Media,
    Params,
    Record,
    Resumed,
    Retract,
    Rewind,
    Scalars,
    ScalarTable,
)

_MAIN = ""
_MOST_SHAPES = 256
_MARK_EVERY, _MOST_MARKS = 1 << 20, 64
# While the run goes on, sorting takes at most this share of the time.
_SORTING_SHARE = 0.02

#: Where some of a row's values go: what takes the record, what encodes it, and which they are.
_Route = tuple[Callable[[bytes], None], ScalarRow, list[int] | None]


class EventWriter:
    """Keeps in `run.state` the size of each stage's file and the offset of each note.

    A note is a summary about the whole run. TensorBoard keeps the first hyperparameters and status
    that it reads, so a note that changes is withdrawn and written anew.
    """

    def __init__(self, run: RunInfo, root: Path, split: bool, links: bool) -> None:
        self._run, self._split, self._links = run, split, links
        self._rank = f"rank{run.rank}" if run.rank else ""
        self._folder = own_folder(run, root)
        self._files: dict[str, EventFile] = {}
        self._routes: dict[tuple[str, ...], list[_Route]] = {}
        self._described: set[str] = set()
        #: By stage and tag, the numbers that the latest `Retract` withdrew at its only step.
        self._slots: dict[tuple[str, str], Slot] = {}
        self._slots_step = 0
        self._once = Once()
        if not self._is_as_left():
            for stage in run.state.get("sizes", ()):
                self._path(stage).unlink(missing_ok=True)
            run.state.clear()
            run.state.update(split=split, sizes={_MAIN: 0}, notes={}, time=run.started)
            run.state["step"] = -(1 << 63)
            run.replay = True
        self._highest = HighestSteps(run.state["step"])
        self._sorted_originals: dict[str, list[int]] = {}
        self._sort_after = (0.0, 0)
        with self._whole():
            for stage in run.state["sizes"]:
                self._file(stage)
            self._note(notes.opening(run))

    def write(self, records: Sequence[Record]) -> None:
        run = self._run
        with self._whole():
            for is_point, group in groupby(records, lambda r: type(r) in (Scalars, Media)):
                if is_point:
                    self._points(cast("list[Scalars | Media]", list(group)))
                else:
                    for record in group:
                        self._other(record)
            kinds = set(map(type, records))
            # Not before the first point: a TensorBoard that is running would miss `log_params`.
            noted = summaries.HPARAMS_TAG in run.state["notes"]
            if Params in kinds if noted else kinds & {Scalars, ScalarTable, Media}:
                self._note(notes.parameters(run))
            if records:
                run.state["time"] = records[-1].time

    def flush(self) -> None:
        self._withdraw_originals()
        moment, size = self._sort_after
        if time.monotonic() >= moment and sum(self._run.state["sizes"].values()) >= size:
            self._sort()

    def close(self, status: str) -> None:
        run = self._run
        if status != "running":
            self._withdraw_originals()
            self._sort()
            ended = run.ended or run.state["time"]
            with self._whole():
                self._note(notes.parameters(run))
                self._note(notes.ending(run, status, ended), ended)
        self._release()

    def _points(self, points: list[Scalars | Media]) -> None:
        routes, state = self._routes, self._run.state
        if self._slots:
            points = [rest for point in points for rest in self._refill(point)]
        for point in points:
            if isinstance(point, Media):
                self._media(point)
                continue
            step, _, logged, _, _, names, values, _ = point
            for add, row, own in routes.get(names) or self._find_routes(names):
                add(row.record(logged, step, [values[i] for i in own] if own else values))
        if unsorted := self._highest.note(points):
            # The tags are None once there are too many to keep.
            known = state.get("unsorted_tags") if "unsorted" in state else []
            tags = {*(known or ()), *map(self._tag, unsorted)}
            state["unsorted_tags"] = None if known is None or len(tags) > FEW_TAGS else sorted(tags)
            state["unsorted"] = min(state.get("unsorted", math.inf), *unsorted.values())
        state["step"] = self._highest.overall

    def _refill(self, point: Scalars | Media) -> list[Scalars | Media]:
        """Puts numbers where a `Retract` has withdrawn their like, and returns the rest.

        A number added at the end would be out of order, and its whole curve would have to follow.
        """
        if isinstance(point, Media) or point.step != self._slots_step:
            return [point]
        rest = []
        for name, value in zip(point.names, point.values, strict=True):
            stage = self._place(name)[0]
            if (slot := self._slots.pop((stage, self._tag(name)), None)) is None:
                rest.append((name, value))
            else:
                self._run.files_edited = True
                self._file(stage).refill(slot, value)
        if not rest:
            return []
        names, values = zip(*rest, strict=True)
        return [point._replace(names=names, values=values)]

    def _table(self, table: ScalarTable) -> None:
        steps, _, times, _, _, names, values = table
        if (steps[1:] < steps[:-1]).any() or (self._slots and steps[0] <= self._slots_step):
            self._points([*table.rows()])
            return
        # The first and last row settle the descriptions, and what is known about the order.
        first, last = table.rows([0, -1])
        self._points([first])
        for add, row, own in self._routes.get(names) or self._find_routes(names):
            add(row.records(times[1:-1], steps[1:-1], values[1:-1, own or slice(None)]))
        self._points([last])

    def _sort(self) -> None:
        state = self._run.state
        if "unsorted" not in state:
            return
        started, before = time.monotonic(), sum(state["sizes"].values())
        with self._whole():
            step, progress = state.pop("unsorted"), self._run.progress
            tags, originals = state.pop("unsorted_tags", None), {}
            for stage in state["sizes"]:
                found = partial(self._summaries, stage, step)
                originals[stage] = add_in_order(self._file(stage), found, tags, progress)
            self._slots = {}
        self._sorted_originals = originals
        self._withdraw_originals()
        # Not again before as many bytes are new as were copied, so that the file grows linearly.
        moment = started + (time.monotonic() - started) / _SORTING_SHARE
        self._sort_after = (moment, 2 * sum(state["sizes"].values()) - before)

    def _withdraw_originals(self) -> None:
        """Only once their copies are stored. After a kill in between, the file is made anew."""
        for stage, offsets in self._sorted_originals.items():
            self._withdraw_at(stage, offsets)
        self._sorted_originals = {}

    def _is_as_left(self) -> bool:
        try:
            state = self._run.state
            return (
                "step" in state
                and state["split"] == self._split
                and all(
                    self._path(stage).stat().st_size >= size
                    for stage, size in state["sizes"].items()
                )
            )
        except (KeyError, FileNotFoundError):
            return False

    @contextlib.contextmanager
    def _whole(self) -> Iterator[None]:
        """Stores all that the block adds or, raising, none of it."""
        state = self._run.state
        before, slots = copy.deepcopy(state), (dict(self._slots), self._slots_step)
        try:
            yield
            state["sizes"].update(self._store())
            self._add_marks()
            self._run.files = {self._path(stage): size for stage, size in state["sizes"].items()}
        except BaseException:
            state.clear()
            state.update(before)
            self._slots, self._slots_step = slots
            self._highest = HighestSteps(self._highest.overall)
            self._release()
            raise

    def _add_marks(self) -> None:
        """Notes now and then an offset in each file, and a step that no earlier event exceeds."""
        state = self._run.state
        for stage, size in state["sizes"].items():
            marks = state.setdefault("marks", {}).setdefault(stage, [[0, 0]])
            if size >= marks[-1][0] + _MARK_EVERY:
                marks.append([size, max(0, state["step"])])
                if len(marks) > _MOST_MARKS:  # restarts go back a little more often than far
                    del marks[1 : _MOST_MARKS // 2 : 2]

    def _summaries(self, stage: str, step: int) -> Iterator[Stored]:
        """Those at `step` and later. The part of the file that can have none is not read."""
        marks = self._run.state.get("marks", {}).get(stage, ())
        start = max((offset for offset, highest in marks if highest < step), default=0)
        for stored in self._file(stage).summaries(step, start):
            self._run.progress()
            yield stored

    def _store(self) -> dict[str, int]:
        return {stage: file.store() for stage, file in self._files.items()}

    def _release(self) -> None:
        self._routes.clear()
        self._described.clear()
        while self._files:
            stage, file = self._files.popitem()
            with contextlib.suppress(OSError):  # the next opening cuts it back
                file.close(self._run.state["sizes"].get(stage, 0))

    def _relative(self, stage: str) -> Path:
        return Path(self._rank, stage and path_part(stage), file_name(self._run))

    def _path(self, stage: str) -> Path:
        return self._folder / self._relative(stage)

    def _file(self, stage: str) -> EventFile:
        if stage not in self._files:
            run, relative = self._run, self._relative(stage)
            path = self._folder / relative
            self._files[stage] = EventFile(path, run.state["sizes"].get(stage, 0), run.started)
            if self._links:
                try:
                    link(run.dir / relative, path, run.dir)
                except OSError as error:
                    self._once.warn("link", f"{run.key} cannot link to its event files: {error}")
        return self._files[stage]

    def _place(self, name: str) -> tuple[str, str]:
        """The stage whose file takes `name`, and its tag there."""
        stage, tag = staged(self._run, name) if self._split else (None, name)
        return "eval" if stage == "valid" else stage or _MAIN, tag

    def _tag(self, name: str) -> str:
        """As it is in the file."""
        return utf8(self._place(name)[1])

    def _find_routes(self, names: tuple[str, ...]) -> list[_Route]:
        """A metric's first row carries its description, and so is encoded by itself."""
        definitions = self._run.definitions
        fresh = definitions.keys() & set(names) - self._described
        self._described |= fresh
        stages: dict[str, dict[int, str]] = defaultdict(dict)
        for index, name in enumerate(names):
            stage, tag = self._place(name)
            stages[stage][index] = tag
        routes: list[_Route] = []
        for stage, tags in stages.items():
            about = [metadata(definitions[names[i]]) if names[i] in fresh else {} for i in tags]
            row = ScalarRow(list(tags.values()), list(map(summaries.scalar_metadata, about)))
            own = list(tags) if len(stages) > 1 else None
            routes.append((self._file(stage).add, row, own))
        if len(self._routes) >= _MOST_SHAPES:
            self._routes.clear()
        if not fresh:
            self._routes[names] = routes
        return routes

    def _other(self, record: Entry) -> None:
        if isinstance(record, ScalarTable):
            self._table(record)
        elif isinstance(record, Definition):
            self._routes.clear()
        elif isinstance(record, Alert):
            # At the highest step so far, as the default loader drops texts when steps go back.
            step = max(0, self._run.state["step"])
            text = Text(markdown_block(f"{record.level}: {record.text}"))
            self._points([Media(step, 0, record.time, Level.FIT, {}, "_run/alerts", text)])
        elif isinstance(record, Resumed):
            self._withdraw(notes.STATUS_TAG, summaries.END_TAG)
        elif isinstance(record, Rewind):
            self._rewind(record)
        elif isinstance(record, Retract):
            self._retract(record)

    def _media(self, record: Media) -> None:
        stage, tag = self._place(record.name)
        try:
            summary = summaries.media(tag, record.value)
        except Exception as error:
            if getattr(error, "errno", None):  # such as a codec's file that cannot be opened now
                raise
            # It would fail again, and hold up all that follows.
            self._once.warn(record.name, f"{self._run.key} cannot show {record.name!r}: {error}")
        else:
            if summary:
                self._file(stage).add(summary_record(record.time, record.step, summary))

    def _rewind(self, record: Rewind) -> None:
        """One of TensorBoard's loaders obeys `START`. For the other, summaries are withdrawn."""
        state = self._run.state
        if record.step <= 0:  # the step of the notes
            self._withdraw(*state["notes"])
        for stage in state["sizes"] | self._store():
            offsets = (stored.offset for stored in self._summaries(stage, record.step))
            self._withdraw_at(stage, array("q", offsets))
            self._file(stage).add(start_record(record.time, record.step))
        if record.step <= self._slots_step:
            self._slots = {}
        state["step"] = min(self._highest.overall, record.step - 1)
        self._highest = HighestSteps(state["step"])
        self._note(notes.opening(self._run))
        self._routes.clear()
        self._described.clear()

    def _retract(self, record: Retract) -> None:
        tags: dict[str, set[str]] = defaultdict(set)
        for name in record.names:
            tags[self._place(name)[0]].add(self._tag(name))
        self._slots, self._slots_step = {}, record.step
        for stage in tags.keys() & (self._run.state["sizes"] | self._store()):
            for stored in self._summaries(stage, record.step):
                if stored.step <= record.last_step:
                    self._run.files_edited = True
                    slots = self._file(stage).withdraw_tags(stored, tags[stage])
                    if record.step == record.last_step:
                        self._slots.update(((stage, tag), slot) for tag, slot in slots.items())
        self._routes.clear()
        self._described.difference_update(record.names)

    def _note(self, by_tag: Mapping[str, bytes], at: float | None = None) -> None:
        file, offsets = self._file(_MAIN), self._run.state["notes"]
        for tag, summary in by_tag.items():
            record = summary_record(at or self._run.started, 0, summary)
            if tag not in offsets or not file.holds(offsets[tag], record):
                self._withdraw(tag)
                offsets[tag] = file.store()
                file.add(record)
                file.store()

    def _withdraw(self, *tags: str) -> None:
        for tag in tags:
            if (offset := self._run.state["notes"].pop(tag, None)) is not None:
                self._withdraw_at(_MAIN, [offset])

    def _withdraw_at(self, stage: str, offsets: Sequence[int]) -> None:
        if offsets:
            self._run.files_edited = True
            self._file(stage).withdraw(offsets)
