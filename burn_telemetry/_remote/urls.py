"""URLs of stores, as far as they can be judged without loading a client."""

from __future__ import annotations

import os
import re
from pathlib import Path

from burn_telemetry._model.errors import ConfigError, TelemetryError
from burn_telemetry._model.requirements import require_modules

_URL = re.compile(r"([A-Za-z][A-Za-z0-9+.-]+)://(.*)", re.DOTALL)
_EXTRA = "burn-telemetry[remote]"
_CLIENTS = {
    "s3": {"s3fs": _EXTRA},
    "s3a": {"s3fs": _EXTRA},
    "sftp": {"paramiko": _EXTRA},
    "ssh": {"paramiko": _EXTRA},
    "gs": {"gcsfs": "gcsfs"},
    "gcs": {"gcsfs": "gcsfs"},
    "az": {"adlfs": "adlfs"},
    "abfs": {"adlfs": "adlfs"},
}


class Unreachable(TelemetryError):
    """The store gave no answer, which says nothing about what it holds. It may pass."""


class Refused(ConfigError):
    """The URL, the login or a permission is wrong."""


def clean_url(text: str) -> str:
    """With its scheme in lower case and no slash at its end. Raises `Refused` if it cannot work."""
    match = _URL.fullmatch(text.strip())
    if match is None or not match[2].strip("/"):
        raise Refused(
            f"{text!r} is not the URL of a store: write it as s3://bucket/runs, or as "
            "file:///mnt/runs for a folder"
        )
    scheme, rest = match[1].lower(), match[2].rstrip("/")
    login = rest.partition("/")[0].rpartition("@")[0]
    if (":" in login and scheme != "file") or (scheme != "file" and re.search(r"\?.*=", rest)):
        raise Refused(
            f"the {scheme}:// URL holds a password or options, which would be stored with the "
            "run. Leave them out: the login comes from the provider's own variables and files."
        )
    if scheme == "file" and not (rest.startswith(("/", "~")) or os.path.isabs(rest)):
        raise Refused(
            f"{text!r} is relative, and so another folder for each job that changes its own. "
            f"Write it in full: file://{Path(rest).absolute().as_posix()}"
        )
    require_modules(f"{scheme}://", {"fsspec": _EXTRA, **_CLIENTS.get(scheme, {})})
    return f"{scheme}://{rest}"
