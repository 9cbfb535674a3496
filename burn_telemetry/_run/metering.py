"""A run's definitions and meters."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Collection, Mapping
from typing import Any

from burn_telemetry._capture.clock import Moment
from burn_telemetry._capture.entries import check_name
from burn_telemetry._capture.media import advice_for
from burn_telemetry._capture.nesting import reason_of
from burn_telemetry._capture.numbers import as_number, whole_number
from burn_telemetry._capture.steps import LARGEST
from burn_telemetry._capture.transfer import Transfer
from burn_telemetry._model.definitions import Definitions, is_glob, matches
from burn_telemetry._model.metrics import check_facts, check_metrics
from burn_telemetry._model.notices import warn_of_loss
from burn_telemetry._model.records import (
    ConfiguredDefinition,
    Definition,
    EpochEnd,
    Level,
    Rollback,
)
from burn_telemetry._run.meters import Meter, Window, combine
from burn_telemetry._run.recorder import Recorder

_DEVICE_TIMEOUT = 600.0
_ONE_NUMBER = "a meter takes one number, and an n of 0 or more"


class Metering:
    """`metrics` are the config's definitions. With `in_child`, this is not the run's process."""

    def __init__(
        self,
        recorder: Recorder,
        logged_before: Collection[str],
        metrics: Mapping[str, Any] | None = None,
        in_child: bool = False,
    ) -> None:
        self._recorder = recorder
        self._logged_before = logged_before
        self._definitions = Definitions()
        #: What was last said of each name or glob, in the config and in code.
        self._said: dict[tuple[type, str], Definition] = {}
        self._warmups: dict[str, int] = {}
        self._stored: dict[str, Definition] = {}
        self._meters: dict[str, Meter] = {}
        self._epoch_ended_at = recorder.step
        self._fed = False
        self._unreported = in_child
        recorder.on_rewind = self._rewind
        for name, facts in check_metrics(metrics or {}).items():
            # The run's own process has stored them.
            self._define(ConfiguredDefinition, check_name(name), facts, store=not in_child)

    def define(self, name: str, warmup: int, **facts: str | None) -> None:
        given = check_facts({**facts, "warmup": whole_number("warmup", warmup)})
        with self._recorder.lock:
            self._recorder.check_open()
            self._define(Definition, check_name(name), given, store=True)

    def _define(
        self, kind: type[Definition], name: str, facts: dict[str, Any], store: bool
    ) -> None:
        if warmup := facts.pop("warmup", 0):
            self._warmups.pop(name, None)
            self._warmups[name] = warmup
        said = self._said.get((kind, name), kind(0.0, name))._replace(time=time.time(), **facts)
        self._said[kind, name] = said
        self._definitions.add(said)
        names = [name]
        if is_glob(name):
            # Destinations get a definition for each name. The glob is stored for the names that
            # only other processes log.
            if store:
                self._recorder.write(said)
            self._recorder.clock.on_new_name = self._store_definition
            known = [*self._logged_before, *self._recorder.clock.reached, *self._meters]
            names = [one for one in dict.fromkeys(known) if matches(one, name)]
        for one in names:
            if store:
                self._store_definition(one, only_new=False)
            meter = self._meters.get(one)
            if meter and (warmup or meter.reduce != self._reduction(one)):
                self._meters[one] = Meter(self._reduction(one), warmup, time.monotonic())
            elif not meter and one == name:
                self._add_meter(one)

    def _store_definition(self, name: str, only_new: bool = True) -> None:
        found, stored = self._definitions.of(name), self._stored.get(name)
        if found is not None and (stored is None or not only_new):
            self._stored[name] = found
            self._recorder.write(found)

    def _reduction(self, name: str) -> str:
        found = self._definitions.of(name)
        return (found and found.reduce) or "mean"

    def _add_meter(self, name: str) -> Meter:
        """A rate's clock starts here, or for one that a glob describes, when that was defined."""
        warmups = (count for glob, count in reversed(self._warmups.items()) if matches(name, glob))
        found, now = self._definitions.of(name), time.monotonic()
        age = max(0.0, time.time() - found.time) if found else 0.0
        meter = Meter(self._reduction(name), next(warmups, 0), now - age)
        return self._meters.setdefault(name, meter)

    def _rewind(self, rollback: Rollback) -> None:
        """What was gathered since the last report belongs to the steps that are given up."""
        for name, meter in self._meters.copy().items():
            if rollback.names is None or any(matches(name, glob) for glob in rollback.names):
                meter.take_epoch(time.monotonic())

    def update(self, name: str, value: Any, n: Any) -> None:
        recorder, now = self._recorder, time.monotonic()
        name = name if type(name) is str and name in self._meters else check_name(name)
        transfer, kind = Transfer(), type(value)
        try:
            pair = [_number_or_stand_in(given, transfer) for given in (value, n)]
            transfer.start()
        except Exception as error:
            transfer.release()
            recorder.check_open()
            recorder.skip(name, value, advice_for(value) or reason_of(error))
            return recorder.raise_failure()

        def feed() -> None:
            number, weight = map(as_number, transfer.result(pair))
            if number is None or weight is None or not weight >= 0:
                recorder.skip(name, kind, _ONE_NUMBER)
            else:
                meter.update(number, weight, now)

        with recorder.lock:
            recorder.check_open()
            meter = self._meters.get(name) or self._add_meter(name)
            self._fed = meter.was_fed = True
            if self._unreported:
                self._unreported = False
                warn_of_loss(
                    f"the meter {name!r} is fed in a child process, whose meters the parent does "
                    "not see. Call report() in the child too, or use run.log there."
                )
            recorder.submit(feed, transfer)
        return recorder.raise_failure()

    def report(self, step: Any, across_ranks: bool) -> None:
        recorder = self._recorder
        step, _, counters = recorder.read_clock(step, None, None)
        with recorder.lock:
            recorder.check_open()
            names = [name for name, meter in self._meters.copy().items() if meter.was_fed]
            moment = recorder.clock.advance(step, None, Level.BATCH, names)
        self._log(moment, self._take_recent, across_ranks, counters)

    def end_epoch(self, across_ranks: bool) -> None:
        recorder, now = self._recorder, time.monotonic()
        with recorder.lock:
            recorder.check_open()
            moment = recorder.clock.here(Level.EPOCH)
            # In a loop that only feeds meters, every epoch would be at the same step.
            if self._fed and moment.step == self._epoch_ended_at:
                moment = recorder.clock.advance(
                    min(moment.step + 1, LARGEST["step"]), None, Level.EPOCH, []
                )
            self._epoch_ended_at, self._fed = moment.step, False
        self._log(moment, lambda: self._take_epoch(now), across_ranks)
        with recorder.lock:
            recorder.write(EpochEnd(moment.time, moment.step, moment.epoch))
            recorder.clock.end_epoch(moment)

    # These walk over a copy, as a signal handler may add a meter at any moment.
    def _take_recent(self) -> dict[str, Window]:
        return {n: w for n, meter in self._meters.copy().items() if (w := meter.take_recent())}

    def _take_epoch(self, now: float) -> dict[str, Window]:
        windows = {}
        for name, meter in self._meters.copy().items():
            if window := meter.take_epoch(now):
                # Reports and epoch aggregates of one meter are different curves.
                apart = meter.reported or f"{name}_epoch" in self._logged_before
                windows[self._epoch_name(name) if apart else name] = window
        return windows

    def _epoch_name(self, name: str) -> str:
        own = f"{name}_epoch"
        if name in self._stored and own not in self._stored:
            # It is described as its meter is, except that the goal is for the meter's own curve.
            inherited = self._stored[name]._replace(name=own, goal=None)
            said = self._definitions.of(own)
            given = {k: v for k, v in said._asdict().items() if v is not None} if said else {}
            self._stored[own] = inherited._replace(**given)
            self._recorder.write(self._stored[own])
        return own

    def _log(
        self,
        moment: Moment,
        take: Callable[[], dict[str, Window]],
        across_ranks: bool,
        counters: Any = None,
    ) -> None:
        recorder = self._recorder
        gathered: list[dict[str, Window]] = []
        if across_ranks:
            recorder.wait_for_devices(_DEVICE_TIMEOUT)
            with recorder.lock:
                own = take()
            gathered = _gather(own)

        def store() -> None:
            ranks = gathered or [take()]
            names = dict.fromkeys(name for windows in ranks for name in windows)
            results = {n: as_number(combine(w[n] for w in ranks if n in w)) for n in names}
            recorder.clock.meet(list(results))
            recorder.store(moment, results, counters or {})

        with recorder.lock:
            recorder.check_open()
            recorder.submit(store)
        recorder.raise_failure()


def _number_or_stand_in(value: Any, transfer: Transfer) -> Any:
    if type(value) is float:
        return value
    if (on_host := transfer.to_host(value)) is not value:
        return on_host
    if (number := as_number(value)) is None:
        raise TypeError(_ONE_NUMBER)
    return number


def _gather(own: dict[str, Window]) -> list[dict[str, Window]]:
    distributed = sys.modules.get("torch.distributed")
    if not (distributed and distributed.is_available() and distributed.is_initialized()):
        return [own]
    everyone = [own] * distributed.get_world_size()
    distributed.all_gather_object(everyone, own)
    return everyone
