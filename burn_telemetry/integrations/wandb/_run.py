"""`wandb.run`: W&B's rules for steps and its names for things, over one of our runs."""

from __future__ import annotations

import contextlib
import copy
import os
import time
from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from burn_telemetry._capture.numbers import as_number
from burn_telemetry._capture.torch_compile import untraced
from burn_telemetry._run import internal
from burn_telemetry._run.continuing import leave_word
from burn_telemetry._run.run import Run as OurRun
from burn_telemetry.integrations import _stand_ins
from burn_telemetry.integrations._resuming import summary_of
from burn_telemetry.integrations._stand_ins import Absent
from burn_telemetry.integrations.wandb._config import Config, Summary
from burn_telemetry.integrations.wandb._files import Artifact, SavedFiles, StrPath, own_artifact

_GOALS = {"min": "min", "minimize": "min", "max": "max", "maximize": "max"}


@untraced
class Run:
    """What `wandb.init` returns. Its methods take the arguments of W&B's.

    Args:
        run: Our run behind it, which stays available as `run`.
        given: The keywords of `init`.
    """

    # What only a hosted run has.
    url = project_url = sweep_id = sweep_url = None

    def __init__(self, run: OurRun, given: Mapping[str, Any]) -> None:
        self.run, self._id = run, str(given.get("id") or run.id)
        self._is_findable = self._id != run.id or not _stand_ins.in_hydra_job()
        self.project, self.entity = given.get("project"), given.get("entity")
        self.group, self.job_type = given.get("group"), given.get("job_type")
        self.disabled, self.offline = run is internal.NO_RUN, given.get("mode") == "offline"
        self.settings = SimpleNamespace(mode=given.get("mode") or "online", run_id=self._id)
        self.start_time = time.time()
        #: The step of the open row, which a call without a step joins.
        self.step = self.starting_step = internal.last_step(run) + 1
        self.resumed = internal.is_continued(run)
        self.config, self.summary = Config(run, {}), Summary(run, {})
        if self.resumed:
            earlier = summary_of(run)
            added = {key: value for key, value in earlier.params.items() if "/" not in key}
            self.config = Config(run, copy.deepcopy({**internal.config_of(run), **added}))
            self.summary = Summary(run, {name: m.last for name, m in earlier.metrics.items()})
        self._name, self._notes = run.name, None
        self._tags: tuple[str, ...] = tuple(given.get("tags") or ())
        #: By a glob of names, the metric that they are plotted against.
        self._axes: dict[str, str] = {}
        self._files = SavedFiles(run)
        self._finished = False
        internal.before_close(run, self._files.save_again)

    @property
    def is_open(self) -> bool:
        """Whether it still takes calls."""
        return not self._finished and (self.disabled or _stand_ins.is_open(self.run))

    @property
    def id(self) -> str:
        """An app that asks for it may resume by it, and Hydra gives that start another folder."""
        if not (self._is_findable or self.disabled):
            self._is_findable = True
            with contextlib.suppress(OSError):  # `resume="must"` then says that it found no run
                leave_word(_stand_ins.launch_folder(), self._id, self.run.dir)
        return self._id

    @property
    def dir(self) -> str:
        """A folder for the app's own files, inside the run's."""
        folder = Path("runs", "disabled") if self.disabled else self.run.dir / "files"
        folder.mkdir(parents=True, exist_ok=True)
        return str(folder)

    @property
    def path(self) -> str:
        """The entity, project and id, joined by slashes."""
        return "/".join(filter(None, (self.entity, self.project, self.id)))

    @property
    def name(self) -> str:
        """The run's name. It can be set."""
        return self._name

    @name.setter
    def name(self, name: str) -> None:
        self._name = name
        internal.label(self.run, name=name)

    @property
    def notes(self) -> str | None:
        """The run's note. It can be set."""
        return self._notes

    @notes.setter
    def notes(self, notes: str) -> None:
        self._notes = notes  # type: ignore[assignment]
        internal.label(self.run, note=notes)

    @property
    def tags(self) -> tuple[str, ...]:
        """The run's tags. They can be set."""
        return self._tags

    @tags.setter
    def tags(self, tags: Iterable[str]) -> None:
        old, self._tags = self._tags, tuple(tags)
        internal.label(self.run, tag=self._tags, untag=[t for t in old if t not in self._tags])

    def get_url(self) -> None:
        """Always None, as the run is not hosted."""
        return

    def log(
        self,
        data: Mapping[str, Any],
        step: Any = None,
        commit: bool | None = None,
        sync: Any = None,
    ) -> None:
        """Stores the values at once, in the open row or at `step`. A lower step is kept too.

        Args:
            data: The values by name.
            step: By default, that of the open row.
            commit: Whether the row is complete. By default it is, unless `step` is given.
            sync: It has no effect.
        """
        row = {name: value for name, value in data.items() if not isinstance(value, Absent | None)}
        at: Any = self.step if step is None else step if type(step) is int else as_number(step)
        self.summary.note(row)
        if row:
            self.run.log(row, step if at is None else at, counters=self._counters(row))
        if at is not None and at >= self.step:
            self.step = int(at) + bool(step is None if commit is None else commit)

    def define_metric(
        self,
        name: str,
        step_metric: Any = None,
        step_sync: Any = None,
        hidden: Any = None,
        summary: str | None = None,
        goal: str | None = None,
        overwrite: Any = None,
    ) -> SimpleNamespace:
        """Gives a metric its goal, or the metric that it is plotted against.

        Args:
            name: The metric, or a glob.
            step_metric: The metric that becomes its counter.
            summary, goal: "min" or "max" in either becomes its goal. `summary` also says what
                `run.summary[name]` gives.
            step_sync, hidden, overwrite: They have no effect.
        """
        if step_metric:
            self._axes[name] = getattr(step_metric, "name", step_metric)
        self.summary.aggregate(name, f"{summary}".replace(" ", "").split(","))
        words = f"{goal or summary}".replace(" ", "").split(",")
        if len(goals := {_GOALS[word] for word in words if word in _GOALS}) == 1:
            self.run.define(name, goal=goals.pop())
        return SimpleNamespace(name=name, step_metric=self._axes.get(name))

    def watch(
        self,
        models: Any,
        criterion: Any = None,
        log: str | None = "gradients",
        log_freq: int = 1000,
        *_: Any,
        **__: Any,
    ) -> None:
        """Logs the norms of gradients and weights, where W&B logs their histograms.

        Args:
            models: A `torch.nn.Module`, or a list of them.
            criterion: It has no effect.
            log: None watches nothing.
            log_freq: How many backward passes lie between two readings.
        """
        for model in (models if isinstance(models, list | tuple) else [models]) if log else ():
            self.run.watch(model, every=log_freq)

    def alert(self, title: str, text: str, level: Any = None, wait_duration: Any = None) -> None:
        """Stores an alert.

        Args:
            title, text: What happened.
            level: An `AlertLevel` or its name; by default "info".
            wait_duration: It has no effect.
        """
        word = str(getattr(level, "value", level) or "info").lower()
        self.run.alert(f"{title}: {text}", word if word in ("info", "error") else "warning")

    def save(
        self,
        glob_str: StrPath | None = None,
        base_path: StrPath | None = None,
        policy: str = "live",
    ) -> list[str]:
        """Stores files as artifacts, and returns their paths.

        Args:
            glob_str: A path or a glob.
            base_path: The folder that their names are relative to.
            policy: Unless it is "now", files that have changed are stored again at the end.
        """
        return self._files.save(glob_str, base_path, policy) if glob_str else []

    def log_artifact(
        self,
        artifact_or_path: Artifact | StrPath,
        name: str | None = None,
        type: str | None = None,
        aliases: Iterable[str] | str | None = None,
        tags: Any = None,
    ) -> Artifact:
        """Stores an artifact in the run's folder.

        Args:
            artifact_or_path: An `Artifact`, a file or a folder.
            name, type: Those of the artifact that is made for a path.
            aliases: Further names, such as "best".
            tags: It has no effect.
        """
        artifact = artifact_or_path
        if not isinstance(artifact, Artifact):
            path, artifact = artifact, Artifact(name or Path(artifact).name, type)
            (artifact.add_dir if os.path.isdir(path) else artifact.add_file)(path)
        names = [aliases] if isinstance(aliases, str) else aliases or ()
        artifact._store(self.run, names, max(internal.last_step(self.run), 0))
        return artifact

    def log_model(
        self, path: StrPath, name: str | None = None, aliases: Iterable[str] | None = None
    ) -> None:
        """Stores a file or folder as an artifact of the type "model".

        Args:
            path: The file or folder.
            name, aliases: As for `log_artifact`.
        """
        self.log_artifact(path, name, "model", aliases)

    def use_artifact(
        self, artifact_or_name: Artifact | StrPath, *_: Any, **__: Any
    ) -> Artifact | Absent:
        """Gives an artifact to read from. W&B's registry is not asked.

        Args:
            artifact_or_name: The path of a stored artifact, or `name:alias` for one of this run.
        """
        if isinstance(artifact_or_name, Artifact):
            return artifact_or_name
        if os.path.exists(artifact_or_name):
            path = self.run.use_artifact(artifact_or_name)
        elif own := own_artifact(self.run, os.fspath(artifact_or_name)):
            path = own
        else:
            return Absent("wandb.use_artifact of a name in W&B's registry")()
        artifact = Artifact(path.name)
        artifact._folder = path if path.is_dir() else path.parent
        return artifact

    def log_code(self, *args: Any, **options: Any) -> None:
        """Does nothing, as every run stores its commit and its uncommitted code.

        Args:
            args, options: They have no effect.
        """

    def mark_preempting(self) -> None:
        """A run tells a preemption by its signal."""

    def finish(self, exit_code: int | None = None, quiet: Any = None) -> None:
        """Closes the run, unless the app opened it. In a `finally`, an exception still fails it.

        Args:
            exit_code: 255 makes the run "interrupted", and any other but 0 "failed".
            quiet: It has no effect.
        """
        if not self.is_open:
            return
        self._finished = True
        self._files.save_again()
        if _stand_ins.is_borrowed(self.run):
            return
        if exit_code:
            self.run.close("interrupted" if exit_code == 255 else "failed")
        elif _stand_ins.release(self.run):
            self.run.close()

    def __enter__(self) -> Run:
        return self

    def __exit__(self, *error: object) -> None:
        self.finish()

    def __getattr__(self, name: str) -> Absent:
        return _stand_ins.absent("wandb.run", name)

    def _counters(self, row: Mapping[str, Any]) -> dict[str, Any] | None:
        """The latest value of each metric that a name in the row is plotted against."""
        if not self._axes:
            return None
        axes = (
            axis
            for glob, axis in self._axes.items()
            if axis in self.summary and any(fnmatchcase(str(name), glob) for name in row)
        )
        return {axis: self.summary.latest(axis) for axis in axes} or None
