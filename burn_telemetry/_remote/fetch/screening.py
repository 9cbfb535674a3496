"""What may enter the cache from a URL, which holds someone else's data, and in which form."""

from __future__ import annotations

import json
import os
import posixpath
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from burn_telemetry._journal.files import json_object
from burn_telemetry._process.heartbeat import ALIVE_WHEN_FETCHED, is_alive
from burn_telemetry._read.sweep_plan import NOTES_FOLDER, PLAN_FILE
from burn_telemetry._remote.fetch.contents import RemoteFile
from burn_telemetry._remote.fetch.places import Listed

FOLDER = RemoteFile(Listed(is_folder=True))
_LONGEST_NAME, _LONGEST_PATH, _DEEPEST = 255, 3000, 100
_JOB_NOTE = re.compile(rf"(.*)/{re.escape(NOTES_FOLDER)}/[^/]+/\d+\.json", re.DOTALL)
_SMALL = re.compile(r"/journal/((notes|attached|artifacts|cursors)/)?[^./][^/]*\.(jsonl?|claim)\Z")
_HEARTBEAT = re.compile(r"/journal/(attached/)?[^./][^/]*\.(alive|job)\Z")


def is_read_directly(path: str) -> bool:
    """Whether readers open it without asking for it, so that it cannot be a stand-in."""
    return bool(_SMALL.search(path)) or path.endswith(f"/{PLAN_FILE}") or has_pulse(path)


def has_pulse(path: str) -> bool:
    """Whether it tells if some process is alive."""
    return bool(_HEARTBEAT.search(path) or _JOB_NOTE.fullmatch(path))


def is_below(path: str, folder: str) -> bool:
    """Or the folder itself."""
    return f"{path}/".startswith(f"{folder.rstrip('/')}/")


def screened(
    files: Mapping[str, RemoteFile], top: str, refuse: Callable[[str], object]
) -> dict[str, RemoteFile]:
    """The files that can be put below `top`, with all their folders, each before its content.

    A link stays only if it leads to something in its own run.
    """
    found: dict[str, RemoteFile] = {}
    for path, file in files.items():
        if not (is_below(path, top) and _is_plain(path)):
            refuse(path)
            continue
        found.setdefault(path, file)
        # In a bucket, a name can be both a file's and a folder's.
        while path != top and found.get(path := posixpath.dirname(path)) is not FOLDER:
            found[path] = FOLDER
    for path, file in list(found.items()):
        if file.listed.link is not None:
            del found[path]
            parent, run = posixpath.dirname(path), run_of(path, found)
            target = posixpath.normpath(posixpath.join(parent, file.listed.link))
            if run is not None and is_below(target, run) and _is_plain(target):
                found[path] = RemoteFile(Listed(link=posixpath.relpath(target, parent)))
    return dict(sorted(found.items()))


def run_of(path: str, files: Mapping[str, Any]) -> str | None:
    """The nearest folder around `path`, or `path` itself, that has a `journal`."""
    while posixpath.join(path, "journal") not in files:
        if path == "/":
            return None
        path = posixpath.dirname(path)
    return path


def as_fetched(path: str, data: bytes) -> bytes:
    """A file that `has_pulse`, as it has to be in the cache."""
    stored = json_object(data)
    if stored is None:
        return data
    process = stored
    if match := _JOB_NOTE.fullmatch(path):
        sweep, process = match[1] or "/", stored.get("process", {})
        runs = stored.get("runs")
        stored["dir"] = _relative(sweep, stored.get("dir"))
        stored["runs"] = [_relative(sweep, run) for run in runs] if isinstance(runs, list) else None
    if isinstance(process, dict):
        # With these, a reader would take it for a copy that somebody has made of a live run.
        for key in ("inode", "path", ALIVE_WHEN_FETCHED):
            process.pop(key, None)
        if stored.get("status", "running") == "running" and is_alive(process):
            process[ALIVE_WHEN_FETCHED] = True
    return json.dumps(stored).encode()


def noted_runs(path: str, data: bytes) -> Iterator[str]:
    """The folders that a job's note names, once it is `as_fetched`."""
    match = _JOB_NOTE.fullmatch(path)
    for run in (json_object(data) or {}).get("runs") or () if match else ():
        if match and isinstance(run, str):
            yield posixpath.normpath(posixpath.join(match[1] or "/", run))


def _relative(sweep: str, path: Any) -> str | None:
    """However many `..` it has, it then ends within the place that it came from."""
    if not isinstance(path, str):
        return None
    whole = "/" + posixpath.normpath(posixpath.join(sweep, path)).lstrip("/")
    return posixpath.relpath(whole, sweep) if _is_plain(whole) else None


def _is_plain(path: str) -> bool:
    """Whether each part is an ordinary name on this machine."""
    try:
        encoded = os.fsencode(path)
    except UnicodeEncodeError:
        return False
    parts = encoded.split(b"/")[1:] if path != "/" else []
    special = rb"[\0\\:]" if os.name == "nt" else rb"\0"
    return (
        len(encoded) <= _LONGEST_PATH
        and len(parts) <= _DEEPEST
        and not re.search(special, encoded)
        and all(part not in (b"", b".", b"..") and len(part) <= _LONGEST_NAME for part in parts)
    )
