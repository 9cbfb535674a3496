"""OTLP over gRPC. Only a helper process or the command line imports this."""

from __future__ import annotations

import contextlib
import re
from typing import Any

import grpc
from google.protobuf.message import DecodeError
from google.rpc.error_details_pb2 import RetryInfo
from google.rpc.status_pb2 import Status

from burn_telemetry._destinations.otel.answers import USER_AGENT, Answer, Reception, accepted
from burn_telemetry._destinations.otel.routes import Route, Signal, is_loopback

_PASSING = ("CANCELLED", "DEADLINE_EXCEEDED", "ABORTED", "OUT_OF_RANGE", "UNAVAILABLE", "DATA_LOSS")
_VERDICTS = {
    **dict.fromkeys(_PASSING, Reception.RETRY),
    **dict.fromkeys(("UNAUTHENTICATED", "PERMISSION_DENIED"), Reception.DENIED),
    "INVALID_ARGUMENT": Reception.REFUSED,
    "UNIMPLEMENTED": Reception.ABSENT,
}
# gRPC has no code for it: servers in Go and C++ say RESOURCE_EXHAUSTED, in Rust OUT_OF_RANGE.
_TOO_LARGE = re.compile(r"too (large|big)|larger than|exceeds maximum size", re.IGNORECASE)


class GrpcTransport:
    def __init__(self, signal: Signal, route: Route) -> None:
        self._route = route
        kind = "trace" if signal == "traces" else signal
        self._method = f"/opentelemetry.proto.collector.{kind}.v1.{kind.title()}Service/Export"
        self._metadata = tuple(
            (name, value.encode() if name.endswith("-bin") else value)
            for name, value in route.headers.items()
        )
        self._channel: grpc.Channel | None = None

    def send(self, body: bytes) -> Answer:
        self._channel = self._channel or self._connect()
        export: Any = self._channel.unary_unary(self._method)
        try:
            return accepted(export(body, timeout=self._route.timeout, metadata=self._metadata))
        except grpc.RpcError as error:
            # A channel that failed waits up to two minutes before it connects again.
            self.release()
            return _answer(error)

    def release(self) -> None:
        channel, self._channel = self._channel, None
        if channel is not None:
            channel.close()

    def _connect(self) -> grpc.Channel:
        route, url = self._route, self._route.url
        secure = url.scheme == "https"
        port = "" if url.port else ":443" if secure else ":4317"
        # Without its scheme, a host called "unix" would be taken for a socket's path.
        target = f"dns:///{url.netloc.rstrip(':')}{port}"
        options = [
            ("grpc.primary_user_agent", USER_AGENT),
            ("grpc.use_local_subchannel_pool", 1),
            ("grpc.enable_retries", 0),
            ("grpc.enable_http_proxy", int(not is_loopback(url.hostname or ""))),
        ]
        compression = grpc.Compression.Gzip if route.gzip else grpc.Compression.NoCompression
        if not secure:
            return grpc.insecure_channel(target, options, compression)
        files = (
            route.certificate,
            route.client_key or route.client_certificate,
            route.client_certificate,
        )
        credentials = grpc.ssl_channel_credentials(*(f.read_bytes() if f else None for f in files))
        return grpc.secure_channel(target, credentials, options, compression)


def _answer(error: Any) -> Answer:
    code, details, wait = error.code().name, error.details() or "", _retry_delay(error)
    verdict = _VERDICTS.get(code, Reception.FAILED)
    if code in ("RESOURCE_EXHAUSTED", "OUT_OF_RANGE") and _TOO_LARGE.search(details):
        verdict = Reception.TOO_LARGE
    elif code == "RESOURCE_EXHAUSTED" and wait is not None:
        verdict = Reception.RETRY
    return Answer(verdict, f"gRPC {code}: {details}", wait or 0.0)


def _retry_delay(error: Any) -> float | None:
    trailers = dict(error.trailing_metadata() or ())
    with contextlib.suppress(DecodeError):  # details that cannot be read ask for no delay
        for detail in Status.FromString(trailers.get("grpc-status-details-bin", b"")).details:
            info = RetryInfo()
            if detail.Unpack(info):
                return max(float(info.retry_delay.seconds + info.retry_delay.nanos / 1e9), 0.0)
    return None
