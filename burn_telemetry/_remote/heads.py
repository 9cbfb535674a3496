"""How a run lies in a store: data objects that never change, and heads that make files of them.

docs/cloud-format.md describes the layout. What is read here is someone else's data.
"""

from __future__ import annotations

import hashlib
import json
import re
import zlib
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from burn_telemetry._journal import unfetched
from burn_telemetry._journal.frames import MALFORMED
from burn_telemetry._journal.ledger import rank_name
from burn_telemetry._model.errors import TelemetryError
from burn_telemetry._remote.urls import Unreachable

if TYPE_CHECKING:
    from burn_telemetry._remote.store import Store

LAYOUT = 1
HEADS, CLAIMS, DATA = "mirror/heads", "mirror/claims", "mirror/data"
#: The `claim` of a head that no restart replaces: that of `sync`, an edit or an attached job.
GUEST = -1
#: The claim in the versions of an attached job's files, which win over a restart's copy of them.
ATTACHED_CLAIM = 1 << 30
#: Where ranks meet, and word is left of the runs and sweeps that have no id.
SHARED = ".burn-telemetry"
NOTES = "journal/notes/"
#: No data object is larger.
LARGEST_OBJECT = 16 << 20

_HEAD_KEY = re.compile(rf"(?:(.*)/)?{HEADS}/([\w-]+)\.(\d{{1,9}})", re.ASCII | re.DOTALL)
_OBJECT = re.compile(r"[\w-]{1,80}", re.ASCII)
_LARGEST_HEAD = 256 << 20


class Piece(NamedTuple):
    """`size` bytes from `at` on in a data object, and their CRC-32."""

    object: str
    at: int
    size: int
    crc: int


class Version(NamedTuple):
    """Who stored a file. `turn` counts the processes that have uploaded one folder in a claim."""

    claim: int
    turn: int
    rank: int

    @property
    def precedence(self) -> tuple[int, int, int]:
        return self.claim, self.turn, -self.rank


class Entry(NamedTuple):
    """One file: its `pieces`, or its bytes as Latin-1 `text`, or a `link`, or that it is `gone`."""

    version: Version
    pieces: tuple[Piece, ...] = ()
    text: str | None = None
    link: str | None = None
    gone: bool = False

    @property
    def size(self) -> int:
        return sum(piece.size for piece in self.pieces) if self.text is None else len(self.text)


Files = dict[str, Entry]


@dataclass
class Head:
    """What one process has uploaded. Only that process writes it."""

    claim: int
    rank: int
    #: As `this_process` gives it, with the time of the head as its pulse. Empty once it has left.
    process: dict[str, Any] = field(default_factory=dict)
    #: How its journal ended, if it has.
    status: str | None = None
    files: Files = field(default_factory=dict)
    #: The data object that lists the files which seldom change.
    index: str | None = None
    #: Equal for the processes in one folder. Empty for rank 0's.
    node: str = ""


def in_run(run: str, *parts: object) -> str:
    """A key in the run with the key `run`, which is empty if the store's URL is the run's."""
    return "/".join(filter(None, [run, *map(str, parts)]))


def note_name(content: bytes) -> str:
    """Nodes number their notes apart, so in a store a note is named after its content."""
    return NOTES + hashlib.sha256(content).hexdigest()[:20]


def is_safe(name: str) -> bool:
    """Whether `name` stays within the `journal/` or `artifacts/` of a run's folder."""
    top, *parts = name.split("/")
    is_plain = not any(part in ("", ".", "..") for part in parts) and not {"\\", "\0"} & {*name}
    is_local_only = top == "journal" and parts[:1] == ["remote"]
    is_local_only |= unfetched.file_of(Path(name)) != Path(name)
    return top in ("journal", "artifacts") and bool(parts) and is_plain and not is_local_only


def head_keys(keys: Iterable[str]) -> dict[str, list[str]]:
    """Of a listing: the key of each run in it, with the keys of that run's present heads."""
    latest: dict[tuple[str, str], tuple[int, str]] = {}
    for match in filter(None, map(_HEAD_KEY.fullmatch, keys)):
        writer, found = (match[1] or "", match[2]), (int(match[3]), match[0])
        latest[writer] = max(found, latest.get(writer, found))
    runs: dict[str, list[str]] = {}
    for (run, _), (_, key) in sorted(latest.items()):
        runs.setdefault(run, []).append(key)
    return runs


def read_heads(store: Store, run: str) -> dict[str, Head]:
    """By their keys. Empty only if the store has answered that it has no such run."""
    for _ in range(3):
        keys = head_keys(store.list(in_run(run, HEADS))).get(run, [])
        with ThreadPoolExecutor(8) as pool:
            found = list(pool.map(lambda key: read_head(store, run, key), keys))
        if all(found):
            return {key: head for key, head in zip(keys, found, strict=True) if head}
    raise Unreachable(f"the run in {in_run(store.url, run)} is incomplete, or keeps changing")


def read_head(store: Store, run: str, key: str) -> Head | None:
    """None if its writer has replaced it since the listing, which should then be made again."""
    data = store.read(key)
    if data is None:
        return None
    try:
        stored = _unpack(data)
        if stored["layout"] > LAYOUT:
            raise TelemetryError(f"{store.url}/{key} is from a later burn-telemetry: upgrade it")
        index, listed = stored["index"], {}
        if index is not None:
            data = store.read(in_run(run, DATA, _object(index)))
            if data is None:
                return None
            listed = files_from(_unpack(data), {})
        files = {name: entry for name, entry in listed.items() if name not in stored["dropped"]}
        files |= files_from(stored["files"], listed)
        status = stored["status"] and str(stored["status"])
        process = dict(stored["process"])
        claim, rank, node = int(stored["claim"]), int(stored["rank"]), str(stored.get("node", ""))
        return Head(claim, rank, process, status, files, index, node)
    except (*MALFORMED, zlib.error) as error:
        raise TelemetryError(f"{store.url}/{key} is damaged: {error!r}") from None


def head_bytes(head: Head, indexed: Files) -> bytes:
    """`indexed` is what `head.index` lists. The head holds only what differs from that."""
    changed = {name: entry for name, entry in head.files.items() if indexed.get(name) != entry}
    dropped = dict.fromkeys(indexed.keys() - head.files.keys())
    differences = {"files": files_as_data(changed, indexed), "dropped": dropped}
    return _pack({"layout": LAYOUT, **vars(head), **differences})


def index_bytes(files: Files) -> bytes:
    return _pack(files_as_data(files, {}))


def start_object(claim: int) -> str:
    """An index of the run as that start found it, from which all its nodes go on."""
    return f"{claim}r0-start"


def read_start(store: Store, run: str, claim: int) -> Files | None:
    data = store.read(in_run(run, DATA, start_object(claim)))
    return None if data is None else files_from(_unpack(data), {})


def current(heads: Iterable[Head]) -> list[Head]:
    """Without those that a restart has replaced: its rank 0 lists all that they had by then."""
    heads = list(heads)
    latest = max((head.claim for head in heads if not head.rank), default=0)
    return [head for head in heads if head.claim == GUEST or head.claim >= latest]


def merged(heads: Iterable[Head]) -> Files:
    """The run's files by their paths in its folder, with those that are `gone`."""
    nodes: dict[str, Files] = {}
    for head in current(heads):
        own = nodes.setdefault(head.node, {})
        for name, entry in head.files.items():
            if name not in own or entry.version.precedence > own[name].version.precedence:
                own[name] = entry
    files: Files = {}
    for name, entry in (pair for own in nodes.values() for pair in own.items()):
        other = files.setdefault(name, entry)
        if other is entry:
            continue
        # Of two nodes in one start, the lower rank has the name, and the other's file its own.
        other, files[name] = sorted((entry, other), key=_standing)
        is_rival = other.version.claim == files[name].version.claim and other.pieces
        if is_rival and name.startswith("artifacts/"):
            files[rank_name(name, other.version.rank)] = other
    return files


def _standing(entry: Entry) -> tuple[int, bool, int]:
    return entry.version.claim, not entry.gone, -entry.version.rank


def objects_of(files: Files) -> set[str]:
    return {piece.object for entry in files.values() for piece in entry.pieces}


def files_as_data(files: Files, indexed: Files) -> dict[str, Any]:
    """A file that has grown names only the pieces that `indexed` lacks."""
    data = {}
    for name, entry in files.items():
        before = indexed[name].pieces if name in indexed else ()
        kept = 0
        while kept < min(len(before), len(entry.pieces)) and before[kept] == entry.pieces[kept]:
            kept += 1
        fields = {**entry._asdict(), "pieces": entry.pieces[kept:], "kept": kept}
        data[name] = {key: value for key, value in fields.items() if value or value == ""}
    return data


def files_from(data: Mapping[str, Any], indexed: Files) -> Files:
    """Raises one of `MALFORMED`, also for a name that would lead out of the run's folder."""
    files = {}
    for name, fields in data.items():
        if not is_safe(name):
            raise ValueError(f"{name!r} is not a path within a run")
        kept = indexed[name].pieces[: fields["kept"]] if "kept" in fields else ()
        new = pieces_from(fields.get("pieces", ()))
        text, link = (str(fields[key]) if key in fields else None for key in ("text", "link"))
        (text or "").encode("latin-1")
        version = Version(*map(int, fields["version"]))
        files[name] = Entry(version, (*kept, *new), text, link, bool(fields.get("gone")))
    return files


def pieces_from(data: Iterable[Any]) -> tuple[Piece, ...]:
    """Raises one of `MALFORMED`."""
    pieces = tuple(Piece(_object(key), *map(int, rest)) for key, *rest in data)
    if any(min(p.at, p.size) < 0 or p.at + p.size > LARGEST_OBJECT for p in pieces):
        raise ValueError("a file has a piece that no object can hold")
    return pieces


def _object(name: str) -> str:
    if not _OBJECT.fullmatch(name):
        raise ValueError(f"{name!r} is not the name of a data object")
    return name


def _pack(data: Any) -> bytes:
    return zlib.compress(json.dumps(data, separators=(",", ":")).encode())


def _unpack(data: bytes) -> Any:
    return json.loads(zlib.decompressobj().decompress(data, _LARGEST_HEAD))
