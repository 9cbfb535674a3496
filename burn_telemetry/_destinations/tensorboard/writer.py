"""One rank's records into its event files, exactly once."""

from __future__ import annotations

import contextlib
import copy
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from operator import itemgetter
from pathlib import Path
from typing import Any

from burn_telemetry._destinations.base import RunInfo
from burn_telemetry._destinations.output_files import metadata, staged
from burn_telemetry._destinations.tensorboard import notes, summaries
from burn_telemetry._destinations.tensorboard.events import EventFile, ScalarRow, summary_record
from burn_telemetry._destinations.tensorboard.folder import file_name, link, own_folder
from burn_telemetry._model.naming import path_part
from burn_telemetry._model.notices import Once
from burn_telemetry._model.records import (
    Definition,
    Media,
    Params,
    Record,
    Resumed,
    Rewind,
    Scalars,
)

_MAIN = ""
_MOST_SHAPES = 256

#: Where some of a row's values go: what takes the record, what encodes it, what picks the values.
_Route = tuple[Callable[[bytes], None], Callable[..., bytes], Callable[[Any], Any] | None]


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
        self._once = Once()
        if not self._is_as_left():
            for stage in run.state.get("sizes", ()):
                (self._folder / self._relative(stage)).unlink(missing_ok=True)
            run.state.clear()
            run.state.update(split=split, sizes={_MAIN: 0}, notes={}, resumed={}, time=run.started)
            run.replay = True
        with self._whole():
            for stage in run.state["sizes"]:
                self._file(stage)
            self._note(notes.opening(run))

    def write(self, records: Sequence[Record]) -> None:
        run, routes = self._run, self._routes
        with self._whole():
            for record in records:
                if type(record) is not Scalars:
                    self._other(record)
                    continue
                step, _, time, _, _, names, values = record
                for add, encode, pick in routes.get(names) or self._find_routes(names):
                    add(encode(time, step, pick(values) if pick else values))
            kinds = set(map(type, records))
            # Not before the first point: a TensorBoard that is running would miss `log_params`.
            noted = summaries.HPARAMS_TAG in run.state["notes"]
            if Params in kinds if noted else kinds & {Scalars, Media}:
                self._note(notes.parameters(run))
            if records:
                run.state["time"] = records[-1].time

    def close(self, status: str) -> None:
        run = self._run
        if status != "running":
            ended = run.ended or run.state["time"]
            with self._whole():
                self._note(notes.parameters(run))
                self._note(notes.ending(run, status, ended), ended)
        self._release()

    def _is_as_left(self) -> bool:
        try:
            return self._run.state["split"] == self._split and all(
                (self._folder / self._relative(stage)).stat().st_size >= size
                for stage, size in self._run.state["sizes"].items()
            )
        except (KeyError, FileNotFoundError):
            return False

    @contextlib.contextmanager
    def _whole(self) -> Iterator[None]:
        """Stores all that the block adds or, raising, none of it."""
        state = self._run.state
        before = copy.deepcopy(state)
        try:
            yield
            state["sizes"].update(self._store())
        except BaseException:
            state.clear()
            state.update(before)
            self._release()
            raise

    def _store(self) -> dict[str, int]:
        return {stage: file.store() for stage, file in self._files.items()}

    def _release(self) -> None:
        self._routes.clear()
        self._described.clear()
        while self._files:
            stage, file = self._files.popitem()
            with contextlib.suppress(OSError):
                file.close(self._run.state["sizes"].get(stage, 0))

    def _relative(self, stage: str) -> Path:
        return Path(self._rank, stage and path_part(stage), file_name(self._run))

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
            routes.append((self._file(stage).add, row.record, _picker(list(tags), len(names))))
        if len(self._routes) >= _MOST_SHAPES:
            self._routes.clear()
        if not fresh:
            self._routes[names] = routes
        return routes

    def _other(self, record: Record) -> None:
        state = self._run.state
        if isinstance(record, Media):
            self._media(record)
        elif isinstance(record, Definition):
            self._routes.clear()
        elif isinstance(record, Resumed):
            self._withdraw(notes.STATUS_TAG, summaries.END_TAG)
            state["resumed"] = state["sizes"] | self._store()
        elif isinstance(record, Rewind):
            self._rewind(record)

    def _media(self, record: Media) -> None:
        stage, tag = self._place(record.name)
        try:
            summary = summaries.media(tag, record.value)
        except Exception as error:  # it would fail again, and hold up all that follows
            self._once.warn(record.name, f"{self._run.key} cannot show {record.name!r}: {error}")
        else:
            if summary:
                self._file(stage).add(summary_record(record.time, record.step, summary))

    def _rewind(self, record: Rewind) -> None:
        state = self._run.state
        if record.step <= 0:  # the step of the notes
            self._withdraw(*state["notes"])
        for stage in state["sizes"] | self._store():
            resumed_at = state["resumed"].get(stage, 0)
            self._file(stage).rewind(record.time, record.step, resumed_at, self._run.progress)
        self._note(notes.opening(self._run))
        self._routes.clear()
        self._described.clear()

    def _note(self, by_tag: Mapping[str, bytes], time: float | None = None) -> None:
        file, offsets = self._file(_MAIN), self._run.state["notes"]
        for tag, summary in by_tag.items():
            record = summary_record(time or self._run.started, 0, summary)
            if tag not in offsets or not file.holds(offsets[tag], record):
                self._withdraw(tag)
                offsets[tag] = file.store()
                file.add(record)
                file.store()

    def _withdraw(self, *tags: str) -> None:
        for tag in tags:
            if (offset := self._run.state["notes"].pop(tag, None)) is not None:
                self._file(_MAIN).withdraw(offset)


def _picker(indices: list[int], count: int) -> Callable[[Any], Any] | None:
    if len(indices) == count:
        return None
    if len(indices) == 1:
        return itemgetter(slice(indices[0], indices[0] + 1))
    return itemgetter(*indices)
