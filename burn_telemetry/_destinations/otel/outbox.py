"""The requests that are still to be sent, and what each answer means for them."""

from __future__ import annotations

import importlib
import math
import time
from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NoReturn

from burn_telemetry._destinations.base import RunInfo
from burn_telemetry._destinations.otel.answers import Answer, Verdict, without_secrets
from burn_telemetry._destinations.otel.settings import PORTS, TRANSPORTS, Route, Settings, Signal
from burn_telemetry._model.errors import DeliveryError
from burn_telemetry._model.notices import Once

# Below the 4 MiB that gRPC servers take by default.
_MOST_BYTES = 3 << 20
_HINTS = {
    Verdict.ABSENT: "check the endpoint and the protocol",
    Verdict.REFUSED: "check the endpoint's path, and that the backend takes points of this age",
    Verdict.DENIED: "check headers, or OTEL_EXPORTER_OTLP_HEADERS",
}


@dataclass
class _Pending:
    signal: Signal
    #: What is left to send: anything that can be sliced, and whose slices `encode` takes.
    items: Any
    encode: Callable[[Any], bytes]
    at_once: int


class _Connection:
    """One signal's connection, and what has been learnt about its receiver."""

    def __init__(self, signal: Signal, route: Route) -> None:
        self.signal = signal
        self.route = route
        self.most_bytes = _MOST_BYTES
        self.works = False
        self.transport = importlib.import_module(TRANSPORTS[route.protocol]).Transport(
            signal, route
        )

    def send(self, body: bytes) -> Answer:
        answer: Answer = self.transport.send(body)
        if not answer.reason and not answer.rejected:
            return answer
        reason = without_secrets(answer.reason, self.route) or "no reason given"
        return answer._replace(reason=f"{self.route}: {reason}")

    def explain(self, answer: Answer) -> str:
        """The reason for a failure, and the likely fix."""
        hint = _HINTS.get(answer.verdict)
        if hint and self.signal == "logs":
            hint += ", or set logs=false"
        if not self.works and answer.verdict is not Verdict.DENIED:
            hint = _other_protocol(self.route) or hint
        return f"{answer.reason} ({hint})" if hint else answer.reason


class Outbox:
    """Sends in order. What was accepted is gone, so a `drain` that raises can be repeated."""

    def __init__(self, settings: Settings, run: RunInfo) -> None:
        self._run = run
        self._at_once = settings.max_batch_size
        self._connections = {
            signal: _Connection(signal, route) for signal, route in settings.routes.items()
        }
        self._pending: deque[_Pending] = deque()
        self._not_before, self._trouble = 0.0, ""
        self._lost, self._why_lost = 0, ""
        self._once = Once()

    def takes(self, signal: Signal) -> bool:
        return signal in self._connections

    def put(self, signal: Signal, items: Any, encode: Callable[[Any], bytes]) -> None:
        self._pending.append(_Pending(signal, items, encode, self._at_once))

    def drain(self) -> None:
        if (wait := self._not_before - time.monotonic()) > 0:
            raise DeliveryError(self._trouble, retry_after=wait)
        while self._pending:
            pending = self._pending[0]
            if len(pending.items) and self.takes(pending.signal):
                self._send_some(pending, self._connections[pending.signal])
            else:
                self._pending.popleft()

    def refusal(self) -> DeliveryError | None:
        """What was refused for good since the last call, if anything was."""
        lost, self._lost = self._lost, 0
        message = f"{lost} data points or log records were rejected by {self._why_lost}"
        return DeliveryError(message, permanent=True, rejected=lost) if lost else None

    def release(self) -> None:
        for connection in self._connections.values():
            connection.transport.release()

    def _send_some(self, pending: _Pending, connection: _Connection) -> None:
        count = min(pending.at_once, len(pending.items))
        body = pending.encode(pending.items[:count])
        if len(body) > connection.most_bytes and count > 1:
            pending.at_once = max(1, int(count * 0.9 * connection.most_bytes / len(body)))
            return
        answer = connection.send(body)
        if answer.verdict is Verdict.TOO_LARGE and count > 1:
            connection.most_bytes = len(body) // 2
        else:
            self._settle(answer, pending, connection, count)
            pending.items = pending.items[count:]
        self._run.progress()

    def _settle(
        self, answer: Answer, pending: _Pending, connection: _Connection, count: int
    ) -> None:
        """Raises unless the `count` items that got this answer are done with."""
        verdict, key = answer.verdict, self._run.key
        if verdict is Verdict.ACCEPTED:
            connection.works = True
            if answer.rejected:
                self._lose(min(answer.rejected, count), answer)
            elif answer.reason:
                self._once.warn("advice", f"{key} has a warning from {answer.reason}")
        elif verdict is Verdict.RETRY:
            self._wait(connection.explain(answer), answer.wait)
        elif pending.signal == "logs" and not connection.works and _no_logs(answer):
            self._connections.pop("logs").transport.release()
            self._once.warn("logs", f"{key} sends metrics only: {_without_logs(answer)}.")
        elif verdict in (Verdict.REFUSED, Verdict.TOO_LARGE) and (
            # A receiver that has taken nothing is more likely wrong for us than the data for it.
            connection.works or pending.signal == "logs"
        ):
            self._lose(count, answer)
        else:
            self._wait(connection.explain(answer), math.inf)

    def _lose(self, count: int, answer: Answer) -> None:
        self._lost += count
        self._why_lost = answer.reason

    def _wait(self, trouble: str, seconds: float) -> NoReturn:
        self._not_before, self._trouble = time.monotonic() + seconds, trouble
        raise DeliveryError(trouble, retry_after=seconds)


def probe(routes: Mapping[Signal, Route]) -> list[str]:
    """Sends each signal a request with nothing in it. Returns the first problem."""
    for signal, route in routes.items():
        connection = _Connection(signal, route)
        try:
            answer = connection.send(b"")
        finally:
            connection.transport.release()
        if signal == "logs" and _no_logs(answer):
            return [_without_logs(answer)]
        if answer.verdict is not Verdict.ACCEPTED:
            return [connection.explain(answer)]
    return []


def _other_protocol(route: Route) -> str | None:
    usual = {port: protocol for protocol, port in PORTS.items()}.get(route.url.port or 0)
    if usual is None or route.protocol in (usual, "console"):
        return None
    return f"port {route.url.port} is usually for protocol={usual}"


def _no_logs(answer: Answer) -> bool:
    # VictoriaMetrics answers an unknown path with 400.
    return answer.verdict in (Verdict.ABSENT, Verdict.REFUSED)


def _without_logs(answer: Answer) -> str:
    return (
        f"the receiver takes no logs, and so no text or config ({answer.reason}); "
        "set logs=false if that is expected"
    )
