"""The requests that are still to be sent. Metrics, logs and traces fail apart from each other."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Mapping
from typing import Any

from burn_telemetry._destinations.base import RunInfo
from burn_telemetry._destinations.otel.answers import Reception
from burn_telemetry._destinations.otel.sender import Pending, Sender
from burn_telemetry._destinations.otel.settings import Route, Settings, Signal
from burn_telemetry._model.errors import DeliveryError
from burn_telemetry._model.notices import Once

# Seconds for which logs or traces in passing trouble hold up the metrics, and are then not tried.
_PATIENCE, _PAUSE = 3.0, 60.0


class Outbox:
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
        if sender.not_before == math.inf:
            return True
        # Metrics keep their order through any outage: stores refuse points that come late.
        return sender.signal != "metrics" and sender.not_before - sender.failing_since > _PATIENCE

    def _another_works(self, sender: Sender, since: float) -> bool:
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
