"""Artifacts and aliases, uploaded in order on a thread of their own so that curves keep moving."""

from __future__ import annotations

import os
import re
import shutil
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import wandb

from burn_telemetry._destinations.base import RunInfo
from burn_telemetry._destinations.long_calls import while_changing, while_computing
from burn_telemetry._destinations.wandb import wandb_names
from burn_telemetry._journal import unfetched
from burn_telemetry._journal.files import link_or_copy
from burn_telemetry._journal.layout import RunFolder
from burn_telemetry._model.notices import Once
from burn_telemetry.records import Alias, Artifact


class Collections:
    """Each name and each alias is a W&B collection, whose latest version is what it stands for.

    W&B's own aliases hold within a collection, so "best" could not move between two names.
    A version that is overwritten before its turn is passed over: with a slow link, or offline,
    keeping each "last.ckpt" would fill the disk.
    """

    def __init__(self, sdk_run: Any, run: RunInfo, staging: Path, *, online: bool) -> None:
        self._sdk_run = sdk_run
        self._run = run
        self._staging = staging
        self._online = online
        #: For each name, the time of the last record that the server is known to have.
        self.uploaded: dict[str, float] = dict(run.state.get("uploaded", {})) if online else {}
        self._latest: dict[str, Artifact | Alias] = {}
        #: Offline, the newest version of each name, with the folder that holds its files.
        self._ready: dict[str, tuple[wandb.Artifact, Path]] = {}
        self._pool = ThreadPoolExecutor(1)
        self._once = Once()

    def add(self, record: Artifact | Alias) -> None:
        self._latest[record.name] = record
        self._pool.submit(self._try, record)

    def finish(self) -> list[str]:
        """Waits for the uploads, tries failed ones again, and returns those that still fail."""
        self._pool.shutdown()
        failed = [name for name, record in self._latest.items() if not self._try(record)]
        for name, (artifact, _) in self._ready.items():
            self._log(self._latest[name], artifact)
        return failed

    def _try(self, record: Artifact | Alias) -> bool:
        name = record.name
        if self._latest[name] is not record or self.uploaded.get(name) == record.time:
            return True
        try:
            self._upload(record)
        except Exception as error:
            self._once.warn("upload", f"W&B did not take the artifact {name!r}: {error}")
            return False
        self.uploaded[name] = record.time
        return True

    def _upload(self, record: Artifact | Alias) -> None:
        source = RunFolder(self._run.dir).artifact(record.name).resolve()
        if self._online:
            with while_changing(self._run, time.monotonic):  # a fetch has deadlines of its own
                unfetched.fetch(source)
        elif unfetched.below(source):  # each restart would fetch them all, to fill its disk
            self._once.warn(
                "unfetched",
                f"W&B's offline folder lacks the artifacts that are only in the run's bucket, such "
                f"as {record.name!r}.",
            )
            return
        if not source.exists():  # `keep_artifacts` removed it; other losses are in `problems`
            return
        self._staging.mkdir(parents=True, exist_ok=True)
        staged = Path(tempfile.mkdtemp(dir=self._staging))
        needless: Path | None = staged
        try:
            artifact = self._build(record, source, staged)
            if self._online:
                self._log(record, artifact).wait()
            else:
                _, needless = self._ready.get(record.name, (None, None))
                self._ready[record.name] = artifact, staged
        finally:
            if needless is not None:
                shutil.rmtree(needless, ignore_errors=True)

    def _build(self, record: Artifact | Alias, source: Path, staged: Path) -> wandb.Artifact:
        metadata: dict[str, object] = {"name": record.name}
        if isinstance(record, Alias):
            metadata["alias_of"] = record.existing
        else:
            metadata["step"] = record.step
        collection = f"{wandb_names.token(record.name)}-{self._sdk_run.id}"
        artifact = wandb.Artifact(collection, "artifact", metadata=metadata)
        with while_computing(self._run):
            for file, inside in _files(source):
                (staged / inside).parent.mkdir(parents=True, exist_ok=True)
                link_or_copy(file, staged / inside)
                artifact.add_file(str(staged / inside), inside, skip_cache=True, policy="immutable")
        return artifact

    def _log(self, record: Artifact | Alias, artifact: wandb.Artifact) -> Any:
        alias = wandb_names.token(record.name)
        # The server keeps aliases such as "v2" for its own version numbers.
        named = isinstance(record, Alias) and not re.fullmatch(r"v\d+", alias)
        return self._sdk_run.log_artifact(artifact, aliases=[alias] if named else [])


def _files(source: Path) -> Iterator[tuple[Path, str]]:
    """Leaves out links: a stored artifact has none, and one could lead to any file of the user."""
    if source.is_file():
        yield source, source.name
    for folder, _, files in os.walk(source):
        for file in (Path(folder, name) for name in sorted(files)):
            if file.is_file() and not file.is_symlink():
                yield file, file.relative_to(source).as_posix()
