"""`Run`: what training code talks to."""

from __future__ import annotations

import contextlib
import math
import os
import sys
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import fields
from pathlib import Path
from types import MappingProxyType, TracebackType
from typing import Any, Literal, TypeVar, cast

from burn_telemetry._capture.numbers import as_number, whole_number
from burn_telemetry._capture.plain import plain
from burn_telemetry._capture.torch_compile import no_span, no_timing, traced_as, untraced
from burn_telemetry._destinations.base import Destination
from burn_telemetry._journal.fetched import url_or_path
from burn_telemetry._model.notices import warn
from burn_telemetry._model.records import END_STATUSES, Alert, Level, Plan, Rollback
from burn_telemetry._model.settings import DETECTORS, Telemetry
from burn_telemetry._process.endings import Ending
from burn_telemetry._run import late_split, model_watch, registry
from burn_telemetry._run.child_process import ChildProcess
from burn_telemetry._run.job import Job
from burn_telemetry._run.opening import as_mapping, by_key, open_child, open_run
from burn_telemetry._run.recorder import Recorder
from burn_telemetry._run.session import Session
from burn_telemetry._run.spans import OpenSpan

_Item = TypeVar("_Item")
_NOTHING: Mapping[str, Any] = MappingProxyType({})
_ALERT_LEVELS = ("info", "warning", "error")
_LONGEST_ALERT = 10_000


@untraced
class Run:
    """An open run. Use it as a context manager, or call `close`. It is safe to use from threads.

    Under Hydra, `bt.start` makes one. The other keywords are the options of `telemetry`.

    Args:
        destinations: Where values go besides the journal: a list, or a mapping that gives each a
            key.
        dir: The run's folder.
        name: The name that listings and backends show.
        config: The settings. They are stored with the run and sent to every destination.

    Example:
        >>> with bt.Run([bt.Jsonl()], dir="runs/first", config={"lr": 0.1}) as run:
        ...     run.log({"loss": 0.5})
    """

    def __init__(
        self,
        destinations: Iterable[Destination] | Mapping[str, Destination] = (),
        dir: str | os.PathLike[str] | None = None,
        name: str | None = None,
        config: Any = None,
        *,
        id: str | None = None,
        project: str | None = None,
        tags: Sequence[str] = (),
        resume: Literal["auto", "never", "always"] = "auto",
        close_timeout: float = 10.0,
        redact: Sequence[str] = (),
        strict: bool = False,
        system_metrics: float | None = None,
        process_hooks: bool = True,
        detectors: Sequence[str] = DETECTORS,
        stall_after: float | None = None,
        non_finite_after: int | None = None,
        capture_output: bool = False,
        objective: str | None = None,
        metrics: Mapping[str, Mapping[str, Any]] = _NOTHING,
        keep_artifacts: Mapping[str, int] = _NOTHING,
        save_code: Literal["changes", "all", "none"] = "changes",
        attach: str | os.PathLike[str] | None = None,
        remote: str | None = None,
        remote_interval: float = 30.0,
        _job: Job | None = None,
    ) -> None:
        given = locals()
        settings = Telemetry(**{field.name: given[field.name] for field in fields(Telemetry)})
        self._begin(open_run(by_key(destinations), settings, config, _job))

    @staticmethod
    def _of(session: Session | ChildProcess) -> Run:
        run = Run.__new__(Run)
        run._begin(session)
        return run

    def _begin(self, session: Session | ChildProcess) -> None:
        self._session = session
        self._handled_at_start = sys.exc_info()[1]
        registry.add(self)

    @property
    def name(self) -> str:
        """The name that listings and backends show."""
        return self._session.identity.name

    @property
    def id(self) -> str:
        """What identifies the run. It stays the same when the run is continued."""
        return self._session.identity.id

    @property
    def dir(self) -> Path:
        """The run's folder. A job that is attached to a URL gets that URL, as a string."""
        folder = self._session.folder.locate() or self._session.identity.dir
        return cast("Path", url_or_path(folder))  # its own folder has only stand-ins

    @property
    def destinations(self) -> Mapping[str, Destination]:
        """The destinations by key, as in `run.destinations["memory"].history`."""
        return MappingProxyType(self._session.destinations or {})

    def log(
        self,
        data: Mapping[str, Any],
        step: int | None = None,
        *,
        epoch: int | None = None,
        level: Level | str | int = "batch",
        counters: Mapping[str, Any] | None = None,
        static: bool = False,
    ) -> None:
        """Stores values. Once it returns, not even SIGKILL loses them.

        A tensor on an accelerator follows moments later. What cannot be logged is skipped, with
        one warning.

        Args:
            data: Numbers, tensors, text or media by name. Nested mappings flatten with "/".
            step: By default, one past the last step.
            epoch: It holds until it is given again or `end_epoch` is called.
            level: "batch", "epoch" or "fit". A destination can leave out the frequent ones.
            counters: Other clocks, such as `{"token": 1_000_000}`.
            static: Leave the step as it is. Values other than numbers then hold at every step, as a
                class legend does.

        Example:
            >>> run.log({"train": {"loss": 0.31}, "lr": 1e-3}, step=10, counters={"token": 4096})
        """
        self._session.recorder.log(data, step, epoch, level, counters, static)

    def define(
        self,
        name: str,
        *,
        unit: str | None = None,
        format: str | None = None,
        goal: str | None = None,
        stage: str | None = None,
        reduce: str | None = None,
        warmup: int = 0,
    ) -> None:
        """Describes a metric. What is not given stays as it was.

        Args:
            name: The metric, or a glob such as "val/*".
            unit: Such as "samples/s".
            format: A format spec, such as ".3f".
            goal: "min" or "max": which way is better, for rankings.
            stage: Such as "train" or "val", if the name does not start with it.
            reduce: What its meter reports: "mean" (the default), "sum", "min", "max", "last", or
                "rate", the sum per second.
            warmup: How many of its first updates the meter discards.

        Example:
            >>> run.define("val/acc", goal="max", format=".1%")
        """
        self._session.metering.define(
            name, warmup, unit=unit, format=format, goal=goal, stage=stage, reduce=reduce
        )

    def update(self, name: str, value: Any, n: Any = 1) -> None:
        """Feeds a meter, which gathers values until `report` or `end_epoch` logs them.

        Args:
            name: The meter, and the metric that it logs.
            value: A number, or a tensor that holds one.
            n: The value's weight in a mean, such as the batch size.

        Example:
            >>> run.update("train/loss", 0.4, n=32)
            >>> run.report(step=20)
        """
        self._session.metering.update(name, value, n)

    def report(self, step: int | None = None, *, across_ranks: bool = False) -> None:
        """Logs the meters that were fed since the last report, and resets them.

        Args:
            step: As for `log`.
            across_ranks: Combine the meters of all ranks. Every rank must then make this call.
        """
        self._session.metering.report(step, across_ranks)

    def end_epoch(self, *, across_ranks: bool = False) -> None:
        """Logs each meter's aggregate over the epoch, at the last step, and starts the next epoch.

        The aggregate of a meter that `report` has logged before is named `<name>_epoch`.

        Args:
            across_ranks: Combine the meters of all ranks. Every rank must then make this call.
        """
        self._session.metering.end_epoch(across_ranks)

    def rewind(self, step: int, names: str | Iterable[str] | None = None) -> None:
        """Takes what was logged so far at `step` and later out of the curves.

        Call it when you load a checkpoint. The points stay readable with `series(name, all=True)`.

        Args:
            step: The first step that will be trained again.
            names: Globs that limit it to some metrics. Without them, the next step is `step`.

        Example:
            >>> run.rewind(500)
        """
        if isinstance(number := as_number(step), float) and math.isfinite(number):
            step = math.ceil(number)  # points at the whole step below may be earlier ones
        session, step = self._session, whole_number("step", step)
        globs = None if names is None else [names] if isinstance(names, str) else list(names)
        if not all(isinstance(glob, str) for glob in globs or ()):
            raise TypeError(f"names must be strings, such as ['train/*'], not {globs!r}")
        if session.settings.attach is not None:
            warn("an attached job never takes points from its run, so rewind does nothing here.")
            return
        if isinstance(session, Session):
            session.before_rewind()
        attached: dict[str, int] = {}
        with contextlib.suppress(OSError):  # attached scores then stay, which hides nothing
            attached = session.folder.attached_sizes()
        session.recorder.rewind(Rollback(time.time(), step, globs, attached))
        session.artifacts.rewind(step, whole=globs is None)

    @traced_as(no_span)
    def span(self, name: str) -> OpenSpan:
        """Times a phase on the host, not on the device: a context manager, or a decorator.

        Inside code that `torch.compile` compiles it does nothing, and the graph stays whole.

        Args:
            name: The phase, such as "forward". Spans may nest.

        Example:
            >>> with run.span("forward"):
            ...     loss = 0.5
        """
        return self._session.recorder.spans.span(name)

    @traced_as(no_timing)
    def timed(self, iterable: Iterable[_Item], name: str) -> Iterable[_Item]:
        """The same items, with a span around each wait for the next.

        Args:
            iterable: Such as a `DataLoader`.
            name: The name of the spans, such as "data".
        """
        return self._session.recorder.spans.timed(iterable, name)

    def watch(self, model: Any, every: int = 100) -> None:
        """Logs `grad_norm/<parameter>` and `weight_norm/<parameter>` for every parameter.

        It does not wait for the device or change the training, and it ends with the run. A model
        whose parameters are sharded is left out with a warning.

        Args:
            model: A `torch.nn.Module`, which may be compiled or wrapped for DDP.
            every: How many backward passes lie between two readings.
        """
        session = self._session
        alerts = "non_finite" in session.settings.detectors
        model_watch.watch(session.recorder, model, every, rank=session.identity.rank, alerts=alerts)

    def expect(self, *, steps: int | None = None, epochs: int | None = None) -> None:
        """Gives the plan: how long training will be.

        The console works out the time left from it, and a run that reaches it is "finished" after
        any signal.

        Args:
            steps: The number of steps in all.
            epochs: The number of epochs in all.
        """
        totals = {"steps": steps, "epochs": epochs}
        counts = [None if v is None else whole_number(k, v) for k, v in totals.items()]
        plan = Plan(time.time(), *counts)
        self._recorder.write(plan)
        self._recorder.plan = plan

    def log_params(self, mapping: Mapping[str, Any]) -> None:
        """Stores facts that have no step, such as hyperparameters. A later value replaces one.

        Args:
            mapping: The facts by name. Nested mappings are flattened.
        """
        late_split.check(self, mapping)
        self._recorder.log_params(mapping)

    def log_artifact(
        self,
        path: str | os.PathLike[str],
        name: str | None = None,
        *,
        overwrite: bool = False,
        metadata: Mapping[str, Any] | None = None,
        reference: bool = False,
        move: bool = False,
    ) -> Path:
        """Stores a file or folder in the run's `artifacts/`, and returns where it is there.

        It is copied, unless it was saved straight into `run.dir / "artifacts"`.

        Args:
            path: The file or folder.
            name: Its name in the run, such as "checkpoints/100.pt". By default, that of the file.
            overwrite: Whether it may replace what this attempt has stored under that name.
            metadata: Facts of your own about it.
            reference: Only record where the file, folder or URL is, as for a data set.
            move: Take the original away, which needs no copy on one file system.

        Example:
            >>> _ = Path("model.pt").write_bytes(b"weights")
            >>> stored = run.log_artifact("model.pt", "checkpoints/100.pt", move=True)
            >>> run.alias("checkpoints/100.pt", "best")
        """
        artifacts = self._session.artifacts
        if reference and move:
            raise ValueError("a reference stays where it is: pass either move or reference")
        if metadata is not None:
            metadata = self._recorder.redactor.config(as_mapping("metadata", metadata))
        if reference:
            return artifacts.refer(path, name, overwrite, metadata)
        return artifacts.store(path, name, overwrite, metadata, move=move)

    def use_artifact(self, path: str | os.PathLike[str]) -> Path:
        """Records a file or folder as an input, with its digest and the run that stored it.

        Returns its real path, which stays the same if `path` is an alias that moves.

        Args:
            path: The file or folder that the job is about to read.
        """
        return self._session.lineage.use(path)

    def alias(self, existing: str, name: str, *, overwrite: bool = False) -> None:
        """Gives an artifact's present files a further name.

        Args:
            existing: The name of an artifact of this run.
            name: The further name, such as "best".
            overwrite: Whether it may take the name from an earlier alias or artifact.
        """
        self._session.artifacts.alias(existing, name, overwrite)

    def alert(self, text: str, level: str = "warning") -> None:
        """Stores an incident, which the console shows and `logger=alerts` sends.

        Args:
            text: What happened.
            level: "info", "warning" or "error".
        """
        if (known := str(level).strip().lower()) not in _ALERT_LEVELS:
            raise ValueError(f"unknown level {level!r}: use one of {', '.join(_ALERT_LEVELS)}")
        recorder, rank = self._recorder, self._session.identity.rank
        text = recorder.redactor.text(text if isinstance(text, str) else str(plain(text)))
        step = recorder.step if recorder.step >= 0 else None
        recorder.write(Alert(time.time(), "user", text[:_LONGEST_ALERT], known, step, rank))

    def child(self, /, **keywords: Any) -> Run:
        """Opens a run of its own in this job, as for one fold, with the same destinations.

        Args:
            **keywords: What tells it apart. They extend its name, and count as swept.

        Example:
            >>> with run.child(fold=0) as fold:
            ...     fold.log({"val/loss": 0.2})
        """
        child = Run._of(open_child(self._session, keywords))
        if keywords:
            child.log_params(keywords)
        return child

    def flush(self, timeout: float | None = None) -> bool:
        """Waits for the destinations, and returns whether every one has taken everything.

        Args:
            timeout: The longest wait in seconds. By default it waits as long as they make progress.
        """
        taken = self._session.flush(timeout)
        self._recorder.raise_failure()
        return taken

    def close(self, status: str | None = None) -> None:
        """Stores the status and closes the destinations. Calling it again does nothing.

        Args:
            status: Such as "finished" or "pruned". By default it is "finished", unless a signal has
                come or an exception is being handled, so `finally: run.close()` tells the truth.
        """
        if status is not None and status not in END_STATUSES:
            raise ValueError(f"unknown status {status!r}: use one of {', '.join(END_STATUSES)}")
        if status is None:
            error = sys.exc_info()[1] or registry.error_at_exit()
            registry.end(self, None if error is self._handled_at_start else error)
        else:
            registry.close(self, Ending(status))

    def __enter__(self) -> Run:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        trace: TracebackType | None,
    ) -> None:
        registry.end(self, error)

    def __repr__(self) -> str:
        return f"<Run {self.name!r} in {self.dir}>"

    @property
    def _recorder(self) -> Recorder:
        return self._session.recorder

    def __getstate__(self) -> dict[str, Any]:
        return {"_session": ChildProcess.of(self._session), "_handled_at_start": None}

    def __deepcopy__(self, memo: object) -> Run:
        return self


def attach(run_dir: str | os.PathLike[str], **options: Any) -> Run:
    """Opens a live or ended run, to add values and artifacts to it.

    Its status, config and step count stay as they are.

    Args:
        run_dir: The run's folder, or its URL.
        **options: Those of `Run`, such as `strict` and `redact`.

    Example:
        >>> with bt.attach("runs/a") as evaluation:
        ...     evaluation.log({"test/acc": 0.83}, step=2)
    """
    return Run(attach=run_dir, **options)
