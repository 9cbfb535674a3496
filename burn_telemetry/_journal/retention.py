"""Which artifacts `keep_artifacts` no longer keeps. It counts checkpoints, and touches no file."""

from __future__ import annotations

import re
from bisect import bisect_right, insort
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from operator import attrgetter

from burn_telemetry._journal.ledger import Stored, folders_of, plain_name
from burn_telemetry._model.notices import Once

#: How many artifacts each rank stored for a checkpoint, as pairs.
_Shape = frozenset[tuple[int, int]]

_NUMBER = re.compile(r"\d+")
#: A number that plainly counts checkpoints, as in `7.pt` and `step=700.pt`, and unlike `q2.pt`.
_SERIAL = re.compile(r"(^|/|(step|epoch|iter|iteration|checkpoint|ckpt|ck)s?[-_=]?)\d", re.I)
# The reasons for which a checkpoint goes before its turn, the most pressing first.
_DAMAGED, _REWOUND, _SUPERSEDED = range(3)
_order = attrgetter("order")


@dataclass(eq=False)
class _Checkpoint:
    """The artifacts that were stored together, by one rank or several."""

    attempt: int
    order: int
    step: int | None
    parts: set[Stored] = field(default_factory=set)
    #: These two also count the parts that have since been overwritten.
    names: set[tuple[int, str]] = field(default_factory=set)
    counts: Counter[int] = field(default_factory=Counter)
    #: Why it goes before its turn, if it does, and its place among those that do.
    doom: tuple[int, int] | None = None
    #: Whether its rule has let it go. It is then only there for an alias, or for another rule.
    is_surplus: bool = False


class _Rule:
    """One glob and its count.

    A checkpoint goes once `count` newer ones are as complete as it is, rank by rank. So one that is
    still being written, or that a kill or a full disk left in part, never displaces a whole one.
    """

    def __init__(self, glob: str, count: int, takes_part: Callable[[int], bool]) -> None:
        self.glob = glob
        self.checkpoint_of: dict[Stored, _Checkpoint] = {}
        self._count = count
        self._takes_part = takes_part
        #: The checkpoints in good standing, by shape and oldest first.
        self._healthy: dict[_Shape, list[_Checkpoint]] = {}
        self._doomed: list[_Checkpoint] = []
        #: Where each is filed, and those that have changed since.
        self._places: dict[_Checkpoint, _Shape | None] = {}
        self._changed: set[_Checkpoint] = set()
        #: Each rank's latest part, and the latest checkpoint of each step and each name's numbers.
        self._latest: dict[int, tuple[Stored, _Checkpoint]] = {}
        self._by_mark: dict[object, _Checkpoint] = {}
        self._by_name: dict[str, _Checkpoint] = {}
        self._attempt = -1

    def covers(self, name: str) -> bool:
        return fnmatchcase(name, self.glob) or fnmatchcase(plain_name(name), self.glob)

    def add(self, item: Stored, *, superseded: bool = False) -> None:
        checkpoint = None if superseded else self._joined_by(item)
        if checkpoint is None:
            step = item.step if item.has_step else None
            checkpoint = _Checkpoint(item.author.attempt, item.order, step)
            if superseded:
                checkpoint.doom = (_SUPERSEDED, item.order)
            elif step is not None and checkpoint.attempt > self._attempt:
                self._attempt = checkpoint.attempt
                self._supersede(checkpoint.attempt, step)
        rank = item.author.rank
        checkpoint.parts.add(item)
        checkpoint.names.add((rank, item.first_name))
        checkpoint.counts[rank] += 1
        checkpoint.is_surplus = False
        self.checkpoint_of[item] = checkpoint
        self._changed.add(checkpoint)
        if not superseded:
            self._latest[rank] = item, checkpoint
            self._by_name[item.name] = checkpoint
            self._by_mark.update(dict.fromkeys(self._marks(item), checkpoint))

    def drop(self, item: Stored) -> None:
        if checkpoint := self.checkpoint_of.pop(item, None):
            checkpoint.parts.remove(item)
            self._by_name.pop(item.name, None)
            self._changed.add(checkpoint)

    def condemn(self, reason: int, is_affected: Callable[[Stored], bool]) -> None:
        """Lets the checkpoints with such a part go first, and the furthest steps before others."""
        for item, checkpoint in self.checkpoint_of.items():
            if is_affected(item):
                doom = (reason, -(checkpoint.step or 0))
                checkpoint.doom = min(checkpoint.doom or doom, doom)
        self._reconsider()

    def newly_surplus(self) -> list[_Checkpoint]:
        self._file_changed()
        surplus = []
        for shape, members in self._healthy.items():
            rivals = self._as_complete_as(shape)
            while members and _newer(rivals, members[0]) >= self._count:
                surplus.append(members.pop(0))
        excess = sum(map(len, self._healthy.values())) + len(self._doomed) - self._count
        place = 0
        while excess > 0 and place < len(self._doomed):
            checkpoint = self._doomed[place]
            if _newer(self._as_complete_as(frozenset(checkpoint.counts.items())), checkpoint):
                surplus.append(self._doomed.pop(place))
                excess -= 1
            else:
                place += 1
        for checkpoint in surplus:
            checkpoint.is_surplus = True
            del self._places[checkpoint]
        return surplus

    def _joined_by(self, item: Stored) -> _Checkpoint | None:
        """The checkpoint that `item` is a further part of."""
        for folder in folders_of(item.name):
            if folder in self._by_name:
                return self._by_name[folder]
        rank, attempt = item.author
        last, checkpoint = self._latest.get(rank, (None, None))
        if last and checkpoint and checkpoint.attempt == attempt and not checkpoint.doom:
            is_repeated = (rank, item.first_name) in checkpoint.names
            if not is_repeated and self._go_together(last, item):
                return checkpoint
        for other in map(self._by_mark.get, self._marks(item)):
            if other and other.attempt == attempt and not other.doom and rank not in other.counts:
                return other
        return None

    def _go_together(self, last: Stored, item: Stored) -> bool:
        """For two artifacts in a row from one rank. In doubt they do, which keeps more files."""
        before, now = self._numbers(last), self._numbers(item)
        if now and now == before:
            return True
        if (last.has_step, last.step) != (item.has_step, item.step):
            return False
        if not (before and now):
            return True
        pairs = list(zip(before, now, strict=False))
        if item.has_step:
            are_serial = all(_SERIAL.search(each.first_name) for each in (last, item))
            return not are_serial or any(old == new for old, new in pairs)
        # Only the names can tell. A checkpoint's number comes first or is the greatest.
        pairs = [pair for pair in pairs if pair != (item.author.rank,) * 2] or pairs
        return any(old == new for old, new in (pairs[0], max(pairs)))

    def _marks(self, item: Stored) -> list[object]:
        """What the parts that other ranks store for the same checkpoint may have in common."""
        numbers = self._numbers(item)
        without_rank = list(numbers)
        if item.author.rank in numbers:
            without_rank.remove(item.author.rank)
        steps: list[object] = [item.step] if item.has_step else []
        return [*steps, tuple(without_rank), numbers]

    def _numbers(self, item: Stored) -> tuple[int, ...]:
        """Those in the part of its name that the glob leaves open."""
        fixed = re.split(r"[*?\[]", self.glob)[0]
        return tuple(map(int, _NUMBER.findall(plain_name(item.first_name).removeprefix(fixed))))

    def _supersede(self, attempt: int, step: int) -> None:
        """A restart that saves at `step` is doing again what earlier attempts did from there on."""
        for checkpoint in self.checkpoint_of.values():
            is_redone = checkpoint.step is not None and checkpoint.step >= step
            if is_redone and checkpoint.attempt < attempt and not checkpoint.doom:
                checkpoint.doom = (_SUPERSEDED, checkpoint.order)
        self._reconsider()

    def _reconsider(self) -> None:
        """With newer ones doomed, one that was only there for an alias may be needed again."""
        for checkpoint in self.checkpoint_of.values():
            checkpoint.is_surplus = False
            self._changed.add(checkpoint)

    def _file_changed(self) -> None:
        for checkpoint in self._changed & self._places.keys():
            shape = self._places.pop(checkpoint)
            members = self._doomed if shape is None else self._healthy[shape]
            members.remove(checkpoint)
        for checkpoint in self._changed:
            if not checkpoint.parts or checkpoint.is_surplus:
                continue
            if checkpoint.doom:
                self._places[checkpoint] = None
                insort(self._doomed, checkpoint, key=attrgetter("doom", "order"))
            else:
                shape = self._places[checkpoint] = frozenset(checkpoint.counts.items())
                insort(self._healthy.setdefault(shape, []), checkpoint, key=_order)
        self._changed.clear()
        self._healthy = {shape: members for shape, members in self._healthy.items() if members}

    def _as_complete_as(self, shape: _Shape) -> list[list[_Checkpoint]]:
        needed = [(rank, count) for rank, count in shape if self._takes_part(rank)]
        found = []
        for other, members in self._healthy.items():
            counts = dict(other)
            if all(counts.get(rank, 0) >= count for rank, count in needed):
                found.append(members)
        return found


def _newer(lists: list[list[_Checkpoint]], than: _Checkpoint) -> int:
    return sum(len(members) - bisect_right(members, than.order, key=_order) for members in lists)


class Retention:
    """Watches a ledger. `takes_part` says whether a rank is still one of the job's."""

    def __init__(self, counts: Mapping[str, int], takes_part: Callable[[int], bool]) -> None:
        self._rules = [_Rule(glob, count, takes_part) for glob, count in counts.items()]
        #: Artifacts are sorted into checkpoints once all the records about them are in.
        self._new: dict[Stored, None] = {}
        #: Those that may have become free to go.
        self._candidates: set[Stored] = set()
        self._once = Once()

    def added(self, item: Stored) -> None:
        self._sort_in()
        if _is_ours_to_remove(item):
            self._new[item] = None

    def renamed(self, item: Stored) -> None:
        self._sort_in()
        for rule in self._rules if _is_ours_to_remove(item) else ():
            if item not in rule.checkpoint_of:
                # The earlier version of an alias counts with the artifacts that it came from.
                if rule.covers(item.first_name):
                    rule.add(item, superseded=True)
                elif rule.covers(item.name):
                    rule.add(item)

    def dropped(self, item: Stored) -> None:
        self._sort_in()
        self._candidates.discard(item)
        for rule in self._rules:
            rule.drop(item)

    def released(self, item: Stored) -> None:
        for checkpoint in self._checkpoints_of(item):
            self._candidates.update(checkpoint.parts)

    def rewound(self) -> None:
        self._sort_in()
        for rule in self._rules:
            rule.condemn(_REWOUND, attrgetter("abandoned"))

    def distrust(self, damaged: set[Stored]) -> None:
        """The checkpoints that these are parts of no longer count."""
        self._sort_in()
        for rule in self._rules:
            rule.condemn(_DAMAGED, damaged.__contains__)

    def to_remove(self, is_named: Callable[[str], bool]) -> list[Stored]:
        """What no rule keeps and no alias needs. It is given again until it has been dropped."""
        self._sort_in()
        for rule in self._rules:
            for checkpoint in rule.newly_surplus():
                self._candidates.update(checkpoint.parts)
        holders = {item: self._checkpoints_of(item) for item in self._candidates}
        free = {
            checkpoint
            for checkpoint in set().union(*holders.values())
            if checkpoint.is_surplus and not any(is_named(part.name) for part in checkpoint.parts)
        }
        self._candidates = {item for item, held in holders.items() if held and held <= free}
        return sorted(self._candidates, key=_order)

    def _checkpoints_of(self, item: Stored) -> set[_Checkpoint]:
        return {rule.checkpoint_of[item] for rule in self._rules if item in rule.checkpoint_of}

    def _sort_in(self) -> None:
        for item in self._new:
            for rule in self._rules:
                if rule.covers(item.first_name):
                    rule.add(item)
                elif item.first_name.startswith(folder := rule.glob.rstrip("/") + "/"):
                    self._once.warn(
                        rule.glob,
                        f"keep_artifacts: {rule.glob!r} is a folder and matches nothing in it, so "
                        f"all of that is kept. Write {folder + '*'!r}.",
                    )
        self._new.clear()


def _is_ours_to_remove(item: Stored) -> bool:
    return not (item.is_alias or item.reference or item.author.is_attached)
