"""Telling the user about trouble, without ever raising."""

from __future__ import annotations

import contextlib
import logging
import re

# Not `warnings`: under `-W error` a warning would end the training.
logger = logging.getLogger("burn_telemetry")

_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_MOST_TOPICS = 1000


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


class Once:
    """Warns once for each topic."""

    def __init__(self) -> None:
        self._topics: set[object] = set()

    def __contains__(self, topic: object) -> bool:
        return topic in self._topics

    def warn(self, topic: object, message: str) -> bool:
        """Returns whether the topic was new."""
        if topic in self._topics or len(self._topics) >= _MOST_TOPICS:
            return False
        self._topics.add(topic)
        warn(message)
        return True
