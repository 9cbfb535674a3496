"""TensorBoard's folders: which of them make one run, and what their events mean."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO

from burn_telemetry._import.event_values import array_of, hyperparameters, wrapped
from burn_telemetry._import.framing import Report, event_records
from burn_telemetry._import.logs import Log, LogFile
from burn_telemetry._import.sink import Sink
from burn_telemetry._import.source import Source
from burn_telemetry._journal.frames import MALFORMED
from burn_telemetry._model.identity import fingerprint
from burn_telemetry._model.records import Level, Rollback
from burn_telemetry._model.requirements import require_modules
from burn_telemetry._model.stages import STAGES

_REQUIRES = dict.fromkeys(("tensorboard", "google_crc32c"), "burn-telemetry[tensorboard]")
_GLANCE, _MOST_WAITING = 8, 10_000
_HOST = re.compile(r"tfevents\.\d+\.(.+?)(\.\d+\.\d+)?(\.v2)?$")
#: How CleanRL and its many copies store their arguments, as a text.
_ARGUMENTS = "|param|value|\n"


def is_event_file(name: str) -> bool:
    return "tfevents" in name and not name.endswith((".profile-empty", ".sagemaker-uploaded"))


@dataclass
class _EventFile(LogFile):
    #: From its first records: its time, its tags, and the arguments of `add_hparams`.
    time: float = 0.0
    tags: set[str] = field(default_factory=set)
    hparams: dict[str, Any] | None = None
    is_blank: bool = False
    #: The stage that its names start with, and the name of its one curve if `add_scalars` made it.
    prefix: str = ""
    curve: str | None = None
    holds_scores: bool = False


class EventLog(Log):
    form = "tensorboard"

    def records(self, file: BinaryIO, report: Report) -> Iterator[bytes]:
        return event_records(file, report)

    def read(self, file: LogFile, records: Iterable[bytes], sink: Sink, report: Report) -> None:
        from google.protobuf.message import DecodeError
        from tensorboard.compat.proto.event_pb2 import Event, SessionLog

        assert isinstance(file, _EventFile)
        if host := _HOST.search(file.path.name):
            sink.about.host = sink.about.host or host[1]
        reader = _Reader(file, sink, (self.folder / "hparams.yaml").exists())
        parse, curves, scalar = Event.FromString, reader.curves, reader.scalar
        for record in records:
            try:
                event = parse(record)
                values = event.summary.value
                for value in values:
                    name = curves.get(value.tag)
                    if name is not None and value.HasField("simple_value"):
                        scalar(name, value.simple_value, event.step, event.wall_time)
                    else:
                        reader.take(value, event.step, event.wall_time)
                if not values:
                    sink.saw(event.wall_time)
                    if event.session_log.status == SessionLog.START:
                        reader.purge(event.step, event.wall_time)
            except (DecodeError, *MALFORMED):
                report("has a record that makes no sense")
        reader.flush()


class _Reader:
    """The summaries of one file."""

    def __init__(self, file: _EventFile, sink: Sink, is_lightning: bool) -> None:
        self._file, self._sink = file, sink
        #: By tag, the names of the curves that need no more than `scalar`.
        self.curves: dict[str, str] = {}
        self.scalar = self._scalar_with_epoch if is_lightning else sink.scalar
        #: Only a tag's first value has to name its plugin.
        self._plugins: dict[str, str] = {}
        self._waiting: list[tuple[str, float, int, float]] = []

    def take(self, value: Any, step: int, time: float) -> None:
        file, sink, tag = self._file, self._sink, value.tag or value.node_name
        plugin = self._plugins.setdefault(tag, value.metadata.plugin_data.plugin_name)
        name = file.curve or (tag if tag.startswith(file.prefix) else file.prefix + tag)
        if plugin == "hparams":
            own = sink.about.config  # `hparams.yaml` has the same with their types and nesting
            given = hyperparameters(value).items()
            sink.configure({k: v for k, v in given if k.partition("/")[0] not in own})
        elif (number := _number(value, plugin)) is None:
            if plugin == "text":
                name = name.removesuffix("/text_summary")
                sink.configure(_arguments(value))
            sink.value(name, partial(wrapped, value, plugin), step, time)
        elif file.holds_scores:
            sink.numbers({name: number}, step or sink.last_step, time, Level.FIT)
        elif tag != "hp_metric":
            self.curves[tag] = name
            self.scalar(name, number, step, time)
        elif number != -1:  # which is Lightning's placeholder
            self.scalar(name, number, step, time)

    def purge(self, step: int, time: float) -> None:
        self.flush()
        file = self._file
        if not (file.curve or file.holds_scores):
            names = [f"{file.prefix}*"] if file.prefix else None
            self._sink.write(Rollback(time, step, names))

    def flush(self) -> None:
        for point in self._waiting:
            self._sink.scalar(*point)
        self._waiting.clear()

    def _scalar_with_epoch(self, name: str, value: float, step: int, time: float) -> None:
        """Lightning logs the epoch as a scalar, after the others of its step."""
        waiting = self._waiting
        if waiting and (waiting[0][2] != step or len(waiting) > _MOST_WAITING):
            self.flush()
        if name == "epoch" and value.is_integer() and 0 <= value < 1 << 31:
            self._sink.epoch = int(value)
            self.flush()
        elif self._sink.is_muted:
            self._sink.saw(time, step)
        else:
            waiting.append((name, value, step, time))


def _number(value: Any, plugin: str) -> float | None:
    if value.HasField("simple_value"):
        return float(value.simple_value)
    tensor = value.tensor
    if not value.HasField("tensor") or tensor.string_val:
        return None
    if plugin != "scalars" and tensor.tensor_shape.dim:
        return None
    listed = tensor.float_val or tensor.double_val
    return float(listed[0] if len(listed) == 1 else array_of(tensor).item())


def _arguments(value: Any) -> dict[str, Any]:
    text = b"".join(value.tensor.string_val[:1]).decode(errors="replace")
    found = {}
    for line in text.split("\n")[2:] if text.startswith(_ARGUMENTS) else ():
        key, _, given = line[1:-1].partition("|")
        try:
            found[key] = json.loads(
                {"True": "true", "False": "false", "None": "null"}.get(given, given)
            )
        except ValueError:
            found[key] = given
    return found


def event_logs(source: Source, folders: Mapping[Path, Sequence[Path]]) -> list[EventLog]:
    """From each folder's event files. A folder that a writer made below its own joins that one."""
    if folders:
        require_modules("Importing TensorBoard's files", _REQUIRES)
    glanced = {folder: [_glance(source, p) for p in paths] for folder, paths in folders.items()}
    homes: dict[Path, Path] = {}
    prefixes: dict[Path, str] = {}
    first_hparams: dict[Path, dict[str, Any]] = {}
    runs: dict[Path, list[_EventFile]] = {}
    for folder in sorted(glanced, key=lambda f: (len(f.parts), min(e.time for e in glanced[f]))):
        files, home, prefix, curve = glanced[folder], folder, "", None
        above = [each for each in source.upwards(folder)[1:] if each in glanced]
        tags = set().union(*(file.tags for file in files))
        hparams = next((file.hparams for file in files if file.hparams is not None), None)
        writer = next((each for each in above if _curve_in(folder, each, tags)), None)
        holds_scores = False
        if writer is not None:
            home, prefix, curve = homes[writer], prefixes[writer], _curve_in(folder, writer, tags)
        elif hparams is not None and above and not (folder / "hparams.yaml").exists():
            first = first_hparams.setdefault(above[0], hparams)
            holds_scores = True
            if all(first.get(key, value) == value for key, value in hparams.items()):
                home = homes[above[0]]  # with other values, it is a trial of its own
        elif folder.name.lower() in STAGES and folder != source.root:
            home, prefix = folder.parent, f"{folder.name}/"
        homes[folder], prefixes[folder] = home, prefix
        for file in files:
            file.prefix, file.holds_scores = prefix, holds_scores
            file.curve = curve and (curve if curve.startswith(prefix) else prefix + curve)
            file.key = file.path.relative_to(home).as_posix()
            file.strand = folder.relative_to(home).as_posix()
            # A purge comes before the points that it spares, and training before its scores.
            is_training = folder == home or STAGES.get(folder.name.lower()) == "train"
            file.turn = 3 if holds_scores else 2 if curve else 0 if is_training else 1
        runs.setdefault(home, []).extend(files)
    return [_log(source, home, files) for home, files in runs.items()]


def _log(source: Source, folder: Path, files: list[_EventFile]) -> EventLog:
    files.sort(key=lambda file: (file.time, file.key))
    marks = [fingerprint(file.key, file.time, folder.name) for file in files if file.time]
    marks += [fingerprint(str(file.path)) for file in files]
    # Every rank of a job may have opened a file, and only one has written.
    used: list[LogFile] = [file for file in files if not file.is_blank]
    return EventLog(source, folder, used or [files[0]], marks)


def _curve_in(folder: Path, writer: Path, tags: set[str]) -> str | None:
    """The curve's name, if `add_scalars` of the writer in `writer` has made `folder`."""
    if len(tags) != 1:
        return None
    (tag,), below = tags, folder.relative_to(writer).as_posix()
    for start in (tag.replace("/", "_") + "_", tag + "/"):  # PyTorch's, and tensorboardX's
        if below.startswith(start):
            return f"{tag}/{below.removeprefix(start)}"
    return None


def _glance(source: Source, path: Path) -> _EventFile:
    from google.protobuf.message import DecodeError
    from tensorboard.compat.proto.event_pb2 import Event

    file, damage = _EventFile(path, path.name), list[str]()
    try:
        with source.open(path) as opened:
            records = islice(event_records(opened, damage.append), _GLANCE)
            events = list(map(Event.FromString, records))
        values = [value for event in events for value in event.summary.value]
        file.time = events[0].wall_time if events else 0.0
        file.tags = {value.tag for value in values}
        file.is_blank = not damage and all(event.file_version for event in events)
        # `add_hparams` opens and closes its session before it writes any score.
        if [value.tag for value in values[2:3]] == ["_hparams_/session_end_info"]:
            file.hparams = hyperparameters(values[1])
    except (ValueError, DecodeError):
        pass  # reading the file will say what is wrong with it
    return file
