"""W&B's run folders: the records in `run-<id>.wandb`, named as our `wandb` would name them."""

from __future__ import annotations

import glob
import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO

from burn_telemetry._capture.entries import parts_of
from burn_telemetry._import.framing import Report, wandb_records
from burn_telemetry._import.logs import Log, LogFile
from burn_telemetry._import.sink import Sink
from burn_telemetry._import.source import Source
from burn_telemetry._import.wandb_values import SEVERAL, WandbFiles
from burn_telemetry._journal.frames import MALFORMED
from burn_telemetry._model.identity import fingerprint
from burn_telemetry._model.records import Definition, Level, Rollback
from burn_telemetry._model.requirements import require_modules
from burn_telemetry._model.values import Number

_FILE_NAME = re.compile(r"run-(.+)\.wandb")
_OWN_KEYS = ("_step", "_timestamp", "_runtime", "_wandb")
_GLANCE = 8
_CTRL_C = 255


def is_wandb_file(name: str) -> bool:
    return _FILE_NAME.fullmatch(name) is not None


@dataclass
class WandbLog(Log):
    form = "wandb"

    #: Each curve's latest value, in all of the run's folders so far.
    latest: dict[str, Any] = field(default_factory=dict)

    def records(self, file: BinaryIO, report: Report) -> Iterator[bytes]:
        return wandb_records(file, report)

    def settings(self, problems: list[str]) -> dict[str, object]:
        """Only a run that was online has the file. It outlives a kill, which records may not."""
        stored = self.source.settings(self.folder / "files" / "config.yaml", dict, problems)
        items = ((key, item) for key, item in stored.items() if isinstance(item, dict))
        return {key: item.get("value") for key, item in items if key != "_wandb"}

    def read(self, file: LogFile, records: Iterable[bytes], sink: Sink, report: Report) -> None:
        from google.protobuf.message import DecodeError
        from wandb.proto.wandb_internal_pb2 import Record  # type: ignore[attr-defined]

        sink.about.endings.pop(-1, None)
        reader = _Reader(sink, WandbFiles(self.source, file.path.parent / "files"), self.latest)
        for record in records:
            try:
                reader.take(Record.FromString(record))
            except (DecodeError, *MALFORMED):
                report("has a record that makes no sense")
        reader.store_summary()


class _Reader:
    """The records of one folder."""

    def __init__(self, sink: Sink, files: WandbFiles, latest: dict[str, Any]) -> None:
        self._sink, self._files, self._latest = sink, files, latest
        self._step = sink.last_step
        #: By a glob of names, the metric that they are plotted against.
        self._axes: dict[str, str] = {}
        self._summary: dict[str, Any] = {}
        self._was_preempted = False

    @property
    def _time(self) -> float:
        return max(self._sink.last_time, 0.0)

    def take(self, record: Any) -> None:
        kind, sink = record.WhichOneof("record_type"), self._sink
        if kind == "history":
            self._history(record.history)
        elif kind == "run":
            self._run(record.run)
        elif kind == "config":
            self._config(record.config)
        elif kind == "metric":
            self._metric(record.metric)
        elif kind == "summary" and not sink.is_muted:
            items = (i for i in record.summary.update if not getattr(i, "latest_from_history", 0))
            given = _flat(_tree(items)).items()
            self._summary.update((k, v) for k, v in given if repr(v) != repr(self._latest.get(k)))
        elif kind == "stats":
            values = {f"system/{i.key}": json.loads(i.value_json) for i in record.stats.item}
            time = record.stats.timestamp.ToNanoseconds() / 1e9
            sink.numbers(_numbers(values), self._step, time, side=True)
        elif kind == "environment":
            sink.about.commit = record.environment.git.commit or sink.about.commit
        elif kind == "preempting":
            self._was_preempted = True
        elif kind == "exit":
            self._exit(record.exit.exit_code)

    def store_summary(self) -> None:
        """What the app put there itself. Older versions of W&B also repeat the curves' ends."""
        sink, values = self._sink, {}
        for key, value in self._summary.items():
            if key not in self._latest:
                values[key] = value
            # A medium that is repeated is described in other words than in its row.
            elif not isinstance(value, dict) and repr(value) != repr(self._latest[key]):
                values[f"summary/{key}"] = value
        if names := [glob.escape(name) for name in values if sink.takes(name)]:
            sink.write(Rollback(self._time, 0, names))  # an earlier import may have stored them
            self._store(values, self._time, Level.FIT, {})

    def _history(self, history: Any) -> None:
        tree = _tree(history.item)
        step = int(tree.get("_step", history.step.num))
        if not 0 <= step < 1 << 63:
            raise ValueError("the step is out of range")
        self._step, row = step, _flat(tree)
        self._latest.update(row)
        counters = {
            axis: self._latest.get(axis)
            for pattern, axis in self._axes.items()
            if any(fnmatchcase(name, pattern) for name in row)
        }
        self._store(row, float(tree.get("_timestamp", self._time)), Level.BATCH, _numbers(counters))

    def _store(
        self, row: Mapping[str, Any], time: float, level: Level, counters: Mapping[str, Number]
    ) -> None:
        numbers = _numbers(row)
        self._sink.numbers(numbers, self._step, time, level, counters)
        for name, value in row.items():
            if name not in numbers:
                make = partial(self._files.wrapped, name, value)
                self._sink.value(name, make, self._step, time, level, counters)

    def _run(self, run: Any) -> None:
        about = self._sink.about
        about.name, about.project = run.display_name or about.name, run.project or about.project
        about.tags, about.note = tuple(run.tags) or about.tags, run.notes or about.note
        about.host, about.commit = run.host or about.host, run.git.commit or about.commit
        # A resumed run is given the start of its first folder, less the time that it has run.
        if not self._sink.attempt:
            self._sink.saw(run.start_time.ToNanoseconds() / 1e9)
        self._config(run.config)

    def _config(self, config: Any) -> None:
        own = self._sink.about.config
        changed = {item.nested_key[0] for item in config.update if item.nested_key}
        tree = _tree(config.update, {key: own[key] for key in changed if key in own})
        self._files.internal = {**self._files.internal, **tree.pop("_wandb", {})}
        self._sink.configure(tree)

    def _metric(self, metric: Any) -> None:
        name = metric.name or metric.glob_name
        if metric.step_metric:
            self._axes[name] = metric.step_metric
        goals = {goal for goal in ("min", "max") if getattr(metric.summary, goal)}
        goals = {metric.GOAL_MINIMIZE: {"min"}, metric.GOAL_MAXIMIZE: {"max"}}.get(
            metric.goal, goals
        )
        if len(goals) == 1:
            self._sink.write(Definition(self._time, name, goal=goals.pop()))

    def _exit(self, code: int) -> None:
        """The code 0 proves nothing: a `finish` in a `finally` stores it after a crash too."""
        if code:
            status = "interrupted" if code == _CTRL_C else "failed"
            ending = "preempted" if self._was_preempted else status, f"W&B stored exit code {code}"
            self._sink.about.endings.update({self._sink.attempt: ending, -1: ending})


def _tree(items: Iterable[Any], tree: dict[str, Any] | None = None) -> dict[str, Any]:
    """W&B stores a mapping whole under its key, or each of its leaves under a path."""
    tree = {} if tree is None else tree
    for item in items:
        *path, leaf = item.nested_key or [item.key]
        node = tree
        for key in path:
            if not isinstance(node.get(key), dict):
                node[key] = {}
            node = node[key]
        node[leaf] = json.loads(item.value_json)
    return tree


def _flat(tree: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Values by the names of their curves. A mapping with a `_type` is one value, or several."""
    flat: dict[str, Any] = {}
    for key, value in tree.items():
        name = prefix + key
        if value is None or name in _OWN_KEYS:
            continue
        if isinstance(value, dict) and "_type" not in value:
            flat |= _flat(value, f"{name}/")
        elif isinstance(value, dict) and value["_type"] in SEVERAL:
            items = value[SEVERAL[value["_type"]]]
            flat |= {f"{name}/{n}" if len(items) > 1 else name: v for n, v in enumerate(items)}
        elif isinstance(value, list) and value and (parts := parts_of(name, value)):
            flat |= parts
        else:
            flat[name] = float(value) if value in ("NaN", "Infinity", "-Infinity") else value
    return flat


def _numbers(values: Mapping[str, Any]) -> dict[str, Number]:
    return {name: value for name, value in values.items() if isinstance(value, int | float)}


def wandb_logs(source: Source, paths: Sequence[Path]) -> list[WandbLog]:
    """One for each run. A resumed run has several folders, with one id and project."""
    if paths:
        require_modules("Importing W&B's folders", {"wandb": "burn-telemetry[wandb]"})
    # A folder's name has the time of its start.
    paths = sorted(paths, key=lambda path: (path.parent.name.removeprefix("offline-"), path))
    runs = {path: _first_run_record(source, path) for path in paths}
    projects = {path: run.project if run else None for path, run in runs.items()}
    known = {path.name: project for path, project in projects.items() if project is not None}
    logs: dict[str, WandbLog] = {}
    for path, project in projects.items():
        mark = fingerprint(path.name, known.get(path.name) if project is None else project)
        log = logs.setdefault(mark, WandbLog(source, path.parent, [], [mark]))
        log.name = log.name or (runs[path].display_name if runs[path] else None)
        log.files.append(LogFile(path, f"{path.parent.name}/{path.name}"))
        log.marks.append(fingerprint(str(path)))
    return list(logs.values())


def _first_run_record(source: Source, path: Path) -> Any:
    from google.protobuf.message import DecodeError
    from wandb.proto.wandb_internal_pb2 import Record  # type: ignore[attr-defined]

    try:
        with source.open(path) as file:
            records = map(Record.FromString, islice(wandb_records(file, lambda _: None), _GLANCE))
            return next((r.run for r in records if r.HasField("run")), None)
    except (ValueError, DecodeError):
        return None  # reading the file will say what is wrong with it
