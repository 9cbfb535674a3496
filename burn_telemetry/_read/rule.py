"""The one rule for which points are on a run's curves. It never looks at how a name is spelled.

A point leaves its curve when
- a later attempt or an attached job logs the same name at the same step;
- a later attempt trains the stretch of steps again in which it lies;
- `run.rewind` is called later, for its name and its step or an earlier one;
- a later attempt starts over;
- a later attempt finishes a run that had broken off, and its own points of that name end earlier.

The rule takes a journal piece by piece and says what each piece changed. It remembers a few
numbers for each name and a few `Cut`s for each attempt, however long the run. With those it can
judge any range of steps alone. docs/restarts.md is the specification.
"""

from __future__ import annotations

import copy
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from burn_telemetry._journal.blocks import ATTEMPT_BITS, STATIC, Array, Part, Rows
from burn_telemetry._journal.layout import ATTACHED
from burn_telemetry._model.definitions import matches
from burn_telemetry._model.records import End, Rewind, Rollback, Start, StartedOver
from burn_telemetry._read.reach import (
    Lap,
    Reach,
    Roles,
    Steps,
    extended,
    is_trainers,
    merged,
    names_by_rows,
    ranges_of,
    retrained,
)

FIRST_STEP, LAST_STEP = -(1 << 63), (1 << 63) - 1
#: Their runs keep the curves that they had: no stretch counts as trained again, and an attached
#: point never takes the place of the run's own.
_OLD_FORMATS = (1, 2)


class Change(NamedTuple):
    """From step `low` to `high`, these curves may be other than their old points and the new ones.

    A point may have left there, or have come in below points of an earlier attempt or another job.
    """

    names: frozenset[str]
    low: int
    high: int


class Cut(NamedTuple):
    """Takes the points from step `low` to `high` that came before the order `before`."""

    before: int
    low: int
    high: int
    #: The names that it is for, outright or as globs. With neither, it is for all.
    names: frozenset[str] | None = None
    globs: tuple[str, ...] | None = None
    #: It also takes attached points: pairs of a journal's attempt and its size at the time.
    attached: tuple[tuple[int, int], ...] = ()
    #: If given, it spares what each attempt logged before this name first got into those steps.
    leader: str | None = None
    #: The names that it is never for.
    spared: tuple[str, ...] = ()

    def is_for(self, name: str) -> bool:
        if name in self.spared:
            return False
        if self.names is not None:
            return name in self.names
        return self.globs is None or any(matches(name, glob) for glob in self.globs)


#: For a cut with a leader: by attempt, the order of the leader's first point in the cut's steps.
Arrivals = Callable[[Cut], Mapping[int, int]]
_Changed = dict[Steps, set[str]]


class Rule:
    """Takes one rank's journals in the order of their attempts, and attached ones at any time."""

    def __init__(self) -> None:
        self.attempt = -1
        #: The names in the rank's own journals.
        self.reaches: dict[str, Reach] = {}
        #: The names in attached journals, each with the steps that it has there.
        self.attached: dict[str, Steps] = {}
        #: The names whose steps went back within one journal, and not by a rewind.
        self.unordered: set[str] = set()
        self._cuts: list[Cut] = []
        #: By attempt, its format, and how far the attached journals had got when it started.
        self._formats: dict[int, int] = {}
        self._attached_then: dict[int, tuple[tuple[int, int], ...]] = {}
        self._finished: set[int] = set()
        #: By attached journal, the order that the run's own had reached when that job opened.
        self._own_then: dict[int, int] = {}
        self._before: dict[str, Reach] = {}
        self._laps: dict[str, Lap] = {}
        self._roles = Roles({})
        self._all_cuts: list[Cut] | None = None

    def highest(self) -> dict[str, int]:
        """By name, a step that no point of its curve is beyond."""
        found = {name: reach.highest for name, reach in self.reaches.items()}
        for name, (_, high) in self.attached.items():
            found[name] = max(high, found.get(name, high))
        return found

    def is_retraining(self) -> bool:
        """Whether the present attempt has trained steps again, with no `rewind` to say so."""
        return any(lap.all_stretches() for lap in self._laps.values())

    def add(self, part: Part) -> list[Change]:
        """Takes the next part of a journal, and says what that changed."""
        changed: _Changed = defaultdict(set)
        attempt, self._all_cuts = part.attempt, None
        if attempt >= ATTACHED:
            self._add_attached(attempt, part, changed)
        else:
            if attempt != self.attempt:
                self._begin(attempt)
            for _, record in part.events:
                if isinstance(record, Start):
                    self._formats[attempt] = record.format
                    self._attached_then[attempt] = _journals(record.attached)
            self._add_points(part, changed)
            for order, record in part.events:
                self._add_event(order, record, changed)
        return [Change(frozenset(names), *steps) for steps, names in changed.items() if names]

    def copy(self) -> Rule:
        """A copy that later parts do not reach."""
        twin = Rule()
        vars(twin).update({name: copy.copy(value) for name, value in vars(self).items()})
        return twin

    def cuts(self) -> list[Cut]:
        if self._all_cuts is None:
            self._all_cuts = self._cuts + self._cuts_of_stretches()
        return self._all_cuts

    def rewinds(self) -> list[Cut]:
        """Where the run said itself that it went back."""
        return [cut for cut in self._cuts if cut.names is None and cut.before]

    def cuts_in(self, low: int, high: int) -> list[Cut]:
        return [cut for cut in self.cuts() if cut.low <= high and low <= cut.high]

    def curve(self, name: str, rows: Rows, arrivals: Arrivals) -> Array | slice:
        """The places in `rows` of the points that are on the curve, in the curve's order.

        `rows` are in the order logged, and hold all points of `name` in some range of steps.
        """
        order, step = rows.order, rows.step
        if not len(order):
            return slice(None)
        low, high, attempt = int(step.min()), int(step.max()), order >> ATTEMPT_BITS
        cuts = [cut for cut in self.cuts_in(low, high) if cut.is_for(name)]
        if not cuts and attempt[0] == attempt[-1]:
            return slice(None)
        gone = np.zeros(len(order), bool)
        for cut in cuts:
            gone |= _taken(cut, rows, arrivals)
        gone &= rows.flags & STATIC == 0
        own = int(np.searchsorted(attempt, ATTACHED))
        gone[:own] |= _logged_again(attempt[:own], step[:own])
        if own < len(order):
            self._settle_attached(rows, own, gone)
        kept = np.flatnonzero(~gone)
        step = step[kept]
        across = np.diff(attempt[kept])[step[1:] < step[:-1]] > 0
        as_format_1 = self._formats.get(attempt.item(-1)) == 1
        if across.any() and (across.all() or not as_format_1):
            return kept[np.argsort(step, kind="stable")]
        return kept

    def stored(self) -> dict[str, Any]:
        """As JSON can hold it. Names that are logged together share their entries."""
        sets = list({cut.names: None for cut in self._cuts if cut.names is not None})
        places = {names: place for place, names in enumerate(sets)}
        return {
            "attempt": self.attempt,
            "reaches": _by_value(self.reaches),
            "before": _by_value(self._before),
            "laps": _by_value(self._laps),
            "attached": self.attached,
            "unordered": sorted(self.unordered),
            "sets": list(map(sorted, sets)),
            "cuts": [
                [*cut[:3], None if cut.names is None else places[cut.names], *cut[4:]]
                for cut in self._cuts
            ],
            "formats": list(self._formats.items()),
            "attached_then": list(self._attached_then.items()),
            "own_then": list(self._own_then.items()),
            "finished": sorted(self._finished),
        }

    @classmethod
    def restored(cls, stored: Mapping[str, Any]) -> Rule:
        rule, sets = cls(), list(map(frozenset, stored["sets"]))
        rule.attempt, rule.unordered = stored["attempt"], set(stored["unordered"])
        rule.reaches = _by_name(Reach, stored["reaches"])
        rule.attached = {name: _tuples(steps) for name, steps in stored["attached"].items()}
        rule._before, rule._laps = _by_name(Reach, stored["before"]), _by_name(Lap, stored["laps"])
        rule._roles = Roles(rule._before)
        for before, low, high, place, *rest in _tuples(stored["cuts"]):
            rule._cuts.append(Cut(before, low, high, None if place is None else sets[place], *rest))
        rule._formats = dict(stored["formats"])
        rule._attached_then = dict(_tuples(stored["attached_then"]))
        rule._own_then = dict(stored["own_then"])
        rule._finished = set(stored["finished"])
        return rule

    def _begin(self, attempt: int) -> None:
        self._cuts += self._cuts_of_stretches()
        self.attempt, self._formats[attempt] = attempt, 0
        self._before, self._laps = dict(self.reaches), {}
        self._roles = Roles(self._before)

    def _add_points(self, part: Part, changed: _Changed) -> None:
        trained_again: list[Steps] = []
        for names, rows in names_by_rows(part):
            # Names that have always been logged together are worked out once.
            alike: dict[Any, list[str]] = defaultdict(list)
            known = (self.reaches, self._before, self._laps, self.attached)
            for name in names:
                alike[tuple([each.get(name) for each in known])].append(name)
            for group in alike.values():
                trained_again += self._follow(group, rows, changed)
        for low, high in merged(trained_again):
            self._note_cut(self._roles.scores, low, high, changed)

    def _follow(self, names: list[str], rows: Rows, changed: _Changed) -> list[Steps]:
        """Adds points of names with one past. Returns the steps that they show to be retrained."""
        name, step = names[0], rows.step
        reach, before = self.reaches.get(name), self._before.get(name)
        lap = self._laps.get(name) or Lap(step.item(0), step.item(0), step.item(0))
        in_order = not np.count_nonzero(step[1:] < step[:-1])
        low, high = map(int, (step[0], step[-1]) if in_order else (step.min(), step.max()))
        if step.item(0) < lap.latest or not in_order:
            self.unordered.update(names)
        stretches: list[Steps] = []
        if before and (lap.stretch or low < before.highest) and self._may_lead(before):
            own = step[is_trainers(rows)]
            if len(own):
                since = min(lap.stretch[1], low) if lap.stretch else low
                lap = retrained(lap, own, before)
                stretches = [(max(a, since), b) for a, b in lap.all_stretches() if b >= since]
        attached = self.attached.get(name)
        if before or attached:
            floor = reach.highest if reach else FIRST_STEP
            below = step < np.maximum.accumulate(np.concatenate([[floor], step[:-1]]))
            ceilings = [steps[1] for steps in (before, attached) if steps]
            below |= step <= max(ceilings)
            ranges = ranges_of(step[below], before.widest if before else 1) if below.any() else []
            ranges += [(a, min(b, max(ceilings))) for a, b in stretches if a <= max(ceilings)]
            for steps in merged(ranges):
                changed[steps].update(names)
        lap = lap._replace(low=min(low, lap.low), high=max(high, lap.high), latest=step.item(-1))
        self._laps.update(dict.fromkeys(names, lap))
        self.reaches.update(dict.fromkeys(names, extended(reach, rows, in_order=in_order)))
        return stretches

    def _may_lead(self, before: Reach) -> bool:
        return self._formats[self.attempt] not in _OLD_FORMATS and self._roles.leads(before)

    def _add_attached(self, attempt: int, part: Part, changed: _Changed) -> None:
        for _, record in part.events:
            if isinstance(record, Start):
                self._own_then[attempt] = _own_order(record.attached)
                self._formats[attempt] = record.format
        for names, rows in names_by_rows(part):
            step = rows.step
            low, high = int(step.min()), int(step.max())
            # It may be read after the rewind or the restart that took it.
            first = rows.order.item(0) - (attempt << ATTEMPT_BITS)
            sizes = [*self._attached_then.values(), *(cut.attached for cut in self._cuts)]
            is_old = any(first < dict(journals).get(attempt, 0) for journals in sizes)
            falls = bool((step[1:] < step[:-1]).any())
            for name in names:
                reach, earlier = self.reaches.get(name), self.attached.get(name)
                if falls or (earlier and low < earlier[1]):
                    self.unordered.add(name)
                if is_old or falls or any(low <= known[1] for known in (reach, earlier) if known):
                    for steps in ranges_of(step, 1):
                        changed[steps].add(name)
                lowest, highest = earlier or (low, high)
                self.attached[name] = min(low, lowest), max(high, highest)

    def _add_event(self, order: int, record: Any, changed: _Changed) -> None:
        start = self.attempt << ATTEMPT_BITS
        if isinstance(record, Rollback):
            globs = None if record.names is None else tuple(record.names)
            cut = Cut(order, record.step, LAST_STEP, None, globs, _journals(record.attached))
            self._go_back(cut, changed)
        elif isinstance(record, Rewind):
            self._go_back(Cut(start, record.step, LAST_STEP), changed)
        elif isinstance(record, StartedOver):
            attached = self._attached_then.get(self.attempt, ())
            self._go_back(Cut(start, FIRST_STEP, LAST_STEP, attached=attached), changed)
        elif isinstance(record, End) and record.status == "finished":
            previous = max((a for a in self._formats if a < self.attempt), default=None)
            broke_off = previous is not None and previous not in self._finished
            if broke_off and self._formats[self.attempt] >= 2:
                self._end_curves(changed)
            self._finished.add(self.attempt)

    def _go_back(self, cut: Cut, changed: _Changed) -> None:
        """Takes points from `cut.low` on: those of earlier attempts, or this one's too."""
        self._cuts.append(cut)
        takes_own = cut.before > self.attempt << ATTEMPT_BITS
        below = max(cut.low - 1, FIRST_STEP)
        names = [name for name, high in self.highest().items() if high >= cut.low]
        names = list(filter(cut.is_for, names))
        changed[cut.low, LAST_STEP].update(names)
        for name in names:
            reach, before, lap = (
                self.reaches.get(name),
                self._before.get(name),
                self._laps.get(name),
            )
            if before:
                self._before[name] = before._replace(highest=min(before.highest, below))
            if lap and takes_own:
                self._laps[name] = Lap(*lap[:2], min(lap.latest, below), None, lap.all_stretches())
            if reach:
                ceiling = max(below, lap.high) if lap and not takes_own else below
                self.reaches[name] = reach._replace(highest=min(reach.highest, ceiling))

    def _end_curves(self, changed: _Changed) -> None:
        """The run is finished, so what earlier attempts logged beyond its end was abandoned."""
        ending: dict[int, set[str]] = defaultdict(set)
        trained_to = []
        for name, lap in self._laps.items():
            before = self._before.get(name)
            if before and lap.low < lap.high < before.highest:
                ending[lap.high].add(name)
            if lap.stretch and lap.stretch[0] < lap.stretch[1]:
                trained_to.append(lap.stretch[1])
                self._laps[name] = lap._replace(stretch=(lap.stretch[0], LAST_STEP))
                if before and lap.stretch[1] < before.highest:
                    changed[lap.stretch[1] + 1, LAST_STEP].add(name)
        for high, names in ending.items():
            start = self.attempt << ATTEMPT_BITS
            self._cuts.append(Cut(start, high + 1, LAST_STEP, frozenset(names)))
            changed[high + 1, LAST_STEP].update(names)
        if trained_to and min(trained_to) < LAST_STEP:
            self._note_cut(self._roles.scores, min(trained_to) + 1, LAST_STEP, changed)

    def _note_cut(self, names: Iterable[str], low: int, high: int, changed: _Changed) -> None:
        """Notes those of `names` and of the attached names that had points in these steps."""
        known: list[tuple[str, Sequence[int]]] = [(name, self._before[name]) for name in names]
        if self._attached_then.get(self.attempt):
            known += self.attached.items()
        changed[low, high].update(n for n, steps in known if steps[0] <= high and low <= steps[1])

    def _cuts_of_stretches(self) -> list[Cut]:
        """What the stretches take that the present attempt has trained again."""
        leaders: dict[Steps, list[str]] = defaultdict(list)
        for name, lap in self._laps.items():
            for steps in lap.all_stretches():
                leaders[steps].append(name)
        start, attached = self.attempt << ATTEMPT_BITS, self._attached_then.get(self.attempt, ())
        cuts = [Cut(start, *steps, frozenset(names)) for steps, names in leaders.items()]
        firsts = [
            (min((self._before[name].first_order, name) for name in names), steps)
            for steps, names in leaders.items()
        ]
        widest: list[Steps] = []
        for (_, leader), (low, high) in sorted(firsts):
            if not any(a <= low and high <= b for a, b in widest):
                widest.append((low, high))
                if self._roles.scores:
                    cuts.append(Cut(start, low, high, self._roles.scores, leader=leader))
                if attached:  # one at the first step may be of the checkpoint that was loaded
                    spared = self._over_before(leader)
                    cuts.append(Cut(0, low + 1, high, attached=attached, spared=spared))
        return cuts

    def _over_before(self, leader: str) -> tuple[str, ...]:
        """The names of a phase that had ended when `leader` began, such as an earlier fold.

        One point at the leader's first step or before it is a baseline, and no such phase.
        """
        began = self._before[leader]
        return tuple(
            name
            for name, reach in sorted(self._before.items())
            if reach.last_order < began.first_order
            and (reach.advances > 1 or reach.lowest > began.lowest)
        )

    def _settle_attached(self, rows: Rows, own: int, gone: Array) -> None:
        """Leaves only the latest journal's points at each step. Attached ones start at `own`."""
        order, step = rows.order, rows.step
        rest = own + np.flatnonzero(~gone[own:])
        gone[rest] = _logged_again(order[rest] >> ATTEMPT_BITS, step[rest])
        ours, theirs = _pairs_at_one_step(step[:own], step[own:])
        theirs += own
        # The times decide only between points that were logged while both jobs were open.
        jobs = (order[theirs] >> ATTEMPT_BITS).tolist()
        opened = [self._own_then.get(job, 0) for job in jobs]
        ours_is_later = (order[ours] >= opened) & (rows.time[ours] > rows.time[theirs])
        ours_is_later |= np.array([self._formats.get(job) in _OLD_FORMATS for job in jobs], bool)
        moments = [(number << ATTEMPT_BITS, found) for number, found in self._attached_then.items()]
        moments += [(cut.before, cut.attached) for cut in self._cuts if cut.before]
        for moment, journals in moments if len(ours) else ():
            ours_is_later |= (order[ours] >= moment) & _within(order[theirs], journals)
        gone[theirs[ours_is_later]] = gone[ours[~ours_is_later]] = True


def arrivals_in(pieces: Iterable[Rows], cut: Cut) -> dict[int, int]:
    """As `Arrivals`, from the leader's rows in the order logged."""
    found: dict[int, int] = {}
    for rows in pieces:
        inside = (rows.step >= cut.low) & (rows.step <= cut.high) & (rows.order < cut.before)
        orders = rows.order[inside & is_trainers(rows)]
        attempts, firsts = np.unique(orders >> ATTEMPT_BITS, return_index=True)
        for attempt, order in zip(attempts.tolist(), orders[firsts].tolist(), strict=True):
            found[attempt] = min(order, found.get(attempt, order))
    return found


def _taken(cut: Cut, rows: Rows, arrivals: Arrivals) -> Array:
    order = rows.order
    taken: Array = (order < cut.before) | _within(order, cut.attached)
    taken &= (rows.step >= cut.low) & (rows.step <= cut.high)
    if cut.leader is not None and taken.any():
        later = np.zeros(len(order), bool)
        for attempt, arrival in arrivals(cut).items():
            later |= (order >= arrival) & (order >> ATTEMPT_BITS == attempt)
        taken &= later
    return taken


def _within(order: Array, journals: Iterable[tuple[int, int]]) -> Array:
    """Which of these records lie within the given sizes of attached journals."""
    within = np.zeros(len(order), bool)
    for attempt, size in journals:
        first = attempt << ATTEMPT_BITS
        within |= (order >= first) & (order < first + size)
    return within


def _journals(sizes: Mapping[str, int]) -> tuple[tuple[int, int], ...]:
    """From the sizes in a record, which may be any nonsense under a valid checksum."""
    return tuple(
        (ATTACHED + int(number), min(size, 1 << ATTEMPT_BITS))
        for number, size in sizes.items()
        if number.isdecimal() and len(number) <= 5 and size > 0
    )


def _own_order(sizes: Mapping[str, int]) -> int:
    """From the size of the run's latest journal in the start record of an attached job."""
    for stem, size in sizes.items():
        number = stem.removeprefix("r0-a")
        if number != stem and number.isdecimal() and len(number) <= 5:
            return (int(number) << ATTEMPT_BITS) + min(max(size, 0), 1 << ATTEMPT_BITS)
    return 0


def _pairs_at_one_step(ours: Array, theirs: Array) -> tuple[Array, Array]:
    """The places in each of two arrays of steps at which they are equal, in all combinations."""
    by_step = np.argsort(ours, kind="stable")
    firsts, ends = (np.searchsorted(ours[by_step], theirs, side) for side in ("left", "right"))
    counts = ends - firsts
    within = np.arange(counts.sum()) - (np.cumsum(counts) - counts).repeat(counts)
    return by_step[firsts.repeat(counts) + within], np.arange(len(theirs)).repeat(counts)


def _logged_again(attempt: Array, step: Array) -> Array:
    """For points in the order logged, whether a later journal has one at the same step."""
    if (step[1:] > step[:-1]).all():
        return np.zeros(len(step), bool)
    by_step = np.argsort(step, kind="stable")
    ordered = step[by_step]
    latest = np.empty_like(attempt)
    latest[by_step] = attempt[by_step][np.searchsorted(ordered, ordered, "right") - 1]
    again: Array = attempt < latest
    return again


def _by_value(values: Mapping[str, Any]) -> list[tuple[Any, list[str]]]:
    names: dict[Any, list[str]] = defaultdict(list)
    for name, value in values.items():
        names[value].append(name)
    return list(names.items())


def _by_name(kind: Any, groups: list[list[Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for fields, names in groups:
        found |= dict.fromkeys(names, kind(*_tuples(fields)))
    return found


def _tuples(value: Any) -> Any:
    return tuple(map(_tuples, value)) if isinstance(value, list) else value
