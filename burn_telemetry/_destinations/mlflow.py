"""MLflow tracking. It imports only our public names, as a destination in another package would."""

from __future__ import annotations

import os
import re
import threading
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar

from burn_telemetry import Destination, Image, RunInfo, Table, Text
from burn_telemetry.records import Alert, Alias, Artifact, Media, Params, Record, Scalars

_STATES = {"running": "RUNNING", "finished": "FINISHED", "failed": "FAILED"}
_opening = threading.Lock()  # two threads that set up one SQLite store would damage it


@dataclass(kw_only=True)
class MLflow(Destination):
    """Sends the run to an MLflow server or store. Unset options follow the `MLFLOW_*` variables."""

    tracking_uri: str | None = field(
        default=None, metadata={"doc": "A server's URL or a database. Default: `./mlflow.db`."}
    )
    experiment: str | None = field(
        default=None, metadata={"doc": "The experiment. Default: `telemetry.project`."}
    )

    kinds = (Text, Image, Table)
    requires: ClassVar[Mapping[str, str]] = {"mlflow": "burn-telemetry[mlflow]"}
    address_options = ("tracking_uri", "experiment")
    also_takes = (Alert, "pruned")
    follows_rewinds = False

    def __post_init__(self) -> None:
        super().__post_init__()
        self.tracking_uri = self.tracking_uri and _absolute(self.tracking_uri)

    def open(self, run: RunInfo) -> None:
        self._run = run
        with _opening:
            held = self._find_or_create(f"{run.id}.r{run.rank}")
        self._id, self._params = held.info.run_id, dict(held.data.params)
        self._taken = {
            kind: set(getattr(held.data, kind)) for kind in ("metrics", "params", "tags")
        }
        run.replay = run.state.get("run_id") != self._id  # another store has none of it yet
        run.state.update(run_id=self._id, experiment=held.info.experiment_id)
        self._client.update_run(self._id, "RUNNING")
        environment = dict(run.environment)
        self._client.log_dict(self._id, environment.pop("packages", {}), "packages.json")
        sweep = {"sweep": run.sweep._asdict()} if run.sweep else {}
        self._log_params(run.config)
        self._log_params({"run": {**environment, **sweep, "overrides": list(run.overrides)}})

    def write(self, records: Sequence[Record]) -> None:
        from mlflow.entities import Metric

        # Each call can be repeated: the store keeps identical points once, and files by name.
        metrics: list[Metric] = []
        for record in records:
            if isinstance(record, Scalars):
                time = int(record.time * 1000)
                points = zip(record.names, record.values, strict=True)
                metrics += (
                    Metric(self._key(n, "metrics"), v, time, record.step) for n, v in points
                )
            elif isinstance(record, Params):
                self._log_params(record.values)
            elif isinstance(record, Media):
                self._log_media(record)
            elif isinstance(record, Alias):
                self._tag(f"alias/{record.name}", record.existing)
            elif isinstance(record, Alert):
                self._tag(f"alert/{record.kind}", f"{record.level}: {record.text}")
            elif isinstance(record, Artifact) and record.path.exists():
                folder = Path("artifacts", record.name).parent.as_posix()
                self._client.log_artifact(self._id, str(record.path), folder)
            self._run.progress()
        self._client.log_batch(self._id, metrics)

    def close(self, status: str) -> None:
        self._tag("status", status)
        self._tag("error", self._run.error or "")
        if status != "running":
            ended = int(self._run.ended * 1000) if self._run.ended else None
            self._client.set_terminated(self._id, _STATES.get(status, "KILLED"), ended)

    def diagnose(self) -> Sequence[str]:
        import mlflow

        # Only a server is asked: connecting to a database would create it.
        if (uri := self.tracking_uri or mlflow.get_tracking_uri()).startswith("http"):
            mlflow.MlflowClient(uri).search_experiments(max_results=1)
        return ()

    def needs_trust(self, run_dir: Path) -> str | None:
        return self.tracking_uri and f"it would use your credentials at {self.tracking_uri}"

    def _find_or_create(self, ours: str) -> Any:
        run, experiment = self._run, self._connect()
        given = self._client.get_run(i) if (i := os.getenv("MLFLOW_RUN_ID")) else None
        if given is not None and not (self.experiment or run.project):
            experiment = given.info.experiment_id
        # By tag, because a kill can come between creating the run and storing the state.
        known = {experiment, str(run.state.get("experiment", experiment))}
        for found in self._client.search_runs(list(known), f"tags.burn_telemetry = '{ours}'"):
            return found
        tags = {_allowed(f"tag/{tag}"): tag for tag in run.tags}
        tags |= {"burn_telemetry": ours, "rank": str(run.rank)}
        if given is not None:
            owner = given.data.tags.get("burn_telemetry")
            if owner == ours or not (owner or run.rank or run.sweep):
                for key, value in tags.items():
                    self._client.set_tag(given.info.run_id, key, value)
                return given
            tags["mlflow.parentRunId"] = given.info.run_id  # several runs would mix in it
        title = f"{run.name} (rank {run.rank})" if run.rank else run.name
        return self._client.create_run(experiment, int(run.started * 1000), tags, title)

    def _connect(self) -> str:
        """Makes the client, and returns the experiment's id."""
        import mlflow

        uri = self.tracking_uri or _absolute(mlflow.get_tracking_uri())
        self._in_files = uri.startswith(("/", "file:"))
        artifacts = None
        if database := re.fullmatch(r"sqlite[^:]*:///(/[^?]*).*", uri):
            from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

            artifacts = Path(database[1]).with_name("mlruns")
            if not Path(database[1]).exists():  # the default experiment is made with the database
                SqlAlchemyStore(uri, artifacts.as_uri())  # type: ignore[no-untyped-call]
        self._client: Any = mlflow.MlflowClient(uri)
        name = self.experiment or self._run.project or os.getenv("MLFLOW_EXPERIMENT_NAME")
        if not name and (number := os.getenv("MLFLOW_EXPERIMENT_ID")):
            return str(self._client.get_experiment(number).experiment_id)
        if known := self._client.get_experiment_by_name(name := name or "Default"):
            return str(known.experiment_id)
        place = (artifacts / _allowed(name)).as_uri() if artifacts else None
        return str(self._client.create_experiment(name, place))

    def _key(self, name: str, kind: str) -> str:
        """A file store cannot hold both `a` and `a/b`. The one that comes second is renamed."""
        key, taken = _allowed(name), self._taken[kind]
        if self._in_files and key not in taken:
            if any(f"{key}/".startswith(f"{k}/") or k.startswith(f"{key}/") for k in taken):
                key = _marked(key.replace("/", "_"), name)
            taken.add(key)
        return key

    def _tag(self, name: str, text: str) -> None:
        self._client.set_tag(self._id, self._key(name, "tags"), _utf8(text)[-5000:])

    def _log_params(self, values: Mapping[str, Any]) -> None:
        from mlflow.entities import Param, RunTag

        flat = {self._key(n, "params"): _utf8(str(v))[:5000] for n, v in _flatten(values).items()}
        new = {key: text for key, text in flat.items() if key not in self._params}
        # MLflow refuses to change a parameter.
        later = [RunTag(f"changed/{k}", v) for k, v in flat.items() if self._params.get(k, v) != v]
        self._client.log_batch(self._id, params=[Param(*item) for item in new.items()], tags=later)
        self._params |= new

    def _log_media(self, record: Media) -> None:
        value, stem = record.value, f"media/{_allowed(record.name)}/{record.step}-{record.time:.6f}"
        if isinstance(value, Image):
            self._client.log_image(self._id, value.drawn(), f"{stem}.png")
        elif isinstance(value, Table):
            table = {"columns": value.columns, "data": value.rows}
            self._client.log_dict(self._id, table, f"{stem}.json")
        elif isinstance(value, Text):
            self._client.log_text(self._id, _utf8(value), f"{stem}.txt")


def _allowed(name: str) -> str:
    """`name` as MLflow allows it, which is much like a path. Different names stay different."""
    parts = [re.sub(r"[^\w.\- :]|^\.+|^$", "_", part) for part in name.split("/")]
    key = "/".join(parts).encode()[:230].decode(errors="ignore")
    return name if key == name else _marked(key, name)


def _marked(key: str, name: str) -> str:
    return f"{key}-{zlib.crc32(_utf8(name).encode()):08x}"


def _absolute(uri: str) -> str:
    """MLflow keeps one store for each URI, so a relative one would stay with the first job."""
    if match := re.fullmatch(r"(sqlite[^:]*:///)([^/:?][^?]*)(.*)", uri):
        return f"{match[1]}{os.path.abspath(match[2])}{match[3]}"
    is_path = uri.startswith("file:") or not (":" in uri or uri == "databricks")
    return os.path.abspath(uri.removeprefix("file:")) if is_path and "file:/" not in uri else uri


def _utf8(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()


def _flatten(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in values.items():
        nested = isinstance(value, Mapping) and value
        flat |= _flatten(value, f"{prefix}{key}/") if nested else {prefix + key: value}
    return flat
