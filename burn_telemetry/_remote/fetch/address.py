"""Telling a URL from a folder, and taking it apart."""

from __future__ import annotations

import os
import posixpath
import re
from typing import NamedTuple
from urllib.parse import unquote

from burn_telemetry._model.errors import TelemetryError

_URL = re.compile(r"([a-z][a-z0-9+.-]+):(/+)(.*)", re.IGNORECASE | re.DOTALL)
_OTHER_NAMES = {"ssh": "sftp", "s3a": "s3", "gcs": "gs", "local": "file"}


class Address(NamedTuple):
    """A URL. Its path is taken as it is typed, since a job's folder may have `#` or `?` in it."""

    scheme: str
    #: A bucket, or `user@host:port`.
    server: str
    #: It starts with a slash, and has no `..`.
    path: str
    #: For the login only. It is never shown or stored.
    password: str | None = None

    @property
    def site(self) -> str:
        return f"{self.scheme}://{self.server}"

    def __str__(self) -> str:
        return self.site + self.path

    def __repr__(self) -> str:
        return f"Address({str(self)!r})"


def address_of(given: str | os.PathLike[str]) -> Address | None:
    """None for a local path. `Path` makes `s3:/b` of `s3://b`, which counts as the URL too."""
    text = os.fspath(given)
    match = _URL.fullmatch(text)
    if match is None or (match[2] == "/" and os.path.lexists(f"{match[1]}:")):
        return None
    scheme = _OTHER_NAMES.get(match[1].lower(), match[1].lower())
    if scheme == "file":
        path = match[3] if match[2] == "//" else f"/{match[3]}"
        path = os.path.expanduser(re.sub("^localhost(?=/)", "", path))
        # `Path.as_uri` writes `lr%3D1` for `lr=1`.
        path = (
            path if os.path.lexists(path) or not os.path.lexists(unquote(path)) else unquote(path)
        )
        return Address(scheme, "", os.path.abspath(path))
    if match[2] == "/" and scheme not in ("s3", "gs", "az", "abfs", "sftp"):
        raise TelemetryError(
            f"there is no folder {text}; for one on another machine, write "
            f"sftp://{match[1]}/{match[3]}"
        )
    server, _, path = match[3].partition("/")
    login, at, host = server.rpartition("@")
    user, _, password = login.partition(":")
    if not host:
        raise TelemetryError(f"the URL {scheme}://... names no bucket or host")
    if scheme in ("http", "https"):
        raise TelemetryError(f"a web address cannot be listed: write s3://bucket/path for {host}")
    if password and scheme != "sftp":
        raise TelemetryError(
            f"leave the password out of the {scheme}:// URL: the login comes from the provider's "
            "own variables and files"
        )
    # `sftp://host:/data` is how those who are used to scp write it.
    server = user + at + host.removesuffix(":")
    path = posixpath.normpath(f"/{path.lstrip('/')}")
    return Address(scheme, server, path, unquote(password) or None)
