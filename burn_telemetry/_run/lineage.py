"""What a run has consumed, and the digests of that and of what it has stored."""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Callable, Container
from functools import partial
from pathlib import Path

from burn_telemetry._journal import fetched, unfetched
from burn_telemetry._journal.layout import RunFolder, as_name
from burn_telemetry._model.errors import TelemetryError
from burn_telemetry._model.notices import warn
from burn_telemetry._model.records import ArtifactUse
from burn_telemetry._process.system import USES_SYMLINKS
from burn_telemetry._read.state import holds_run, read_state
from burn_telemetry._read.summary import summarize
from burn_telemetry._remote.fetch.address import address_of
from burn_telemetry._remote.fetch.urls import located
from burn_telemetry._run.digests import Digest, Digester, digest_of
from burn_telemetry._run.recorder import Recorder

# A file outside the run may change at any time, so one this small is read at once.
_SMALL = 1 << 20


class Lineage:
    def __init__(self, folder: RunFolder, recorder: Recorder, *, background: bool) -> None:
        self._folder = folder
        self._recorder = recorder
        # Apart, as a data set can take hours and must not hold up the run's own checkpoints.
        self._own, self._foreign = Digester(background=background), Digester(background=background)

    def use(self, path: str | os.PathLike[str]) -> Path:
        self._recorder.check_open()
        address = address_of(path)
        given = located(address) if address else Path(os.path.abspath(os.path.expanduser(path)))
        shows_its_links = unfetched.exists(given) and USES_SYMLINKS
        real = (given if shows_its_links else _through_alias(given)).resolve()
        shown = fetched.shown(given)
        unfetched.fetch(real)
        if not (real.is_file() or real.is_dir()):
            raise FileNotFoundError(f"cannot use {shown}: there is no such file or folder")
        run_id, name = origin_of(real)
        real = fetched.local(real)
        if name is None and real.is_relative_to(self._folder.path.resolve()):
            run_id = None  # such as a data set below a run whose folder is the project's
        use = ArtifactUse(time.time(), shown, None, run_id, name)
        self._recorder.write(use)
        self.referred(real, lambda digest: self._recorder.write(use._replace(digest=digest.sha256)))
        return real

    def stored(
        self,
        path: Path,
        files: Container[str] | None,
        is_wanted: Callable[[], bool],
        then: Callable[[Digest], None],
    ) -> None:
        """Has an artifact's digest worked out, if that `is_wanted` when its turn comes."""

        def task() -> None:
            if is_wanted():
                self._digest(path, then, files)

        self._own.submit(task)

    def wait(self, deadline: float, timeout: float) -> None:
        """Uses up to a quarter of the time until `deadline`, and `timeout` for outside files."""
        started = time.monotonic()
        while self._own.busy or (self._foreign.busy and time.monotonic() - started < timeout):
            if time.monotonic() - started >= (deadline - started) / 4:
                break
            time.sleep(0.002)
        if self._own.abandon() | self._foreign.abandon():
            warn("some artifacts or inputs have no digest, as the run ended before they were read.")

    def referred(self, path: Path, then: Callable[[Digest], None]) -> None:
        """The same for a file or folder that is not the run's, and so may change."""
        before = _mark(path)

        def if_unchanged(digest: Digest) -> None:
            if _mark(path) == before:
                then(digest)
            else:
                warn(f"{path} has no digest, as it changed before it could be read.")

        if before and before[0] <= _SMALL and path.is_file():
            self._digest(path, then)
        else:
            self._foreign.submit(partial(self._digest, path, if_unchanged))

    def _digest(
        self, path: Path, then: Callable[[Digest], None], files: Container[str] | None = None
    ) -> None:
        try:
            then(digest_of(path) if files is None else digest_of(path, files))
        except (FileNotFoundError, TelemetryError):
            pass  # it was replaced meanwhile, or the run has closed and said what is missing
        except OSError as error:
            warn(f"{path} has no digest: {error.strerror}.")


def origin_of(real: Path) -> tuple[str | None, str | None]:
    """The id of the run in whose folder a path lies, and its name there if it is an artifact."""
    for parent in real.parents:
        with contextlib.suppress(TelemetryError, OSError):  # no run that we can read
            if holds_run(parent):
                artifacts = RunFolder(parent).artifacts
                is_artifact = artifacts in real.parents
                name = as_name(real.relative_to(artifacts).as_posix()) if is_artifact else None
                return read_state(parent).info.id, name
    return None, None


def _through_alias(path: Path) -> Path:
    """Where `path` would lead if aliases were links: a copy drops them, and Windows has none."""
    for parent in path.parents:
        if parent.name == "artifacts" and holds_run(parent.parent):
            folder = RunFolder(parent.parent)
            ledger = summarize(folder, folder.segments(), 0).facts.ledger(folder)
            paths = ledger.paths()
            if unfetched.exists(path):
                aliases = (item for item in ledger.items.values() if item.is_alias)
                paths = {a.name: folder.artifact(a.target) for a in aliases if a.target}
            for alias in (path, *path.parents):
                name = parent in alias.parents and as_name(alias.relative_to(parent).as_posix())
                if name and name in paths:
                    return paths[name] / path.relative_to(alias)
    return path


def _mark(path: Path) -> tuple[int, int, int] | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_size, status.st_mtime_ns, status.st_ino
