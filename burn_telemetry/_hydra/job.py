"""One Hydra job, as runs see it: its name, its folder and its number in a sweep."""

from __future__ import annotations

import contextlib
import functools
import multiprocessing
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig, OmegaConf

from burn_telemetry._capture.redact import Redactor
from burn_telemetry._hydra import command, template
from burn_telemetry._hydra.interpolations import Interpolations, interpolations_in
from burn_telemetry._hydra.notes import composition_of, notes
from burn_telemetry._hydra.overrides import overrides_of, values_of
from burn_telemetry._hydra.reading import peek, unresolved
from burn_telemetry._hydra.saved import Pin, SavedJob
from burn_telemetry._hydra.schema import DEFAULT_NAME
from burn_telemetry._hydra.site import redact_rules, redactor_for
from burn_telemetry._model.errors import ConfigError
from burn_telemetry._model.flatten import flatten
from burn_telemetry._model.identity import fingerprint
from burn_telemetry._model.naming import fresh_part, sweep_name
from burn_telemetry._model.records import SweepJob
from burn_telemetry._model.setting_keys import spaced
from burn_telemetry._process.ranks import detect

if TYPE_CHECKING:
    from burn_telemetry._run.attempts import RunAttempt
    from burn_telemetry._run.job import Job

_PORTABLE = ("_name", "_cwd", "_output_dir", "_digests", "_overrides", "_kind", "started")
_RANK_KEY = re.compile(r"\b(?:(local|node|global|machine|world) rank|rank)$")

#: The job that Hydra is running in this process, and the config that its function was given.
_running: tuple[HydraJob, DictConfig] | None = None


def sweep_notes(config: DictConfig) -> dict[str, Any]:
    """A sweep's `id` and swept `keys`, and the count of `planned` jobs.

    `jobs` has our number and name for those of Hydra's job numbers from which they do not follow.
    """
    if "sweep" not in notes(config):
        from burn_telemetry._run.job import Job

        # Under torchrun or srun, every rank runs the sweep.
        swept = redactor_for(config).command(overrides_of(config))
        swept = [line for line in swept if not _is_own_rank(*line.partition("=")[::2])]
        settings = _common_to_ranks(settings_of(config))
        job = Job(fingerprint("sweep", settings, swept), Path(config.hydra.runtime.cwd))
        given = peek(config, "telemetry.id")
        name = job.default_name() if given is None else str(given)
        notes(config)["sweep"] = {"id": name, "keys": [], "planned": 0, "jobs": {}}
        app = config.hydra.job.name if given is None else name
        if name not in app:  # which may be `${run_name:}` itself
            notes(config)["sweep"]["id"] = f"{app}-{name}"
    sweep: dict[str, Any] = notes(config)["sweep"]
    return sweep


def job_of(config: DictConfig, *, starting: bool = False) -> HydraJob:
    """The job that `config` belongs to. Outside `hydra.main`, each start is a job of its own."""
    job = notes(config).get("job")
    if not isinstance(job, HydraJob):
        if _running is not None:
            return _running[0]
        job = notes(config)["job"] = _find(config, job)
    if starting and job.started and job.output_dir() is None:
        job = notes(config)["job"] = HydraJob(job.config)
    return job


def _find(config: DictConfig, pickled: Any) -> HydraJob:
    root: Any = config._get_root()
    # A job that we did not see start, as in an app that imports us inside its function.
    if not has_hydra(root) and (whole := whole_config()) is not None:
        return job_of(whole)
    job = HydraJob(root)
    # A pickled config is still the job's if `multiprocessing` handed it over, or Hydra 1.3 runs it
    # again. One from a checkpoint is not.
    if isinstance(pickled, dict) and pickled:
        parent = multiprocessing.parent_process()
        is_rerun = has_hydra(root) and command.arguments().experimental_rerun
        if is_rerun or (parent is not None and pickled.get("pid") == parent.pid):
            job.adopt(pickled)
    return job


@contextlib.contextmanager
def running(job: HydraJob, config: DictConfig) -> Iterator[None]:
    """While Hydra runs `job` with `config`, any config in this process belongs to that job."""
    global _running
    outer, _running = _running, (job, config)
    try:
        yield
    finally:
        _running = outer
        notes(config).pop("job", None)  # a sweep keeps `config`, and need not keep all of `job`


def whole_config() -> DictConfig | None:
    """The config of Hydra's present job with its `hydra` node, even if we did not see it start."""
    whole: Any = HydraConfig.get()._get_root() if HydraConfig.initialized() else None  # type: ignore[attr-defined]
    return whole if has_hydra(whole) and peek(whole, "hydra.runtime.output_dir") else None


def running_config() -> DictConfig | None:
    return _running[1] if _running else None


class HydraJob:
    """`config` is the job's whole config; under `hydra.main` it has the `hydra` node."""

    def __init__(self, config: DictConfig, name: str | None = None) -> None:
        self.config = config
        self.started = 0
        self.sweep: SweepJob | None = None
        #: Where the job's note goes, if it runs in the folder that its sweep gave it.
        self.sweep_dir: Path | None = None
        self._name = name
        self._naming = False
        self._next: Job | None = None
        self._runs: list[RunAttempt] = []
        self._output_dir: str | None = None
        self._settings: list[Any] | None = None
        self._digests: tuple[str, str] | None = None
        self._kind = ""
        self._interpolations: Interpolations | None = None
        self._cwd = str(peek(config, "hydra.runtime.cwd") or Path.cwd())
        self._overrides = overrides_of(config) if has_hydra(config) else []
        if is_planned(config):
            launched, sweep = config.hydra.job.num, sweep_notes(config)
            values = values_of(self._overrides, sweep["keys"])
            number, self._name = sweep["jobs"].get(launched) or (launched, sweep_name(values))
            self.sweep, self.sweep_dir = SweepJob(sweep["id"], number, values), Path(sweep["dir"])

    def __deepcopy__(self, memo: object) -> HydraJob:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        """Plain data, as users' checkpoints hold pickled configs."""
        if self.output_dir() is None:
            return dict, ()
        with contextlib.suppress(ConfigError):  # a wrong template, which `bt.start` reports
            self.name()
        self.fingerprints()
        facts = {key: getattr(self, key) for key in _PORTABLE}
        return dict, ({**facts, "sweep": self.sweep and tuple(self.sweep), "pid": os.getpid()},)

    def adopt(self, facts: dict[str, Any]) -> None:
        vars(self).update({key: facts[key] for key in _PORTABLE if key in facts})
        self.sweep = facts["sweep"] and SweepJob(*facts["sweep"])

    def saved(self, pins: list[Pin]) -> SavedJob:
        redactor, sweep = self._redactor, self.sweep
        return SavedJob(
            self.settings_digest(),
            self.fingerprints(),
            self.name() if sweep else "",
            str(self.output_dir()),
            sweep and sweep._replace(values=redactor.config(sweep.values)),
            str(self.sweep_dir) if self.sweep_dir else None,
            redactor.command(self._overrides),
            composition_of(self.config).get("choices", {}),
            notes(self.config).get("launch", {}),
            pins,
        )

    def repeat(self, saved: SavedJob) -> None:
        """Makes this the job that was `saved`, unless its settings have been changed."""
        if saved.settings == self.settings_digest():
            self._digests, self._name, self.sweep = (
                saved.fingerprints,
                saved.name or None,
                saved.sweep,
            )
            self._overrides = list(dict.fromkeys([*saved.overrides, *self._overrides]))
            notes(self.config)["launch"] = saved.launch
            if saved.sweep_dir and self._folder("hydra.run.dir") == Path(saved.dir):
                self.sweep_dir = Path(saved.sweep_dir)

    def output_dir(self) -> Path | None:
        self._output_dir = self._output_dir or peek(self.config, "hydra.runtime.output_dir")
        return None if self._output_dir is None else Path(self._output_dir)

    def run_dir(self) -> Path | None:
        """`output_dir`, but in the sweep's folder that all ranks have agreed on."""
        folder, own = self.output_dir(), notes(self.config).get("sweep", {}).get("own_dir")
        if folder and own and self.sweep_dir and folder.is_relative_to(own):
            return self.sweep_dir / folder.relative_to(own)
        return folder

    def name(self) -> str:
        if self._name is None:
            if self._naming:
                raise ConfigError("the run's name cannot depend on a value that holds that name")
            self._naming = True
            try:
                resume = str(peek(self.config, "telemetry.resume") or "auto").lower()
                folder = self._folder("telemetry.dir", "hydra.runtime.output_dir", "hydra.run.dir")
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

    def fingerprints(self) -> tuple[str, str]:
        """What restarts of the job have in common, and what its ranks have."""
        if self._digests is None:
            config, sweep = self.config, self.sweep
            own = fingerprint(self._own_settings(), sweep and sweep.job)
            shared = fingerprint(_common_to_ranks(self._own_settings()), sweep and sweep.job)
            # Lightning gives the ranks that it starts another job name and run folder.
            node = config.hydra if has_hydra(config) else None
            where = node and [unresolved(node.job)["name"], unresolved(node.run)]
            # A folder named after the clock may be shared with a sweep of the same second.
            clocked = sweep and sweep_notes(config)["clocked"] and sweep.id
            self._digests = fingerprint(own, where, clocked), shared
            place = sweep and [sweep.job, self._redactor.config(sweep.values), clocked]
            self._kind = fingerprint(self._own_settings()[1], where and where[0], place)
        return self._digests

    def settings_digest(self) -> str:
        return fingerprint(self._own_settings())

    @functools.cached_property
    def _redactor(self) -> Redactor:
        return redactor_for(self.config)

    def _own_settings(self) -> list[Any]:
        """As they were before the job's function could change or resolve its config."""
        if self._settings is None:
            self._settings = settings_of(self.config)
            self._interpolations = interpolations_in(self._settings[0], self._redactor)
        return self._settings

    def interpolations(self) -> Interpolations:
        self._own_settings()
        assert self._interpolations is not None
        return self._interpolations

    def run_id(self, given: str | None) -> str | None:
        """The id of the job's next run, if `telemetry.id` is `given`."""
        if given is None:
            return None
        sweep = self.sweep
        if sweep is not None and "telemetry.id" not in sweep.values:
            # By its values, as another launch may give the same job another number.
            repeat = notes(self.config).get("sweep", {}).get("repeats", {}).get(sweep.job, 0)
            values = self._redactor.config(sweep.values)
            given = f"{given}-{fingerprint(values, repeat)[:8]}"
        return f"{given}-start{self.started}" if self.started else given

    def is_id_free(self, given: str) -> bool:
        """Whether no run that was started from this folder has what `run_id` makes of `given`."""
        from burn_telemetry._run.continuing import has_word

        return not has_word(Path(self._cwd), self.run_id(given))

    def _job(self, folder: Path | None) -> Job:
        from burn_telemetry._run.job import Job
        from burn_telemetry._run.setups import Setup

        if self._next is None:
            own, shared = (fingerprint(digest, self.started) for digest in self.fingerprints())
            self._next = Job(own, Path(self._cwd), meeting=shared, start=self.started)
            kind = self._kind and fingerprint(self._kind, self.started)
            written = flatten(self._own_settings()[0], ".")
            self._next.setup = Setup(kind, None, written, self.interpolations().transparent)
            given = peek(self.config, "telemetry.id")
            self._next.id = self.run_id(None if given is None else str(given))
        job = self._next
        job.sweep, job.overrides, job.siblings = self.sweep, self._overrides, self._runs
        job.fixed_dir = self.sweep is not None or not is_clocked(self.config, folder)
        return job

    def _folder(self, *keys: str) -> Path | None:
        """The first of these folders that does not depend on the name being decided."""
        for key in keys:
            if (folder := peek(self.config, key)) is not None:
                return Path(os.path.abspath(os.path.expanduser(str(folder))))
        return None


def is_clocked(config: DictConfig, folder: Path | str | None) -> bool:
    """Whether `folder` is new each time: it holds the text of a `${now:...}`, or is unknown."""
    text = str(folder).removeprefix(str(peek(config, "hydra.runtime.cwd") or Path.cwd()))
    moments = OmegaConf.get_cache(config)["now"].values()
    return folder is None or any(str(moment) in text for moment in moments)


def is_planned(config: DictConfig) -> bool:
    number, sweep = peek(config, "hydra.job.num"), notes(config).get("sweep")
    return sweep is not None and "dir" in sweep and number is not None and number < sweep["planned"]


def has_hydra(config: Any) -> bool:
    is_mapping = isinstance(config, DictConfig)
    return is_mapping and "hydra" in config and peek(config, "hydra.runtime.cwd") is not None


def _common_to_ranks(settings: list[Any]) -> list[Any]:
    """`settings_of` without the keys by which a launcher tells each rank its number."""
    if not detect().group:
        return settings
    values = flatten(settings[0], ".")
    return [{k: v for k, v in values.items() if not _is_own_rank(k, v)}, *settings[1:]]


def _is_own_rank(key: str, value: Any) -> bool:
    """Tasks of srun may be separate trainings, so there a bare `rank` may be that of LoRA."""
    named = _RANK_KEY.search(spaced(key))
    if named is None or not str(value).isdecimal():
        return False
    launch = detect()
    return bool(launch.group and (named[1] or not launch.presumed))


def settings_of(config: DictConfig) -> list[Any]:
    """What makes a job the same job when it starts again: all but how it is logged."""
    data = unresolved(config)
    data.pop("logger", None)
    telemetry = data.pop("telemetry", None)
    name = telemetry.get("name") if isinstance(telemetry, dict) else None
    return [Redactor(redact_rules(config)).config(data), None if name == DEFAULT_NAME else name]
