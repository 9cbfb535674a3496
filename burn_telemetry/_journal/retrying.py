"""File operations that outlast a passing fault, where a failure would split or lose a run.

A backend's outage lasts far longer, and is waited out by the worker's `Retries`.
"""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import ParamSpec, TypeVar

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
