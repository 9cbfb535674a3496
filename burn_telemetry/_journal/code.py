"""What a run's code had beyond its commit, stored beside the journal.

A file is kept as its new lines, with references to the committed ones. So nothing that is in the
repository is stored again, and hiding a secret never changes a line that was committed.
"""

from __future__ import annotations

import contextlib
import functools
import gzip
import hashlib
import json
import os
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from burn_telemetry._capture.redact import Redactor
from burn_telemetry._journal.layout import RunFolder
from burn_telemetry._model.notices import warn

#: New text, or the start and end of a stretch of committed lines.
Piece = str | Sequence[int]

_LARGEST_FILE = 8 << 20
_MOST_READ = 64 << 20
_MOST_STORED = 4 << 20
_MOST_FILES = 2000
_MOST_IMPORTED = 50
_TIMEOUT = 3.0
_SOURCES = """
    py pyi pyx yaml yml toml json jsonnet gin cfg ini sh sbatch slurm
    c cc cpp cu cuh h hpp rs jinja j2 proto
"""
_SECRET_FILES = (
    *(".env", ".env.*", "*.env", ".netrc", ".pypirc", ".npmrc", "id_rsa*", "id_ed25519*"),
    *("*.pem", "*.key", "*.p12", "*.pfx", "secret.*", "secrets.*", "*credentials*", "kaggle.json"),
)
_NOT_SOURCES = (".hydra", ".burn-telemetry*", ".submitit", "multirun.yaml", "site-packages")
#: A folder with one of these holds what jobs wrote.
_OUTPUT_MARKS = ("journal/run.json", ".hydra", "multirun.yaml")
# Set inside git's hooks, where they would point every folder at the hook's repository.
_GIT_REDIRECTS = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")


class SavedFile(NamedTuple):
    """One file that differs from the commit. `digest` is None if it was deleted."""

    path: str
    tracked: bool
    digest: str | None = None
    pieces: Sequence[Piece] = ()
    executable: bool = False
    link: str | None = None
    #: Why its content is not stored.
    left_out: str | None = None
    redacted: bool = False

    def content(self, committed: bytes) -> bytes:
        lines = committed.splitlines(keepends=True)
        return b"".join(
            _bytes(piece) if isinstance(piece, str) else b"".join(lines[piece[0] : piece[1]])
            for piece in self.pieces
        )


class GitError(Exception):
    """Git is missing, refused, or took too long."""


def git(
    folder: str | Path, *words: str, given: bytes = b"", timeout: float | None = _TIMEOUT
) -> bytes:
    try:
        return subprocess.run(
            ["git", "--no-optional-locks", *words],
            cwd=folder,
            env={name: value for name, value in os.environ.items() if name not in _GIT_REDIRECTS},
            input=given,
            capture_output=True,
            timeout=timeout,
            check=True,
        ).stdout
    except subprocess.CalledProcessError as error:
        raise GitError(error.stderr.decode(errors="replace").strip()) from None
    except subprocess.TimeoutExpired:
        raise GitError(f"git took more than {timeout:g} s") from None
    except OSError as error:
        raise GitError(f"git cannot be run: {error}") from None


def save_code(
    folder: RunFolder, mode: str, redactor: Redactor, app_folder: str, state: Mapping[str, Any]
) -> dict[str, Any]:
    """Returns the run's `environment["code"]`. `state` is its `environment["git"]`.

    A process looks at the files once, as its later jobs run the code that it has loaded.
    """
    if mode == "none" or not state.get("commit"):
        return {}
    facts = _snapshot(app_folder, state["commit"], state.get("dirty") is not False, mode == "all")
    files, facts = facts["files"], {key: value for key, value in facts.items() if key != "files"}
    with contextlib.suppress(OSError):  # the working folder was deleted
        facts["cwd"] = os.getcwd()
    if files:
        data = json.dumps([_without_secrets(file, redactor)._asdict() for file in files]).encode()
        facts["file"] = f"code-{hashlib.sha256(data).hexdigest()[:16]}.json.gz"
        try:
            _write_once(folder.journal / facts["file"], data)
        except OSError as error:
            warn(f"the uncommitted code cannot be stored: {error}")
    return facts


def read_code(folder: RunFolder, facts: Mapping[str, Any]) -> list[SavedFile]:
    """Raises `ValueError`, which says why, if they are not all there."""
    if "error" in facts:
        raise ValueError(f"they could not be listed: {facts['error']}")
    if "file" not in facts:
        return []
    path = folder.journal / PurePosixPath(str(facts["file"])).name
    try:
        with gzip.open(path) as file:
            data = file.read(_MOST_READ)
        return [SavedFile(**each) for each in json.loads(data)]
    except Exception as error:  # gzip, zlib and json each have their own
        raise ValueError(f"journal/{path.name} is missing or damaged") from error


def committed_files(root: str | Path, commit: str, paths: Sequence[str]) -> dict[str, bytes]:
    """Those of `paths` that are files in `commit`."""
    paths = [path for path in paths if _is_plain(path)]
    asked = b"".join(os.fsencode(f"{commit}:{path}\n") for path in paths)
    answer = git(root, "cat-file", "--batch", given=asked, timeout=60) if paths else b""
    found, at = {}, 0
    for path in paths:
        end = answer.index(b"\n", at)
        *_, kind, size = answer[at:end].split()
        at = end + 1
        if size.isdigit():
            if kind == b"blob":
                found[path] = answer[at : at + int(size)]
            at += int(size) + 1
    return found


@functools.lru_cache(8)
def _snapshot(app_folder: str, commit: str, dirty: bool, whole: bool) -> dict[str, Any]:
    facts: dict[str, Any] = {"files": []}
    try:
        root = Path(os.fsdecode(git(app_folder, "rev-parse", "--show-toplevel")[:-1]))
        facts["root"] = str(root)
        diff = ("diff", "-z", "--name-only", "--no-renames", commit, "--")
        tracked = _paths(git(root, *diff)) if dirty else []
    except GitError as error:
        return facts | {"error": str(error)}
    try:
        untracked = _untracked_sources(root)
    except GitError as error:
        untracked, facts["incomplete"] = [], f"untracked files could not be listed: {error}"
    loaded = _loaded_files(root)
    untracked.sort(key=lambda path: path not in loaded)
    paths = list(dict.fromkeys([*tracked, *untracked]))
    if len(paths) > _MOST_FILES:
        facts["incomplete"] = f"only {_MOST_FILES:,} of {len(paths):,} files are listed"
    try:
        files = list(_read_files(root, commit, paths[:_MOST_FILES], set(tracked), whole))
    except GitError as error:
        return facts | {"error": str(error)}
    if changed := sorted(repr((f.path, f.digest, f.link)) for f in files if f.tracked):
        facts["changes"] = _short_digest(repr(changed))
    # Apart from `changes`, as which of them are imported so far differs from job to job. The
    # names are digests too, since backends get the environment.
    if imported := [f for f in files if not f.tracked and f.path in loaded][:_MOST_IMPORTED]:
        facts["imported"] = [f"{_short_digest(f.path)}:{str(f.digest)[:16]}" for f in imported]
    return facts | {"files": files}


def _untracked_sources(root: Path) -> list[str]:
    @functools.cache
    def is_output(folder: PurePosixPath) -> bool:
        marks = (os.path.exists(root / folder / mark) for mark in _OUTPUT_MARKS)
        return bool(folder.parts) and (is_output(folder.parent) or any(marks))

    words = [f"--exclude={name}" for name in (*_NOT_SOURCES, "**/journal/**/*.json")]
    words += ["--", *(f"*.{suffix}" for suffix in _SOURCES.split())]
    paths = _paths(git(root, "ls-files", "-z", "--others", "--exclude-standard", *words))
    return [path for path in paths if not is_output(PurePosixPath(path).parent)]


def _loaded_files(root: Path) -> set[str]:
    # Not `getattr`, which makes a lazy module load itself.
    modules = [module for module in list(sys.modules.values()) if type(module) is type(sys)]
    files = {file for module in modules if isinstance(file := vars(module).get("__file__"), str)}
    real = functools.cache(os.path.realpath)
    paths = (os.path.join(real(folder), name) for folder, name in map(os.path.split, files))
    return {path.removeprefix(f"{root}/") for path in paths if path.startswith(f"{root}/")}


def _read_files(
    root: Path, commit: str, paths: Sequence[str], tracked: set[str], whole: bool
) -> Iterator[SavedFile]:
    contents, room = {}, _MOST_READ
    for path in paths:
        file, source = SavedFile(path, path in tracked), root / path
        try:
            if source.is_symlink():
                yield file._replace(digest="link", link=os.readlink(source))
            elif not source.exists():
                yield file
            elif not source.is_file():
                yield file._replace(digest="folder", left_out="it is a submodule or no plain file")
            elif (size := source.stat().st_size) > min(room, _LARGEST_FILE):
                yield file._replace(digest=f"{size} bytes", left_out="it is too large")
            else:
                contents[file._replace(executable=os.access(source, os.X_OK))] = source.read_bytes()
                room -= size
        except OSError as error:
            yield file._replace(digest="unread", left_out=f"it cannot be read: {error.strerror}")
    committed = committed_files(root, commit, [file.path for file in contents if file.tracked])
    room = _MOST_STORED
    for file, content in sorted(contents.items(), key=lambda pair: len(pair[1])):
        file = file._replace(digest=hashlib.sha256(content).hexdigest())
        name = PurePosixPath(file.path).name.lower()
        if not (file.tracked or whole):
            yield file._replace(left_out="it is untracked, and telemetry.save_code was not `all`")
        elif any(fnmatchcase(name, glob) for glob in _SECRET_FILES):
            yield file._replace(left_out="its name says that it holds secrets")
        else:
            pieces = _pieces(content, committed.get(file.path, b""))
            size = sum(len(piece) if isinstance(piece, str) else 16 for piece in pieces)
            room -= size * (fits := size <= room)
            yield (
                file._replace(pieces=pieces) if fits else file._replace(left_out="it is too large")
            )


def _pieces(content: bytes, committed: bytes) -> list[Piece]:
    old = committed.splitlines(keepends=True)
    places = {line: number for number, line in reversed(list(enumerate(old)))}
    stretches: list[list[int] | bytearray] = []
    for line in content.splitlines(keepends=True):
        last = stretches[-1] if stretches else None
        if isinstance(last, list) and old[last[1] : last[1] + 1] == [line]:
            last[1] += 1
        elif line in places:
            stretches.append([places[line], places[line] + 1])
        elif isinstance(last, bytearray):
            last += line
        else:
            stretches.append(bytearray(line))
    return [s if isinstance(s, list) else s.decode(errors="surrogateescape") for s in stretches]


def _without_secrets(file: SavedFile, redactor: Redactor) -> SavedFile:
    pieces = [redactor.text(piece) if isinstance(piece, str) else piece for piece in file.pieces]
    return file._replace(pieces=pieces, redacted=pieces != list(file.pieces))


def _write_once(path: Path, data: bytes) -> None:
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        draft.write_bytes(gzip.compress(data, 3, mtime=0))
        os.replace(draft, path)
    finally:
        draft.unlink(missing_ok=True)


def _is_plain(path: str) -> bool:
    """Whether git takes it for a path in a commit, on one line."""
    return not {"", ".", ".."} & set(path.split("/")) and not {"\n", "\0"} & set(path)


def _short_digest(text: str) -> str:
    return hashlib.sha256(_bytes(text)).hexdigest()[:16]


def _paths(listing: bytes) -> list[str]:
    return [os.fsdecode(path) for path in listing.split(b"\0") if path]


def _bytes(text: str) -> bytes:
    return text.encode(errors="surrogateescape")
