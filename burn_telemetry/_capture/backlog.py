"""Keeping records in order while some of them wait for a device."""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

from burn_telemetry._capture.transfer import Transfer
from burn_telemetry._model.notices import Once


class Backlog(deque[tuple[Transfer | None, Callable[[], object]]]):
    """Actions, each with the transfer that it waits for. They run under `lock`."""

    def __init__(self, lock: AbstractContextManager[Any], on_loss: Callable[[str], None]) -> None:
        self._lock, self._on_loss = lock, on_loss
        self._once = Once()

    def poll(self) -> bool:
        """Runs the actions whose transfers are complete; returns whether none is left."""
        with self._lock:
            while self:
                transfer, action = self[0]
                try:
                    if transfer and not transfer.ready():
                        return False
                except RuntimeError as error:
                    self._drop(f"values on a failed device are lost: {error}")
                else:
                    self.popleft()
                    action()
                    if transfer:
                        transfer.release()
            return True

    def settle(self, timeout: float, *, give_up: bool = False) -> bool:
        """Waits for the devices. With `give_up`, what comes after a stuck copy is stored anyway."""
        deadline = time.monotonic() + timeout
        while not self.poll():
            if time.monotonic() < deadline:
                time.sleep(0.001)  # an event can be waited for only without a time limit
            elif give_up:
                self._drop("values on a device that does not answer are lost.")
            else:
                return False
        return True

    def _drop(self, message: str) -> None:
        with self._lock:
            transfer = self.popleft()[0] if self else None
            if transfer:
                transfer.release()
                self._on_loss(message)
        self._once.warn(message, message, loss=True)
