"""The files that a run stores: their names, aliases, earlier versions and removal."""

from __future__ import annotations

import itertools
import os
import re
import shutil
import time
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any

from burn_telemetry._journal.layout import RunFolder, Segment
from burn_telemetry._model.errors import TelemetryError
from burn_telemetry._model.notices import warn_of_loss
from burn_telemetry._model.records import (
    Alias,
    Artifact,
    ArtifactFacts,
    ArtifactKept,
    ArtifactRemoved,
    Problem,
)
from burn_telemetry._model.settings import Telemetry
from burn_telemetry._read.facts import Facts, is_attached
from burn_telemetry._read.summary import summarize
from burn_telemetry._run.artifact_files import ArtifactFiles
from burn_telemetry._run.lineage import Lineage
from burn_telemetry._run.recorder import Recorder

_VERSION = re.compile(r"\.v\d+(?=(\.[^./]*)?$)")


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
        self._files = ArtifactFiles(folder, segment)
        self._recorder = recorder
        self._settings = settings
        self._lineage = lineage
        #: The names that earlier attempts stored, and this one has not.
        self.earlier: set[str] = set()
        #: The names whose latest copy failed.
        self.failed: set[str] = set()
        self._failures: Counter[str] = Counter()
        #: What the run has copied, oldest first.
        self._stored: list[str] = []
        self._references: set[str] = set()
        #: For an attached job, the names that belong to the run itself.
        self._reserved: set[str] = set()

    def take_over(self, facts: Facts) -> None:
        """Goes on from what was stored before this journal."""
        self.earlier, known, own = set(facts.artifacts()), facts.artifact_facts(), set()
        stored: list[str] = []
        for order, record in facts.ordered(Artifact, Alias, ArtifactKept, ArtifactRemoved):
            if not is_attached(order):
                own.add(record.name)
                if isinstance(record, ArtifactKept):
                    stored = [record.kept_as if n == record.name else n for n in stored]
                stored = [n for n in stored if n != record.name]
                stored += [record.name] * isinstance(record, Artifact)
        if self._settings.attach is not None:
            self._reserved = (own | set(stored)) & self.earlier
            self.earlier -= self._reserved
        else:
            self._stored = stored
            for name in stored:
                if name not in known or not known[name].digest:
                    self._lineage.stored(name)

    def store(
        self,
        path: str | os.PathLike[str],
        name: str | None,
        overwrite: bool,
        metadata: Mapping[str, Any] | None = None,
        *,
        keep: bool = False,
    ) -> Path:
        """With `keep`, what has that name stays as an earlier version."""
        folder, recorder, source = self._folder, self._recorder, Path(os.path.expanduser(path))
        name = Path(os.path.abspath(source)).name if name is None else name

        def copy() -> None:
            _check_source(source)
            if folder.artifacts.resolve().is_relative_to(source.resolve()):
                raise ValueError(
                    f"cannot log the artifact {source}: it contains the run's own artifacts"
                )
            target = self._replace(name, partial(self._files.copy, source), overwrite, keep)
            recorder.write(Artifact(time.time(), max(recorder.step, 0), name, target))
            if metadata is not None:
                recorder.write(ArtifactFacts(time.time(), name, metadata=metadata))
            self._stored.append(name)
            self._lineage.stored(name)

        self._attempt(name, copy)
        return folder.artifacts / name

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
        name = Path(where).name if name is None else name

        def record() -> None:
            if local:
                _check_source(Path(where))
            self._replace(name, self._files.vacate, overwrite, keep=False)
            recorder.write(ArtifactRemoved(time.time(), name))
            recorder.write(ArtifactFacts(time.time(), name, metadata=metadata, reference=where))
            self._references.add(name)
            if local:
                self._lineage.referred(name, Path(where))

        self._attempt(name, record)
        return Path(where)

    def alias(self, existing: str, name: str, overwrite: bool) -> None:
        def link() -> None:
            folder = self._folder.now()
            source, target = folder.artifact(existing), folder.artifact(name)
            if any(PurePosixPath(existing).is_relative_to(failed) for failed in self.failed):
                return self._fail(name, f"the latest copy of {existing!r} failed")
            if existing in self._references:
                raise ValueError(f"{existing!r} is only a reference, which takes no alias")
            if not source.exists():
                raise FileNotFoundError(
                    f"the run has no artifact {existing!r}: log_artifact it first"
                )
            if (source := source.resolve()).is_relative_to(target.parent.resolve() / target.name):
                raise ValueError(f"the alias {name!r} would replace the artifact it stands for")
            real = source.relative_to(folder.artifacts.resolve()).as_posix()
            self._replace(name, partial(self._files.link, source), overwrite, keep=False)
            return self._recorder.write(Alias(time.time(), name, real))

        self._attempt(name, link)

    def _attempt(self, name: str, action: Callable[[], None]) -> None:
        """Wrong use raises. A fault of the disk gets a second try, and is then recorded."""
        self._recorder.check_open()
        for last_try in (False, True):
            try:
                action()
                self._prune()
                break
            except OSError as error:
                if error.errno is None and not isinstance(error, shutil.Error):  # raised by us
                    raise
                if last_try:
                    self._fail(name, str(error))
        self._recorder.raise_failure()

    def _replace(
        self, name: str, put: Callable[[Path, Path | None], None], overwrite: bool, keep: bool
    ) -> Path:
        """A resumed run redoes work, so it may store again, once, what an earlier attempt has."""
        folder = self._folder.now()
        target = folder.artifact(name)
        keep = keep or name in self.earlier
        if any(_overlap(Path(name), Path(n)) for n in self._reserved) and not os.path.islink(
            target
        ):
            raise FileExistsError(f"{name!r} is an artifact of the run itself: use another name")
        if (_exists(target) or name in self._references) and not (overwrite or keep):
            if not self._is_an_attached_jobs(name):
                raise FileExistsError(
                    f"the run already has an artifact {name!r}: pass overwrite=True"
                )
            keep = True
        kept_as = None
        if keep and target.exists() and not target.is_symlink():
            kept_as = next(n for n in _versions(name) if not _exists(folder.artifact(n)))
        self._lineage.replacing(name)
        try:
            put(target, folder.artifact(kept_as) if kept_as else None)
        except OSError:
            if name in self._stored:
                self._lineage.stored(name)
            raise
        if kept_as:
            self._recorder.write(ArtifactKept(time.time(), name, kept_as))
            self._stored = [kept_as if other == name else other for other in self._stored]
            self._lineage.stored(kept_as)
        self._stored = [other for other in self._stored if other != name]
        for names in (self.earlier, self.failed, self._references):
            names.discard(name)
        return target

    def _is_an_attached_jobs(self, name: str) -> bool:
        """Whether another job has taken the name meanwhile, which must not end this one."""
        if name in self._stored or not self._folder.attached():
            return False
        facts = summarize(self._folder, self._folder.segments()).facts
        return any(is_attached(order) and r.name == name for order, r in facts.ordered(Artifact))

    def _fail(self, name: str, reason: str) -> None:
        recorder = self._recorder
        self.failed.add(name)
        self._failures[name] += 1
        when = f"at step {max(recorder.step, 0)} (failure {self._failures[name]})"
        text = f"the artifact {name!r} was not stored {when}: {reason}"
        if os.path.exists(self._folder.artifacts / name):
            text += f"; {name!r} still names the files from before"
        text = recorder.redactor.text(text)
        recorder.write(Problem(time.time(), text))
        if self._settings.strict:
            recorder.fail(TelemetryError(text))
        else:
            warn_of_loss(f"{text}.")

    def _prune(self) -> None:
        """Removes what `keep_artifacts` covers but does not keep, unless an alias names it."""
        covered, kept = set(), set()
        for glob, count in self._settings.keep_artifacts.items():
            matches = [n for n in self._stored if _matches(n, glob)]
            covered.update(matches)
            kept.update(matches[-count:])
        for name in covered - kept:
            try:
                path = self._folder.artifact(name).resolve()
                if any(_overlap(path, named) for named in self._files.aliases().values()):
                    continue
                self._lineage.replacing(name)
                self._files.vacate(path)
            except OSError:
                continue  # it is tried again with the next artifact
            self._recorder.write(ArtifactRemoved(time.time(), name))
            self._stored.remove(name)


def _check_source(source: Path) -> None:
    if not source.exists():
        raise FileNotFoundError(
            f"cannot log the artifact {source}: there is no such file or folder"
        )
    if not (source.is_file() or source.is_dir()):
        raise ValueError(f"cannot log the artifact {source}: it is not a file or a folder")


def _exists(path: Path) -> bool:
    """Unlike `os.path.lexists`, it does not take a fault for absence."""
    return path.is_symlink() or path.exists()


def _versions(name: str) -> Iterable[str]:
    """`model.v1.pt`, `model.v2.pt` and so on."""
    stem, suffix = os.path.splitext(name)
    return (f"{stem}.v{number}{suffix}" for number in itertools.count(1))


def _matches(name: str, glob: str) -> bool:
    return fnmatchcase(name, glob) or fnmatchcase(_VERSION.sub("", name), glob)


def _overlap(one: Path, other: Path) -> bool:
    return one.is_relative_to(other) or other.is_relative_to(one)
