"""The events of a run by their kind, and what follows from them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from itertools import groupby
from typing import Any, NamedTuple, TypeVar

from burn_telemetry._journal.blocks import ATTEMPT_BITS
from burn_telemetry._journal.layout import ATTACHED, RunFolder
from burn_telemetry._journal.ledger import Author, Ledger
from burn_telemetry._journal.ledger_files import read_ledger
from burn_telemetry._journal.ledger_nodes import Stream
from burn_telemetry._model.definitions import Definitions
from burn_telemetry._model.records import (
    Alias,
    Artifact,
    ArtifactFacts,
    ArtifactKept,
    ArtifactRemoved,
    ArtifactUse,
    Definition,
    Entry,
    Params,
    Problem,
    SpanTotals,
)

_Kind = TypeVar("_Kind")


class SpanStats(NamedTuple):
    """All spans of one name. `total` is in seconds, and `share` is its part of the wall time."""

    count: int  # type: ignore[assignment]
    total: float
    share: float


class Facts:
    def __init__(self) -> None:
        self._by_kind: dict[type, list[tuple[int, Any]]] = defaultdict(list)

    def add(self, order: int, record: Entry) -> None:
        self._by_kind[type(record)].append((order, record))

    def __iter__(self) -> Iterator[tuple[int, Any]]:
        return (pair for pairs in self._by_kind.values() for pair in pairs)

    def copy(self) -> Facts:
        copy = Facts()
        copy._by_kind.update({kind: list(pairs) for kind, pairs in self._by_kind.items()})
        return copy

    def ordered(self, *kinds: type) -> list[tuple[int, Any]]:
        chosen = [pairs for kind, pairs in self._by_kind.items() if issubclass(kind, kinds)]
        return sorted((pair for pairs in chosen for pair in pairs), key=lambda pair: pair[0])

    def events(self, kind: type[_Kind]) -> list[_Kind]:
        """The records of that kind: the run's own in the order logged, then attached jobs'."""
        return [record for _, record in self.ordered(kind)]

    def params(self) -> dict[str, Any]:
        return {k: v for record in self._own_last(Params) for k, v in record.values.items()}

    def params_before(self, order: int | None) -> list[str]:
        """The names of the run's own that were logged before that order, or at all."""
        own = (pair for pair in self.ordered(Params) if not is_attached(pair[0]))
        early = (record for at, record in own if order is None or at < order)
        return list(dict.fromkeys(name for record in early for name in record.values))

    def definitions(self) -> Definitions:
        return Definitions(self._own_last(Definition))

    def inputs(self) -> list[ArtifactUse]:
        return list({(use.time, use.path): use for use in self.events(ArtifactUse)}.values())

    def spans(self) -> dict[str, SpanStats]:
        whole = _sum_spans([r for order, r in self.ordered(SpanTotals) if not is_attached(order)])
        return {
            name: SpanStats(int(count), total, total / whole.seconds if whole.seconds else 0.0)
            for name, (count, total) in whole.totals.items()
        }

    def artifact_records(self, rank: int) -> list[Stream]:
        """What the journals of `rank` say of artifacts: the run's, and each attached job's."""
        kinds = (Artifact, Alias, ArtifactFacts, ArtifactKept, ArtifactRemoved)
        return [
            [(Author(rank, order >> ATTEMPT_BITS), record) for order, record in pairs]
            for _, pairs in groupby(self.ordered(*kinds), lambda pair: _writer(pair[0]))
        ]

    def ledger(self, folder: RunFolder, rank: int = 0, *, stored: bool = True) -> Ledger:
        """The artifacts of all ranks of the run in `folder`. These are the facts of `rank`.

        Unless they are of a `stored` run, as a destination's are not, only they count.
        """
        return read_ledger(folder, self.artifact_records(rank), with_files=stored)

    def problems(self, folder: RunFolder) -> list[str]:
        """What the run recorded, and the artifacts that have gone from its `folder` since."""
        recorded = dict.fromkeys(problem.text for problem in self.events(Problem))
        return [*recorded, *self.ledger(folder).problems()]

    def compact(self, first_row: int | None) -> None:
        """Sums up the kinds that a run repeats without end.

        No answer above changes, as long as `params_before` is asked about `first_row`.
        """
        for kind, combine in ((Params, _merge_params), (SpanTotals, _sum_spans)):
            journals: dict[tuple[int, bool], list[tuple[int, Any]]] = defaultdict(list)
            for pair in self._by_kind.pop(kind, ()):
                journals[_writer(pair[0]), pair[0] < (first_row or 0)].append(pair)
            for pairs in journals.values():
                self.add(pairs[-1][0], combine([record for _, record in pairs]))

    def _own_last(self, kind: type[_Kind]) -> list[_Kind]:
        """So that an attached job adds facts, and changes none of the run's."""
        pairs = sorted(self.ordered(kind), key=lambda pair: not is_attached(pair[0]))
        return [record for _, record in pairs]


def concerns_an_artifact(problem: str) -> bool:
    """Such a problem casts no doubt on the run's numbers."""
    return problem.startswith("the artifact ")


def is_attached(order: int) -> bool:
    return order >> ATTEMPT_BITS >= ATTACHED


def _writer(order: int) -> int:
    """0 for the run itself, and another number for each attached job."""
    return order >> ATTEMPT_BITS if is_attached(order) else 0


def _merge_params(records: list[Params]) -> Params:
    return Params(records[-1].time, {k: v for r in records for k, v in r.values.items()})


def _sum_spans(records: list[SpanTotals]) -> SpanTotals:
    totals: dict[str, list[float]] = {}
    for record in records:
        for name, pair in record.totals.items():
            sums = totals.get(name, (0, 0.0))
            totals[name] = [old + new for old, new in zip(sums, (*pair, 0, 0), strict=False)]
    time, step = records[-1][:2] if records else (0.0, 0)
    return SpanTotals(time, step, sum(record.seconds for record in records), totals)
