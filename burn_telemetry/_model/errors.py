"""The three exception types."""

from __future__ import annotations


class TelemetryError(RuntimeError):
    """Base of every error of ours; raised as is for wrong use and unreadable runs."""


class ConfigError(TelemetryError, ValueError):
    """The logging configuration cannot work. Raised before training starts."""


class DeliveryError(TelemetryError):
    """A destination did not take what it was given.

    A destination raises it to steer retries. `retry_after` is the least wait in seconds; with
    `math.inf` delivery stops and the backlog is kept for `sync`. `permanent` says that these
    records will never be accepted, so they are passed over; `rejected` is how many of them the
    backend refused, if it took the others, and `part` names that share of them, such as "logs".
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
