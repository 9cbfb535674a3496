"""What the page says about a run's health: the diagnosis of `why`, ranks, phases and deliveries."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from burn_telemetry._compare.entry import Entry
from burn_telemetry._delivery.backlog import deliveries
from burn_telemetry._health.diagnosis import Diagnosis, RankReport
from burn_telemetry._model.formatting import byte_size, number
from burn_telemetry._model.records import Alert
from burn_telemetry._read.columns import Columns
from burn_telemetry._read.rule import FIRST_STEP

_LONGEST_EVIDENCE = 4000
_MOST_MARKS, _MOST_ROWS, _MOST_RANKS, _MOST_PHASES = 1000, 100, 64, 12


def status_of(entry: Entry) -> str:
    """The word on its chip."""
    return "diverged" if entry.diverged and entry.ran_to_its_end else entry.status


def is_troubled(entry: Entry, alerts: Sequence[Alert], is_queued: bool) -> bool:
    """A job `is_queued` while others of its sweep are running, and may well start yet."""
    is_well = entry.status in ("finished", "unknown", "running", "pruned")
    is_waiting = entry.status == "not_started" and is_queued and not entry.error
    is_stuck = entry.status == "running" and any(a.kind in ("stall", "died") for a in alerts)
    broke_off = not (is_well or is_waiting)
    return bool(broke_off or is_stuck or entry.diverged or entry.damage or entry.job_trouble)


def trouble_of(entry: Entry, diagnosis: Diagnosis | None) -> dict[str, str]:
    """The cause that `why` gives, that of `ls` where it says more, and the evidence."""
    listed = None if entry.status == "running" else entry.cause
    cause = (diagnosis and diagnosis.cause) or listed or "damaged, and the rest was read"
    parts = ["\n".join(diagnosis.evidence if diagnosis else ())]
    parts += ["\n".join(entry.all_problems[:10]), _end_of(entry.error or "")]
    for rank in diagnosis.ranks if diagnosis else ():
        if diagnosis and rank.rank == diagnosis.rank and entry.status != "finished":
            stack = "" if rank.status == "failed" else rank.stack[:_LONGEST_EVIDENCE]
            for title, text in (("Stack", stack), ("Last output", _end_of(rank.output))):
                parts.append(text and f"{title} of rank {rank.rank}:\n{text}")
    evidence = "\n\n".join(filter(None, map(str.strip, parts)))
    also = listed if listed and listed not in cause else ""
    return {"cause": cause, "also": also, "evidence": "" if evidence in (cause, also) else evidence}


def _end_of(text: str) -> str:
    return text if len(text) <= _LONGEST_EVIDENCE else f"[...]{text[-_LONGEST_EVIDENCE:]}"


def marks_of(entry: Entry, columns: Columns, alerts: Iterable[Alert]) -> list[dict[str, Any]]:
    """What is marked on its curves. The page finds the non-finite values itself."""
    starts = sorted(entry.summary.attempt_steps.items())[1:]
    marks: list[tuple[str, int, str | None, str]] = [
        *(("restart", first, None, f"attempt {attempt} began") for attempt, (first, _) in starts),
    ]
    for cut in columns.rewinds():
        names = [None] if cut.globs is None else filter(cut.is_for, columns.number_names())
        text = "started over" if cut.low == FIRST_STEP else "rewound"
        marks += [("rewind", max(cut.low, 0), name, text) for name in names]
    for alert in alerts:
        if alert.step is not None and alert.kind != "non_finite":
            marks.append(("alert", alert.step, alert.name, f"alert: {alert.text[:200]}"))
    fields = ("kind", "step", "name", "text")
    return [dict(zip(fields, mark, strict=True)) for mark in marks[:_MOST_MARKS]]


def tables_of(
    entry: Entry, diagnosis: Diagnosis | None, alerts: Sequence[Alert]
) -> Iterator[dict[str, Any]]:
    if diagnosis is not None and len(diagnosis.ranks) > 1:
        yield _ranks(diagnosis)
    if spans := entry.summary.spans:
        longest = sorted(spans.items(), key=lambda item: -item[1].total)[:_MOST_PHASES]
        rows = [[n, f"{s.share:.1%}", f"{s.count:,}", _time(s.total / s.count)] for n, s in longest]
        yield _table("Phases", ["span", "share of the time", "count", "mean"], rows)
    if alerts:
        rows = [[number(a.step), str(a.rank), a.kind, a.text] for a in alerts[:_MOST_ROWS]]
        yield _table("Alerts", ["step", "rank", "kind", "text"], rows)
    if entry.state is not None and (found := deliveries(entry.state)):
        rows = [
            [
                d.cursor.key,
                str(d.cursor.rank),
                d.describe(entry.live),
                byte_size(d.behind) * d.is_known,
            ]
            for d in found[:_MOST_RANKS]
        ]
        yield _table("Destinations", ["destination", "rank", "state", "backlog"], rows)


def _ranks(diagnosis: Diagnosis) -> dict[str, Any]:
    ranks = sorted(diagnosis.ranks, key=lambda rank: rank.rank != diagnosis.rank)[:_MOST_RANKS]
    phases = list(dict.fromkeys(name for rank in ranks for name in rank.phases))[:_MOST_PHASES]

    def row(rank: RankReport) -> list[str]:
        label = f"{rank.rank} (the cause)" if rank.rank == diagnosis.rank else str(rank.rank)
        status = f"{rank.status} ({rank.signal})" if rank.signal else rank.status
        times = map(_time, (rank.seconds_per_step, *map(rank.phases.get, phases)))
        return [label, rank.host or "", status, number(rank.last_step), *times]

    title = "Ranks" if len(ranks) == len(diagnosis.ranks) else f"The first {len(ranks)} ranks"
    columns = ["rank", "host", "status", "last step", "per step", *phases]
    return _table(title, columns, list(map(row, ranks)))


def _time(seconds: float | None) -> str:
    return "" if seconds is None else f"{number(1000 * seconds, digits=3)} ms"


def _table(title: str, columns: list[str], rows: list[list[str]]) -> dict[str, Any]:
    return {"title": title, "columns": columns, "rows": rows}
