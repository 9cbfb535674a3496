"""A framework's checkpoints as artifacts, with the aliases `best` and `latest`."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any, Literal, NamedTuple

from burn_telemetry._model.notices import Once
from burn_telemetry._model.options import clean_option
from burn_telemetry._run import internal
from burn_telemetry._run.run import Run
from burn_telemetry.integrations._resuming import step_with_score

Keep = Literal["final", "all", "none"]


class Best(NamedTuple):
    """The checkpoint that a framework takes for its best. `goal` is "min" or "max"."""

    path: str
    metric: str
    goal: str
    score: Any


class Checkpoints:
    def __init__(self, keep: Keep) -> None:
        self._keep = clean_option("checkpoints", keep, Keep)
        self._once = Once()
        self._reset(None)

    def _reset(self, run_id: str | None) -> None:
        self._run_id = run_id
        self._latest: str | None = None
        self._best: Best | None = None
        #: The score of the run's `best` by its metric, once that has been looked up.
        self._scores: dict[str, float] | None = None
        #: The step at which each checkpoint was saved. It may be stored much later.
        self._steps: dict[Path, int] = {}
        #: The artifact that each checkpoint became, and the checkpoint's modification time then.
        self._stored: dict[Path, tuple[str, int]] = {}
        self._aliases: dict[str, tuple[str, int]] = {}

    def consider(self, run: Run, best: Best) -> None:
        """It becomes `best` unless the run has a better one, from any attempt or `fit`."""
        self._follow(run)
        self._best = best

    def saved(self, run: Run, latest: str, step: int, also: str | None = None) -> None:
        """`also` is a further file that was saved at this step."""
        self._follow(run)
        self._latest = latest
        self._steps.update({Path(path).resolve(): step for path in (latest, also) if path})
        if self._keep == "all":
            self.store(run)

    def store(self, run: Run) -> None:
        """Brings the artifacts up to date. A checkpoint that has not changed is not copied."""
        if self._keep == "none":
            return
        self._follow(run)
        if self._latest:
            self._store_as(run, self._latest, "latest")
        if self._best:
            metric, score = self._best.metric, float(self._best.score)
            if self._scores is None:
                self._scores = _scores_of_best(run)
            held, sign = self._scores.get(metric), 1 if self._best.goal == "min" else -1
            # Any score replaces a NaN, and a NaN replaces none.
            better = held is None or sign * score < sign * held or held != held
            path = Path(self._best.path).resolve()
            if better and path not in self._steps:  # an earlier attempt saved it
                step = step_with_score(run, metric, score)
                self._steps.update({} if step is None else {path: step})
            if better and self._store_as(run, self._best.path, "best"):
                self._scores = {metric: score}
                internal.artifacts_of(run).describe("best", self._scores)

    def _store_as(self, run: Run, path: str, alias: str) -> bool:
        """Returns whether `alias` names the checkpoint now."""
        try:
            if "://" in path:
                raise ValueError("it is not on a local disk")
            # One that is absent is still being written, or the framework has pruned it.
            if not os.path.exists(path):
                return False
            version = self._copy(run, Path(path).resolve())
            if self._aliases.get(alias) != version:
                run.alias(version[0], alias, overwrite=True)
            if {version[0], alias} & internal.artifacts_of(run).failed:  # which has been said
                return False
        except (OSError, ValueError) as error:
            reason = f"{path} is not stored with the run: {error}"
            reason = internal.recorder_of(run).redactor.text(reason)
            self._once.warn(type(error), f"the checkpoint {reason}.", loss=True)
            return False
        self._aliases[alias] = version
        return True

    def _copy(self, run: Run, source: Path) -> tuple[str, int]:
        name, modified = self._stored.get(source) or (self._free_name(source), None)
        version = (name, source.stat().st_mtime_ns)
        artifacts = internal.artifacts_of(run)
        if modified != version[1] or name in artifacts.failed:
            artifacts.store(source, name, overwrite=True, keep=True, step=self._steps.get(source))
            self._stored[source] = version
        return version

    def _free_name(self, source: Path) -> str:
        """Two callbacks may use one file name in different folders."""
        taken = {name for name, _ in self._stored.values()}
        name, number = f"checkpoints/{source.name}", 1
        while name in taken:
            name = f"checkpoints/{source.stem}-{(number := number + 1)}{source.suffix}"
        return name

    def _follow(self, run: Run) -> None:
        if run.id != self._run_id:
            self._reset(run.id)


def _scores_of_best(run: Run) -> dict[str, float]:
    said = internal.artifacts_of(run).metadata_of("best")
    return {name: value for name, value in said.items() if isinstance(value, int | float)}
