"""One opening of a W&B run, in the helper process."""

from __future__ import annotations

import glob
import logging
import math
import os
import re
import shutil
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path
from typing import TYPE_CHECKING, Any

import wandb

from burn_telemetry._destinations.base import RunInfo
from burn_telemetry._destinations.encoding import utf8
from burn_telemetry._destinations.long_calls import while_changing, while_computing
from burn_telemetry._destinations.wandb import (
    account,
    core_logs,
    media_types,
    run_description,
    wandb_names,
)
from burn_telemetry._destinations.wandb.artifact_uploads import Collections
from burn_telemetry._destinations.wandb.history_rows import Row, SentRows, history_of, rows_held
from burn_telemetry._destinations.wandb.summary import WandbSummary
from burn_telemetry._journal.files import read_json
from burn_telemetry._journal.layout import RunFolder
from burn_telemetry._model.errors import DeliveryError
from burn_telemetry._model.notices import Once, logger, printable
from burn_telemetry.records import (
    Alert,
    Alias,
    Artifact,
    CurveSummary,
    Definition,
    Media,
    Params,
    Record,
    Retract,
    Scalars,
)

if TYPE_CHECKING:
    from burn_telemetry._destinations.wandb import Wandb

# W&B shows 0 as finished, 255 as killed, and the others as failed.
_EXIT_CODES = {
    "finished": 0,
    "pruned": 0,
    "failed": 1,
    "interrupted": 255,
    "preempted": 143,
    "killed": 137,
    "unknown": 0,  # W&B has no state for an end that nothing is known about
}
_ALERT_LEVELS = {"warning": "WARN", "error": "ERROR", "critical": "ERROR"}
_LONGEST_TITLE, _LONGEST_ALERT = 63, 4000

_SETTINGS: dict[str, Any] = {
    # All that the SDK would gather is about the helper, or not redacted. We send our own.
    "console": "off",
    "disable_code": True,
    "disable_git": True,
    "sagemaker_disable": True,
    "x_disable_machine_info": True,
    "x_disable_meta": True,
    "x_disable_stats": True,
    "x_save_requirements": False,
    # Several ranks share the folder, and its links would point out of it.
    "symlink": False,
}


class RunDeleted(Exception):
    """As it is no `DeliveryError`, a new helper takes over."""


class _Warnings(logging.Handler):
    """What the silenced SDK would have printed."""

    def __init__(self, once: Once) -> None:
        super().__init__(logging.WARNING)
        self._once = once
        self.gave_up = False
        terminal = logging.Logger("wandb-terminal")
        terminal.addHandler(self)
        account.settings()  # loading them would undo the next line
        wandb.termsetup(wandb.Settings(silent=True), terminal)

    def emit(self, record: logging.LogRecord) -> None:
        text = re.sub(r"wandb: (WARNING |ERROR )?", "", record.getMessage())
        if "Fatal error while uploading" in text:
            self.gave_up = True
        else:
            self._once.warn(text[:40], f"W&B says: {text}")


class Connection:
    def __init__(self, options: Wandb, run: RunInfo, *, online: bool) -> None:
        self._run = run
        self._online = online
        self._once = Once()
        self._warnings = _Warnings(self._once)
        self._staging = staging = _staging(run, online=online)
        shutil.rmtree(staging, ignore_errors=True)
        if not online:  # it cannot be resumed, so the replay records the whole of it anew
            _remove_offline_copy(run)
        os.environ["WANDB_DATA_DIR"] = str(staging)
        self._config = run_description.config(run, self._once)
        self._sdk: Any = self._start_online(options) if online else self._start(options)
        run.progress()
        self._sdk.define_metric(wandb_names.STEP, hidden=True)
        self._sdk.define_metric("*", step_metric=wandb_names.STEP, step_sync=False)
        held = rows_held(self._sdk) if online else 0
        filters = [int(options.level), list(options.include), list(options.exclude)]
        restored = (read_json(RunFolder(run.dir).restored) or {}).get("time")
        self._sent_rows = SentRows(run.state, filters, held, restored)
        self._rows = history_of(self._sdk, run.started)
        self._rows.send_summary({wandb_names.STATUS: "running"})
        self._summary = WandbSummary()
        self._artifacts = Collections(self._sdk, run, staging, online=online)
        self._alerts = 0
        run.replay = True
        if online:
            logger.info("burn-telemetry: W&B run: %s", printable(self._sdk.url))

    def write(self, records: Sequence[Record | Alert | Retract | CurveSummary]) -> None:
        rows: list[Row] = []
        described, summarized, job = False, 0, self._run.attached_job
        is_attached = job is not None
        if self._run.from_rank is not None:  # its rows come in an order of their own, like a job's
            job = -self._run.from_rank
        for record in records:
            if isinstance(record, Scalars):
                rows.append((self._sent_rows.number(record.time, job), record, None))
            elif isinstance(record, Media):
                row = self._sent_rows.number(record.time, job)
                shown = self._show(record, row) if self._sent_rows.may_lack_file(row) else None
                rows.append((row, record, shown))
            elif isinstance(record, Artifact | Alias):
                self._artifacts.add(record)
            elif isinstance(record, Alert):
                self._alert(record)
            elif isinstance(record, Retract | CurveSummary):
                self._summary.add(rows[summarized:], attached=is_attached)
                self._summary.restate(record)
                summarized = len(rows)
            elif isinstance(record, Definition | Params):
                described = True
                if isinstance(record, Definition):
                    self._define(record)
        if described:
            before, self._config = self._config, run_description.config(self._run, self._once)
            news = {k: v for k, v in self._config.items() if k not in before or before[k] != v}
            self._sdk.config.update(news, allow_val_change=True)
        self._summary.add(rows[summarized:], attached=is_attached)
        self._rows.send(row for row in rows if self._sent_rows.lacks(row[0]))

    def flush(self) -> None:
        self._rows.send_summary(self._summary.news(self._run.definitions))
        self._sdk.status()  # answered once wandb-core has taken all that came before
        self._check()
        self._store()

    def finish(self, status: str) -> None:
        sdk, error = self._sdk, self._run.error
        if status == "preempted":
            sdk.mark_preempting()
        settings, interface = sdk.settings, getattr(sdk, "_interface", None)
        with while_changing(self._run, lambda: _uploads(interface)):
            failed = self._artifacts.finish()
            self._rows.send_summary(
                {wandb_names.ERROR: error and utf8(error), wandb_names.STATUS: status}
            )
            sdk.finish(_EXIT_CODES[status])
        wandb.teardown()
        self._check()
        if not self._online and not core_logs.reaches_status(settings, status):
            raise OSError(f"W&B could not write all of {settings.sync_file}; is the disk full?")
        if self._online and core_logs.lost_media(settings):
            failed.append("some media files")
        if failed:
            raise DeliveryError(f"W&B did not take {', '.join(failed)}", retry_after=math.inf)
        self._store(finished=True)
        if self._online:
            shutil.rmtree(self._staging, ignore_errors=True)
            _remove_offline_copy(self._run)  # `wandb sync` would put it over this one

    def _start_online(self, options: Wandb) -> Any:
        """W&B never takes the id of a deleted run again, so such a run gets another.

        The SDK would retry the refusal for minutes and cannot be stopped. So this helper ends as
        soon as the refusal is in wandb-core's log, and the next one finds that log.
        """
        run, state = self._run, self._run.state
        refused: list[Path] = []
        while found := core_logs.refused_as_deleted(run.dir, _online_id(run)):
            refused += found
            state.update(deleted=int(state.get("deleted", 0)) + 1, uploaded={})
        if state.get("deleted"):  # the agent's run is gone, and the agent knows no other
            for name in ("WANDB_RUN_ID", "WANDB_SWEEP_ID"):
                os.environ.pop(name, None)
        run_id = _online_id(run)
        starting = ThreadPoolExecutor(1).submit(self._start, options, run_id)
        while True:
            is_over = wait([starting], timeout=0.25).done
            if core_logs.refused_as_deleted(run.dir, run_id):
                run.progress()
                raise RunDeleted(f"{run_id} was deleted in W&B, so the run is sent under a new id")
            if is_over:
                break
        sdk = starting.result()
        state["online_in"] = [sdk.entity, sdk.project]
        for folder in refused:
            shutil.rmtree(folder, ignore_errors=True)
        return sdk

    def _start(self, options: Wandb, run_id: str | None = None) -> Any:
        def refuse_to_stop() -> None:
            self._once.warn("stop", "the Stop button in W&B does not stop this training.")

        wanted = {**_SETTINGS, "stop_fn": refuse_to_stop}
        known = wanted.keys() & wandb.Settings.model_fields.keys()
        try:
            return wandb.init(
                **run_description.identity(options, self._run, run_id),
                config=self._config,
                dir=self._run.dir,
                mode="online" if self._online else "offline",
                resume="allow" if self._online else None,
                reinit="create_new",
                save_code=False,
                settings=wandb.Settings(**{name: wanted[name] for name in known}),
            )
        except (wandb.errors.AuthenticationError, wandb.errors.UsageError) as error:
            raise DeliveryError(str(error), retry_after=math.inf) from None
        except wandb.errors.CommError as error:
            if re.search(r"\berror 40[134]\b", str(error)):
                advice = f"check your W&B key and the entity, which were refused: {error}"
                raise DeliveryError(advice, retry_after=math.inf) from None
            raise DeliveryError(str(error)) from None

    def _alert(self, alert: Alert) -> None:
        self._alerts += 1
        if not self._online or self._alerts > self._run.state.get("alerts", 0):
            title = utf8(f"{alert.kind}: {alert.name or self._run.name}")[:_LONGEST_TITLE]
            level = _ALERT_LEVELS.get(alert.level, "INFO")
            # By default W&B drops an alert that follows one of the same title within a minute.
            self._sdk.alert(title, utf8(alert.text)[:_LONGEST_ALERT], level, wait_duration=0.001)

    def _define(self, definition: Definition) -> None:
        self._summary.redefine(definition.name)
        key = wandb_names.key(definition.name)
        if definition.goal and "*" not in key:  # W&B would read it as a glob
            summary = f"{definition.goal},last"
            self._sdk.define_metric(
                key.replace(".", r"\."), wandb_names.STEP, False, summary=summary
            )

    def _show(self, record: Media, row: int) -> object:
        try:
            with while_computing(self._run):
                return media_types.show(self._sdk, record, row)
        except (ValueError, TypeError, OverflowError) as error:
            self._once.warn(record.name, f"W&B cannot show {record.name!r}: {error}")
            return None
        finally:
            self._run.progress()

    def _check(self) -> None:
        if self._warnings.gave_up:  # it would go on taking rows, and finish as if all were well
            raise ConnectionError("W&B refused an upload")

    def _store(self, *, finished: bool = False) -> None:
        self._sent_rows.store(finished=finished)
        if self._online:
            self._run.state["uploaded"] = dict(self._artifacts.uploaded)
            self._run.state["alerts"] = max(self._alerts, self._run.state.get("alerts", 0))


def _staging(run: RunInfo, *, online: bool) -> Path:
    """Where files wait for their upload, which for an offline run is `wandb sync`."""
    return run.dir / "wandb" / f"{'uploading' if online else 'staged'}-{wandb_names.run_id(run)}"


def _first_id(run: RunInfo) -> str:
    return str(run.state.get("agent", {}).get("WANDB_RUN_ID") or wandb_names.run_id(run))


def _online_id(run: RunInfo) -> str:
    """With "-2", "-3" and so on after each time that the run was deleted in W&B."""
    deleted = int(run.state.get("deleted", 0))
    return f"{_first_id(run)}-{deleted + 1}" if deleted else _first_id(run)


def _remove_offline_copy(run: RunInfo) -> None:
    logs = (run.dir / "wandb").glob(f"offline-run-*-{glob.escape(_first_id(run))}")
    for folder in (_staging(run, online=False), *logs):
        shutil.rmtree(folder, ignore_errors=True)


def _uploads(interface: Any) -> object:
    """Something that changes while uploads advance, and not while one is being retried."""
    poll = interface.deliver_poll_exit().wait_or(timeout=None).response.poll_exit_response
    return poll.pusher_stats.uploaded_bytes, [o.desc for o in poll.operation_stats.operations]
