"""What a job leaves on disk beside its runs: its saved identity, and its note to its sweep."""

from __future__ import annotations

import threading
from pathlib import Path
from typing import TYPE_CHECKING, Any

from omegaconf import DictConfig, OmegaConf

from burn_telemetry._hydra import saved
from burn_telemetry._hydra.job import HydraJob
from burn_telemetry._hydra.reading import peek
from burn_telemetry._hydra.site import redactor_for
from burn_telemetry._model.notices import Once, last_words
from burn_telemetry._process.heartbeat import HEARTBEAT_INTERVAL
from burn_telemetry._process.periodic import Periodic
from burn_telemetry._process.ranks import detect
from burn_telemetry._read.sweep_plan import JobNote, note_file, write_job_note

if TYPE_CHECKING:
    from burn_telemetry._run.run import Run

_notices = Once()
#: For each job whose function Hydra is running.
followed: dict[HydraJob, JobProgress] = {}


class JobProgress:
    """It writes nothing until the job shows that it logs, by its config or by `bt.start`."""

    def __init__(self, job: HydraJob, config: DictConfig, pins: list[saved.Pin]) -> None:
        self.runs: list[Run] = []
        self._job = job
        self._config = config
        self._pins = pins
        self._note: JobNote | None = None
        self._begun = False
        self._heartbeat: Periodic | None = None
        self._lock = threading.Lock()

    def begin(self, *, waiting: bool = True) -> None:
        """While it is `waiting` for its first run, the note is the job's only sign of life."""
        job, folder = self._job, self._job.output_dir()
        if self._begun or folder is None:
            return
        self._begun = True
        subdir = peek(job.config, "hydra.output_subdir")
        if subdir is not None and (self._pins or job.sweep):
            self._save(folder / str(subdir))
        if job.sweep_dir is not None and not detect().rank:
            self._note = JobNote(folder, settings=job.settings_digest())
            if waiting:
                self._write()
                self._heartbeat = Periodic([(HEARTBEAT_INTERVAL, self._write)], "bt-job")
                self._heartbeat.start()

    def add(self, run: Run) -> None:
        from burn_telemetry._run import aftermath, internal

        internal.follow_job(run)
        self.runs.append(run)
        self.begin(waiting=False)
        self._stop_heartbeat()
        self._write(runs=[each.dir for each in self.runs])
        folder, sweep = self._job.sweep_dir, self._job.sweep
        note = note_file(folder, sweep.id, sweep.job) if self._note and folder and sweep else None
        aftermath.keep_uploading(run, note)

    def end(self, error: BaseException | None, returned: Any) -> None:
        self._stop_heartbeat()
        if self._note is None and not self.runs:
            return
        from burn_telemetry._process.endings import ending_for
        from burn_telemetry._run import aftermath, internal

        internal.end_job(error)
        for run in self.runs if error is None else ():
            internal.store_result(run, returned)
        status, trace = ending_for(error, None)[:2]
        cause = trace and self._without_secrets(last_words(trace))
        self._write(status=status, error=cause, result=internal.as_result(returned))
        for run in self.runs:
            aftermath.finish_uploading(run)

    def _without_secrets(self, text: str) -> str:
        from burn_telemetry._run import internal

        for run in self.runs:  # a run also knows the secrets among its parameters
            text = internal.without_secrets(run, text)
        return redactor_for(self._config).text(text)

    def _save(self, folder: Path) -> None:
        try:
            if self._pins:  # Hydra has saved it with `${run_name:}`
                (folder / "config.yaml").write_text(
                    OmegaConf.to_yaml(self._config), encoding="utf-8"
                )
            saved.write(folder, self._job.saved(self._pins))
        except OSError as error:
            _notices.warn("save", f"a job run again from {folder} will count as a new one: {error}")

    def _write(self, **changes: Any) -> None:
        folder, sweep = self._job.sweep_dir, self._job.sweep
        with self._lock:
            if self._note is None or folder is None or sweep is None:
                return
            self._note = self._note._replace(**changes)
            try:
                write_job_note(folder, sweep.id, sweep.job, self._note)
            except OSError as error:
                _notices.warn("note", f"the sweep may list this job as not started: {error}")

    def _stop_heartbeat(self) -> None:
        if self._heartbeat is not None:
            self._heartbeat.stop(HEARTBEAT_INTERVAL)
            self._heartbeat = None
