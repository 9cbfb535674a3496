"""Telling the user about trouble, without ever raising."""

from __future__ import annotations

import contextlib
import logging
import re
import sys
from collections.abc import Iterable

# Not `warnings`: under `-W error` a warning would end the training.
logger = logging.getLogger("burn_telemetry")

_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_MOST_TOPICS = 1000
#: How a run's problem begins if it is about a value that the run could not take.
SKIPPED = "skipped: "


def damage_in(problems: Iterable[str]) -> list[str]:
    """The problems other than skipped values, which leave all that the run stored intact."""
    return [problem for problem in problems if not problem.startswith(SKIPPED)]


def printable(text: str) -> str:
    """`text` on one line, with control characters spelled out so a terminal cannot obey them."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


def last_words(error: str) -> str:
    """The exception's own line in a traceback, whose message may go on for several."""
    lines = [line for line in error.split("\n") if line.strip()] or [error]
    frames = [index for index, line in enumerate(lines) if line.startswith('  File "')]
    after = lines[frames[-1] :] if frames else lines
    return next((line for line in after if not line.startswith(" ")), lines[-1]).strip()


def warn(message: str) -> None:
    with contextlib.suppress(ValueError):  # `logging` lets the error of a closed stderr through
        logger.warning("burn-telemetry: %s", printable(message))


def warn_of_loss(message: str) -> None:
    """Warns that data is lost or undelivered, on stderr too if `logging` would not show it."""
    warn(message)
    if not _is_shown() and sys.stderr is not None:
        with contextlib.suppress(OSError, ValueError):  # stderr is closed: nowhere is left
            print(f"burn-telemetry: {printable(message)}", file=sys.stderr, flush=True)


def _is_shown() -> bool:
    """Whether a warning reaches any handler. Hydra's `job_logging: disabled` stops them all."""
    if not logger.isEnabledFor(logging.WARNING):
        return False
    handlers: list[logging.Handler] = []
    source: logging.Logger | None = logger
    while source is not None:
        handlers += source.handlers
        source = source.parent if source.propagate else None
    if not handlers:
        return logging.lastResort is not None
    return any(
        handler.level <= logging.WARNING and not isinstance(handler, logging.NullHandler)
        for handler in handlers
    )


class Once:
    """Warns once for each topic."""

    def __init__(self) -> None:
        self._topics: set[object] = set()

    def __contains__(self, topic: object) -> bool:
        return topic in self._topics

    def warn(self, topic: object, message: str, *, loss: bool = False) -> bool:
        """Returns whether the topic was new. With `loss`, it warns as `warn_of_loss` does."""
        if topic in self._topics or len(self._topics) >= _MOST_TOPICS:
            return False
        self._topics.add(topic)
        (warn_of_loss if loss else warn)(message)
        return True
