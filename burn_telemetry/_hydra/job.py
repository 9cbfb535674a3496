"""One Hydra job, as runs see it: its name, its folder and its number in a sweep."""

from __future__ import annotations

import contextlib
import multiprocessing
import os
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import omegaconf
from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig, Node, OmegaConf

from burn_telemetry._hydra import template
from burn_telemetry._hydra.overrides import overrides_of, values_of
from burn_telemetry._hydra.reading import peek, redactor_for, unresolved
from burn_telemetry._hydra.schema import DEFAULT_NAME
from burn_telemetry._model.errors import ConfigError
from burn_telemetry._model.naming import fresh_part, sweep_name
from burn_telemetry._model.records import SweepJob

if TYPE_CHECKING:
    from burn_telemetry._run.job import Job

_PORTABLE = ("_name", "_cwd", "_output_dir", "_digests", "_overrides", "started")

_running: HydraJob | None = None


def notes(config: DictConfig) -> dict[str, Any]:
    """What we keep in a config's resolver cache, which Hydra hands from a sweep to its jobs."""
    root: Any = config._get_root()
    cached: dict[str, Any] = OmegaConf.get_cache(root)["burn_telemetry"]
    return cached


def sweep_notes(config: DictConfig) -> dict[str, Any]:
    """A sweep's `id`, swept `keys`, count of `planned` jobs, and `names` not spelled by values."""
    if "sweep" not in notes(config):
        from burn_telemetry._run.job import Job, fingerprint

        # Under torchrun or srun, every rank runs the sweep.
        swept = redactor_for(config).command(overrides_of(config))
        job = Job(fingerprint("sweep", _settings(config), swept), Path(config.hydra.runtime.cwd))
        name = job.default_name()
        notes(config)["sweep"] = {"id": name, "keys": [], "planned": 0, "names": {}}
        if name not in (app := config.hydra.job.name):  # which may be `${run_name:}` itself
            notes(config)["sweep"]["id"] = f"{app}-{name}"
    sweep: dict[str, Any] = notes(config)["sweep"]
    return sweep


def register_resolver() -> None:
    if not OmegaConf.has_resolver("run_name"):
        # OmegaConf 2.4 gave the new API its old name back, and warns about the other one.
        modern = not omegaconf.__version__.startswith("2.3.")
        register = OmegaConf.register_resolver if modern else OmegaConf.register_new_resolver
        register("run_name", run_name)


def run_name(*, _root_: Any, _node_: Node) -> str:
    """The `${run_name:}` resolver."""
    if _has_hydra(_root_) and _root_.hydra.mode == RunMode.MULTIRUN:
        is_job = not OmegaConf.is_missing(_root_.hydra.job, "num")
        # Jobs resolve the sweep's folder again, and must all find the same one.
        if not is_job or _node_._get_full_key(None) == "hydra.sweep.dir":
            return str(sweep_notes(_root_)["id"])
        if _is_planned(_root_):
            return HydraJob(_root_).name()
    return job_of(_root_).name()


def job_of(config: DictConfig, *, starting: bool = False) -> HydraJob:
    """The job that `config` belongs to. Outside `hydra.main`, each start is a job of its own."""
    job = notes(config).get("job")
    if not isinstance(job, HydraJob):
        if _running is not None:
            return _running
        job = notes(config)["job"] = _find(config, job)
    if starting and job.started and job.output_dir() is None:
        job = notes(config)["job"] = HydraJob(job.config)
    return job


def _find(config: DictConfig, pickled: Any) -> HydraJob:
    root: Any = config._get_root()
    # A job that we did not see start, as in an app that imports us inside its function.
    whole = _running_config() if HydraConfig.initialized() else root
    if not _has_hydra(root) and _has_hydra(whole) and peek(whole, "hydra.runtime.output_dir"):
        return job_of(whole)
    job = HydraJob(root)
    # A config that `multiprocessing` handed over is still the job's; one from a checkpoint is not.
    parent = multiprocessing.parent_process()
    if isinstance(pickled, dict) and parent is not None and pickled.get("pid") == parent.pid:
        job.adopt(pickled)
    return job


@contextlib.contextmanager
def running(config: DictConfig) -> Iterator[None]:
    """While Hydra runs a job with `config`, any config in this process belongs to that job."""
    global _running
    outer, _running = _running, None
    try:
        _running = notes(config)["job"] = job_of(_running_config())
        yield
    finally:
        _running = outer


class HydraJob:
    """`config` is the job's whole config; under `hydra.main` it has the `hydra` node."""

    def __init__(self, config: DictConfig, name: str | None = None) -> None:
        self.config = config
        self.started = 0
        self._name = name
        self._naming = False
        self._next: Job | None = None
        self._output_dir: str | None = None
        self._digests: tuple[str, str] | None = None
        self._cwd = str(peek(config, "hydra.runtime.cwd") or Path.cwd())
        self._overrides = overrides_of(config) if _has_hydra(config) else []
        self._sweep = None
        if _is_planned(config):
            number, sweep = config.hydra.job.num, sweep_notes(config)
            values = values_of(self._overrides, sweep["keys"])
            self._sweep = SweepJob(sweep["id"], number, values)
            self._name = sweep["names"].get(number) or sweep_name(values)

    def __deepcopy__(self, memo: object) -> HydraJob:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        """Plain data, as users' checkpoints hold pickled configs."""
        if self.output_dir() is None:
            return dict, ()
        with contextlib.suppress(ConfigError):  # a wrong template, which `bt.start` reports
            self.name()
        self._identify()
        facts = {key: getattr(self, key) for key in _PORTABLE}
        return dict, ({**facts, "sweep": self._sweep and tuple(self._sweep), "pid": os.getpid()},)

    def adopt(self, facts: dict[str, Any]) -> None:
        vars(self).update({key: facts[key] for key in _PORTABLE})
        self._sweep = facts["sweep"] and SweepJob(*facts["sweep"])

    @property
    def is_planned(self) -> bool:
        return self._sweep is not None

    def output_dir(self) -> Path | None:
        self._output_dir = self._output_dir or peek(self.config, "hydra.runtime.output_dir")
        return None if self._output_dir is None else Path(self._output_dir)

    def name(self) -> str:
        if self._name is None:
            if self._naming:
                raise ConfigError("the run's name cannot depend on a value that holds that name")
            self._naming = True
            try:
                resume = str(peek(self.config, "telemetry.resume") or "auto").lower()
                folder = self._folder()
                auto = fresh_part(self._job(folder).default_name(folder, resume))
                self._name = template.fill(self.config, auto)
            finally:
                self._naming = False
        return self._name

    def take(self, folder: Path | None) -> Job:
        """The identity of the job's next run, which is to be stored in `folder`."""
        job = self._job(folder)
        self._next = None
        self.started += 1
        return job

    def _job(self, folder: Path | None) -> Job:
        from burn_telemetry._run.job import Job, fingerprint

        if self._next is None:
            own, shared = (fingerprint(digest, self.started) for digest in self._identify())
            self._next = Job(
                own, Path(self._cwd), sweep=self._sweep, overrides=self._overrides, meeting=shared
            )
        self._next.fixed_dir = self._sweep is not None or not self._is_clocked(folder)
        return self._next

    def _identify(self) -> tuple[str, str]:
        """What restarts of the job have in common, and what its ranks have."""
        from burn_telemetry._run.job import fingerprint

        if self._digests is None:
            config, sweep = self.config, self._sweep
            shared = fingerprint(_settings(config), sweep and sweep.job)
            # Lightning gives the ranks that it starts another job name and run folder.
            node = config.hydra if _has_hydra(config) else None
            where = node and [unresolved(node.job)["name"], unresolved(node.run)]
            # A folder named after the clock may be shared with a sweep of the same second.
            clocked = sweep and self._is_clocked(peek(config, "hydra.sweep.dir")) and sweep.id
            self._digests = fingerprint(shared, where, clocked), shared
        return self._digests

    def _folder(self) -> Path | None:
        """Where the run will be, unless that depends on the name being decided."""
        for key in ("telemetry.dir", "hydra.runtime.output_dir", "hydra.run.dir"):
            if (folder := peek(self.config, key)) is not None:
                return Path(os.path.expanduser(str(folder))).absolute()
        return None

    def _is_clocked(self, folder: Path | str | None) -> bool:
        """Whether `folder` is new each time: it holds the text of a `${now:...}`, or is unknown."""
        text = str(folder).removeprefix(self._cwd)
        moments = OmegaConf.get_cache(self.config)["now"].values()
        return folder is None or any(str(moment) in text for moment in moments)


def _is_planned(config: DictConfig) -> bool:
    number, sweep = peek(config, "hydra.job.num"), notes(config).get("sweep")
    return sweep is not None and number is not None and number < sweep["planned"]


def _running_config() -> Any:
    """The whole config of the job that Hydra is running."""
    node: Any = HydraConfig.get()
    return node._get_root()


def _has_hydra(config: Any) -> bool:
    is_mapping = isinstance(config, DictConfig)
    return is_mapping and "hydra" in config and peek(config, "hydra.runtime.cwd") is not None


def _settings(config: DictConfig) -> list[Any]:
    """What makes a job the same job when it starts again: all but how it is logged."""
    data = unresolved(config)
    data.pop("logger", None)
    telemetry = data.pop("telemetry", None)
    name = telemetry.get("name") if isinstance(telemetry, dict) else None
    return [redactor_for(config).config(data), None if name == DEFAULT_NAME else name]
