"""Watch the runs below a folder from outside their jobs, and deliver them."""

from __future__ import annotations

import argparse
import dataclasses
import json
import os
import sys
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from burn_telemetry._cli.viewing import add_where, run_folders, say_unused_settings
from burn_telemetry._delivery.sync.catch_up import Sync
from burn_telemetry._destinations.alerts import Alerts, how_to_look
from burn_telemetry._destinations.alerts.services import Services
from burn_telemetry._destinations.base import Destination
from burn_telemetry._health.watchdog import Incident, Watchdog
from burn_telemetry._journal.fetched import FetchError, shown
from burn_telemetry._model.errors import ConfigError, DeliveryError, TelemetryError
from burn_telemetry._model.notices import Once, printable
from burn_telemetry._model.requirements import require_modules
from burn_telemetry._read.state import RunState, read_state
from burn_telemetry._remote.fetch.urls import Folder

_HOUR = 3600.0


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "A stall is judged by the run's own limit. A destination that a live job serves itself is "
        "left to that job. A message that fails, or is over per_hour for the whole folder, is "
        "sent on a later look. Unlike sync and verify, it searches a destination's files for "
        "damage only if they were modified."
    )
    parser.add_argument("dir", metavar="DIR", help="a run or a folder of runs, or its URL")
    parser.add_argument(
        "overrides",
        metavar="OVERRIDE",
        nargs="*",
        help="logger=... and its options; telemetry.stall_after=SECONDS in place of the runs' own",
    )
    parser.add_argument(
        "--once", action="store_true", help="look one time; exit with 1 if any run is in trouble"
    )
    parser.add_argument(
        "--interval",
        type=_seconds,
        default=10.0,
        metavar="SECONDS",
        help="the time between looks (default: 10)",
    )
    parser.add_argument(
        "--requeue-wait",
        type=_seconds,
        default=600.0,
        metavar="SECONDS",
        help="how long a job that was killed after a warning has to come back, where Slurm "
        "cannot be asked (default: 600)",
    )
    parser.add_argument(
        "--config-dir", type=Path, help="your app's config folder, for its own logger options"
    )
    parser.add_argument(
        "--trust", action="store_true", help="use the addresses and paths that the runs name"
    )
    add_where(parser)
    parser.add_argument(
        "--json", action="store_true", help="print JSON: a list with --once, else a line each"
    )


def run(args: argparse.Namespace) -> int:
    folder = Folder(args.dir)
    destinations, stall_after = _compose(args)
    others = [key for key, each in destinations.items() if not isinstance(each, Alerts)]
    if folder.is_remote and others:
        raise ConfigError(
            f"from a URL, watch serves only logger=alerts. For {others[0]}, run it where the "
            "runs' folders are"
        )
    root = folder.refresh()
    watch = _Watch(destinations, Watchdog(args.requeue_wait, stall_after), trust=args.trust)
    if args.once:
        troubles = watch.look(run_folders(root, args.where))
        print(json.dumps(troubles, indent=2) if args.json else _summary(troubles, watch.runs))
        return 1 if troubles or watch.undelivered else 0
    while True:
        for trouble in watch.look(run_folders(root, args.where)):
            if trouble["new"]:
                line = f"{time.strftime('%F %T')}  {_line(trouble)}"
                print(json.dumps(trouble) if args.json else line, flush=True)
        time.sleep(args.interval)
        if folder.is_remote:
            _wait_for_an_answer(folder, args.interval)


def _wait_for_an_answer(folder: Folder, interval: float) -> None:
    """Nothing is judged during an outage, in which all runs would seem to have gone silent."""
    once = Once()
    while True:
        try:
            folder.refresh(quiet=True)
            return
        except FetchError as error:
            once.warn("outage", f"{error}; it will be tried again")
        time.sleep(interval)


class _Watch:
    def __init__(
        self, destinations: Mapping[str, Destination], watchdog: Watchdog, *, trust: bool = False
    ) -> None:
        self._trust = trust
        self.runs = 0
        self.undelivered = False
        self._watchdog = watchdog
        self._once = Once()
        self._sent: list[float] = []
        self._channels: list[tuple[Alerts, Services]] = []
        self._destinations = dict(destinations)
        for key, alerts in destinations.items():
            if isinstance(alerts, Alerts):
                require_modules(key, alerts.requires)
                self._channels.append((alerts, Services(alerts.urls)))
                # The watchdog tells of a killed run, once it knows that it is not requeued.
                endings = [status for status in alerts.endings if status != "killed"]
                self._destinations[key] = dataclasses.replace(alerts, endings=endings)

    def look(self, paths: Sequence[Path]) -> list[dict[str, Any]]:
        """The runs in trouble. Alerts go first, as a slow backend may hold up delivery."""
        troubles, states = [], []
        for path in paths:
            try:
                states.append(state := read_state(path))
                incident = self._watchdog.look(state)
            except (TelemetryError, OSError) as error:
                self._once.warn(path, shown(f"{path} cannot be watched: {error}"))
                continue
            if incident is not None:
                self._send(state, incident)
                facts = {"dir": shown(path), "name": state.info.name, "status": state.status}
                news = {"trouble": incident.trouble, "cause": incident.cause}
                troubles.append(facts | news | {"new": incident.is_new})
        self.runs = len(states)
        if self._destinations:
            # Made anew, so that a dead backend is tried again.
            sync = Sync(chosen=self._destinations, trust=self._trust)
            for state in states:
                self._deliver(sync, state.folder.path)
        return troubles

    def _send(self, state: RunState, incident: Incident) -> None:
        """What is over the limit, or fails, is sent on a later look."""
        if (alert := incident.alert) is None:
            return
        self._sent = [sent for sent in self._sent if time.monotonic() - sent < _HOUR]
        title = f"{state.info.name}: {incident.trouble}"
        text, reached = f"{alert.text}\n{how_to_look(state.folder.path)}", False
        for alerts, services in self._channels:
            if alerts.takes(alert) and len(self._sent) < alerts.per_hour:
                try:
                    services.send(title, text, alert.level)
                    reached = True
                except DeliveryError as error:
                    self._fail(str(error), f"{error}; it will be tried again")
        if reached:
            self._sent.append(time.monotonic())
            self._watchdog.note_sent(state, incident)

    def _deliver(self, sync: Sync, path: Path) -> None:
        try:
            outcomes = sync.catch_up(path, live=True).outcomes
        except (TelemetryError, OSError) as error:
            self._fail((path, None), f"{path} is not delivered: {error}")
            return
        for key, _, problem in outcomes:
            if problem is not None:
                self._fail((path, key), f"{path} is not delivered to {key}: {problem}")

    def _fail(self, topic: object, message: str) -> None:
        self.undelivered = True
        self._once.warn(topic, shown(message))


def _compose(args: argparse.Namespace) -> tuple[dict[str, Destination], float | None]:
    if not args.overrides:
        return {}, None
    from burn_telemetry._hydra.compose import compose_logging

    keys = [override.lstrip("+").partition("=")[0] for override in args.overrides]
    if "logger" not in keys and (lone := [key for key in keys if key.startswith("logger.")]):
        raise ConfigError(f"{lone[0]} needs its destination: add logger={lone[0].split('.')[1]}")
    if args.config_dir:
        sys.path.append(os.getcwd())  # where the training script found the user's own classes
    choice = [] if "logger" in keys else ["logger=none"]
    destinations, settings = compose_logging([*choice, *args.overrides], args.config_dir)
    say_unused_settings(args.overrides, "telemetry.stall_after")
    return destinations, settings.stall_after


def _summary(troubles: list[dict[str, Any]], runs: int) -> str:
    return "\n".join([*map(_line, troubles), f"{len(troubles)} of {runs} runs in trouble"])


def _line(trouble: Mapping[str, Any]) -> str:
    return printable("{name} ({dir}) is {trouble}: {cause}".format_map(trouble))


def _seconds(text: str) -> float:
    if not 0 <= (seconds := float(text)) < 1e9:
        raise argparse.ArgumentTypeError(f"{text} is no number of seconds")
    return seconds
