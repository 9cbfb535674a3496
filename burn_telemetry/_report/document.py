"""The HTML file: its fixed parts, with the data and the script that draws it."""

from __future__ import annotations

import base64
import functools
import hashlib
import html
import importlib.util
import json
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from burn_telemetry._model.errors import ConfigError
from burn_telemetry._model.notices import printable
from burn_telemetry._model.requirements import require_modules
from burn_telemetry._report.curves import packed

_EXTRA = "burn-telemetry[report]"
_ASSETS = Path(__file__).with_name("assets")
_IMPORT = re.compile(r'^import \{[^}]*\} from "\./([\w.]+)";\n', re.MULTILINE)


def require_extra() -> None:
    require_modules("report", {"plotly": _EXTRA, "PIL": _EXTRA})


def document(title: str, payload: Mapping[str, Any], without_script: Iterable[str]) -> str:
    """The page. Mail previews run no script, and show the lines of `without_script`."""
    (library, library_hash), script = _charting_library(), _script()
    # Only these two scripts may run, and nothing may be fetched, whatever a run's text holds.
    policy = (
        "default-src 'none'; style-src 'unsafe-inline'; img-src data: blob:; media-src data:; "
        f"script-src {library_hash} {_hash(script.encode())}"
    )
    if payload["interval"] is not None:
        policy += "; frame-src 'self' file:"  # see follow.js
    data = json.dumps(payload, separators=(",", ":"), allow_nan=False).replace("<", "\\u003c")
    plain = html.escape("\n".join(map(printable, without_script)))
    return f"""<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="{policy}">
<link rel="icon" href="data:,">
<title>{html.escape(printable(title))}</title>
<style>{_asset("page.css")}</style>
</head>
<body aria-busy="true">
<noscript><p>The charts need JavaScript: open this file in a browser.</p>
<pre>{plain}</pre></noscript>
{_asset("body.html")}
<script type="application/json" id="data">{data}</script>
<script type="text/plain" id="charting">{library}</script>
<script type="module">{script}</script>
</body>
</html>
"""


@functools.cache
def _asset(name: str) -> str:
    return (_ASSETS / name).read_text("utf-8")


@functools.cache
def _script() -> str:
    """Our modules as one, each after those it imports. Their top-level names must be unique."""
    parts: dict[str, str] = {}

    def add(name: str) -> None:
        if name not in parts:
            for imported in _IMPORT.findall(_asset(name)):
                add(imported)
            parts[name] = re.sub("^export ", "", _IMPORT.sub("", _asset(name)), flags=re.MULTILINE)

    add("main.js")
    return "\n".join(parts.values())


@functools.cache
def _charting_library() -> tuple[str, str]:
    """plotly.js, packed, and its hash. The `plotly` package need not be imported for it."""
    spec = importlib.util.find_spec("plotly")
    for folder in (spec and spec.submodule_search_locations) or ():
        if (path := Path(folder, "package_data", "plotly.min.js")).is_file():
            code = path.read_bytes()
            return packed(code), _hash(code)
    raise ConfigError(f"this plotly comes without plotly.min.js: pip install -U '{_EXTRA}'")


def _hash(code: bytes) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(code).digest()).decode()}'"
