"""The three exception types."""

from __future__ import annotations


class TelemetryError(RuntimeError):
    """Base of every error of ours; raised as is for wrong use and unreadable runs."""


class ConfigError(TelemetryError, ValueError):
    """The logging config cannot work. Raised before training starts; also a `ValueError`."""


class DeliveryError(TelemetryError):
    """A destination did not take what it was given. Your code sees it only under `strict`.

    A destination raises it to steer retries.

    Args:
        message: What went wrong.
        retry_after: The least wait in seconds. With `math.inf`, delivery stops and the backlog is
            kept for `sync`.
        permanent: These records will never be accepted, so they are passed over.
        rejected: How many of them the backend refused, if it took the others.
        part: A name for the refused share, such as "logs".
    """

    def __init__(
        self,
        message: str,
        *,
        retry_after: float | None = None,
        permanent: bool = False,
        rejected: int | None = None,
        part: str = "",
    ) -> None:
        super().__init__(message)
        self.retry_after = retry_after
        self.permanent = permanent
        self.rejected = rejected
        self.part = part
