"""How the readers get at the files of a run that is stored elsewhere.

Such a run is read from a local folder in which each large file is only a stand-in: it has the
right name and size, and no content. Whoever needs a file's bytes asks here, and the folder's
`Origin` fetches them. Any other path is passed through.
"""

from __future__ import annotations

import os
from io import BufferedReader
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

from burn_telemetry._model.errors import TelemetryError


class FetchError(TelemetryError):
    """The place that stores a run did not answer.

    It is no `OSError`, which readers report as damage to one file before they go on without it.
    """


class Origin:
    """Where the files of a registered folder really are. By default they are all local."""

    def open(self, path: Path) -> BufferedReader:
        return path.open("rb")

    def local(self, path: Path) -> Path:
        """A file or folder with the real content of `path`."""
        return path

    def add_note(self, run: Path, fields: dict[str, Any]) -> bool:
        """Stores a note with the run. False if that is left to the local folder."""
        return False

    def covers(self, run: Path, path: Path) -> bool:
        """Whether it would have this file of a destination, if the file were still there."""
        return True

    def lag(self, run: Path, rank: int) -> float:
        """For a live rank that uploads now and then, the seconds since it last did."""
        return 0.0

    def shown(self, text: str) -> str:
        """`text`, with the URL wherever it names the local folder."""
        return text


_ROOT = "burn-telemetry-view-of-"
#: By folder, with a separator at its end.
_origins: dict[str, Origin] = {}


def register(folder: Path, origin: Origin) -> None:
    """`folder` is absolute."""
    _origins[os.path.join(folder, "")] = origin


def origin_of(path: Path) -> Origin | None:
    if not _origins:
        return None
    text = os.path.join(path, "")
    return next((origin for at, origin in list(_origins.items()) if text.startswith(at)), None)


def open_file(path: Path) -> BufferedReader:
    """For reading. Of a stand-in, only the parts that are read get fetched."""
    origin = origin_of(path)
    return origin.open(path) if origin else path.open("rb")


def local(path: Path) -> Path:
    """`path` itself, or for a stand-in a whole copy of the file or folder."""
    origin = origin_of(path)
    return origin.local(path) if origin else path


def shown(text: str | Path) -> str:
    """A path or a message as users should see it: with URLs in place of the cache's folders."""
    text = str(text)
    for origin in list(_origins.values()):
        text = origin.shown(text)
    return text


def root_name(site: str) -> str:
    """For the folder that stands for a bucket or host, such as `s3://bucket`."""
    return _ROOT + quote(site, safe="")


def url_or_path(path: Path) -> str | Path:
    """For a folder that is handed to users, who must not find stand-ins in it.

    It also works in a destination's own process, where no folder is registered.
    """
    _, mark, rest = path.as_posix().partition(f"/{_ROOT}")
    site, slash, inside = rest.partition("/")
    url = unquote(site) + slash + inside if mark else shown(path)
    return path if url == str(path) else url
