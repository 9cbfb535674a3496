"""Meters, which gather values between reports and over an epoch, and their definitions."""

from __future__ import annotations

import math
import sys
import time
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from burn_telemetry._capture.clock import LARGEST, Moment
from burn_telemetry._capture.devices import LostOnDevice, Transfer
from burn_telemetry._capture.entries import check_name
from burn_telemetry._capture.kinds import advice_for
from burn_telemetry._capture.nesting import reason_of
from burn_telemetry._capture.numbers import as_number, whole_number
from burn_telemetry._model.definitions import Definitions, is_glob, matches
from burn_telemetry._model.metrics import check_facts, check_metrics
from burn_telemetry._model.records import (
    ConfiguredDefinition,
    Definition,
    EpochEnd,
    Level,
    Rollback,
)
from burn_telemetry._model.values import Number
from burn_telemetry._run.recorder import Recorder

_DEVICE_TIMEOUT = 600.0
_ONE_NUMBER = "a meter takes one number, and an n of 0 or more"
#: Reports are at the level BATCH and aggregates at EPOCH. Whichever of the two a meter gives first
#: keeps the meter's name, and the other is a second curve with its suffix.
_SUFFIXES = {Level.BATCH: "_step", Level.EPOCH: "_epoch"}


@dataclass
class Window:
    """What a meter has gathered. `weight` is the samples of a mean, or the seconds of a rate."""

    reduce: str
    value: Number = 0
    weight: float = 0.0
    updates: int = 0

    def add(self, value: Number, weight: float) -> None:
        if self.reduce == "mean":
            self.value += value * weight
        elif self.reduce in ("sum", "rate"):
            self.value += value
        elif self.reduce == "last" or not self.updates or math.isnan(value):
            self.value = value
        elif not math.isnan(self.value):
            self.value = (min if self.reduce == "min" else max)(self.value, value)
        self.weight += weight
        self.updates += 1

    def result(self) -> Number:
        if self.reduce in ("mean", "rate"):
            return self.value / self.weight if self.weight else math.nan
        return self.value


def combine(windows: Iterable[Window]) -> Number:
    """One result from the windows of all ranks. Their rates add up."""
    first, *others = windows
    if not others or first.reduce == "last":
        return first.result()
    total = Window("sum" if first.reduce == "rate" else first.reduce)
    for window in (first, *others):
        total.add(window.result(), window.weight)
    return total.result()


class Meter:
    """Times are from a monotonic clock. A rate's clock starts `now`, or after the warm-up."""

    def __init__(self, reduce: str, warmup: int, now: float) -> None:
        self.reduce = reduce
        self.was_fed = False
        self._warmup = warmup
        self._since = now
        self._recent = Window(reduce)
        self._epoch = Window(reduce)

    def update(self, value: Number, n: float, now: float) -> None:
        weight = now - self._since if self.reduce == "rate" else n
        self._since = now
        if self._warmup:
            self._warmup -= 1
        elif n or self.reduce != "mean":
            self._recent.add(value, weight)
            self._epoch.add(value, weight)

    @property
    def holds_values(self) -> bool:
        """Whether it was fed since its last report or aggregate."""
        return bool(self._recent.updates)

    def take_recent(self) -> Window | None:
        window, self._recent = self._recent, Window(self.reduce)
        return window if window.updates else None

    def take_epoch(self, now: float) -> Window | None:
        window, self._epoch = self._epoch, Window(self.reduce)
        self._recent, self._since = Window(self.reduce), now
        return window if window.updates else None


class Metering:
    """`metrics` are the config's definitions. With `in_child`, this is not the run's process."""

    def __init__(
        self,
        recorder: Recorder,
        logged_before: Collection[str],
        metrics: Mapping[str, Any] | None = None,
        in_child: bool = False,
        world_size: int = 1,
    ) -> None:
        self._world_size, self._in_child = world_size, in_child
        self._recorder = recorder
        self._logged_before = logged_before
        self._definitions = Definitions()
        #: What was last said of each name or glob, in the config and in code.
        self._said: dict[tuple[type, str], Definition] = {}
        self._warmups: dict[str, int] = {}
        self._stored: dict[str, Definition] = {}
        self._meters: dict[str, Meter] = {}
        #: By meter, the levels at which it has been logged, the first one first.
        self._levels: dict[str, list[Level]] = {}
        #: The meters whose curves are of all ranks, and the step of each curve's latest point.
        self._combined: set[str] = set()
        self._latest: dict[str, int] = {}
        self._first_step = self._epoch_ended_at = recorder.step
        self._fed, self._has_ended_epoch = False, False
        recorder.on_rewind = self._rewind
        for name, facts in check_metrics(metrics or {}).items():
            # The run's own process has stored them.
            self._define(ConfiguredDefinition, check_name(name), facts, store=not in_child)

    def define(self, name: str, warmup: int, **facts: str | None) -> None:
        given = check_facts({**facts, "warmup": whole_number("warmup", warmup)})
        with self._recorder.lock:
            self._recorder.check_open()
            self._define(Definition, check_name(name), given, store=True)

    def define_as(self, other: Metering) -> None:
        """Repeats the definitions that the program has made in another run."""
        for (kind, name), said in other._said.items():
            if kind is Definition:
                facts = {key: getattr(said, key) for key in Definition._fields[2:]}
                self.define(name, other._warmups.get(name, 0), **facts)

    @property
    def was_fed(self) -> bool:
        return any(meter.was_fed for meter in self._meters.values())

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
                if meter.holds_values:
                    why = "a new reduce or warmup starts it afresh, so call define before update"
                    what = f"cannot keep what was fed to {one!r}"
                    self._recorder.failures.report(what, meter, why, "It is skipped")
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
        if rollback.names is None:
            self._epoch_ended_at = min(self._epoch_ended_at, rollback.step - 1)
        for name, meter in self._meters.copy().items():
            if rollback.names is None or any(matches(name, glob) for glob in rollback.names):
                meter.take_epoch(time.monotonic())

    def update(self, name: str, value: Any, n: Any) -> None:
        recorder, now = self._recorder, time.monotonic()
        name = name if type(name) is str and name in self._meters else check_name(name)
        transfer, kind = Transfer(), type(value)
        if kind is list and len(value) == 1:  # as from a scheduler's `get_last_lr`
            value = value[0]
        try:
            pair = [_number_or_stand_in(given, transfer) for given in (value, n)]
            transfer.start()
        except Exception as error:
            transfer.release()
            recorder.check_open()
            recorder.skip(name, value, advice_for(value) or reason_of(error))
            return recorder.raise_failure()

        def feed() -> None:
            try:
                number, weight = map(as_number, transfer.result(pair))
            except LostOnDevice as error:
                recorder.failures.lose_on_device(name, max(recorder.step, 0), str(error))
                return
            if number is None or weight is None or not weight >= 0:
                recorder.skip(name, kind, _ONE_NUMBER)
            else:
                meter.update(number, weight, now)

        with recorder.lock:
            recorder.check_open()
            meter = self._meters.get(name) or self._add_meter(name)
            self._fed = meter.was_fed = True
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
            # In a loop that only feeds meters, every epoch would be at the same step. A restart
            # that does an epoch again also ends it where the run had stood, but has logged steps.
            is_redone = recorder.clock.has_advanced and not self._has_ended_epoch
            if self._fed and moment.step == self._epoch_ended_at and not is_redone:
                moment = recorder.clock.advance(
                    min(moment.step + 1, LARGEST["step"]), None, Level.EPOCH, []
                )
            self._epoch_ended_at, self._fed = moment.step, False
            self._has_ended_epoch = True
        self._log(moment, lambda: self._take_epoch(now), across_ranks)
        with recorder.lock:
            recorder.write(EpochEnd(moment.time, moment.step, moment.epoch))
            recorder.clock.end_epoch(moment)

    def unreported(self) -> list[str]:
        """The meters that were fed since their last report or aggregate."""
        return [name for name, meter in self._meters.copy().items() if meter.holds_values]

    def report_pending(self, complete: bool) -> None:
        """Logs what no report or aggregate holds yet, as the run closes. It asks no other rank.

        `complete` says that the program came to its end, and was not cut off.
        """
        with self._recorder.lock:
            if self._meters and not self._recorder.closed:
                self._recorder.submit(lambda: self._store_pending(complete))

    def _store_pending(self, complete: bool) -> None:
        clock = self._recorder.clock
        points: dict[tuple[int, Level], dict[str, Any]] = {}
        for name, window in self._take_recent().items():
            level = Level.EPOCH if self._levels_of(name) == [Level.EPOCH] else Level.BATCH
            # Among the scores of whole passes or of all ranks, a lucky part of one could win.
            # A child never knows how the run ends, so what it reports keeps its name.
            is_part = not complete and (level is Level.EPOCH or not self._in_child)
            suffix = "_partial" * is_part
            curve = self._curve(name, level, suffix + "_local" * (name in self._combined))
            # At the last step, unless that is an earlier attempt's or has a point already.
            taken = clock.step in (self._first_step, self._latest.get(curve))
            step = min(clock.step + taken, LARGEST["step"])
            points.setdefault((step, level), {})[curve] = as_number(window.result())
        for step, level in sorted(points):
            self._store(clock.here(level, step), points[step, level], {})

    # These walk over a copy, as a signal handler may add a meter at any moment.
    def _take_recent(self) -> dict[str, Window]:
        taken = {name: meter.take_recent() for name, meter in self._meters.copy().items()}
        return {name: window for name, window in taken.items() if window}

    def _take_epoch(self, now: float) -> dict[str, Window]:
        taken = {name: meter.take_epoch(now) for name, meter in self._meters.copy().items()}
        return {name: window for name, window in taken.items() if window}

    def _levels_of(self, name: str) -> list[Level]:
        if name not in self._levels:
            self._levels[name] = []
            # A restart keeps the names that earlier attempts have settled.
            if name + _SUFFIXES[Level.EPOCH] in self._logged_before:
                self._levels[name] = [Level.BATCH, Level.EPOCH]
            elif name + _SUFFIXES[Level.BATCH] in self._logged_before:
                self._levels[name] = [Level.EPOCH, Level.BATCH]
        return self._levels[name]

    def _curve(self, name: str, level: Level, suffix: str) -> str:
        """The name under which the meter's report or aggregate is logged."""
        levels = self._levels_of(name)
        if level not in levels:
            levels.append(level)
            if levels == [Level.EPOCH, Level.BATCH]:
                advice = f"has logged its epochs under that name, so its reports are '{name}_step'"
                self._recorder.failures.advise(f"the meter {name!r}", advice)
        curve = name + ("" if level is levels[0] else _SUFFIXES[level]) + suffix
        if name in self._stored and curve not in self._stored:
            # It is described as its meter is, except that the goal is for the meter's own curve.
            inherited = self._stored[name]._replace(name=curve, goal=None)
            said = self._definitions.of(curve)
            given = {k: v for k, v in said._asdict().items() if v is not None} if said else {}
            self._stored[curve] = inherited._replace(**given)
            self._recorder.write(self._stored[curve])
        return curve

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
        alone = len(gathered) == 1 and self._world_size > 1
        if alone:
            recorder.failures.report(
                f"cannot combine {self._world_size} ranks for across_ranks=True",
                Meter,
                "it needs a torch.distributed process group. Start one, or combine the values "
                "yourself and log the result",
                "Each rank's own value is logged as '<name>_local'",
            )

        def store() -> None:
            ranks, results = gathered or [take()], {}
            for name in dict.fromkeys(name for windows in ranks for name in windows):
                if alone or len(ranks) > 1:
                    self._combined.add(name)
                result = combine(windows[name] for windows in ranks if name in windows)
                results[self._curve(name, moment.level, "_local" * alone)] = as_number(result)
            self._store(moment, results, counters or {})

        with recorder.lock:
            recorder.check_open()
            recorder.submit(store)
        recorder.raise_failure()

    def _store(self, moment: Moment, results: dict[str, Any], counters: Any) -> None:
        self._latest.update(dict.fromkeys(results, moment.step))
        self._recorder.clock.meet(list(results))
        self._recorder.store(moment, results, counters)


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
