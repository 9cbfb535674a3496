"""A framework's checkpoints as artifacts, with the aliases `best` and `latest`."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Literal

from burn_telemetry._model.notices import Once
from burn_telemetry._model.options import clean_option
from burn_telemetry._run import internal
from burn_telemetry._run.run import Run

Keep = Literal["final", "all", "none"]


class Checkpoints:
    def __init__(self, keep: Keep) -> None:
        self._keep = clean_option("checkpoints", keep, Keep)
        self._once = Once()
        self._run_id: str | None = None
        self._wanted: dict[str, str] = {}
        #: The artifact that each checkpoint became, and the checkpoint's modification time then.
        self._stored: dict[Path, tuple[str, int]] = {}
        self._aliases: dict[str, tuple[str, int]] = {}

    def saved(self, run: Run, *, latest: str, best: str | None) -> None:
        self._reset_for(run)
        self._wanted["latest"] = latest
        if best:
            self._wanted["best"] = best
        if self._keep == "all":
            self.store(run)

    def store(self, run: Run) -> None:
        """Brings the artifacts up to date. A checkpoint that has not changed is not copied."""
        if self._keep == "none":
            return
        self._reset_for(run)
        for alias, path in self._wanted.items():
            try:
                if "://" in path:
                    raise ValueError("it is not on a local disk")
                # One that is absent is still being written, or the framework has pruned it.
                if os.path.exists(path):
                    version = self._copy(run, Path(path).resolve())
                    if self._aliases.get(alias) != version:
                        run.alias(version[0], alias, overwrite=True)
                        self._aliases[alias] = version
            except (OSError, ValueError) as error:
                reason = internal.recorder_of(run).redactor.text(
                    f"{path} is not stored with the run: {error}"
                )
                self._once.warn(type(error), f"the checkpoint {reason}.", loss=True)

    def _copy(self, run: Run, source: Path) -> tuple[str, int]:
        name, modified = self._stored.get(source) or (self._free_name(source), None)
        version = (name, source.stat().st_mtime_ns)
        if modified != version[1]:
            run.log_artifact(source, name, overwrite=True)
            self._stored[source] = version
        return version

    def _free_name(self, source: Path) -> str:
        """Two callbacks may use one file name in different folders."""
        taken = {name for name, _ in self._stored.values()}
        name, number = f"checkpoints/{source.name}", 1
        while name in taken:
            name = f"checkpoints/{source.stem}-{(number := number + 1)}{source.suffix}"
        return name

    def _reset_for(self, run: Run) -> None:
        if run.id != self._run_id:
            self._run_id, self._wanted, self._stored, self._aliases = run.id, {}, {}, {}
