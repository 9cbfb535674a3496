"""`burn-telemetry verify`."""

from __future__ import annotations

import argparse
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from burn_telemetry._cli import viewing
from burn_telemetry._cli.cleaning import removed_outputs
from burn_telemetry._compare.progress import track
from burn_telemetry._delivery.backlog import damaged_output
from burn_telemetry._journal import fetched, unfetched
from burn_telemetry._journal.code import read_code
from burn_telemetry._journal.frames import MALFORMED
from burn_telemetry._journal.ledger import Ledger, Stored
from burn_telemetry._journal.ledger_files import read_ledger
from burn_telemetry._journal.media import MediaStore
from burn_telemetry._journal.reader import Reader
from burn_telemetry._journal.scan import FileSource
from burn_telemetry._model.errors import TelemetryError
from burn_telemetry._model.notices import damage_in, printable
from burn_telemetry._model.records import Media, Problem
from burn_telemetry._read.facts import Facts
from burn_telemetry._read.journals import could_not_read
from burn_telemetry._read.state import RunState, read_state
from burn_telemetry._read.tally import Tally
from burn_telemetry._remote.fetch.urls import Folder
from burn_telemetry._run.digests import digest_of


def add_arguments(parser: argparse.ArgumentParser) -> None:
    viewing.add_folders(parser)
    viewing.add_json(parser)


def run(args: argparse.Namespace) -> int:
    paths: dict[Path, Path] = {}
    for root in (Folder(given).refresh(anew=True) for given in args.dirs):
        if not (found := viewing.run_folders(root, args.where)) and not args.where:
            raise TelemetryError(f"there are no runs in {root}")
        paths |= {path.resolve(): path for path in found}
    reports = [_report(path) for path in track(list(paths.values()), "verifying runs")]
    _flag_copies(reports)
    damaged = [report for report in reports if report["problems"]]
    if args.json:
        viewing.print_json(reports)
    else:
        for report in damaged:
            print(printable(report["dir"]))
            print(*(f"  {printable(problem)}" for problem in report["problems"]), sep="\n")
        for report in (report for report in reports if "unfetched" in report):
            print(
                f"{printable(report['dir'])}: {len(report['unfetched'])} of its artifacts are only "
                "in its bucket, and were not read. To check them, verify its URL."
            )
        runs = "1 run" if len(reports) == 1 else f"{len(reports)} runs"
        print(f"{runs} read: {f'{len(damaged)} with damage' if damaged else 'no damage'}")
    return 1 if damaged else 0


def _report(path: Path) -> dict[str, Any]:
    report: dict[str, Any] = {
        "dir": fetched.shown(path),
        "id": None,
        "name": None,
        "status": "unreadable",
    }
    problems: list[str] = []
    try:
        state = read_state(path)
        report |= {"id": state.info.id, "name": state.labels.name, "status": state.status}
        problems += state.problems
        facts = {rank: Facts() for rank in sorted({0, *(s.rank for s in state.segments)})}
        for rank in facts:
            problems.extend(_damage_of_rank(state, rank, facts[rank]))
        records = (each for rank in facts for each in facts[rank].artifact_records(rank))
        ledger = read_ledger(state.folder, records)
        absent = [i for i in ledger.items.values() if not i.reference and _is_unfetched(ledger, i)]
        if absent:
            report["unfetched"] = sorted(item.name for item in absent)
        problems += _damaged_artifacts(ledger, state.live)
        cleaned = tuple(f"{name}, " for name in removed_outputs(state))
        problems += [each for each in damaged_output(state) if not each.startswith(cleaned)]
        problems += _damaged_code(state)
    except fetched.FetchError:
        raise
    except TelemetryError as error:
        problems.append(str(error))
    except OSError as error:
        problems.append(could_not_read(str(error.filename or "a file"), error))
    return report | {"problems": list(dict.fromkeys(map(fetched.shown, problems)))}


def _damage_of_rank(state: RunState, rank: int, facts: Facts) -> Iterator[str]:
    """It trusts no summary and no cache, and adds the rank's events to `facts`."""
    folder = state.folder
    media = MediaStore(folder)
    unreadable: dict[str, list[str]] = defaultdict(list)
    stored = Tally.stored(folder, rank, folder.summary_of(rank))
    own = [segment for segment in state.segments if segment.rank == rank]
    for segment in own if rank else own + folder.attached():
        reader = Reader(folder, FileSource(segment.path))
        for part in reader.parts(segment.attempt):
            for order, record in part.events:
                if not isinstance(record, Media):
                    facts.add(order, record)
                    continue
                try:
                    media.get(record.value)  # type: ignore[arg-type]
                except MALFORMED as error:
                    unreadable[record.name].append(f"at step {record.step}: {error}")
        yield from reader.problems(segment.label)
        mark = stored.marks.get(segment.attempt) if stored else None
        if mark and reader.scanner.source.size() < mark.offset:
            yield f"{segment.label} is cut short: it once had {mark.offset} bytes"
    for name, reasons in unreadable.items():
        yield f"{len(reasons)} of the values of {name!r} cannot be read, the first {reasons[0]}"
    yield from damage_in(problem.text for problem in facts.events(Problem))


def _damaged_code(state: RunState) -> Iterator[str]:
    facts = state.info.environment.get("code")
    if isinstance(facts, dict) and "file" in facts:
        try:
            read_code(state.folder, facts)
        except ValueError as error:
            yield f"its uncommitted code is lost: {error}"


def _is_unfetched(ledger: Ledger, item: Stored) -> bool:
    return bool(unfetched.below(ledger.path(item)))


def _damaged_artifacts(ledger: Ledger, live: bool) -> Iterator[str]:
    """A live run may be replacing one, so its digests are not compared."""
    for item in ledger.items.values():
        path = ledger.path(item)
        if damage := ledger.damage(item, thorough=not live):
            yield damage
        elif live or item.reference or not item.digest or _is_unfetched(ledger, item):
            continue
        elif digest_of(path, item.files).sha256 != item.digest:
            yield f"the artifact {item.name!r} has changed since it was stored"


def _flag_copies(reports: list[dict[str, Any]]) -> None:
    by_id = defaultdict(list)
    for report in reports:
        by_id[report["id"]].append(report)
    for run_id, twins in by_id.items():
        for report in twins if run_id and len(twins) > 1 else ():
            other = next(twin for twin in twins if twin is not report)
            report["problems"].append(f"{other['dir']} has the same id: one is a copy of the other")
