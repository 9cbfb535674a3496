"""A run's code as it was, in a new folder, and the command that ran it."""

from __future__ import annotations

import os
import re
import shlex
import shutil
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain, islice
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from burn_telemetry._capture.redact import REDACTED, Redactor
from burn_telemetry._compare.diff import packages_of
from burn_telemetry._compare.entry import code_facts
from burn_telemetry._compare.keys import override_key
from burn_telemetry._journal.code import SavedFile, committed_files, read_code
from burn_telemetry._journal.files import is_folder
from burn_telemetry._model.errors import TelemetryError
from burn_telemetry._model.flatten import flatten
from burn_telemetry._model.identity import RunIdentity
from burn_telemetry._model.notices import warn
from burn_telemetry._process.git import GitError, git, submodules
from burn_telemetry._process.provenance import describe
from burn_telemetry._process.system import relative_path
from burn_telemetry._read.attempts import attempts_of
from burn_telemetry._read.experiment import experiment_of
from burn_telemetry._read.state import RunState

# With these, the new run would be stored in the old one's folder, or not run at all.
_TIED_TO_THE_FOLDER = {"telemetry.dir", "telemetry.id", "telemetry.skip_finished", "hydra.run.dir"}
# A hook in the user's git config or templates would run at the checkout.
_NO_HOOKS = ("-c", f"core.hooksPath={os.devnull}", "-c", "core.fsmonitor=false")
_COMMIT = re.compile("[0-9a-f]{40,64}")
_MOST_INPUT_FILES = 100_000


class Rebuilt(NamedTuple):
    folder: str
    commit: str
    #: The files that were changed, added or deleted on top of the commit.
    restored: list[str]
    #: What could not be restored, each with its reason.
    not_restored: list[str]
    #: By name, the run's version and the one here. None is a package that is not installed.
    packages: dict[str, dict[str, str | None]]
    cwd: str
    arguments: list[str]
    #: The inputs outside git, to which the new folder has links.
    linked: list[str]

    @property
    def command(self) -> str:
        return f"cd {shlex.quote(self.cwd)} && {shlex.join(self.arguments)}"


def rebuild(state: RunState, folder: Path, repository: Path | None = None) -> Rebuilt:
    """Raises `TelemetryError`, and leaves nothing, if not even the commit can be had."""
    info, folder = state.info, Path(os.path.abspath(folder))
    facts = code_facts(info.environment)
    commit = str(facts.get("commit") or "")
    if not _COMMIT.fullmatch(commit):
        raise TelemetryError(
            f"the code of {info.name} had no git commit, so none of it is stored; "
            f"its command was: {shlex.join(_arguments(state))}"
        )
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise TelemetryError(f"{folder} is not empty: give -o a new folder")
    places = [repository] if repository else [facts.get("root"), Path.cwd(), info.dir]
    source = _repository_with(commit, [place for place in places if place])
    files, not_restored = _saved_files(state, facts)
    existed = folder.exists()
    try:
        _check_out(source, commit, folder)
        committed = committed_files(folder, commit, [f.path for f in files if f.pieces])
    except GitError as error:
        shutil.rmtree(folder, ignore_errors=True)
        if existed:
            folder.mkdir(exist_ok=True)
        raise TelemetryError(f"cannot check out {commit[:10]} in {folder}: {error}") from None
    commits = {file.path: str(file.digest) for file in files if file.submodule}
    not_restored += _check_out_submodules(Path(source), folder, "", commits)
    files = [file for file in files if not file.submodule]
    restored = []
    for file in sorted(files, key=lambda file: file.digest is not None):  # deletions make room
        if why := file.left_out or _restore(file, folder, committed.get(file.path, b"")):
            not_restored.append(f"{file.path}: {why}")
        else:
            restored.append(file.path)
        if file.redacted:
            not_restored.append(f"{file.path}: a secret in it is replaced by {REDACTED}")
    root = str(facts.get("root") or source)
    cwd = str(info.logging.get("cwd") or facts.get("cwd") or root)
    arguments = [_moved(word, root, folder) for word in _arguments(state)]
    linked: list[str] = []
    if (start := Path(_moved(cwd, root, folder))).resolve().is_relative_to(folder.resolve()):
        start.mkdir(parents=True, exist_ok=True)
        arguments, linked = _with_inputs(info, arguments, Path(cwd), start, folder)
    else:  # started from outside the repository, so the script's path leads into the old one
        moved = (_moved(os.path.abspath(Path(cwd, word)), root, folder) for word in arguments)
        pairs = zip(arguments, moved, strict=True)
        arguments = [m if m.startswith(f"{folder}/") and os.path.exists(m) else w for w, m in pairs]
    not_restored += _caveats(state, arguments)
    return Rebuilt(
        str(folder),
        commit,
        sorted(restored),
        not_restored,
        _packages(info),
        str(start),
        arguments,
        linked,
    )


def _check_out(source: str | Path, commit: str, folder: Path) -> None:
    clone = ("clone", "--quiet", "--no-checkout", "--template=", "--", str(source), str(folder))
    git(source, *_NO_HOOKS, *clone, timeout=None)
    git(folder, *_NO_HOOKS, "checkout", "--quiet", "--detach", commit, timeout=None)


def _check_out_submodules(
    source: Path, folder: Path, below: str, commits: Mapping[str, str]
) -> Iterator[str]:
    """From their folders in `source`, at the `commits` that the run had. Yields what is missing."""
    for name in submodules(folder / below):
        path = below + name
        try:
            if not _is_inside(folder, path) or not (source / path / ".git").exists():
                raise GitError(f"it is not checked out in {source}")
            committed = git(folder / below, "rev-parse", f"HEAD:{name}").decode().strip()
            if not _COMMIT.fullmatch(commit := commits.get(path, committed)):
                raise GitError("its commit is damaged")
            _check_out((source / path).absolute(), commit, folder / path)
        except GitError as error:
            yield f"the submodule {path}: {error}. Run `git submodule update --init` there"
        else:
            yield from _check_out_submodules(source, folder, f"{path}/", commits)


def _with_inputs(
    info: RunIdentity, arguments: list[str], old: Path, new: Path, folder: Path
) -> tuple[list[str], list[str]]:
    """Makes the run's relative inputs work from `new`. Returns the arguments, and the links made.

    A link leaves the command as it was, and does no harm where a word only happens to name a file.
    """
    values = [value for value in flatten(info.config, ".").values() if isinstance(value, str)]
    words = [word.rpartition("=")[2] for word in arguments]
    linked = []
    for path in sorted({*words, *values}, key=len):
        if not path or os.path.isabs(path) or os.path.lexists(new / path):
            continue
        if not _is_older(old / path, info.started):
            continue
        inner = relative_path(new / path, folder)
        whole = os.path.abspath(old / path)
        if _is_inside(folder, inner):
            (folder / inner).parent.mkdir(parents=True, exist_ok=True)
            try:
                (folder / inner).symlink_to(whole)
                linked.append(inner)
                continue
            except OSError as error:  # as for most accounts on Windows
                if path not in words:
                    warn(f"copy {whole} to {folder / inner}, as no link can be made: {error}")
        elif not inner.startswith(os.pardir):
            continue
        # Where no link can be put, as for `../data`, the command names the input in full.
        pairs = zip(arguments, words, strict=True)
        arguments = [a.removesuffix(w) + whole if w == path else a for a, w in pairs]
    return arguments, linked


def _is_older(path: Path, time: float) -> bool:
    """Whether it exists and nothing in it has changed since, so that it is no output of the run."""
    try:
        inner = islice(path.rglob("*"), _MOST_INPUT_FILES)
        return all(each.lstat().st_mtime <= time for each in chain([path.resolve()], inner))
    except (OSError, ValueError, RuntimeError):  # no such path, or no path at all
        return False


def _is_inside(folder: Path, path: str) -> bool:
    """The run may be someone else's, so its paths are not trusted."""
    parts = PurePosixPath(path).parts
    is_plain = bool(parts) and not {"/", "..", ".git"} & {part.lower() for part in parts}
    return is_plain and (folder / path).parent.resolve() == folder.resolve().joinpath(*parts[:-1])


def _repository_with(commit: str, places: Sequence[str | Path]) -> str:
    for place in places:
        try:
            git(place, "cat-file", "-e", f"{commit}^{{commit}}", timeout=None)
            bare = git(place, "rev-parse", "--is-bare-repository").startswith(b"true")
            top = "--absolute-git-dir" if bare else "--show-toplevel"
            return os.fsdecode(git(place, "rev-parse", top)[:-1])
        except GitError:
            if shutil.which("git") is None:
                raise TelemetryError("reproduce needs git: install it") from None
    looked = ", ".join(dict.fromkeys(map(str, places)))
    raise TelemetryError(
        f"the commit {commit[:10]} is in no repository at {looked}: give --repo a clone that has it"
    )


def _saved_files(state: RunState, facts: Mapping[str, Any]) -> tuple[list[SavedFile], list[str]]:
    if "root" not in facts and "error" not in facts:
        why = "the run stored none (telemetry.save_code=none, or an older version)"
        return [], [] if facts.get("dirty") is False else [f"uncommitted changes: {why}"]
    try:
        incomplete = [str(facts["incomplete"])] if "incomplete" in facts else []
        return read_code(state.folder, facts), incomplete
    except ValueError as error:
        return [], [f"uncommitted changes: {error}"]


def _restore(file: SavedFile, folder: Path, committed: bytes) -> str | None:
    """Returns why it could not."""
    path = folder / file.path
    try:
        if not _is_inside(folder, file.path):
            return "its path leads out of the work tree"
        if is_folder(path):
            shutil.rmtree(path)
        path.unlink(missing_ok=True)
        if file.digest is not None:
            path.parent.mkdir(parents=True, exist_ok=True)
        if file.link is not None:
            path.symlink_to(file.link)
        elif file.digest is not None:
            path.write_bytes(file.content(committed))
            path.chmod(path.stat().st_mode | 0o111 * file.executable)
    except (OSError, ValueError) as error:
        return str(error)
    return None


def _arguments(state: RunState) -> list[str]:
    """Under Hydra, this one job's; otherwise the process's."""
    info, experiment = state.info, experiment_of(state)
    if program := info.logging.get("program"):
        words = [*program, *info.logging.get("flags", ()), *experiment.overrides]
    else:
        words = list(experiment.command)
        if info.sweep:  # the command is the whole sweep's
            options = (w for w in words if "=" not in w and w not in ("-m", "--multirun"))
            words = [*options, *experiment.overrides]
    return [str(word) for word in words if override_key(str(word)) not in _TIED_TO_THE_FOLDER]


def _moved(word: str, root: str, folder: Path) -> str:
    """A path into the old tree, as the same in the new one. Data and a venv are not there."""
    key, _, path = word.rpartition("=")
    if not Path(path).is_absolute() or not Path(path).is_relative_to(root):
        return word
    moved = folder / Path(path).relative_to(root)
    return f"{key}{'=' * bool(key)}{moved}" if moved.exists() else word


def _caveats(state: RunState, arguments: Sequence[str]) -> Iterator[str]:
    if any(REDACTED in word for word in arguments):
        yield f"secrets in the command: put yours in place of {REDACTED}"
    attempts = attempts_of(state)
    if len({(attempt.commit, tuple(attempt.overrides)) for attempt in attempts}) > 1:
        yield "earlier attempts, which had other commits or overrides: `show` lists them"


def _packages(info: RunIdentity) -> dict[str, dict[str, str | None]]:
    then, here = packages_of(info.environment), packages_of(describe(Redactor()))
    names = [name for name in {**then, **here} if then and then.get(name) != here.get(name)]
    return {name: {"run": then.get(name), "here": here.get(name)} for name in names}
