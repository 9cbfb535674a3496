"""The files that a run stores: their names, aliases, earlier versions and removal.

Several ranks, child processes and attached jobs may do this at once. Each change is made in the
same order, so that a kill or a power cut at any point costs nothing that was stored before:
the new files reach the disk, then their name, then their record, and only then do older files go.
"""

from __future__ import annotations

import contextlib
import os
import shutil
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from burn_telemetry._journal import unfetched
from burn_telemetry._journal.child_logs import remove
from burn_telemetry._journal.fetched import FetchError
from burn_telemetry._journal.layout import RunFolder, Segment, as_name, names_in, on_disk
from burn_telemetry._journal.ledger import Author, Ledger, Stored, files_in, folders_of, rank_name
from burn_telemetry._journal.ledger_files import LedgerFiles
from burn_telemetry._journal.retention import Retention
from burn_telemetry._model.errors import TelemetryError
from burn_telemetry._model.notices import Once, warn, warn_of_loss
from burn_telemetry._model.records import (
    Alias,
    Artifact,
    ArtifactChanging,
    ArtifactContent,
    ArtifactFacts,
    ArtifactKept,
    ArtifactRemoved,
    Entry,
    Problem,
    Rollback,
)
from burn_telemetry._model.settings import Telemetry
from burn_telemetry._process.system import flush_to_disk
from burn_telemetry._read.facts import Facts
from burn_telemetry._read.state import start_of
from burn_telemetry._run.artifact_files import (
    ArtifactFiles,
    can_be_renamed,
    delete,
    own_files,
    sync_all,
)
from burn_telemetry._run.digests import Digest
from burn_telemetry._run.lineage import Lineage
from burn_telemetry._run.recorder import Recorder

# Another process holds a name only for some renames. After this many seconds, it has hung.
_PATIENCE = 30.0
_NOT_FOR_THE_JOURNAL = (ArtifactContent, ArtifactChanging, Rollback)


class Artifacts:
    def __init__(
        self,
        folder: RunFolder,
        segment: Segment,
        recorder: Recorder,
        settings: Telemetry,
        lineage: Lineage,
    ) -> None:
        self._folder = folder
        self._recorder = recorder
        self._settings = settings
        self._lineage = lineage
        self.author = Author(segment.rank, segment.attempt)
        self._files = ArtifactFiles(folder, segment)
        self._retention = Retention(settings.keep_artifacts, lambda rank: rank < self._world_size)
        self._ledger = Ledger(folder, self._retention)
        self._log = LedgerFiles(self._ledger, self.author)
        #: What the journals said when the run was opened, until it is in the ledger.
        self._earlier: Facts | None = Facts()
        self._lock = threading.RLock()
        self._is_in_use = False
        self._for_the_journal: deque[Entry] = deque()
        #: The names whose latest copy failed.
        self.failed: set[str] = set()
        #: The aliases that an adapter moves, so that the app need not.
        self.tended: set[str] = set()
        self._failures: Counter[str] = Counter()
        #: The step of the latest save, and the ledger's order when that last went back.
        self._step = self._went_back_at = -1
        #: The names that the app has saved in `artifacts/` more than once.
        self._rewritten: set[str] = set()
        self._once = Once()

    def take_over(self, facts: Facts) -> None:
        """Goes on from what was stored before this journal, and mends what a kill left undone."""
        self._earlier = facts
        if self.author.attempt and not self.author.is_attached:
            with contextlib.suppress(OSError), self._up_to_date():  # the next restart tries again
                self._recover()

    def store(
        self,
        path: str | os.PathLike[str],
        name: str | None,
        overwrite: bool,
        metadata: Mapping[str, Any] | None = None,
        *,
        move: bool = False,
        keep: bool = False,
        step: int | None = None,
    ) -> Path:
        """With `keep`, what has that name stays as an earlier version.

        `step` is for a file that was saved earlier than the run's present step.
        """
        source = Path(os.path.expanduser(path))
        inside = None if source.is_symlink() else self._ledger.name_of(source.resolve())
        if name is None:
            name = inside or as_name(Path(os.path.abspath(source)).name)
        stored_as = wanted = name

        def save(last_try: bool) -> None:
            nonlocal stored_as
            name = self._through_links(wanted)
            if inside != name or not source.exists():
                unfetched.fetch(source)
            with self._up_to_date():
                if step is None and self._recorder.step < self._step:
                    self._went_back_at = self._ledger.order
                self._step = self._recorder.step
                if move and not os.path.lexists(source) and self._another_rank_has(name):
                    return  # it has moved the file that all ranks were given
                self._check_source(source, inside if move and inside != name else None, move)
                if inside != name:  # before a long copy
                    self._must_keep(self._own_name(name), overwrite or keep)
            record = partial(self._record, step=step, metadata=metadata)
            if inside == name:
                self._take_in_place(name, record)
                return
            try:
                rename = move and not last_try and can_be_renamed(source, self._folder.path)
                if rename:
                    sync_all(source)
                ready = contextlib.nullcontext(source) if rename else self._files.copy_of(source)
                with ready as new:
                    sizes = files_in(new)
                    with self._making_room(name, overwrite, keep) as stored_as:
                        self._files.put(new, stored_as)
                        record(stored_as, sizes)
            except OSError:
                with self._up_to_date():
                    if not (move and not os.path.lexists(source) and self._another_rank_has(name)):
                        raise
                return
            self._compare_with_other_ranks(name, stored_as)
            if move and not rename:
                self._remove_original(source)

        self._attempt(wanted, save)
        return self._folder.artifacts / on_disk(stored_as)

    def refer(
        self,
        path: str | os.PathLike[str],
        name: str | None,
        overwrite: bool,
        metadata: Mapping[str, Any] | None,
    ) -> Path:
        """Records where a file, folder or URL is, without copying it."""
        recorder, where = self._recorder, os.fspath(path)
        local = "://" not in where
        where = (
            os.path.abspath(os.path.expanduser(where)) if local else recorder.redactor.text(where)
        )
        name = as_name(Path(where).name) if name is None else name

        def record(last_try: bool) -> None:
            place = Path(os.path.realpath(self._folder.artifact(name)))
            if local:
                _check_kind(unfetched.fetch(Path(where)))
            real = Path(os.path.realpath(where))
            is_there = local and (real.is_relative_to(place) or place.is_relative_to(real))
            with self._up_to_date():
                known = self._ledger.items.get(name)
                if known and known.reference == where and self._another_rank_has(name):
                    return
            with self._making_room(name, overwrite, keep=False, stays=is_there) as own:
                replaced = [] if is_there else self._ledger.within(own)
                self._add(
                    *(ArtifactRemoved(0.0, item.name) for item in replaced if item.name != own),
                    ArtifactRemoved(0.0, own),
                    ArtifactFacts(0.0, own, metadata=metadata, reference=where),
                )
                for item in replaced:
                    delete(self._ledger, item)
                item = self._ledger.items[own]
            if local:
                self._lineage.referred(Path(where), partial(self._note_digest, item, item.changes))

        self._attempt(name, record)
        return Path(where)

    def alias(self, existing: str, name: str, overwrite: bool) -> None:
        def link(last_try: bool) -> None:
            self._folder.artifact(existing)
            alias = self._through_links(name)
            if not self.failed.isdisjoint((existing, *folders_of(existing))):
                self._fail(name, f"the latest copy of {existing!r} failed")
                return
            with self._up_to_date():
                holder = self._ledger.holder(self._files_named(existing))
                with self._log.turn(holder.name if holder else existing, _PATIENCE):
                    self._log.catch_up()  # it may have been removed meanwhile
                    real = self._files_named(existing)
                    if alias in (real, *folders_of(real)):
                        raise ValueError(
                            f"the alias {name!r} would replace the artifact it stands for"
                        )
                    with (
                        self._second_name(real, alias) as new,
                        self._making_room(alias, overwrite, keep=False) as own,
                    ):
                        self._files.put(new, own)
                        self._add_durably(Alias(0.0, own, real))

        self._attempt(name, link)

    def describe(self, name: str, metadata: Mapping[str, Any]) -> None:
        """Gives an artifact or alias that is there its metadata."""
        with contextlib.suppress(OSError), self._up_to_date():
            self._add(ArtifactFacts(0.0, self._own_name(name), metadata=metadata))

    def metadata_of(self, name: str) -> Mapping[str, Any]:
        """Empty if the run has no such artifact, or its files are gone."""
        with contextlib.suppress(OSError), self._up_to_date():
            item = self._ledger.items.get(name)
            if item and not self._ledger.damage(self._ledger.content(item)):
                return item.metadata or {}
        return {}

    def rewind(self, step: int, *, whole: bool) -> None:
        """Lets each name be stored again. With `whole`, what is from `step` on is abandoned."""
        self._went_back_at = self._ledger.order
        with contextlib.suppress(OSError), self._up_to_date():
            if self._ledger.items:
                self._add(Rollback(0.0, step, None if whole else ()))
                if whole and not self.author.rank:
                    self._point_out_abandoned_aliases(step)

    def _point_out_abandoned_aliases(self, step: int) -> None:
        """Only the app knows where they belong now. One stored at `step` was just loaded."""
        apps = (i for i in self._ledger.items.values() if i.is_alias and i.name not in self.tended)
        aliases = list(map(self._ledger.content, apps))
        if stale := [alias for alias in aliases if alias.abandoned and alias.step != step]:
            which = ", ".join(f"{alias.name!r} (step {alias.step})" for alias in stale[:5])
            self._once.warn(
                f"abandoned {which}",
                f"an alias still names a checkpoint from training that was taken back: {which}. "
                "Move it with run.alias, or a restart may go on from those weights.",
            )

    @cached_property
    def _world_size(self) -> float:
        size = start_of(self._folder.segment(*self.author)).get("world_size")
        return size if isinstance(size, int) else float("inf")

    @contextlib.contextmanager
    def _up_to_date(self) -> Iterator[None]:
        """Gives this thread the ledger, with all that other processes have recorded so far."""
        is_outermost = False
        try:
            with self._lock, contextlib.ExitStack() as leaving:
                if is_outermost := not self._is_in_use:
                    self._is_in_use = True
                    leaving.callback(setattr, self, "_is_in_use", False)
                if self._earlier is None:
                    self._log.catch_up()
                else:
                    self._log.catch_up(self._earlier.artifact_records(self.author.rank))
                    self._earlier = None
                yield
        finally:
            # Not under the lock: a signal handler that saves may have interrupted `log`, and then
            # holds the journal's lock while it waits for this one.
            with contextlib.suppress(IndexError):
                while is_outermost:
                    self._recorder.write(self._for_the_journal.popleft())

    def _add(self, *records: Entry) -> None:
        added = self._log.add(*records)
        self._for_the_journal += (r for r in added if not isinstance(r, _NOT_FOR_THE_JOURNAL))

    def _add_durably(self, *records: Entry) -> None:
        """For files that are in place already. If the disk fails here, `_prune` removes nothing."""
        with contextlib.suppress(OSError):
            self._files.sync()
        self._add(*records)
        with contextlib.suppress(OSError):
            self._sync()

    def _sync(self) -> None:
        self._files.sync()
        self._log.sync()

    def _attempt(self, name: str, action: Callable[[bool], None]) -> None:
        """Wrong use raises. A fault of the disk gets a second try, and is then recorded."""
        self._recorder.check_open()
        for last_try in (False, True):
            try:
                action(last_try)
                break
            except OSError as error:
                if error.errno is None and not isinstance(error, shutil.Error):  # raised by us
                    raise
                if last_try:
                    self._fail(name, str(error))
            except FetchError as error:
                self._fail(name, str(error))
                break
        with contextlib.suppress(OSError):  # both are tried again with the next artifact
            # A restart from this checkpoint will not log the steps before it again.
            flush_to_disk(self._recorder.writer.path)
        with contextlib.suppress(OSError):
            self._prune()
        self._recorder.raise_failure()

    def _record(
        self,
        name: str,
        sizes: Mapping[str, int],
        *,
        step: int | None,
        metadata: Mapping[str, Any] | None,
        in_place: bool = False,
    ) -> None:
        step = self._recorder.step if step is None else step
        files = None if "" in sizes else sorted(sizes)
        self._add_durably(
            Artifact(0.0, max(step, 0), name, self._folder.artifacts / on_disk(name)),
            ArtifactContent(0.0, name, sum(sizes.values()), files, step >= 0, in_place),
            *([] if metadata is None else [ArtifactFacts(0.0, name, metadata=metadata)]),
        )
        self._digest(self._ledger.items[name])
        for around in self._ledger.around(name):
            self._take_out_of(around, name)

    def _take_out_of(self, folder: Stored, name: str) -> None:
        """Files of a folder artifact that are stored again by name no longer belong to it."""
        inside = name[len(folder.name) + 1 :]
        files = [f for f in folder.files or () if inside not in (f, *folders_of(f))]
        if len(files) < len(folder.files or ()):
            sizes = files_in(self._ledger.path(folder))
            size = sum(sizes.get(file, 0) for file in files)
            flags = folder.has_step, folder.in_place
            self._add(ArtifactContent(0.0, folder.name, size, sorted(files), *flags))
            self._digest(folder)

    def _take_in_place(self, name: str, record: Callable[..., None]) -> None:
        """The app has saved it in `artifacts/` itself, over whatever was there."""
        path = self._folder.artifact(name)
        sync_all(path)
        with self._up_to_date(), self._log.turn(name, _PATIENCE):
            self._log.catch_up()
            if self.author.is_attached:
                self._must_keep(name, overwrite=True)
            sizes, known = files_in(path), self._ledger.items.get(name)
            self._files.note_new(name)
            for file in filter(os.path.lexists, (path / on_disk(each) for each in sizes)):
                unfetched.remove_ticket(file)  # it has been saved over
            if known and self.author.rank and self._another_rank_has(name):
                files = None if "" in sizes else sorted(sizes)
                size = sum(sizes.values())
                self._add_durably(ArtifactContent(0.0, name, size, files, known.has_step, True))
                self._digest(known)
                return
            aliases = self._ledger.aliases_into(name)
            links = [alias for alias in aliases if not _holds_files(self._folder, alias)]
            record(name, sizes, in_place=True)
            self._add_durably(*(Alias(0.0, link.name, str(link.target)) for link in links))
            self.failed.discard(name)
            if known:
                self._rewritten.add(name)
            if known and links:
                self._once.warn(
                    "rewritten",
                    f"{path} was saved over in place, so the alias {links[0].name!r} names its new "
                    "content. To keep what an alias names, save each checkpoint under a new name.",
                )

    @contextlib.contextmanager
    def _making_room(
        self, wanted: str, overwrite: bool, keep: bool, *, stays: bool = False
    ) -> Iterator[str]:
        """Gives the name to store under, once nothing that is needed depends on its files.

        With `stays`, the caller leaves those files where they are.
        """
        with self._up_to_date(), contextlib.ExitStack() as turn:
            name = None
            while name != self._own_name(wanted):  # another rank may be quicker
                turn.close()
                name = self._own_name(wanted)
                turn.enter_context(self._log.turn(name, _PATIENCE))
                self._log.catch_up()
            assert name is not None
            keep = self._must_keep(name, overwrite or keep) or keep
            if not stays:
                self._files.restore(name)
                self._set_aside(name, keep)
            yield name
            self.failed.discard(wanted)
            with contextlib.suppress(OSError):  # a restart removes the old files
                self._sync()
                self._files.restore(name)

    def _must_keep(self, name: str, overwrite: bool) -> bool:
        """Whether what has this name is to stay as a version. Raises if it may not be replaced.

        Work that is done again, after a restart or a rewind, may store each name again once.
        """
        ledger, path = self._ledger, self._folder.artifact(name)
        held = ledger.within(name) or ledger.around(name)[: int(unfetched.lexists(path))]
        is_the_runs = any(not item.author.is_attached for item in (*held, *ledger.around(name)))
        if self.author.is_attached and is_the_runs and not path.is_symlink():
            raise FileExistsError(f"{name!r} is an artifact of the run itself: use another name")
        held = [item for item in held if not item.is_kept]
        since = max(ledger.rewound_at, self._went_back_at)
        own = [item for item in held if item.author == self.author and item.order > since]
        if own and not overwrite:
            raise FileExistsError(f"the run already has an artifact {name!r}: pass overwrite=True")
        return len(own) < len(held)

    def _set_aside(self, name: str, keep: bool) -> None:
        """Saves what must outlive the files of `name`: a version, or the aliases that name them."""
        ledger, files, path = self._ledger, self._files, self._folder.artifact(name)
        item, aliases = ledger.items.get(name), ledger.aliases_into(name)
        displaces = item is not None and self._another_rank_has(name)
        if not unfetched.lexists(path) or (not displaces and (path.is_symlink() or _is_link(item))):
            return
        known = [*ledger.within(name), *ledger.around(name)]
        ours = {file for each in known for file in own_files(ledger, each)}
        is_foreign = not path.is_symlink() and any(
            path / on_disk(file) not in ours for file in files_in(path)
        )
        if displaces or keep or is_foreign:
            kept_as = rank_name(name, item.author.rank) if item and displaces else None
            if kept_as is None or unfetched.lexists(self._folder.artifact(kept_as)):
                kept_as = ledger.free_version(name)
            if item and item.target and path.is_symlink():
                files.link(item.target, kept_as)
            else:
                files.duplicate(name, kept_as)
            for alias in aliases:
                if not _holds_files(self._folder, alias):
                    files.link(kept_as + str(alias.target)[len(name) :], alias.name)
            files.sync()
            self._add(ArtifactKept(0.0, name, kept_as))
            for each in ledger.within(kept_as):
                self._digest(each)
            if is_foreign:
                warn(f"{path} held files that the run has no record of. They are now {kept_as!r}.")
        else:
            for alias in aliases:
                if not _holds_files(self._folder, alias):
                    files.duplicate(str(alias.target), alias.name)
            files.sync()
            self._add(ArtifactChanging(0.0, name))
            for alias in aliases:
                self._digest(ledger.items[alias.name])
        self._sync()

    def _own_name(self, name: str) -> str:
        """Rank zero takes a name from any other rank. The others give way."""
        item, rank = self._ledger.items.get(name), self.author.rank
        if rank and item and item.author.rank != rank and not item.author.is_attached:
            return rank_name(name, rank)
        return name

    def _another_rank_has(self, name: str) -> bool:
        item = self._ledger.items.get(name)
        if item is None or item.is_kept or item.author.is_attached or self.author.is_attached:
            return False
        return item.author.rank != self.author.rank

    def _compare_with_other_ranks(self, name: str, own: str) -> None:
        """Where ranks store the same files under one name, the disk holds them once."""
        with contextlib.suppress(OSError):  # both copies then stay
            if self._world_size > 1:
                self._share_with_other_ranks(name, own)

    def _share_with_other_ranks(self, name: str, own: str) -> None:
        with self._up_to_date():
            twins = [own] if own != name else []
            if not self.author.rank:  # it may have displaced the rank that came first
                twins = [rank_name(name, rank) for rank in self._ranks_with(name)][:1]
            plain = self._ledger.items.get(name)
            for twin in twins if plain and not plain.in_place else ():
                with self._log.turn(twin, 0.0) as is_free:
                    self._log.catch_up()
                    if is_free and twin in self._ledger.items:
                        self._files.share_equal_files(name, twin)
            if twins:
                self._once.warn(
                    "ranks",
                    f"several ranks store the artifact {name!r}, so each but the first has its "
                    f"own, such as {twins[0]!r}. If they are alike, store it on rank 0 only.",
                )

    def _ranks_with(self, name: str) -> Iterator[int]:
        """The ranks that stored `name` first, and then had to give it up."""
        for rank in range(1, int(min(self._world_size, 1 << 16))):
            twin = self._ledger.items.get(rank_name(name, rank))
            if twin and twin.first_name == name:
                yield rank

    def _through_links(self, name: str) -> str:
        """A name below an alias means that place in the folder that the alias names."""
        path = self._folder.artifact(name)
        return self._ledger.name_of(path.parent.resolve() / path.name) or name

    def _files_named(self, name: str) -> str:
        """The name of the files that `name` stands for, for this rank."""
        ledger = self._ledger
        twin = ledger.items.get(rank_name(name, self.author.rank))
        item = twin if twin and self._another_rank_has(name) else ledger.items.get(name)
        if item and item.reference:
            raise ValueError(f"{name!r} is only a reference, which takes no alias")
        path = ledger.path(item) if item else self._folder.artifact(name)
        real = ledger.name_of(path.resolve()) if unfetched.exists(path) else None
        if real is None or not ledger.leaving.keys().isdisjoint((real, *folders_of(real))):
            if item:
                with contextlib.suppress(FileNotFoundError):
                    os.stat(path)  # `exists` takes a fault of the disk for absence
            raise FileNotFoundError(f"the run has no artifact {name!r}: log_artifact it first")
        return real

    def _second_name(self, real: str, alias: str) -> contextlib.AbstractContextManager[Path]:
        """A link, unless the app is likely to save over those files, as over a `last.pt`."""
        holder = self._ledger.holder(real)
        if holder and holder.in_place:
            is_numbered = any(character.isdigit() for character in holder.name)
            if holder.name in self._rewritten or not is_numbered:
                return self._files.copy_of(unfetched.fetch(self._folder.artifact(real)))
        return self._files.link_to(real, alias)

    def _check_source(self, source: Path, taken_from: str | None, move: bool) -> None:
        """`taken_from` is its name in the run, if it is to be moved away from there."""
        _check_kind(source)
        real, folder = source.resolve(), self._folder.now()
        if folder.artifacts.resolve().is_relative_to(real):
            raise ValueError(
                f"cannot log the artifact {source}: it contains the run's own artifacts"
            )
        is_stored = taken_from and (
            self._ledger.holder(taken_from) or self._ledger.within(taken_from)
        )
        if is_stored or (move and real.is_relative_to(folder.journal.resolve())):
            raise ValueError(
                f"cannot move {source}: it belongs to the run already. Leave out move=True, or "
                "give it a further name with run.alias"
            )

    def _remove_original(self, source: Path) -> None:
        try:
            with self._lock:
                self._sync()
            remove(source)
        except OSError as error:
            warn(f"{source} is stored with the run, but was not removed: {error.strerror}.")

    def _digest(self, item: Stored) -> None:
        """Only files of a known size get one: others may have been emptied by a power cut."""
        if item.digest is None and item.size is not None and not item.reference:
            if unfetched.below(self._ledger.path(item)):
                return
            changes = item.changes
            self._lineage.stored(
                self._ledger.path(item),
                item.files,
                partial(self._is_as_it_was, item, changes),
                partial(self._note_digest, item, changes),
            )

    def _is_as_it_was(self, item: Stored, changes: int) -> bool:
        return self._ledger.items.get(item.name) is item and item.changes == changes

    def _note_digest(self, item: Stored, changes: int, digest: Digest) -> None:
        # A signal handler may close the run in the middle of a save, and wait for this thread.
        if not self._lock.acquire(timeout=_PATIENCE):
            return
        try:
            with self._log.turn(item.name, _PATIENCE):
                self._log.catch_up()
                is_true = self._is_as_it_was(item, changes) and item.size in (None, digest.size)
                if not is_true or self._recorder.closed:
                    return
                (record,) = self._log.add(ArtifactFacts(0.0, item.name, *digest))
        finally:
            self._lock.release()
        self._recorder.write(record)

    def _fail(self, name: str, reason: str) -> None:
        recorder = self._recorder
        self.failed.add(name)
        self._failures[name] += 1
        when = f"at step {max(recorder.step, 0)} (failure {self._failures[name]})"
        text = f"the artifact {name!r} was not stored {when}: {reason}"
        if unfetched.exists(self._folder.artifacts / on_disk(name)):
            text += f"; {name!r} still names the files from before"
        text = recorder.redactor.text(text)
        recorder.write(Problem(time.time(), text))
        if self._settings.strict:
            recorder.fail(TelemetryError(text))
        else:
            warn_of_loss(f"{text}.")

    def _prune(self) -> None:
        """Removes what `keep_artifacts` covers but does not keep, unless an alias needs it."""
        if not self._settings.keep_artifacts:
            return
        with self._up_to_date(), contextlib.ExitStack() as turns:
            names = {item.name for item in self._retention.to_remove(self._ledger.is_named)}
            # A digest is noted within moments. If another rank is removing them, this one need not.
            if names and all(turns.enter_context(self._log.turn(n, 0.1)) for n in sorted(names)):
                self._log.catch_up()
                going = self._retention.to_remove(self._ledger.is_named)
                if names.issuperset(item.name for item in going):
                    self._sync()
                    self._add(*(ArtifactChanging(0.0, item.name, leaving=True) for item in going))
            self._finish_removals()

    def _finish_removals(self) -> None:
        for name in list(self._ledger.leaving):
            self._sync()
            with self._log.turn(name, 0.0) as is_free:
                self._log.catch_up()
                if is_free and name in self._ledger.leaving:
                    delete(self._ledger, self._ledger.leaving[name])
                    self._add(ArtifactRemoved(0.0, name))

    def _recover(self) -> None:
        ledger, folder = self._ledger, self._folder.now()
        set_aside = set(names_in(folder.ledger))
        for name in [n for n in ledger.items if folder.replaced_artifact(n).name in set_aside]:
            with self._log.turn(name, _PATIENCE):
                self._files.restore(name)
        damaged = {item: ledger.damage(item, thorough=True) for item in ledger.items.values()}
        self._retention.distrust({item for item, damage in damaged.items() if damage})
        for item, damage in damaged.items():
            if item.author.rank == self.author.rank and not item.author.is_attached:
                if damage is None:
                    self._digest(item)
                elif os.path.lexists(folder.artifacts):
                    self._once.warn("damaged", f"{damage}. Go on from an earlier checkpoint.")
        self._finish_removals()
        if not self.author.rank:
            self._mend_links()

    def _mend_links(self) -> None:
        ledger = self._ledger
        for name, target in list(ledger.links()):
            item = ledger.items.get(name)
            if item is None or item.target != target:  # moved just before a kill, or by hand
                self._add(Alias(0.0, name, target))
                self._went_back_at = ledger.order
        for alias in [item for item in ledger.items.values() if _is_link(item)]:
            was_dropped = not unfetched.lexists(self._folder.artifacts / on_disk(alias.name))
            if was_dropped and unfetched.exists(ledger.path(alias)):
                self._files.link(str(alias.target), alias.name)


def _is_link(item: Stored | None) -> bool:
    """Whether it is an alias whose files belong to another name."""
    return item is not None and item.is_alias and item.target is not None


def _holds_files(folder: RunFolder, alias: Stored) -> bool:
    path = folder.artifact(alias.name)
    return unfetched.exists(path) and not path.is_symlink()


def _check_kind(source: Path) -> None:
    if not source.exists():
        raise FileNotFoundError(
            f"cannot log the artifact {source}: there is no such file or folder"
        )
    if not (source.is_file() or source.is_dir()):
        raise ValueError(f"cannot log the artifact {source}: it is not a file or a folder")
