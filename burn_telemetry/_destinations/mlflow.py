"""MLflow tracking. It imports only our public names, as a destination in another package would."""

from __future__ import annotations

import contextlib
import io
import itertools
import logging
import math
import os
import queue
import re
import tempfile
import threading
import time
import zlib
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar

from burn_telemetry import Audio, DeliveryError, Destination, Image, RunInfo, Table, Text, Video
from burn_telemetry.records import Alert, Alias, Artifact, Media, Params, Record, Scalars

_STATES = {
    "finished": "FINISHED",
    "failed": "FAILED",
    "unknown": "FINISHED",  # MLflow has no state for an end that nothing is known about
}
_OWNER_TAG = "burn_telemetry"
_PACKAGES = "packages.json"
_LONGEST_VALUE = 5000
# What one request may hold, by the kind of item, which is also the argument of `log_batch`.
_AT_ONCE = {"metrics": 1000, "params": 100, "tags": 100}
# Once so many points of a metric in a row were refused, the others are not offered one by one.
_REFUSALS_IN_A_ROW = 8
# The most files that wait in memory, and the most whose paths are kept in the state.
_MOST_QUEUED, _MOST_OWED = 64, 1000
_WAIT_FOR_FILES = 2.0


def _option(doc: str) -> Any:
    return field(default=None, metadata={"doc": doc})


@dataclass(kw_only=True)
class MLflow(Destination):
    """Sends the run to an MLflow server or store. Unset options follow the `MLFLOW_*` variables.

    Args:
        tracking_uri: A server's URL or a database. Default: `./mlflow.db`.
        experiment: The experiment's name. Default: `telemetry.project`.
        experiment_id: The id of an existing experiment, in place of its name.
        run_id: The id of an existing MLflow run to log to.
        workspace: The workspace, on a server that has several.
    """

    tracking_uri: str | None = _option("A server's URL or a database. Default: `./mlflow.db`.")
    experiment: str | None = _option("The experiment's name. Default: `telemetry.project`.")
    experiment_id: str | None = _option("The id of an existing experiment, in place of its name.")
    run_id: str | None = _option("The id of an existing MLflow run to log to.")
    workspace: str | None = _option("The workspace, on a server that has several.")

    kinds = (Text, Image, Table, Video, Audio)
    requires: ClassVar[Mapping[str, str]] = {"mlflow": "burn-telemetry[mlflow]"}
    needs_own_process = True  # the client holds the GIL, and its retries draw from `random`
    address_options = ("tracking_uri", "experiment", "experiment_id", "run_id", "workspace")
    project_options = ("experiment", "experiment_id")
    also_takes = (Alert,)
    follows_rewinds = False

    def __post_init__(self) -> None:
        super().__post_init__()
        self.tracking_uri = self.tracking_uri and _absolute(self.tracking_uri)
        self._store: _Store | None = None

    def ambient_options(self, environ: Mapping[str, str]) -> Mapping[str, Any]:
        found = {
            "tracking_uri": _absolute(environ.get("MLFLOW_TRACKING_URI") or _default_uri()),
            "run_id": environ.get("MLFLOW_RUN_ID"),
            "workspace": environ.get("MLFLOW_WORKSPACE"),
        }
        # A run that is given is in an experiment already.
        if not (self.experiment or self.experiment_id or self.run_id or found["run_id"]):
            name, number = (environ.get(f"MLFLOW_EXPERIMENT_{part}") for part in ("NAME", "ID"))
            if number and not name:
                found["experiment_id"] = number
            else:
                found["experiment"] = name or "Default"
        return {name: value for name, value in found.items() if value and not getattr(self, name)}

    def open(self, run: RunInfo) -> None:
        self._run = run
        with _steering_retries():
            client, held = self._find_or_create()
            run.replay = run.state.get("run_id") != held.info.run_id  # it has none of the run yet
            if run.replay:
                run.state.clear()
            run.state.update(run_id=held.info.run_id, experiment=held.info.experiment_id)
            client.update_run(held.info.run_id, "RUNNING")
            store = _Store(client, held, run, in_files=self._uri().startswith(("/", "file:")))
            environment = {k: v for k, v in run.environment.items() if k != "packages"}
            sweep = {"sweep": run.sweep._asdict()} if run.sweep else {}
            store.log_params(run.config)
            store.log_params({"run": {**environment, **sweep, "overrides": list(run.overrides)}})
            store.log_tags({f"tag/{tag}": tag for tag in run.tags})
        self._store, self._files = store, _Files(client, held.info.run_id, run)

    def write(self, records: Sequence[Record]) -> None:
        # Each call can be repeated: the store keeps identical points once, and files by name.
        store, resending = self._store, self._run.resending
        assert store is not None
        with _steering_retries():
            store.log_ranks(records)  # first, so that no point is there without its mark
            if resending is None or "metrics" in resending:
                store.log_metrics([record for record in records if isinstance(record, Scalars)])
            for record in records:
                if isinstance(record, Params):
                    store.log_params(record.values)
                elif resending is not None and "tags" not in resending:
                    continue
                elif isinstance(record, Alias):
                    store.log_tags({f"alias/{record.name}": record.existing})
                elif isinstance(record, Alert):
                    store.log_tags({f"alert/{record.kind}": f"{record.level}: {record.text}"})
        if resending is None:
            self._files.add([record for record in records if isinstance(record, Media | Artifact)])
        store.raise_refusals()

    def flush(self) -> None:
        self._files.wait_briefly()

    def close(self, status: str) -> None:
        if self._store is None or status == "running":
            return
        with _steering_retries():
            self._store.end(status)  # before the files, which may take long or fail
        for error in self._files.finish():
            self._store.note_refusal("files", error)
        self._store.raise_refusals()

    def diagnose(self) -> Sequence[str]:
        if self._uri().startswith("http"):  # connecting to a database would create it
            self._connect().search_experiments(max_results=1)
        return ()

    def needs_trust(self, run_dir: Path) -> str | None:
        if self.tracking_uri:
            verb = "use your credentials at" if self.tracking_uri.startswith("http") else "write to"
            return f"it would {verb} {self.tracking_uri}"
        return self.run_id and f"it would write to the existing MLflow run {self.run_id}"

    def _uri(self) -> str:
        return self.tracking_uri or str(self.ambient_options(os.environ)["tracking_uri"])

    def _connect(self) -> Any:
        """The client. This changes the environment, which is the helper process's own."""
        # One more try at once gets over a stale connection. Waiting out an outage is the worker's
        # job, which also reports it.
        os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "1")
        os.environ["MLFLOW_ENABLE_ASYNC_LOGGING"] = "false"  # a queued point is not delivered
        os.environ["MLFLOW_TRACKING_URI"] = self._uri()  # older clients look here when they upload
        if self.workspace:
            os.environ["MLFLOW_WORKSPACE"] = self.workspace
        import mlflow

        logging.getLogger("mlflow").setLevel(logging.CRITICAL)  # it logs each failed try at length
        database = _sqlite_file(self._uri())
        if database is not None:
            _create_database(database)
        return mlflow.MlflowClient(self._uri())

    def _find_or_create(self) -> tuple[Any, Any]:
        """The client, and the MLflow run that stands for ours."""
        run, client, ambient = self._run, self._connect(), self.ambient_options(os.environ)
        given_id = self.run_id or ambient.get("run_id")
        given = client.get_run(given_id) if given_id else None
        name, number = self.experiment, self.experiment_id
        if not (name or number):
            name = run.project or ambient.get("experiment")
            number = given.info.experiment_id if given else ambient.get("experiment_id")
        experiment = self._experiment(client, name) if name else str(number)

        # By tag, because a kill can come between creating the run and storing the state.
        ours = f"{run.id}.r{run.rank}"
        known = {experiment, str(run.state.get("experiment", experiment))}
        for found in client.search_runs(list(known), f"tags.{_OWNER_TAG} = '{ours}'"):
            return client, found
        tags = {_OWNER_TAG: ours, "rank": str(run.rank)}
        if given is not None:
            owner = given.data.tags.get(_OWNER_TAG)
            if owner == ours or not (owner or run.rank or run.sweep):
                for key, value in tags.items():
                    client.set_tag(given.info.run_id, key, value)
                return client, given
            tags["mlflow.parentRunId"] = given.info.run_id  # several runs would mix in it
        title = _utf8(f"{run.name} (rank {run.rank})" if run.rank else run.name)
        return client, client.create_run(experiment, int(run.started * 1000), tags, title[:250])

    def _experiment(self, client: Any, name: str) -> str:
        """The id of the experiment of this name, which is created if need be."""
        known = client.get_experiment_by_name(name)
        if known is None:
            database = _sqlite_file(self._uri())
            place = database and (database.with_name("mlruns") / _allowed(name)).as_uri()
            try:
                return str(client.create_experiment(name, place))
            except Exception:
                known = client.get_experiment_by_name(name)  # another job may have been faster
                if known is None:
                    raise
        return str(known.experiment_id)


class _Store:
    """One run's metrics, parameters and tags. What MLflow refuses is noted and passed over."""

    def __init__(self, client: Any, held: Any, run: RunInfo, *, in_files: bool) -> None:
        self._client, self._id, self._run = client, held.info.run_id, run
        self._in_files = in_files
        self._params = dict(held.data.params)
        self._keys = {kind: set(getattr(held.data, kind)) for kind in _AT_ONCE}
        #: By the kind of item: how many were refused since the last report, and the last reason.
        self._refused: Counter[str] = Counter()
        self._reasons: dict[str, str] = {}
        self._refused_in_a_row: Counter[str] = Counter()

    def log_metrics(self, rows: Sequence[Scalars]) -> None:
        from mlflow.entities import Metric

        points = [
            Metric(self._key(name, "metrics"), value, int(row.time * 1000), row.step)
            for row in rows
            for name, value in zip(row.names, row.values, strict=True)
        ]
        self._log("metrics", points)

    def log_ranks(self, records: Sequence[Record]) -> None:
        """Tags a name that has points of another rank with all the ranks whose points it has.

        There can be several, as a lower rank may take a name over and the earlier points stay.
        """
        run = self._run
        rank, known = run.from_rank or 0, run.state.get("from_rank", {})
        if not (rank or known) or run.attached_job is not None:
            return
        names = {record.name for record in records if isinstance(record, Media)}
        names.update(*(record.names for record in records if isinstance(record, Scalars)))
        news = {
            name: sorted({rank, *known.get(name, ())})
            for name in sorted(names if rank else names & known.keys())
            if rank not in known.get(name, ()) or "tags" in (run.resending or "")
        }
        self.log_tags({f"from_rank/{n}": ", ".join(map(str, ranks)) for n, ranks in news.items()})
        run.state["from_rank"] = known | news

    def log_params(self, values: Mapping[str, Any]) -> None:
        from mlflow.entities import Param

        new, changed = [], {}
        for name, value in _flatten(values).items():
            key, text = self._key(name, "params"), _utf8(str(value))[:_LONGEST_VALUE]
            if key not in self._params:
                new.append(Param(key, text))
            elif text != self._params[key]:  # MLflow refuses to change a parameter
                changed[f"changed/{key}"] = text
        self._log("params", new)
        self.log_tags(changed)

    def log_tags(self, texts: Mapping[str, str]) -> None:
        from mlflow.entities import RunTag

        tags = [RunTag(self._key(n, "tags"), _utf8(t)[-_LONGEST_VALUE:]) for n, t in texts.items()]
        self._log("tags", tags)

    def end(self, status: str) -> None:
        self.log_tags({"status": status, "error": self._run.error or ""})
        ended = int(self._run.ended * 1000) if self._run.ended else None
        self._client.set_terminated(self._id, _STATES.get(status, "KILLED"), ended)

    def note_refusal(self, kind: str, reason: str, count: int = 1) -> None:
        self._refused[kind] += count
        self._reasons[kind] = reason

    def raise_refusals(self) -> None:
        if self._refused:
            count, part = self._refused.total(), ",".join(sorted(self._refused))
            reasons = "; ".join(self._reasons[kind] for kind in sorted(self._refused))
            self._refused.clear()
            raise DeliveryError(reasons, permanent=True, rejected=count, part=part)

    def _log(self, kind: str, items: list[Any]) -> None:
        for start in range(0, len(items), _AT_ONCE[kind]):
            self._log_or_halve(kind, items[start : start + _AT_ONCE[kind]])

    def _log_or_halve(self, kind: str, items: list[Any]) -> None:
        """MLflow refuses a request whole, so it is halved until the items at fault are alone."""
        keys = {item.key for item in items}
        try:
            self._client.log_batch(self._id, **{kind: items})
        except Exception as error:
            if not _is_refusal(error):
                raise
            self._check_run()
            key = items[0].key
            hopeless = len(keys) == 1 and self._refused_in_a_row[key] >= _REFUSALS_IN_A_ROW
            if len(items) == 1 or hopeless:
                self._refused_in_a_row[key] += 1
                self.note_refusal(kind, f"{key!r}: {_reason(error)}", len(items))
            else:
                items = sorted(items, key=lambda item: item.key)
                self._log_or_halve(kind, items[: len(items) // 2])
                self._log_or_halve(kind, items[len(items) // 2 :])
        else:
            for key in keys & self._refused_in_a_row.keys():
                del self._refused_in_a_row[key]
            if kind == "params":
                self._params |= {item.key: item.value for item in items}
            self._run.progress()

    def _check_run(self) -> None:
        """Raises if MLflow takes nothing at all for the run, so that no item gets the blame."""
        if self._client.get_run(self._id).info.lifecycle_stage == "deleted":
            raise _RunDeleted("the run was deleted in MLflow, so a new one gets all of it")
        self._client.set_tag(self._id, "rank", str(self._run.rank))

    def _key(self, name: str, kind: str) -> str:
        """A file store cannot hold both `a` and `a/b`. The one that comes second is renamed."""
        key, taken = _allowed(name), self._keys[kind]
        if self._in_files and key not in taken:
            if any(f"{key}/".startswith(f"{k}/") or k.startswith(f"{key}/") for k in taken):
                key = _marked(key.replace("/", "_"), name)
            taken.add(key)
        return key


class _Files:
    """Uploads media and artifacts on a thread, so that a slow or broken file store delays no point.

    `state["owed"]` has the paths of the files that MLflow may lack, or is "all". Those that are
    still owed at the end, after a failure or a kill, are found again in `run.records()`.
    """

    def __init__(self, client: Any, run_id: str, run: RunInfo) -> None:
        self._client, self._id, self._run = client, run_id, run
        stored = run.state.get("owed", [_PACKAGES])
        self._owes_all = stored == "all"
        #: Each owed path, with the time of its latest record if this process has seen that.
        self._owed: dict[str, float | None] = {} if self._owes_all else dict.fromkeys(stored)
        self._lock = threading.Lock()
        self._queue: queue.Queue[Media | Artifact | None] = queue.Queue(_MOST_QUEUED)
        self._errors: dict[str, Exception] = {}
        #: When the upload under way began.
        self._since: float | None = None
        self._thread = threading.Thread(target=self._upload_queued, daemon=True)
        self._thread.start()
        if _PACKAGES in self._owed:
            self._queue.put(None)
        self._store_owed()

    def add(self, records: Sequence[Media | Artifact]) -> None:
        for record in records:
            with self._lock:
                self._owed[_path(record)] = record.time
            # While the store is stuck, a file that finds no room is left for `finish`.
            with contextlib.suppress(queue.Full):
                self._queue.put(record, block=not self._is_slow(), timeout=_WAIT_FOR_FILES)
                self._run.progress()
        self._store_owed()

    def wait_briefly(self) -> None:
        deadline = time.monotonic() + _WAIT_FOR_FILES
        while self._queue.unfinished_tasks and not self._is_slow() and time.monotonic() < deadline:
            time.sleep(0.01)
        self._store_owed()

    def finish(self) -> list[str]:
        """Uploads all that is owed, and says why each file that was refused was.

        Raises `DeliveryError` if some failed for a reason that may pass.
        """
        self._wait_until(lambda: not self._queue.unfinished_tasks)
        self._errors.clear()
        self._owed = dict.fromkeys(self._owed)  # no later version can come now
        if self._owes_all or self._owed:
            for record in self._still_owed():
                self._wait_until(lambda: not self._queue.full())
                self._queue.put(record)
            self._wait_until(lambda: not self._queue.unfinished_tasks)
        self._owes_all, self._owed = False, dict.fromkeys(self._errors)
        self._store_owed()
        for path, error in self._errors.items():
            if not _is_refusal(error):
                raise DeliveryError(f"{path!r}: {_reason(error)}", retry_after=math.inf)
        return [f"{path!r}: {_reason(error)}" for path, error in self._errors.items()]

    def _still_owed(self) -> Iterator[Media | Artifact | None]:
        owed = set(self._owed)
        if self._owes_all or _PACKAGES in owed:
            yield None
        if not self._owes_all and owed == {_PACKAGES}:
            return
        artifacts = set()  # all the records of one name stand for its latest version
        for record in itertools.chain.from_iterable(self._run.records()):
            if isinstance(record, Media | Artifact):
                path = _path(record)
                if (self._owes_all or path in owed) and path not in artifacts:
                    yield record
                if isinstance(record, Artifact):
                    artifacts.add(path)

    def _wait_until(self, condition: Callable[[], bool]) -> None:
        """An upload that advances uses the processor, however little. A stuck one uses none."""
        before, pause = self._cpu_used(), 0.005
        while not condition():
            time.sleep(pause)
            now, pause = self._cpu_used(), min(2 * pause, 0.2)
            if now != before:
                before = now
                self._run.progress()

    def _cpu_used(self) -> tuple[float, float]:
        """Exactly by the uploading thread, and roughly by all, as some stores start their own."""
        exact = 0.0
        if hasattr(time, "pthread_getcpuclockid") and self._thread.ident:
            exact = time.clock_gettime(time.pthread_getcpuclockid(self._thread.ident))
        return exact, time.process_time() // 0.25

    def _is_slow(self) -> bool:
        since = self._since
        return since is not None and time.monotonic() - since > _WAIT_FOR_FILES

    def _store_owed(self) -> None:
        with self._lock:
            many = self._owes_all or len(self._owed) > _MOST_OWED
            self._run.state["owed"] = "all" if many else list(self._owed)

    def _upload_queued(self) -> None:
        while True:
            record = self._queue.get()
            path, self._since = _path(record), time.monotonic()
            version = record and record.time
            try:
                if self._owed.get(path) in (None, version):  # or a later version waits its turn
                    self._upload(record, path)
                with self._lock:
                    if self._owed.get(path) in (None, version):
                        self._owed.pop(path, None)
            except Exception as error:
                self._errors[path] = error.with_traceback(None)
            finally:
                self._since = None
                self._queue.task_done()

    def _upload(self, record: Media | Artifact | None, path: str) -> None:
        """None stands for the list of the run's packages."""
        if record is None:
            self._client.log_dict(self._id, self._run.environment.get("packages", {}), path)
        elif isinstance(record, Artifact):
            if self._run.fetch(record.path).exists():  # `keep_artifacts` may have removed it
                self._client.log_artifact(self._id, str(record.path), path.rpartition("/")[0])
        elif isinstance(record.value, Image | Video | Audio):
            self._upload_medium(record.value, path)
        elif isinstance(record.value, Table):
            rows = [list(row) for row in record.value.rows]
            for row, column, medium in record.value.media():  # the cell gets its file's name
                rows[row][column] = self._upload_medium(medium, f"{path}.row{row}-column{column}")
            table = {"columns": record.value.columns, "data": rows}
            self._client.log_dict(self._id, table, f"{path}.json")
        elif isinstance(record.value, Text):
            self._client.log_text(self._id, _utf8(record.value), f"{path}.txt")

    def _upload_medium(self, medium: Image | Video | Audio, path: str) -> str:
        """Returns the name of its file."""
        suffix, content = medium.encoded()
        folder, _, name = (path + suffix).rpartition("/")
        with tempfile.TemporaryDirectory() as scratch:
            Path(scratch, name).write_bytes(content)
            self._client.log_artifact(self._id, str(Path(scratch, name)), folder)
        return name


def _path(record: Media | Artifact | None) -> str:
    """Its place among the run's files in MLflow. For media, the suffix is still to be added."""
    if isinstance(record, Media):
        return f"media/{_allowed(record.name)}/{record.step}-{record.time:.6f}"
    return _PACKAGES if record is None else f"artifacts/{record.name}"


class _RunDeleted(Exception):
    """As it is no `DeliveryError`, the destination is opened again, and creates another run."""


@contextlib.contextmanager
def _steering_retries() -> Iterator[None]:
    """Turns the client's errors into `DeliveryError`, which keeps the helper for the next try."""
    try:
        yield
    except (_RunDeleted, ImportError):
        raise
    except Exception as error:
        # Waiting mends neither a wrong address nor wrong credentials. A token may be renewed.
        final = _is_refusal(error) and _http_status(error) != 401
        raise DeliveryError(_reason(error), retry_after=math.inf if final else None) from None


def _is_refusal(error: Exception) -> bool:
    """Whether the same request would fail again."""
    if isinstance(error, PermissionError | NotADirectoryError | FileExistsError):
        return True
    return _http_status(error) in (400, 401, 403, 404, 405, 413, 414, 415, 422)


def _http_status(error: Exception) -> int | None:
    """The status of the answer, or the one that a server would give for a store's own error."""
    answered: int | None = getattr(getattr(error, "response", None), "status_code", None)
    if answered:
        return answered
    # An answer that is not MLflow's own, such as a proxy's, has its status only in the message.
    quoted = re.search(r"failed with error code (\d{3})", str(error))
    if quoted:
        return int(quoted[1])
    status: Callable[[], int] | None = getattr(error, "get_http_status_code", None)
    return status() if status else None


def _reason(error: Exception) -> str:
    return " ".join((str(error) or type(error).__name__).split())[:400]


def _create_database(path: Path) -> None:
    """Gives an empty SQLite file MLflow's tables, all at once.

    MLflow adds them in dozens of steps, and a store is of no more use if that is cut short or
    meets another job's. So they are made in a scratch file, and copied in one transaction.
    """
    import sqlite3

    from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

    def is_empty() -> bool:
        return not store.execute("SELECT 1 FROM sqlite_master").fetchall()

    path.parent.mkdir(parents=True, exist_ok=True)
    with contextlib.closing(sqlite3.connect(path, timeout=20, isolation_level=None)) as store:
        if not is_empty():
            return
        # Older versions print a line for each step. All keep the scratch file open, and Windows
        # then refuses to delete it.
        with (
            contextlib.redirect_stderr(io.StringIO()),
            tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch,
        ):
            files = path.with_name("mlruns").as_uri()  # for the default experiment
            SqlAlchemyStore(f"sqlite:///{scratch}/new.db", files)  # type: ignore[no-untyped-call]
            with contextlib.closing(sqlite3.connect(f"{scratch}/new.db")) as made:
                _begin, *statements, _commit = made.iterdump()
        store.execute("BEGIN IMMEDIATE")
        for statement in statements if is_empty() else ():
            store.execute(statement)
        store.execute("COMMIT")


def _sqlite_file(uri: str) -> Path | None:
    match = re.fullmatch(r"sqlite[^:]*:///([^?]*).*", uri)
    return Path(match[1]) if match and os.path.isabs(match[1]) else None


def _default_uri() -> str:
    """As MLflow chooses it: a file store that the working folder has, or else a database."""
    return "mlruns" if any(Path("mlruns").glob("[0-9]*/meta.yaml")) else "sqlite:///mlflow.db"


def _absolute(uri: str) -> str:
    """With a relative path made absolute, so that it means the same in any working folder."""
    with contextlib.suppress(FileNotFoundError):  # the working folder was removed
        match = re.fullmatch(r"(sqlite[^:]*:///)([^/:?][^?]*)(.*)", uri)
        if match:
            return f"{match[1]}{os.path.abspath(match[2])}{match[3]}"
        is_path = uri.startswith("file:") or not (":" in uri or uri.startswith("databricks"))
        if os.path.splitdrive(uri)[0] or (is_path and "file:/" not in uri):
            path = Path(os.path.abspath(uri.removeprefix("file:")))
            return path.as_uri() if path.drive else str(path)  # MLflow takes `C:` for a scheme
    return uri


def _allowed(name: str) -> str:
    """`name` as MLflow allows it, which is much like a path. Different names stay different."""
    spelled = name.replace(":", "_") if os.name == "nt" else name  # as MLflow's client has it
    parts = [re.sub(r"[^\w.\- :]|^\.+|^$", "_", part) for part in spelled.split("/")]
    key = "/".join(parts).encode()[:230].decode(errors="ignore")
    return name if key == name else _marked(key, name)


def _marked(key: str, name: str) -> str:
    return f"{key}-{zlib.crc32(_utf8(name).encode()):08x}"


def _utf8(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()


def _flatten(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in values.items():
        nested = isinstance(value, Mapping) and value
        flat |= _flatten(value, f"{prefix}{key}/") if nested else {prefix + key: value}
    return flat
