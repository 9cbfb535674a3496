"""What differs between versions of the SDK."""

from __future__ import annotations

import contextlib
import functools
import inspect
import re
from collections.abc import Callable
from typing import Any

import rerun as rr
import rerun_bindings
from anyascii import anyascii

#: With these SDKs, `flush` may return before a file that was logged is in the stream.
LOADS_FILES_LATE = tuple(map(int, rr.__version__.split(".")[:2])) < (0, 31)
_LONGEST_ID = 170
_parameters = functools.cache(lambda make: inspect.signature(make).parameters)


def call(make: Callable[..., Any], *arguments: Any, **niceties: Any) -> Any:
    """Leaves out the keywords that this version does not have."""
    return make(*arguments, **{k: v for k, v in niceties.items() if k in _parameters(make)})


def application_id(name: str) -> str:
    """Newer versions warn of any other character, and put a dash for it."""
    return re.sub(r"[^A-Za-z0-9_ :\[\]-]+", "-", anyascii(name))[:_LONGEST_ID] or "burn-telemetry"


def free_threads() -> None:
    """Until this, each stream and blueprint that is no longer used keeps two threads."""
    clean_up = getattr(rerun_bindings, "flush_and_cleanup_orphaned_recordings", None)
    # It would also end the recording that the program has made with `rr.init`.
    if clean_up is not None and rr.get_global_data_recording() is None:
        with contextlib.suppress(RuntimeError):  # about a stream of the program's own
            clean_up()
