"""Who a stored run is and how it ended, from a few small reads whatever its length."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from burn_telemetry._journal.files import load_json
from burn_telemetry._journal.frames import (
    EVENT,
    FORMAT_VERSION,
    KIND_AT,
    MAGIC,
    MALFORMED,
    json_payload,
)
from burn_telemetry._journal.layout import RunFolder, Segment, names_in
from burn_telemetry._journal.notes import read_notes
from burn_telemetry._journal.scan import FileSource, Scanner, intact_frames
from burn_telemetry._journal.writer import dropped_records
from burn_telemetry._model.errors import TelemetryError
from burn_telemetry._model.identity import RunIdentity
from burn_telemetry._model.notices import warn
from burn_telemetry._model.records import END_STATUSES, Entry, Label, Problem, Result, SweepJob
from burn_telemetry._model.values import Number
from burn_telemetry._process.heartbeat import (
    is_alive,
    is_copy,
    is_local,
    last_seen,
    was_copied_alive,
)
from burn_telemetry._read.missing import cut_journals, missing_files

#: The end record, with its traceback, is always within this many bytes of the journal's end.
END_WINDOW = 128 << 10
_END_MARK = b'{"type":"end"'
_OWN_FOLDERS = ("journal", "artifacts", "events", "wandb", ".hydra")


class Labels(NamedTuple):
    """The run's name and tags with every edit applied, and the other labels."""

    name: str
    tags: tuple[str, ...] = ()
    note: str | None = None
    excluded: bool = False
    #: Whether its training was complete, although it did not end as finished.
    completed: bool = False


def labels_of(run: RunIdentity, notes: Iterable[Entry]) -> Labels:
    """An empty name or note takes an earlier one back."""
    labels = Labels(run.name, tuple(run.tags))
    for edit in notes:
        if isinstance(edit, Label):
            tags = dict.fromkeys([*labels.tags, *edit.tag])
            labels = Labels(
                labels.name if edit.name is None else edit.name or run.name,
                tuple(tag for tag in tags if tag not in edit.untag),
                labels.note if edit.note is None else edit.note or None,
                labels.excluded if edit.excluded is None else edit.excluded,
                labels.completed if edit.completed is None else edit.completed,
            )
    return labels


@dataclass(frozen=True)
class RunState:
    """`info` describes rank zero (or the rank asked for) in its latest attempt."""

    info: RunIdentity
    status: str
    #: The traceback or cause of a run that did not finish, and when it ended.
    error: str | None
    ended: float | None
    #: Whether any of its processes is still writing or delivering, whatever the status.
    live: bool
    folder: RunFolder
    segments: list[Segment]
    problems: list[str]
    #: The start record that `info` is from, less the environment, which is large and in `info`.
    start: Mapping[str, Any] = field(default_factory=dict)
    notes: Sequence[Entry] = ()
    #: Records that were lost, of which the journals themselves could not say so.
    dropped: int = 0
    #: When a writer that cannot be asked, on another machine or of a copy, last showed itself.
    last_seen: float | None = None
    #: What became of the job after the run had closed, as in "failed ...", and whether it goes on.
    job_error: str | None = None
    job_running: bool = False

    @property
    def labels(self) -> Labels:
        return labels_of(self.info, self.notes)

    @property
    def result(self) -> Number | Sequence[Number] | None:
        """What the job's function returned the last time that it did."""
        return next((n.value for n in reversed(self.notes) if isinstance(n, Result)), None)


def walk(
    root: Path, on_unlisted: Callable[[OSError], object] | None = None
) -> Iterator[tuple[Path, bool, list[str]]]:
    """Each folder at or below `root` in a stable order, whether it holds a run, and its files.

    A folder that cannot be listed is named in a warning, and its error goes to `on_unlisted`.
    """

    def unlisted(error: OSError) -> None:
        if not isinstance(error, FileNotFoundError | NotADirectoryError):
            warn(f"cannot list {error.filename} ({error.strerror}), so runs in it are left out.")
            if on_unlisted:
                on_unlisted(error)

    for parent, folders, files in os.walk(root, onerror=unlisted):
        is_run = "journal" in folders and holds_run(Path(parent))
        yield Path(parent), is_run, files
        if is_run:
            folders[:] = [name for name in folders if name not in _OWN_FOLDERS]
        folders.sort(key=lambda name: (len(name), name))


def find_runs(root: Path, on_unlisted: Callable[[OSError], object] | None = None) -> Iterator[Path]:
    return (path for path, is_run, _ in walk(root, on_unlisted) if is_run)


def holds_run(path: Path) -> bool:
    folder = RunFolder(path)
    try:
        return folder.identity.exists() or bool(folder.segments())
    except OSError:
        return os.path.isdir(folder.journal)  # reading it will say what is wrong


def read_state(path: Path, rank: int = 0) -> RunState:
    """Raises `TelemetryError`, in one line, if there is no run that this version can read."""
    try:
        return _read_state(path, rank)
    except OSError as error:
        raise TelemetryError(f"cannot read the run in {path}: {error}") from error


def _read_state(path: Path, rank: int) -> RunState:
    folder = RunFolder(path.absolute())
    files = set(names_in(folder.journal))
    segments = folder.segments()
    identity = load_json(folder.identity)
    if identity is None and not segments:
        raise TelemetryError(_no_run(path))
    own = [segment for segment in segments if segment.rank == rank]
    if rank and not own:
        raise TelemetryError(f"the run in {path} has no journal of rank {rank}")
    start = next(filter(None, map(start_of, reversed(own or segments))), {})
    version = max(_version(identity or {}), _version(start))
    if version > FORMAT_VERSION:
        raise TelemetryError(
            f"the run in {path} has format version {version}, and this burn-telemetry reads up to "
            f"{FORMAT_VERSION}: upgrade it"
        )
    problems = [] if identity else ["journal/run.json is missing or damaged"]
    if segments and not start:
        problems.append("the journal's start record is missing or damaged")
    try:
        info = _info(folder, {**start, **(identity or {})}, rank)
    except MALFORMED:
        raise TelemetryError(f"the run in {path} is damaged: its name and id are gone") from None
    endings = {segment.rank: as_last_seen(read_ending(segment)) for segment in latest(segments)}
    if not endings:
        alive = is_alive(identity or {})
        endings[0] = {"status": "running" if alive else "killed", "live": alive}
    status, error = overall(endings)
    live = any(ending["live"] for ending in endings.values())
    times = [ending["time"] for ending in endings.values() if "time" in ending]
    ended = max(times) if times and status != "running" else None
    notes = read_notes(folder) if "notes" in files else []
    losses = [*_unstored(segments, files), *(n for n in notes if isinstance(n, Problem))]
    problems += [loss.text for loss in losses] + missing_files(folder, segments, files)
    problems += cut_journals(own, start)
    dropped = sum(loss.dropped for loss in losses)
    start.pop("environment", None)
    seen = max((end["last_seen"] for end in endings.values() if "last_seen" in end), default=None)
    job = job_file(folder, own[-1].attempt if own else 0)
    job_error, job_running = None, False
    if job.name in files and status in ("finished", "pruned", "unknown"):
        job_error, job_running = _aftermath(job)
    return RunState(
        *(info, status, error, ended, live, folder, segments, problems, start, notes, dropped),
        last_seen=seen,
        job_error=job_error,
        job_running=job_running,
    )


def identity_of_rank(state: RunState, journals: Sequence[Segment]) -> RunIdentity:
    """`read_state(path, rank).info`, from that rank's `journals` and without reading the others."""
    start = next(filter(None, map(start_of, reversed(journals))), {})
    shared = {"id": state.info.id, "name": state.info.name, "started": state.info.started}
    identity = load_json(state.folder.identity) or shared
    return _info(state.folder, {**start, **identity}, journals[0].rank)


def job_file(folder: RunFolder, attempt: int) -> Path:
    """The heartbeat of the job that opened the run, and then its error if it had one."""
    return folder.journal / f"a{attempt}.job"


def _aftermath(path: Path) -> tuple[str | None, bool]:
    stored = load_json(path) or {}
    if "status" in stored:
        cause = f": {stored['error']}" if stored.get("error") else ""
        return f"{stored['status']} after the run had closed{cause}", False
    if is_alive(stored):
        return None, True
    if not stored or (is_copy(path, stored) and was_copied_alive(path, stored)):
        return None, False
    if is_local(stored) and not is_copy(path, stored):
        return "killed after the run had closed", False
    return f"silent after the run had closed, and {last_seen(stored)}", False


def _unstored(segments: list[Segment], files: set[str]) -> Iterator[Problem]:
    """The losses of writers whose end record is only in their heartbeat's file."""
    for segment in segments:
        heartbeat = f"{segment.path.stem}.alive" in files and load_json(segment.heartbeat)
        if heartbeat and isinstance(end := heartbeat.get("end"), dict):
            count = end.get("dropped")
            if not isinstance(count, int):
                yield Problem(0.0, f"{segment.label}: the disk did not take its last records")
            elif count:
                yield dropped_records(count)


def latest(segments: list[Segment]) -> list[Segment]:
    """Each rank's last journal, without ranks that took no part in rank zero's last attempt."""
    last = {segment.rank: segment for segment in segments}
    attempt = last[0].attempt if 0 in last else 0
    return [segment for segment in last.values() if segment.attempt >= attempt]


def ending_of(segment: Segment) -> dict[str, Any]:
    """How one journal ended: `status` and `live`, and maybe `error` and `time`.

    With `open`, a notebook cell has given it that ending, and it may still go on. With `last_seen`
    and `seen`, a time and its words, nobody can ask its writer, which has only gone silent.

    One that cannot be read now counts as running, so that nothing is done to it.
    """
    try:
        return read_ending(segment)
    except OSError:
        return {"status": "running", "live": True}


def read_ending(segment: Segment) -> dict[str, Any]:
    # The heartbeat is read first: a writer stores its end record before it removes the heartbeat.
    heartbeat = load_json(segment.heartbeat) or {}
    live = is_alive(heartbeat)
    broke_off = heartbeat.get("broke_off")
    for end in (_end(segment), heartbeat.get("end"), broke_off):
        if isinstance(end, dict) and end.get("status") in END_STATUSES:
            error, time = end.get("error"), end.get("time")
            found = {"status": end["status"], "error": None if error is None else str(error)}
            found |= {"open": True} if end is broke_off else {}
            return found | {"live": live} | ({"time": time} if isinstance(time, float) else {})
    if live:
        return {"status": "running", "live": True}
    ending: dict[str, Any] = {"status": "killed", "live": False}
    if heartbeat.get("signal"):
        ending["error"] = f"received {heartbeat['signal']}, and died without closing its journal"
    copy = is_copy(segment.heartbeat, heartbeat)
    if isinstance(heartbeat.get("pulse"), float) and (copy or not is_local(heartbeat)):
        ending |= {"last_seen": heartbeat["pulse"], "seen": last_seen(heartbeat)}
        ending["copied_alive"] = copy and was_copied_alive(segment.heartbeat, heartbeat)
    return ending


def as_last_seen(ending: dict[str, Any]) -> dict[str, Any]:
    """Nothing writes to a copy of a live run, yet the run was `running` when it was last seen."""
    return ending | {"status": "running", "error": None} if ending.get("copied_alive") else ending


def overall(endings: dict[int, dict[str, Any]]) -> tuple[str, str | None]:
    """The status and error of a run, from those of its ranks."""
    # A rank that cannot say how it ended leaves that to rank zero.
    known = {r: end for r, end in endings.items() if not r or end["status"] != "unknown"}
    endings = known if 0 in known else endings
    statuses = {end["status"] for end in endings.values()}
    # A rank that was killed without a warning, while others lived on, has crashed.
    crashed = [r for r, end in endings.items() if end["status"] == "killed" and "error" not in end]
    if crashed and len(statuses) > 1 and not statuses & {"failed", "interrupted", "pruned"}:
        return "failed", f"rank {min(crashed)} died without closing its journal"
    order = ("failed", "running", "interrupted", "preempted", "killed", "pruned", "unknown")
    status = next((status for status in order if status in statuses), "finished")
    ranks = sorted(rank for rank, end in endings.items() if end["status"] == status)
    if status == "failed":  # the first to fail is the cause; the others fail for want of it
        ranks.sort(key=lambda rank: endings[rank].get("time", 0.0))
    first = endings[ranks[0]]
    error = first.get("error")
    if "seen" in first:
        since = "in this copy of its folder" if status == "running" else "and silent since"
        error = "; ".join(filter(None, [error, f"{first['seen']}, {since}"]))
    if error and ranks[0]:
        error = f"rank {ranks[0]}: {error}"
    if crashed and status == "failed":
        error = f"rank {min(crashed)} died without closing its journal\n{error or ''}".strip()
    return status, error


def _version(record: dict[str, Any]) -> int:
    version = record.get("format")
    return version if isinstance(version, int) else 0


def _no_run(path: Path) -> str:
    if not path.is_dir():
        return f"there is no folder {path}"
    below = next(find_runs(path), None)
    hint = f"; there is one in {below}, and load_sweep reads all below a folder" if below else ""
    return f"there is no run in {path}{hint}"


def _info(folder: RunFolder, facts: dict[str, Any], rank: int) -> RunIdentity:
    info = RunIdentity(
        id=str(facts["id"]),
        name=str(facts["name"]),
        dir=folder.path,
        started=float(facts["started"]),
    )
    # A field keeps its default unless the stored value is of the same kind.
    for name, default in list(vars(info).items()):
        value = facts.get(name)
        if isinstance(default, tuple) and isinstance(value, list):
            setattr(info, name, tuple(value))
        elif default is None or type(value) is type(default):
            setattr(info, name, value)
    sweep = facts.get("sweep")
    info.sweep = sweep and SweepJob(str(sweep["id"]), int(sweep["job"]), dict(sweep["values"]))
    info.tags, info.overrides = tuple(map(str, info.tags)), tuple(map(str, info.overrides))
    info.rank, info.host = rank, str(info.environment.get("host", ""))
    return info


def _event(frames: list[bytes], kind: str) -> dict[str, Any]:
    event = json_payload(frames[0]) if frames and frames[0][KIND_AT] == EVENT else {}
    return event if event.get("type") == kind else {}


def start_of(segment: Segment) -> dict[str, Any]:
    try:
        return _event(Scanner(FileSource(segment.path)).read(1, 16 << 10), "start")
    except (*MALFORMED, FileNotFoundError):
        return {}


def _end(segment: Segment) -> dict[str, Any]:
    source = FileSource(segment.path)
    try:
        size = source.size()
        for window in (1 << 10, END_WINDOW):
            offset = max(0, size - window)
            tail = source.read(offset, window)
            mark = tail.rfind(bytes([EVENT]) + _END_MARK)
            head = mark - KIND_AT
            if head >= 0 and tail.startswith(MAGIC, head):
                frames = intact_frames(tail[head:], 1)
                return _event(frames.each() if frames else [], "end")
    except (*MALFORMED, FileNotFoundError):
        pass  # there is no end record to go by
    return {}
