"""The requests of one signal, and what each answer means for them."""

from __future__ import annotations

import math
import pkgutil
import re
import time
from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from burn_telemetry._destinations.otel.answers import Answer, Reception, without_secrets
from burn_telemetry._destinations.otel.settings import PORTS, TRANSPORTS, Route, Signal

# Below the 4 MiB that gRPC servers take by default.
_MOST_BYTES = 3 << 20
_HINTS = {
    Reception.ABSENT: "check the endpoint and the protocol",
    Reception.REFUSED: "check the endpoint's path, and that the backend takes points of this age",
    Reception.DENIED: "check headers, or OTEL_EXPORTER_OTLP_HEADERS",
}
# VictoriaMetrics answers an unknown path with 400. A refusal of data says what is wrong with it.
_NO_SUCH_PATH = re.compile(r"unsupported path|HTTP 400[\w ]*$")


@dataclass
class Pending:
    #: What is left to send: anything that can be sliced, and whose slices `encode` takes.
    items: Any
    encode: Callable[[Any], bytes]
    #: Sorts a slice into parts: the names under which a refusal is recorded and asked for again.
    parts: Callable[[Any], Mapping[str, Any]]
    at_once: int


class RefusedItems(NamedTuple):
    parts: list[str]
    items: int
    reason: str


class Sender:
    """Sends in order. What was answered for good is gone, so `send_pending` can be repeated."""

    def __init__(self, signal: Signal, route: Route) -> None:
        self.signal = signal
        self.pending: deque[Pending] = deque()
        self.refused: list[RefusedItems] = []
        #: The latest answer, when it came, and the earliest time for the next request.
        self.answer: Answer | None = None
        self.answered = self.not_before = 0.0
        self.failing_since = math.inf
        self.has_accepted = False
        #: What the receiver said along with a success.
        self.advice = ""
        self._route = route
        self._most_bytes = _MOST_BYTES
        self._transport = pkgutil.resolve_name(TRANSPORTS[route.protocol])(signal, route)

    @property
    def works(self) -> bool:
        return self.answer is not None and self.failing_since == math.inf

    @property
    def is_absent(self) -> bool:
        """Whether the receiver has no service for this signal."""
        if self.answer is None or self.has_accepted:
            return False
        return self.answer.verdict is Reception.ABSENT or bool(
            _NO_SUCH_PATH.search(self.answer.reason)
        )

    def send(self, body: bytes) -> Answer:
        started = time.monotonic()
        answer: Answer = self._transport.send(body)
        if answer.reason or answer.rejected:
            reason = without_secrets(answer.reason, self._route) or "no reason given"
            answer = answer._replace(reason=f"{self._route}: {reason}")
        self.answer, self.answered = answer, time.monotonic()
        if answer.verdict is Reception.ACCEPTED:
            self.has_accepted, self.failing_since = True, math.inf
        else:
            self.failing_since = min(self.failing_since, started)
        return answer

    def send_pending(self, progress: Callable[[], None]) -> None:
        """Stops at trouble that is not the fault of the data."""
        while self.pending and time.monotonic() >= self.not_before:
            pending = self.pending[0]
            count = min(pending.at_once, len(pending.items))
            items = pending.items[:count]
            body = pending.encode(items)
            if len(body) > self._most_bytes and count > 1:
                pending.at_once = max(1, int(count * 0.9 * self._most_bytes / len(body)))
                continue
            answer = self.send(body)
            if answer.verdict is Reception.TOO_LARGE and count > 1:
                self._most_bytes = len(body) // 2
                continue
            apart: list[Pending] = []
            if answer.verdict is Reception.ACCEPTED:
                if rejected := min(answer.rejected, count):
                    self.refused.append(
                        RefusedItems([*pending.parts(items)], rejected, answer.reason)
                    )
                else:
                    self.advice = answer.reason or self.advice
            elif self._blames_data(answer):
                parts = pending.parts(items)
                if len(parts) > 1:  # a receiver that refuses histograms may still take the points
                    apart = [replace(pending, items=some) for some in parts.values()]
                else:
                    self.refused.append(RefusedItems([*parts], count, answer.reason))
                self.failing_since = math.inf
            else:
                wait = answer.wait if answer.verdict is Reception.RETRY else math.inf
                self.answer, self.not_before = answer, time.monotonic() + wait
                return
            pending.items = pending.items[count:]
            if not len(pending.items):
                self.pending.popleft()
            self.pending.extendleft(reversed(apart))
            progress()

    def set_aside(self) -> None:
        self.refused += [
            RefusedItems([*p.parts(p.items)], len(p.items), self.trouble()) for p in self.pending
        ]
        self.pending.clear()

    def trouble(self) -> str:
        """The reason for the latest failure, and the likely fix."""
        assert self.answer is not None
        verdict, reason = self.answer.verdict, self.answer.reason
        hint = _HINTS.get(verdict)
        if hint and self.signal != "metrics":
            hint += f", or set {self.signal}=false"
        if not self.has_accepted and verdict is not Reception.DENIED:
            hint = _other_protocol(self._route) or hint
        return f"{reason} ({hint})" if hint else reason

    def absence(self) -> str:
        assert self.answer is not None
        lost = "text or config" if self.signal == "logs" else "spans"
        return (
            f"the receiver takes no {self.signal}, and so no {lost} ({self.answer.reason}); "
            f"set {self.signal}=false if that is expected"
        )

    def release(self) -> None:
        self._transport.release()

    def _blames_data(self, answer: Answer) -> bool:
        if answer.verdict not in (Reception.REFUSED, Reception.TOO_LARGE, Reception.FAILED):
            return False
        # A receiver that takes not even an empty request is wrong for us, whatever the data.
        if not self.has_accepted and self.signal == "metrics":
            self.send(b"")
        return self.has_accepted


def _other_protocol(route: Route) -> str | None:
    usual = {port: protocol for protocol, port in PORTS.items()}.get(route.url.port or 0)
    if usual is None or route.protocol in (usual, "console"):
        return None
    return f"port {route.url.port} is usually for protocol={usual}"
