"""What a run has consumed, and the digests of that and of what it has stored."""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from burn_telemetry._journal.layout import RunFolder
from burn_telemetry._model.errors import TelemetryError
from burn_telemetry._model.notices import warn
from burn_telemetry._model.records import ArtifactFacts, ArtifactUse
from burn_telemetry._read.state import holds_run, read_state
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
        #: For each name, a token of the version whose digest is awaited.
        self._awaited: dict[str, object] = {}

    def use(self, path: str | os.PathLike[str]) -> Path:
        self._recorder.check_open()
        given = Path(os.path.abspath(os.path.expanduser(path)))
        if not (given.is_file() or given.is_dir()):
            raise FileNotFoundError(f"cannot use {given}: there is no such file or folder")
        real = given.resolve()
        use = ArtifactUse(
            time.time(), self._recorder.redactor.text(str(given)), None, *_origin(real)
        )
        self._recorder.write(use)
        self._digest_foreign(real, lambda d: self._recorder.write(use._replace(digest=d.sha256)))
        return real

    def replacing(self, name: str) -> None:
        self._awaited.pop(name, None)

    def stored(self, name: str) -> None:
        token = self._awaited[name] = object()

        def task() -> None:
            if self._awaited.get(name) is token:
                self._digest(self._folder.artifact(name), partial(self._note, name, token))

        self._own.submit(task)

    def referred(self, name: str, path: Path) -> None:
        token = self._awaited[name] = object()
        self._digest_foreign(path, partial(self._note, name, token))

    def wait(self, deadline: float, timeout: float) -> None:
        """Uses up to a quarter of the time until `deadline`, and `timeout` for outside files."""
        started = time.monotonic()
        while self._own.busy or (self._foreign.busy and time.monotonic() - started < timeout):
            if time.monotonic() - started >= (deadline - started) / 4:
                break
            time.sleep(0.002)
        if self._own.abandon() | self._foreign.abandon():
            warn("some artifacts or inputs have no digest, as the run ended before they were read.")

    def _digest_foreign(self, path: Path, then: Callable[[Digest], None]) -> None:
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

    def _digest(self, path: Path, then: Callable[[Digest], None]) -> None:
        try:
            then(digest_of(path))
        except (FileNotFoundError, TelemetryError):
            pass  # it was replaced meanwhile, or the run has closed and said what is missing
        except OSError as error:
            warn(f"{path} has no digest: {error.strerror}.")

    def _note(self, name: str, token: object, digest: Digest) -> None:
        with self._recorder.lock:
            if self._awaited.get(name) is token:
                del self._awaited[name]
                self._recorder.write(ArtifactFacts(time.time(), name, *digest))


def _origin(real: Path) -> tuple[str | None, str | None]:
    """The id of the run that stored it, and its name there."""
    for parent in real.parents:
        if parent.name == "artifacts":
            with contextlib.suppress(TelemetryError, OSError):  # no run that we can read
                if holds_run(parent.parent):
                    return read_state(parent.parent).info.id, real.relative_to(parent).as_posix()
    return None, None


def _mark(path: Path) -> tuple[int, int, int] | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_size, status.st_mtime_ns, status.st_ino
