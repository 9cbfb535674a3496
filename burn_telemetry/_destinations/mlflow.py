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
from burn_telemetry.records import Alias, Artifact, Media, Params, Record, Scalars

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

    def open(self, run: RunInfo) -> None:
        self._run = run
        with _opening:
            held = self._find_or_create(f"{run.id}.r{run.rank}")
        self._id, self._params = held.info.run_id, dict(held.data.params)
        run.replay = run.state.get("run_id") != self._id  # another store has none of it yet
        run.state["run_id"] = self._id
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
                metrics += (Metric(_key(name), value, time, record.step) for name, value in points)
            elif isinstance(record, Params):
                self._log_params(record.values)
            elif isinstance(record, Media):
                self._log_media(record)
            elif isinstance(record, Alias):
                self._client.set_tag(self._id, _key(f"alias/{record.name}"), record.existing)
            elif isinstance(record, Artifact) and record.path.exists():
                folder = Path("artifacts", record.name).parent.as_posix()
                self._client.log_artifact(self._id, str(record.path), folder)
            self._run.progress()
        self._client.log_batch(self._id, metrics)

    def close(self, status: str) -> None:
        self._client.set_tag(self._id, "status", status)
        self._client.set_tag(self._id, "error", (self._run.error or "")[-5000:])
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
        from mlflow import MlflowClient

        run = self._run
        self._client: Any = MlflowClient(self.tracking_uri)
        name = self.experiment or run.project or os.getenv("MLFLOW_EXPERIMENT_NAME") or "Default"
        known = self._client.get_experiment_by_name(name)
        experiment = known.experiment_id if known else self._client.create_experiment(name)
        # By tag, because a kill can come between creating the run and storing the state.
        for found in self._client.search_runs([experiment], f"tags.burn_telemetry = '{ours}'"):
            return found
        tags = {_key(f"tag/{tag}"): tag for tag in run.tags}
        tags |= {"burn_telemetry": ours, "rank": str(run.rank)}
        title = f"{run.name} (rank {run.rank})" if run.rank else run.name
        return self._client.create_run(experiment, int(run.started * 1000), tags, title)

    def _log_params(self, values: Mapping[str, Any]) -> None:
        from mlflow.entities import Param, RunTag

        flat = {_key(name): _utf8(str(value))[:5000] for name, value in _flatten(values).items()}
        new = {key: text for key, text in flat.items() if key not in self._params}
        # MLflow refuses to change a parameter.
        later = [RunTag(f"changed/{k}", v) for k, v in flat.items() if self._params.get(k, v) != v]
        self._client.log_batch(self._id, params=[Param(*item) for item in new.items()], tags=later)
        self._params |= new

    def _log_media(self, record: Media) -> None:
        value, stem = record.value, f"media/{_key(record.name)}/{record.step}-{record.time:.6f}"
        if isinstance(value, Image):
            self._client.log_image(self._id, value.data, f"{stem}.png")
        elif isinstance(value, Table):
            table = {"columns": value.columns, "data": value.rows}
            self._client.log_dict(self._id, table, f"{stem}.json")
        elif isinstance(value, Text):
            self._client.log_text(self._id, _utf8(value), f"{stem}.txt")


def _key(name: str) -> str:
    """`name` as MLflow allows it, which is much like a path. Different names stay different."""
    parts = [re.sub(r"[^\w.\- :]|^\.+|^$", "_", part) for part in name.split("/")]
    key = "/".join(parts).encode()[:230].decode(errors="ignore")
    return name if key == name else f"{key}-{zlib.crc32(_utf8(name).encode()):08x}"


def _utf8(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()


def _flatten(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in values.items():
        nested = isinstance(value, Mapping) and value
        flat |= _flatten(value, f"{prefix}{key}/") if nested else {prefix + key: value}
    return flat
