"""Where a viewer is, and whether one is there."""

from __future__ import annotations

import socket
from urllib.parse import urlsplit

from burn_telemetry._model.errors import ConfigError

_PORT = 9876
LOCAL = f"rerun+http://127.0.0.1:{_PORT}/relay"
_SCHEMES = {"http": "rerun+http", "https": "rerun+https"}


def viewer_url(given: object) -> str | None:
    """The URL for `true`, a port, a host, `host:port` or a URL; None for `false`."""
    text = str(given).strip()
    if text.lower() in ("true", "false", ""):
        return LOCAL if text.lower() == "true" else None
    if text.isdigit():
        text = f"127.0.0.1:{text}"
    try:
        url = urlsplit(text if "://" in text else f"http://{text}")
        scheme, path = _SCHEMES.get(url.scheme, url.scheme), url.path.rstrip("/") or "/relay"
        port = url.port or (_PORT if scheme == "rerun+http" else 443)
        if (
            isinstance(given, str | int)
            and scheme in ("rerun", *_SCHEMES.values())
            and path in ("/relay", "/proxy")
            and url.hostname
            and not (url.username or url.query or " " in url.netloc)
        ):
            host = f"[{url.hostname}]" if ":" in url.hostname else url.hostname
            return f"{scheme}://{host}:{port}{path}"
    except ValueError:
        pass
    raise ConfigError(f"Rerun.connect is not a viewer's address: use host:port or {LOCAL}")


def why_unreachable(url: str) -> str | None:
    """Why nothing accepts a connection at `url`; None if something does."""
    parts = urlsplit(url)
    try:
        socket.create_connection((parts.hostname, parts.port or _PORT), timeout=2).close()
    except (OSError, UnicodeError) as error:
        return str(error)
    return None
