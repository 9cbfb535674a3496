"""Comparing the settings that a `redact` rule hides, such as a patient's id, without storing them.

Such a value may be one of few, so even a slow digest of it could be found by trying them all.
These digests are keyed with a secret that stays in the user's cache, away from every run.
"""

from __future__ import annotations

import contextlib
import hmac
import json
import os
import re
import secrets
from collections.abc import Mapping, Sequence
from typing import Any

from burn_telemetry._capture.redact import Redactor
from burn_telemetry._capture.redact.keys import looks_like_a_credential
from burn_telemetry._journal.drafts import create_bytes
from burn_telemetry._model.notices import warn
from burn_telemetry._read.cache import cache_file
from burn_telemetry._run import differences
from burn_telemetry._run.setups import Setup, settings_in

_ID = re.compile(r"[A-Z]*[\d-]+|[\da-fA-F]{8}(-[\da-fA-F]{4}){3}-[\da-fA-F]{12}")


def digests(config: Mapping[str, Any], rules: Sequence[str]) -> dict[str, str]:
    """As `Setup.hidden`. Credentials are left out: by their key, or else by their form."""
    if not rules:
        return {}
    stored, values = (settings_in(Redactor(globs).config(config)) for globs in (rules, ()))
    names = [name for name in stored if name in values and repr(stored[name]) != repr(values[name])]
    names = [name for name in names if not _is_a_key(values[name])]
    if not names:
        return {}
    key, start = _key(), Setup().here(None, "")

    def digest(text: str) -> str:
        return hmac.new(key, text.encode(errors="backslashreplace"), "sha256").hexdigest()[:16]

    def of_value(name: str) -> str:
        text = json.dumps(values[name], sort_keys=True, ensure_ascii=False)
        return digest(f"{name}={differences.steady(text, start)}")

    return {name: f"{digest('')}:{of_value(name)}" for name in names}


def say_what_is_not_compared(old: Setup, new: Setup, folder: str) -> None:
    """For a start by hand that continues the run in `folder`."""
    unknown = [name for name in new.hidden if differences.is_hidden_alike(name, old, new) is None]
    if unknown:
        warn(
            f"the run in {folder} is continued, but {differences.listed(unknown)} could not be "
            "compared with it: a redact rule hides the value, and that run was started with other "
            "rules or another cache folder. If this is another training, stop it and set "
            "telemetry.resume=never. Starts that share BURN_TELEMETRY_CACHE can be compared."
        )


def _is_a_key(value: Any) -> bool:
    """Whether it has a credential's form. Numbers and UUIDs more often say whose data it is."""
    is_text = isinstance(value, str) and not _ID.fullmatch(value)
    return is_text and looks_like_a_credential(value)


def _key() -> bytes:
    """The user's key, which only they can read. Where none can be kept, one for this start."""
    fresh, place = secrets.token_bytes(32), cache_file("redact", os.path.expanduser("~"))
    if place is None:
        return fresh
    path = place.with_suffix(".key")
    with contextlib.suppress(OSError):  # the cache is read-only
        if not path.exists():
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            create_bytes(path, fresh, mode=0o600)
    try:
        kept = path.read_bytes()
    except OSError:
        return fresh
    return kept if len(kept) == len(fresh) else fresh
