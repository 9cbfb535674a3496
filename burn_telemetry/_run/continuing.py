"""Which earlier run a start continues, if any: by its id, as a requeue, or in its folder."""

from __future__ import annotations

import contextlib
import dataclasses
import hashlib
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from burn_telemetry._journal.claims import create_first
from burn_telemetry._journal.files import read_json, write_json
from burn_telemetry._journal.frames import MALFORMED
from burn_telemetry._journal.layout import names_in, numbered
from burn_telemetry._journal.retrying import retried
from burn_telemetry._model.errors import ConfigError, TelemetryError
from burn_telemetry._model.notices import warn
from burn_telemetry._process.heartbeat import is_alive, this_process
from burn_telemetry._process.ranks import Launch
from burn_telemetry._read.state import RunState, read_state
from burn_telemetry._run import attempts, differences, setups
from burn_telemetry._run.attempts import COMPLETE, RunAttempt
from burn_telemetry._run.earlier_work import EarlierWork
from burn_telemetry._run.rendezvous import shared_folder
from burn_telemetry._run.setups import Setup

_ATTACH = "To add scores to it, use telemetry.attach or bt.attach."


class Candidate(NamedTuple):
    """A stored run, as compared with this start."""

    state: RunState
    setup: Setup
    #: The settings that differ, and the keys that only name a checkpoint.
    changes: dict[str, tuple[Any, Any]]
    checkpoints: dict[str, Any]
    #: Whether this start is the scheduler's restart of the job that wrote it last.
    requeued: bool


def run_id(given: str) -> str:
    """`telemetry.id` in a form that every backend takes."""
    safe = re.sub(r"[^A-Za-z0-9_-]+", "-", given).strip("-")
    if safe == given and len(safe) <= 48:
        return given
    digest = hashlib.sha256(given.encode(errors="replace")).hexdigest()[:12]
    return f"{safe[:35]}-{digest}".lstrip("-")


@dataclasses.dataclass
class Search:
    """The search of one start, whose new run would be in `folder`. Only one rank makes it."""

    setup: Setup
    fingerprint: str
    launch: Launch
    shared_dir: Path
    cwd: Path
    folder: Path | None
    #: False if `folder` is named after the clock, so that a run found there is another job's.
    fixed_dir: bool
    resume: str
    id: str | None
    #: How many runs the job has started before this one.
    start: int
    #: The runs that turned out to be going on, which can take a while to find out.
    live: set[str]
    #: The parameters of a start by hand, once they have shown that it took the wrong run.
    parameters: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    #: The nearest run of a requeued job that is not continued.
    _left: Candidate | None = None
    #: In each folder with word of the id, the number of the next file.
    _next_place: dict[Path, int] = dataclasses.field(default_factory=dict)

    def find(self, noted: Any = None) -> RunAttempt | None:
        """The attempt to claim. `noted` is the run of the job's earlier start with this config."""
        if self.id is not None:
            return self._by_id(self.id)
        if self.resume == "never":
            return None
        return (None if self.parameters else self._requeued(noted)) or self._in_folder()

    def create(self, folder: Path, name: str) -> RunAttempt:
        """A new run, with a notice if an earlier one might have been meant."""
        expected = self.resume == "never" or not self.fixed_dir or self.start
        advice = "" if expected or self._left else self._advice(folder)
        self._reserve_id()
        given = self.id and run_id(self.id)
        new = attempts.create(folder, name, self.fingerprint, self.start, given)
        if self._left:
            warn(
                f"this job was requeued, but its config now differs in "
                f"{differences.listed(self._left.changes)}, so it is a new run, in {new.dir}. To "
                f"continue the one in {self._left.state.info.dir}, set telemetry.resume=always."
            )
        elif new.dir != str(folder) and not self.start:
            warn(f"{folder} already holds another run, so this one is stored in {new.dir}{advice}")
        return new

    def note(self, attempt: RunAttempt) -> None:
        """Leaves word of the run for later starts, whose config and folder may be others."""
        place = {"dir": attempt.dir, "id": attempt.id, "started": attempt.started}
        try:
            paths = [folder / f"{number}.json" for folder, number in self._next_place.items()]
            if self.launch.job and self.id is None:
                paths.append(self._runs_of_job() / f"{run_id(attempt.id)}.json")
            for path in paths:
                retried(write_json, path, place)
        except OSError as error:
            if self.id is not None:  # of a requeue's folder, `Agreement` has warned
                warn(f"a start in another folder may not find this run by its id: {error}")

    def second_writer(self, where: object) -> ConfigError:
        return ConfigError(
            f"the run with the id {self.id!r} is still being written, in {where}. Stop that job, "
            f"or give this one another telemetry.id. {_ATTACH}"
        )

    def places(self) -> list[dict[str, Any]]:
        """The `dir` and `id` of each run that has this start's id, or is in its folder."""
        places = []
        for folder in self._id_folders() if self.id is not None else ():
            self._next_place[folder] = max(numbered(folder, "json"), default=-1) + 1
            places += _places(folder)
        in_folder = attempts.runs_in(self.folder) if self.folder else None
        return places + [{"dir": path, "id": stored.get("id")} for path, stored in in_folder or ()]

    def _by_id(self, given: str) -> RunAttempt | None:
        places = self.places()
        found = (self._compared(place) for place in places if place.get("id") == run_id(given))
        earlier = next(filter(None, found), None)
        if earlier is None:
            return None
        where = f"the id {given!r} is that of the run in {earlier.state.info.dir}"
        if self.resume == "never":
            raise ConfigError(f"{where}, and telemetry.resume is never: choose another id")
        written = differences.as_written(earlier.changes, earlier.setup, self.setup)
        if written and self.resume != "always":
            raise ConfigError(
                f"{where}, whose config differs in {differences.listed(written)}. Choose another "
                "id, or set telemetry.resume=always to continue that run with this config."
            )
        attempt = self._continue(earlier, if_complete=True)
        if attempt is None:
            raise self.second_writer(earlier.state.info.dir)
        if earlier.changes and not written and self.setup.config is not None:
            keys = differences.listed(earlier.changes)
            warn(f"{where}, which is continued although {keys} resolved to other values then.")
        return attempt

    def _requeued(self, noted: Any) -> RunAttempt | None:
        """A job may hold several trainings, and its script may skip those that are done."""
        same_config = self._compared(noted, requeued=True) if noted else None
        found = [same_config] if same_config else []
        if self.launch.job and not (same_config and not same_config.changes):
            with contextlib.suppress(OSError):  # `Agreement` has warned of that folder
                others = map(self._compared, _places(self._runs_of_job()))
                found += [each for each in others if each and each.requeued and self._is_here(each)]
        found.sort(key=lambda each: (len(each.changes), each.state.status in COMPLETE))
        for each in found:
            if self.resume == "always" or self._fits(each):
                if attempt := self._continue(each, if_complete=True):
                    return attempt
            elif each.state.status not in COMPLETE:
                self._left = self._left or each
        return None

    def _is_here(self, found: Candidate) -> bool:
        """A folder that the user chose tells trainings apart, unless the machine explains it."""
        stored = found.state.info.dir
        if not self.fixed_dir or self.folder is None or self.folder in (stored, stored.parent):
            return True
        pair = str(stored), str(self.folder)
        return differences.are_alike(pair, found.setup, self.setup) or (
            found.state.status not in COMPLETE and differences.is_about_machine("", pair)
        )

    def _in_folder(self) -> RunAttempt | None:
        always = self.resume == "always"
        if self.folder is None or not (always or self.fixed_dir):
            return None
        for path, stored in reversed(attempts.runs_in(self.folder) or []):
            found = self._compared({"dir": path}) if stored.get("start", 0) == self.start else None
            if not (found and self._is_of_this_job(found, stored) and self._fits(found)):
                continue
            # One that was opened beside a live run, as an evaluation is, does not stand for it.
            if not (stored.get("bystander") and found.state.status in COMPLETE):
                return self._continue(found, if_complete=always or found.requeued)
        state = attempts.main_run(self.folder, self.fingerprint, self.start) if always else None
        latest = self._compared({"dir": state.info.dir}) if state else None
        return self._continue(latest, if_complete=True) if latest else None

    def _is_of_this_job(self, found: Candidate, stored: Mapping[str, Any]) -> bool:
        same_kind = self.setup.kind and self.setup.kind == found.setup.kind
        return bool(same_kind or self.fingerprint == stored.get("fingerprint"))

    def _fits(self, found: Candidate) -> bool:
        """The scheduler vouches for a requeue, so there the machine may explain a difference."""
        if not found.requeued or found.state.status in COMPLETE:
            return not found.changes
        return not self._chosen_changes(found)

    def _chosen_changes(self, found: Candidate) -> list[str]:
        """The settings that differ as written, and not because the machine does."""
        written = differences.as_written(found.changes, found.setup, self.setup)
        return [key for key in written if not differences.is_about_machine(key, found.changes[key])]

    def _compared(self, place: Mapping[str, Any], *, requeued: bool = False) -> Candidate | None:
        """None if that run is gone or cannot be read."""
        try:
            state = retried(read_state, Path(place["dir"]))
            old = retried(setups.read, state, rank=self.launch.rank)
            changes = differences.differences(old, self.setup)
            info = state.info
            checkpoints = differences.checkpoints_among(changes, old, info.dir, info.started)
            if self.parameters:
                changes |= EarlierWork(state, self.setup).other_parameters(self.parameters)
        except (TelemetryError, OSError, *MALFORMED):
            return None
        if place.get("id", info.id) != info.id:
            return None
        changes = {key: pair for key, pair in changes.items() if key not in checkpoints}
        requeued |= old.job == self.launch.job and old.restart != self.launch.restart
        return Candidate(state, old, changes, {**old.checkpoints, **checkpoints}, requeued)

    def _continue(self, found: Candidate, *, if_complete: bool) -> RunAttempt | None:
        info = found.state.info
        if info.id in self.live:
            return None
        if found.requeued:
            attempt = attempts.requeued(info.dir, info.id)
        else:
            attempt = attempts.after(found.state, if_complete=if_complete)
        if attempt is None:
            self.live.add(info.id)
            return None
        by_hand = not (found.requeued or self.launch.agent_restart)
        changed_code = False
        if by_hand and self.setup.config is not None:
            with contextlib.suppress(OSError, *MALFORMED):  # in doubt, no point is hidden
                changed_code = EarlierWork(found.state, self.setup).has_other_code()
        changed = {key: found.changes[key][0] for key in self._chosen_changes(found)}
        return dataclasses.replace(
            attempt,
            by_hand=by_hand,
            changed_code=changed_code,
            checkpoints=found.checkpoints,
            changed={**changed, **found.setup.changed},
        )

    def _advice(self, folder: Path) -> str:
        """Why the run in `folder` is not continued, and how to get what was probably meant."""
        state = attempts.main_run(folder, self.fingerprint)
        other = state and self._compared({"dir": state.info.dir})
        if not other:
            return ""
        status, keys = other.state.status, differences.listed(other.changes)
        what = "its parameters differ" if self.parameters else "its config differs"
        differs = f", and {what} in {keys}" if keys else ""
        if self.id is not None:
            return f". That one has another id than {self.id!r}."
        if other.state.live and status not in COMPLETE:
            return f". That one is still going{differs}. {_ATTACH}"
        if not (keys or status in COMPLETE):
            differs = ", and has another name, program or place in a sweep"
        return (
            f". That one is {status}{differs}. To continue it, set telemetry.resume=always. "
            f"{_ATTACH}"
        )

    def _runs_of_job(self) -> Path:
        key = f"runs {self.launch.job} {self.setup.kind or self.fingerprint}"
        # The job may work in a scratch folder that is new at each start.
        submitted = os.environ.get("SLURM_SUBMIT_DIR", "")
        root = Path(submitted) if os.access(submitted, os.W_OK) else self.shared_dir
        return shared_folder(root, key)

    def _id_folders(self) -> list[Path]:
        """Word of an id is left where the job is started, and beside the run's folder."""
        found = []
        for root in dict.fromkeys([self.cwd, self.folder.parent if self.folder else self.cwd]):
            with contextlib.suppress(OSError):  # the other place, or the run's folder, will do
                found.append(_id_folder(root, self.id))
        return found

    def _reserve_id(self) -> None:
        """Of two starts that have both found no run with the id, only one may create it."""
        for folder, number in self._next_place.items():
            with contextlib.suppress(OSError):  # `note` says so
                last = read_json(folder / f"{number - 1}.json") or {}
                if is_alive(last) or not create_first(folder / f"{number}.json", this_process()):
                    raise self.second_writer("another job that has just started")


def leave_word(root: Path, own_id: str, folder: Path) -> None:
    """Lets a start in `root` find the run in `folder` by an id that nobody chose."""
    word = _id_folder(root, own_id)
    if not _places(word):
        retried(write_json, word / "0.json", {"dir": str(folder), "id": own_id})


def has_word(root: Path, given: str | None) -> bool:
    """Whether a start in `root` would find a run by this id."""
    try:
        return any(os.path.exists(place["dir"]) for place in _places(_id_folder(root, given)))
    except OSError:  # no word can have been left there
        return False


def _id_folder(root: Path, given: str | None) -> Path:
    return shared_folder(root, f"id {given}", lasting=True)


def _places(folder: Path) -> list[dict[str, Any]]:
    """The runs of which word was left in `folder`, the earliest first."""
    found = [read_json(folder / name) or {} for name in names_in(folder) if name[0] != "."]
    return sorted((place for place in found if "dir" in place), key=lambda p: p.get("started", 0))
