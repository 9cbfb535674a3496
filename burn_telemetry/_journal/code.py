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
import re
import sys
from collections.abc import Container, Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from itertools import islice
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from burn_telemetry._capture.redact import Redactor, without
from burn_telemetry._journal import fetched
from burn_telemetry._journal.files import write_bytes
from burn_telemetry._journal.layout import RunFolder
from burn_telemetry._model.notices import Once, warn
from burn_telemetry._process.git import GitError, changed_paths, git, listed, submodules

#: New text, or the start and end of a stretch of committed lines.
Piece = str | Sequence[int]

_LARGEST_FILE = 8 << 20
_MOST_READ = 64 << 20
_MOST_STORED = 4 << 20
_MOST_FILES = 2000
_MOST_IMPORTED = 50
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
_NOT_IMPORTED = "it is untracked and was not imported, and telemetry.save_code was not `all`"
#: A line, as `bytes.splitlines` cuts them.
_LINE = re.compile(r"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+")
_notices = Once()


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
    #: Whether it is a submodule, whose commit is the `digest`. Its changed files follow, whole.
    submodule: bool = False

    def content(self, committed: bytes) -> bytes:
        lines = committed.splitlines(keepends=True)
        return b"".join(
            _bytes(piece) if isinstance(piece, str) else b"".join(lines[piece[0] : piece[1]])
            for piece in self.pieces
        )


def save_code(
    folder: RunFolder, mode: str, redactor: Redactor, app_folder: str, state: Mapping[str, Any]
) -> dict[str, Any]:
    """Returns the run's `environment["code"]`. `state` is its `environment["git"]`.

    A process looks at the files once, as its later jobs run the code that it has loaded.
    """
    if why := state.get("error"):
        _notices.warn(app_folder, f"no commit or code is stored, as git gave no answer: {why}")
    if mode == "none" or not state.get("commit"):
        return {}
    facts = _snapshot(app_folder, state["commit"], state.get("dirty") is not False, mode == "all")
    files, facts = facts["files"], {key: value for key, value in facts.items() if key != "files"}
    with contextlib.suppress(OSError):  # the working folder was deleted
        facts["cwd"] = os.getcwd()
    if why := facts.get("error"):
        _notices.warn(app_folder, f"the commit is stored, but not the uncommitted code: {why}")
    if files:
        data = _as_json([_without_secrets(each, redactor) for each in files])
        facts["file"] = f"code-{hashlib.sha256(data).hexdigest()[:16]}.json.gz"
        _store(folder.journal / facts["file"], data)
    return facts


class LateImports:
    """Stores the untracked modules that the app imports after its run has opened.

    `hydra.utils.instantiate` does that, for a model's class.
    """

    def __init__(self, folder: RunFolder, facts: Mapping[str, Any], redactor: Redactor) -> None:
        self._folder, self._facts, self._redactor = folder, facts, redactor
        self._waiting: set[str] | None = None
        self._modules_seen = 0

    def save(self) -> None:
        """Cheap while no module has been imported since the last call."""
        if self._waiting == set() or self._modules_seen == len(sys.modules):
            return
        with contextlib.suppress(OSError):  # the next call tries again
            seen = len(sys.modules)
            self._save_new()
            self._modules_seen = seen

    def _save_new(self) -> None:
        try:
            files = read_code(self._folder, self._facts)
        except ValueError:  # the user has been told that it could not be stored
            files = []
        self._waiting = {
            f.path for f in files if f.left_out == _NOT_IMPORTED and f.path.endswith(".py")
        }
        root = Path(self._facts.get("root", ""))
        if not self._waiting or not (new := self._waiting & _loaded_files(root)):
            return
        read = _read_files(root, dict.fromkeys(sorted(new), False), {}, new)
        late = [_without_secrets(found, self._redactor) for found in read]
        path = _late_file(self._folder, self._facts)
        _store(path, _as_json([*(_files_in(path) if path.exists() else ()), *late]))


def read_code(folder: RunFolder, facts: Mapping[str, Any]) -> list[SavedFile]:
    """Raises `ValueError`, which says why, if they are not all there."""
    if "error" in facts:
        raise ValueError(f"they could not be listed: {facts['error']}")
    if "file" not in facts:
        return []
    files = _files_in(folder.journal / PurePosixPath(str(facts["file"])).name)
    if (late := _late_file(folder, facts)).exists():
        files += _files_in(late)
    return list({file.path: file for file in files}.values())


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


class _Found(NamedTuple):
    """A file with its secrets still in it, and its whole text, in which they are looked for."""

    file: SavedFile
    text: str = ""


@functools.lru_cache(8)
def _snapshot(app_folder: str, commit: str, dirty: bool, whole: bool) -> dict[str, Any]:
    facts: dict[str, Any] = {"files": []}
    try:
        root = Path(os.fsdecode(git(app_folder, "rev-parse", "--show-toplevel")[:-1]))
        facts["root"] = str(root)
        loaded = _loaded_files(root)
        paths, modules = _differences(root, "", dirty, loaded, facts)
        ordered = sorted(paths, key=lambda path: (not paths[path], path not in loaded))
        if len(paths) > _MOST_FILES:
            facts["incomplete"] = f"only {_MOST_FILES:,} of {len(paths):,} files are listed"
        paths = {path: paths[path] for path in ordered[:_MOST_FILES]}
        small = [path for path in paths if paths[path] and _size(root / path) <= _LARGEST_FILE]
        committed = committed_files(root, commit, small)
    except GitError as error:
        return facts | {"error": str(error)}
    found = [
        *map(_Found, modules),
        *_read_files(root, paths, committed, paths if whole else loaded),
    ]
    files = [each.file for each in found]
    if changed := sorted(repr((f.path, f.digest, f.link)) for f in files if f.tracked):
        facts["changes"] = _short_digest(repr(changed))
    # Apart from `changes`, as which of them are imported so far differs from job to job. The
    # names are digests too, since backends get the environment.
    if imported := [f for f in files if not f.tracked and f.path in loaded][:_MOST_IMPORTED]:
        facts["imported"] = [f"{_short_digest(f.path)}:{str(f.digest)[:16]}" for f in imported]
    return facts | {"files": found}


def _differences(
    root: Path, below: str, dirty: bool, loaded: set[str], facts: dict[str, Any]
) -> tuple[dict[str, bool], list[SavedFile]]:
    """Each file that is not as committed, with whether it is tracked, and each such submodule.

    `below` is empty, or a submodule's path and a slash.
    """
    paths = {below + path: True for path in (changed_paths(root / below) if dirty else ())}
    try:
        paths = {below + path: False for path in _untracked_sources(root / below)} | paths
    except GitError as error:
        facts["incomplete"] = f"untracked files could not be listed: {error}"
    modules = []
    for path in (below + path for path in submodules(root / below) if _is_plain(path)):
        is_used = path in paths or any(file.startswith(f"{path}/") for file in loaded)
        if not is_used or not (root / path / ".git").exists():
            continue
        is_changed = paths.pop(path, False)
        if is_changed:
            commit = git(root / path, "rev-parse", "HEAD").decode().strip()
            modules.append(SavedFile(path, True, commit, submodule=True))
        inner_paths, inner_modules = _differences(root, f"{path}/", is_changed, loaded, facts)
        paths |= inner_paths
        modules += inner_modules
    return paths, modules


def _untracked_sources(root: Path) -> list[str]:
    @functools.cache
    def is_output(folder: PurePosixPath) -> bool:
        marks = (os.path.exists(root / folder / mark) for mark in _OUTPUT_MARKS)
        return bool(folder.parts) and (is_output(folder.parent) or any(marks))

    words = [f"--exclude={name}" for name in (*_NOT_SOURCES, "**/journal/**/*.json")]
    words += ["--", *(f"*.{suffix}" for suffix in _SOURCES.split())]
    paths = listed(git(root, "ls-files", "-z", "--others", "--exclude-standard", *words))
    return [path for path in paths if not is_output(PurePosixPath(path).parent)]


def _loaded_files(root: Path) -> set[str]:
    # Not `getattr`, which makes a lazy module load itself.
    modules = [module for module in list(sys.modules.values()) if type(module) is type(sys)]
    files = {file for module in modules if isinstance(file := vars(module).get("__file__"), str)}
    real = functools.cache(os.path.realpath)
    paths = (os.path.join(real(folder), name) for folder, name in map(os.path.split, files))
    return {path.removeprefix(f"{root}/") for path in paths if path.startswith(f"{root}/")}


def _read_files(
    root: Path, paths: Mapping[str, bool], committed: Mapping[str, bytes], wanted: Container[str]
) -> Iterator[_Found]:
    """`paths` says of each whether it is tracked. Of the others, the `wanted` keep their text."""
    contents, room = {}, _MOST_READ
    for path, tracked in paths.items():
        file, source = SavedFile(path, tracked), root / path
        try:
            if source.is_symlink():
                yield _Found(file._replace(digest="link", link=os.readlink(source)))
            elif not source.exists():
                yield _Found(file)
            elif not source.is_file():
                yield _Found(file._replace(digest="folder", left_out="it is no plain file"))
            elif (size := source.stat().st_size) > min(room, _LARGEST_FILE):
                yield _Found(file._replace(digest=f"{size} bytes", left_out="it is too large"))
            else:
                contents[file._replace(executable=os.access(source, os.X_OK))] = source.read_bytes()
                room -= size
        except OSError as error:
            why = f"it cannot be read: {error.strerror}"
            yield _Found(file._replace(digest="unread", left_out=why))
    room = _MOST_STORED
    for file, content in sorted(contents.items(), key=lambda pair: len(pair[1])):
        file = file._replace(digest=hashlib.sha256(content).hexdigest())
        name = PurePosixPath(file.path).name.lower()
        if any(fnmatchcase(name, glob) for glob in _SECRET_FILES):
            yield _Found(file._replace(left_out="its name says that it holds secrets"))
        elif not (file.tracked or file.path in wanted):
            yield _Found(file._replace(left_out=_NOT_IMPORTED))
        else:
            pieces = _pieces(content, committed.get(file.path, b""))
            size = sum(len(piece) if isinstance(piece, str) else 16 for piece in pieces)
            if size > room:
                yield _Found(file._replace(left_out="it is too large"))
            else:
                room -= size
                yield _Found(file._replace(pieces=pieces), content.decode(errors="surrogateescape"))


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


def _without_secrets(found: _Found, redactor: Redactor) -> SavedFile:
    """The whole file is searched, as a committed line may say what a new one below it holds."""
    file = found.file
    if not any(isinstance(piece, str) for piece in file.pieces):
        return file
    spans = redactor.secrets_in_file(file.path, found.text)
    lengths = (len(line) for line in _LINE.findall(found.text))
    pieces, at = list[Piece](), 0
    for piece in file.pieces:
        if isinstance(piece, str):
            end = at + sum(islice(lengths, len(_LINE.findall(piece))))
            own = [(max(a, at) - at, min(b, end) - at) for a, b in spans if a < end and b > at]
            pieces.append(without(piece, own))
        else:
            end = at + sum(islice(lengths, piece[1] - piece[0]))
            pieces.append(piece)
        at = end
    return file._replace(pieces=pieces, redacted=pieces != list(file.pieces))


def _as_json(files: Sequence[SavedFile]) -> bytes:
    return json.dumps([file._asdict() for file in files]).encode()


def _store(path: Path, data: bytes) -> None:
    try:
        write_bytes(path, gzip.compress(data, 3, mtime=0))
    except OSError as error:
        warn(f"the uncommitted code cannot be stored: {error}")


def _files_in(path: Path) -> list[SavedFile]:
    try:
        with fetched.open_file(path) as stored, gzip.open(stored) as file:
            data = file.read(_MOST_READ)
        return [SavedFile(**each) for each in json.loads(data)]
    except fetched.FetchError:
        raise
    except Exception as error:  # gzip, zlib and json each have their own
        raise ValueError(f"journal/{path.name} is missing or damaged") from error


def _late_file(folder: RunFolder, facts: Mapping[str, Any]) -> Path:
    return folder.journal / f"late-{PurePosixPath(str(facts['file'])).name}"


def _size(path: Path) -> int:
    try:
        return path.stat().st_size
    except OSError:  # it was deleted
        return 0


def _is_plain(path: str) -> bool:
    """Whether git takes it for a path in a commit, on one line."""
    return not {"", ".", ".."} & set(path.split("/")) and not {"\n", "\0"} & set(path)


def _short_digest(text: str) -> str:
    return hashlib.sha256(_bytes(text)).hexdigest()[:16]


def _bytes(text: str) -> bytes:
    return text.encode(errors="surrogateescape")
