"""Alerts and bad endings to chat, mail or a phone, through Apprise."""

from __future__ import annotations

import contextlib
import shlex
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar, Literal

from burn_telemetry._destinations.alerts.services import Services
from burn_telemetry._destinations.base import Destination, RunInfo
from burn_telemetry._journal.fetched import url_or_path
from burn_telemetry._model.errors import ConfigError, DeliveryError
from burn_telemetry._model.notices import last_words, warn
from burn_telemetry._model.options import option, require_positive
from burn_telemetry._model.records import END_STATUSES, Level
from burn_telemetry.records import Alert, Record

_LEVELS = ("info", "warning", "error")
_HOUR = 3600


@dataclass(kw_only=True)
class Alerts(Destination):
    """Sends alerts and bad endings to chat, mail or a phone.

    Args:
        level: Unused: it takes no values.
        urls: Apprise URLs, such as `ntfy://topic`. Secrets.
        min_level: The least level that is sent.
        endings: The statuses that are sent.
        per_hour: The most alerts of a kind from a run, and endings from a sweep.
    """

    level: Level | str | int = option("fit", "Unused: it takes no values.")
    urls: Sequence[str] = field(
        default=(), repr=False, metadata={"doc": "Apprise URLs, such as `ntfy://topic`. Secrets."}
    )
    min_level: Literal["info", "warning", "error"] = option("info", "The least level that is sent.")
    endings: Sequence[str] = option(("failed", "killed"), "The statuses that are sent.")
    per_hour: int = option(10, "The most alerts of a kind from a run, and endings from a sweep.")

    requires: ClassVar[Mapping[str, str]] = {"apprise": "burn-telemetry[alerts]"}
    needs_own_process: ClassVar[bool] = True  # loading its services takes a second of CPU
    also_takes: ClassVar[tuple[type | str, ...]] = (Alert,)
    follows_rewinds: ClassVar[bool] = False
    secret_options: ClassVar[tuple[str, ...]] = ("urls",)

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive(self, "per_hour")
        if not any(url.strip() for url in self.urls):
            raise ConfigError(
                "Alerts.urls is empty: give an Apprise URL, best from the environment, as in "
                "'logger.alerts.urls=[${oc.env:ALERT_URL}]'"
            )
        if unknown := set(self.endings) - set(END_STATUSES):
            raise ConfigError(
                f"Alerts.endings cannot hold {min(unknown)!r}: use {', '.join(END_STATUSES)}"
            )

    def open(self, run: RunInfo) -> None:
        self._run = run
        self._services = Services(self.urls)
        self._done: set[Alert] = set()

    def write(self, records: Sequence[Record | Alert]) -> None:
        # A batch is repeated after a failure, and a message cannot be taken back.
        for alert in records:
            if isinstance(alert, Alert) and alert not in self._done and self.takes(alert):
                self._send_within_limit(alert)
                self._done.add(alert)
        self._done.clear()

    def close(self, status: str) -> None:
        run, ending = self._run, [status, self._run.ended]
        if status == "running":
            return
        if status in self.endings and run.state.get("ending") != ending and self._sweep_has_room():
            cause = f"{last_words(run.error)}\n" if run.error else ""
            self._send(status, f"The run has ended as {status}.\n{cause}", "error")
            run.state["ending"] = ending
        elif run.state.get("held_back"):
            self._send("more alerts", f"The run has ended as {status}.\n", "warning")

    def diagnose(self) -> Sequence[str]:
        try:
            Services(self.urls)
        except DeliveryError as error:
            return [str(error)]
        return ()

    def takes(self, alert: Alert) -> bool:
        return alert.level not in _LEVELS[: _LEVELS.index(self.min_level)]

    def _send_within_limit(self, alert: Alert) -> None:
        """By the alerts' own times, and for each kind apart, so that none crowds out a stall."""
        state, key = self._run.state, f"sent {alert.kind}"
        recent = [sent for sent in state.get(key, ()) if alert.time - sent < _HOUR]
        if len(recent) >= self.per_hour:
            state["held_back"] = state.get("held_back", 0) + 1
            return
        self._send(alert.kind.replace("_", "-"), f"{alert.text}\n", alert.level)
        state[key] = [*recent, alert.time]

    def _send(self, subject: str, text: str, level: str) -> None:
        run = self._run
        if held_back := run.state.get("held_back"):
            text += f"{held_back} more alerts were held back, and are stored with the run.\n"
        self._services.send(f"{run.name}: {subject}", text + how_to_look(run.dir), level)
        run.state.pop("held_back", None)
        run.progress()

    def _sweep_has_room(self) -> bool:
        """A thousand jobs may fail alike. Each of an hour's messages is a file that one creates."""
        run = self._run
        if run.sweep is None or run.state.get("has_room"):
            return True
        folder = run.dir.parent / ".burn-telemetry" / f"alerts-{time.time() // _HOUR:.0f}"
        try:
            folder.mkdir(parents=True, exist_ok=True)
            for number in range(self.per_hour):
                with contextlib.suppress(FileExistsError):  # another job has sent this one
                    (folder / str(number)).touch(exist_ok=False)
                    run.state["has_room"] = True
                    return True
        except OSError:
            return True  # better too many messages than none
        warn(f"{run.key} holds back this ending: its sweep has sent {self.per_hour} in this hour.")
        return False


def how_to_look(run_dir: Path) -> str:
    return f"burn-telemetry why {shlex.quote(str(url_or_path(run_dir)))}"
