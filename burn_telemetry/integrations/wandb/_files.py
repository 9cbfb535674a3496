"""`wandb.Artifact` and `wandb.save`, over a run's own artifacts."""

from __future__ import annotations

import contextlib
import glob
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import IO, Any

from burn_telemetry._capture.plain import plain
from burn_telemetry._journal.ledger import plain_name
from burn_telemetry._model.errors import TelemetryError
from burn_telemetry._model.notices import warn_of_loss
from burn_telemetry._read.load import load
from burn_telemetry._run import internal
from burn_telemetry._run.run import Run
from burn_telemetry.integrations._stand_ins import Absent, absent

StrPath = str | os.PathLike[str]


class Artifact:
    """Stored as a folder of its name. Logging the name again keeps the earlier version.

    Args:
        name: Its name in the run.
        type, description, metadata: They are stored as its metadata.
        storage: It has no effect.
    """

    def __init__(
        self,
        name: str,
        type: str | None = None,
        description: str | None = None,
        metadata: Mapping[str, Any] | None = None,
        **storage: Any,
    ) -> None:
        self.name, self.type, self.description = name, type, description
        self.metadata = dict(metadata or {})
        self._references: dict[str, str] = {}
        self._values: dict[str, Any] = {}
        # Files are copied when they are added, as apps delete them before they log the artifact.
        self._scratch = tempfile.TemporaryDirectory(prefix="burn-telemetry-")
        self._folder = Path(self._scratch.name, "files")

    def add_file(self, local_path: StrPath, name: str | None = None, **caching: Any) -> None:
        """Copies a file into it.

        Args:
            local_path: The file.
            name: Its name inside; by default the file's.
            caching: It has no effect.
        """
        with _guarded(local_path):
            shutil.copyfile(local_path, self._place(name or Path(local_path).name))

    def add_dir(self, local_path: StrPath, name: str | None = None, **caching: Any) -> None:
        """Copies a folder's content into it.

        Args:
            local_path: The folder.
            name: A subfolder to put it in.
            caching: It has no effect.
        """
        with _guarded(local_path):
            shutil.copytree(local_path, self._place(name or ""), dirs_exist_ok=True)

    def add_reference(self, uri: str, name: str | None = None, **checks: Any) -> None:
        """Records where a file or URL is, without a copy.

        Args:
            uri: Where it is.
            name: By default, the last part of `uri`.
            checks: It has no effect.
        """
        self._references[name or Path(uri).name] = uri.removeprefix("file://")

    def add(self, obj: Any, name: str, overwrite: bool = False) -> None:
        """A table or an image is logged as a value, under `<artifact>/<name>`.

        Args:
            obj: The value.
            name: Its name inside.
            overwrite: It has no effect: a later value replaces an earlier one.
        """
        self._values[name] = obj

    def new_file(self, name: str, mode: str = "x", encoding: str | None = None) -> IO[Any]:
        """Opens a file inside it, to write to.

        Args:
            name: Its name inside.
            mode, encoding: As for `open`.
        """
        return open(self._place(name), mode, encoding=encoding)

    def wait(self, timeout: float | None = None) -> Artifact:
        """Returns at once, as `log_artifact` has already stored it.

        Args:
            timeout: It has no effect.
        """
        return self

    def download(self, root: StrPath | None = None, **caching: Any) -> str:
        """Returns the folder that has its files.

        Args:
            root: A folder to copy them to. Without it, nothing is copied.
            caching: It has no effect.
        """
        return str(
            shutil.copytree(self._folder, root, dirs_exist_ok=True) if root else self._folder
        )

    def __getattr__(self, name: str) -> Absent:
        return absent("wandb.Artifact", name)

    def _place(self, name: str) -> Path:
        path = Path(os.path.normpath(self._folder / name))
        if not path.is_relative_to(self._folder):
            raise ValueError(f"the name {name!r} leads out of the artifact")
        path.parent.mkdir(parents=True, exist_ok=True)
        return path

    def _store(self, run: Run, aliases: Iterable[str], step: int) -> None:
        facts = {"type": self.type, "description": self.description}
        metadata = {key: value for key, value in facts.items() if value} | self.metadata
        if self._values:
            run.log({self.name: self._values}, step, level="fit")
        with _guarded(self.name):
            for name, uri in self._references.items():
                run.log_artifact(uri, f"{self.name}.{name}", overwrite=True, reference=True)
            if self._folder.exists() and run is not internal.NO_RUN:
                is_own = self._folder.is_relative_to(self._scratch.name)
                metadata = internal.recorder_of(run).redactor.config(plain(metadata))
                self._folder = internal.artifacts_of(run).store(
                    self._folder, self.name, True, metadata, move=is_own, keep=is_own
                )
                for alias in set(aliases) - {"latest"}:  # which the name itself always is
                    run.alias(self.name, alias, overwrite=True)


def own_artifact(run: Run, address: str) -> Path | None:
    """The files of `name` or `name:alias`, if this run has logged them."""
    if run is internal.NO_RUN:
        return None
    name, _, alias = address.partition(":")
    path = load(run.dir).artifacts.get(name if alias in ("", "latest") else alias)
    # An alias belongs to the whole run, so it may stand for another artifact.
    return path if path and plain_name(path.name) == name else None


class SavedFiles:
    """The globs of `wandb.save`, whose files are stored again if they have changed by the end."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._watched: set[tuple[str, str]] = set()
        self._stored: dict[str, tuple[int, int]] = {}

    def save(self, pattern: StrPath, base_path: StrPath | None, policy: str) -> list[str]:
        path = Path(pattern)
        is_below = not path.is_absolute() and os.pardir not in path.parts
        base = os.path.abspath(base_path or (os.curdir if is_below else path.parent))
        if policy != "now":
            self._watched.add((os.path.abspath(path), base))
        return self._store(os.path.abspath(path), base)

    def save_again(self) -> None:
        for pattern, base in sorted(self._watched):
            self._store(pattern, base)

    def _store(self, pattern: str, base: str) -> list[str]:
        found = [pattern] if os.path.exists(pattern) else glob.glob(pattern, recursive=True)
        files = sorted(filter(os.path.isfile, found))
        for file in files:
            with _guarded(file):
                facts = os.stat(file)
                if self._stored.get(file) != (version := (facts.st_size, facts.st_mtime_ns)):
                    name = Path(os.path.relpath(file, base)).as_posix()
                    self._run.log_artifact(file, name, overwrite=True)
                    self._stored[file] = version
        return files


@contextlib.contextmanager
def _guarded(what: object) -> Iterator[None]:
    """W&B uploads in the background, so apps do not expect a save to raise."""
    try:
        yield
    except (OSError, ValueError, TelemetryError) as error:
        warn_of_loss(f"{what} is not stored: {error}")
