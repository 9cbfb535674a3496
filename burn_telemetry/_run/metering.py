"""A run's definitions and meters."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable
from typing import Any

from burn_telemetry._capture.clock import LARGEST
from burn_telemetry._capture.entries import check_name
from burn_telemetry._capture.media import advice_for
from burn_telemetry._capture.nesting import reason_of
from burn_telemetry._capture.numbers import as_number, whole_number
from burn_telemetry._capture.transfer import Transfer
from burn_telemetry._model.records import Definition, EpochEnd, Level
from burn_telemetry._run.meters import REDUCTIONS, Meter, Window, combine
from burn_telemetry._run.recorder import Moment, Recorder

_DEVICE_TIMEOUT = 600.0
_ONE_NUMBER = "a meter takes one number, and an n of 0 or more"


class Metering:
    def __init__(self, recorder: Recorder, logged_before: set[str]) -> None:
        self._recorder = recorder
        self._logged_before = logged_before
        self._definitions: dict[str, Definition] = {}
        self._meters: dict[str, Meter] = {}
        self._epoch_ended_at = recorder.step
        self._fed = False

    def define(self, name: str, warmup: int, **facts: str | None) -> None:
        name = check_name(name)
        given: dict[str, Any] = {k: _checked(k, v) for k, v in facts.items() if v is not None}
        if whole_number("warmup", warmup) < 0:
            raise ValueError(f"warmup must be 0 or more, not {warmup}")
        with self._recorder.lock:
            known = self._definitions.get(name, Definition(0.0, name))
            definition = self._definitions[name] = known._replace(time=time.time(), **given)
            self._recorder.write(definition)
            reduce, meter = definition.reduce or "mean", self._meters.get(name)
            if meter is None or meter.reduce != reduce or warmup:
                self._meters[name] = Meter(reduce, warmup, time.monotonic())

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
            meter = self._meters.get(name) or self._meters.setdefault(name, Meter("mean", 0, now))
            self._fed = True
            recorder.submit(feed, transfer)
        return recorder.raise_failure()

    def report(self, step: Any, across_ranks: bool) -> None:
        recorder = self._recorder
        step, _, counters = recorder.read_clock(step, None, None)
        with recorder.lock:
            recorder.check_open()
            moment = recorder.advance(step, None, Level.BATCH, list(self._meters))
        self._log(moment, self._take_recent, across_ranks, counters)

    def end_epoch(self, across_ranks: bool) -> None:
        recorder, now = self._recorder, time.monotonic()
        with recorder.lock:
            recorder.check_open()
            moment = recorder.here(Level.EPOCH)
            # In a loop that only feeds meters, every epoch would be at the same step.
            if self._fed and moment.step == self._epoch_ended_at:
                moment = recorder.advance(
                    min(moment.step + 1, LARGEST["step"]), None, Level.EPOCH, []
                )
            self._epoch_ended_at, self._fed = moment.step, False
        self._log(moment, lambda: self._take_epoch(now), across_ranks)
        with recorder.lock:
            recorder.write(EpochEnd(moment.time, moment.step, moment.epoch))
            recorder.epoch = min(moment.epoch + 1, LARGEST["epoch"])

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
        if name in self._definitions and own not in self._definitions:
            definition = self._definitions[name]._replace(name=own, goal=None)
            self._definitions[own] = definition
            self._recorder.write(definition)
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
            recorder.settle(_DEVICE_TIMEOUT)
            with recorder.lock:
                own = take()
            gathered = _gather(own)

        def store() -> None:
            ranks = gathered or [take()]
            names = dict.fromkeys(name for windows in ranks for name in windows)
            results = {n: as_number(combine(w[n] for w in ranks if n in w)) for n in names}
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


def _checked(fact: str, value: object) -> str:
    if not isinstance(value, str):
        raise TypeError(f"{fact} must be a string, not {type(value).__name__}")
    choices = {"goal": ("min", "max"), "reduce": REDUCTIONS}.get(fact)
    if choices is not None:
        value = value.lower()
        value = {"minimize": "min", "maximize": "max"}.get(value, value)
        if value not in choices:
            raise ValueError(f"unknown {fact} {value!r}: use one of {', '.join(choices)}")
    elif fact == "format":
        value = value.removeprefix("{").removesuffix("}").removeprefix(":")
        try:
            format(1 if value.endswith("d") else 1.0, value)
        except ValueError:
            raise ValueError(f"format must be a format spec such as '.3f', not {value!r}") from None
    return value
