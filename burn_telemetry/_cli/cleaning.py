"""What takes the room in one stored run, what may go, and removing that.

A removal is recorded first and made afterwards. So a kill at any point leaves a run without damage,
and the same command goes on from there.
"""

from __future__ import annotations

import contextlib
import errno
import glob
import os
import re
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from typing import NamedTuple

from burn_telemetry._compare.entry import Entry
from burn_telemetry._delivery.cursor import Cursor
from burn_telemetry._delivery.sync.exclusive import exclusive
from burn_telemetry._journal.child_logs import remove
from burn_telemetry._journal.files import is_folder, read_json
from burn_telemetry._journal.layout import RunFolder, names_in
from burn_telemetry._journal.ledger import Author, Ledger, Stored, plain_name
from burn_telemetry._journal.ledger_files import LedgerFiles
from burn_telemetry._journal.notes import add_note
from burn_telemetry._journal.retention import Retention
from burn_telemetry._journal.room import REMOVED, sizes_in
from burn_telemetry._model.notices import damage_in
from burn_telemetry._model.records import Alias, ArtifactChanging, ArtifactRemoved, OutputsRemoved
from burn_telemetry._process.heartbeat import is_alive
from burn_telemetry._read.facts import concerns_an_artifact
from burn_telemetry._read.state import RunState, ending_of, find_runs, holds_run, read_state
from burn_telemetry._read.summary import summarize
from burn_telemetry._run.artifact_files import delete, own_files, remove_empty_folders

KINDS = ("artifacts", "journal", "media", "outputs", "other")
_RESTART = re.compile(r"a(\d+)\.claim")


class Choice(NamedTuple):
    """What the flags ask to remove."""

    artifacts: Sequence[str] = ()
    outputs: bool = False
    runs: bool = False


class Removal(NamedTuple):
    """`kind` is artifact, output or run, and `size` the bytes that it frees."""

    kind: str
    name: str
    size: int


class Cleaning:
    """One run as it is now, and what `choice` would remove of it."""

    def __init__(self, entry: Entry, choice: Choice) -> None:
        self._entry, self._choice = entry, choice
        self._state = state = read_state(Path(str(entry.path)))
        self._folder = state.folder
        #: For a run that may go on, it tells the latest checkpoint from the others.
        self._retention = Retention(dict.fromkeys(_with_contents(choice.artifacts), 1), _always)
        self._log = LedgerFiles(Ledger(self._folder, self._retention), Author(0, 0))
        ranks = sorted({0, *(segment.rank for segment in state.segments)})
        facts = {rank: summarize(self._folder, state.segments, rank).facts for rank in ranks}
        self._log.catch_up(s for rank in ranks for s in facts[rank].artifact_records(rank))
        self._ledger = ledger = self._log.ledger
        for name, target in list(ledger.links()):
            if name not in ledger.items or ledger.items[name].target != target:
                ledger.apply(self._log.author, Alias(0.0, name, target))
        self._cursors = list(Cursor.stored(self._folder))
        #: What stays although the flags cover it, and why.
        self.remarks: list[str] = []
        self._artifacts: list[Stored] = []
        self._outputs: list[Path] = []
        self.is_whole_run = False
        if any(choice):
            self._choose()

    @property
    def names(self) -> list[str]:
        return list(self._ledger.items)

    def sizes(self) -> dict[str, int]:
        """The bytes of the run's folder, by kind."""
        folder = self._folder
        outputs = {path for cursor in self._cursors for path in cursor.progress.outputs.sizes()}
        places = [(folder.media, "media"), (folder.journal, "journal")]
        places += [(path, "outputs") for path in self._wandb_folders()]
        stored = {file for item in self._ledger.items.values() for file in self._files_of(item)}
        sizes = dict.fromkeys(KINDS, 0)
        for path, size in sizes_in(folder.path):
            kind = "artifacts" if path in stored else "outputs" if path in outputs else "other"
            sizes[next((k for place, k in places if path.is_relative_to(place)), kind)] += size
        return sizes

    def removals(self) -> list[Removal]:
        freed = _Freed()
        if self.is_whole_run:
            files = [file for item in self._artifacts for file in self._files_of(item)]
            for place in (self._folder.journal, *self._wandb_folders()):
                files += (Path(p, name) for p, _, names in os.walk(place) for name in names)
            return [Removal("run", self._entry.name, freed.by([*files, *self._outputs]))]
        return [
            *(Removal("artifact", a.name, freed.by(self._files_of(a))) for a in self._artifacts),
            *(Removal("output", self._relative(p), freed.by([p])) for p in self._outputs),
        ]

    def _choose(self) -> None:
        choice, ledger = self._choice, self._ledger
        if _is_live(self._state) or self._entry.live:
            self.remarks.append("it is still running, so nothing is removed")
            return
        if _is_in_a_live_job(self._state):
            self.remarks.append("its job is still running, so nothing is removed")
            return
        if self._folder.journal.is_symlink():
            self.remarks.append("its journal is behind a link, so nothing is removed")
            return
        self.is_whole_run = choice.runs
        if self._folder.artifacts.is_symlink() and (choice.artifacts or choice.runs):
            self.remarks.append("its artifacts are behind a link, so they stay")
        elif choice.runs:
            self._artifacts = [*ledger.leaving.values(), *self._artifacts_of_the_run()]
        elif choice.artifacts:
            self._artifacts = [*ledger.leaving.values(), *self._artifacts_not_needed()]
        if choice.outputs or choice.runs:
            self._outputs = list(self._outputs_that_can_go())

    def _artifacts_of_the_run(self) -> list[Stored]:
        items = [item for item in self._ledger.items.values() if not item.reference]
        apps = {i for i in items if i.in_place and not matches(i.name, self._choice.artifacts)}
        if apps:
            self.remarks.append(
                "what the app saved in artifacts/ itself stays, unless --artifacts names it"
            )
        return [item for item in items if item not in apps]

    def _artifacts_not_needed(self) -> list[Stored]:
        ledger, entry = self._ledger, self._entry
        chosen = [
            item
            for item in ledger.items.values()
            if matches(item.name, self._choice.artifacts) and not (item.is_alias or item.reference)
        ]
        free = [item for item in chosen if not ledger.is_named(item.name)]
        if len(free) < len(chosen):
            self.remarks.append("what an alias names stays")
        damaged = {item for item in chosen if ledger.damage(item, thorough=True)}
        why = "it was preempted" * (self._state.status == "preempted" and not entry.completed)
        if any(ledger.is_named(item.name) for item in damaged):
            why = "what an alias names is damaged"
        if why:
            self._retention.distrust(damaged)
            older = set(self._retention.to_remove(ledger.is_named))
            needed = {item for item in free if not (item in older or item.author.is_attached)}
            if needed:
                self.remarks.append(f"{why}, so the latest whole checkpoint stays")
            return [item for item in free if item not in needed]
        return free

    def _outputs_that_can_go(self) -> Iterator[Path]:
        """Only files in the run's folder that are still as their destination wrote them."""
        folder = self._folder
        problems = [
            each for each in damage_in(self._entry.problems) if not concerns_an_artifact(each)
        ]
        if (problems or any(map(self._is_ahead, self._cursors))) and not self.is_whole_run:
            self.remarks.append("its journal is damaged, so its outputs may hold more, and stay")
            return
        for cursor in self._cursors:
            changed = cursor.progress.outputs.damaged()
            for path, size in cursor.progress.outputs.sizes().items():
                if not (size and path.is_file() and path.is_relative_to(folder.path)):
                    continue
                is_stored = any(map(path.is_relative_to, (folder.journal, folder.artifacts)))
                if path in changed:
                    self.remarks.append(f"{self._relative(path)} has been changed, so it stays")
                elif self._is_within(path) and not is_stored:
                    yield path

    def remove(self) -> None:
        self._remove_artifacts()
        if self._outputs:
            note = OutputsRemoved(time.time(), [self._relative(path) for path in self._outputs])
            _recorded(partial(add_note, self._folder, note), self._remove_outputs)
        if self.is_whole_run:
            self._remove_run()

    def _remove_artifacts(self) -> None:
        log, items = self._log, self._artifacts
        if not items:
            return
        log.add(*(ArtifactChanging(0.0, item.name, leaving=True) for item in items))

        def remove_files() -> None:
            for item in items:
                delete(self._ledger, item)

        _recorded(log.sync, remove_files)
        log.add(*(ArtifactRemoved(0.0, item.name) for item in items))

    def _remove_outputs(self) -> None:
        for path in self._outputs:
            path.unlink(missing_ok=True)

    def _remove_run(self) -> None:
        root = self._folder.path
        for path in self._wandb_folders():
            remove(path)
        outputs = (path for cursor in self._cursors for path in cursor.progress.outputs.sizes())
        emptied = {root / "wandb", *(place for path in outputs for place in path.parents)}
        for place in sorted((p for p in emptied if root in p.parents), reverse=True):
            if self._is_within(place):
                self._remove_if_spent(place)
        remove_empty_folders(self._folder.artifacts)
        remove(root / REMOVED)
        self._folder.journal.rename(root / REMOVED)

    def _remove_if_spent(self, place: Path) -> None:
        """A destination's folder goes with its last file, its mark of ownership and dead links."""
        for path in (place / name for name in names_in(place)):
            owner = read_json(path) if path.name == ".run.json" else None
            is_mark = owner is not None and owner.get("id") == self._entry.id
            is_dead = path.is_symlink() and not path.exists()
            if is_mark or (is_dead and path.resolve().is_relative_to(self._folder.path.resolve())):
                path.unlink()
        with contextlib.suppress(OSError):  # it holds more
            place.rmdir()

    def _wandb_folders(self) -> list[Path]:
        """Those of our destination, which bear the run's id. The app may use W&B itself too."""
        place, run_id = self._folder.path / "wandb", glob.escape(self._state.info.id)
        found = [] if place.is_symlink() or "/" in run_id else sorted(place.glob(f"*-{run_id}*"))
        return [path for path in found if run_id and is_folder(path)]

    def _is_ahead(self, cursor: Cursor) -> bool:
        """Whether it was given more than the journal now has, as after a lost node."""
        journal = self._folder.segment(cursor.rank, cursor.progress.position.attempt).path
        return cursor.progress.position.offset > (journal.stat().st_size if journal.exists() else 0)

    def _is_within(self, path: Path) -> bool:
        """Whether a path below the run's folder gets there without a link or a `..`."""
        root = self._folder.path
        return path.resolve() == root.resolve() / path.relative_to(root)

    def _files_of(self, item: Stored) -> Iterable[Path]:
        return own_files(self._ledger, item)

    def _relative(self, path: Path) -> str:
        return path.relative_to(self._folder.path).as_posix()


def clean(entry: Entry, choice: Choice) -> tuple[list[Removal], list[str]]:
    """Removes what `choice` covers, and returns that and the remarks on what stays.

    Raises `OSError` or `TelemetryError`.
    """
    folder = RunFolder(Path(str(entry.path)))
    # A restart waits for this claim, and one that has begun is seen when the run is read again.
    with exclusive(folder):
        cleaning = Cleaning(entry, choice)
        removals = cleaning.removals()
        cleaning.remove()
    if cleaning.is_whole_run:
        # A sweep's plan needs the mark, and so does a restart that looks for a run below this one.
        finish_removal(folder.path, keep_mark=bool(entry.sweep or any(find_runs(folder.path))))
    return removals, cleaning.remarks


def finish_removal(run_dir: Path, *, keep_mark: bool = True) -> None:
    """Empties what was the run's `journal/`."""
    mark = run_dir / REMOVED
    for name in names_in(mark):
        if name != "run.json" or not keep_mark:
            remove(mark / name)
    if not keep_mark:
        mark.rmdir()
        with contextlib.suppress(OSError):  # the app has files there
            run_dir.rmdir()


def unfinished_removals(root: Path) -> Iterator[Path]:
    """The folders below `root` in which a `clean --runs` was killed."""
    for parent, folders, _ in os.walk(root):
        mark = Path(parent, REMOVED)
        if REMOVED in folders and not mark.is_symlink() and set(names_in(mark)) - {"run.json"}:
            yield mark.parent
        folders[:] = [name for name in folders if name not in (REMOVED, "journal", "artifacts")]


def removed_outputs(state: RunState) -> list[str]:
    """The destinations' files that `clean` has removed and `sync` has not written again."""
    names = (n for note in state.notes if isinstance(note, OutputsRemoved) for n in note.files)
    return sorted({name for name in names if not os.path.lexists(state.folder.path / name)})


def matches(name: str, globs: Sequence[str]) -> bool:
    spellings = (name, plain_name(name))
    return any(fnmatchcase(each, g) for g in _with_contents(globs) for each in spellings)


def _with_contents(globs: Sequence[str]) -> list[str]:
    """A glob that names a folder covers what is in it."""
    return [each for g in globs for each in (g.rstrip("/"), f"{g.rstrip('/')}/*")]


def _always(rank: int) -> bool:
    return True


def _recorded(record: Callable[[], None], remove_files: Callable[[], None]) -> None:
    """On a disk that is too full for the record, the files go first."""
    try:
        record()
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        remove_files()
        record()
    else:
        remove_files()


def _is_live(state: RunState) -> bool:
    """Also while a job is attached to it, or a restart has claimed it and not yet begun."""
    folder, files = state.folder, names_in(state.folder.journal)
    claims = (match for match in map(_RESTART.fullmatch, files) if match)
    starting = [match[0] for match in claims if f"r0-a{match[1]}.journal" not in files]
    return (
        state.live
        or state.status == "running"
        or any(ending_of(segment)["live"] for segment in folder.attached())
        or any(is_alive(read_json(folder.journal / name) or {}) for name in starting)
    )


def _is_in_a_live_job(state: RunState) -> bool:
    """A child run lies below the run that opened it."""
    above = filter(holds_run, state.folder.path.parents) if state.info.parent else ()
    jobs = (job for job in map(read_state, above) if job.info.id == state.info.parent)
    return any(_is_live(job) or job.job_running or _is_in_a_live_job(job) for job in jobs)


class _Freed:
    """A file with several names frees its bytes with the last of them."""

    def __init__(self) -> None:
        self._names: Counter[tuple[int, int]] = Counter()

    def by(self, files: Iterable[Path]) -> int:
        size = 0
        for file in files:
            with contextlib.suppress(FileNotFoundError):
                status = file.lstat()
                self._names[status.st_dev, status.st_ino] += 1
                if self._names[status.st_dev, status.st_ino] == status.st_nlink:
                    size += 0 if file.is_symlink() else status.st_size
        return size
