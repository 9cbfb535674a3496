"""Handing facts to the children that multiprocessing spawns.

The environment does not serve: a fork server keeps the one that it was started with.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

from burn_telemetry._process import patches

_KEY = "burn_telemetry"


def hand_down(make: Callable[[], dict[str, Any] | None]) -> None:
    """Has `make` called as each spawned child starts. The child finds the result in `inherited`."""
    patches.add_to_process_config(_KEY, _MadeWhenPickled(make))


def inherited() -> dict[str, Any] | None:
    multiprocessing = sys.modules.get("multiprocessing")
    facts = multiprocessing and getattr(multiprocessing.current_process(), "_config", {}).get(_KEY)
    return facts if isinstance(facts, dict) and facts else None


class _MadeWhenPickled:
    def __init__(self, make: Callable[[], dict[str, Any] | None]) -> None:
        self._make = make

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (self._make() or {},)
