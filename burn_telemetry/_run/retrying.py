"""File operations that outlast a passing fault, where a failure would split or lose a run."""

from __future__ import annotations

import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

from burn_telemetry._journal.files import create_json

_Arguments = ParamSpec("_Arguments")
_T = TypeVar("_T")


def retried(
    function: Callable[_Arguments, _T], *args: _Arguments.args, **options: _Arguments.kwargs
) -> _T:
    """Three tries, while it fails with an `OSError` or because of one."""
    for pause in (0.01, 0.05):
        try:
            return function(*args, **options)
        except Exception as error:
            if not isinstance(error, OSError) and not isinstance(error.__cause__, OSError):
                raise
        time.sleep(pause)
    return function(*args, **options)


def create_first(path: Path, data: dict[str, Any]) -> bool:
    """Creates `path` unless it exists. Of several processes, exactly one gets True."""
    token = os.urandom(8).hex()

    def create() -> bool:
        # A try that raised may have made the file all the same.
        return create_json(path, data | {"token": token}) or token.encode() in path.read_bytes()

    return retried(create)
