"""Say what happened to a run, where and when."""

from __future__ import annotations

import argparse
import dataclasses
import json
import time
from collections.abc import Iterator, Sequence

from rich.text import Text

from burn_telemetry._compare.terminal import STATUS_STYLES, Column, Terminal, line
from burn_telemetry._health.diagnosis import Diagnosis, RankReport, diagnose
from burn_telemetry._health.stalls import duration
from burn_telemetry._read.state import read_state
from burn_telemetry._remote.fetch.urls import Folder

_MOST_RANKS, _MOST_PHASES, _MOST_ALERTS, _MOST_LINES = 16, 5, 5, 8


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "In the JSON, `kind` is non_finite, died, failed, stall, missing (a rank never opened the "
        "run), straggler, slow_loader, preempted, interrupted, pruned, killed, job (the job "
        "raised or died after the run had closed), unknown (the ending could not be seen), or "
        "last_seen (as in a copy of a live run). No rank is named where nothing tells the ranks "
        "apart. Points that run.rewind took back are not blamed."
    )
    parser.add_argument("run", metavar="RUN", help="a run's folder or URL")
    parser.add_argument(
        "--rank", type=int, help="show this rank's whole stack and output, not the culprit's end"
    )
    parser.add_argument("--json", action="store_true", help="print all that is known, as JSON")


def run(args: argparse.Namespace) -> int:
    found = diagnose(read_state(Folder(args.run).refresh()))
    if args.rank is not None and args.rank not in (report.rank for report in found.ranks):
        args.parser.error(f"the run has no rank {args.rank}")
    if args.json:
        alerts = [alert._asdict() for alert in found.alerts]
        print(json.dumps(dataclasses.asdict(found) | {"alerts": alerts}, indent=2))
    else:
        terminal = Terminal()
        terminal.show(_screen(found, terminal, args.rank))
    return 0


def _screen(found: Diagnosis, terminal: Terminal, asked: int | None) -> Iterator[Text]:
    status = line(found.status, STATUS_STYLES.get(found.status, ""))
    yield Text.assemble(line(found.name, "bold"), "  ", status)
    yield line()
    yield line(f"Cause: {found.cause}" if found.cause else "No trouble was found.", "bold")
    yield from (line(f"  {fact}") for fact in found.evidence)
    if found.alerts:
        yield line()
        yield line(f"Alerts ({len(found.alerts)})", "bold")
        for alert in found.alerts[:_MOST_ALERTS]:
            yield line(f"  {_ago(alert.time)}  {alert.kind}: {alert.text[:300]}")
    # Of many ranks: the culprit, those that ended otherwise than the run, then the first.
    ranks = sorted(found.ranks, key=lambda r: (r.rank != found.rank, r.status == found.status))
    yield line()
    yield from terminal.table(_columns(sorted(ranks[:_MOST_RANKS], key=lambda r: r.rank), found))
    if ranks[_MOST_RANKS:]:
        yield line(f"and {len(ranks) - _MOST_RANKS} more ranks: see --json", "dim")
    if asked is not None:
        yield from _details(next(report for report in ranks if report.rank == asked), None)
    elif found.cause and ranks and found.status != "finished":
        yield from _details(ranks[0], _MOST_LINES)


def _columns(ranks: Sequence[RankReport], found: Diagnosis) -> list[Column]:
    longest = {
        name: max(r.phases.get(name, 0.0) for r in ranks) for r in ranks for name in r.phases
    }
    phases = sorted(longest, key=longest.__getitem__, reverse=True)[:_MOST_PHASES]
    return [
        Column("rank", [str(r.rank) for r in ranks], numeric=True),
        Column("host", [r.host or "" for r in ranks]),
        Column(
            "status",
            [r.status + (f" ({r.signal})" if r.signal else "") for r in ranks],
            styles=[STATUS_STYLES.get(r.status, "") for r in ranks],
        ),
        Column("step", ["" if r.last_step is None else str(r.last_step) for r in ranks], True),
        Column("last step", [_ago(r.last_step_time) for r in ranks], True, spare=1),
        Column("per step", [_time(r.seconds_per_step) for r in ranks], True),
        *(Column(name, [_time(r.phases.get(name)) for r in ranks], True, 2) for name in phases),
        Column(
            "memory", [f"{r.memory / 2**30:.2f} GiB" if r.memory else "" for r in ranks], True, 3
        ),
        Column("", ["<- cause" if r.rank == found.rank and ranks[1:] else "" for r in ranks]),
    ]


def _details(report: RankReport, most: int | None) -> Iterator[Text]:
    stack = report.stack
    if most and "Current thread" in stack and report.status == "killed" and report.signal:
        stack = stack[stack.index("Current thread") :].partition("\n\n")[0]
    parts = {"Error": (report.error or "") * (report.status == "failed"), "Stack": stack}
    if most and parts["Error"]:
        del parts["Stack"]
    for title, text in (parts | {"Last output": report.output}).items():
        if lines := text.strip("\n").splitlines():
            yield line()
            yield line(f"{title} of rank {report.rank}", "bold")
            shown = lines[:most] if title == "Stack" else lines[-most if most else 0 :]
            yield from (line(f"  {text[: 300 if most else None]}") for text in shown)


def _time(seconds: float | None) -> str:
    return "" if seconds is None else duration(seconds)


def _ago(when: float | None) -> str:
    return "" if when is None else f"{duration(time.time() - when)} ago"
