"""`Run`: what training code talks to."""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from types import MappingProxyType, TracebackType
from typing import Any, Literal

from burn_telemetry._capture.numbers import whole_number
from burn_telemetry._capture.redact import Redactor
from burn_telemetry._destinations.base import Destination
from burn_telemetry._journal.layout import RunFolder
from burn_telemetry._journal.media import MediaStore
from burn_telemetry._journal.writer import Writer
from burn_telemetry._model.flatten import flatten
from burn_telemetry._model.records import END_STATUSES, Alias, Artifact, Level, Params, Plan
from burn_telemetry._model.settings import Telemetry
from burn_telemetry._process.endings import Ending
from burn_telemetry._run import artifacts, registry
from burn_telemetry._run.child_logs import guest_journal
from burn_telemetry._run.job import Job
from burn_telemetry._run.metering import Metering
from burn_telemetry._run.opening import as_mapping, by_key, open_session
from burn_telemetry._run.recorder import Recorder
from burn_telemetry._run.session import Session


class _Default(str):
    """Equal to its text, yet told apart from the same text given on purpose."""


_UNSAID = _Default("finished")


class Run:
    """An open run. Use it as a context manager, or call `close`.

    `destinations` is a list, or a mapping that gives each its key. `config` is stored with the run
    and sent to every destination. The other keywords are those of the `telemetry` config node.
    """

    def __init__(
        self,
        destinations: Iterable[Destination] | Mapping[str, Destination] = (),
        dir: str | os.PathLike[str] | None = None,
        name: str | None = None,
        config: Any = None,
        *,
        project: str | None = None,
        tags: Sequence[str] = (),
        resume: Literal["auto", "never", "always"] = "auto",
        close_timeout: float = 10.0,
        redact: Sequence[str] = (),
        strict: bool = False,
        system_metrics: float | None = None,
        process_hooks: bool = True,
        objective: str | None = None,
        metrics: Mapping[str, Mapping[str, Any]] | None = None,
        attach: str | os.PathLike[str] | None = None,
        _job: Job | None = None,
    ) -> None:
        settings = Telemetry(
            project=project,
            name=name,
            dir=None if dir is None else os.fspath(dir),
            tags=tags,
            resume=resume,
            close_timeout=close_timeout,
            redact=redact,
            strict=strict,
            system_metrics=system_metrics,
            process_hooks=process_hooks,
            objective=objective,
            metrics=metrics or {},
            attach=None if attach is None else os.fspath(attach),
        )
        self._destinations = by_key(destinations)
        session, self._place, self._segment = open_session(
            self._destinations, settings, config, _job, registry.signals
        )
        self._session: Session | None = session
        self._rank = self._segment.rank
        self._strict = settings.strict
        self._handled_at_start = sys.exc_info()[1]
        self._redactor = session.recorder.redactor
        self._recorder = session.recorder
        self._metering = Metering(session.recorder, session.past.names if session.past else set())
        session.start()
        registry.add(self)

    @property
    def name(self) -> str:
        return self._place.name

    @property
    def id(self) -> str:
        return self._place.id

    @property
    def dir(self) -> Path:
        return Path(self._place.dir)

    @property
    def destinations(self) -> Mapping[str, Destination]:
        """The destinations by key, as in `run.destinations["memory"].history`."""
        return MappingProxyType(self._destinations)

    def log(
        self,
        data: Mapping[str, Any],
        step: int | None = None,
        *,
        epoch: int | None = None,
        level: Level | str | int = "batch",
        counters: Mapping[str, Any] | None = None,
    ) -> None:
        """Stores the values in `data`; once it returns, not even SIGKILL loses them.

        Nested mappings flatten with "/". Without `step`, it is one past the last step. `epoch`
        holds until it is given again or `end_epoch` is called. `counters` are other clocks, such as
        `{"token": 1_000_000}`. A value that cannot be logged is skipped with one warning.
        """
        self._recorder.log(data, step, epoch, level, counters)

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

        `format` is a format spec such as ".3f", and `goal` is "min" or "max". `reduce` says what
        its meter reports: "mean" (the default), "sum", "min", "max", "last", or "rate", the sum per
        second. The meter discards its first `warmup` updates.
        """
        self._metering.define(
            name, warmup, unit=unit, format=format, goal=goal, stage=stage, reduce=reduce
        )

    def update(self, name: str, value: Any, n: Any = 1) -> None:
        """Feeds the meter `name`. `n` is the value's weight in a mean, such as the batch size."""
        self._metering.update(name, value, n)

    def report(self, step: int | None = None, *, across_ranks: bool = False) -> None:
        """Logs the meters that were fed since the last report, and resets them.

        `across_ranks` combines the meters of all ranks; it is a collective call that all must make.
        """
        self._metering.report(step, across_ranks)

    def end_epoch(self, *, across_ranks: bool = False) -> None:
        """Logs each meter's aggregate over the epoch, at the last step, and starts the next epoch.

        The aggregate of a meter that `report` also logs is named `<name>_epoch`.
        """
        self._metering.end_epoch(across_ranks)

    def expect(self, *, steps: int | None = None, epochs: int | None = None) -> None:
        """Says how long training will be, so that the console can show the time left."""
        totals = {"steps": steps, "epochs": epochs}
        counts = [None if v is None else whole_number(k, v) for k, v in totals.items()]
        self._recorder.write(Plan(time.time(), *counts))

    def log_params(self, mapping: Mapping[str, Any]) -> None:
        """Stores facts that have no step, such as hyperparameters. A later value replaces one."""
        values = self._redactor.config(as_mapping("log_params", mapping))
        self._recorder.write(Params(time.time(), flatten(values)))

    def log_artifact(
        self, path: str | os.PathLike[str], name: str | None = None, *, overwrite: bool = False
    ) -> Path:
        """Copies a file or folder into the run, and returns where the copy is."""
        self._recorder.check_open()
        folder, source = RunFolder(self.dir), Path(os.path.expanduser(path))
        artifacts.check_source(folder, source)
        name = Path(os.path.abspath(source)).name if name is None else name
        target = artifacts.check_free(folder, name, overwrite or self._is_left_over(name))
        try:
            artifacts.pin_aliases(folder, target)
            artifacts.store_copy(source, target)
        except OSError as error:
            self._recorder.skip(name, source, str(error))
        else:
            self._recorder.write(Artifact(time.time(), max(self._recorder.step, 0), name, target))
        self._recorder.raise_failure()
        return target

    def alias(self, existing: str, name: str, *, overwrite: bool = False) -> None:
        """Gives the artifact `existing` a further name, such as "best", for its present files."""
        self._recorder.check_open()
        folder = RunFolder(self.dir)
        source = folder.artifact(existing)
        target = artifacts.check_free(folder, name, overwrite or self._is_left_over(name))
        if not source.exists():
            if self._recorder.was_skipped(existing):
                return
            raise FileNotFoundError(f"the run has no artifact {existing!r}: log_artifact it first")
        source = source.resolve()
        if source.is_relative_to(target.parent.resolve() / target.name):
            raise ValueError(f"the alias {name!r} would replace the artifact it stands for")
        try:
            artifacts.pin_aliases(folder, target)
            artifacts.store_link(source, target.parent.resolve() / target.name)
        except OSError as error:
            self._recorder.skip(name, source, str(error))
        else:
            real = source.relative_to(folder.artifacts.resolve()).as_posix()
            self._recorder.write(Alias(time.time(), name, real))
        self._recorder.raise_failure()

    def flush(self, timeout: float | None = None) -> bool:
        """Waits for the destinations; True when every one has taken everything.

        Without `timeout` it waits as `close` does: for as long as they make progress.
        """
        taken = self._session.flush(timeout) if self._session else self._recorder.settle(60.0)
        self._recorder.raise_failure()
        return taken

    def close(self, status: str = _UNSAID) -> None:
        """Stores the status and closes the destinations. Calling it again does nothing.

        Left to its default, "finished" yields to a signal or to an exception that is being handled,
        so that `finally: run.close()` tells the truth.
        """
        if status not in END_STATUSES:
            raise ValueError(f"unknown status {status!r}: use one of {', '.join(END_STATUSES)}")
        if status is _UNSAID:
            error = sys.exc_info()[1] or registry.error_at_exit()
            self._end(None if error is self._handled_at_start else error)
        else:
            self._close(Ending(status))

    def __enter__(self) -> Run:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        trace: TracebackType | None,
    ) -> None:
        self._end(error)

    def __repr__(self) -> str:
        return f"<Run {self.name!r} in {self.dir}>"

    def _is_left_over(self, name: str) -> bool:
        """A resumed run redoes work, so it may replace what an earlier attempt stored, once."""
        past = self._session and self._session.past
        return bool(past and past.artifacts.pop(name, None))

    def _end(self, error: BaseException | None) -> None:
        """Closes with the status that follows from `error`, or from a normal end if it is None."""
        session = self._session
        if session is None:
            return
        # After a signal the status is settled, and the time is short.
        unsettled = error is None and session.ending_for(None).status == "finished"
        if self._strict and unsettled and not self._recorder.closed:
            try:
                self.flush()  # a failure that is about to be raised must count in the status
            except BaseException as failure:
                self._end(failure)
                raise
        self._close(session.ending_for(error), quiet=error is not None)

    def _close(self, ending: Ending, *, quiet: bool = False) -> None:
        session = self._session
        if session is None:
            return
        try:
            session.begin_closing(ending)
            session.finish_closing()
        finally:
            registry.remove(self)
        if not quiet:
            self._recorder.raise_failure()

    def _become_guest(self) -> None:
        """In a child process: log through the inbox, and leave closing to the run's own process."""
        recorder = vars(self).pop("_recorder", None)
        if recorder is not None:
            self._clock = (recorder.step, recorder.epoch)
        vars(self).pop("_metering", None)
        self._session = None

    # A guest makes these on first use, as most children never log.
    @cached_property
    def _recorder(self) -> Recorder:
        folder = RunFolder(self.dir)
        writer = Writer(guest_journal(folder, self._segment))
        recorder = Recorder(writer, MediaStore(folder.media), self._redactor, self._strict, None)
        recorder.step, recorder.epoch = self._clock
        return recorder

    @cached_property
    def _metering(self) -> Metering:
        return Metering(self._recorder, set())

    def __getstate__(self) -> dict[str, Any]:
        if self._session is not None:
            self._session.inbox.expected = True
        state = {name: vars(self)[name] for name in ("_place", "_segment", "_rank", "_strict")}
        clock = (self._recorder.step, self._recorder.epoch)
        # The redactor stays behind: it holds the secrets, and a pickle may end up in a file.
        return {**state, "_clock": clock, "_session": None, "_destinations": {}}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _redactor=Redactor(), _handled_at_start=None)

    def __deepcopy__(self, memo: object) -> Run:
        return self
