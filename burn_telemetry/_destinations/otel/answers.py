"""A receiver's answer to one request, whichever transport carried it."""

from __future__ import annotations

import base64
import contextlib
import enum
from typing import NamedTuple
from urllib.parse import parse_qsl

from google.protobuf.message import DecodeError
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import (
    ExportMetricsServiceResponse,
)

from burn_telemetry import __version__
from burn_telemetry._capture.redact import REDACTED
from burn_telemetry._destinations.otel.routes import Route

USER_AGENT = f"burn-telemetry/{__version__}"
_LONGEST_REASON = 400
_SHORTEST_SECRET = 4


class Reception(enum.Enum):
    ACCEPTED = enum.auto()
    #: Trouble that passes, by the OTLP specification.
    RETRY = enum.auto()
    TOO_LARGE = enum.auto()
    #: The data is at fault.
    REFUSED = enum.auto()
    #: The receiver has no such path or service.
    ABSENT = enum.auto()
    DENIED = enum.auto()
    #: The address cannot be used as it is, as with a redirect or an unknown certificate.
    UNUSABLE = enum.auto()
    #: Anything else that must not be retried.
    FAILED = enum.auto()


class Answer(NamedTuple):
    verdict: Reception
    reason: str = ""
    #: The least wait before a retry.
    wait: float = 0.0
    #: How many items of an accepted request were rejected all the same.
    rejected: int = 0


def accepted(response: bytes) -> Answer:
    """Reads a success, which may be partial. Those of all signals have the same layout."""
    try:
        partial = ExportMetricsServiceResponse.FromString(response).partial_success
    except DecodeError:
        return Answer(Reception.ACCEPTED)
    rejected = max(partial.rejected_data_points, 0)
    return Answer(Reception.ACCEPTED, partial.error_message, rejected=rejected)


def without_secrets(reason: str, route: Route) -> str:
    """A short form of what a receiver said, which may quote our credentials."""
    secrets = {value for _, value in parse_qsl(route.url.query)} | {route.url.query}
    for value in route.headers.values():
        scheme, _, token = value.partition(" ")
        secrets |= {value, token}
        if scheme.lower() == "basic":
            with contextlib.suppress(ValueError):  # not base64, so it holds no password
                secrets.update(base64.b64decode(token).decode().split(":", 1))
    for secret in sorted(secrets, key=len, reverse=True):
        if len(secret) >= _SHORTEST_SECRET:
            reason = reason.replace(secret, REDACTED)
    return " ".join(reason.split())[:_LONGEST_REASON]
