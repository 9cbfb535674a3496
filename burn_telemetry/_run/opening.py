"""Everything between `Run(...)` and the first record: checks, identity and provenance."""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import os
import shlex
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from burn_telemetry._capture.plain import plain
from burn_telemetry._capture.redact import Redactor
from burn_telemetry._delivery.secrets import options_redactor
from burn_telemetry._destinations.base import Destination
from burn_telemetry._health.system_metrics import SystemSampler
from burn_telemetry._journal.code import save_code
from burn_telemetry._journal.layout import RunFolder, Segment
from burn_telemetry._journal.retrying import retried
from burn_telemetry._model.errors import ConfigError, TelemetryError
from burn_telemetry._model.identity import RunIdentity, fingerprint
from burn_telemetry._model.naming import path_part, sweep_name
from burn_telemetry._model.notices import logger, printable, warn
from burn_telemetry._model.requirements import require_modules
from burn_telemetry._model.settings import Telemetry
from burn_telemetry._model.site_files import site_rules
from burn_telemetry._process import gpus, provenance, system
from burn_telemetry._process.ranks import Launch, detect
from burn_telemetry._read.state import RunState, read_state
from burn_telemetry._remote.fetch.urls import workplace_for
from burn_telemetry._run import hidden_settings, late_split, registry, setups
from burn_telemetry._run.child_process import ChildProcess
from burn_telemetry._run.earlier_work import EarlierWork
from burn_telemetry._run.job import Job
from burn_telemetry._run.journal import segments_of
from burn_telemetry._run.session import Session
from burn_telemetry._run.setups import Setup
from burn_telemetry._run.srun_tasks import sort_out

if TYPE_CHECKING:
    from burn_telemetry._remote.fetch.workplace import Workplace
    from burn_telemetry._run.remote_start import RemoteStart

#: While there is one, the last gives the destinations and settings for any run that is opened.
diversions: list[Callable[[Telemetry], tuple[Mapping[str, Destination], Telemetry]]] = []


def as_mapping(label: str, value: Any) -> dict[str, Any]:
    """A mapping, dataclass or argparse namespace as plain data."""
    data = plain(value)
    if not isinstance(data, dict):
        raise TypeError(f"{label} takes a mapping, not {type(value).__name__}")
    return data


def by_key(given: Iterable[Destination] | Mapping[str, Destination]) -> dict[str, Destination]:
    """Checks the destinations, and names those of a list after their classes."""
    if isinstance(given, Mapping):
        keyed = {str(key): destination for key, destination in given.items()}
    else:
        keyed = {}
        for destination in [given] if isinstance(given, Destination | str) else given:
            kind = key = type(destination).__name__.lower()
            number = 1
            while key in keyed:
                key = f"{kind}_{(number := number + 1)}"
            keyed[key] = destination
    for destination in keyed.values():
        if not isinstance(destination, Destination):
            raise ConfigError(
                f"{destination!r} is not a destination: pass an instance of a bt.Destination "
                "subclass, such as bt.TensorBoard()"
            )
    if len(set(map(id, keyed.values()))) < len(keyed):
        raise ConfigError("one destination object is given twice: make one for each use")
    return keyed


def open_run(
    destinations: Mapping[str, Destination], settings: Telemetry, config: Any, job: Job | None
) -> Session:
    if job is None:  # under Hydra, the settings have the site's rules already
        settings = dataclasses.replace(settings, redact=[*settings.redact, *site_rules()])
    registry.end_abandoned()
    attach_to = workplace = None
    if settings.attach is not None and not diversions:
        workplace = workplace_for(settings)
        attach_to = retried(
            read_state, workplace.path if workplace else _encodable(settings.attach)
        )
    inherited = attach_to.start.get("redact", ()) if attach_to else ()
    redactor = options_redactor(destinations, [*settings.redact, *map(str, inherited)])
    redactor.learn(list(job.secrets) if job else [])
    if diversions:
        destinations, settings = diversions[-1](settings)
        job = dataclasses.replace(job or Job("", Path()), launch=Launch(), _agreement=None)
        # A test must neither continue a real run nor upload one.
        settings = dataclasses.replace(settings, id=None, remote=None)
    given = as_mapping("config", {} if config is None else config)
    config = redactor.config(given)
    if attach_to is not None:
        return _attach(attach_to, settings, config, redactor, workplace)
    folder = None if settings.dir is None else _encodable(settings.dir)
    if job is None:
        # A config made by hand may differ from rank to rank, so ranks meet by name alone.
        root = folder or Path("runs").absolute()
        job = Job(fingerprint(settings.name, config), root, meeting=f"name {settings.name}")
        job.setup, job.cwd = Setup(kind=fingerprint(settings.name)), Path().absolute()
        job.setup.hidden = hidden_settings.digests(given, settings.redact)
        job.fixed_dir = bool(folder or settings.name)  # else it is named after the clock
        job.launch = sort_out(job.launch, fingerprint(job.fingerprint, str(root), settings.id))
    job.id = settings.id
    job.setup = dataclasses.replace(
        job.setup, config=setups.settings_in(config), written=redactor.config(job.setup.written)
    )
    name = redactor.text(settings.name or job.default_name(folder, settings.resume))
    folder = folder or _encodable(Path("runs", path_part(name)).absolute())
    first = job.siblings[0] if job.start and job.siblings else None
    if job.start and (first is None or name == first.name):
        name = f"{name},start={job.start}"
    wanted = RunIdentity(
        id="",
        name=name,
        dir=folder,
        started=0.0,
        project=settings.project,
        tags=tuple(settings.tags),
        config=config,
        overrides=tuple(job.overrides),
        choices=job.choices,
        logging=job.logging,
        sweep=job.sweep,
        objective=settings.objective,
        parent=first.id if first else None,
        child={"start": job.start} if job.start else {},
    )
    return _open(redactor.identity(wanted), job, destinations, settings, redactor)


def open_child(parent: Session | ChildProcess, keywords: Mapping[str, Any]) -> Session:
    """A run of its own in the job of `parent`, in a folder below its folder.

    Keywords that are given a second time get `repeat=1`, and so on.
    """
    info, redactor = parent.identity, parent.redactor
    if parent.settings.attach is not None:
        raise TelemetryError("an attached job only adds to its run: open another with bt.Run")
    given = redactor.config(keywords)
    earlier = parent.children[fingerprint(given)]
    parent.children[fingerprint(given)] += 1
    if earlier or not given:
        given["repeat" if given else "child"] = earlier
    label, own = sweep_name(given), fingerprint(info.id, given)
    wanted = dataclasses.replace(
        info,
        name=f"{info.name},{label}",
        dir=_encodable(parent.folder.path / label),
        sweep=info.sweep and info.sweep._replace(values={**info.sweep.values, **given}),
        parent=info.id,
        child={**info.child, **given},
    )
    # A restart finds it through its parent.
    launch = Launch() if diversions else dataclasses.replace(detect(), job=None, agent=None)
    job = Job(own, parent.folder.journal, is_child=True, launch=launch)
    if parent.settings.remote:  # on an empty machine, a restart finds it by this id
        job.id, job.cwd = own[:16], parent.folder.journal
    if parent.destinations is None:
        warn(
            f"a run leaves its destinations behind when it is pickled, so {wanted.name} has none. "
            "To deliver it, name them to `burn-telemetry sync`, as in logger=tensorboard."
        )
    destinations = {key: _fresh(d) for key, d in (parent.destinations or {}).items()}
    return _open(wanted, job, destinations, parent.settings, redactor)


def _attach(
    state: RunState,
    settings: Telemetry,
    config: Mapping[str, Any],
    redactor: Redactor,
    workplace: Workplace | None,
) -> Session:
    """A journal of its own in another job's run, whose destinations serve it."""
    path = state.info.dir
    try:
        segment = workplace.new_attached() if workplace else retried(state.folder.new_attached)
    except OSError as error:
        raise TelemetryError(f"cannot attach to the run in {path}: {error.strerror}") from None
    environment = provenance.describe(redactor)
    identity = dataclasses.replace(
        state.info, config=config, environment=environment, host=environment["host"]
    )
    if not (state.live or workplace):
        hint = f"burn-telemetry sync {shlex.quote(str(path))}"
        logger.info("%s", printable(f"burn-telemetry: to deliver what is attached, run: {hint}"))
    settings = dataclasses.replace(settings, system_metrics=None, keep_artifacts={})
    remote = workplace or _remote_start(settings, identity)
    return Session(identity, None, segment, {}, settings, redactor, registry.signals, None, remote)


def _remote_start(
    settings: Telemetry, run: RunIdentity, *, is_child: bool = False
) -> RemoteStart | None:
    if not settings.remote:
        return None
    from burn_telemetry._run.remote_start import RemoteStart  # other runs need not load it

    return RemoteStart(settings, run.sweep, run.dir.parent if is_child else None)


def _open(
    wanted: RunIdentity,
    job: Job,
    destinations: Mapping[str, Destination],
    settings: Telemetry,
    redactor: Redactor,
    parameters: Mapping[str, Any] | None = None,
) -> Session:
    """A run that is continued keeps its own name and folder, whatever is `wanted`."""
    for key, destination in destinations.items():
        require_modules(key, destination.requires, load=not destination.needs_own_process)
    sampler = SystemSampler() if settings.system_metrics else None
    remote = _remote_start(settings, wanted, is_child=job.is_child)
    try:
        attempt = job.claim(wanted.dir, wanted.name, settings.resume, parameters, remote)
    except BaseException:
        if remote is not None:
            remote.abandon()
        raise
    launch = job.launch  # a task of srun knows its rank only now
    setup = job.setup.here(launch.job, launch.restart)
    earlier = None
    if attempt.by_hand and settings.resume == "auto" and job.id is None and not launch.rank:
        with contextlib.suppress(TelemetryError):  # its parameters are then not compared
            earlier = EarlierWork(retried(read_state, Path(attempt.dir)), setup)
    if attempt.number and not launch.rank:
        logger.info("%s", printable(f"burn-telemetry: continuing {attempt.name} in {attempt.dir}"))
    folder, environment = RunFolder(Path(attempt.dir)), provenance.describe(redactor)
    if problem := system.folder_problem(folder.path):
        warn(problem)
    if not launch.rank:
        app = provenance.app_folder()
        if code := save_code(folder, settings.save_code, redactor, app, environment["git"]):
            environment["code"] = code
        if not job.is_child:
            setup.checkpoints, setup.changed = attempt.checkpoints, attempt.changed
            setup.sources = setups.sources()
            setups.store(folder, attempt.number, setup)
    identity = dataclasses.replace(
        wanted,
        id=attempt.id,
        name=attempt.name,
        dir=folder.path,
        started=attempt.started,
        fingerprint=job.fingerprint,
        # A child's is its parent's.
        changed_code=attempt.changed_code or bool(attempt.number and wanted.changed_code),
        environment=environment,
        rank=launch.rank,
        world_size=launch.world_size,
        host=environment["host"],
        device=gpus.device(launch.local_rank),
    )
    segment = _free_segment(folder, launch.rank, attempt.number)
    role = job.role if launch.may_start_ranks else None
    session = Session(
        identity, role, segment, destinations, settings, redactor, registry.signals, sampler, remote
    )
    if earlier is not None:

        def open_another(given: Mapping[str, Any]) -> Session:
            job.withdraw(attempt)
            return _open(wanted, job, destinations, settings, redactor, given)

        late_split.watch(session, earlier, open_another)
    return session


def _free_segment(folder: RunFolder, rank: int, attempt: int) -> Segment:
    """A rank that its parent starts twice, as for `fit` and then `test`, needs a second file."""
    taken = [segment.attempt for segment in segments_of(folder, rank, attempt)]
    return folder.segment(rank, max([attempt, *(number + 1 for number in taken)]))


def _fresh(destination: Destination) -> Destination:
    """Another with the same options."""
    try:
        return dataclasses.replace(destination)
    except (TypeError, ValueError):  # a subclass with an `__init__` of its own
        return copy.copy(destination)


def _encodable(path: str | Path) -> Path:
    """Under a locale that cannot spell `path`, the path that it is under UTF-8."""
    try:
        os.fsencode(path)
    except UnicodeEncodeError:
        return Path(os.fsdecode(str(path).encode(errors="surrogateescape")))
    return Path(path)
