"""The requests that are still to be sent. Metrics, logs and traces fail apart from each other."""

from __future__ import annotations

import math
import pkgutil
import re
import time
from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from burn_telemetry._destinations.base import RunInfo
from burn_telemetry._destinations.otel.answers import Answer, Reception, without_secrets
from burn_telemetry._destinations.otel.routes import PORTS, TRANSPORTS, Route, Settings, Signal
from burn_telemetry._model.errors import DeliveryError
from burn_telemetry._model.notices import Once

# Below the 4 MiB that gRPC servers take by default.
_MOST_BYTES = 3 << 20
_HINTS = {
    Reception.ABSENT: "check the endpoint and the protocol",
    Reception.REFUSED: "check the endpoint's path, and that the backend takes points of this age",
    Reception.DENIED: "check headers, or OTEL_EXPORTER_OTLP_HEADERS",
}
# VictoriaMetrics answers an unknown path with 400. A refusal of data says what is wrong with it.
_NO_SUCH_PATH = re.compile(r"unsupported path|HTTP 400[\w ]*$")

# Seconds for which logs or traces in passing trouble hold up the metrics, and are then not tried.
_PATIENCE, _PAUSE = 3.0, 60.0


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
    """The requests of one signal, and what each answer means for them.

    It sends in order. What was answered for good is gone, so `send_pending` can be repeated.
    """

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


class Outbox:
    """The senders of all signals, and which of them gives way when one is in trouble."""

    def __init__(self, settings: Settings, run: RunInfo) -> None:
        self._run = run
        self._at_once = settings.max_batch_size
        self._senders = {signal: Sender(signal, route) for signal, route in settings.routes.items()}
        self._once = Once()

    def takes(self, signal: Signal) -> bool:
        return signal in self._senders

    def has_pending(self, signal: Signal) -> bool:
        return self.takes(signal) and bool(self._senders[signal].pending)

    def put(
        self,
        signal: Signal,
        items: Any,
        encode: Callable[[Any], bytes],
        parts: Callable[[Any], Mapping[str, Any]],
    ) -> None:
        """The arguments are those of a `Pending`."""
        if self.takes(signal) and len(items):
            self._senders[signal].pending.append(Pending(items, encode, parts, self._at_once))

    def offer(self, body: bytes) -> None:
        """Tries once to send metrics that are of use only now."""
        sender = self._senders.get("metrics")
        if sender is not None and time.monotonic() >= sender.not_before:
            sender.send(body)

    def drain(self) -> None:
        """Raises unless everything was taken or set aside. It can then be repeated."""
        started = time.monotonic()
        for sender in self._senders.values():
            sender.send_pending(self._run.progress)
            if sender.advice:
                self._once.warn("advice", f"{self._run.key} has a warning from {sender.advice}")
            if sender.signal == "metrics" and sender.pending and _is_overloaded(sender, started):
                break  # the other signals most likely go to the same receiver
        for sender in self._stuck():
            if self._should_give_way(sender) and self._another_works(sender, started):
                self._give_way(sender)
        if stuck := [sender for sender in self._stuck() if sender.answer is not None]:
            wait = min(sender.not_before for sender in stuck) - time.monotonic()
            raise DeliveryError(stuck[0].trouble(), retry_after=max(wait, 0.0))

    def refusal(self) -> DeliveryError | None:
        """What was refused or set aside since the last call, if anything was."""
        refused = [each for sender in self._senders.values() for each in sender.refused]
        for sender in self._senders.values():
            sender.refused.clear()
        if not refused:
            return None
        count = sum(each.items for each in refused)
        reasons = "; ".join(list(dict.fromkeys(each.reason for each in refused))[:3])
        return DeliveryError(
            f"{count} data points, log records or spans were rejected by {reasons}",
            permanent=True,
            rejected=count,
            part=",".join(sorted({part for each in refused for part in each.parts})),
        )

    def release(self) -> None:
        for sender in self._senders.values():
            sender.release()

    def _stuck(self) -> list[Sender]:
        return [sender for sender in self._senders.values() if sender.pending]

    def _should_give_way(self, sender: Sender) -> bool:
        """Whether its requests should be set aside, so that the other signals can go on."""
        if sender.not_before == math.inf:
            return True
        # Metrics keep their order through any outage: stores refuse points that come late.
        return sender.signal != "metrics" and sender.not_before - sender.failing_since > _PATIENCE

    def _another_works(self, sender: Sender, since: float) -> bool:
        """Whether the receiver takes some other signal. One whose answer is old is asked again."""
        for other in self._senders.values():
            if other is not sender and other.works:
                if other.answered < since and not _is_paused(sender):
                    other.send(b"")
                if other.works:
                    return True
        return False

    def _give_way(self, sender: Sender) -> None:
        if sender.signal != "metrics" and sender.is_absent:
            self._senders.pop(sender.signal).release()
            only = "metrics only" if sender.signal == "logs" else "no traces"
            self._once.warn(sender.signal, f"{self._run.key} sends {only}: {sender.absence()}.")
            return
        sender.set_aside()
        if sender.not_before == math.inf:
            sender.not_before = 0.0  # a refusal is quick, so each batch may try
        else:
            sender.not_before = max(sender.not_before, sender.answered + _PAUSE)


def _is_overloaded(sender: Sender, since: float) -> bool:
    return sender.answered - since > _PATIENCE or time.monotonic() < sender.not_before < math.inf


def _is_paused(sender: Sender) -> bool:
    return sender.answered + _PAUSE <= sender.not_before < math.inf


def probe(routes: Mapping[Signal, Route]) -> list[str]:
    """Sends each signal a request with nothing in it. Returns the first problem."""
    for signal, route in routes.items():
        sender = Sender(signal, route)
        try:
            answer = sender.send(b"")
        finally:
            sender.release()
        if signal != "metrics" and sender.is_absent:
            return [sender.absence()]
        if answer.verdict is not Reception.ACCEPTED:
            return [sender.trouble()]
    return []
